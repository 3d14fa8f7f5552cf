"""X as its non-zero entries. No method but ``columns`` makes anything dense."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from jax import Array, lax

from bayeslasso_jax.designs.base import Design, Standardised
from bayeslasso_jax.designs.grams import SPARSE_COST, DenseGram, Gram, SparseGram
from bayeslasso_jax.numerics.arrays import stop_gradient, sum_by, uses_numpy, xp
from bayeslasso_jax.numerics.pytrees import static

SMALL_SPARSE = 2**22
"""Up to this many entries, zeros included, a sparse matrix may be made dense if that is faster."""
_TERMS_AT_ONCE = 2**22
_MOST_PAIRS = 32
"""A Gram matrix is not formed if that takes more than this many products for each entry of X."""
_PIECES = 8


class Sparse(Design):
    """The entries in the order of their columns, less a ``mean`` that every row has taken off."""

    values: Array
    row_of: Array
    column_of: Array
    mean: Array
    rows: int = static()

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """From a SciPy matrix in CSC format that has no duplicate entries."""
        n, p = matrix.shape
        column_of = np.repeat(np.arange(p, dtype=matrix.indices.dtype), np.diff(matrix.indptr))
        parts: Any = matrix.data, matrix.indices, column_of, np.zeros(p, matrix.dtype)
        return cls(*parts, rows=n)  # type: ignore[misc]

    @functools.cached_property
    def entries(self) -> Any:
        """As a SciPy matrix, without the mean."""
        values, row_of, column_of = map(np.asarray, (self.values, self.row_of, self.column_of))
        starts = np.searchsorted(column_of, np.arange(len(self.mean) + 1, dtype=column_of.dtype))
        starts = starts.astype(np.result_type(row_of, np.min_scalar_type(-len(values) - 1)))
        return scipy.sparse.csc_array((values, row_of, starts), self.shape)

    @functools.cached_property
    def _transposed(self) -> Any:
        return self.entries.T

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.mean.shape[-1]

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def product_cost(self) -> float:
        return SPARSE_COST * (len(self.values) + self.rows)

    @property
    def error_growth(self) -> float:
        """A column's terms are added one after another, and those of an indicator round alike."""
        return max(math.sqrt(self.rows) / 16, 1.0)

    def _by_column(self, terms: Array) -> Array:
        return sum_by(terms, self.column_of, len(self.mean))

    def _each(self, product: Callable[[Array], Array], vectors: Array) -> Array:
        """A product makes a term for each entry, so a stack goes a few vectors at a time."""
        at_once, count = _TERMS_AT_ONCE // (len(self.values) + 1), math.prod(vectors.shape[:-1])
        if count <= max(at_once, 1):
            return product(vectors)
        return lax.map(product, vectors.reshape(count, -1)).reshape(*vectors.shape[:-1], -1)

    def times(self, coef: Array) -> Array:
        def product(coef: Array) -> Array:
            return sum_by(self.values * coef[..., self.column_of], self.row_of, self.rows)

        stored = _apply(self.entries, coef) if uses_numpy() else self._each(product, coef)
        stored -= (coef @ self.mean)[..., None]
        return stored

    def transpose_times(self, residual: Array) -> Array:
        def product(residual: Array) -> Array:
            return self._by_column(self.values * residual[..., self.row_of])

        if uses_numpy():
            stored = _apply(self._transposed, residual)
        else:
            stored = self._each(product, residual)
        return stored - xp.sum(residual, -1, keepdims=True) * self.mean

    def columns(self, members: Any) -> Array:
        if uses_numpy():
            return self.entries[:, members].toarray() - self.mean[members]
        return self.times((members[:, None] == xp.arange(len(self.mean))).astype(float)).T

    def subset(self, members: Any) -> Design:
        if not uses_numpy():
            return super().subset(members)
        return dataclasses.replace(Sparse.of(self.entries[:, members]), mean=self.mean[members])

    def squares(self, weights: Array, about: Array) -> Array:
        level, own = self.mean + about, weights[self.row_of]
        of_zeros = xp.maximum(xp.sum(weights) - self._by_column(own), 0)
        apart = xp.where(own > 0, self.values - level[self.column_of], 0)
        return self._by_column(own * apart**2) + of_zeros * level**2

    def scaled(self, factors: Array) -> "Sparse":
        """With each column multiplied by its factor."""
        values = self.values * factors[self.column_of]
        return dataclasses.replace(self, values=values, mean=self.mean * factors)

    def are_indicators(self, shift: Any) -> Array:
        """A sparse matrix is never shifted."""
        return self._by_column(((self.values != 0) & (self.values != 1)).astype(np.int32)) == 0

    def centred(self, weights: Array, enabled: Any) -> tuple["Sparse", Array]:
        """A mean that is taken off implicitly costs digits if it is far larger than the spread.

        That takes a column without zeros, such as 1.7e9 ± 100, which can be shifted as it is
        stored. The same makes a constant column exactly zero.
        """
        own, values = weights[self.row_of], stop_gradient(self.values)
        counted, count = (own > 0) & (values != 0), xp.count_nonzero(weights)
        origin = self._by_column(xp.where(self.row_of == xp.argmax(weights), values, 0))
        distance = self._by_column(xp.where(counted, abs(values - origin[self.column_of]), 0))
        full = self._by_column(counted.astype(np.int32)) == count
        origin = xp.where(enabled & full & (100 * distance < count * abs(origin)), origin, 0)
        values = self.values - xp.where(values != 0, origin[self.column_of], 0)
        mean = xp.where(enabled, self._by_column(own * values) / xp.sum(weights), self.mean)
        return dataclasses.replace(self, values=values, mean=mean), origin + (mean - self.mean)

    def standardised(self, weights: Array, centre: Any, wanted: Array) -> Standardised:
        design, mean = self.centred(weights, centre)
        # In units of the mean size of an entry, no square underflows or overflows.
        size = self._by_column(weights[self.row_of] * abs(design.values)) / xp.sum(weights)
        unit = stop_gradient(xp.where(size == 0, 1, size))
        squares = design.scaled(1 / unit).squares(weights, xp.zeros_like(mean))
        constant = squares <= xp.sum(weights) * (np.finfo(np.float64).eps * mean / unit) ** 2
        norms = xp.where(constant, 1, unit * xp.sqrt(xp.where(constant, 1, squares)))
        usable = ~constant & wanted
        return Standardised(design.scaled(xp.where(usable, 1 / norms, 0)), mean, norms, usable)

    def stored_gram(self, weights: Any, about: Any) -> Gram | None:
        """It is formed in pieces, and given up as soon as it has twice the entries of X."""
        p, room = len(self.mean), 2 * len(self.values) + len(self.mean)
        pairs = np.sum(np.bincount(self.row_of).astype(float) ** 2)
        if pairs > _MOST_PAIRS * room and p * p > room:
            return None
        weighted, level = self._weighted(weights, about)
        by_row, pieces, count = weighted.tocsr(), [], _PIECES * (p * p > room) or 1
        for part in np.array_split(np.arange(p), min(count, p)):
            pieces.append(self._transposed[part[0] : part[-1] + 1] @ by_row)
            if sum(piece.nnz for piece in pieces) > room:
                return None
        gram = SparseGram(scipy.sparse.vstack(pieces, "csr"), level)
        return DenseGram(gram.as_array()) if gram.costs()[0] > p * p else gram

    def gram(self, weights: Array, about: Any = 0.0) -> Array:
        if not uses_numpy():
            return super().gram(weights, about)
        weighted, level = self._weighted(weights, about)
        return SparseGram(self._transposed @ weighted, level).as_array()  # type: ignore[return-value]

    def _weighted(self, weights: Any, about: Any) -> tuple[Any, Any]:
        """The entries times their rows' weights, and the ``level`` of their ``SparseGram``."""
        weighted = dataclasses.replace(self, values=self.values * weights[self.row_of])
        return weighted.entries, np.sqrt(np.sum(weights)) * (self.mean + about)


def _apply(matrix: Any, vectors: Any) -> Any:
    """To each vector along the last axis."""
    if vectors.ndim <= 2:
        return (matrix @ vectors.T).T
    products = matrix @ vectors.reshape(-1, vectors.shape[-1]).T
    return products.T.reshape(*vectors.shape[:-1], -1)
