"""What the driver needs of a sampler. A sampler is a pytree, so its data are traced."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from bayeslasso_jax.posterior.density.target import Target


class Draw(NamedTuple):
    """One state of a chain, in the coordinates of the ``Target``."""

    theta: Array
    gamma: Array
    sigma: Array
    scale: Array
    local_scales: Array | None
    diverging: Array


class Start(NamedTuple):
    """Where a chain begins. Without ``theta``, the sampler chooses that."""

    log_scale: Array
    log_sigma: Array
    variances: Array
    theta: Array | None = None


class Sampler(Protocol):
    @property
    def target(self) -> Target: ...

    def start(self, key: Array, start: Start) -> Any:
        """The first state."""

    def roll(self, key: Array) -> Any:
        """The random numbers for one sweep. The driver draws those of many sweeps at once."""

    def sweep(self, state: Any, randoms: Any, iteration: Array) -> Any:
        """The next state. Tuning stops when ``iteration`` leaves the warm-up."""

    def report(self, state: Any) -> Draw: ...

    def failed(self, state: Any) -> Array:
        """Whether the chain has lost its accuracy at any point."""
