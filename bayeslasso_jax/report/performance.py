"""How well the posterior predicted rows that were held out."""

from typing import NamedTuple

import numpy as np
import scipy

from bayeslasso_jax.posterior.questions.selection import Selection


class Performance(NamedTuple):
    """``measure`` is "r2" or "auc", and ``method`` that of the selection's validation."""

    measure: str
    value: float
    method: str


def held_out_performance(
    y: np.ndarray, family: str, selection: Selection | None
) -> Performance | None:
    """None if it could not be checked."""
    if selection is None or not selection.reliable or np.ptp(y := y[selection.rows]) == 0:
        return None
    if family == "binomial":
        # The Mann–Whitney statistic.
        ranks, ones = scipy.stats.rankdata(selection.held_out), y.sum()
        auc = (ranks @ y - ones * (ones + 1) / 2) / (ones * (len(y) - ones))
        return Performance("auc", float(auc), selection.method)
    r2 = 1 - np.mean((y - selection.held_out) ** 2) / y.var()
    return Performance("r2", float(r2), selection.method)
