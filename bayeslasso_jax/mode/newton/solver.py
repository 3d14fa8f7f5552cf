"""Proximal Newton along a run of λs, for any penalty and any design."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.newton import derivatives, model
from bayeslasso_jax.mode.newton.expansion import Expansion, expand
from bayeslasso_jax.mode.newton.regulariser import Regulariser
from bayeslasso_jax.mode.newton.systems import System
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.mode.solver import Parameters, Rows, Run, Rung, Span
from bayeslasso_jax.mode.working_set import OnWorkingSets
from bayeslasso_jax.numerics.arrays import select, uses_numpy, while_loop, with_rows, xp
from bayeslasso_jax.numerics.programs import runs_in_numpy
from bayeslasso_jax.penalties import Penalty

_FIRST_RUNG, _FEW_COLUMNS = 128, 512


class Newton(OnWorkingSets):
    is_portable, lams_per_round = True, 8

    def takes(self, penalty: Penalty, design: Design) -> bool:
        return True

    def gram_to_keep(self, problem: Problem) -> Any:
        design = problem.design
        cheap = (
            design.product_cost < math.prod(design.shape) / 16 or design.shape[1] <= _FEW_COLUMNS
        )
        if uses_numpy() and problem.family.is_least_squares and cheap:
            return design.stored_gram(problem.weights, 0.0)
        return None

    def ladder(self, problem: Problem) -> list[Rung]:
        """A compiled program takes all the columns at once."""
        p, sizes = problem.design.shape[1], []
        if runs_in_numpy(problem) and (problem.gram is None or p > _FEW_COLUMNS):
            sizes = [_FIRST_RUNG << k for k in range(32) if 1.3 * (_FIRST_RUNG << k) < p]
        return [Rung(size) for size in (*sizes, p)]

    def run(
        self, parameters: Parameters, span: Span, coef: Array, intercept: Array, dual: bool
    ) -> Run:
        return _run(*parameters, span, coef, intercept)

    def float32_gaps(self, parameters: Parameters, units: Units, rows: Rows) -> Array:
        """The certificate again, with the thresholds lowered by the error in the gradient."""
        (problem, lams, l2), coef = parameters, rows.coef
        eps, root = problem.epsilon, jnp.sqrt(problem.mass)
        eta, ridge = problem.linear_predictor(coef, rows.intercept), l2[..., None] * problem.ridge
        residual = problem.loss.residual(eta)
        gradient = problem.design.transpose_times(residual) - ridge * coef
        # The data were rounded before they were centred, so a large mean magnifies their error.
        magnified = 1 + root * jnp.abs(units.x_mean) / units.x_norm
        size = (
            jnp.sqrt(2 * problem.null_objective)
            + root * jnp.sum(jnp.abs(units.y_mean))
            + problem.offset_size
        )
        error = 2 * eps * (size * magnified + (jnp.abs(coef) @ magnified)[:, None]) * problem.usable
        shrink, gap = problem.penalty.duality_gap(coef, gradient, problem.thresholds(lams), -error)
        loss = problem.loss.value(eta) + (ridge * coef**2).sum(1) / 2
        off_centre = (
            jnp.sum(residual, 1) ** 2
            / steps.profile(problem, jax.vmap(problem.loss.hessian)(eta))[1]
        )
        gap += 2 * jnp.sum(error * jnp.abs(coef), 1) + problem.fit_intercept * off_centre
        return gap + problem.family.duality_gap(loss, shrink)

    def system(self, problem: Problem, eta: Array) -> System:
        """For the derivatives."""
        return expand(problem, eta).system

    def tangents(
        self, parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        return derivatives.tangents(parameters, changes, coef, intercept)

    def variances(self, parameters: Parameters, coef: Array, eta: Array) -> Array:
        return derivatives.variances(parameters, coef, eta)


def _run(
    problem: Problem, lams: Array, l2: Array, span: Span, coef: Array, intercept: Array
) -> Run:
    least_squares = problem.family.is_least_squares
    constant = expand(problem, problem.weights) if least_squares else None
    reach = steps.reach(lams, span[0])

    def advance(state: tuple[Any, Run, Run, Run]) -> tuple[Any, Run, Run, Run]:
        k, before, last, rows = state
        ahead = last.coef + reach[k] * (last.coef - before.coef)
        guess = last._replace(
            coef=problem.penalty.project(xp.where(last.coef != 0, ahead, 0)),
            intercept=last.intercept + reach[k] * (last.intercept - before.intercept),
        )
        # Far along a direction with no optimum the gradient underflows, and would pass for zero.
        guess = select(last.unbounded, start, select(reach[k] > 0, guess, last))
        regulariser = Regulariser.at(problem, lams[k], l2)
        if constant:
            found = _solve_quadratic(problem, constant, regulariser, guess)
        else:
            found = _solve(problem, regulariser, guess)
        pairs = zip(rows, found, strict=True)
        rows = Run(*(with_rows(old, k, xp.asarray(new)[None], 0) for old, new in pairs))
        return k + 1, last, found, rows

    start = Run(coef, intercept, xp.bool_(False))
    rows = Run(*(xp.zeros((len(lams), *part.shape), part.dtype) for part in start))
    return while_loop(lambda state: state[0] < span[1], advance, (span[0], start, start, rows))[-1]


def _solve_quadratic(
    problem: Problem, expansion: Expansion, regulariser: Regulariser, start: Run
) -> Run:
    """Centring has already solved for the intercept."""
    coef, system = start.coef, expansion.system
    if uses_numpy():
        gradient = problem.null_gradient - system.times(coef)
    else:
        gradient = problem.design.transpose_times(problem.loss.residual(problem.design.times(coef)))
    rounding = problem.rounding(coef, start.intercept)
    return start._replace(coef=model.minimise(system, regulariser, coef, gradient, rounding))


def _solve(problem: Problem, regulariser: Regulariser, start: Run) -> Run:
    thresholds, ridge = regulariser.thresholds, regulariser.ridge

    def newton(state: tuple[Run, int, Array]) -> tuple[Run, int, Array]:
        (coef, intercept, _), count, _ = state
        eta = problem.linear_predictor(coef, intercept)
        hessian, system, mean, mass = expand(problem, eta)
        residual = problem.loss.residual(eta)
        total = xp.where(problem.fit_intercept, xp.sum(residual), 0)
        gradient = problem.design.transpose_times(residual) - total * mean
        rounding = problem.rounding(coef, intercept) * problem.damping(hessian)
        new = model.minimise(system, regulariser, coef, gradient, rounding)
        lift = total / mass - mean @ (new - coef)
        step = steps.Step(new - coef, lift, problem.linear_predictor(new - coef, lift))
        length = steps.step_length(problem, thresholds, ridge, coef, eta, step)
        going = steps.is_unfinished(problem, hessian, step, length * step.eta, rounding)
        found = Run(
            xp.where(length == 1, new, coef + length * step.coef),
            intercept + length * lift,
            steps.is_unbounded(problem, thresholds, ridge, step),
        )
        # Further on, the damping of the linear systems would hide the direction.
        gain, eps = step.eta @ hessian.times(step.eta), xp.finfo(coef.dtype).eps
        going &= ~(found.unbounded & (gain < eps**0.45 * problem.null_objective))
        return found, count + 1, going & (count < steps.MAX_STEPS)

    return while_loop(lambda state: state[2], newton, (start, 0, xp.bool_(True)))[0]
