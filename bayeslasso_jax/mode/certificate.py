"""The duality gap: a bound on how far the objective is above its minimum."""

from typing import Any, NamedTuple

from jax import Array

from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics.arrays import xp

# A gradient within this many roundings of its threshold counts as on it. Without that allowance no
# dual point would be feasible for an unpenalised column, whose gradient is never exactly zero.
_ROUNDINGS = 16
MOST_EXCUSED = 100
"""A gap that rounding keeps above ``tol`` is accepted up to this multiple of it."""


class Fit(NamedTuple):
    """The loss and its downhill gradients, one row per λ."""

    loss: Array
    gradient: Array
    intercept_gradient: Array


class Certificate(NamedTuple):
    gap: Array
    holds: Array
    slack: Array
    """The allowance for rounding in each gradient."""


def fit_from_rows(problem: Problem, eta: Array) -> Fit:
    residual = problem.loss.residual(eta)
    # Centring has already solved for the intercept of least squares.
    solves = problem.fit_intercept & (not problem.family.is_least_squares)
    in_intercept = xp.where(solves, xp.sum(residual, -1) / xp.sqrt(problem.mass), 0)
    loss = problem.loss.value(eta)
    return Fit(loss, problem.design.transpose_times(residual), in_intercept)


def fit_from_gram(problem: Problem, gram: Any, coef: Array) -> Fit:
    gradient = problem.null_gradient - coef @ gram
    loss = problem.null_objective - 0.5 * xp.sum(coef * (problem.null_gradient + gradient), -1)
    return Fit(xp.maximum(loss, 0), gradient, xp.zeros_like(loss))


def allowance(problem: Problem, coef: Array, intercept: Array) -> Array:
    """How far a gradient may be from its threshold, and count as on it."""
    return _ROUNDINGS * problem.rounding(coef, intercept) + xp.finfo(coef.dtype).tiny


def violation_ratios(problem: Problem, lams: Array, gradient: Array, slack: Array) -> Array:
    """Each gradient over its threshold: above 1, a zero coefficient should not be zero."""
    limits = xp.minimum(lams, xp.finfo(lams.dtype).max)[:, None] * problem.penalty_weights
    limits += slack[:, None]
    ratios = problem.dual_norm(gradient)
    ratios /= limits
    return ratios


def certify(
    problem: Problem, lams: Array, l2: Array, coef: Array, intercept: Array, fit: Fit
) -> Certificate:
    """Take the residual, shrunk until it is feasible, as the dual point.

    The gap is then the sum of the penalty's share and the loss's, with the ridge term counted in
    the loss.
    """
    ridge, slack = l2[..., None] * problem.ridge, allowance(problem, coef, intercept)
    shrink, gap = problem.penalty.duality_gap(
        coef, fit.gradient - ridge * coef, problem.thresholds(lams), slack[..., None]
    )
    # A residual that does not sum to zero is no dual point; that leaves the objective as the bound.
    loss = fit.loss + 0.5 * xp.sum(ridge * coef**2, -1)
    gap = xp.where(
        abs(fit.intercept_gradient) <= slack,
        gap + problem.family.duality_gap(loss, shrink),
        loss + problem.penalty.value(coef, problem.thresholds(lams)),
    )
    # Rounding excuses a little more when the coefficients are large, but never much.
    excused = xp.minimum(
        slack * xp.sum(abs(coef), -1), MOST_EXCUSED * problem.tol * problem.null_objective
    )
    holds = (gap <= problem.tol * problem.null_objective + excused) & (loss >= 0)
    return Certificate(gap, holds, slack)
