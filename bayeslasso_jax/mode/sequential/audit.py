"""A duality gap that is a true bound in float32.

The solver's own certificate forgives a gradient that is within rounding of its threshold. In
float32 that rounding can be as large as the threshold, so each solution is judged again here, with
every rounding error counted against it: those of the sums, of the data and of the result.

Any residual gives a lower bound on the minimum once it is scaled to be feasible. The residual at
the solution is tried first. Where that bound is loose, the residual is moved by Newton steps on the
support, which cancel the error that rounding the coefficients leaves in the gradient.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.mode.sequential.hessian import solve_on_support, support_rank
from bayeslasso_jax.mode.solver import Parameters, Rows
from bayeslasso_jax.numerics.status import Status

_NEARLY_FREE = 300
"""A threshold under this many errors of the gradient is too small to scale the residual to."""


class _Point(NamedTuple):
    """A solution at one λ, with the loss's derivatives there."""

    thresholds: Array
    ridge: Array
    coef: Array
    loss: Array
    residual: Array
    curvature: Hessian
    column_error: Array
    gradient_error: Array
    eta_error: Array
    """A bound on the weighted norm of the error in the linear predictor."""


class _Dual(NamedTuple):
    """The residual and its gradient, to first order, after the coefficients move by ``step``."""

    step: Array
    change: Array
    gradient: Array
    off_centre: Array
    """What rounding has left of the gradient in the intercept, over the root of its curvature."""


def gaps(parameters: Parameters, units: Units, rows: Rows, schedule: Callable) -> Array:
    """``schedule`` says how a batch runs the tightening, which only some of its members need."""
    problem, lams, l2 = parameters
    each = jax.vmap(functools.partial(_gap, schedule(_tighten), problem, units))
    return each(lams, jnp.broadcast_to(l2, lams.shape), rows)


def _gap(
    tighten: Callable, problem: Problem, units: Units, lam: Array, l2: Array, row: Rows
) -> Array:
    point = _point(problem, units, lam, l2, row.coef, row.intercept)
    dual = _dual(problem, point, jnp.zeros_like(row.coef))
    first = _bound(problem, point, dual, jnp.zeros(len(row.coef), bool), jnp.zeros(()))
    loose = (row.status == Status.OK.value) & ~(first <= problem.tol * problem.null_objective)
    rank = support_rank(problem, lam, row.coef)
    return tighten(problem, point, dual, rank, first, loose)


def _point(
    problem: Problem, units: Units, lam: Array, l2: Array, coef: Array, intercept: Array
) -> _Point:
    loss, weights, eps = problem.loss, problem.weights, problem.epsilon
    eta, root = problem.linear_predictor(coef, intercept), jnp.sqrt(problem.mass)
    thresholds, ridge = problem.thresholds(lam), l2 * problem.ridge
    # The data were rounded before they were centred, and again as they were measured from their
    # first row. A large mean or a large first row magnifies those errors.
    first = loss.per_entry(jnp.arange(len(loss.y)) == jnp.argmax(loss.weights)).astype(coef.dtype)
    magnified = 1 + root * (
        jnp.abs(units.x_mean) / units.x_norm + jnp.abs(problem.design.transpose_times(first))
    )
    residual = loss.residual(eta)
    residual_norm = jnp.sqrt(residual @ (residual / jnp.where(weights > 0, weights, 1)))
    averaged = jnp.minimum(4 * lax.rsqrt(1.0 * jnp.count_nonzero(weights)), 1)
    outcome = problem.offset_size
    if problem.family.is_location:
        y_offset = jnp.abs(units.y_mean) + jnp.abs(loss.y @ first)
        outcome = jnp.sqrt(2 * problem.null_objective) + root * y_offset
    return _Point(
        thresholds,
        ridge,
        coef,
        loss=loss.value(eta) + 0.5 * ridge @ coef**2,
        residual=residual,
        curvature=loss.hessian(eta),
        column_error=eps * magnified,
        gradient_error=eps * residual_norm * (2 + averaged * magnified) * problem.usable,
        eta_error=2 * eps * (magnified @ jnp.abs(coef) + root * jnp.abs(intercept) + outcome),
    )


def _dual(problem: Problem, point: _Point, step: Array) -> _Dual:
    """The intercept moves too, so that the residual sums to zero."""
    mass = jnp.maximum(jnp.sum(point.curvature.diagonal), jnp.finfo(step.dtype).tiny)

    def to_centre(change: Array) -> Array:
        left = jnp.sum(point.residual - point.curvature.times(change))
        return problem.fit_intercept * left / mass

    change, in_range = problem.design.times(step), jnp.bool_(True)
    change += to_centre(change)
    if (bound := problem.family.step_bound) < np.inf:
        # Within the bound, the moved residual is still one that some linear predictor gives. A
        # tenth of it is kept for restoring the sum, without which there is no dual point.
        change = jnp.clip(change, -0.9 * bound, 0.9 * bound)
        shift = to_centre(change)
        change, in_range = change + shift, jnp.abs(shift) <= 0.1 * bound
    residual = point.residual - point.curvature.times(change)
    gradient = problem.design.transpose_times_in_blocks(residual) - point.ridge * (
        point.coef + step
    )
    total = jnp.abs(jnp.sum(residual)) + 8 * jnp.finfo(step.dtype).eps * jnp.sum(jnp.abs(residual))
    off_centre = problem.fit_intercept * total * lax.rsqrt(mass)
    return _Dual(step, change, gradient, jnp.where(in_range, off_centre, jnp.inf))


def _bound(problem: Problem, point: _Point, dual: _Dual, settled: Array, unsettled: Array) -> Array:
    """The gap at the ``dual`` residual, scaled down until it is feasible.

    The gradients of the ``settled`` columns count as on their thresholds. ``unsettled`` bounds the
    length of the Newton step that would put them there.
    """
    thresholds, ridge, coef, curvature = point.thresholds, point.ridge, point.coef, point.curvature
    gradient = jnp.where(settled, thresholds * jnp.sign(coef), dual.gradient)
    error = jnp.where(settled, 0, point.gradient_error)
    error += 16 * jnp.finfo(coef.dtype).eps * jnp.abs(gradient)
    size = problem.penalty.dual_norm(gradient) + error
    shrink = jnp.min(jnp.where(size > thresholds, thresholds / size, 1))

    # The loss's share of the gap is at most a squared distance between two residuals. A quadratic
    # loss needs only half of it, and the rest covers Newton steps that fall short.
    def distance(shrink: Array | float) -> Array:
        squares = curvature.squared_distance((1 - shrink) * point.residual, shrink * dual.change)
        squares += ridge @ ((1 - shrink) * coef - shrink * dual.step) ** 2
        length = jnp.sqrt(squares) + point.eta_error + dual.off_centre + unsettled
        return length**2

    unscaled = distance(1.0)
    scaled = jnp.fmin(distance(shrink), (1 - shrink) * point.loss + unscaled)
    mismatch = jnp.abs(thresholds * jnp.sign(coef) - shrink * gradient) + error
    gap = scaled + mismatch @ jnp.abs(coef)

    # With a ridge every residual is feasible, at a price that is quadratic in the violations.
    violation = jnp.abs(gradient - thresholds * jnp.sign(coef)) + error
    violation = jnp.where(coef != 0, violation, jnp.maximum(size - thresholds, 0))
    price = jnp.sum(jnp.where(violation > 0, violation * (violation / ridge), 0)) / 2
    return jnp.fmin(gap, (jnp.sqrt(unscaled) + jnp.sqrt(price)) ** 2)


class _Refinement(NamedTuple):
    dual: _Dual
    unsettled: Array
    left_out: Array
    """Nearly free columns that the solve leaves out, because they seem to repeat others."""
    blend: Array
    """Those columns, less the combination of the others that is closest to them."""
    turn: Array


def _tighten(
    problem: Problem, point: _Point, dual: _Dual, rank: Array, gap: Array, loose: Array
) -> Array:
    """The gap after two Newton steps on the residual, if it is ``loose``.

    The second step also carries errors of the size that the gradient may have, so its length shows
    what they can cost on columns that no threshold holds in place. If the steps leave such a column
    out, three more solves find whether it truly repeats the others.
    """
    target, curvature = point.thresholds * jnp.sign(point.coef), point.curvature
    # Where the rows are coupled the bound grows in proportion to the scaling, not to its square.
    errors = _NEARLY_FREE * (1 if problem.family.has_independent_rows else 100)
    nearly_free = (rank > 0) & (point.thresholds < errors * point.gradient_error)
    mass = jnp.sum(curvature.diagonal)
    pattern = np.random.default_rng(0).standard_normal(len(rank)).astype(target.dtype)
    probe = jnp.where(nearly_free, pattern * point.gradient_error, 0)

    def centred(blend: Array) -> Array:
        column = problem.design.times(blend)
        return column - problem.fit_intercept * (curvature.diagonal @ column) / mass

    # One loop serves both jobs, so that the solve is compiled once.
    def advance(now: _Refinement) -> _Refinement:
        newton = now.turn < 2
        overlap = (
            problem.design.transpose_times(curvature.times(centred(now.blend)))
            + point.ridge * now.blend
        )
        rhs = jnp.where(newton, now.dual.gradient - target + now.turn * probe, overlap)
        rhs = jnp.where(rank > 0, rhs, 0)
        step = solve_on_support(problem, curvature, point.ridge, rank, rhs)
        left_out = nearly_free & (step == 0)
        stepped = _Refinement(
            _dual(problem, point, now.dual.step + step),
            2 * jnp.sqrt(jnp.abs(rhs @ step)) * jnp.any(nearly_free),
            left_out,
            left_out * pattern,
            now.turn + 1,
        )
        projected = now._replace(blend=now.blend - step, turn=now.turn + 1)
        return jax.tree.map(lambda a, b: jnp.where(newton, a, b), stepped, projected)

    def unfinished(now: _Refinement) -> Array:
        return now.turn < jnp.where(jnp.any(now.left_out), 5, 2)

    def finish(state: tuple[Array, Array]) -> tuple[Array, Array]:
        gap, pending = state
        # The turn is 0. Deriving it from the state keeps XLA from moving this work out of the loop.
        turn, none = 1 - pending.astype(jnp.int32), jnp.zeros_like(nearly_free)
        blank = _Refinement(dual, jnp.zeros(()), none, 0 * probe, turn)
        end = lax.while_loop(unfinished, advance, blank)
        column = centred(end.blend)
        apart = column @ curvature.times(column) + point.ridge @ end.blend**2
        flatness = mass / problem.mass
        repeats = apart <= flatness * jnp.sum((2 * point.column_error * end.blend) ** 2)
        settled = nearly_free & (repeats | ~end.left_out)
        return jnp.fmin(gap, _bound(problem, point, end.dual, settled, end.unsettled)), ~pending

    # A loop that runs at most once, because under vmap a branch would always be taken.
    return lax.while_loop(lambda state: state[1], finish, (gap, loose))[0]
