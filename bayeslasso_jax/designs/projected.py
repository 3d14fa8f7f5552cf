"""A sparse matrix that the samplers can treat as they treat an array.

They weigh its rows, and take out its projection on a few columns. The functions here do that to an
array or to a ``Projected``, which stays sparse.
"""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from bayeslasso_jax.designs.dense import Dense
from bayeslasso_jax.designs.grams import DenseGram, SparseGram
from bayeslasso_jax.designs.packed import Packed
from bayeslasso_jax.designs.sparse import Sparse
from bayeslasso_jax.numerics.arrays import uses_numpy, xp
from bayeslasso_jax.numerics.pytrees import Pytree


class Projected(Pytree):
    """diag(root) inner − left @ right. It can stand on either side of ``@``."""

    inner: Sparse
    root: Array
    left: Array
    right: Array
    packed: tuple[Packed, Packed] | None
    """The entries of ``inner`` and of its transpose. Only NumPy can lay them out."""
    gram: Any = None
    """Its product with itself, where that is kept: an array or another of these."""

    __array_ufunc__ = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape

    def __len__(self) -> int:
        return self.inner.rows

    def __matmul__(self, coef: Array) -> Array:
        if self.packed is None or uses_numpy():
            whole = self.inner.times(coef)
        else:
            whole = self.packed[0].times(coef) - coef @ self.inner.mean
        return self.root * whole - self.left @ (self.right @ coef)

    def __rmatmul__(self, vectors: Array) -> Array:
        weighted = vectors * self.root
        if self.packed is None or uses_numpy():
            whole = self.inner.transpose_times(weighted)
        else:
            level = xp.sum(weighted, -1, keepdims=True) * self.inner.mean
            whole = self.packed[1].times(weighted) - level
        return whole - vectors @ self.left @ self.right


def as_operand(design: Dense | Sparse) -> Any:
    if isinstance(design, Dense):
        return design.matrix
    (n, p), dtype, packed = design.shape, design.mean.dtype, None
    if uses_numpy():
        packed = Packed.of(design.entries.tocsr()), Packed.of(design.entries.T)
    left, right = xp.zeros((n, 0), dtype), xp.zeros((0, p), dtype)
    return Projected(design, xp.ones(n, dtype), left, right, packed)


def weigh_rows(Z: Any, root: Array) -> Any:
    if not isinstance(Z, Projected):
        return root[:, None] * Z
    return Projected(Z.inner, root * Z.root, root[:, None] * Z.left, Z.right, Z.packed)


def subtract(Z: Any, left: Array, right: Array) -> Any:
    """Z − left @ right."""
    if not isinstance(Z, Projected):
        return Z - left @ right
    left, right = xp.hstack([Z.left, left]), xp.vstack([Z.right, right])
    return Projected(Z.inner, Z.root, left, right, Z.packed)


def column(Z: Any, j: Array) -> Array:
    if not isinstance(Z, Projected):
        return Z[:, j]
    return Z @ (xp.arange(Z.shape[1]) == j).astype(Z.root.dtype)


def column_squares(Z: Any, weights: Any = None) -> Array:
    weights = xp.ones(len(Z)) if weights is None else weights
    if not isinstance(Z, Projected):
        return weights @ Z**2
    weighted = Z.left.T * weights
    across = 2 * Z.inner.transpose_times(weighted * Z.root) - weighted @ Z.left @ Z.right
    whole = Z.inner.squares(weights * Z.root**2, xp.zeros_like(Z.inner.mean))
    return xp.maximum(whole - xp.sum(across * Z.right, 0), 0)


def with_gram(Z: Projected) -> Projected:
    """For columns that are orthogonal to an orthonormal ``left``. Only NumPy can form it."""
    stored = Z.inner.stored_gram(Z.root**2, 0.0) if uses_numpy() else None
    if isinstance(stored, DenseGram):
        return dataclasses.replace(Z, gram=stored.matrix - Z.right.T @ Z.right)
    if isinstance(stored, SparseGram):
        removed, whole = np.vstack([stored.level, Z.right]), Sparse.of(stored.matrix.tocsc())
        return dataclasses.replace(Z, gram=subtract(as_operand(whole), removed.T, removed))  # type: ignore[arg-type]
    return Z
