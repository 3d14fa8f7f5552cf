"""A target of several labels: its cross-validated lasso, which has no posterior, in each format."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
import pandas as pd

from bayeslasso_jax import mode
from bayeslasso_jax.families import Multinomial
from bayeslasso_jax.mode.cross_validation import CrossValidation, make_folds
from bayeslasso_jax.mode.results import Solution
from bayeslasso_jax.report.files import FORMAT_VERSION, records
from bayeslasso_jax.report.forecast import Forecast
from bayeslasso_jax.report.text import ROWS_SHOWN, WRAPPER, align, number
from bayeslasso_jax.tables import Dataset

_FOLDS = 10
_PREDICTIONS_SHOWN = 10


@dataclasses.dataclass(frozen=True, eq=False)
class ClassFit:
    source: str
    dataset: Dataset
    seed: int
    cv: CrossValidation
    best: Solution
    accuracy: float
    """On the held-out rows of the folds that chose the penalty."""
    forecast: Forecast | None = None

    @property
    def coef(self) -> np.ndarray:
        return np.asarray(self.best.coef)

    @property
    def intercept(self) -> np.ndarray:
        return np.asarray(self.best.intercept)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.dataset.schema.labels

    @property
    def notes(self) -> list[str]:
        return [*self.dataset.notes, *(self.forecast.rows.notes if self.forecast else ())]

    def ranking(self) -> np.ndarray:
        """The variables that are in, by how far a standard deviation of each parts the labels."""
        size = np.ptp(self.coef, axis=0) * self.cv.path.column_sd
        return np.argsort(-size, kind="stable")[: np.count_nonzero(size)]

    def performance_text(self) -> str:
        sizes = np.bincount(self.dataset.y.astype(int), self.dataset.weights)
        return (
            "On rows that it had not seen, the model gave the right label "
            f"{self.accuracy:.0%} of the time; always giving the commonest would be right "
            f"{sizes.max() / sizes.sum():.0%} of the time."
        )

    def selection_text(self) -> str:
        return f"The lasso keeps {len(self.ranking()):,} of the {self.coef.shape[1]:,} variables."

    def summary_frame(self) -> pd.DataFrame:
        names, k = self.dataset.encoding.names, len(self.labels)
        return pd.DataFrame(
            {
                "kind": ["variable"] * (k * len(names)) + ["parameter"] * k,
                "name": np.repeat([*names, "intercept"], k),
                "label": self.labels * (len(names) + 1),
                "lasso": np.append(self.coef.T, self.intercept),
            }
        )

    def to_text(self) -> str:
        names, shown = self.dataset.encoding.names, self.ranking()
        n, p = len(self.dataset.y), len(names)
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
        target = self.dataset.schema.target
        title = f"Model of {target!r}: {n:,} rows, {p:,} variable{'s' * (p > 1)}"
        lines = [title, "", *table, "", *map(WRAPPER.fill, remarks)]
        lines += ["", self.forecast.to_text()] if self.forecast else []
        return "\n".join(lines)

    def to_json(self) -> str:
        cv, encoding, weights = self.cv, self.dataset.encoding, self.dataset.weights
        free = [x for x in encoding.columns if x.name in self.dataset.reading["unshrunk"]]
        names, forced = encoding.names, np.isin(encoding.names, [t for x in free for t in x.terms])
        total = len(self.dataset.y) if weights is None else float(weights.sum())
        document = {
            "format_version": FORMAT_VERSION,
            "source": self.source,
            "target": self.dataset.schema.target,
            "family": "multinomial",
            "labels": list(self.labels),
            "rows": len(self.dataset.y),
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
            "predictions": self.forecast and records(self.forecast.frame),
            "notes": self.notes,
        }
        return json.dumps(document, indent=2, allow_nan=False)

    def to_html(self) -> str:
        # Imported late, as matplotlib takes a second to load.
        from bayeslasso_jax import plots
        from bayeslasso_jax.report.page import svg, template

        return template("classes.html", in_ratios=True).render(
            fit=self,
            target=self.dataset.schema.target,
            names=self.dataset.encoding.names,
            labels=self.labels,
            shown=self.ranking()[:ROWS_SHOWN],
            predictions=self.forecast and self.forecast.frame[:_PREDICTIONS_SHOWN],
            picture=self.cv.lams[0] > 0 and svg(lambda ax: plots.cv_curve(self.cv, ax=ax), 3.2),
        )


def fit_classes(source: str, dataset: Dataset, seed: int) -> ClassFit:
    X, y, family = dataset.X, dataset.y, Multinomial(len(dataset.schema.labels))
    weights = np.ones(len(y)) if dataset.weights is None else dataset.weights
    options: dict[str, Any] = {"family": family, "standardize": True, **dataset.reading}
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
    return ClassFit(source, dataset, seed, cv, best, float(right / weights.sum()))
