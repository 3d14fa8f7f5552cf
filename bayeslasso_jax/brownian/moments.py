"""The probability of each side, and the mean and variance of the exit time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import zeta

from bayeslasso_jax.brownian.interval import Interval, interval_function
from bayeslasso_jax.brownian.special import is_double, magnitude, mean_decay, side_mass


def side_probabilities(interval: Interval) -> tuple[Array, Array]:
    """P(upper) and P(lower), each to full relative accuracy. A path may escape to infinity."""
    up, down, drift = interval.closed()
    width, rising = up + down, drift >= 0
    ahead, behind = jnp.where(rising, up, down), jnp.where(rising, down, up)
    speed = magnitude(drift)
    open_ahead = jnp.isinf(jnp.where(rising, interval.up, interval.down))
    open_behind = jnp.isinf(jnp.where(rising, interval.down, interval.up))
    against = jnp.exp(-2 * speed * behind) * jnp.where(
        open_ahead, 1, side_mass(ahead / width, speed * width)
    )
    along = jnp.where(
        open_ahead, -jnp.expm1(-2 * speed * behind), side_mass(behind / width, speed * width)
    )
    # The complement of the smaller one has the accurate derivative.
    along, against = (
        jnp.where(against < 0.25, 1 - against, along),
        jnp.where(along < 0.25, 1 - along, against),
    )
    along, against = jnp.where(open_behind, 1, along), jnp.where(open_behind, 0, against)
    return jnp.where(rising, along, against), jnp.where(rising, against, along)


def _unit_mean(speed2: Array, to_exit: Array, to_other: Array) -> Array:
    """E[T | side] = (coth ν − b coth(νb))/ν on the unit interval; ν² = speed2, b = to_other.

    Both branches are arranged so that ``to_exit`` is a factor, and nothing cancels as it vanishes.
    """
    weak = speed2 < 1
    small = jnp.where(weak, speed2, 0)

    # With g(ν²) = ν coth ν the mean is (1 − b²) times a divided difference of g, which Horner's
    # rule gives without subtracting.
    def add_term(sums: tuple[Array, Array], coefficient: Array) -> tuple[tuple[Array, Array], None]:
        value = sums[0] * small + coefficient
        return (value, sums[1] * small * to_other**2 + value), None

    order = np.arange(20 if is_double(speed2) else 10, 0, -1)
    coefficients = jnp.asarray(-2 * zeta(2 * order) / (-(np.pi**2)) ** order, small.dtype)
    (_, difference), _ = lax.scan(add_term, (jnp.zeros_like(to_exit),) * 2, coefficients)

    speed = jnp.sqrt(jnp.where(weak, 1, speed2))
    mirror = (
        jnp.exp(-2 * speed * to_other)
        * mean_decay(2 * speed * to_exit)
        / mean_decay(2 * speed * to_other)
    )
    closed = to_exit * (1 + jnp.exp(-2 * speed) - 2 * mirror) / (speed * (1 - jnp.exp(-2 * speed)))
    return jnp.where(weak, to_exit * (1 + to_other) * difference, closed)


def _given_side(interval: Interval, at_upper: Array) -> tuple[Array, Array]:
    """The mean and variance given the side; infinite for a path that may take for ever."""
    up, down, drift = interval.closed()
    width, distance = up + down, jnp.where(at_upper, up, down)
    unit_mean = functools.partial(
        _unit_mean, to_exit=distance / width, to_other=jnp.where(at_upper, down, up) / width
    )
    # The drift tilts the law by exp(−ν² t/2), so the variance is −2 d(mean)/d(ν²).
    speed2 = (drift * width) ** 2
    mean, slope = jax.jvp(unit_mean, (speed2,), (jnp.ones_like(speed2),))

    endless = jnp.isinf(jnp.where(at_upper, interval.up, interval.down))
    endless |= (drift == 0) & (distance > 0)
    speed = jnp.where(interval.one_sided & (drift != 0), jnp.abs(drift), 1)
    return (
        jnp.where(
            interval.one_sided, jnp.where(endless, jnp.inf, distance / speed), mean * width**2
        ),
        jnp.where(
            interval.one_sided,
            jnp.where(endless, jnp.inf, distance / speed**3),
            -2 * slope * width**4,
        ),
    )


@interval_function
def probabilities(interval: Interval) -> tuple[Array, Array]:
    """P(upper) and P(lower)."""
    return side_probabilities(interval)


@interval_function
def given_side(interval: Interval, at_upper: Array) -> tuple[Array, Array]:
    """The mean and variance of the time, given the side."""
    return _given_side(interval, at_upper)


@interval_function
def overall(interval: Interval) -> tuple[Array, Array]:
    """The mean and variance of the time, by the law of total variance."""
    chances = jnp.stack(side_probabilities(interval))
    means, variances = jax.vmap(_given_side, (None, 0))(interval, jnp.array([True, False]))
    endless = jnp.any(jnp.isinf(means) & (chances > 0), axis=0)
    means, variances = (jnp.where(jnp.isinf(x), 0, x) for x in (means, variances))
    mean = jnp.sum(chances * means, axis=0)
    between = chances[0] * chances[1] * (means[0] - means[1]) ** 2
    variance = jnp.sum(chances * variances, axis=0) + between
    return jnp.where(endless, jnp.inf, mean), jnp.where(endless, jnp.inf, variance)
