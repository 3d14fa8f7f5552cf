"""What the driver needs of a sampler. A sampler is a pytree, so its data are traced."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jax import Array

from bayeslasso_jax.numerics.pytrees import Pytree
from bayeslasso_jax.posterior.density.target import Target


class Draw(NamedTuple):
    """One state of a chain, in the coordinates of the ``Target``."""

    theta: Array
    gamma: Array
    sigma: Array
    scale: Array
    local_scales: Array | None
    diverging: Array
    latent: dict[str, Array]


class Start(NamedTuple):
    """Where a chain begins. Without ``theta``, the sampler chooses that."""

    log_scale: Array
    log_sigma: Array
    variances: Array
    theta: Array | None = None
    latent: dict[str, Array] | None = None
    log_groups: Array | None = None


Transition = Callable[[Any, Any, Array], Any]
"""From a state, the random numbers of a sweep and its number, to the next state."""


class Sampler(Pytree, abc.ABC):
    target: Target

    can_defer: ClassVar[bool] = False
    """Whether its sweeps know of ``fixed_work.deferring``."""

    @abc.abstractmethod
    def start(self, key: Array, start: Start) -> Any:
        """The first state."""

    def draw_randoms(self, key: Array) -> Any:
        """The random numbers for one sweep. The driver draws those of many sweeps at once."""

    @abc.abstractmethod
    def transition(self, state: Any) -> Transition:
        """Called once for a block of sweeps. Tuning stops when their number leaves the warm-up."""

    @abc.abstractmethod
    def report(self, state: Any) -> Draw: ...

    def averages(self, state: Any) -> dict[str, Array]:
        """Means since the warm-up that the state holds."""
        return {}

    @abc.abstractmethod
    def failed(self, state: Any) -> Array:
        """Whether the chain has lost its accuracy at any point. It is written for ``xp``."""
