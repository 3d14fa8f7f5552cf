"""The lasso's derivatives: with the support and the signs fixed, the gradient there stays zero."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.implicit import partial_jvp
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential.hessian import (
    independent_factor,
    solve_on_support,
    support_rank,
)
from bayeslasso_jax.mode.solver import Parameters
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu


def tangents(
    parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
) -> tuple[Array, Array]:
    problem, lams, l2 = parameters
    rank = support_rank(*lax.stop_gradient((problem, lams, coef)))
    design, support = problem.design, rank > 0

    def stationarity(problem: Problem, lams: Array, l2: Array) -> tuple[Array, Array]:
        residual = problem.loss.residual(problem.linear_predictor(coef, intercept))
        penalty = problem.thresholds(lams) * jnp.sign(coef) + l2[..., None] * problem.ridge * coef
        total = jnp.where(problem.fit_intercept, jnp.sum(residual, -1), 0)
        return jnp.where(support, problem.design.transpose_times(residual) - penalty, 0), total

    in_coef, in_intercept = partial_jvp(stationarity, parameters, changes)
    curvature = jax.vmap(problem.loss.hessian)(problem.linear_predictor(coef, intercept))
    ridge = jnp.broadcast_to(l2[..., None] * problem.ridge, coef.shape)
    mean, mass = steps.profile(problem, curvature)
    mean = jnp.where(support, mean, 0)

    def hessian_times(x: Array) -> Array:
        x = jnp.where(support, x, 0)
        change = design.times(x) - jnp.sum(mean * x, -1, keepdims=True)
        pull = jax.vmap(type(curvature).times)(curvature, change)
        return jnp.where(support, design.transpose_times(pull) + ridge * x, 0)

    def solve(_: Any, rhs: Array) -> Array:
        each = jax.vmap(one_at_a_time_on_cpu(solve_on_support), (None, 0, 0, 0, 0))
        return each(problem, curvature, ridge, rank, rhs)

    rhs = in_coef - mean * in_intercept[:, None]
    move = lax.custom_linear_solve(hessian_times, rhs, solve, symmetric=True)
    return move, in_intercept / mass - jnp.sum(mean * move, -1)


def variances(parameters: Parameters, coef: Array, eta: Array) -> Array:
    problem, lam, l2 = parameters
    (n, p), ridge = problem.design.shape, l2 * problem.ridge
    design, mean, _ = steps.weighted_design(problem, problem.loss.hessian(eta))
    rank = support_rank(*lax.stop_gradient((problem, lam, coef)))
    rows = problem.Z - mean

    def by_columns() -> Array:
        kind, members = lax.top_k(rank, min(p, 2 * n))
        hessian = linalg.add_diagonal(linalg.gram(design[:, members]), ridge[members])
        kept, _ = independent_factor(lax.stop_gradient(hessian), kind > 0)
        hessian = jnp.where(kept & kept[:, None], hessian, jnp.eye(len(kept)))
        return _quadratic_forms(hessian, (rows[:, members] * kept).T)

    def by_rows() -> Array:
        inverse = jnp.where(rank > 0, 1 / jnp.where(ridge > 0, ridge, 1), 0)
        kernel = linalg.add_diagonal((design * inverse) @ design.T, 1.0)
        return rows**2 @ inverse - _quadratic_forms(kernel, (design * inverse) @ rows.T)

    overflows = (jnp.count_nonzero(rank) > 2 * n) & (l2 > 0)
    return lax.cond(overflows, by_rows, by_columns) if p > 2 * n else by_columns()


def _quadratic_forms(matrix: Array, columns: Array) -> Array:
    """cᵀ matrix⁻¹ c for each column c, by JAX's own routines, which can be differentiated."""
    return jnp.sum(solve_triangular(jnp.linalg.cholesky(matrix), columns, lower=True) ** 2, 0)
