"""What a matrix of predictors must be able to do."""

import abc
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.designs.grams import DenseGram, Gram
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import pad_to, xp
from bayeslasso_jax.numerics.pytrees import Pytree

_BLOCK = 128


class Standardised(NamedTuple):
    """Columns of weighted norm 1, or zero if not ``usable``, and what was taken out of them."""

    design: "Design"
    mean: Array
    norms: Array
    usable: Array


class Design(Pytree, abc.ABC):
    """A matrix X that need not be held as an array. The mode's functions take one in place of X.

    A subclass gives the four abstract members and ``squares`` in JAX, and holds its arrays in
    annotated attributes. Centring and scaling are then implicit.
    """

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """(n, p)."""

    @abc.abstractmethod
    def times(self, coef: Array) -> Array:
        """X coef, for each vector along the last axis."""

    @abc.abstractmethod
    def transpose_times(self, residual: Array) -> Array:
        """Xᵀ residual, for each vector along the last axis."""

    @abc.abstractmethod
    def columns(self, members: Array) -> Array:
        """X[:, members], as an array."""

    @property
    def is_sparse(self) -> bool:
        """Whether the array would be far larger than what is held, and must not be formed."""
        return False

    @property
    def product_cost(self) -> float:
        """Of ``times``, in entries of a dense matrix that are read."""
        return self.shape[0] * self.shape[1]

    @property
    def error_growth(self) -> float:
        """How much more a product is rounded than one with an array."""
        return 1.0

    def squares(self, weights: Array, about: Array) -> Array:
        """Σᵢ weightsᵢ (Xᵢⱼ − aboutⱼ)² for each column. This default forms the array."""
        return weights @ (self.as_array() - about) ** 2

    def as_array(self) -> Array:
        """All of the columns."""
        return self.columns(xp.arange(self.shape[1]))

    def subset(self, members: Array) -> "Design":
        return _dense(self.columns(members))

    def padded(self, rows: int, columns: int) -> "Design":
        """In NumPy, with zeros added."""
        return _dense(pad_to(self.as_array(), rows, columns))

    def with_ones(self) -> "Design":
        """With a last column of ones, and laid out for many products."""
        return _Transposed(xp.pad(self.as_array().T, ((0, 1), (0, 0)), constant_values=1))

    def transpose_times_in_blocks(self, residual: Array) -> Array:
        """In one long sum, the equal terms of an indicator would all round one way."""
        X, whole = self.as_array(), self.shape[0] - self.shape[0] % _BLOCK
        head = residual[..., :whole].reshape(*residual.shape[:-1], whole // _BLOCK, _BLOCK)
        sums = xp.einsum("...bi,bij->...bj", head, X[:whole].reshape(-1, _BLOCK, X.shape[1]))
        return xp.sum(sums, -2) + residual[..., whole:] @ X[whole:]

    def gram(self, weights: Array, about: Any = 0.0) -> Array:
        """ZᵀWZ for Z = X − ``about``. Its columns are centred under W, or were never centred."""
        return linalg.gram(xp.sqrt(weights)[:, None] * (self.as_array() - about))

    def stored_gram(self, weights: Any, about: Any) -> Gram | None:
        """The same in NumPy, unless a product with it would cost more than two with X."""
        n, p = self.shape
        return DenseGram(np.asarray(self.gram(weights, about))) if p <= 2 * n else None

    def centred(self, weights: Array, enabled: Any) -> tuple["Design", Array]:
        """The columns less their weighted means if ``enabled``, and what was subtracted."""
        mean = xp.where(enabled, self.transpose_times(weights) / xp.sum(weights), 0)
        return Affine(self, mean, xp.ones_like(mean)), mean

    def standardised(self, weights: Array, centre: Any, wanted: Array) -> Standardised:
        """Columns that are constant, or not ``wanted``, become zero."""
        _, mean = self.centred(weights, centre)
        squares = self.squares(weights, mean)
        # The rounding of a mean grows with the number of terms, and passes for spread.
        rounding = 4 * np.sqrt(len(weights)) * xp.finfo(mean.dtype).eps * mean
        constant = squares <= xp.sum(weights) * rounding**2
        norms, usable = xp.sqrt(xp.where(constant, 1, squares)), ~constant & wanted
        return Standardised(Affine(self, mean, usable / norms), mean, norms, usable)


def _dense(matrix: Array) -> Design:
    # Imported late, because it derives from this module's class.
    from bayeslasso_jax.designs.dense import Dense

    return Dense(matrix)


class _Transposed(Design):
    rows: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[1], self.rows.shape[0]

    def times(self, coef: Array) -> Array:
        return coef @ self.rows

    def transpose_times(self, residual: Array) -> Array:
        return xp.inner(self.rows, residual).T

    def columns(self, members: Array) -> Array:
        return self.rows[members].T


class Affine(Design):
    """(X − mean) × factors, without forming it."""

    inner: Design
    mean: Array
    factors: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape

    def times(self, coef: Array) -> Array:
        coef = coef * self.factors
        return self.inner.times(coef) - (coef @ self.mean)[..., None]

    def transpose_times(self, residual: Array) -> Array:
        total = xp.sum(residual, -1, keepdims=True)
        return (self.inner.transpose_times(residual) - total * self.mean) * self.factors

    def transpose_times_in_blocks(self, residual: Array) -> Array:
        total = xp.sum(residual, -1, keepdims=True)
        return (self.inner.transpose_times_in_blocks(residual) - total * self.mean) * self.factors

    def columns(self, members: Array) -> Array:
        return (self.inner.columns(members) - self.mean[members]) * self.factors[members]

    def squares(self, weights: Array, about: Array) -> Array:
        factors = xp.where(self.factors == 0, 1, self.factors)
        squares = factors**2 * self.inner.squares(weights, self.mean + about / factors)
        return xp.where(self.factors == 0, xp.sum(weights) * about**2, squares)
