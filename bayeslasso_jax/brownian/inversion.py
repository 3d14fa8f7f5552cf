"""Invert the CDF of the exit time given the side, to rounding error.

Everything is on the unit interval at unit volatility: the path starts ``to_exit`` from the barrier
that it leaves by and ``to_other`` = 1 − ``to_exit`` from the other. Given the side, the law depends
on the drift only through its size, ``speed``. The unknown is the square root of the time.

This is the samplers' inner loop. It aims at a small absolute error in the probability and at few
operations; ``series`` has the same sums in logs, for relative accuracy and derivatives.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian.chunks import CHUNK
from bayeslasso_jax.brownian.special import (
    decay_factor,
    is_double,
    rough_log,
    rough_normal_score,
    scaled_tail,
    side_mass,
    sin_pi,
)

MAX_STEPS, _ENOUGH_STEPS = 30, 5


class Side(NamedTuple):
    """One side's law, with what does not depend on the time worked out once."""

    to_exit: Array
    to_other: Array
    speed: Array
    mass: Array  # the probability of this side when the drift points at it
    mirror: Array  # exp(−2 speed to_other), the mass of the mirror image in the other barrier
    after_one: Array  # the mass of all images after the first: ``mass`` − 1, without cancellation
    after_two: Array  # and after the second


class Sums(NamedTuple):
    """A series at one time t. Each field is multiplied by ``Side.mass``."""

    tail: Array  # the CDF, or the survival function in the upper half
    size: Array  # of the terms that were added to make ``tail``: sets its rounding error
    density: Array  # of log t
    slope: Array  # of that density in log t


def make_side(to_exit: Array, to_other: Array, speed: Array) -> Side:
    """The law of the time given an exit through the barrier at distance ``to_exit``."""
    # As to_other → 0 the two images cancel, while the law changes only by O(to_other²).
    floor = float(jnp.finfo(speed.dtype).eps) ** (1 / 3) / (1 + speed)
    to_exit, to_other = jnp.minimum(to_exit, 1 - floor), jnp.maximum(to_other, floor)
    mass, mirror = side_mass(to_other, speed), jnp.exp(-2 * speed * to_other)
    after_one, after_two = -mirror * side_mass(to_exit, speed), mass * jnp.exp(-2 * speed)
    return Side(to_exit, to_other, speed, mass, mirror, after_one, after_two)


def centred_side(speed: Array) -> Side:
    """``make_side`` for a start at the midpoint, where one exponential gives everything."""
    half, mirror = jnp.asarray(0.5, speed.dtype), jnp.exp(-speed)
    mass = 1 / (1 + mirror)
    return Side(half, half, speed, mass, mirror, -mirror * mass, mirror * mirror * mass)


def _image_sums(side: Side, root: Array, late: Array, centred: bool) -> Sums:
    """The small-time series: an inverse Gaussian, less its mirror image unless ``centred``."""
    inverse = 1 / root
    travel = side.speed * root

    def image(reach: Array, weight: Array) -> tuple[Array, ...]:
        """The image's CDF, less its whole mass once the drift has passed it; density; slope."""
        leading = scaled_tail(jnp.abs(reach - travel))
        leading = jnp.where(travel > reach, -leading, leading)
        density = reach * weight * (2 * math.pi) ** -0.5
        slope = 0.5 * density * ((reach - travel) * (reach + travel) - 1)
        return weight * (leading + scaled_tail(reach + travel)), density, slope

    reach = side.to_exit * inverse
    weight = decay_factor(0.5 * (reach - travel) ** 2)
    terms = image(reach, weight)
    passed = (travel > reach).astype(root.dtype)
    to_come = jnp.where(travel > reach, side.after_one, side.mass)
    if not centred:
        reach = (1 + side.to_other) * inverse
        mirrored = image(reach, weight * jnp.exp(-2 * side.to_other * inverse**2))
        terms = tuple(a - b for a, b in zip(terms, mirrored, strict=True))
        passed = jnp.where(travel > reach, 1 - side.mirror, passed)
        to_come = jnp.where(travel > reach, side.after_two, to_come)
    varying, density, slope = terms
    return Sums(jnp.where(late, to_come - varying, passed + varying), weight, density, slope)


def _mode_sums(side: Side, root: Array, late: Array, centred: bool) -> Sums:
    """The large-time series, in the interval's sine modes. Only odd ones count if ``centred``."""
    time = root * root
    drift_rate, mode_rate = 0.5 * (side.speed * root) ** 2, 0.5 * math.pi**2 * time
    decay = decay_factor(mode_rate)
    leading = math.pi * time * jnp.exp(side.speed * side.to_exit - drift_rate - mode_rate)
    # Seeding the recurrences with the leading mode keeps XLA from storing every sine as an array.
    if centred:
        modes = range(1, 17 if is_double(root) else 9, 2)
        sine = previous = leading
        ratio = growth = decay**8
    else:
        modes = range(1, 12 if is_double(root) else 7)
        twice_cosine = 2 * sin_pi(0.5 - side.to_exit)
        sine, previous = (
            leading * sin_pi(jnp.minimum(side.to_exit, side.to_other)),
            jnp.zeros_like(time),
        )
        ratio, growth = decay**3, decay**2
    size = jnp.where(late, 0, side.mass) + sine

    # The survival function is kept as one fraction, since a division costs ten multiplications.
    power = denominator = jnp.ones_like(time)
    numerator = density = slope = jnp.zeros_like(time)
    for k in modes:
        term, rate = k * sine * power, drift_rate + k * k * mode_rate
        numerator, denominator = numerator * rate + term * denominator, denominator * rate
        density, slope = density + term, slope + term * rate
        power, ratio = power * ratio, ratio * growth
        sine, previous = -sine if centred else twice_cosine * sine - previous, sine
    survival = numerator / denominator
    return Sums(jnp.where(late, survival, side.mass - survival), size, density, density - slope)


def _step(side: Side, root: Array, tail: Array, late: Array, centred: bool) -> Array:
    """The change in log t that solves a local model, log tail = a + b tᶜ.

    The model is exact in the early tail (c = −1), the late tail (c = 1) and the power law between
    them next to a barrier (c → 0). Near the solution it converges cubically, like Halley's method.
    """
    eps = float(jnp.finfo(root.dtype).eps)
    # The first image left out is exp(−gap/t) of the first one kept.
    gap = 1.0 if centred else 2 * (1 + side.to_exit)
    early = root * root * -math.log(eps) < gap
    sums = jax.tree.map(
        lambda image, mode: jnp.where(early, image, mode),
        _image_sums(side, root, late, centred),
        _mode_sums(side, root, late, centred),
    )
    target = tail * side.mass
    # XLA stores the result of a division and recomputes the rest for each use, so every sum goes
    # straight into a quotient.
    excess = jnp.maximum(sums.tail / target, eps)
    density = sums.density / target
    miss = -rough_log(excess)
    shortfall = jnp.where(late, -miss, miss)
    newton = shortfall * excess / density
    bend = jnp.maximum(newton * (sums.slope / (density * target)) - miss, -0.9)
    flat = jnp.abs(bend) < 1e-2
    step = newton * jnp.where(flat, 1 - bend * (0.5 - bend / 3), rough_log(1 + bend) / bend)
    limit = 3 * _spread(side)
    step = jnp.where(jnp.abs(step) < limit, step, jnp.where(shortfall > 0, limit, -limit))
    return jnp.where(jnp.abs(excess - 1) * target <= 4 * eps * sums.size, 0, step)


def _spread(side: Side) -> Array:
    """Roughly the standard deviation of log t."""
    return lax.rsqrt(1 + side.speed * side.to_exit)


def _first_guess(side: Side, tail: Array, late: Array) -> Array:
    """Treat (rate t − to_exit)/√t as normal, where rate²/2 is the density's true decay rate."""
    rate = side.speed + math.pi**2 / (side.speed + math.pi)
    shape = rate * side.to_exit
    score = rough_normal_score(tail)
    score = jnp.where(late, score, -score) - 0.5 * lax.rsqrt(shape + 1)
    spread = jnp.abs(score) + jnp.sqrt(score * score + 4 * shape)
    root = jnp.where(score > 0, spread / (2 * rate), 2 * side.to_exit / spread)
    # Without drift or a second barrier the path is slower, and has survival ≤ 0.8 to_exit/√t.
    return jnp.where(late, jnp.minimum(root, 0.8 * side.to_exit / tail), root)


def _tolerance(side: Side, dtype: jnp.dtype) -> Array:
    """A step of this size leaves an error of a fraction of its cube."""
    eps = float(jnp.finfo(dtype).eps)
    return jnp.maximum(2 * eps ** (1 / 3) * _spread(side), 8 * eps)


def _refine(side: Side, guess: Array, tail: Array, late: Array, centred: bool | Array) -> Array:
    """Step from the guess until every element has converged. One that never does is NaN."""
    tolerance = _tolerance(side, tail.dtype)

    def iterate(root: Array, step: Array, centred: bool, wanted: bool | Array) -> tuple[Array, ...]:
        def unfinished(state: tuple[Array, Array, Array]) -> Array:
            _, step, count = state
            return wanted & (count < MAX_STEPS) & jnp.any(jnp.abs(step) > tolerance)

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            root, step, count = state
            root = root * jnp.exp(0.5 * step)
            return root, _step(side, root, tail, late, centred), count + 1

        return lax.while_loop(unfinished, advance, (root, step, jnp.int32(0)))[:2]

    # Each pass first applies the step before it, so start one step short of the guess.
    root, step = guess * math.exp(-0.5), jnp.ones_like(tail)
    if isinstance(centred, bool):
        root, step = iterate(root, step, centred, True)
    else:
        # Two loops of which one is empty, because under vmap a cond would run both in full.
        root, step = iterate(root, step, True, centred)
        root, step = iterate(root, step, False, ~centred)
    return jnp.where(jnp.abs(step) <= tolerance, root * jnp.exp(0.5 * step), jnp.nan)


def _single_precision_guess(side: Side, tail: Array, late: Array, centred: bool | Array) -> Array:
    """The solution in float32, from which one step in float64 is enough rather than three."""
    rough_side, rough_tail = jax.tree.map(lambda x: x.astype(jnp.float32), (side, tail))
    guess = _first_guess(rough_side, rough_tail, late)
    root = _refine(rough_side, guess, rough_tail, late, centred).astype(tail.dtype)
    # Under a very strong drift the whole law is narrower than the rounding error of float32.
    found = (root > 1e-15) & (root < 10) & (side.speed < 1e6)
    return lax.cond(
        jnp.all(found), lambda: root, lambda: jnp.where(found, root, _first_guess(side, tail, late))
    )


def invert(side: Side, below: Array, above: Array, centred: bool | Array) -> Array:
    """√t with P(T ≤ t) = ``below`` and P(T > t) = ``above``; NaN if it is not found.

    Args:
        side: the law, from ``make_side``.
        below: probabilities in (0, 1), of the result's shape.
        above: their complements, given apart so that neither tail loses digits.
        centred: whether every start is the midpoint, where the series are half as long.
    """
    late, tail = above < below, jnp.minimum(below, above)
    # Two precisions take longer to compile and launch more kernels, which only pays in bulk.
    if is_double(tail) and tail.size >= CHUNK:
        guess = _single_precision_guess(side, tail, late, centred)
    else:
        guess = _first_guess(side, tail, late)
    return _refine(side, guess, tail, late, centred)


def invert_centred_in_steps(side: Side, below: Array, above: Array) -> Array:
    """``invert`` from the midpoint, with no test for the end, for which a GPU would wait."""
    late, tail = above < below, jnp.minimum(below, above)

    def advance(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        step = _step(side, state[0], tail, late, True)
        return state[0] * jnp.exp(0.5 * step), step

    root, step = lax.fori_loop(0, _ENOUGH_STEPS, advance, (_first_guess(side, tail, late), tail))
    return jnp.where(jnp.abs(step) <= _tolerance(side, tail.dtype), root, jnp.nan)


def open_uniform(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
    """Uniforms on a grid that is symmetric about ½ and leaves out 0 and 1."""
    return jax.random.uniform(key, shape, dtype) + 0.5 * float(jnp.finfo(dtype).eps)
