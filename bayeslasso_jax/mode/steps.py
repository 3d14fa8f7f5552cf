"""The parts of a proximal Newton step that do not depend on how its quadratic model is solved."""

from typing import NamedTuple

from jax import Array

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics.arrays import while_loop, xp

MAX_STEPS = 200
SAFE = 0.5
"""A step that is shorter than this, as ``distance`` measures it, is sure to go downhill."""


class Step(NamedTuple):
    """Changes in the coefficients and the intercept, and the change in eta that they make."""

    coef: Array
    intercept: Array
    eta: Array


def profile(problem: Problem, hessian: Hessian) -> tuple[Array, Array]:
    """To profile out the intercept: the columns' means under the curvature, and its total."""
    curvature = hessian.diagonal
    mass = xp.maximum(xp.sum(curvature, -1), xp.finfo(curvature.dtype).tiny)
    mean = problem.design.transpose_times(curvature) / mass[..., None]
    return xp.where(problem.fit_intercept, mean, 0), mass


def weighted_design(problem: Problem, hessian: Hessian) -> tuple[Array, Array, Array]:
    """A with AᵀA the Hessian once the intercept is profiled out, and the ``profile``."""
    mean, mass = profile(problem, hessian)
    return hessian.root(problem.Z - mean), mean, mass


def distance(problem: Problem, change: Array) -> Array:
    """Over this change in eta, the curvature changes by at most a factor of e to the distance."""
    largest = xp.max(xp.where(problem.weights > 0, xp.abs(change), 0))
    return largest / min(problem.family.step_bound, 1)


def step_length(
    problem: Problem, thresholds: Array, ridge: Array, coef: Array, eta: Array, step: Step
) -> Array:
    """Halve the step until the objective falls, or until it is sure to."""
    size = distance(problem, step.eta)

    def objective(length: Array | float) -> Array:
        point = coef + length * step.coef
        penalty = problem.penalty.value(point, thresholds) + 0.5 * ridge @ point**2
        return problem.loss.value(eta + length * step.eta) + penalty

    def backtrack(trial: tuple[Array, Array]) -> tuple[Array, Array]:
        worse = ~(objective(trial[0]) < objective(0.0))
        length = xp.where(worse, trial[0] / 2, trial[0])
        return length, worse & (length * size > SAFE)

    trial = (xp.ones((), coef.dtype), (size > SAFE) & xp.isfinite(size))
    return while_loop(lambda trial: trial[1], backtrack, trial)[0]


def is_unfinished(
    problem: Problem, hessian: Hessian, step: Step, from_model: Array, rounding: Array
) -> Array:
    """Whether gradient is left, now that eta has moved ``from_model`` where the model was built."""
    # The curvature-weighted length of the step is about the gradient that it removed.
    removed = xp.sqrt(xp.abs(step.eta @ hessian.times(step.eta)))
    left = removed * xp.minimum(distance(problem, from_model), 1)
    flat = removed**2 < xp.finfo(removed.dtype).eps * problem.null_objective
    return (left > 8 * rounding) & ~(flat & (distance(problem, step.eta) > SAFE))


def is_unbounded(problem: Problem, thresholds: Array, ridge: Array, step: Step) -> Array:
    """Where there is no optimum the steps never shrink, and their free part helps every row."""
    free = (thresholds == 0) & (ridge == 0)
    direction = problem.linear_predictor(step.coef * free, step.intercept)
    most, least = problem.loss.recession(direction)
    long = most > min(problem.family.step_bound, 1) * SAFE / 2
    return long & (least >= -(xp.finfo(most.dtype).eps ** 0.4) * most)


def reach(lams: Array, first: Array) -> Array:
    """How far to go on along the line through the last two solutions; 0 unless the λs are close."""
    strides = xp.log(xp.roll(lams, 1) / lams)
    ratio = strides / xp.roll(strides, 1)
    known = xp.arange(len(lams)) >= first + 2
    return xp.where(known & (ratio > 0) & (ratio < 2) & (strides < 0.35), ratio, 0)
