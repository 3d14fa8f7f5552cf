"""Inverses, in NumPy, of a Gram matrix plus a penalty's curvature plus a diagonal."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import blas, lapack

from bayeslasso_jax.designs.grams import FLOPS_PER_ENTRY, Gram, GramByClass
from bayeslasso_jax.numerics.conjugate_gradients import Linear
from bayeslasso_jax.penalties.base import Curvature

LARGEST_ARRAY = 2**25


def _sherman_morrison(curvature: Curvature, diagonal: np.ndarray) -> tuple[Any, Any]:
    """The inverse of their sum is a diagonal, plus a term of rank one for each group."""
    own, direction, index = curvature
    inverse = 1 / (own + diagonal)
    left = np.bincount(index, direction**2 * diagonal * inverse)[index]
    return inverse, np.sqrt(own / np.where(left > 0, left, 1)) * direction * inverse


def without_gram(curvature: Curvature | None, diagonal: np.ndarray) -> Linear:
    if curvature is None:
        return lambda vector: vector / diagonal
    (inverse, radial), index = _sherman_morrison(curvature, diagonal), curvature.group
    return lambda vector: inverse * vector + radial * np.bincount(index, radial * vector)[index]


def _repeats(gram: Gram, size: int) -> Gram | None:
    """The one Gram matrix of several outcomes, if every outcome has all of its columns."""
    return gram.inner if isinstance(gram, GramByClass) and size == np.prod(gram.shape) else None


def goes_by_rows(gram: Gram, size: int) -> bool:
    """Groups, or a ridge, can keep many more columns active than there are rows."""
    return 1.5 * gram.root_rows() < size <= LARGEST_ARRAY / gram.root_rows()


def cost(gram: Gram, size: int) -> float:
    """Of ``factorise``, in the units of ``Gram.costs``. It is infinite if memory forbids it."""
    if goes_by_rows(gram, size):
        return gram.root_rows() * size * (30 + gram.root_rows() / FLOPS_PER_ENTRY)
    inner, times = _repeats(gram, size), 1
    if inner is not None:
        gram, size, times = inner, len(inner.diagonal()), 4
    if size**2 > LARGEST_ARRAY:
        return np.inf
    return gram.costs()[1] + times * size**2 * (12 + size / 3 / FLOPS_PER_ENTRY)


def factorise(gram: Gram, curvature: Curvature | None, diagonal: np.ndarray) -> Linear | None:
    """None if rounding leaves the matrix indefinite."""
    if goes_by_rows(gram, len(diagonal)):
        return _by_rows(gram.root(), curvature, diagonal)
    inner = _repeats(gram, len(diagonal))
    if inner is not None and curvature is not None:
        return _by_outcome(inner.as_array(), curvature, diagonal)
    matrix = gram.as_array()
    if curvature is not None:
        own, direction, index = curvature
        rows, columns = np.nonzero(index == index[:, None])
        radial, diagonal = np.sqrt(own) * direction, diagonal + own
        matrix[rows, columns] -= radial[rows] * radial[columns]
    factor = _cholesky(matrix, diagonal)
    return None if factor is None else lambda rhs: lapack.dpotrs(factor, rhs, lower=True)[0]


def _by_rows(root: np.ndarray, curvature: Curvature | None, diagonal: np.ndarray) -> Linear | None:
    """By Woodbury's formula, from I + A M Aᵀ, where M is the inverse without the Gram matrix."""
    if curvature is None:
        spread = root / np.sqrt(diagonal)
    else:
        inverse, radial = _sherman_morrison(curvature, diagonal)
        by_group = scipy.sparse.csr_array((radial, (curvature.group, np.arange(len(radial)))))
        spread = np.hstack([root * np.sqrt(inverse), (by_group @ root.T).T])
    if (factor := _cholesky(spread @ spread.T, 1.0)) is None:
        return None
    response = without_gram(curvature, diagonal)

    def solve(rhs: Any) -> Any:
        dual = lapack.dpotrs(factor, root @ response(rhs), lower=True)[0]
        return response(rhs - dual @ root)

    return solve


def _by_outcome(matrix: np.ndarray, curvature: Curvature, diagonal: np.ndarray) -> Linear | None:
    """The outcomes share one matrix B, less a term of rank one for each column.

    Woodbury's formula then needs two factorisations of the size of B, however many outcomes there
    are.
    """
    size = len(matrix)
    radial = (np.sqrt(curvature.diagonal) * curvature.direction).reshape(-1, size)
    if (factor := _cholesky(matrix, (diagonal + curvature.diagonal)[:size])) is None:
        return None
    inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    coupling = -radial.T @ radial
    coupling *= inverse.T
    if (second := _cholesky(coupling, 1.0)) is None:
        return None

    def solve(rhs: Any) -> Any:
        shared = blas.dsymm(1.0, inverse, rhs.reshape(-1, size).T, lower=True).T
        along = lapack.dpotrs(second, np.sum(radial * shared, 0), lower=True)[0]
        return (shared + blas.dsymm(1.0, inverse, (radial * along).T, lower=True).T).ravel()

    return solve


def _cholesky(matrix: np.ndarray, diagonal: Any) -> np.ndarray | None:
    """The lower factor of the sum. It reads the upper triangle of ``matrix``, and overwrites it."""
    np.einsum("ii->i", matrix)[:] += diagonal
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
    return None if failed else factor
