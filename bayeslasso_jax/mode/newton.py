"""Proximal Newton for any likelihood: minimise a quadratic model exactly, then update the model."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax import linalg
from bayeslasso_jax.mode import dual, tableau
from bayeslasso_jax.mode.problem import Problem

_MAX_STEPS = 200
# The logistic curvature changes by at most a factor e^d when eta moves by d. So a model built
# within _STALE of here still cuts the error by that factor, and a step under _SAFE goes downhill.
_STALE = 0.05
_SAFE = 0.5


class Model(NamedTuple):
    """The Hessian at ``eta`` with the intercept profiled out: a tableau, or its square root."""

    eta: Array
    curvature: Array
    mean: Array
    mass: Array
    hessian: tableau.Tableau | Array


class Iterate(NamedTuple):
    model: Model
    coef: Array
    intercept: Array
    unbounded: Array


def weighted_design(Z: Array, curvature: Array, fit_intercept: Array) -> tuple[Array, Array, Array]:
    """A with AᵀA the Hessian once the intercept is profiled out; the column means; their mass."""
    mass = jnp.maximum(jnp.sum(curvature), jnp.finfo(Z.dtype).tiny)
    mean = jnp.where(fit_intercept, curvature @ Z / mass, 0)
    return jnp.sqrt(curvature)[:, None] * (Z - mean), mean, mass


def build_model(problem: Problem, eta: Array, l2: Array, use_dual: bool) -> Model:
    curvature = problem.weights * problem.family.curvature(eta)
    design, mean, mass = weighted_design(problem.Z, curvature, problem.fit_intercept)
    if use_dual:
        return Model(eta, curvature, mean, mass, design)
    hessian = linalg.add_diagonal(linalg.gram(design), l2 * problem.ridge)
    return Model(eta, curvature, mean, mass, tableau.unswept(hessian))


def minimise(problem: Problem, lam: Array, l2: Array, start: Iterate) -> Iterate:
    """Solve at one λ. The model is kept between steps, and between λs, until it is stale."""
    family, Z, y, weights = problem.family, problem.Z, problem.y, problem.weights
    thresholds, ridge, eps = problem.thresholds(lam), l2 * problem.ridge, jnp.finfo(Z.dtype).eps
    use_dual = not isinstance(start.model.hessian, tableau.Tableau)

    def largest(change: Array) -> Array:
        return jnp.max(jnp.where(weights > 0, jnp.abs(change), 0))

    def objective(coef: Array, eta: Array) -> Array:
        return weights @ family.loss(y, eta) + thresholds @ jnp.abs(coef) + 0.5 * ridge @ coef**2

    def step(state: tuple) -> tuple:
        model, coef, intercept, eta, _, count, _ = state
        model, _ = lax.while_loop(
            lambda pair: pair[1],
            lambda _: (build_model(problem, eta, l2, use_dual), jnp.bool_(False)),
            (model, largest(eta - model.eta) > _STALE),
        )
        residual = weights * family.residual(y, eta)
        level = jnp.where(problem.fit_intercept, jnp.sum(residual), 0)
        gradient = residual @ Z - level * model.mean
        rounding = problem.rounding(coef, intercept)
        if use_dual:
            new = dual.minimise(model.hessian, ridge, coef, gradient, thresholds, problem.positive)
        else:
            hessian, new = tableau.minimise(
                model.hessian, coef, gradient - ridge * coef, thresholds, problem.positive, rounding
            )
            model = model._replace(hessian=hessian)
        move = new - coef
        lift = level / model.mass - model.mean @ move
        change = Z @ move + lift
        size = largest(change)

        def backtrack(search: tuple[Array, Array]) -> tuple[Array, Array]:
            length = search[0]
            worse = ~(objective(coef + length * move, eta + length * change) < objective(coef, eta))
            length = jnp.where(worse, length / 2, length)
            return length, worse & (length * size > _SAFE)

        search = (jnp.ones((), Z.dtype), (size > _SAFE) & jnp.isfinite(size))
        length, _ = lax.while_loop(lambda search: search[1], backtrack, search)
        eta = eta + length * change
        # The curvature-weighted length of the step is about the gradient that it removed.
        removed = jnp.sqrt(model.curvature @ change**2)
        left = removed * jnp.minimum(largest(eta - model.eta), 1)
        vanishing = (size > _SAFE) & (removed**2 < eps * problem.null_objective)
        going = (left > 8 * rounding) & ~vanishing & (count < _MAX_STEPS)
        coef = jnp.where(length == 1, new, coef + length * move)
        return model, coef, intercept + length * lift, eta, (move, lift), count + 1, going

    eta = Z @ start.coef + start.intercept
    state = (*start[:3], eta, (start.coef, start.intercept), 0, jnp.bool_(True))
    model, coef, intercept, _, (move, lift), _, _ = lax.while_loop(lambda s: s[-1], step, state)

    # Where there is no optimum the steps never shrink, and their unpenalised part helps every row.
    free = (thresholds == 0) & (ridge == 0)
    gain = jnp.where(weights > 0, family.recession(y, Z @ (move * free) + lift), 0)
    unbounded = (jnp.max(gain) > _SAFE / 2) & (jnp.min(gain) >= -(eps**0.4) * jnp.max(gain))
    return Iterate(model, coef, intercept, unbounded)
