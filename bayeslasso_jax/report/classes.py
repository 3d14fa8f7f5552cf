"""A target of several labels: its cross-validated lasso, which has no posterior, in each format."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.special

from bayeslasso_jax import mode
from bayeslasso_jax.families import Multinomial
from bayeslasso_jax.mode.cross_validation import CrossValidation, make_folds
from bayeslasso_jax.report.files import FORMAT_VERSION, records
from bayeslasso_jax.report.text import ROWS_SHOWN, WRAPPER, align, number
from bayeslasso_jax.tables import Design

_FOLDS = 10
_PREDICTIONS_SHOWN = 10


@dataclasses.dataclass(frozen=True, eq=False)
class ClassFit:
    source: str
    design: Design
    seed: int
    cv: CrossValidation
    coef: np.ndarray
    intercept: np.ndarray
    accuracy: float
    """On the held-out rows of the folds that chose the penalty."""
    second_source: str | None
    second: Design | None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.design.encoding.labels

    @property
    def notes(self) -> list[str]:
        return [*self.design.notes, *(self.second.notes if self.second else ())]

    def ranking(self) -> np.ndarray:
        """The variables that are in, by how far a standard deviation of each parts the labels."""
        size = np.ptp(self.coef, axis=0) * self.design.X.std(0)
        return np.argsort(-size, kind="stable")[: np.count_nonzero(size)]

    def performance_text(self) -> str:
        sizes = np.bincount(self.design.y.astype(int), self.design.weights)
        return (
            "On rows that it had not seen, the model gave the right label "
            f"{self.accuracy:.0%} of the time; always giving the commonest would be right "
            f"{sizes.max() / sizes.sum():.0%} of the time."
        )

    def selection_text(self) -> str:
        return f"The lasso keeps {len(self.ranking()):,} of the {self.coef.shape[1]:,} variables."

    def summary_frame(self) -> pd.DataFrame:
        names, k = self.design.encoding.names, len(self.labels)
        return pd.DataFrame(
            {
                "kind": ["variable"] * (k * len(names)) + ["parameter"] * k,
                "name": np.repeat([*names, "intercept"], k),
                "label": self.labels * (len(names) + 1),
                "lasso": np.append(self.coef.T, self.intercept),
            }
        )

    def predictions_frame(self) -> pd.DataFrame | None:
        if (second := self.second) is None:
            return None
        chances = scipy.special.softmax(second.X @ self.coef.T + self.intercept, 1)
        return pd.DataFrame(
            {
                "line": second.lines,
                "predicted": np.take(self.labels, chances.argmax(1)),
                "chance": chances.max(1),
                **{
                    f"chance of {label}": x for label, x in zip(self.labels, chances.T, strict=True)
                },
                "actual": [None if np.isnan(y) else self.labels[int(y)] for y in second.y],
            }
        )

    def to_text(self) -> str:
        (n, p), names, shown = self.design.X.shape, self.design.encoding.names, self.ranking()
        rows = [[names[j], *map(number, self.coef[:, j])] for j in shown[:ROWS_SHOWN]]
        table = align(
            [["Variable", *self.labels], *rows, ["(intercept)", *map(number, self.intercept)]]
        )
        remarks = [
            self.performance_text(),
            "Estimates are the cross-validated lasso's, per unit of each variable. The difference "
            "between two in a row is the change in the log-odds of the one label against the "
            "other. There is no posterior for several labels, so there are no intervals.",
            self.selection_text()
            + f" Shown are the {ROWS_SHOWN} that matter most." * (len(shown) > ROWS_SHOWN),
        ]
        target = self.design.encoding.target.name
        title = f"Model of {target!r}: {n:,} rows, {p:,} variable{'s' * (p > 1)}"
        lines = [title, "", *table, "", *map(WRAPPER.fill, remarks)]
        if (frame := self.predictions_frame()) is not None:
            first = [
                [str(row.line), str(row.predicted), number(row.chance)]
                for row in frame[:ROWS_SHOWN].itertuples()
            ]
            lines += [
                "",
                f"Predictions for {self.second_source}",
                *align([["Line", "predicted", "chance"], *first]),
            ]
            lines += [f"Shown are the first {ROWS_SHOWN}. --out or --json gives them all."] * (
                len(frame) > ROWS_SHOWN
            )
        return "\n".join(lines)

    def to_json(self) -> str:
        cv, frame, names = self.cv, self.predictions_frame(), self.design.encoding.names
        weights, forced = self.design.weights, ~self.design.encoding.shrunk
        total = len(self.design.y) if weights is None else float(weights.sum())
        document = {
            "format_version": FORMAT_VERSION,
            "source": self.source,
            "target": self.design.encoding.target.name,
            "family": "multinomial",
            "labels": list(self.labels),
            "rows": len(self.design.y),
            "settings": {"seed": self.seed},
            **dict.fromkeys(("mixed", "verdict", "credible_sets", "selection")),
            "performance": {"measure": "accuracy", "value": self.accuracy, "method": "kfold"},
            "variables": [
                {
                    "name": name,
                    "lasso": coef.tolist(),
                    "selected": bool(coef.any()),
                    "forced": bool(free),
                }
                for name, coef, free in zip(names, self.coef.T, forced, strict=True)
            ],
            "parameters": {"intercept": {"lasso": self.intercept.tolist()}},
            "lasso": {
                "lam": float(cv.lam_min),
                "alpha": float(cv.lam_min) / total,
                "cv_loss": float(cv.loss[cv.index_min]),
            },
            "predictions": None if frame is None else records(frame),
            "notes": self.notes,
        }
        return json.dumps(document, indent=2, allow_nan=False)

    def to_html(self) -> str:
        # Imported late, as matplotlib takes a second to load.
        from bayeslasso_jax import plots
        from bayeslasso_jax.report.page import svg, template

        frame, encoding = self.predictions_frame(), self.design.encoding
        return template("classes.html", in_ratios=True).render(
            fit=self,
            target=encoding.target.name,
            names=encoding.names,
            labels=self.labels,
            shown=self.ranking()[:ROWS_SHOWN],
            predictions=None if frame is None else frame[:_PREDICTIONS_SHOWN],
            picture=self.cv.lams[0] > 0 and svg(lambda ax: plots.cv_curve(self.cv, ax=ax), 3.2),
        )


def fit_classes(
    source: str, design: Design, seed: int, second_source: str | None, second: Design | None
) -> ClassFit:
    X, y, family = design.X, design.y, Multinomial(len(design.encoding.labels))
    weights = np.ones(len(y)) if design.weights is None else design.weights
    options: dict[str, Any] = {
        "family": family,
        "penalty_weights": 1.0 * design.encoding.shrunk,
        "standardize": True,
    }
    with jax.enable_x64(True):
        folds = make_folds(y, weights, family, min(_FOLDS, len(y)), seed)
        cv = jax.device_get(
            mode.cross_validate(X, y, folds=folds, sample_weight=weights, **options)
        )
        best, right = cv.path.at(cv.index_min), 0.0
        for held in folds:
            kept = weights * ~held
            lam = cv.lam_min * kept.sum() / weights.sum()
            fit = mode.lasso(X, y, lam, init=best.coef, sample_weight=kept, **options)
            right += weights[held] @ (np.argmax(np.asarray(fit.predict(X[held])), 1) == y[held])
    return ClassFit(
        source,
        design,
        seed,
        cv,
        best.coef,
        best.intercept,
        float(right / weights.sum()),
        second_source,
        second,
    )
