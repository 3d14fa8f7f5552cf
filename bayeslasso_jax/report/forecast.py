"""A model's predictions for the rows of a file."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.special

from bayeslasso_jax.families import get_family
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.posterior import Posterior
from bayeslasso_jax.report.text import predictions_text
from bayeslasso_jax.tables import Dataset


class Forecast(NamedTuple):
    source: str
    rows: Dataset
    frame: pd.DataFrame
    """The columns of predictions.csv."""
    prob: float

    def to_text(self) -> str:
        against = "the average row" if "lower" in self.frame else "a row of zeros"
        relative = f": the hazard, relative to {against}" * (self.rows.schema.family == "cox")
        return f"Predictions for {self.source}{relative}\n{predictions_text(self.frame, self.prob)}"


def forecast(source: str, model: Any, rows: Dataset, prob: float) -> Forecast:
    """``model`` is a ``Posterior`` or a ``Solution``."""
    if isinstance(model, Posterior):
        columns = model.predict(rows.X, prob, offset=rows.offset)._asdict() | {"actual": rows.y}
    elif rows.schema.family == "multinomial":
        columns = _of_classes(np.asarray(model.predict(rows.X)), rows)
    else:
        with jax.enable_x64(True), in_numpy():
            eta: Any = np.asarray(model.predict(rows.X, rows.offset))
            columns = {"mean": get_family(rows.schema.family).mean(eta), "actual": rows.y}
    return Forecast(source, rows, pd.DataFrame({"line": rows.X.index.to_numpy(), **columns}), prob)


def _of_classes(eta: np.ndarray, rows: Dataset) -> dict[str, Any]:
    chances = scipy.special.softmax(eta, 1)
    labels = rows.schema.labels or tuple(map(str, range(eta.shape[1])))
    return {
        "predicted": np.take(labels, chances.argmax(1)),
        "chance": chances.max(1),
        **{f"chance of {label}": x for label, x in zip(labels, chances.T, strict=True)},
        "actual": [None if np.isnan(y) else labels[int(y)] for y in rows.y],
    }
