"""Cox's partial likelihood and its derivatives, by running sums over rows sorted once.

Within a stratum the latest time comes first, and at one time the censored rows come before the
events. So the rows at risk at an event are those up to the end of its block of ties. Efron's rule
gives the l-th of d tied events a risk set in which the block counts for only 1 − l/d: a mixture of
the rows up to the block's end and the rows before it. Risks are measured from the largest so far,
so that none overflows or underflows.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.families.losses import Hessian, Loss
from bayeslasso_jax.numerics.arrays import stop_gradient, xp
from bayeslasso_jax.numerics.running import running_max, running_sum

TIME, EVENT, STRATUM, RANK = range(4)
"""The columns of y."""
_LARGEST_EXCESS = 30.0
"""Of the log risk of a row without weight, over the largest of those with it."""


class RiskSets(NamedTuple):
    """Entries follow the sorted rows. A censored row is a block of its own."""

    order: Array
    places: Array
    """The inverse of ``order``."""
    starts: Array
    """Whether a row is the first of its stratum."""
    first: Array
    last: Array
    """The ends of each row's block."""
    weights: Array
    events: Array
    """The weight of each event."""
    counts: Array
    """The weight of each event's denominator. Under Efron's rule tied events share theirs."""
    gone: Array | None
    """l/d, under Efron's rule."""
    saturated: Array
    """What each denominator is, over the event's own risk, at the greatest likelihood."""

    @classmethod
    def of(cls, y: Array, weights: Array, efron: bool) -> "RiskSets":
        y = stop_gradient(y)
        order = xp.lexsort((y[:, EVENT], -y[:, RANK], y[:, STRATUM])).astype(np.int32)
        y, weights, rows = y[order], weights[order], xp.arange(len(y), dtype=np.int32)
        before, is_event = xp.roll(y, 1, 0), y[:, EVENT] > 0
        starts = (rows == 0) | (y[:, STRATUM] != before[:, STRATUM])
        opens = starts | (y[:, RANK] != before[:, RANK]) | (before[:, EVENT] == 0)
        block = xp.cumsum(opens)
        first, last = (xp.searchsorted(block, block, side) for side in ("left", "right"))
        first, last = first.astype(np.int32), last.astype(np.int32) - 1
        events, counted = weights * is_event, is_event & (weights > 0)
        continues = xp.where(opens, 0, xp.ones_like(weights))
        total, counts, gone = running_sum(continues, events)[last], events, None
        if efron:
            so_far = running_sum(continues, counted.astype(weights.dtype))
            size = xp.maximum(so_far[last], 1)
            counts = xp.where(counted, total / size, events)
            gone = xp.where(counted, (so_far - 1) / size, 0)
            total = total * (1 - gone)
        places, saturated = xp.argsort(order).astype(np.int32), xp.where(total > 0, total, 1)
        return cls(order, places, starts, first, last, weights, events, counts, gone, saturated)


class Risks(NamedTuple):
    """``own`` is each row's weighted risk, in a unit exp(level) that only grows along a stratum."""

    sets: RiskSets
    eta: Array
    level: Array
    decay: Array
    """The last row's unit over this one's."""
    own: Array

    @classmethod
    def of(cls, sets: RiskSets, eta: Array) -> "Risks":
        eta = eta[..., sets.order]
        fixed = stop_gradient(eta)
        present = xp.where(sets.weights > 0, fixed, xp.min(fixed, -1, keepdims=True))
        level = running_max(sets.starts, present)[..., sets.last]
        decay = xp.where(sets.starts, 0, xp.exp(xp.minimum(xp.roll(level, 1, -1) - level, 0)))
        own = sets.weights * xp.exp(xp.minimum(eta - level, _LARGEST_EXCESS))
        return cls(sets, eta, level, decay, own)

    def before(self, sums: Array) -> Array:
        """Running ``sums`` without each row itself."""
        return self.decay * xp.roll(sums, 1, -1)

    def pool(self, values: Array) -> Array:
        """The sum of ``values`` over each row's risk set."""
        sets, sums = self.sets, running_sum(self.decay, values)
        pooled = sums[..., sets.last]
        if sets.gone is None:
            return pooled
        return (1 - sets.gone) * pooled + sets.gone * self.before(sums)[..., sets.first]

    def spread(self, values: Array) -> Array:
        """The transpose of ``pool``: the sum over the risk sets that hold each row."""
        sets, sums = self.sets, running_sum(self.decay, values, reverse=True)
        if sets.gone is not None:
            continues = (sets.first < xp.arange(len(sets.first))).astype(values.dtype)
            sums = sums - running_sum(continues, sets.gone * values, reverse=True)
        return sums[..., sets.first]

    def denominators(self) -> Array:
        pooled = self.pool(self.own)
        return xp.where(pooled > 0, pooled, 1)


class PartialLikelihood(Loss):
    sets: RiskSets

    @classmethod
    def of(cls, family: Any, y: Array, weights: Array, offset: Any) -> "PartialLikelihood":
        return cls(family, y, weights, offset, RiskSets.of(y, weights, family.ties == "efron"))

    def risks(self, eta: Array) -> Risks:
        return Risks.of(self.sets, self.with_offset(eta))

    def value(self, eta: Array) -> Array:
        sets, risks = self.sets, self.risks(eta)
        terms = sets.counts * xp.log(risks.denominators() / sets.saturated)
        return xp.sum(terms + sets.events * (risks.level - risks.eta), -1)

    def residual(self, eta: Array) -> Array:
        sets, risks = self.sets, self.risks(eta)
        expected = risks.own * risks.spread(sets.counts / risks.denominators())
        return (sets.events - expected)[..., sets.places]

    def hessian(self, eta: Array) -> Hessian:
        risks = self.risks(eta)
        denominators = risks.denominators()
        hazard = risks.spread(self.sets.counts / denominators)
        return _CoxHessian((risks.own * hazard)[self.sets.places], risks, denominators, hazard)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        sets, direction = self.sets, direction[self.sets.order]

        def lead(over: Array) -> Array:
            """By how much each event is below the highest in its risk set."""
            highest = running_max(sets.starts, xp.where(sets.weights > 0, over, xp.min(over)))
            return xp.max(xp.where(sets.events > 0, highest[sets.last] - over, 0))

        return lead(-direction), -lead(direction)

    def held_out(self, eta: Array, mask: Array) -> Array:
        """The loss of all the rows less that of the others (Verweij and van Houwelingen 1993)."""
        return self.value(eta) - self.reweighted(xp.where(mask, 0, self.weights)).value(eta)

    def log_baseline(self, eta: Array, counts: Any = None) -> Array:
        """The log of the cumulative hazard of eta = 0, at each row's time.

        Gamma draws in place of the ``counts`` of ``sets`` make it a draw from its posterior.
        """
        sets, risks = self.sets, self.risks(eta)
        jumps = (sets.counts if counts is None else counts) / risks.denominators()
        hazard = running_sum(risks.decay, jumps, reverse=True)
        return (xp.log(hazard[..., sets.first]) - risks.level)[..., sets.places]


class _CoxHessian(Hessian):
    """The sum over the events of the covariance within their risk sets."""

    risks: Risks
    denominators: Array
    hazard: Array

    def times(self, change: Array) -> Array:
        risks, sets = self.risks, self.risks.sets
        weighted = risks.own * change[sets.order]
        means = risks.pool(weighted) / self.denominators
        shared = risks.own * risks.spread(sets.counts / self.denominators * means)
        return (weighted * self.hazard - shared)[sets.places]

    def root(self, columns: Array) -> Array:
        """Welford's update writes each covariance as a sum of squares that all of them share.

        A mixture of two risk sets has one more square, of the distance between their means.
        """
        risks, sets, columns = self.risks, self.risks.sets, columns[self.risks.sets.order].T
        sums = running_sum(risks.decay, risks.own)
        before, sums = risks.before(sums), xp.where(sums > 0, sums, 1)
        means = running_sum(before / sums, risks.own / sums * columns)
        earlier = xp.roll(means, 1, -1)
        root = xp.sqrt(risks.own * (before / sums) * self.hazard) * (columns - earlier)
        if sets.gone is None:
            return root.T
        share = xp.minimum(sets.gone * before[sets.first] / self.denominators, 1)
        apart = earlier[:, sets.first] - means[:, sets.last]
        return xp.concatenate([root, xp.sqrt(sets.counts * share * (1 - share)) * apart], 1).T
