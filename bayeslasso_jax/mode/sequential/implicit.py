"""Derivatives of the mode, by the implicit function theorem.

Near a solution the support and the signs are fixed, and the gradient on the support is zero.
Differentiating that equation gives one linear system in the Hessian. The rule is written in
differentiable operations, so it nests to any order.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential.hessian import solve_on_support, support_rank
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu, precise


@jax.custom_jvp
def with_derivative(
    parameters: tuple[Problem, Array, Array], coef: Array, intercept: Array
) -> tuple[Array, Array]:
    """Return a solution of (problem, lams, l2) unchanged, as a function of those three."""
    return coef, intercept


@precise
def _tangents(primals: tuple, tangents: tuple) -> tuple:
    parameters = problem, lams, l2 = primals[0]
    coef, intercept = with_derivative(*primals)
    rank = support_rank(*lax.stop_gradient((problem, lams, coef)))
    Z, support = problem.Z, rank > 0

    def stationarity(problem: Problem, lams: Array, l2: Array) -> tuple[Array, Array]:
        residual = problem.residual(coef @ problem.Z.T + intercept[:, None])
        penalty = problem.thresholds(lams) * jnp.sign(coef) + l2[..., None] * problem.ridge * coef
        level = jnp.where(problem.fit_intercept, jnp.sum(residual, -1), 0)
        return jnp.where(support, residual @ problem.Z - penalty, 0), level

    push, level = _partial_jvp(stationarity, parameters, tangents[0])
    curvature = problem.weights * problem.family.curvature(coef @ Z.T + intercept[:, None])
    ridge = jnp.broadcast_to(l2[..., None] * problem.ridge, coef.shape)
    mass = jnp.sum(curvature, -1)
    mean = jnp.where(problem.fit_intercept & support, curvature @ Z / mass[:, None], 0)

    def hessian_times(x: Array) -> Array:
        x = jnp.where(support, x, 0)
        change = x @ Z.T - jnp.sum(mean * x, -1, keepdims=True)
        return jnp.where(support, (curvature * change) @ Z + ridge * x, 0)

    def solve(_: Any, rhs: Array) -> Array:
        each = jax.vmap(one_at_a_time_on_cpu(solve_on_support), (None, 0, 0, 0, 0))
        return each(problem, curvature, ridge, rank, rhs)

    rhs = push - mean * level[:, None]
    move = lax.custom_linear_solve(hessian_times, rhs, solve, symmetric=True)
    return (coef, intercept), (move, level / mass - jnp.sum(mean * move, -1))


with_derivative.defjvp(_tangents, symbolic_zeros=True)


def _partial_jvp(fn: Any, primals: tuple, tangents: tuple) -> Any:
    """The tangent of ``fn``, with no work spent on arguments that are not being varied."""
    leaves, structure = jax.tree.flatten(primals)
    varied = {
        k: tangent
        for k, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def of_varied(values: dict[int, Array]) -> Any:
        return fn(
            *jax.tree.unflatten(structure, [values.get(k, leaf) for k, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_varied, ({k: leaves[k] for k in varied},), (varied,))[1]
