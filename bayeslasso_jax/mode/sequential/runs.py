"""Solves a run of λs on a few columns, each from the solution before it."""

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential import newton, tableau
from bayeslasso_jax.mode.solver import Run, Span
from bayeslasso_jax.numerics import linalg


def quadratic_run(problem: Problem, lams: Array, l2: Array, span: Span, start: Array) -> Run:
    """Least squares, with one tableau handed from each λ to the next."""
    gram, ridge = problem.form_gram(), l2 * problem.ridge

    def advance(k: Array, state: tuple) -> tuple:
        swept, coef, rows = state
        gradient = problem.null_gradient - gram @ coef - ridge * coef
        slack = 4 * problem.rounding(coef, jnp.zeros(()))
        thresholds = problem.thresholds(lams[k])
        swept, coef = tableau.minimise(
            swept, coef, gradient, thresholds, problem.penalty.positive, slack
        )
        return swept, coef, lax.dynamic_update_index_in_dim(rows, coef, k, 0)

    rows = jnp.zeros((len(lams), len(start)), start.dtype)
    state = (tableau.unswept(linalg.add_diagonal(gram, ridge)), start, rows)
    rows = lax.fori_loop(*span, advance, state)[2]
    return Run(rows, jnp.zeros_like(lams), jnp.zeros(len(lams), bool))


def newton_run(
    problem: Problem,
    lams: Array,
    l2: Array,
    span: Span,
    coef: Array,
    intercept: Array,
    *,
    use_dual: bool,
) -> Run:
    """Any loss."""
    start, reach = newton.cold_start(problem, coef, intercept, use_dual), steps.reach(lams, span[0])

    def advance(k: Array, state: tuple[newton.Iterate, Array, Array, Run]) -> tuple:
        last, coef_before, intercept_before, rows = state
        coef = last.coef + reach[k] * (last.coef - coef_before)
        intercept = last.intercept + reach[k] * (last.intercept - intercept_before)
        coef = jnp.where((reach[k] > 0) & (coef * last.coef > 0), coef, last.coef)
        intercept = jnp.where(reach[k] > 0, intercept, last.intercept)
        # Far along a direction with no optimum the gradient underflows, and would pass for zero.
        guess = last._replace(
            coef=jnp.where(last.unbounded, start.coef, coef),
            intercept=jnp.where(last.unbounded, start.intercept, intercept),
        )
        found = newton.minimise(problem, lams[k], l2, guess)
        pairs = zip(rows, found[:3], strict=True)
        rows = Run(*(lax.dynamic_update_index_in_dim(old, new, k, 0) for old, new in pairs))
        return found, last.coef, last.intercept, rows

    rows = Run(*(jnp.zeros((len(lams), *part.shape), part.dtype) for part in start[:3]))
    state = (start, start.coef, start.intercept, rows)
    return lax.fori_loop(*span, advance, state)[-1]
