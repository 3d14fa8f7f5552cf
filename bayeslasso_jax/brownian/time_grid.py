"""A grid in time that is geometric at first, even later, and geometric again as barriers meet."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.brownian.special import mean_decay, mean_growth

_EVEN_PART = 8.0
"""The grid turns from geometric to even at its end over this."""


class Grid(NamedTuple):
    """At position p, z = scale × softplus(first + step p) and t = (1 − e^(−closing z))/closing."""

    scale: Array
    first: Array
    step: Array
    closing: Array  # 1 over the time at which the barriers would meet; 0 if they would not
    end: Array

    def time(self, position: Array) -> Array:
        stretched = self.scale * jax.nn.softplus(self.first + self.step * position)
        return stretched * mean_decay(self.closing * stretched)

    def spacing(self, position: Array) -> Array:
        """The derivative of ``time``."""
        position = jnp.broadcast_to(position, jnp.broadcast_shapes(position.shape, self.end.shape))
        return jax.jvp(self.time, (position,), (jnp.ones_like(position),))[1]

    def position(self, time: Array) -> Array:
        """The inverse of ``time``, up to the end."""
        stretched = time * mean_growth(self.closing * time)
        return (jnp.log(jnp.expm1(stretched / self.scale)) - self.first) / self.step


def spanning(first: Array, end: Array, closing: Array, size: int) -> Grid:
    """The grid whose positions 0 to ``size`` − 1 run from about ``first`` to ``end``."""
    scale = end * mean_growth(closing * end) / _EVEN_PART
    lowest = jnp.log(first / scale)
    step = (math.log(math.expm1(_EVEN_PART)) - lowest) / (size - 1)
    return Grid(scale, lowest, step, closing, end)
