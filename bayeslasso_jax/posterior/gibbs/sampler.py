"""The Gibbs sampler: a list of updates, applied in turn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import randoms
from bayeslasso_jax.posterior.gibbs.randoms import Randoms
from bayeslasso_jax.posterior.gibbs.strategies import Strategy
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.posterior.gibbs.update import Scales, Sweep, Update
from bayeslasso_jax.posterior.sampling.chain import Draw, Sampler, Start, Transition


class GibbsState(NamedTuple):
    theta: Array
    gamma: Array
    variances: Array
    scales: Scales
    failed: Array
    own: list[Any]
    """The state of each update."""


class GibbsSampler(Sampler):
    """For least squares the system is built once, and a sweep never sees the n rows again."""

    target: Target
    system: Any
    updates: list[Update]
    num_warmup: Array

    can_defer = True

    @classmethod
    def build(cls, target: Target, strategy: Strategy, num_warmup: Any) -> "GibbsSampler":
        """``target`` has been through ``compress``."""
        system, updates = None, strategy.updates(target)
        if target.family.is_least_squares:
            system = strategy.precompute(System(target.Z, target.y, target.floor))
            for update in updates:
                system = update.precompute(system, target)
            target = target if target.is_sparse else target._replace(Z=target.Z[:0])
        return cls(target, system, updates, jnp.asarray(num_warmup))

    def start(self, key: Array, start: Start) -> GibbsState:
        p, q = self.target.Z.shape[1], self.target.basis.shape[1]
        theta = jnp.zeros(p) if start.theta is None else start.theta
        log_groups, groups = start.log_groups, self.target.prior.groups
        if groups is not None and log_groups is None:
            log_groups = 0.5 * jax.random.normal(jax.random.fold_in(key, 1), (len(groups.labels),))
        scales = Scales(start.log_scale, start.log_sigma, log_groups)
        own = [update.start(self.target) for update in self.updates]
        return GibbsState(theta, jnp.zeros(q), start.variances, scales, jnp.bool_(False), own)

    def draw_randoms(self, key: Array) -> list[Randoms]:
        return randoms.draw(key, [update.needs(self.target) for update in self.updates])

    def transition(self, state: GibbsState) -> Transition:
        return self.sweep

    def sweep(self, state: GibbsState, randoms: list[Randoms], iteration: Array) -> GibbsState:
        rate = jnp.where(iteration < self.num_warmup, 2 * lax.rsqrt(iteration + 4.0), 0)
        # The basis is orthonormal, and orthogonal to Z and y, unless an update reweighs the rows.
        sweep = Sweep(*state[:5], self.target, iteration, rate, self.system, lambda _, noise: noise)
        own = list(state.own)
        for k, update in enumerate(self.updates):
            sweep, own[k] = update.step(sweep, own[k], randoms[k])
        failed = sweep.failed
        if self.target.family.has_noise:
            # Below this, the posterior is narrower than the spacing of the numbers that hold it.
            least = (20 * jnp.finfo(sweep.theta.dtype).eps) ** 2 * self.target.y_squares
            failed |= ~(sweep.scales.sigma**2 > least)
        return GibbsState(*sweep[:4], failed, own)

    def report(self, state: GibbsState) -> Draw:
        scale, local = jnp.exp(state.scales.log_scale), jnp.sqrt(state.variances)
        latent: dict[str, Array] = {}
        for update, own in zip(self.updates, state.own, strict=True):
            latent |= update.report(own)
        if state.scales.log_groups is not None:
            latent["group_factors"] = jnp.exp(state.scales.log_groups)
        sigma = state.scales.sigma
        return Draw(state.theta, state.gamma, sigma, scale, local, jnp.bool_(False), latent)

    def averages(self, state: GibbsState) -> dict[str, Array]:
        pairs = zip(self.updates, state.own, strict=True)
        return {name: x for update, own in pairs for name, x in update.averages(own).items()}

    def failed(self, state: GibbsState) -> Array:
        return state.failed
