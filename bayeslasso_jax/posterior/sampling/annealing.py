"""Annealed importance weights (Neal 2001) between the prior and the posterior, in both directions.

The data are let in by degrees. At temperature t, Z and the centred y are multiplied by √t, which
for least squares is the likelihood to the power t, and for a logistic model keeps it one with
outcomes between 0 and 1. Either way the ordinary Gibbs sweep serves at every t.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.sampler import GibbsSampler, GibbsState
from bayeslasso_jax.posterior.gibbs.strategies import Strategy
from bayeslasso_jax.posterior.sampling.starts import neutral_start

_SETTLING = 150
"""Sweeps at either end before a pass sets off."""
_LEAST = 1e-6
"""A pass turns round where the data hold this many nats. At none, no column would be in use."""


def _tempered(sampler: GibbsSampler, t: Array, centre: Array) -> GibbsSampler:
    target, root, system = sampler.target, jnp.sqrt(t), sampler.system
    target = target._replace(Z=root * target.Z, y=centre + root * (target.y - centre))
    if system is not None:
        system, target = system.scaled(root), target._replace(n=target.n - (1 - t) * target.dof)
    return GibbsSampler(target, system, sampler.updates, sampler.num_warmup)


def _gain(sampler: GibbsSampler, state: GibbsState, old: Array, new: Array, centre: Array) -> Array:
    """The change in the log-likelihood as the temperature moves."""
    target, system, sigma = sampler.target, sampler.system, state.scales.sigma
    if system is not None:
        residual = system.y - systems.fitted(system, state.theta)
        squares = (system.floor + residual @ residual) / sigma**2
        return (old - new) / 2 * (squares + target.dof * jnp.log(2 * jnp.pi * sigma**2))
    fitted, level = target.Z @ state.theta, target.basis @ state.gamma

    def log_likelihood(t: Array) -> Array:
        y, eta = centre + jnp.sqrt(t) * (target.y - centre), level + jnp.sqrt(t) * fitted
        return target.family.log_density(y, eta, sigma)

    return jnp.sum(target.row_weights() * (log_likelihood(new) - log_likelihood(old)))


def round_trip(
    key: Array, target: Target, strategy: Strategy, centre: Array, size: Array, steps: Array
) -> tuple[Array, Array]:
    """Two estimates of log Z(1)/Z(0), from the ways down and up, and whether the chain failed.

    On average the first is too high and the second too low (Grosse, Ghahramani and Adams 2015).
    ``size`` is about how many nats the data hold, and from 1/size up the steps are even in log t.
    """
    sampler, leg = GibbsSampler.build(target, strategy, _SETTLING), _SETTLING + steps

    def temperature(k: Array) -> Array:
        progress = jnp.clip((k % leg - _SETTLING + 1) / (steps + 0.0), 0, 1)
        height = jnp.where(k < leg, 1 - progress, progress)
        return jnp.maximum(jnp.expm1(height * jnp.log1p(size)), _LEAST) / size

    def advance(k: Array, carry: tuple[GibbsState, Array, Array]) -> Any:
        state, old, weights = carry
        new = temperature(k)
        weights = weights.at[k // leg].add(_gain(sampler, state, old, new, centre))
        randoms = sampler.draw_randoms(jax.random.fold_in(key, k + 1))
        return _tempered(sampler, new, centre).sweep(state, randoms, k), new, weights

    state = sampler.start(key, neutral_start(target, jax.random.fold_in(key, 0)))
    state, _, weights = lax.fori_loop(
        jnp.int32(0), 2 * leg, advance, (state, jnp.ones(()), jnp.zeros(2))
    )
    return weights * jnp.array([-1, 1]), state.failed
