"""Derivatives for any penalty: the solution stays a fixed point of the proximal gradient step.

With M the step's response to the gradient, H the loss's Hessian and D the metric, a change in the
parameters that moves the step by r moves the solution by L⁻¹r, where L = I − M(D⁻¹ − H).
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.implicit import partial_jvp
from bayeslasso_jax.mode.lockstep.model import (
    Linear,
    Regulariser,
    compress,
    inverse_hessian,
    refine,
)
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.solver import Parameters
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu


def tangents(
    parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
) -> tuple[Array, Array]:
    problem, lams, l2 = parameters
    eta = problem.linear_predictor(coef, intercept)
    mean, mass = steps.profile(problem, jax.vmap(problem.loss.hessian)(eta))

    def fixed_point(problem: Problem, lams: Array, l2: Array) -> tuple[Array, Array]:
        residual = problem.loss.residual(problem.linear_predictor(coef, intercept))
        total = jnp.where(problem.fit_intercept, jnp.sum(residual, -1), 0)
        gradient = problem.design.transpose_times(residual) - total[:, None] * mean
        return Regulariser.at(problem, lams, l2[..., None]).step(coef, gradient), total

    in_coef, in_intercept = partial_jvp(fixed_point, parameters, changes)
    each = jax.vmap(_solve, ((None, 0, 0), 0, 0, 0))
    move = each((problem, lams, jnp.broadcast_to(l2, lams.shape)), coef, eta, in_coef[:, None])[
        :, 0
    ]
    return move, in_intercept / mass - jnp.sum(mean * move, -1)


def variances(parameters: Parameters, coef: Array, eta: Array) -> Array:
    problem = parameters[0]
    rows = problem.Z - steps.profile(problem, problem.loss.hessian(eta))[0]
    gradient = problem.design.transpose_times(problem.loss.residual(eta))
    moved = jax.vmap(Regulariser.at(*parameters).response(coef, gradient))(rows)
    return jnp.sum(rows * _solve(parameters, coef, eta, moved), 1)


def _parts(parameters: Parameters, coef: Array, eta: Array) -> tuple[Linear, Linear]:
    """M, and D⁻¹ − H."""
    problem, regulariser = parameters[0], Regulariser.at(*parameters)
    design, curvature = problem.design, problem.loss.hessian(eta)
    mean, _ = steps.profile(problem, curvature)

    def excess(x: Array) -> Array:
        change = curvature.times(design.times(x) - mean @ x)
        return x / regulariser.metric - design.transpose_times(change)

    return regulariser.response(coef, design.transpose_times(problem.loss.residual(eta))), excess


def _solve(parameters: Parameters, coef: Array, eta: Array, rhs: Array) -> Array:
    """L⁻¹ of each row of ``rhs``, differentiably."""
    response, excess = _parts(parameters, coef, eta)
    fixed = lax.stop_gradient((parameters, coef, eta))

    def solver(transposed: bool) -> Callable[[Linear, Array], Array]:
        solve = one_at_a_time_on_cpu(functools.partial(_refined, transposed=transposed))
        return lambda _, rhs: solve(*fixed, rhs)

    operator = jax.vmap(lambda x: x - response(excess(x)))
    return lax.custom_linear_solve(operator, rhs, solver(False), solver(True))


def _refined(
    parameters: Parameters, coef: Array, eta: Array, rhs: Array, transposed: bool
) -> Array:
    """NaN where there is no solution, as when one of two equal columns is asked about."""
    problem = parameters[0]
    root = compress(steps.weighted_design(problem, problem.loss.hessian(eta))[0])
    gradient = problem.design.transpose_times(problem.loss.residual(eta))
    inverse = inverse_hessian(root, Regulariser.at(*parameters), coef, gradient)
    response, excess = _parts(parameters, coef, eta)

    def through(outer: Linear, sign: int) -> Linear:
        return lambda x: x + sign * (excess(outer(x)) if transposed else outer(excess(x)))

    def one(rhs: Array) -> Array:
        x, left = refine(through(response, -1), through(inverse, 1), rhs)
        return jnp.where(left <= jnp.finfo(x.dtype).eps ** 0.4 * jnp.linalg.norm(rhs), x, jnp.nan)

    return jax.vmap(one)(rhs)
