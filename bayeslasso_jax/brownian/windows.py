"""Where the decision time's density is large enough to matter, and how finely it must be sampled.

Everything is on the unit interval at unit volatility. With a normal drift of mean v and variance
s², the joint density of the time and a side at distance a is a slowly varying factor times

    exp(−(a − vt)²/2t(1 + s²t) − π²t/2).

That exponent alone places the quadrature's nodes, so nothing here is differentiated.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.brownian.series import DECAY_RATE

START_NODES = 12
"""In a panel of starts. They integrate a fall of e⁻²⁰, or a bell over six sd, to about 1e-8."""
TIME_NODES = 6
"""In a panel of log t, for a fall of e⁻⁵ or 1.8 sd. Most trials need just one such panel."""
DEPTH = 20.0
"""The integrand is left out where its log is this far below its peak."""


class Side(NamedTuple):
    """One barrier, as seen from a start that is uniform over a range."""

    to_exit: Array  # from the near end of the range
    to_other: Array  # from its far end to the other barrier
    start_range: Array
    drift: Array  # the mean, positive towards this barrier
    variance: Array  # of the drift


def spread(side: Side, time: Array) -> Array:
    """The variance of a free path's displacement."""
    return time * (1 + side.variance * time)


def likeliest_start(side: Side, time: Array) -> Array:
    """The start from which a free path best reaches the barrier, measured along the range."""
    return jnp.clip(side.drift * time - side.to_exit, 0, side.start_range)


def _shortfall(side: Side, time: Array) -> Array:
    """The first term of the exponent at the likeliest start, negated. It has one minimum."""
    gap = side.to_exit + likeliest_start(side, time) - side.drift * time
    return gap * (gap / (2 * spread(side, time)))


def arrival_rate(distance: Array, drift: Array, variance: Any, level: Any) -> Array:
    """1/t for the first t at which (distance − drift t)²/2t(1 + variance t) falls to ``level``."""
    discriminant = jnp.maximum(level + 2 * distance * (drift + distance * variance), 0)
    return (distance * drift + level + jnp.sqrt(level) * jnp.sqrt(discriminant)) / distance**2


def times(side: Side, earliest: Array, latest: Array) -> tuple[Array, Array, Array]:
    """The part of [earliest, latest] that matters, and the number of panels that it needs."""
    near, _, start_range, drift, variance = side
    limits = jnp.finfo(near.dtype)
    peak = jnp.clip(near / jnp.sqrt(drift**2 + 2 * DECAY_RATE), earliest, latest)
    at_peak = _shortfall(side, peak)

    # Each term of the exponent gives a bound when the other is replaced by its least value.
    level = at_peak + DECAY_RATE * (peak - earliest) + DEPTH
    first = 1 / arrival_rate(near, drift, variance, level)
    last = peak + (at_peak + DEPTH) / DECAY_RATE
    turning = near / jnp.maximum(jnp.maximum(drift, -drift - 2 * near * variance), limits.tiny)
    least = _shortfall(side, jnp.clip(turning, peak, jnp.minimum(last, latest)))
    last = peak + (jnp.maximum(at_peak - least, 0) + DEPTH) / DECAY_RATE
    farthest = near + jnp.where(drift > 0, start_range, 0)
    growth = drift**2 - 2 * (at_peak + DEPTH) * variance
    overshoot = arrival_rate(farthest, drift, variance, at_peak + DEPTH) * farthest**2 / growth
    last = jnp.where(growth > 0, jnp.minimum(last, overshoot), last)

    # Rounding must not close the window, however steep the density is.
    first = jnp.maximum(jnp.minimum(first, peak * (1 - 4 * limits.eps)), earliest)
    last = jnp.minimum(jnp.maximum(last, peak * (1 + 4 * limits.eps)), latest)

    fall = sum(
        jnp.abs(_shortfall(side, end) - at_peak + DECAY_RATE * (end - peak))
        for end in (first, last)
    )
    curvature = near**2 / (2 * peak) + (drift**2 / 2 + DECAY_RATE) * peak
    curvature = jnp.maximum(curvature, drift * farthest)
    bends = jnp.log(last / first) * jnp.sqrt(3 + curvature) / 1.8
    return first, last, jnp.ceil(jnp.maximum(bends, jnp.clip(fall / 5, 1, 20)))


def starts(side: Side, time: Array) -> tuple[Array, Array]:
    """The part of the range of starts that matters at this time, as shares of it."""
    best = likeliest_start(side, time)
    gap, room = jnp.abs(side.to_exit + best - side.drift * time), 2 * DEPTH * spread(side, time)
    reach = room / (jnp.sqrt(gap**2 + room) + gap)
    length = jnp.maximum(side.start_range, jnp.finfo(time.dtype).tiny)
    return jnp.maximum((best - reach) / length, 0), jnp.minimum((best + reach) / length, 1)


def start_panels(side: Side) -> Array:
    """More than one only if the drift is strong enough to single out a start inside the range."""
    speed = jnp.maximum(side.drift + 2 * jnp.sqrt(side.variance), 0)
    return jnp.maximum(jnp.ceil(jnp.sqrt(speed * side.start_range / 5)), 1)
