"""One step of many paths between barriers, split into sub-steps where the interval is narrow."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian import schemes
from bayeslasso_jax.brownian.interval import Parameters
from bayeslasso_jax.brownian.origin import is_coarse
from bayeslasso_jax.brownian.passage import draw_passage_time
from bayeslasso_jax.brownian.process import barriers, coefficients

MAX_SUB_STEPS = 4096
_REACH = 0.25
"""The share of the width that a sub-step may cover. It then seldom touches both barriers."""
_FINEST = 2**-10
"""The share of a step to which a jump in a barrier is located."""


class Walk(NamedTuple):
    """Each path's state. Once it has left, the fields describe the step in which it did."""

    displacement: Array  # from the start; NaN if the path failed
    remainder: Array  # what rounding has taken from the displacement
    inside: Array
    coarse: Array  # whether it failed because positions were rounded too coarsely
    at_upper: Array
    began: Array  # the time at the start of the step
    length: Array  # of the step
    before: Array  # the distance from the barrier then, in standard deviations of the step
    after: Array  # and at its end

    def failing(self, where: Array) -> "Walk":
        displacement = jnp.where(where, jnp.nan, self.displacement)
        return self._replace(displacement=displacement, inside=self.inside & ~where)


def is_lost(process: Parameters, walk: Walk, time: Array, dt: Array, horizon: Array) -> Array:
    """Whether a path's position, once rounded, no longer tells how far away its barrier is.

    The present distance and the initial one must both be lost, since every path comes close to
    the barrier that it leaves by. Without barriers, the spread at the horizon stands in.
    """

    def distance(displacement: Array, time: Array) -> Array:
        lower, upper = barriers(process, time)
        volatility = jnp.abs(coefficients(process, displacement, time)[1])
        nearest = jnp.minimum(upper - displacement, displacement - lower)
        nearest = jnp.where(jnp.isinf(nearest), volatility * jnp.sqrt(horizon), nearest)
        return jnp.clip(nearest, volatility * jnp.sqrt(dt), upper - lower)

    initial = distance(jnp.zeros_like(walk.displacement), jnp.zeros_like(time))
    larger = jnp.maximum(initial, distance(walk.displacement, time))
    return is_coarse(process.start + walk.displacement, larger)


def take_step(
    key: Array, process: Parameters, walk: Walk, began: Array, length: Array, bridge: bool
) -> Walk:
    """One step, and the test of whether the path touched a barrier during it."""
    old = walk.displacement
    normal_key, uniform_key = jax.random.split(key)
    # Functions of the time are held at their values halfway, which errs only at second order.
    time = began + length / 2 if bridge else began
    scheme = schemes.second_order if bridge else schemes.euler
    normal = jax.random.normal(normal_key, old.shape, old.dtype)
    move, spread = scheme(process, old, time, length, normal)
    # Kahan's summation, so that many small moves are not rounded away.
    move += walk.remainder
    new = old + move
    remainder = move - (new - old)

    def gap(barrier: Array, place: Array, outward: int) -> Array:
        unit = spread
        if bridge:
            unit = schemes.mean_spread(process, place, barrier, time, length, spread)
        # The floor keeps the distances finite, and their ratio right, where the noise vanishes.
        floor = float(jnp.finfo(old.dtype).tiny) ** 0.25
        return outward * (barrier - place) / jnp.maximum(unit, floor)

    lower, upper = zip(barriers(process, began), barriers(process, began + length), strict=True)
    up = gap(upper[0], old, 1), gap(upper[1], new, 1)
    down = gap(lower[0], old, -1), gap(lower[1], new, -1)
    left, at_upper = (up[1] <= 0) | (down[1] <= 0), up[1] < down[1]
    if bridge:
        # A Brownian bridge touches a straight line with probability exp(−2 before × after).
        top, bottom = (jnp.exp(-2 * a * jnp.maximum(b, 0)) for a, b in (up, down))
        either = top + bottom - top * bottom
        uniform = jax.random.uniform(uniform_key, old.shape, old.dtype)
        left |= uniform + float(jnp.finfo(old.dtype).eps) / 2 < either
        at_upper = uniform * (top + bottom) < either * top

    before, after = (jnp.where(at_upper, a, b) for a, b in zip(up, down, strict=True))
    moved = Walk(new, remainder, ~left, walk.coarse, at_upper, began, length, before, after)
    moved = moved.failing(~jnp.isfinite(new) | jnp.isnan(up[1]) | jnp.isnan(down[1]))
    return jax.tree.map(functools.partial(jnp.where, walk.inside), moved, walk)


def _sub_step_length(process: Parameters, walk: Walk, time: Array, left: Array, dt: Array) -> Array:
    """The time ``left``, or less if noise, drift or a barrier would cover too much of the width."""
    now, halfway = (coefficients(process, walk.displacement, t) for t in (time, time + left / 2))
    drift, volatility = (jnp.fmax(abs(a), abs(b)) for a, b in zip(now, halfway, strict=True))
    lower, upper = barriers(process, time)
    reach = _REACH * (upper - lower)
    longest = jnp.minimum((reach / volatility) ** 2, reach / drift)
    length = jnp.minimum(
        left, jnp.min(jnp.where(walk.inside & (longest > 0), longest, left), initial=jnp.inf)
    )
    if not (callable(process.lower) or callable(process.upper)):
        return length

    def too_long(length: Array) -> Array:
        next_lower, next_upper = barriers(process, time + length)
        reach = _REACH * jnp.minimum(upper - lower, next_upper - next_lower)
        too_far = (jnp.abs(next_lower - lower) > reach) | (jnp.abs(next_upper - upper) > reach)
        too_far |= volatility * jnp.sqrt(length) > 2 * reach
        return (length > _FINEST * dt) & jnp.any(walk.inside & too_far)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] / 2, too_long(state[0] / 2)

    return lax.while_loop(lambda state: state[1], halve, (2 * length, jnp.bool_(True)))[0]


def bridged_step(key: Array, process: Parameters, walk: Walk, began: Array, length: Array) -> Walk:
    """Cover ``length`` in sub-steps that all paths share. A path that needs too many fails."""

    def unfinished(state: tuple) -> Array:
        _, walk, done, count = state
        return (done < length) & (count < MAX_SUB_STEPS) & jnp.any(walk.inside)

    def sub_step(state: tuple) -> tuple:
        key, walk, done, count = state
        time, left = began + done, length - done
        part = _sub_step_length(process, walk, time, left, length)
        walk = take_step(key, process, walk, time, part, bridge=True)
        done = jnp.where(part < left, done + part, length)
        # Folding in 0 or 1 would repeat a key that the step split off.
        return jax.random.fold_in(key, 2), walk, done, count + 1

    _, walk, done, _ = lax.while_loop(unfinished, sub_step, (key, walk, jnp.zeros_like(length), 0))
    return walk.failing(walk.inside & (done < length))


def exit_time(key: Array, walk: Walk, bridge: bool) -> Array:
    """The touch comes after a share s of the last step, where s/(1 − s) is inverse Gaussian."""
    if not bridge:
        return walk.began + walk.length
    odds = draw_passage_time(key, walk.before, jnp.abs(walk.after))
    return walk.began + walk.length / (1 + 1 / odds)
