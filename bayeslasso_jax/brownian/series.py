"""One side's law on the unit interval, in logs, with accurate derivatives.

The path has unit volatility and starts ``near`` from the barrier that it leaves by and ``far`` =
1 − ``near`` from the other; both are passed so that neither loses digits. Without drift the joint
density of the time and this side has a series of images and a series of sine modes,

    f(t) = Σₖ (near + 2k) exp(−(near + 2k)²/2t) / √(2πt³) = π Σₖ k sin(kπ near) exp(−k²π²t/2),

and a drift towards the barrier multiplies it by exp(drift near − drift² t/2). Each series is
evaluated at a harmless time where the other is used, so that no NaN reaches a gradient.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian.special import (
    decay_factor,
    magnitude,
    mean_decay,
    scaled_tail,
    side_mass,
    sin_pi,
)

# At this time five images and five modes both leave out less than 1e-17.
SWITCH = 0.25
TERMS = 5


def log_side_probability(near: Array, far: Array, drift: Array) -> Array:
    """The log-probability of leaving by this side, for a ``drift`` that is positive towards it."""
    return jnp.log(side_mass(far, magnitude(drift))) + jnp.where(drift >= 0, 0, 2 * drift * near)


def _log_modes(time: Array, near: Array, far: Array, drift: Array, integrate: bool) -> Array:
    """The log of the large-time series, or of its integral from ``time`` to infinity."""
    decay = decay_factor(0.5 * math.pi**2 * time)
    twice_cosine = 2 * sin_pi(0.5 - near)
    harmonic, previous, total = jnp.ones_like(near), jnp.zeros_like(near), jnp.zeros_like(time)
    for k in range(1, TERMS + 1):
        term = k * harmonic * decay ** (k * k - 1)
        total += 2 * term / (drift**2 + (k * math.pi) ** 2) if integrate else term
        harmonic, previous = twice_cosine * harmonic - previous, harmonic
    sine = sin_pi(jnp.where(near < far, near, far))
    return jnp.log(math.pi * sine * total) + drift * near - 0.5 * (drift**2 + math.pi**2) * time


def _log_image_density(time: Array, near: Array, far: Array, drift: Array) -> Array:
    """The small-time series, with images paired so that nothing cancels next to a barrier."""
    close = near < far
    offset = jnp.where(close, near, far)
    pairs = jnp.zeros_like(time)
    for odd in (1, 3):
        centre = jnp.where(close, odd + 1, odd).astype(time.dtype)
        split = 2 * centre * offset / time
        pair = 2 * centre**2 / time * mean_decay(split) - 1 - jnp.exp(-split)
        # ((centre − offset)² − near²)/2, factorised to be exactly 0 for the leading pair.
        lag = 0.5 * jnp.where(close, centre * (centre - 2 * near), (odd - 1) * (odd - 1 + 2 * near))
        pairs += pair * jnp.exp(-lag / time)
    total = offset * jnp.where(close, 1 - pairs, pairs)
    exponent = -0.5 * (near - drift * time) ** 2 / time
    return jnp.log(total / math.sqrt(2 * math.pi)) - 1.5 * jnp.log(time) + exponent


def log_density(time: Array, near: Array, far: Array, drift: Array) -> Array:
    """The joint log-density of leaving by this side at a positive, finite ``time``."""
    early = time < SWITCH
    return jnp.where(
        early,
        _log_image_density(jnp.where(early, time, SWITCH), near, far, drift),
        _log_modes(jnp.where(early, SWITCH, time), near, far, drift, integrate=False),
    )


def _log_image_tail(time: Array, near: Array, far: Array, pull: Array, late: Array) -> Array:
    """The log of the small-time series integrated up to ``time``, or from it if ``late``."""
    order = np.arange(TERMS)
    root = jnp.sqrt(time)[..., None]
    beyond = (
        2 * (order // 2).astype(time.dtype) + 2 * (order % 2).astype(time.dtype) * far[..., None]
    )
    reach, travel = (near[..., None] + beyond) / root, pull[..., None] * root
    passed = travel > reach
    leading = scaled_tail(jnp.where(passed, travel - reach, reach - travel))
    weight = jnp.exp(-beyond * (0.5 * beyond + near[..., None]) / time[..., None])
    images = weight * (jnp.where(passed, -leading, leading) + scaled_tail(reach + travel))
    varying = jnp.sum(jnp.where(order % 2 == 0, images, -images), axis=-1)

    # The images that the drift has not passed yet count in full, and sum as a geometric series.
    exponent = -0.5 * (near - pull * time) ** 2 / time
    count = jnp.sum(passed, axis=-1)
    odd, needed = count % 2 == 1, late & (count < TERMS)
    skipped = 2 * (count // 2).astype(time.dtype) + jnp.where(odd, 2 * far, 0)
    to_come = side_mass(jnp.where(odd, near, far), pull) * jnp.exp(
        jnp.where(needed, -pull * skipped - exponent, -jnp.inf)
    )
    total = jnp.where(late, jnp.where(odd, -to_come, to_come) - varying, varying)
    # Rounding can reach zero only so far out that the exponent is all that matters.
    return exponent + jnp.log(jnp.where(total > 0, total, jnp.finfo(time.dtype).eps))


def log_tails(time: Array, near: Array, far: Array, pull: Array) -> tuple[Array, Array]:
    """The log CDF and log survival function given this side, at a drift of size ``pull``."""
    early = time < SWITCH
    short = jnp.where(early, time, SWITCH)
    late = ~early | (pull * short > near) | (4 * near**2 < short)

    # Next to a barrier the images cancel, but the tail is the distance times a function that is
    # even in it. So take that function from a distance at which both errors are eps^(2/3).
    margin = float(jnp.finfo(time.dtype).eps) ** (1 / 3)
    least_near = lax.stop_gradient(jnp.where(late, 2 * margin * jnp.sqrt(short), 0))
    least_far = lax.stop_gradient(2 * margin / (pull + 1 / short))
    move_near, move_far = near < least_near, far < least_far
    moved_near = jnp.where(move_near, least_near, jnp.where(move_far, 1 - least_far, near))
    moved_far = jnp.where(move_far, least_far, jnp.where(move_near, 1 - least_near, far))
    shrink = jnp.where(move_near, near, jnp.where(move_far, far, 1)) / jnp.where(
        move_near, least_near, jnp.where(move_far, least_far, 1)
    )
    shift = jnp.where(move_near, near - least_near, jnp.where(move_far, least_far - far, 0))
    images = _log_image_tail(short, moved_near, moved_far, pull, late)
    images += jnp.log(shrink) + pull * shift

    modes = _log_modes(jnp.where(early, SWITCH, time), near, far, pull, integrate=True)
    tail = jnp.where(early, images, modes) - jnp.log(side_mass(far, pull))
    rest = jnp.log1p(-jnp.exp(tail))
    return jnp.where(late, rest, tail), jnp.where(late, tail, rest)
