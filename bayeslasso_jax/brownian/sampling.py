"""Exact draws of the exit time and side."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian.chunks import in_chunks
from bayeslasso_jax.brownian.interval import Interval, Parameters, standardise
from bayeslasso_jax.brownian.inversion import invert, make_side, open_uniform
from bayeslasso_jax.brownian.law import follow_quantile
from bayeslasso_jax.brownian.moments import side_probabilities
from bayeslasso_jax.brownian.passage import draw_passage_time


class ExitSample(NamedTuple):
    """Draws of an exit. A path that never arrives has infinite time and the infinite side.

    Attributes:
        time: of the exit.
        at_upper: whether the path left by the upper barrier.
    """

    time: Array
    at_upper: Array


def _two_sided_time(interval: Interval, at_upper: Array, below: Array, above: Array) -> Array:
    """The time at which the CDF given the side is ``below``."""
    usable = ~interval.one_sided & (interval.up > 0) & (interval.down > 0)
    up, down, drift = (jnp.where(usable, field, 1) for field in interval)
    width = up + down
    speed = jnp.abs(drift) * width
    side = jax.tree.map(
        functools.partial(jnp.where, at_upper),
        make_side(up / width, down / width, speed),
        make_side(down / width, up / width, speed),
    )
    root = invert(side._replace(speed=speed), below, above, centred=jnp.all(up == down))
    return jnp.where(usable, (root * width) ** 2, 0)


def _draw(uniform: Array, interval: Interval) -> ExitSample:
    """Random bits are dear, so one uniform picks the side, and its place in that share the time."""
    chance, _ = side_probabilities(interval)
    at_upper = uniform < chance
    first, last = jnp.where(at_upper, 0, chance), jnp.where(at_upper, chance, 1)
    least = 0.25 * float(jnp.finfo(uniform.dtype).eps)
    below = jnp.maximum(uniform - first, least) / (last - first)
    above = (last - uniform) / (last - first)
    return ExitSample(_two_sided_time(interval, at_upper, below, above), at_upper)


def _one_sided_time(key: Array, interval: Interval, at_upper: Array) -> Array:
    """A path that does arrive against the drift looks like one with the drift reversed."""
    distance = jnp.where(at_upper, interval.up, interval.down)
    time = draw_passage_time(key, distance, jnp.abs(interval.drift))
    return jnp.where(jnp.isinf(distance), jnp.inf, jnp.where(distance > 0, time, 0))


@functools.partial(jax.jit, static_argnames="shape")
def sample(key: Array, parameters: Parameters, shape: tuple[int, ...]) -> ExitSample:
    """Draws of the full ``shape``, to which the parameters broadcast."""
    interval, valid = standardise(parameters)
    fixed = lax.stop_gradient(interval)
    uniform_key, passage_key = jax.random.split(key)
    time, at_upper = in_chunks(_draw, open_uniform(uniform_key, shape, fixed.drift.dtype), fixed)
    time = lax.cond(
        jnp.any(fixed.one_sided),
        lambda: jnp.where(fixed.one_sided, _one_sided_time(passage_key, fixed, at_upper), time),
        lambda: time,
    )
    time = follow_quantile(interval, jnp.zeros((), time.dtype), time)
    return ExitSample(jnp.where(valid, time, jnp.nan), at_upper & valid)
