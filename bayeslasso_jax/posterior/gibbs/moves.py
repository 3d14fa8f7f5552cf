"""One-dimensional Metropolis–Hastings moves: exact, branch-free, fed with random numbers."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.posterior.gibbs.fixed_work import repeat

LogRatio = Callable[[Array], Array]
"""The change in the log-density for a given shift from the current point."""

_TARGET_ACCEPTANCE = 0.3


class Variates(NamedTuple):
    """The random numbers for one move, or along a leading axis for several."""

    normal: Array
    coin: Array
    log_uniform: Array

    def at(self, index: Array | int) -> "Variates":
        return Variates(*(lax.dynamic_index_in_dim(part, index, keepdims=False) for part in self))

    def stride(self) -> Array:
        """A symmetric step that avoids wasting a proposal near zero (Yang and Rodríguez 2013)."""
        return jnp.where(self.coin < 0.5, -0.95, 0.95) + 0.31 * self.normal

    def accepts(self, log_ratio: Array) -> Array:
        return self.log_uniform < log_ratio


def random_walk(variates: Variates, step: Array, log_ratio: LogRatio) -> Array:
    """The shift taken."""
    shift = step * variates.stride()
    return jnp.where(variates.accepts(log_ratio(shift)), shift, 0)


def random_walks(
    variates: Variates, count: Array, step: Array, log_ratio: LogRatio
) -> tuple[Array, Array]:
    """The total shift after ``count`` steps, and the share of them that were accepted."""

    def walk(k: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        (shift, height, taken), own = state, variates.at(k)
        proposal = shift + step * own.stride()
        reached = log_ratio(proposal)
        accepted = own.accepts(reached - height)
        shift, height = jnp.where(accepted, proposal, shift), jnp.where(accepted, reached, height)
        return shift, height, taken + accepted

    start: tuple[Array, ...] = (jnp.zeros_like(step),) * 3
    shift, _, taken = repeat(count, len(variates.normal), walk, start)
    return shift, taken / count


def first_step() -> Array:
    return jnp.full((), 0.3, float)


def adapt(step: Array, acceptance: Array, rate: Array) -> Array:
    return jnp.minimum(step * jnp.exp(rate * (acceptance - _TARGET_ACCEPTANCE)), 5)


def gamma_move(
    variates: Variates,
    log_value: Array,
    shape: Array,
    surplus: LogRatio,
    reflection: Array | float = 0.0,
) -> Array:
    """Update log x, where x ~ Gamma(shape, 1) but for a factor exp(surplus). Returns the shift.

    The cube root of a gamma variable is nearly normal, with lighter tails (Marsaglia and Tsang
    2000), so a normal proposal for it is nearly always accepted. A ``reflection`` in (0, 1)
    over-relaxes: the proposal tends to the far side of the mode.
    """
    centre = shape - 1 / 3
    width = 3 * jnp.sqrt(centre)

    def log_weight(relative: Array, z: Array) -> Array:
        return centre * (relative - jnp.expm1(relative)) + 0.5 * z**2

    relative = log_value - jnp.log(centre)
    z = width * jnp.expm1(relative / 3)
    proposed_z = jnp.sqrt(1 - reflection**2) * variates.normal - reflection * z
    proposed = 3 * jnp.log1p(proposed_z / width)
    log_ratio = (
        log_weight(proposed, proposed_z) - log_weight(relative, z) + surplus(proposed - relative)
    )
    return jnp.where(variates.accepts(log_ratio), proposed - relative, 0)
