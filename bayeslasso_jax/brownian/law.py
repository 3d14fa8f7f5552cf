"""The density, CDF and quantiles of the exit time on any interval, and the time's derivative."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian import series
from bayeslasso_jax.brownian.interval import Interval, as_floats, interval_function
from bayeslasso_jax.brownian.lost_rule import undifferentiable_zero
from bayeslasso_jax.brownian.moments import side_probabilities
from bayeslasso_jax.brownian.special import is_double, magnitude


def _aligned(interval: Interval, value: Any) -> tuple[Interval, Array]:
    *fields, value = jnp.broadcast_arrays(*as_floats(*interval, value))
    return Interval(*fields), value


def _on_barrier(interval: Interval) -> Array:
    return (interval.up == 0) | (interval.down == 0)


def _ordinary(interval: Interval, time: Array) -> tuple[Interval, Array, Array]:
    """A finite interval and a time that the series can take, and where they are the real ones.

    An infinite barrier is moved in to where a path has less than e⁻⁸⁰⁰ chance to be by that time.
    """
    ordinary = (time > 0) & (time < jnp.inf) & ~_on_barrier(interval)
    time = jnp.where(ordinary, time, 1)
    up, down, drift = (jnp.where(ordinary, field, 1) for field in interval)
    outward = jnp.maximum(jnp.where(jnp.isinf(up), drift, -drift), 0)
    out_of_reach = jnp.minimum(up, down) + 40 * jnp.sqrt(time) + 2 * outward * time
    return Interval(up, down, drift).closed(lax.stop_gradient(out_of_reach)), time, ordinary


def _unit_side(interval: Interval, time: Array, at_upper: Array) -> list[Array]:
    """The arguments of ``series`` for one side of a finite interval."""
    up, down, drift = interval
    width = up + down
    to_exit, to_other = jnp.where(at_upper, up, down) / width, jnp.where(at_upper, down, up) / width
    towards = jnp.where(at_upper, drift, -drift) * width
    return jnp.broadcast_arrays(time / width**2, to_exit, to_other, towards)


def _both_sides(time: Array) -> Array:
    return jnp.array([True, False]).reshape((2,) + (1,) * time.ndim)


def _log_density(interval: Interval, time: Array, at_upper: Array) -> Array:
    unit = _unit_side(interval, time, at_upper)
    return series.log_density(*unit) - 2 * jnp.log(interval.up + interval.down)


def _log_joint_tails(interval: Interval, time: Array, at_upper: Array) -> tuple[Array, Array]:
    time, to_exit, to_other, towards = _unit_side(interval, time, at_upper)
    side = series.log_side_probability(to_exit, to_other, towards)
    below, above = series.log_tails(time, to_exit, to_other, magnitude(towards))
    return side + below, side + above


def _log_odds(interval: Interval, time: Array) -> Array:
    """log P(T ≤ t) − log P(T > t), which keeps the digits of both tails."""
    closed, time, _ = _ordinary(interval, time)
    below, above = _log_joint_tails(closed, time, _both_sides(time))
    return jnp.logaddexp(*below) - jnp.logaddexp(*above)


def _prob_never(interval: Interval) -> Array:
    upper, lower = side_probabilities(interval)
    return jnp.where(jnp.isinf(interval.up), upper, jnp.where(jnp.isinf(interval.down), lower, 0))


def _keep_nan(time: Array, result: Array) -> Array:
    return jnp.where(jnp.isnan(time), jnp.nan, result)


@interval_function
def log_prob(interval: Interval, time: Array, at_upper: Array) -> Array:
    """The joint log-density, or the log of the mass where the time is 0 or infinite."""
    interval, time = _aligned(interval, time)
    closed, safe_time, ordinary = _ordinary(interval, time)
    distance = jnp.where(at_upper, interval.up, interval.down)
    # 1 − exp(−2 drift distance) of the paths escape, when the drift points at the open side.
    behind = jnp.where(at_upper, interval.down, interval.up)
    outward = jnp.where(at_upper, interval.drift, -interval.drift)
    escapes = (time == jnp.inf) & jnp.isinf(distance) & (outward > 0) & (behind > 0)
    peclet = jnp.where(escapes, outward, 1) * jnp.where(escapes, behind, 1)
    atom = jnp.where(escapes, jnp.log(-jnp.expm1(-2 * peclet)), -jnp.inf)
    atom = jnp.where((time == 0) & (distance == 0), 0, atom)
    density = _log_density(closed, safe_time, at_upper)
    return _keep_nan(time, jnp.where(ordinary & jnp.isfinite(distance), density, atom))


@interval_function
def prob_upper_given(interval: Interval, time: Array) -> Array:
    """P(upper | T = time) = 1/(1 + exp(−drift width) f_lower/f_upper), with driftless f."""
    interval, time = _aligned(interval, time)
    (up, down, drift), safe_time, _ = _ordinary(interval, time)
    driftless = Interval(up, down, jnp.zeros_like(drift))
    upper, lower = _log_density(driftless, safe_time, _both_sides(time))
    chance = jax.nn.sigmoid(upper - lower + drift * (up + down))
    chance = jnp.where(_on_barrier(interval), interval.up == 0, chance)
    chance = jnp.where(interval.one_sided, jnp.isinf(interval.up) == jnp.isinf(time), chance)
    return _keep_nan(time, chance)


@interval_function
def log_tails(interval: Interval, time: Array) -> tuple[Array, Array]:
    """log P(T ≤ t) and log P(T > t). A path that never arrives is in the second for every t."""
    interval, time = _aligned(interval, time)
    _, _, ordinary = _ordinary(interval, time)
    odds = _log_odds(interval, time)
    never = jnp.where(time == jnp.inf, _prob_never(interval), 0)
    lost = jnp.where(never > 0, never, 0.5)
    final = jnp.where(never > 0, jnp.log1p(-lost) - jnp.log(lost), jnp.inf)
    over = (time == jnp.inf) | (_on_barrier(interval) & (time >= 0))
    odds = _keep_nan(time, jnp.where(ordinary, odds, jnp.where(over, final, -jnp.inf)))
    return jax.nn.log_sigmoid(odds), jax.nn.log_sigmoid(-odds)


@interval_function
def joint_tails(interval: Interval, time: Array, at_upper: Array) -> tuple[Array, Array]:
    """P(T ≤ t, side) and P(T > t, side)."""
    interval, time = _aligned(interval, time)
    total = jnp.where(at_upper, *side_probabilities(interval))
    # With one barrier, the paths that arrive are those of a drift towards it, and all that are
    # still under way count, whichever side of the closed interval they would leave by.
    inward = jnp.where(jnp.isinf(interval.up), -1, 1) * magnitude(interval.drift)
    arriving = interval._replace(drift=jnp.where(interval.one_sided, inward, interval.drift))
    closed, safe_time, ordinary = _ordinary(arriving, time)
    below, above = (
        jnp.where(interval.one_sided, total * (upper + lower), jnp.where(at_upper, upper, lower))
        for upper, lower in map(jnp.exp, _log_joint_tails(closed, safe_time, _both_sides(time)))
    )
    reachable = jnp.isfinite(jnp.where(at_upper, interval.up, interval.down))
    over = reachable & ((time == jnp.inf) | (_on_barrier(interval) & (time >= 0)))
    below = jnp.where(ordinary & reachable, below, jnp.where(over, total, 0))
    above = jnp.where(ordinary & reachable, above, jnp.where(over, 0, total))
    return _keep_nan(time, below), _keep_nan(time, above)


@jax.custom_jvp
def follow_quantile(interval: Interval, log_odds: Array, time: Array) -> Array:
    """``time``, differentiated as the solution of logit F(time) = ``log_odds``, F the marginal CDF.

    However a draw was made it is F⁻¹(U) for a uniform U, so this gives unbiased pathwise gradients.
    Only the tangent of ``log_odds`` is used, so any constant stands for a fixed U.
    """
    return time


@jax.custom_jvp
def _follow_again(interval: Interval, log_odds: Array, time: Array) -> Array:
    return time + undifferentiable_zero((interval, log_odds))


@follow_quantile.defjvp
@_follow_again.defjvp
def _follow_quantile_jvp(
    primals: tuple[Interval, Array, Array], tangents: tuple[Interval, Array, Array]
) -> tuple[Array, Array]:
    interval, time = primals[0], _follow_again(*primals)
    _, differential = jax.linearize(lambda *args: _log_odds(*_aligned(*args)), interval, time)
    slope = differential(jax.tree.map(jnp.zeros_like, interval), jnp.ones_like(time))
    slope = jnp.where(slope > 0, slope, jnp.inf)
    return time, (tangents[1] - differential(tangents[0], jnp.zeros_like(time))) / slope


@interval_function
def quantile(interval: Interval, q: Array) -> Array:
    """The marginal quantile, by bisection of the log of the time."""
    interval, q = _aligned(interval, q)
    fixed = lax.stop_gradient(interval)
    interior = (q > 0) & (q < 1 - _prob_never(fixed)) & ~_on_barrier(fixed)
    safe_q = jnp.where(interior, q, 0.5)
    target = jnp.log(safe_q) - jnp.log1p(-safe_q)

    nearest = jnp.where(interior, jnp.minimum(fixed.up, fixed.down), 1)
    low = nearest / (1 / nearest + jnp.abs(fixed.drift)) / 4000
    longest = (nearest / float(jnp.finfo(q.dtype).eps)) ** 2 * 4
    high = jnp.where(fixed.one_sided, longest, 10 * (fixed.up + fixed.down) ** 2)
    high = jnp.minimum(high, float(jnp.finfo(q.dtype).max))

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bracket[0]) * jnp.sqrt(bracket[1])
        too_soon = _log_odds(fixed, middle) < lax.stop_gradient(target)
        return jnp.where(too_soon, middle, bracket[0]), jnp.where(too_soon, bracket[1], middle)

    _, time = lax.fori_loop(0, 60 if is_double(q) else 31, halve, (low, high))
    time = follow_quantile(interval, target, time)
    edge = jnp.where((q == 0) | _on_barrier(fixed), 0, jnp.inf)
    return jnp.where((q >= 0) & (q <= 1), jnp.where(interior, time, edge), jnp.nan)
