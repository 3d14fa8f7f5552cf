"""The design of a model with a vector of coefficients for each of k classes, without forming it.

It has k · n rows: all those of class 0, then those of class 1, and so on.
"""

from typing import Any

import numpy as np
from jax import Array

from bayeslasso_jax.designs.base import Design
from bayeslasso_jax.designs.grams import DenseGram, Gram, GramByClass
from bayeslasso_jax.numerics.arrays import for_each, pad_to, uses_numpy, with_columns, xp

_LARGEST_ARRAY = 2_000_000
_MOST_SHARED = 4096
"""Up to this many columns, a Gram matrix that all the classes share pays even if X is wide."""


class ClassColumns(Design):
    """Column j is ``matrix[:, j]`` times ``classes[c, j]`` in the rows of class c."""

    matrix: Array
    classes: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes) * len(self.matrix), self.matrix.shape[1]

    def times(self, coef: Array) -> Array:
        return ((self.classes * coef[..., None, :]) @ self.matrix.T).reshape(*coef.shape[:-1], -1)

    def transpose_times(self, residual: Array) -> Array:
        by_class = residual.reshape(*residual.shape[:-1], len(self.classes), -1)
        return xp.sum(self.classes * (by_class @ self.matrix), -2)

    def columns(self, members: Array) -> Array:
        blocks = self.classes[:, None, members] * self.matrix[:, members]
        return blocks.reshape(-1, len(members))

    def subset(self, members: Array) -> Design:
        return ClassColumns(self.matrix[:, members], self.classes[:, members])

    def explicit(self) -> "ClassColumns":
        return self

    def padded(self, rows: int, columns: int) -> Design:
        classes = pad_to(self.classes, len(self.classes), columns)
        return ClassColumns(pad_to(self.matrix, rows, columns), classes)

    def with_ones(self) -> Design:
        last = ((0, 0), (0, 1))
        return ClassColumns(
            *(xp.pad(x, last, constant_values=1) for x in (self.matrix, self.classes))
        )


class ByClass(Design):
    """For each class in turn, the columns of ``inner`` and then one that is constant."""

    inner: Design
    constants: Array

    @property
    def shape(self) -> tuple[int, int]:
        (n, p), k = self.inner.shape, len(self.constants)
        return k * n, k * (p + 1)

    @property
    def is_sparse(self) -> bool:
        return self.inner.is_sparse or self.shape[0] * self.shape[1] > _LARGEST_ARRAY

    @property
    def product_cost(self) -> float:
        return self.inner.product_cost * (1 + len(self.constants) / 4) + 10 * self.shape[0]

    def _split(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], len(self.constants), -1)

    def _join(self, by_class: Array, products: Array) -> Array:
        totals = (self.constants * xp.sum(by_class, -1))[..., None]
        return xp.concatenate([products, totals], -1).reshape(*by_class.shape[:-2], -1)

    def times(self, coef: Array) -> Array:
        by_class = self._split(coef)
        eta = self.inner.times(by_class[..., :-1].reshape(-1, self.inner.shape[1]))
        eta = eta + (self.constants * by_class[..., -1]).reshape(-1, 1)
        return eta.reshape(*coef.shape[:-1], -1)

    def transpose_times(self, residual: Array) -> Array:
        by_class = self._split(residual)
        products = self.inner.transpose_times(by_class.reshape(-1, self.inner.shape[0]))
        return self._join(by_class, products.reshape(*by_class.shape[:-1], -1))

    def transpose_times_in_blocks(self, residual: Array) -> Array:
        by_class = self._split(residual)
        return self._join(by_class, self.inner.transpose_times_in_blocks(by_class))

    def squares(self, weights: Array, about: Array) -> Array:
        """``about`` is zero, since these designs have their own constants."""
        by_class, zeros = self._split(weights), xp.zeros(self.inner.shape[1], weights.dtype)
        squares = for_each(lambda own: self.inner.squares(own, zeros), by_class)
        return ByClass(self.inner, self.constants**2)._join(by_class, squares)

    def stored_gram(self, weights: Any, about: Any) -> Gram | None:
        """Least squares gives every class the same one, and needs no constants."""
        by_class, (k, p) = self._split(weights), (len(self.constants), self.inner.shape[1])
        if self.constants.any() or np.any(by_class != by_class[0]):
            return None
        inner = self.inner.stored_gram(by_class[0], 0.0)
        if inner is None and not self.inner.is_sparse and p <= _MOST_SHARED:
            inner = DenseGram(np.asarray(self.inner.gram(by_class[0])))
        if inner is None:
            return None
        owner, column = np.divmod(np.arange(k * (p + 1)), p + 1)
        return GramByClass(inner, owner, np.where(column < p, column, -1))

    def subset(self, members: Any) -> Design:
        """NumPy keeps each column of ``inner`` once, and in its own form."""
        if not uses_numpy():
            return self.explicit(members)
        p = self.inner.shape[1]
        owner, column = np.divmod(members, p + 1)
        used = np.union1d(column[column < p], [0])
        places = owner * (len(used) + 1) + np.searchsorted(used, column)
        return _Chosen(ByClass(self.inner.subset(used), self.constants), places)  # type: ignore[arg-type]

    def explicit(self, members: Array | None = None) -> ClassColumns:
        members = xp.arange(self.shape[1]) if members is None else members
        p = self.inner.shape[1]
        owner, column = members // (p + 1), members % (p + 1)
        matrix = xp.where(
            column < p, self.inner.columns(xp.minimum(column, p - 1)), self.constants[owner]
        )
        classes = owner == xp.arange(len(self.constants))[:, None]
        return ClassColumns(matrix, classes.astype(matrix.dtype))

    def columns(self, members: Array) -> Array:
        return self.explicit(members).as_array()

    def padded(self, rows: int, columns: int) -> Design:
        return self.explicit().padded(rows, columns)

    def with_ones(self) -> Design:
        return self.explicit().with_ones()


class _Chosen(Design):
    """The columns of ``whole`` at these ``places``, in NumPy."""

    whole: ByClass
    places: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.whole.shape[0], len(self.places)

    @property
    def is_sparse(self) -> bool:
        return self.whole.is_sparse

    @property
    def product_cost(self) -> float:
        return self.whole.product_cost

    def _in_whole(self, coef: Any) -> Any:
        return with_columns(np.zeros((*coef.shape[:-1], self.whole.shape[1])), self.places, coef)

    def times(self, coef: Array) -> Array:
        return self.whole.times(self._in_whole(coef))

    def transpose_times(self, residual: Array) -> Array:
        return self.whole.transpose_times(residual)[..., self.places]

    def columns(self, members: Array) -> Array:
        return self.whole.columns(self.places[members])

    def squares(self, weights: Array, about: Array) -> Array:
        return self.whole.squares(weights, about)[self.places]

    def stored_gram(self, weights: Any, about: Any) -> Gram | None:
        gram = self.whole.stored_gram(weights, about)
        return gram and gram.subset(self.places)

    def subset(self, members: Array) -> Design:
        return self.whole.subset(self.places[members])

    def explicit(self) -> ClassColumns:
        return self.whole.explicit(self.places)

    def padded(self, rows: int, columns: int) -> Design:
        return self.explicit().padded(rows, columns)
