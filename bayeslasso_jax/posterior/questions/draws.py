"""Posterior draws on the host: float64 NumPy, with the chains laid end to end."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
import scipy.special

from bayeslasso_jax.families import Family
from bayeslasso_jax.numerics.arrays import in_numpy

_NUMBERS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Draws:
    """The draws, and the rows that they are asked about.

    X, y and ``intercept`` are for the shifted data; see ``Data``. A parameter that the ``family``
    has learned holds one value for each draw.
    """

    coef: np.ndarray
    intercept: np.ndarray
    sigma: np.ndarray
    num_chains: int
    family: Family
    X: Any
    """A NumPy array, or a SciPy one in CSR format."""
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    x_shift: np.ndarray
    y_shift: np.ndarray
    coef_for_means: np.ndarray | None = None
    """In place of ``coef``, where its tails would make a mean over the draws infinite."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def on(self, data: "Draws", rows: Any = slice(None)) -> Self:
        """These draws, for some rows of ``data``."""
        by_row = {name: getattr(data, name)[rows] for name in ("X", "y", "offset", "weights")}
        return self.replace(**by_row, x_shift=data.x_shift, y_shift=data.y_shift)

    def with_columns(self, X: np.ndarray, coef: np.ndarray) -> Self:
        """With more columns, and their draws."""
        join: Any = scipy.sparse.hstack if scipy.sparse.issparse(self.X) else np.hstack
        wider = join([self.X, 1.0 * X])
        wider = wider.tocsr() if scipy.sparse.issparse(wider) else wider
        return self.replace(X=wider, coef=np.hstack([self.coef, coef]))

    def column_sd(self) -> np.ndarray:
        X = self.X
        return (
            X.std(0) if isinstance(X, np.ndarray) else np.sqrt(abs((X**2).mean(0) - X.mean(0) ** 2))
        )

    def tamed(self) -> Self:
        """With each row of no weight moved to the mean or to zero, where it overflows no sum."""
        if self.weights.all():
            return self
        if scipy.sparse.issparse(self.X):
            return self.replace(X=self.X.multiply(self.weights[:, None] > 0).tocsr())
        middle = np.average(self.X, 0, self.weights)
        return self.replace(X=np.where(self.weights[:, None] > 0, self.X, middle))

    def linear_predictors(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows and their eta, shape (rows, draws), so that memory stays bounded."""
        step = max(_NUMBERS_AT_ONCE // len(self.intercept), 1)
        # SciPy would make this copy for every block.
        coef = np.ascontiguousarray(self.coef.T) if scipy.sparse.issparse(self.X) else self.coef.T
        for start in range(0, self.X.shape[0], step):
            rows = slice(start, start + step)
            yield rows, self.X[rows] @ coef + self.intercept + self.offset[rows, None]

    def log_likelihoods(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """The same, each with the log-likelihood of one unit of its rows."""
        for rows, eta in self.linear_predictors():
            yield rows, eta, self.ask(self.family.log_density, self.y[rows, None], eta, self.sigma)

    def log_predictive(self, rows: np.ndarray) -> np.ndarray:
        """For the rows in a mask, the log of the likelihood's mean over the draws."""
        blocks = self.on(self, rows).log_likelihoods()
        return np.concatenate([scipy.special.logsumexp(x, 1, 1 / x.shape[1]) for *_, x in blocks])

    @property
    def units(self) -> np.ndarray:
        """How many times each row's term of a held-out loss counts."""
        return self.weights

    def typical(self) -> tuple[Family, float]:
        """The family and σ at their posterior medians."""
        family = jax.tree.map(lambda x: np.median(x) if np.ndim(x) else x, self.family)
        return family, float(np.median(self.sigma))

    def deviance(self, eta: np.ndarray) -> np.ndarray:
        """Of each row, at one linear predictor."""
        family, sigma = self.typical()
        if family.is_location and not family.is_least_squares:
            return 2 * sigma**2 * self.ask(family.loss, (self.y - eta) / sigma, 0 * eta)
        return 2 * self.ask(family.loss, self.y, eta)

    def outcomes(self) -> dict[str, np.ndarray]:
        """As the caller gave them."""
        return {"y": self.y + self.y_shift}

    def fitted_to(self) -> tuple[np.ndarray, bool]:
        """What two models must share to be compared: the outcomes, and whether they are counted."""
        return self.y + self.y_shift, self.typical()[0].is_discrete()

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.ask(self.family.mean, eta)

    def posterior_means(self) -> np.ndarray:
        """Of each row's outcome."""
        own = self if self.coef_for_means is None else self.replace(coef=self.coef_for_means)
        return np.concatenate([self.mean(eta).mean(1) for _, eta in own.linear_predictors()])

    def interval(self, eta: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self.ask(self.family.predictive_interval, eta, self.sigma, ends)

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
