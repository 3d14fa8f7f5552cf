"""One side's law on the unit interval, in logs, with accurate derivatives.

The path has unit volatility and starts a = ``to_exit`` from the barrier that it leaves by and
``to_other`` = 1 − a from the other; both are passed so that neither loses digits. Without drift the
joint density of the time and this side has a series of images and a series of sine modes,

    f(t) = Σₖ (a + 2k) exp(−(a + 2k)²/2t) / √(2πt³) = π Σₖ k sin(kπa) exp(−k²π²t/2),

and a drift towards the barrier multiplies it by exp(drift a − drift² t/2). Each series is
evaluated at a harmless time where the other is used, so that no NaN reaches a gradient.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian.special import (
    decay_factor,
    magnitude,
    mean_decay,
    one_minus,
    scaled_tail,
    side_mass,
    sin_pi,
)

# At this time five images and five modes both leave out less than 1e-17.
SWITCH = 0.25
TERMS = 5
DECAY_RATE = math.pi**2 / 2
"""Of the slowest mode, and so of the driftless density at large times."""


def log_side_probability(to_exit: Array, to_other: Array, drift: Array) -> Array:
    """The log-probability of leaving by this side, for a ``drift`` that is positive towards it."""
    return jnp.log(side_mass(to_other, magnitude(drift))) + jnp.where(
        drift >= 0, 0, 2 * drift * to_exit
    )


def _modes(
    time: Array, to_exit: Array, to_other: Array, drift: Array | float, integrate: bool
) -> Array:
    """The large-time series, or its integral from ``time`` on, without the leading exponential."""
    decay = decay_factor(0.5 * math.pi**2 * time)
    twice_cosine = 2 * sin_pi(0.5 - to_exit)
    harmonic, previous, total = (
        jnp.ones_like(to_exit),
        jnp.zeros_like(to_exit),
        jnp.zeros_like(time),
    )
    for k in range(1, TERMS + 1):
        term = k * harmonic * decay ** (k * k - 1)
        total += 2 * term / (drift**2 + (k * math.pi) ** 2) if integrate else term
        harmonic, previous = twice_cosine * harmonic - previous, harmonic
    sine = sin_pi(jnp.where(to_exit < to_other, to_exit, to_other))
    return math.pi * sine * total


def _log_modes(
    time: Array, to_exit: Array, to_other: Array, drift: Array, integrate: bool
) -> Array:
    """The log of the large-time series, or of its integral from ``time`` to infinity."""
    total = _modes(time, to_exit, to_other, drift, integrate)
    return jnp.log(total) + drift * to_exit - 0.5 * (drift**2 + math.pi**2) * time


def _log_image_density(time: Array, to_exit: Array, to_other: Array, drift: Array) -> Array:
    """The small-time series, with images paired so that nothing cancels next to a barrier."""
    close = to_exit < to_other
    offset = jnp.where(close, to_exit, to_other)
    pairs = jnp.zeros_like(time)
    for odd in (1, 3):
        centre = jnp.where(close, odd + 1, odd).astype(time.dtype)
        split = 2 * centre * offset / time
        pair = 2 * centre**2 / time * mean_decay(split) - 1 - jnp.exp(-split)
        # ((centre − offset)² − to_exit²)/2, factorised to be exactly 0 for the leading pair.
        lag = 0.5 * jnp.where(
            close, centre * (centre - 2 * to_exit), (odd - 1) * (odd - 1 + 2 * to_exit)
        )
        pairs += pair * jnp.exp(-lag / time)
    total = offset * jnp.where(close, 1 - pairs, pairs)
    exponent = -0.5 * (to_exit - drift * time) ** 2 / time
    return jnp.log(total / math.sqrt(2 * math.pi)) - 1.5 * jnp.log(time) + exponent


def log_density(time: Array, to_exit: Array, to_other: Array, drift: Array) -> Array:
    """The joint log-density of leaving by this side at a positive, finite ``time``."""
    early = time < SWITCH
    return jnp.where(
        early,
        _log_image_density(jnp.where(early, time, SWITCH), to_exit, to_other, drift),
        _log_modes(jnp.where(early, SWITCH, time), to_exit, to_other, drift, integrate=False),
    )


def _images(time: Array, to_exit: Array, to_other: Array) -> Array:
    """Σₖ (a + 2k) exp(−2k(k + a)/t) from two exponentials, paired so that nothing cancels."""
    close = to_exit < to_other
    offset, rate = jnp.where(close, to_exit, to_other), 2 / time
    near, far = decay_factor(rate * offset), decay_factor(rate * (1 - offset))
    loss = one_minus(near, rate * offset)
    square, both = near * near, near * far
    first = offset * (1 + square) - 2 * loss * (1 + near)
    second = offset * (1 + square * square) - 4 * loss * (1 + near) * (1 + square)
    mirrored = 3 * loss * (1 + near + square) - offset * (1 + near * square)
    return jnp.where(
        close,
        offset + far * (first + far * both * both * second),
        loss - offset * (1 + near) + both * far * mirrored,
    )


def _density_factor(time: Array, to_exit: Array, to_other: Array) -> Array:
    early = time < SWITCH
    long = jnp.where(early, SWITCH, time)
    modes = _modes(long, to_exit, to_other, 0.0, integrate=False)
    images = _images(jnp.where(early, time, SWITCH), to_exit, to_other)
    return jnp.where(early, images, long * jnp.sqrt(2 * math.pi * long) * modes)


@jax.custom_jvp
def density_factor(time: Array, to_exit: Array, to_other: Array) -> Array:
    """√(2πt³) f(t) over exp(−a²/2t) before ``SWITCH``, and over exp(−π²t/2) from then on.

    This is the driftless density for use at quadrature nodes, where a logarithm would cost more
    than all the rest.
    """
    return _density_factor(time, to_exit, to_other)


@density_factor.defjvp
def _density_factor_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    # Two forward passes fuse into two kernels, where reverse mode would store dozens of arrays.
    time, to_exit, to_other = primals
    ones = jnp.ones_like(to_exit)
    value, by_time = jax.jvp(
        lambda t: _density_factor(t, to_exit, to_other), (time,), (jnp.ones_like(time),)
    )
    _, by_start = jax.jvp(
        functools.partial(_density_factor, time), (to_exit, to_other), (ones, -ones)
    )
    return value, by_time * tangents[0] + by_start * tangents[1]


def _log_image_tail(
    time: Array, to_exit: Array, to_other: Array, speed: Array, late: Array
) -> Array:
    """The log of the small-time series integrated up to ``time``, or from it if ``late``."""
    order = np.arange(TERMS)
    root = jnp.sqrt(time)[..., None]
    beyond = (
        2 * (order // 2).astype(time.dtype)
        + 2 * (order % 2).astype(time.dtype) * to_other[..., None]
    )
    reach, travel = (to_exit[..., None] + beyond) / root, speed[..., None] * root
    passed = travel > reach
    leading = scaled_tail(jnp.where(passed, travel - reach, reach - travel))
    weight = jnp.exp(-beyond * (0.5 * beyond + to_exit[..., None]) / time[..., None])
    images = weight * (jnp.where(passed, -leading, leading) + scaled_tail(reach + travel))
    varying = jnp.sum(jnp.where(order % 2 == 0, images, -images), axis=-1)

    # The images that the drift has not passed yet count in full, and sum as a geometric series.
    exponent = -0.5 * (to_exit - speed * time) ** 2 / time
    count = jnp.sum(passed, axis=-1)
    odd, needed = count % 2 == 1, late & (count < TERMS)
    skipped = 2 * (count // 2).astype(time.dtype) + jnp.where(odd, 2 * to_other, 0)
    to_come = side_mass(jnp.where(odd, to_exit, to_other), speed) * jnp.exp(
        jnp.where(needed, -speed * skipped - exponent, -jnp.inf)
    )
    total = jnp.where(late, jnp.where(odd, -to_come, to_come) - varying, varying)
    # Rounding can reach zero only so far out that the exponent is all that matters.
    return exponent + jnp.log(jnp.where(total > 0, total, jnp.finfo(time.dtype).eps))


def log_tails(time: Array, to_exit: Array, to_other: Array, speed: Array) -> tuple[Array, Array]:
    """The log CDF and log survival function given this side, at a drift of size ``speed``."""
    early = time < SWITCH
    short = jnp.where(early, time, SWITCH)
    late = ~early | (speed * short > to_exit) | (4 * to_exit**2 < short)

    # Next to a barrier the images cancel, but the tail is the distance times a function that is
    # even in it. So take that function from a distance at which both errors are eps^(2/3).
    margin = float(jnp.finfo(time.dtype).eps) ** (1 / 3)
    least_to_exit = lax.stop_gradient(jnp.where(late, 2 * margin * jnp.sqrt(short), 0))
    least_to_other = lax.stop_gradient(2 * margin / (speed + 1 / short))
    move_to_exit, move_to_other = to_exit < least_to_exit, to_other < least_to_other
    moved_to_exit = jnp.where(
        move_to_exit, least_to_exit, jnp.where(move_to_other, 1 - least_to_other, to_exit)
    )
    moved_to_other = jnp.where(
        move_to_other, least_to_other, jnp.where(move_to_exit, 1 - least_to_exit, to_other)
    )
    shrink = jnp.where(move_to_exit, to_exit, jnp.where(move_to_other, to_other, 1)) / jnp.where(
        move_to_exit, least_to_exit, jnp.where(move_to_other, least_to_other, 1)
    )
    shift = jnp.where(
        move_to_exit,
        to_exit - least_to_exit,
        jnp.where(move_to_other, least_to_other - to_other, 0),
    )
    images = _log_image_tail(short, moved_to_exit, moved_to_other, speed, late)
    images += jnp.log(shrink) + speed * shift

    modes = _log_modes(jnp.where(early, SWITCH, time), to_exit, to_other, speed, integrate=True)
    tail = jnp.where(early, images, modes) - jnp.log(side_mass(to_other, speed))
    rest = jnp.log1p(-jnp.exp(tail))
    return jnp.where(late, rest, tail), jnp.where(late, tail, rest)
