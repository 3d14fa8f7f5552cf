"""The design of a model with a vector of coefficients for each of k classes, without forming it.

It has k · n rows: all those of class 0, then those of class 1, and so on.
"""

from jax import Array

from bayeslasso_jax.designs.base import Design
from bayeslasso_jax.numerics.arrays import pad_to, xp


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

    def subset(self, members: Array) -> Design:
        p = self.inner.shape[1]
        owner, column = members // (p + 1), members % (p + 1)
        matrix = xp.where(
            column < p, self.inner.columns(xp.minimum(column, p - 1)), self.constants[owner]
        )
        classes = owner == xp.arange(len(self.constants))[:, None]
        return ClassColumns(matrix, classes.astype(matrix.dtype))

    def _whole(self) -> Design:
        return self.subset(xp.arange(self.shape[1]))

    def columns(self, members: Array) -> Array:
        return self.subset(members).as_array()

    def padded(self, rows: int, columns: int) -> Design:
        return self._whole().padded(rows, columns)

    def with_ones(self) -> Design:
        return self._whole().with_ones()
