"""Proximal Newton along a run of λs, on all of the columns."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.families import Family
from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.lockstep import derivatives, model
from bayeslasso_jax.mode.lockstep.model import Regulariser
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.mode.solver import Parameters, Rows, Run, Rung, Solver, Span
from bayeslasso_jax.penalties import Penalty


class Lockstep(Solver):
    def takes(self, penalty: Penalty) -> bool:
        return True

    def ladder(self, n: int, p: int, family: Family) -> list[Rung]:
        return [Rung(p)]

    def run(
        self, parameters: Parameters, span: Span, coef: Array, intercept: Array, dual: bool
    ) -> Run:
        return _run(*parameters, span, coef, intercept)

    def float32_gaps(self, parameters: Parameters, units: Units, rows: Rows) -> Array:
        """The certificate again, with the thresholds lowered by the error in the gradient."""
        (problem, lams, l2), coef = parameters, rows.coef
        eps, root = jnp.finfo(coef.dtype).eps, jnp.sqrt(problem.mass)
        eta, ridge = problem.linear_predictor(coef, rows.intercept), l2[..., None] * problem.ridge
        residual = problem.loss.residual(eta)
        gradient = problem.design.transpose_times(residual) - ridge * coef
        # The data were rounded before they were centred, so a large mean magnifies their error.
        magnified = 1 + root * jnp.abs(units.x_mean) / units.x_norm
        size = (
            jnp.sqrt(2 * problem.null_objective)
            + root * jnp.abs(units.y_mean)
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

    def tangents(
        self, parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        return derivatives.tangents(parameters, changes, coef, intercept)

    def variances(self, parameters: Parameters, coef: Array, eta: Array) -> Array:
        return derivatives.variances(parameters, coef, eta)


def _run(
    problem: Problem, lams: Array, l2: Array, span: Span, coef: Array, intercept: Array
) -> Run:
    def quadratic_model(eta: Array) -> tuple:
        curvature = problem.loss.hessian(eta)
        root, mean, mass = steps.weighted_design(problem, curvature)
        return curvature, model.compress(root), mean, mass

    constant = quadratic_model(problem.weights) if problem.family.is_least_squares else None

    def solve(lam: Array, start: Run) -> Run:
        regulariser = Regulariser.at(problem, lam, l2)
        thresholds, ridge = regulariser.thresholds, regulariser.ridge

        def newton(state: tuple[Run, int, Array]) -> tuple[Run, int, Array]:
            (coef, intercept, _), count, _ = state
            eta = problem.linear_predictor(coef, intercept)
            curvature, root, mean, mass = constant or quadratic_model(eta)
            residual = problem.loss.residual(eta)
            total = jnp.where(problem.fit_intercept, jnp.sum(residual), 0)
            gradient = problem.design.transpose_times(residual) - total * mean
            rounding = problem.rounding(coef, intercept) * problem.damping(curvature)
            new = model.minimise(root, regulariser, coef, gradient, rounding)
            lift = total / mass - mean @ (new - coef)
            step = steps.Step(new - coef, lift, problem.linear_predictor(new - coef, lift))
            if constant:
                return Run(new, intercept + lift, jnp.bool_(False)), count, jnp.bool_(False)
            length = steps.step_length(problem, thresholds, ridge, coef, eta, step)
            going = steps.is_unfinished(problem, curvature, step, length * step.eta, rounding)
            found = Run(
                jnp.where(length == 1, new, coef + length * step.coef),
                intercept + length * lift,
                steps.is_unbounded(problem, thresholds, ridge, step),
            )
            return found, count + 1, going & (count < steps.MAX_STEPS)

        return lax.while_loop(lambda state: state[2], newton, (start, 0, jnp.bool_(True)))[0]

    def advance(k: Array, state: tuple[Run, Run]) -> tuple[Run, Run]:
        last, rows = state
        # Far along a direction with no optimum the gradient underflows, and would pass for zero.
        pairs = zip(start, last, strict=True)
        found = solve(lams[k], Run(*(jnp.where(last.unbounded, a, b) for a, b in pairs)))
        return found, Run(*(old.at[k].set(new) for old, new in zip(rows, found, strict=True)))

    start = Run(coef, intercept, jnp.bool_(False))
    rows = Run(*(jnp.zeros((len(lams), *part.shape), part.dtype) for part in start))
    return lax.fori_loop(*span, advance, (start, rows))[1]
