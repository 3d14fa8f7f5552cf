"""The cheap way to finish a smooth loss: conjugate gradients with the support and signs held.

Near the optimum a Hessian from a nearby point is a good preconditioner. An iteration then costs
two products with the columns, where a Newton step would form the Hessian again.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.designs import Design
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential.tableau import Tableau

_MAX_ITERATIONS = 24


class Preconditioner(NamedTuple):
    """The intercept counts as one more column, the last."""

    columns: Design
    inverse: Array
    """Of the Hessian on the support, and zero elsewhere."""
    support: Array

    @classmethod
    def blank(cls, design: Design) -> "Preconditioner":
        p = design.shape[1]
        return cls(design.with_ones(), jnp.zeros((p + 1, p + 1)), jnp.zeros(p, bool))

    def renew(self, hessian: Tableau, mean: Array, variance: Array) -> "Preconditioner":
        """Put back the intercept, of this ``variance``, into a Hessian that has it profiled out."""
        inverse = hessian.inverse()
        edge = -inverse @ mean
        inverse = jnp.block([[inverse, edge[:, None]], [edge, variance - edge @ mean]])
        return self._replace(inverse=inverse, support=hessian.swept)


class Polished(NamedTuple):
    coef: Array
    intercept: Array
    optimal: Array
    """If not, the point is of no use."""
    wrong_support: Array


class _Descent(NamedTuple):
    point: Array
    eta: Array
    direction: Array
    energy: Array
    """About twice the objective's distance from its minimum on the support."""
    halted: Array
    steps: Array


def polish(
    problem: Problem,
    thresholds: Array,
    ridge: Array,
    preconditioner: Preconditioner,
    start: tuple[Array, Array, Array],
    wanted: Array,
) -> Polished:
    """Descend from (coef, intercept, eta), until a sign flips or another variable wants in."""
    coef, intercept, eta = start
    curvature = problem.loss.hessian(eta)
    damping = problem.damping(curvature)
    rounding = problem.rounding(coef, intercept) * damping
    # A ridge shrinks the energy that a given gradient has, and the certificate reads the gradient.
    enough = (8 * rounding) ** 2 / (1 + jnp.max(ridge))
    kinked = (thresholds > 0) | problem.penalty.positive
    strayed = jnp.any(jnp.where(preconditioner.support, kinked & (coef == 0), coef != 0))
    signs = jnp.where(kinked, jnp.sign(coef), 0)
    limits = jnp.append(
        jnp.where(preconditioner.support, jnp.inf, thresholds + rounding * damping), jnp.inf
    )
    penalty_slope, signs, ridge = (jnp.append(x, 0) for x in (thresholds * signs, signs, ridge))

    def iterate(now: _Descent) -> _Descent:
        gradient = (
            preconditioner.columns.transpose_times(problem.loss.residual(now.eta))
            - penalty_slope
            - ridge * now.point
        )
        halted = jnp.any((problem.penalty.dual_norm(gradient) > limits) | (signs * now.point < 0))
        steepest = preconditioner.inverse @ gradient
        energy = gradient @ steepest
        direction = steepest + energy / now.energy * now.direction
        change = preconditioner.columns.times(direction)
        bend = change @ curvature.times(change) + direction @ (ridge * direction)
        length = jnp.where(energy > enough, energy / bend, 0)
        point, eta = now.point + length * direction, now.eta + length * change
        return _Descent(point, eta, direction, energy, halted, now.steps + 1)

    def unfinished(now: _Descent) -> Array:
        return (now.energy > enough) & ~now.halted & (now.steps < _MAX_ITERATIONS)

    point, far = jnp.append(coef, intercept), jnp.full_like(enough, jnp.inf)
    first = _Descent(point, eta, jnp.zeros_like(point), far, strayed | ~wanted, jnp.int32(0))
    end = lax.while_loop(unfinished, iterate, first)
    optimal = (jnp.abs(end.energy) <= enough) & ~end.halted
    return Polished(end.point[:-1], end.point[-1], optimal, end.halted & wanted)
