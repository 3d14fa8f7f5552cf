"""Jumps between a small and a large local scale, which the horseshoe's plain sweep only creeps.

The half-Cauchy is a mixture of its parts below and above a threshold. Give each column one scale
from each part, the one that is not in use being drawn from its prior (Carlin and Chib 1995). Which
is in use is then an indicator, and those can be flipped and swapped with the effects integrated
out.
"""

import dataclasses
import math

import jax.numpy as jnp

from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import indicators, systems
from bayeslasso_jax.posterior.gibbs.coefficients import Block
from bayeslasso_jax.posterior.gibbs.corrected import Corrected
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.posterior.gibbs.update import Sweep, Update, split_prelude

_EXPECTED_LARGE = 6
_CAPACITY = 48


def _capacity(target: Target) -> Length:
    size = indicators.capacity(target)
    return Length(min(size.padded, _CAPACITY), jnp.minimum(size.true, _CAPACITY))


class LocalScaleJumps(Update):
    def needs(self, target: Target) -> list[Needs]:
        split = Needs((target.columns,), (target.columns,))
        return [split, indicators.needs(target, _capacity(target))]

    def precompute(self, system: System, target: Target) -> System:
        return systems.with_products(system, target.Z)

    def step(self, sweep: Sweep, own: None, randoms: list[Randoms]) -> tuple[Sweep, None]:
        target, system, theta, current = sweep.target, sweep.system, sweep.theta, sweep.variances
        (normal,), (uniform,) = randoms[0][:2]
        p, size = jnp.asarray(target.columns.true, theta.dtype), _capacity(target)
        share = jnp.minimum(_EXPECTED_LARGE / p, 0.3)
        # A half-Cauchy scale is the cotangent of a uniform angle.
        edge = math.pi / 2 * share
        included = current > jnp.tan(edge) ** -2
        unused = jnp.tan(jnp.where(included, edge + (math.pi / 2 - edge) * uniform, edge * uniform))
        small = jnp.where(included, unused**-2, current)
        large = jnp.where(included, current, unused**-2)

        # Given its variance, a large coefficient is a small one plus an independent normal effect.
        kept, unit = small / large, sweep.scales.absolute(target.prior)
        drawn = kept * theta + unit * jnp.sqrt(small * (1 - kept)) * normal
        background = target.masked(jnp.where(included, drawn, theta), 0)
        cross = systems.correlations(
            system, system.y - systems.fitted(system, background), len(theta)
        )

        # With more large scales than there is room for, this sweep makes no jump.
        used = systems.column_squares(system, len(theta)) > 0
        fits = jnp.sum(included & used) <= size.true
        odds = jnp.where(fits & (jnp.arange(size.padded + 1) < size.true), share / (1 - share), 0)
        slab = indicators.Slab(sweep.scales.over_sigma(target.prior) ** 2, large, small, odds)
        effects = indicators.update(
            system, cross, included & fits, slab, sweep.scales.sigma, randoms[1]
        )
        moved = fits & used & effects.sound
        variances = jnp.where(effects.included, effects.large, small)
        return sweep._replace(
            theta=jnp.where(moved, background + effects.values, theta),
            variances=jnp.where(moved, variances, current),
        ), None


def arrange(standard: list[Update]) -> list[Update]:
    """The jumps need a Gaussian regression."""
    prelude, (first, *rest) = split_prelude(standard)
    if isinstance(first, Corrected):
        return standard
    first = dataclasses.replace(first, persistent=True) if isinstance(first, Block) else first
    return [*prelude, LocalScaleJumps(), first, *rest]
