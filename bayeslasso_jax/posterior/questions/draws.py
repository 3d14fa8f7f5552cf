"""Posterior draws on the host: float64 NumPy, with the chains laid end to end."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bayeslasso_jax.families import Family
from bayeslasso_jax.numerics.arrays import in_numpy

_NUMBERS_AT_ONCE = 2**20


class Draws(NamedTuple):
    """X, y and ``intercept`` are for the shifted data; see ``Data``."""

    coef: np.ndarray
    intercept: np.ndarray
    sigma: np.ndarray
    num_chains: int
    family: Family
    X: np.ndarray
    y: np.ndarray
    x_shift: np.ndarray
    y_shift: np.ndarray

    def linear_predictors(self, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows and their eta, shape (rows, draws), so that memory stays bounded."""
        step = max(_NUMBERS_AT_ONCE // len(self.intercept), 1)
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            yield rows, X[rows] @ self.coef.T + self.intercept

    def log_likelihood(self, rows: slice, eta: np.ndarray) -> np.ndarray:
        return self.ask(self.family.log_density, self.y[rows, None], eta, self.sigma)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.ask(self.family.mean, eta)

    @staticmethod
    def ask(method: Callable[..., Any], *args: Any) -> np.ndarray:
        """Call a method of the family in float64, whether it is written for NumPy or for JAX."""
        with jax.enable_x64(True), in_numpy():
            return np.asarray(method(*args))


class Quantities:
    """Reads like a float64 array with axes [quantity, chain, draw], without copying all the draws.

    The quantities are the coefficients, each with its remainder if any, and then the scalars.
    """

    def __init__(self, coef: np.ndarray, remainder: Any, scalars: list[np.ndarray]) -> None:
        self._parts = [coef] if remainder is None else [coef, np.asarray(remainder)]
        self._scalars = np.reshape(scalars, (-1, *coef.shape[:2]))
        self.shape = (coef.shape[2] + len(scalars), *coef.shape[:2])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        """``index`` is a slice or an array, in ascending order."""
        chosen, p = np.arange(len(self))[index], len(self) - len(self._scalars)
        coef: Any = sum(
            np.take(part, chosen[chosen < p], 2).astype(np.float64) for part in self._parts
        )
        return np.concatenate([np.moveaxis(coef, 2, 0), self._scalars[chosen[chosen >= p] - p]])


def interval_ends(prob: Any) -> np.ndarray:
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, but it is {prob}")
    return np.array([1 - prob, 1 + prob]) / 2
