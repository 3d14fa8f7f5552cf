"""Gram matrices that a direct call keeps on the host, to multiply by and to take parts of."""

import abc
from typing import Any

import numpy as np

SPARSE_COST = 4
"""An entry of a sparse matrix takes about this many times as long to use as a dense one."""
FLOPS_PER_ENTRY = 8
"""A factorisation does about this many operations while a product reads one entry."""


class Gram(abc.ABC):
    """XᵀWX. ``vectors @ gram`` multiplies each vector along the last axis."""

    __array_ufunc__ = None

    @abc.abstractmethod
    def __rmatmul__(self, vectors: Any) -> Any: ...

    @abc.abstractmethod
    def subset(self, members: Any) -> "Gram": ...

    @abc.abstractmethod
    def diagonal(self) -> Any: ...

    @abc.abstractmethod
    def as_array(self) -> np.ndarray:
        """A new array."""

    @abc.abstractmethod
    def costs(self) -> tuple[float, float]:
        """Of one product and of ``as_array``, in entries of a dense matrix that are read."""

    def root_rows(self) -> float:
        """How many rows ``root`` would give; infinitely many if there is none."""
        return np.inf

    def root(self) -> np.ndarray:
        """A matrix A with AᵀA equal to this one."""
        raise NotImplementedError


class DenseGram(Gram):
    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def __rmatmul__(self, vectors: Any) -> Any:
        return vectors @ self.matrix

    def subset(self, members: Any) -> Gram:
        return DenseGram(self.matrix.take(members, 0).take(members, 1))

    def diagonal(self) -> Any:
        return self.matrix.diagonal()

    def as_array(self) -> np.ndarray:
        return self.matrix.copy()

    def costs(self) -> tuple[float, float]:
        return self.matrix.size, 0


class SparseGram(Gram):
    """A SciPy matrix, less the outer product of ``level`` with itself, which centres it."""

    def __init__(self, matrix: Any, level: np.ndarray) -> None:
        self.matrix, self.level = matrix, level

    def __rmatmul__(self, vectors: Any) -> Any:
        return (self.matrix @ vectors.T).T - (vectors @ self.level)[..., None] * self.level

    def subset(self, members: Any) -> Gram:
        return SparseGram(self.matrix[members][:, members], self.level[members])

    def diagonal(self) -> Any:
        return self.matrix.diagonal() - self.level**2

    def as_array(self) -> np.ndarray:
        return self.matrix.toarray() - np.outer(self.level, self.level)

    def costs(self) -> tuple[float, float]:
        return SPARSE_COST * self.matrix.nnz, 4 * len(self.level) ** 2


class GramByClass(Gram):
    """A copy of ``inner`` for each class. Entry j is its ``column[j]`` in class ``owner[j]``.

    Column −1 is one of zeros.
    """

    def __init__(self, inner: Gram, owner: np.ndarray, column: np.ndarray) -> None:
        self.inner, self.owner, self.column = inner, owner, column
        self.shape = owner.max(initial=0) + 1, len(inner.diagonal())

    def __rmatmul__(self, vectors: Any) -> Any:
        by_class = np.zeros((*vectors.shape[:-1], self.shape[0], self.shape[1] + 1))
        by_class[..., self.owner, self.column] = vectors
        rows = by_class.reshape(-1, self.shape[1] + 1)
        rows[:, :-1], rows[:, -1] = rows[:, :-1] @ self.inner, 0
        return by_class[..., self.owner, self.column]

    def subset(self, members: Any) -> Gram:
        column = self.column[members]
        used = np.unique(column[column >= 0])
        column = np.where(column >= 0, np.searchsorted(used, column), -1)
        return GramByClass(self.inner.subset(used), self.owner[members], column)

    def diagonal(self) -> Any:
        return np.append(self.inner.diagonal(), 0)[self.column]

    def as_array(self) -> np.ndarray:
        whole = np.pad(self.inner.as_array(), (0, 1)).take(self.column, 0).take(self.column, 1)
        return whole * (self.owner == self.owner[:, None])

    def costs(self) -> tuple[float, float]:
        product, array = self.inner.costs()
        return product * (1 + self.shape[0] / 4), array + 6 * len(self.owner) ** 2
