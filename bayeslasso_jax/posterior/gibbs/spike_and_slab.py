"""The sweep of ``SpikeAndSlab``, and the parts of it that ``LaplacePlusSparse`` shares."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import (
    corrected,
    corrected_effects,
    indicators,
    moves,
    scales,
    systems,
)
from bayeslasso_jax.posterior.gibbs.coefficients import Unshrunk
from bayeslasso_jax.posterior.gibbs.groups import GroupScales
from bayeslasso_jax.posterior.gibbs.indicators import Effects
from bayeslasso_jax.posterior.gibbs.moves import Variates
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update, split_prelude

SLAB_MOVES = 4
_SLOW_START = 40


class Tally(NamedTuple):
    """The latest indicators and π, and the mean estimate of inclusion since the warm-up."""

    included: Array
    share: Array
    inclusion: Array
    sweeps: Array

    @classmethod
    def empty(cls, target: Target) -> "Tally":
        p, prior = target.columns.padded, target.prior
        share = 1 / (1 + prior.null_weight)  # type: ignore[attr-defined]
        return cls(jnp.zeros(p, bool), jnp.asarray(share, float), jnp.zeros(p), jnp.zeros(()))

    @staticmethod
    def needs(target: Target) -> Needs:
        size = indicators.capacity(target)
        return Needs(uniforms=(Length(size.padded + 1, size.true + 1),))

    def after(self, sweep: Sweep, effects: Effects, randoms: Randoms) -> "Tally":
        """Draw π given the indicators: for a whole number a, Beta(a, b) needs only a uniforms."""
        count, uniform = jnp.sum(effects.included), randoms.uniforms[0]
        places, prior = jnp.arange(len(uniform)), sweep.target.prior
        rates = prior.null_weight + prior.candidates - count + places  # type: ignore[attr-defined]
        share = -jnp.expm1(jnp.sum(jnp.where(places <= count, jnp.log(uniform) / rates, 0)))
        sweeps = jnp.where(sweep.adaptation_rate > 0, 0, self.sweeps + 1)
        mean = self.inclusion + (effects.inclusion - self.inclusion) / jnp.maximum(sweeps, 1)
        return Tally(effects.included, share, mean, sweeps)


def draw_effects(
    sweep: Sweep, system: System, cross: Array, included: Array, sd: Array, randoms: Randoms
) -> Effects:
    """For a slab whose sd is ``sd`` times σ, with π integrated out."""
    prior: Any = sweep.target.prior
    size = indicators.capacity(sweep.target)
    counts = jnp.arange(size.padded + 1)
    odds = (1 + counts) / (prior.null_weight + jnp.maximum(prior.candidates - counts - 1, 0))
    # While much of y is unexplained, a scan would take in every column that it meets. Held to
    # slow growth, with the swaps to choose the columns, the chain begins as a forward selection.
    early = (sweep.adaptation_rate > 0) & (sweep.iteration < _SLOW_START)
    limit = jnp.where(early, jnp.minimum(1 + jnp.sum(included) * 5 // 4, size.true), size.true)
    one = jnp.ones(())
    slab = indicators.Slab(sd**2, one, 0 * one, jnp.where(counts < limit, odds, 0))
    return indicators.update(system, cross, included, slab, sweep.scales.sigma, randoms)


def proposal(sweep: Sweep, sd: Array) -> corrected_effects.Proposal:
    def propose(system: System, cross: Array, included: Array, randoms: Randoms) -> Effects:
        return draw_effects(sweep, system, cross, included, sd, randoms)

    return propose


def slab_shift(
    count: Array, squares: Array, hyperprior_ratio: Callable[[Array], Array], variates: Variates
) -> Array:
    """Move the log of the slab's sd, given ``count`` effects whose ``squares`` are in its units."""

    def log_ratio(shift: Array) -> Array:
        return hyperprior_ratio(shift) - count * shift - 0.5 * squares * jnp.expm1(-2 * shift)

    step = 2.2 / jnp.sqrt(2 * count + 1.5)
    return moves.random_walks(variates, jnp.int32(SLAB_MOVES), step, log_ratio)[0]


class SpikeAndSlabUpdate(Update):
    """Draw the indicators and θ, then σ and the scale given θ. The variances are 0 or 1."""

    def needs(self, target: Target) -> Any:
        flips = indicators.needs(target, indicators.capacity(target))
        return [flips, Tally.needs(target), Needs(moves=1), Needs(moves=SLAB_MOVES)]

    def precompute(self, system: System, target: Target) -> System:
        return systems.with_products(system, target.Z)

    def start(self, target: Target) -> Tally:
        return Tally.empty(target)

    def step(self, sweep: Sweep, own: Tally, randoms: Any) -> tuple[Sweep, Tally]:
        system, cross = sweep.system, sweep.system.cross
        if cross is None:
            cross = systems.correlations(system, system.y, len(sweep.theta))
        sd = sweep.scales.over_sigma(sweep.target.prior)
        effects = draw_effects(sweep, system, cross, sweep.theta != 0, sd, randoms[0])
        return self.given(sweep, effects, own, randoms)

    def given(
        self, sweep: Sweep, effects: Effects, own: Tally, randoms: Any
    ) -> tuple[Sweep, Tally]:
        target, system, now, prior = sweep.target, sweep.system, sweep.scales, sweep.target.prior
        count = jnp.sum(effects.included).astype(effects.values.dtype)
        sweep = sweep._replace(
            theta=effects.values,
            variances=effects.included.astype(count.dtype),
            residual=system.y - effects.fitted,
            failed=sweep.failed | ~effects.sound,
        )
        if target.noise.known is None:
            terms, squares = target.dof, sweep.squares()
            if prior.noise_scaled:
                terms += count
                squares += jnp.sum((sweep.theta * jnp.exp(-now.own(prior))) ** 2)
            now = scales.draw_sigma(target, terms, now, squares, 0, randoms[2].moves.at(0))
        if prior.learns_scale:
            squares = jnp.sum((sweep.theta / now.absolute(prior)) ** 2)

            def hyperprior_ratio(shift: Array, start: Any = now) -> Array:
                return scales.hyperprior_ratio(prior, start, shift)

            now = now.shifted(slab_shift(count, squares, hyperprior_ratio, randoms[3].moves), 0)
        return sweep._replace(scales=now), own.after(sweep, effects, randoms[1])

    def report(self, own: Tally) -> dict[str, Array]:
        return {"included": own.included, "share": own.share}

    def averages(self, own: Tally) -> dict[str, Array]:
        return {"inclusion": own.inclusion}


class CorrectedSpikeAndSlab(Update):
    """The chain begins at a fit with every column in, and takes its first proposals from there.

    From a fit with none, the approximation could be so poor that no column would ever be accepted.
    """

    coefficients: corrected.Corrected

    def needs(self, target: Target) -> Any:
        rest = SpikeAndSlabUpdate().needs(target)[1:]
        return [corrected_effects.needs(target), *rest, self.coefficients.needs(target)]

    def start(self, target: Target) -> tuple[Tally, corrected.State]:
        return Tally.empty(target), self.coefficients.start(target)

    def step(self, sweep: Sweep, own: Any, randoms: Any) -> tuple[Sweep, Any]:
        tally, inner = own
        sweep, inner = self.coefficients.step(sweep, inner, randoms[-1])
        early = (sweep.iteration == 0) | (
            (sweep.adaptation_rate > 0) & (sweep.iteration < corrected.EARLY)
        )
        propose = proposal(sweep, sweep.scales.over_sigma(sweep.target.prior))
        old = tally.included, jnp.where(tally.included, sweep.theta, 0)
        sweep, effects = corrected_effects.update(
            sweep, inner.approximation, None, old, propose, randoms[0], early
        )
        sweep, tally = SpikeAndSlabUpdate().given(sweep, effects, tally, randoms)
        return sweep, (tally, inner)

    def report(self, own: Any) -> dict[str, Array]:
        return SpikeAndSlabUpdate().report(own[0])

    def averages(self, own: Any) -> dict[str, Array]:
        return SpikeAndSlabUpdate().averages(own[0])


def arrange(standard: list[Update]) -> list[Update]:
    """No strategy's way of drawing θ is needed, since only a few columns are ever in."""
    prelude, (first, *rest) = split_prelude(standard)
    stretch = [update for update in rest if isinstance(update, scales.Stretch)]
    groups = [update for update in rest if isinstance(update, GroupScales)]
    if isinstance(first, corrected.Corrected):
        coefficients = dataclasses.replace(first, moves_scale=False, patient=True)
        return [*prelude, CorrectedSpikeAndSlab(coefficients), *groups, *stretch]
    return [*prelude, SpikeAndSlabUpdate(), Unshrunk(), *groups, *stretch * bool(prelude)]
