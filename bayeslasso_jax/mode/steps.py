"""The parts of a proximal Newton step that do not depend on how its quadratic model is solved."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.problem import Problem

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
    mass = jnp.maximum(jnp.sum(curvature, -1), jnp.finfo(curvature.dtype).tiny)
    mean = problem.design.transpose_times(curvature) / mass[..., None]
    return jnp.where(problem.fit_intercept, mean, 0), mass


def weighted_design(problem: Problem, hessian: Hessian) -> tuple[Array, Array, Array]:
    """A with AᵀA the Hessian once the intercept is profiled out, and the ``profile``."""
    mean, mass = profile(problem, hessian)
    return hessian.root(problem.Z - mean), mean, mass


def distance(problem: Problem, change: Array) -> Array:
    """Over this change in eta, the curvature changes by at most a factor of e to the distance."""
    largest = jnp.max(jnp.where(problem.weights > 0, jnp.abs(change), 0))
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
        length = jnp.where(worse, trial[0] / 2, trial[0])
        return length, worse & (length * size > SAFE)

    trial = (jnp.ones((), coef.dtype), (size > SAFE) & jnp.isfinite(size))
    return lax.while_loop(lambda trial: trial[1], backtrack, trial)[0]


def is_unfinished(
    problem: Problem, hessian: Hessian, step: Step, from_model: Array, rounding: Array
) -> Array:
    """Whether gradient is left, now that eta has moved ``from_model`` where the model was built."""
    # The curvature-weighted length of the step is about the gradient that it removed.
    removed = jnp.sqrt(jnp.abs(step.eta @ hessian.times(step.eta)))
    left = removed * jnp.minimum(distance(problem, from_model), 1)
    flat = removed**2 < jnp.finfo(removed.dtype).eps * problem.null_objective
    return (left > 8 * rounding) & ~(flat & (distance(problem, step.eta) > SAFE))


def is_unbounded(problem: Problem, thresholds: Array, ridge: Array, step: Step) -> Array:
    """Where there is no optimum the steps never shrink, and their free part helps every row."""
    free = (thresholds == 0) & (ridge == 0)
    direction = problem.linear_predictor(step.coef * free, step.intercept)
    most, least = problem.loss.recession(direction)
    long = most > min(problem.family.step_bound, 1) * SAFE / 2
    return long & (least >= -(jnp.finfo(most.dtype).eps ** 0.4) * most)
