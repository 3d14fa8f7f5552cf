"""Dense linear algebra that the solvers and the samplers share."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics.arrays import uses_numpy, xp
from bayeslasso_jax.numerics.lapack import in_small_batches


def add_diagonal(matrix: Array, diagonal: Array | float) -> Array:
    return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + diagonal, matrix)


@in_small_batches
def cholesky(matrix: Array) -> Array:
    """The lower factor, or NaN. Only the lower triangle is read."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _substitute(factor: Array, rhs: Array, transpose: bool) -> Array:
    """A triangular solve that eliminates one unknown at a time."""
    size, diagonal = len(factor), jnp.diagonal(factor)
    strict = jnp.tril(factor, -1)
    effects = (strict if transpose else strict.T) / diagonal[:, None]

    def eliminate(k: Array, left: Array) -> Array:
        j = size - 1 - k if transpose else k
        effect, value = (lax.dynamic_index_in_dim(x, j, keepdims=False) for x in (effects, left))
        return left - jnp.outer(effect, value).reshape(left.shape)

    return (lax.fori_loop(0, size - 1, eliminate, rhs).T / diagonal).T


@functools.partial(in_small_batches, for_many_tiny=functools.partial(_substitute, transpose=False))
def solve_lower(factor: Array, rhs: Array) -> Array:
    """L⁻¹ rhs."""
    return lax.linalg.triangular_solve(factor, rhs, left_side=True, lower=True)


@functools.partial(in_small_batches, for_many_tiny=functools.partial(_substitute, transpose=True))
def solve_upper(factor: Array, rhs: Array) -> Array:
    """L⁻ᵀ rhs."""
    if uses_numpy():
        return xp.linalg.solve(factor.T, rhs)
    return lax.linalg.triangular_solve(factor, rhs, left_side=True, lower=True, transpose_a=True)


def cholesky_solve(factor: Array, rhs: Array) -> Array:
    """(LLᵀ)⁻¹ rhs."""
    return solve_upper(factor, solve_lower(factor, rhs))


@in_small_batches
def qr(matrix: Array) -> tuple[Array, ...]:
    """Orthonormal columns Q and an upper triangle R whose product is the matrix."""
    return tuple(xp.linalg.qr(matrix))


@in_small_batches
def qr_triangle(matrix: Array) -> Array:
    """R, without the cost of Q."""
    return xp.linalg.qr(matrix, mode="r")


@in_small_batches
def svd(matrix: Array) -> tuple[Array, ...]:
    """The thin U, D and Vᵀ."""
    return tuple(jnp.linalg.svd(matrix, full_matrices=False))


def gram(columns: Array) -> Array:
    """AᵀA. XLA has no symmetric product, so a large one is put together from three blocks."""
    n, p = columns.shape
    if min(n, p) < 200 or uses_numpy():
        return columns.T @ columns
    # The barrier makes the rows contiguous first, which the CPU's kernel runs much faster on.
    top, bottom = lax.optimization_barrier((columns[:, : p // 2].T, columns[:, p // 2 :].T))
    corner = bottom @ top.T
    return jnp.block([[top @ top.T, corner.T], [corner, bottom @ bottom.T]])
