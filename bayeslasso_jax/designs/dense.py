"""X as an array. It is centred and scaled explicitly, which loses no digits to a large offset."""

from typing import Any

import numpy as np
from jax import Array

from bayeslasso_jax.designs.base import Design, Standardised
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import stop_gradient, uses_numpy, xp

_SAFE_SQUARES = 1e-200, 1e200
_WORTH_SELECTING = 50_000
"""With more coefficients than this, it pays to look for columns that none of them uses."""


class Dense(Design):
    matrix: Any

    @property
    def shape(self) -> Any:
        return self.matrix.shape

    def times(self, coef: Array) -> Array:
        if uses_numpy() and coef.size > _WORTH_SELECTING:
            used = np.flatnonzero(np.any(coef.reshape(-1, coef.shape[-1]) != 0, 0))
            if 3 * len(used) < coef.shape[-1]:
                return coef[..., used] @ self.columns(used).T
        return coef @ self.matrix.T

    def transpose_times(self, residual: Array) -> Array:
        return residual @ self.matrix

    def columns(self, members: Any) -> Any:
        if uses_numpy() and self.matrix.flags.c_contiguous:
            return np.take(self.matrix, members, 1)
        return self.matrix[:, members]

    def as_array(self) -> Array:
        return self.matrix

    def gram(self, weights: Array, about: Any = 0.0) -> Array:
        if uses_numpy() and np.all(weights == 1) and not np.any(about):
            return linalg.gram(self.matrix)
        return super().gram(weights, about)

    def scaled(self, factors: Array) -> "Dense":
        return Dense(self.matrix * factors)

    def are_indicators(self, shift: Any) -> Array:
        """Which columns hold only 0 and 1, once ``shift`` is added."""
        return xp.all((self.matrix == -shift) | (self.matrix == 1 - shift), 0)

    def centred(self, weights: Array, enabled: Any) -> tuple[Design, Array]:
        matrix, mean = centre(self.matrix, weights, enabled)
        return Dense(matrix), mean

    def standardised(self, weights: Array, centre: Any, wanted: Array) -> Standardised:
        design, mean = self.centred(weights, centre)
        matrix = design.as_array()
        norms, varies = column_norms(matrix, mean, weights)
        usable = varies & wanted
        matrix *= xp.where(usable, 1 / norms, 0)
        return Standardised(Dense(matrix), mean, norms, usable)


def centre(values: Array, weights: Array, enabled: Any) -> tuple[Array, Array]:
    """Subtract the weighted mean of the rows if ``enabled``; return a new array and the mean.

    Measuring from one of the rows first makes a constant column exactly zero, and keeps a large
    offset from swamping the sum.
    """
    origin = xp.where(enabled, values[xp.argmax(weights)], 0)
    values = values - origin
    offset = xp.where(enabled, weights @ values / xp.sum(weights), 0)
    values -= offset
    return values, origin + offset


def column_norms(centred: Array, mean: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted column norms (1 for a constant column), and which columns vary at all."""
    return norms_from(*_squares(centred, weights), mean, weights)


def norms_from(unit: Array, squares: Array, mean: Array, weights: Array) -> tuple[Array, Array]:
    # A spread within float64 rounding of the mean, as between 0.3 and 0.1 + 0.2, is no spread.
    constant = squares <= xp.sum(weights) * (np.finfo(np.float64).eps * mean / unit) ** 2
    return xp.where(constant, 1, unit * xp.sqrt(xp.where(constant, 1, squares))), ~constant


def _squares(columns: Array, weights: Array) -> tuple[Array, Array]:
    """A unit for each column, and the weighted sum of its squares in that unit."""
    if not uses_numpy():
        return _squares_in_units(columns, weights)
    # NumPy would pass over the data once for each operation, so only extreme columns get a unit.
    squares = np.einsum("i,ij,ij->j", weights, columns, columns)
    unit: Any = np.ones_like(squares)
    extreme = ~((squares > _SAFE_SQUARES[0]) & (squares < _SAFE_SQUARES[1]))
    if extreme.any():
        unit[extreme], squares[extreme] = _squares_in_units(columns[:, extreme], weights)
    return unit, squares


def _squares_in_units(columns: Array, weights: Array) -> tuple[Array, Array]:
    """The unit is the mean size of an entry, so that no square underflows or overflows."""
    size = weights @ abs(stop_gradient(columns)) / xp.sum(weights)
    unit = stop_gradient(xp.where(size == 0, 1, size))
    scaled = xp.where(weights[:, None] > 0, columns * (1 / unit), 0)
    # A reduction adds in a tree. A product would add in turn, and drift on a column of 0s and 1s.
    return unit, xp.sum(weights[:, None] * scaled**2, 0)
