"""Proximal Newton for any likelihood: minimise a quadratic model exactly, then update the model.

Such steps are needed only to find the support. Once it is right, ``polish`` finishes for less.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential import dual, tableau
from bayeslasso_jax.mode.sequential.polish import Preconditioner, polish
from bayeslasso_jax.numerics import linalg

# In units of ``steps.distance``: a model built within _STALE of here still cuts the error by about
# that factor, and one built within _PRECONDITIONS is a good preconditioner.
_STALE = 0.15
_PRECONDITIONS = 2.0


class Model(NamedTuple):
    """The Hessian at ``eta`` with the intercept profiled out: a tableau, or its square root."""

    eta: Array
    curvature: Hessian
    mean: Array
    mass: Array
    hessian: tableau.Tableau | Array


class Iterate(NamedTuple):
    """A solution, with what the next λ can reuse. The dual form has no preconditioner."""

    coef: Array
    intercept: Array
    unbounded: Array
    model: Model
    preconditioner: Preconditioner | None


class _Search(NamedTuple):
    at: Iterate
    eta: Array
    taken: Array
    going: Array


def cold_start(problem: Problem, coef: Array, intercept: Array, use_dual: bool) -> Iterate:
    """Its model is infinitely far from here, so the first step builds a real one."""
    (n, p), one = problem.design.shape, jnp.ones_like(intercept)
    eta, mean = jnp.full(n, jnp.inf * one), jnp.zeros(p)
    curvature = _blank(lambda: problem.loss.hessian(eta))
    hessian = (
        tableau.unswept(jnp.zeros((p, p)))
        if not use_dual
        else _blank(lambda: curvature.root(problem.Z))
    )
    preconditioner = None if use_dual else Preconditioner.blank(problem.design)
    model = Model(eta, curvature, mean, one, hessian)
    return Iterate(coef, intercept, jnp.bool_(False), model, preconditioner)


def _blank(make: Callable[[], Any]) -> Any:
    return jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(make))


def minimise(problem: Problem, lam: Array, l2: Array, start: Iterate) -> Iterate:
    """Solve at one λ. The model is kept between steps, and between λs, until it is stale."""
    thresholds, ridge = problem.thresholds(lam), l2 * problem.ridge

    def step(search: _Search, lenient: Array | bool = False) -> _Search:
        return _step(problem, thresholds, ridge, search, lenient)

    def polish_or_step(search: _Search) -> _Search:
        at, eta, count, _ = search
        assert at.preconditioner is not None
        wanted = (steps.distance(problem, eta - at.model.eta) <= _PRECONDITIONS) & ~at.unbounded
        coef, intercept, optimal, wrong_support = polish(
            problem, thresholds, ridge, at.preconditioner, (at.coef, at.intercept, eta), wanted
        )
        # An old model is usually good enough to mend the support, so it gets a try or two.
        mend = functools.partial(step, lenient=wrong_support & (count < 2))
        coef, intercept = (
            jnp.where(optimal, coef, at.coef),
            jnp.where(optimal, intercept, at.intercept),
        )
        search = _Search(at._replace(coef=coef, intercept=intercept), eta, count, ~optimal)
        # A loop that runs at most once, because XLA updates a loop's arrays in place.
        return lax.while_loop(lambda s: s.going & (s.taken == count), mend, search)

    search = _Search(
        start, problem.linear_predictor(start.coef, start.intercept), jnp.int32(0), jnp.bool_(True)
    )
    advance = step if start.preconditioner is None else polish_or_step
    return lax.while_loop(lambda s: s.going, advance, search).at


def _refresh(problem: Problem, ridge: Array, model: Model, eta: Array, keep: Array | bool) -> Model:
    def rebuild(_: tuple[Model, Array]) -> tuple[Model, Array]:
        curvature = problem.loss.hessian(eta)
        mean, mass = steps.profile(problem, curvature)
        hessian: tableau.Tableau | Array
        if isinstance(model.hessian, tableau.Tableau):
            gram = curvature.gram(problem.design, mean)
            hessian = tableau.unswept(linalg.add_diagonal(gram, ridge))
        else:
            hessian = curvature.root(problem.Z - mean)
        return Model(eta, curvature, mean, mass, hessian), jnp.bool_(False)

    stale = jnp.where(keep, False, steps.distance(problem, eta - model.eta) > _STALE)
    return lax.while_loop(lambda pair: pair[1], rebuild, (model, stale))[0]


def _step(
    problem: Problem, thresholds: Array, ridge: Array, search: _Search, lenient: Array | bool
) -> _Search:
    coef, intercept, eta = search.at.coef, search.at.intercept, search.eta
    model, preconditioner = (
        _refresh(problem, ridge, search.at.model, eta, lenient),
        search.at.preconditioner,
    )
    residual = problem.loss.residual(eta)
    total = jnp.where(problem.fit_intercept, jnp.sum(residual), 0)
    gradient = problem.design.transpose_times(residual) - total * model.mean
    damping = problem.damping(model.curvature)
    rounding = problem.rounding(coef, intercept) * damping
    if isinstance(model.hessian, tableau.Tableau):
        assert preconditioner is not None
        hessian, new = tableau.minimise(
            model.hessian,
            coef,
            gradient - ridge * coef,
            thresholds,
            problem.penalty.positive,
            rounding * damping,
        )
        model = model._replace(hessian=hessian)
        preconditioner = preconditioner.renew(
            hessian, model.mean, problem.fit_intercept / model.mass
        )
    else:
        new = dual.minimise(
            model.hessian, ridge, coef, gradient, thresholds, problem.penalty.positive
        )
    lift = total / model.mass - model.mean @ (new - coef)
    step = steps.Step(new - coef, lift, problem.linear_predictor(new - coef, lift))
    length = steps.step_length(problem, thresholds, ridge, coef, eta, step)
    moved = eta + length * step.eta
    going = steps.is_unfinished(problem, model.curvature, step, moved - model.eta, rounding)
    unbounded = steps.is_unbounded(problem, thresholds, ridge, step)
    coef = jnp.where(length == 1, new, coef + length * step.coef)
    at = Iterate(coef, intercept + length * lift, unbounded, model, preconditioner)
    return _Search(at, moved, search.taken + 1, going & (search.taken < steps.MAX_STEPS))
