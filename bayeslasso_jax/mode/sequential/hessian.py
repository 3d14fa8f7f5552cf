"""Direct solves with the Hessian on the support, at a cost that follows the support's size."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.steps import profile, weighted_design
from bayeslasso_jax.numerics import linalg


def support_rank(problem: Problem, lams: Array, coef: Array) -> Array:
    """2 for a non-zero coefficient, 1 for a zero that nothing holds there, 0 off the support."""
    free = (problem.thresholds(lams) == 0) & problem.usable & ~problem.penalty.positive
    return jnp.where(coef != 0, 2, free).astype(jnp.float32)


def independent_factor(hessian: Array, wanted: Array) -> tuple[Array, Array]:
    """Which wanted columns do not depend on earlier ones, and a Cholesky factor for those.

    With repeated columns the solution is not unique, and holding the repeats still picks one of
    its derivatives.
    """
    diagonal, eps = jnp.diagonal(hessian), jnp.finfo(hessian.dtype).eps

    def attempt(state: tuple) -> tuple:
        kept, _, jitter, count, _ = state
        masked = jnp.where(kept & kept[:, None], hessian, 0)
        factor = linalg.cholesky(linalg.add_diagonal(masked, jnp.where(kept, jitter * diagonal, 1)))
        dependent = kept & (jnp.diagonal(factor) ** 2 < 8 * jitter * diagonal)
        broke = jnp.isnan(factor[-1, -1])
        again = (broke | jnp.any(dependent)) & (count < 8)
        return kept & ~dependent, factor, jitter * jnp.where(broke, 8, 1), count + 1, again

    start = (wanted & (diagonal > 0), hessian, jnp.asarray(2 * eps), 0, jnp.bool_(True))
    return lax.while_loop(lambda state: state[-1], attempt, start)[:2]


def solve_on_support(
    problem: Problem, curvature: Hessian, ridge: Array, rank: Array, rhs: Array
) -> Array:
    """Solve (AᵀA + diag(ridge)) x = rhs on the support, where A is ``weighted_design``."""
    n, p = problem.design.shape

    def by_columns(size: int) -> Array:
        kind, members = lax.top_k(rank, size)
        if problem.gram is None:
            part = problem.columns(members)
            gram = curvature.gram(part.design, profile(part, curvature)[0])
        else:
            gram = problem.gram[members][:, members]
        hessian = linalg.add_diagonal(gram, ridge[members])
        kept, factor = independent_factor(hessian, kind > 0)

        def refine(_: int, x: Array) -> Array:
            left = rhs[members] - hessian @ x
            return x + linalg.cholesky_solve(factor, jnp.where(kept, left, 0))

        x = lax.fori_loop(0, 2, refine, jnp.zeros(size, rhs.dtype))
        return jnp.zeros_like(rhs).at[members].set(x)

    def by_rows() -> Array:
        design, _, _ = weighted_design(problem, curvature)
        # The refinement removes the slight ridge that a column without one is given.
        inverse = (rank > 0) / jnp.where(ridge > 0, ridge, jnp.finfo(rhs.dtype).eps ** 0.5)
        factor = linalg.cholesky(linalg.add_diagonal((design * inverse) @ design.T, 1.0))

        def refine(_: int, x: Array) -> Array:
            guess = inverse * (rhs - (design @ x) @ design - ridge * x)
            return x + guess - inverse * (linalg.cholesky_solve(factor, design @ guess) @ design)

        return lax.fori_loop(0, 3, refine, jnp.zeros_like(rhs))

    largest = p if p <= 2 * n else 2 * n
    sizes = [size for size in (32, 64, 192, 576, 1728) if 1.3 * size < largest] + [largest]
    branches: list = [functools.partial(by_columns, size) for size in sizes]
    count = jnp.count_nonzero(rank)
    branch = jnp.sum(count > jnp.array(sizes[:-1], int))
    if largest < p:
        branches.append(by_rows)
        branch += (count > largest) & jnp.any(ridge > 0)
    return lax.switch(branch, branches)
