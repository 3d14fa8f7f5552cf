"""Proximal Newton for any likelihood: minimise a quadratic model exactly, then update the model.

Such steps are needed only to find the support. Once it is right, ``polish`` finishes for less.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential import dual, tableau
from bayeslasso_jax.mode.sequential.polish import Preconditioner, polish
from bayeslasso_jax.numerics import linalg

_MAX_STEPS = 200
# The logistic curvature changes by at most a factor e^d when eta moves by d. So a model built
# within _STALE of here still cuts the error by that factor, a step under _SAFE goes downhill, and
# a model built within _NEAR is a good preconditioner.
_STALE = 0.15
_SAFE = 0.5
_NEAR = 2.0


class Model(NamedTuple):
    """The Hessian at ``eta`` with the intercept profiled out: a tableau, or its square root."""

    eta: Array
    curvature: Array
    mean: Array
    mass: Array
    hessian: tableau.Tableau | Array


class Iterate(NamedTuple):
    """A solution, with what the next λ can reuse. The dual form has no preconditioner."""

    coef: Array
    intercept: Array
    unbounded: Array
    model: Model
    near: Preconditioner | None


class _Search(NamedTuple):
    at: Iterate
    eta: Array
    steps: Array
    going: Array


def weighted_design(Z: Array, curvature: Array, fit_intercept: Array) -> tuple[Array, Array, Array]:
    """A with AᵀA the Hessian once the intercept is profiled out; the column means; their mass."""
    mass = jnp.maximum(jnp.sum(curvature), jnp.finfo(Z.dtype).tiny)
    mean = jnp.where(fit_intercept, curvature @ Z / mass, 0)
    return jnp.sqrt(curvature)[:, None] * (Z - mean), mean, mass


def cold_start(problem: Problem, coef: Array, intercept: Array, use_dual: bool) -> Iterate:
    """Its model is infinitely far from here, so the first step builds a real one."""
    (n, p), one = problem.Z.shape, jnp.ones_like(intercept)
    eta, curvature, mean = jnp.full(n, jnp.inf * one), jnp.zeros(n), jnp.zeros(p)
    hessian = jnp.zeros((n, p)) if use_dual else tableau.unswept(jnp.zeros((p, p)))
    near = None if use_dual else Preconditioner.blank(problem.Z)
    model = Model(eta, curvature, mean, one, hessian)
    return Iterate(coef, intercept, jnp.bool_(False), model, near)


def minimise(problem: Problem, lam: Array, l2: Array, start: Iterate) -> Iterate:
    """Solve at one λ. The model is kept between steps, and between λs, until it is stale."""
    thresholds, ridge = problem.thresholds(lam), l2 * problem.ridge

    def step(search: _Search, lenient: Array | bool = False) -> _Search:
        return _step(problem, thresholds, ridge, search, lenient)

    def polish_or_step(search: _Search) -> _Search:
        at, eta, steps, _ = search
        assert at.near is not None
        wanted = (_largest(problem, eta - at.model.eta) <= _NEAR) & ~at.unbounded
        coef, level, optimal, wrong_support = polish(
            problem, thresholds, ridge, at.near, (at.coef, at.intercept, eta), wanted
        )
        # An old model is usually good enough to mend the support, so it gets a try or two.
        mend = functools.partial(step, lenient=wrong_support & (steps < 2))
        coef, level = jnp.where(optimal, coef, at.coef), jnp.where(optimal, level, at.intercept)
        search = _Search(at._replace(coef=coef, intercept=level), eta, steps, ~optimal)
        # A loop that runs at most once, because XLA updates a loop's arrays in place.
        return lax.while_loop(lambda s: s.going & (s.steps == steps), mend, search)

    search = _Search(start, problem.Z @ start.coef + start.intercept, jnp.int32(0), jnp.bool_(True))
    advance = step if start.near is None else polish_or_step
    return lax.while_loop(lambda s: s.going, advance, search).at


def _largest(problem: Problem, change: Array) -> Array:
    return jnp.max(jnp.where(problem.weights > 0, jnp.abs(change), 0))


def _refresh(problem: Problem, ridge: Array, model: Model, eta: Array, keep: Array | bool) -> Model:
    def rebuild(_: tuple[Model, Array]) -> tuple[Model, Array]:
        curvature = problem.weights * problem.family.curvature(eta)
        design, mean, mass = weighted_design(problem.Z, curvature, problem.fit_intercept)
        hessian: tableau.Tableau | Array = design
        if isinstance(model.hessian, tableau.Tableau):
            hessian = tableau.unswept(linalg.add_diagonal(linalg.gram(design), ridge))
        return Model(eta, curvature, mean, mass, hessian), jnp.bool_(False)

    stale = jnp.where(keep, False, _largest(problem, eta - model.eta) > _STALE)
    return lax.while_loop(lambda pair: pair[1], rebuild, (model, stale))[0]


def _step(
    problem: Problem, thresholds: Array, ridge: Array, search: _Search, lenient: Array | bool
) -> _Search:
    family, Z, y, weights = problem.family, problem.Z, problem.y, problem.weights
    coef, intercept, eta = search.at.coef, search.at.intercept, search.eta
    model, near = _refresh(problem, ridge, search.at.model, eta, lenient), search.at.near
    residual = problem.residual(eta)
    level = jnp.where(problem.fit_intercept, jnp.sum(residual), 0)
    gradient = residual @ Z - level * model.mean
    damping = problem.damping(model.curvature)
    rounding = problem.rounding(coef, intercept) * damping
    if isinstance(model.hessian, tableau.Tableau):
        assert near is not None
        hessian, new = tableau.minimise(
            model.hessian,
            coef,
            gradient - ridge * coef,
            thresholds,
            problem.positive,
            rounding * damping,
        )
        model = model._replace(hessian=hessian)
        near = near.renew(hessian, model.mean, problem.fit_intercept / model.mass)
    else:
        new = dual.minimise(model.hessian, ridge, coef, gradient, thresholds, problem.positive)
    move = new - coef
    lift = level / model.mass - model.mean @ move
    change = Z @ move + lift
    size = _largest(problem, change)

    def objective(length: Array | float) -> Array:
        point = coef + length * move
        penalty = thresholds @ jnp.abs(point) + 0.5 * ridge @ point**2
        return weights @ family.loss(y, eta + length * change) + penalty

    def backtrack(trial: tuple[Array, Array]) -> tuple[Array, Array]:
        worse = ~(objective(trial[0]) < objective(0.0))
        length = jnp.where(worse, trial[0] / 2, trial[0])
        return length, worse & (length * size > _SAFE)

    trial = (jnp.ones((), Z.dtype), (size > _SAFE) & jnp.isfinite(size))
    length, _ = lax.while_loop(lambda trial: trial[1], backtrack, trial)
    moved = eta + length * change
    # The curvature-weighted length of the step is about the gradient that it removed.
    removed = jnp.sqrt(model.curvature @ change**2)
    left = removed * jnp.minimum(_largest(problem, moved - model.eta), 1)
    eps = jnp.finfo(Z.dtype).eps
    vanishing = (size > _SAFE) & (removed**2 < eps * problem.null_objective)
    going = (left > 8 * rounding) & ~vanishing & (search.steps < _MAX_STEPS)

    # Where there is no optimum the steps never shrink, and their unpenalised part helps every row.
    free = (thresholds == 0) & (ridge == 0)
    gain = jnp.where(weights > 0, family.recession(y, Z @ (move * free) + lift), 0)
    unbounded = (jnp.max(gain) > _SAFE / 2) & (jnp.min(gain) >= -(eps**0.4) * jnp.max(gain))
    coef = jnp.where(length == 1, new, coef + length * move)
    at = Iterate(coef, intercept + length * lift, unbounded, model, near)
    return _Search(at, moved, search.steps + 1, going)
