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
from bayeslasso_jax.mode.newton.regulariser import Face, Regulariser
from bayeslasso_jax.mode.newton.systems import hessian_times
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.solver import Parameters
from bayeslasso_jax.numerics.conjugate_gradients import Linear
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu

_MAX_REFINEMENTS = 30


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
        return x / regulariser.metric - hessian_times(design, curvature, mean, x)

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
    """Where columns repeat, the part of ``rhs`` that no move can meet is left out.

    That gives the derivative of the solution that shares their effect as this one does. A system
    that cannot be solved for any other reason gives NaN.
    """
    problem, regulariser, eps = parameters[0], Regulariser.at(*parameters), jnp.finfo(rhs.dtype).eps
    system = problem.solver.system(problem, eta)
    gradient = problem.design.transpose_times(problem.loss.residual(eta))
    stepped = regulariser.step(coef, gradient)
    face = Face(regulariser, stepped, gradient + (coef - stepped) / regulariser.metric)
    inverse = system.inverse(face, system.longest_tau(), eps**0.4)
    response, excess = _parts(parameters, coef, eta)

    def through(outer: Linear, sign: int) -> Linear:
        return lambda x: x + sign * (excess(outer(x)) if transposed else outer(excess(x)))

    def of_any_length(vector: Array) -> Array:
        """The tolerance is for a vector of length 1."""
        size = jnp.max(jnp.abs(vector))
        return size * inverse(vector / jnp.where(size > 0, size, 1))

    operator, nearly_inverse = through(response, -1), through(of_any_length, 1)

    def one(rhs: Array) -> Array:
        size = jnp.max(jnp.abs(rhs))
        rhs, small = rhs / jnp.where(size > 0, size, 1), eps**0.4

        def attempt(state: tuple) -> tuple:
            _, unmet, count, _ = state
            x, left = _refine(operator, nearly_inverse, rhs - unmet)
            solved = jnp.linalg.norm(left) <= small * jnp.linalg.norm(rhs)
            return x, unmet + jnp.where(solved, 0, left), count + 1, solved

        start = (rhs, jnp.zeros_like(rhs), 0, jnp.bool_(False))
        x, unmet, _, solved = lax.while_loop(lambda s: ~s[3] & (s[2] < 3), attempt, start)
        is_null = jnp.linalg.norm(operator(unmet)) <= small * jnp.linalg.norm(unmet)
        return jnp.where(solved & is_null, size * x, jnp.nan)

    return jax.vmap(one)(rhs)


def _refine(operator: Linear, nearly_inverse: Linear, rhs: Array) -> tuple[Array, Array]:
    """Solve by iterative refinement. Also returns what is left of ``rhs``."""

    def improve(state: tuple) -> tuple:
        x, left, count, _ = state
        new = x + nearly_inverse(left)
        new_left = rhs - operator(new)
        gain = jnp.linalg.norm(new_left) / jnp.linalg.norm(left)
        taken = (gain < 1) | (count == 0)
        x, left = jnp.where(taken, new, x), jnp.where(taken, new_left, left)
        return x, left, count + 1, ((gain < 0.9) | (count == 0)) & (count < _MAX_REFINEMENTS)

    start = (jnp.zeros_like(rhs), rhs, 0, jnp.bool_(True))
    return lax.while_loop(lambda state: state[-1], improve, start)[:2]
