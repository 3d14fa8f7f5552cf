"""One update of a Gibbs sweep, and what the updates of a sweep share."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.numerics.pytrees import Pytree
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.priors import Prior


class Scales(NamedTuple):
    log_scale: Array
    log_sigma: Array
    log_groups: Any = None
    """The log of each group's factor, if there are groups. The methods then give one per column."""

    @property
    def sigma(self) -> Array:
        return jnp.exp(self.log_sigma)

    def own(self, prior: Prior) -> Array:
        """The log of the prior's scale."""
        return (
            self.log_scale
            if self.log_groups is None
            else self.log_scale + prior.by_column(self.log_groups)
        )

    def absolute(self, prior: Prior) -> Array:
        """The prior's scale in the units of θ."""
        return jnp.exp(self.own(prior) + prior.noise_scaled * self.log_sigma)

    def over_sigma(self, prior: Prior) -> Array:
        """The prior's scale in units of σ, which is all that a factorisation depends on."""
        return jnp.exp(self.own(prior) - (not prior.noise_scaled) * self.log_sigma)

    def shifted(self, scale_shift: Any, sigma_shift: Any) -> "Scales":
        return Scales(self.log_scale + scale_shift, self.log_sigma + sigma_shift, self.log_groups)


class Sweep(NamedTuple):
    """A sweep in progress. The first five fields go on to the next one."""

    theta: Array
    gamma: Array
    variances: Array
    scales: Scales
    failed: Array
    target: Target
    iteration: Array
    adaptation_rate: Array
    """Zero after the warm-up."""
    system: System
    """The Gaussian regression for θ, with γ integrated out."""
    gamma_given: Callable[[Array, Array], Array]
    """γ, from θ and normal numbers of variance σ²."""
    residual: Any = None
    """Of the system, once θ has been drawn."""

    def spread(self) -> Array:
        """The prior sd of each θⱼ over σ."""
        return self.scales.over_sigma(self.target.prior) * jnp.sqrt(self.variances)

    def squares(self) -> Array:
        return self.system.floor + self.residual @ self.residual


class Update(Pytree, abc.ABC):
    """A move that leaves the posterior invariant."""

    is_prelude: ClassVar[bool] = False
    """Whether it sets up the likelihood that the rest of the sweep sees."""

    @abc.abstractmethod
    def needs(self, target: Target) -> Any:
        """The random numbers for one step: ``Needs``, or a tree of them."""

    def precompute(self, system: System, target: Target) -> System:
        """Work that is done once, if the system is the same in every sweep."""
        return system

    def start(self, target: Target) -> Any:
        """The update's own state, such as a step size or a latent variable."""

    @abc.abstractmethod
    def step(self, sweep: Sweep, own: Any, randoms: Any) -> tuple[Sweep, Any]: ...

    def report(self, own: Any) -> dict[str, Array]:
        """Extra draws for ``Posterior.latent``: single numbers, or one for each column."""
        return {}

    def averages(self, own: Any) -> dict[str, Array]:
        """Means over the sweeps since the warm-up, of numbers too many to keep every draw of."""
        return {}


def split_prelude(updates: list[Update]) -> tuple[list[Update], list[Update]]:
    count = sum(update.is_prelude for update in updates)
    return updates[:count], updates[count:]
