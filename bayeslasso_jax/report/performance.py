"""How well the posterior predicted rows that were held out."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.posterior.questions.selection import Selection

_MOST_EVENTS_COMPARED = 2000


class Performance(NamedTuple):
    """``method`` is that of the selection's validation."""

    measure: str
    value: float
    method: str


def _r2(y: Any, mean: Any, offset: Any, weights: Any) -> Any:
    null = offset + np.average(y - offset, weights=weights)
    return 1 - weights @ (y - mean) ** 2 / (weights @ (y - null) ** 2)


def _absolute(y: Any, mean: Any, offset: Any, weights: Any) -> Any:
    null = offset + np.quantile(y - offset, 0.5, method="inverted_cdf", weights=weights)
    return 1 - weights @ np.abs(y - mean) / (weights @ np.abs(y - null))


def _deviance(y: Any, mean: Any, offset: Any, weights: Any) -> Any:
    """Poisson's, whatever the dispersion, against one rate for all the rows."""
    null = np.exp(offset) * (weights @ y) / (weights @ np.exp(offset))
    return 1 - weights @ scipy.special.kl_div(y, mean) / (weights @ scipy.special.kl_div(y, null))


def _auc(y: Any, chance: Any, offset: Any, weights: Any) -> Any:
    ranks = np.unique(chance, return_inverse=True)[1]
    ones, zeros = np.bincount(ranks, weights * y), np.bincount(ranks, weights * (1 - y))
    return ones @ (np.cumsum(zeros) - zeros / 2) / (ones.sum() * zeros.sum())


def _concordance(y: Any, risk: Any, offset: Any, weights: Any) -> Any:
    """Harrell's: of the pairs whose order is known, the share in which the riskier came first."""
    time, events, right, pairs = y[:, 0], np.flatnonzero(y[:, 1]), 0.0, np.float64(0)
    for i in events[:: len(events) // _MOST_EVENTS_COMPARED + 1]:
        later = weights[i] * weights * ((time > time[i]) | ((time == time[i]) & (y[:, 1] == 0)))
        right, pairs = right + later @ (1 + np.sign(risk[i] - risk)) / 2, pairs + later.sum()
    return right / pairs


_MEASURES = {
    "gaussian": ("r2", _r2),
    "student_t": ("absolute", _absolute),
    "binomial": ("auc", _auc),
    "poisson": ("deviance", _deviance),
    "negative_binomial": ("deviance", _deviance),
    "cox": ("concordance", _concordance),
}


def held_out_performance(
    family: str, y: np.ndarray, offset: Any, weights: Any, selection: Selection | None
) -> Performance | None:
    """None if it could not be checked."""
    if selection is None or not selection.reliable:
        return None
    (name, measure), rows = _MEASURES[family], selection.rows
    offset = np.zeros(len(rows)) if offset is None else offset[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(measure(y[rows], selection.held_out, offset, weights))
    return Performance(name, value, selection.method) if np.isfinite(value) else None
