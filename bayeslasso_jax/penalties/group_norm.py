"""Σ_g (1 − ρ_g) ‖t_g ∘ β_g‖₂ + ρ_g ‖t_g ∘ β_g‖₁, for thresholds t that may differ within a group.

They do whenever its columns have different lengths, since the solver scales each to length 1. The
prox is then βⱼ = zⱼ r/(r + sⱼtⱼ²), where r is the group's norm at β and sⱼ the step. Newton's
method finds r as it finds the radius of a trust region (Moré and Sorensen 1983).
"""

import dataclasses
from typing import Any

import numpy as np
from jax import Array, lax

from bayeslasso_jax.numerics.arrays import stop_gradient, sum_by, uses_numpy, while_loop, xp
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.penalties.base import BuiltIn, Curvature, Penalty

_MAX_STEPS, _ENOUGH_STEPS = 100, 12
_STIFFEST = 1e6
"""The norm of a group that has only just entered bends more than this, but rounding would hide the
one direction in which it does not."""


class GroupNorm(BuiltIn):
    index: Any
    """The group of each column."""
    l1_share: Any
    """ρ, for each group."""
    factors: Any
    """What each column's threshold is in proportion to."""
    fixed_steps: int = static(default=0)
    """If not 0, how many steps the prox takes, in place of a loop that tests for the end."""

    def _sum(self, terms: Array) -> Array:
        return sum_by(terms, self.index, len(self.l1_share))

    def _spread(self, by_group: Array) -> Array:
        return by_group.take(self.index, -1) if uses_numpy() else by_group[..., self.index]

    def _is_pure(self) -> bool:
        """Whether the work on the L1 part can be skipped."""
        return uses_numpy() and not self.l1_share.any()

    def _norms(self, terms: Array) -> Array:
        """Of each group. In float64 the squares cannot overflow unless the objective does."""
        if uses_numpy():
            return xp.sqrt(self._sum(terms**2))
        size = stop_gradient(self._sum(abs(terms)))
        unit = xp.where(size > 0, size, 1)
        squares = self._sum((terms / self._spread(unit)) ** 2)
        return size * xp.sqrt(xp.where(size > 0, squares, 1))

    def _values(self, coef: Array, thresholds: Array) -> Array:
        terms = thresholds * coef
        if self._is_pure():
            return self._norms(terms)
        return (1 - self.l1_share) * self._norms(terms) + self.l1_share * self._sum(abs(terms))

    def value(self, coef: Array, thresholds: Array) -> Array:
        return xp.sum(self._values(coef, thresholds), -1)

    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        if not self._is_pure():
            share = self.l1_share[self.index]
            cut = steps * (share * thresholds)
            point = xp.where(abs(point) >= cut, point - xp.sign(point) * cut, 0)
            thresholds = (1 - share) * thresholds
        free = stop_gradient(steps * thresholds**2) == 0
        reach = stop_gradient(xp.where(free, 0, point / (steps * thresholds)))
        active = self._sum(reach**2) > 1
        shrunk = self._spread(active) & ~free
        own = xp.where(shrunk, thresholds, 0)
        stiffness = xp.where(shrunk, steps * own**2, 1)
        norms = self._solve_norms(own * point, stiffness, active)[..., self.index]
        kept = xp.where(shrunk, point * (norms / (norms + stiffness)), 0)
        return xp.where(free, self._when_free(point, thresholds, steps, free), kept)

    def _solve_norms(self, terms: Array, stiffness: Array, active: Array) -> Array:
        """The r at which ‖terms/(r + stiffness)‖ is 1. The reciprocal of that is concave in r."""

        def newton(norms: Array, terms: Array, stiffness: Array) -> tuple[Array, Array]:
            total = self._spread(norms) + stiffness
            squares = (terms / total) ** 2
            length = xp.where(active, self._sum(squares), 1)
            slope = xp.where(active, self._sum(squares / self._spread(length) / total), 1)
            excess = xp.sqrt(length) - 1
            return norms + excess / slope, excess

        def advance(state: tuple) -> tuple:
            norms, excess = newton(state[0], *fixed)
            return norms, state[1] + 1, (excess.max() > enough) & (state[1] < _MAX_STEPS)

        fixed, enough = stop_gradient((terms, stiffness)), xp.finfo(terms.dtype).eps ** 0.55
        start = xp.zeros(active.shape, terms.dtype), 0, xp.bool_(True)
        if self.fixed_steps:
            norms = lax.fori_loop(0, self.fixed_steps, lambda _, r: newton(r, *fixed)[0], start[0])
        else:
            norms = while_loop(lambda state: state[-1], advance, start)[0]
        if uses_numpy():
            return norms
        # Each step from the root doubles the number of its derivatives that are right.
        for _ in range(2):
            norms = newton(norms, terms, stiffness)[0]
        return norms

    def _when_free(self, point: Array, thresholds: Array, steps: Array, free: Array) -> Array:
        """``point``, with the derivative that it has as a whole group's thresholds rise from 0."""
        if uses_numpy():
            return point
        whole = (self._sum((~free).astype(np.int32)) == 0)[..., self.index]
        terms = xp.where(self.factors > 0, self.factors, 0) * point
        norms = self._norms(terms)[..., self.index]
        return point - steps * xp.where(whole, thresholds, 0) * terms / xp.where(
            norms > 0, norms, 1
        )

    def project(self, coef: Array) -> Array:
        return coef

    def dual_norm(self, gradient: Array) -> Array:
        return self._least_lams(abs(gradient))[..., self.index]

    def weighted_dual_norm(self, gradient: Array, weights: Array) -> Array:
        penalised = weights > 0
        sizes = xp.where(penalised, abs(gradient) / xp.where(penalised, weights, 1), 0)
        lams = self._least_lams(sizes)[..., self.index]
        return xp.where(penalised, weights * lams, abs(gradient))

    def _least_lams(self, sizes: Array) -> Array:
        """For each group, the λ at which ‖(sizes − λρ)₊‖ = λ(1 − ρ)."""
        if self._is_pure():
            return self._norms(sizes)
        unit = stop_gradient(self._sum(sizes))
        sizes, share = sizes / xp.where(unit > 0, unit, 1)[..., self.index], self.l1_share
        fixed, rho, eps = *stop_gradient((sizes, share)), xp.finfo(sizes.dtype).eps

        def advance(state: tuple) -> tuple:
            lams, count, _ = state
            excess = xp.maximum(fixed - (lams * rho)[..., self.index], 0)
            length = xp.sqrt(self._sum(excess**2))
            slope = rho * self._sum(excess) / length + 1 - rho
            step = xp.where(length > 0, (length - (1 - rho) * lams) / slope, 0)
            return lams + step, count + 1, xp.any(step > 4 * eps * lams) & (count < _MAX_STEPS)

        lams = while_loop(lambda s: s[-1], advance, (xp.zeros_like(unit), 0, xp.bool_(True)))[0]
        if uses_numpy():
            return unit * lams
        # Given the entries that exceed λρ, λ is the root of a quadratic. That is differentiated.
        counted = fixed >= (lams * rho * (1 - 8 * eps))[..., self.index]
        count, first, second = (self._sum(counted * x) for x in (1 + 0 * sizes, sizes, sizes**2))
        radicand = (1 - share) ** 2 * second - share**2 * (count * second - first**2)
        root = xp.where(radicand > 0, xp.sqrt(xp.where(radicand > 0, radicand, 1)), 0)
        solved = second / xp.where(second > 0, share * first + root, 1)
        return unit * (lams + (solved - stop_gradient(solved)))

    def duality_gap(
        self, coef: Array, gradient: Array, thresholds: Array, slack: Array
    ) -> tuple[Array, Array]:
        """Summed group by group, so that no error cancels another."""
        size = self.weighted_dual_norm(xp.maximum(abs(gradient) - slack, 0), thresholds)
        shrink = xp.min(xp.where(size <= thresholds, 1, thresholds / size), -1)
        terms = self._values(coef, thresholds) - shrink[..., None] * self._sum(gradient * coef)
        return shrink, xp.sum(abs(terms), -1)

    def curvature(self, coef: Any, thresholds: Any) -> Curvature:
        own = (1 - self.l1_share[self.index]) * thresholds
        norms = self._norms(own * coef)[self.index]
        least = self._sum(own**2)[self.index] / _STIFFEST
        diagonal = np.where(norms > 0, own**2 / np.maximum(norms, least), 0)
        return Curvature(diagonal, np.where(norms > 0, own * coef / norms, 0), self.index)

    def column_weights(self, penalty_weights: Any) -> Any:
        library: Any = xp if is_traced((self.factors, penalty_weights)) else np
        own, given = map(library.asarray, (self.factors, penalty_weights))
        left_out = (own == np.inf) | (given == np.inf)
        product = library.where(left_out, 1, own) * library.where(left_out, 1, given)
        return library.where(own < 0, -1, library.where(left_out, np.inf, product))

    def without_loops(self) -> Penalty:
        return dataclasses.replace(self, fixed_steps=_ENOUGH_STEPS)

    def in_units(self, units: Array) -> Penalty:
        return dataclasses.replace(self, factors=units)

    def columns(self, members: Any) -> "GroupNorm":
        groups, index = np.unique(self.index[members], return_inverse=True)
        return GroupNorm(index, self.l1_share[groups], self.factors[members])

    def with_companions(self, members: Any) -> Any:
        return np.flatnonzero(np.isin(self.index, self.index[members]))

    def by_class(self, k: int) -> BuiltIn:
        """A constant has no threshold, so it makes no difference which group it is in."""
        index, factors = (xp.tile(xp.pad(x, (0, 1)), k) for x in (self.index, self.factors))
        return GroupNorm(index, self.l1_share, factors)
