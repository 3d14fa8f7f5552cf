"""One-dimensional Metropolis–Hastings moves: exact, branch-free, fed with random numbers."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

LogRatio = Callable[[Array], Array]
"""The change in the log-density for a given shift from the current point."""

_TARGET_ACCEPTANCE = 0.3


class Dice(NamedTuple):
    """The random numbers for one move."""

    normal: Array
    coin: Array
    log_uniform: Array

    def stride(self) -> Array:
        """A symmetric step that avoids wasting a proposal near zero (Yang and Rodríguez 2013)."""
        return jnp.where(self.coin < 0.5, -0.95, 0.95) + 0.31 * self.normal

    def accepts(self, log_ratio: Array) -> Array:
        return self.log_uniform < log_ratio


def random_walk(dice: Dice, step: Array, log_ratio: LogRatio) -> tuple[Array, Array]:
    """The shift taken, and whether the proposal was accepted."""
    shift = step * dice.stride()
    accepted = dice.accepts(log_ratio(shift))
    return jnp.where(accepted, shift, 0), accepted


def adapt(step: Array, acceptance: Array, rate: Array) -> Array:
    return jnp.minimum(step * jnp.exp(rate * (acceptance - _TARGET_ACCEPTANCE)), 5)


def gamma_move(
    dice: Dice, log_value: Array, shape: Array, surplus: LogRatio, reflection: Array | float = 0.0
) -> Array:
    """Update log x, where x ~ Gamma(shape, 1) but for a factor exp(surplus). Returns the shift.

    The cube root of a gamma variable is nearly normal, with lighter tails (Marsaglia and Tsang
    2000), so a normal proposal for it is nearly always accepted. A ``reflection`` in (0, 1)
    over-relaxes: the proposal tends to the far side of the mode.
    """
    centre = shape - 1 / 3
    width = 3 * jnp.sqrt(centre)

    def log_weight(level: Array, z: Array) -> Array:
        return centre * (level - jnp.expm1(level)) + 0.5 * z**2

    level = log_value - jnp.log(centre)
    z = width * jnp.expm1(level / 3)
    proposed_z = jnp.sqrt(1 - reflection**2) * dice.normal - reflection * z
    proposed = 3 * jnp.log1p(proposed_z / width)
    log_ratio = log_weight(proposed, proposed_z) - log_weight(level, z) + surplus(proposed - level)
    return jnp.where(dice.accepts(log_ratio), proposed - level, 0)
