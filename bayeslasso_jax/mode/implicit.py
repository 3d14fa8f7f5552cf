"""Derivatives of the mode, by the implicit function theorem.

Near a solution the active set is fixed, and differentiating the condition for optimality gives one
linear system, which the inner solver solves. The rule is written in differentiable operations, so
it nests to any order.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from bayeslasso_jax.brownian.lost_rule import undifferentiable_zero
from bayeslasso_jax.mode.solver import Parameters
from bayeslasso_jax.numerics.arrays import uses_numpy
from bayeslasso_jax.numerics.tracing import precise


def with_derivative(parameters: Parameters, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """Return a solution unchanged, as a function of its ``parameters``."""
    return (coef, intercept) if uses_numpy() else _solution(parameters, coef, intercept)


@jax.custom_jvp
def _solution(parameters: Parameters, coef: Array, intercept: Array) -> tuple[Array, Array]:
    return coef, intercept


@jax.custom_jvp
def _solution_again(parameters: Parameters, coef: Array, intercept: Array) -> tuple[Array, Array]:
    """The same, inside the rule. The null gradient depends on all that the design does."""
    problem, lams, l2 = parameters
    zero = undifferentiable_zero((problem._replace(design=None, gram=None), lams, l2))  # type: ignore[arg-type]
    return coef + zero, intercept + zero


@precise
def _tangents(primals: tuple, tangents: tuple) -> tuple:
    parameters, solution = primals[0], _solution_again(*primals)
    return solution, parameters[0].solver.tangents(parameters, tangents[0], *solution)


_solution.defjvp(_tangents, symbolic_zeros=True)
_solution_again.defjvp(_tangents, symbolic_zeros=True)


def partial_jvp(fn: Callable[..., Any], primals: tuple, tangents: tuple) -> Any:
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
