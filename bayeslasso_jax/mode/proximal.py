"""Accelerated proximal gradient on the Gram matrix.

It finds the support, and on well-conditioned columns the whole solution. It uses nothing but
products with the Gram matrix, so a batch that shares X advances by one matrix product a step.
"""

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode.problem import Problem

_STEPS_PER_CHECK = 10
_MAX_CHECKS = 30


def proximal_gradient(problem: Problem, gram: Array, lam: Array, l2: Array, coef: Array) -> Array:
    """FISTA with gradient restarts (O'Donoghue and Candès 2015), for as long as it gains fast."""
    step = 1 / _largest_eigenvalue(gram)
    upper = step * problem.thresholds(lam)
    lower = jnp.where(problem.positive, -jnp.inf, -upper)
    shrink = 1 / (1 + step * l2 * problem.ridge)

    def advance(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, ahead, age, _moved = state
        target = ahead + step * (problem.null_gradient - ahead @ gram)
        new = shrink * (target - jnp.clip(target, lower, upper))
        age = jnp.where(jnp.sum((ahead - new) * (new - coef)) > 0, 0, age + 1)
        return new, new + age / (age + 3) * (new - coef), age, new - ahead

    def run(carry: tuple) -> tuple:
        state, previous, checks, _ = carry
        state = lax.fori_loop(0, _STEPS_PER_CHECK, advance, state)
        error = jnp.max(jnp.abs(state[-1])) / step
        gaining = (error < 0.25 * previous) & (error > problem.rounding(state[0], jnp.zeros(())))
        return state, error, checks + 1, gaining & (checks < _MAX_CHECKS)

    start = (coef, coef, jnp.zeros((), coef.dtype), coef)
    carry = (start, jnp.array(jnp.inf, coef.dtype), 0, problem.valid)
    coef = lax.while_loop(lambda carry: carry[-1], run, carry)[0][0]
    return jnp.where(jnp.abs(coef) > 4 * problem.rounding(coef, jnp.zeros(())), coef, 0)


def _largest_eigenvalue(gram: Array) -> Array:
    """By the power method, with a margin. If it falls short, the Newton finish repairs the harm."""

    def iterate(_: int, vector: Array) -> Array:
        return gram @ (vector / jnp.maximum(jnp.linalg.norm(vector), 1e-6))

    start = jnp.cos(jnp.arange(len(gram), dtype=gram.dtype)) + 0.5
    return 1.05 * jnp.maximum(jnp.linalg.norm(lax.fori_loop(0, 12, iterate, start)), 1)
