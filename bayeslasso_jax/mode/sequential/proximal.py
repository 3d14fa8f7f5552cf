"""Accelerated proximal gradient on the Gram matrix, to find the support.

It needs nothing but products with the Gram matrix, so a batch that shares X advances by one matrix
product a step. Such a batch also takes its Newton steps that way, by conjugate gradients.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from bayeslasso_jax.mode.certificate import certify, fit_from_gram
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.solver import Guess
from bayeslasso_jax.numerics.tracing import precise

_PROXIMAL_STEPS = 60
_NEWTON_STEPS = 25
_MAX_ROUNDS = 4


def _descend(problem: Problem, gram: Array, lam: Array, l2: Array, coef: Array) -> Array:
    """FISTA (Beck and Teboulle 2009). float32 is enough to find a support, and twice as fast."""
    size = jnp.sqrt(problem.null_objective) + jnp.finfo(coef.dtype).tiny
    step = 1 / _largest_eigenvalue(gram)
    scaled = (coef / size, step * gram, step * problem.null_gradient / size)
    penalties = (step * problem.thresholds(lam) / size, 1 / (1 + step * l2 * problem.ridge))
    start, matrix, cross, upper, shrink = (x.astype(jnp.float32) for x in (*scaled, *penalties))
    lower = jnp.where(problem.penalty.positive, -jnp.inf, -upper)

    def advance(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        coef, ahead = state
        target = ahead + cross - ahead @ matrix
        new = shrink * (target - jnp.clip(target, lower, upper))
        return new, new + (k / (k + 3)).astype(new.dtype) * (new - coef)

    found, _ = lax.fori_loop(0, _PROXIMAL_STEPS, advance, (start, start))
    return size * jnp.where(jnp.abs(found) > 1e-5, found, 0)


def _largest_eigenvalue(gram: Array) -> Array:
    """The lesser of two upper bounds: the largest absolute row sum, and the Frobenius norm."""
    return jnp.maximum(jnp.minimum(jnp.max(jnp.abs(gram).sum(0)), jnp.linalg.norm(gram)), 1)


def _newton(problem: Problem, gram: Array, lam: Array, l2: Array, coef: Array) -> Array:
    """Conjugate gradients on the support; a coefficient that changes sign goes to zero."""
    signs, ridge, ones = jnp.sign(coef), l2 * problem.ridge, jnp.ones(len(gram))
    floor = problem.rounding(coef, jnp.zeros(())) ** 2

    def advance(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        coef, left, direction, size = state
        image = jnp.where(signs != 0, direction @ gram + ridge * direction, 0)
        length = jnp.where(size > floor, size / ((direction * image) @ ones), 0)
        left = left - length * image
        new_size = left**2 @ ones
        turn = jnp.where(size > floor, new_size / size, 0)
        return coef + length * direction, left, left + turn * direction, new_size

    left = problem.null_gradient - coef @ gram - ridge * coef - problem.thresholds(lam) * signs
    left = jnp.where(signs != 0, left, 0)
    coef = lax.fori_loop(0, _NEWTON_STEPS, advance, (coef, left, left, left**2 @ ones))[0]
    return jnp.where(coef * signs > 0, coef, 0)


@custom_vmap
@precise
def first_guess(problem: Problem, gram: Array, lam: Array, l2: Array, start: Array) -> Guess:
    """A start for the Newton finish, or under ``vmap`` with a shared X, often the solution."""
    return Guess(_descend(problem, gram, lam, l2, start), jnp.zeros(()), jnp.bool_(False))


@first_guess.def_vmap
@precise
def _together(size: int, batched: list[Any], *args: Any) -> tuple[Guess, Guess]:
    axes = [jax.tree.map(lambda mapped: 0 if mapped else None, part) for part in batched[:4]]

    def each(fn: Any, own: Any) -> Any:
        return jax.vmap(fn, (*axes, 0))(*args[:4], own)

    start = jnp.broadcast_to(args[4], (size, args[4].shape[-1]))
    coef = each(_descend, start)
    null = jnp.broadcast_to(args[0].null_objective, (size,))
    guess = Guess(coef, 1e-3 * null, jnp.zeros(size, bool))

    def improve(problem: Problem, gram: Array, lam: Array, l2: Array, old: Guess) -> Guess:
        coef = _newton(problem, gram, lam, l2, old.coef)
        fit = fit_from_gram(problem, gram, coef)
        strict = problem._replace(tol=jnp.minimum(problem.tol, 64 * jnp.finfo(coef.dtype).eps))
        gap, exact, _ = certify(strict, lam, l2, coef, jnp.zeros(()), fit)
        keep = old.exact | ~(fit.loss <= problem.null_objective)
        return jax.tree.map(lambda a, b: jnp.where(keep, a, b), old, Guess(coef, gap, exact))

    def advance(state: tuple[Guess, int, Array]) -> tuple[Guess, int, Array]:
        """Go on while a tenth of the batch gains fast; the rest are finished one by one."""
        old, rounds, _ = state
        new = each(improve, old)
        gaining = jnp.mean(~new.exact & (new.gap < 0.03 * old.gap)) > 0.1
        return new, rounds + 1, gaining & (rounds + 1 < _MAX_ROUNDS)

    # If each member has its own Gram matrix, reading it costs as much as an exact Newton step.
    if not batched[1]:
        guess = lax.while_loop(lambda state: state[2], advance, (guess, 0, jnp.bool_(True)))[0]
    return guess, jax.tree.map(lambda _: True, guess)
