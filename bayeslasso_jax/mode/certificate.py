"""The duality gap: a bound on how far the objective is above its minimum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.mode.problem import Problem

# A gradient within this many roundings of its threshold counts as on it. Without that allowance no
# dual point would be feasible for an unpenalised column, whose gradient is never exactly zero.
_ROUNDINGS = 16
MOST_EXCUSED = 100
"""A gap that rounding keeps above ``tol`` is accepted up to this multiple of it."""


class Fit(NamedTuple):
    """The loss and its downhill gradients in the coefficients and the intercept, one row per λ."""

    loss: Array
    gradient: Array
    level: Array


class Certificate(NamedTuple):
    gap: Array
    holds: Array
    slack: Array
    """The allowance for rounding in each gradient."""


def fit_from_rows(problem: Problem, eta: Array) -> Fit:
    residual = problem.residual(eta)
    # Centring has already solved for the intercept of a quadratic loss.
    fits_level = problem.fit_intercept & (not problem.family.quadratic)
    level = jnp.where(fits_level, jnp.sum(residual, -1) / jnp.sqrt(jnp.sum(problem.weights)), 0)
    return Fit(problem.family.loss(problem.y, eta) @ problem.weights, residual @ problem.Z, level)


def fit_from_gram(problem: Problem, gram: Array, coef: Array) -> Fit:
    gradient = problem.null_gradient - coef @ gram
    loss = problem.null_objective - 0.5 * jnp.sum(coef * (problem.null_gradient + gradient), -1)
    return Fit(jnp.maximum(loss, 0), gradient, jnp.zeros_like(loss))


def allowance(problem: Problem, coef: Array, intercept: Array) -> Array:
    """How far a gradient may be from its threshold, and count as on it."""
    return _ROUNDINGS * problem.rounding(coef, intercept) + jnp.finfo(coef.dtype).tiny


def pressure(problem: Problem, lams: Array, gradient: Array, slack: Array) -> Array:
    """Each gradient over its threshold: above 1, a zero coefficient should not be zero."""
    return problem.pull(gradient) / (problem.thresholds(lams) + slack[..., None])


def certify(
    problem: Problem, lams: Array, l2: Array, coef: Array, intercept: Array, fit: Fit
) -> Certificate:
    """Take the residual, shrunk by s ≤ 1 until it is feasible, as the dual point.

    With the ridge term counted in the loss and g its downhill gradient, the gap is
    Σ (thresholdⱼ|βⱼ| − s gⱼβⱼ) plus (1 − s)² times a quadratic loss; by convexity, (1 − s) times
    the loss bounds that last term for any other.
    """
    thresholds, ridge = problem.thresholds(lams), l2[..., None] * problem.ridge
    slack = allowance(problem, coef, intercept)
    gradient = fit.gradient - ridge * coef
    shrink = 1 / jnp.maximum(jnp.max(pressure(problem, lams, gradient, slack), -1), 1)
    shrink = jnp.where(jnp.abs(fit.level) <= slack, shrink, 0)

    loss = fit.loss + 0.5 * jnp.sum(ridge * coef**2, -1)
    mismatch = thresholds * jnp.abs(coef) - shrink[..., None] * gradient * coef
    gap = jnp.sum(jnp.abs(mismatch), -1) + loss * (1 - shrink) ** (1 + problem.family.quadratic)
    # Rounding excuses a little more when the coefficients are large, but never much.
    excused = jnp.minimum(
        slack * jnp.sum(jnp.abs(coef), -1), MOST_EXCUSED * problem.tol * problem.null_objective
    )
    return Certificate(gap, gap <= problem.tol * problem.null_objective + excused, slack)
