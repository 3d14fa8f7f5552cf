"""Posterior draws on the host: float64 NumPy, with the chains laid end to end."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.families import Family

_NUMBERS_AT_ONCE = 2**22


class Draws(NamedTuple):
    """X, y and ``level`` are for the shifted data; see ``Data``."""

    coef: np.ndarray
    level: np.ndarray
    sigma: np.ndarray
    num_chains: int
    family: Family
    X: np.ndarray
    y: np.ndarray
    x_shift: np.ndarray
    y_shift: np.ndarray

    def linear_predictors(self, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows and their eta, shape (rows, draws), so that memory stays bounded."""
        step = max(_NUMBERS_AT_ONCE // len(self.level), 1)
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            yield rows, X[rows] @ self.coef.T + self.level

    def log_likelihood(self, rows: slice, eta: np.ndarray) -> np.ndarray:
        y = self.y[rows, None]
        if not self.family.quadratic:
            return scipy.special.log_expit((2 * y - 1) * eta)
        return -0.5 * ((y - eta) / self.sigma) ** 2 - np.log(self.sigma * np.sqrt(2 * np.pi))


def interval_ends(prob: Any) -> np.ndarray:
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, but it is {prob}")
    return np.array([1 - prob, 1 + prob]) / 2


def array_stats() -> Any:
    """ArviZ's diagnostics on arrays. Imported late, because it loads xarray and pandas."""
    from arviz_stats.base import array_stats

    return array_stats
