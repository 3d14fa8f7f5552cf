"""The elastic net when far more than n variables are in use: Newton's method on n unknowns."""

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics import linalg


def minimise(
    design: Array, ridge: Array, coef: Array, gradient: Array, thresholds: Array, positive: Array
) -> Array:
    """Minimise ½‖Aδ‖² − gradientᵀδ + Σ (thresholdsⱼ|βⱼ| + ½ ridgeⱼβⱼ²) over β = coef + δ.

    With u = Aδ, the optimum is β(u) = soft_threshold(gradient − Aᵀu)/ridge, and u − A(β(u) − coef)
    is the gradient of a convex, piecewise quadratic function of u. Newton's method therefore ends
    as soon as a step leaves the signs of β as they were.
    """

    # A column without a ridge gets a slight one about where it is, which leaves the optimum alone.
    slight = jnp.where(ridge > 0, 0, jnp.finfo(coef.dtype).eps ** 0.5)
    ridge, gradient = ridge + slight, gradient + slight * coef

    def respond(slope: Array) -> Array:
        lower = jnp.where(positive, -jnp.inf, -thresholds)
        return (slope - jnp.clip(slope, lower, thresholds)) / ridge

    def step(state: tuple) -> tuple:
        change, slope, count, _ = state
        current = respond(slope)
        spread = design * jnp.where(current != 0, lax.rsqrt(ridge), 0)
        factor = linalg.cholesky(linalg.add_diagonal(spread @ spread.T, 1.0))
        direction = linalg.cholesky_solve(factor, design @ (current - coef) - change)
        turn = direction @ design

        def overshoots(length: Array) -> Array:
            moved = respond(slope - length * turn) - coef
            return direction @ (change + length * direction) > turn @ moved

        def bisect(k: Array, length: Array) -> Array:
            return length + jnp.where(overshoots(length), -1, 1) * 0.25 * 0.5**k

        settled = jnp.all(jnp.sign(respond(slope - turn)) == jnp.sign(current))
        length = lax.fori_loop(0, 24, bisect, jnp.full((), 0.5, coef.dtype))
        length = jnp.where(settled, 1, length)
        return change + length * direction, slope - length * turn, count + 1, settled

    start = (jnp.zeros(len(design), coef.dtype), gradient, 0, jnp.bool_(False))
    return respond(lax.while_loop(lambda s: ~s[3] & (s[2] < 100), step, start)[1])
