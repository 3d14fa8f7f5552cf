"""The law of the decision time when the drift, the start and a delay vary between trials.

Everything is on the unit interval at unit volatility, and in logs. The normal drift is integrated
in closed form. The uniform start, and the log of the time, are integrated by Gauss-Legendre panels
over the windows that ``windows`` finds. Every integrand is positive, so tails keep their digits
and nothing cancels as a range goes to 0.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian import series, tiles, windows
from bayeslasso_jax.brownian.special import (
    gauss_legendre,
    log_weighted_sum,
    mean_decay,
    mean_growth,
)
from bayeslasso_jax.brownian.windows import START_NODES, TIME_NODES, Side

MAX_TILES = 4096
"""An integral that needs more is NaN. That takes a drift × width in the thousands."""
_BLOCK_NODES = 9216


class Integral(NamedTuple):
    """exp(``log_scale``) × the mean of t g(t) × a weight over 0 < ξ < 1, for g the density.

    The time is t = anchor × exp(y), with y = last − span ξ.
    """

    anchor: Array
    last: Array
    span: Array
    panels: Array  # 0 for an integral that is empty or not wanted
    log_scale: Any


class Weight(NamedTuple):
    """exp(power y) × (constant + (offset + slope ξ)(1 − eʸ)/(−y)): a power of t, or linear in t."""

    power: Any = 0.0
    constant: Any = 1.0
    offset: Any = 0.0
    slope: Any = 0.0


def _sum_over_starts(side: Side, time: Array, panel: Array, panels: Array, size: int) -> tuple:
    """One panel of the mean of t g(t) over the start, as a factor and an exponent."""
    nodes, weights = (x[:, None, None] for x in gauss_legendre(size, time.dtype))
    fixed, fixed_time = lax.stop_gradient((side, time))
    first, last = windows.starts(fixed, fixed_time)
    length = (last - first) / panels
    share = first + length * (panel + nodes)
    to_exit = side.to_exit + side.start_range * share
    to_other = side.to_other + side.start_range * (1 - share)

    # The exponent is measured from its peak, so that it is small however unlikely the time is.
    best = windows.likeliest_start(fixed, fixed_time)
    gap, step = side.to_exit + best - side.drift * time, side.start_range * share - best
    precision, late = 0.5 / windows.spread(side, time), time >= series.SWITCH
    exponent = jnp.where(late, 0.5 / time, 0) * to_exit**2 - precision * step * (2 * gap + step)
    terms = weights * jnp.exp(exponent) * series.density_factor(time, to_exit, to_other)
    factor = terms.sum(0) * length * jnp.sqrt(precision / math.pi)
    return factor, -precision * gap**2 - jnp.where(late, series.DECAY_RATE * time, 0)


def _log_tile(sizes: tuple[int, int], member: tuple, index: Array) -> Array:
    """The log of one panel in the time by one in the start."""
    side, (anchor, last, span), weight, panels = member
    time_panels, start_panels = lax.stop_gradient(panels)
    start_panel, time_panel = (
        x.astype(span.dtype) for x in jnp.divmod(index, time_panels.astype(index.dtype))
    )
    nodes, weights = (x[:, None] for x in gauss_legendre(sizes[0], span.dtype))
    share = (time_panel + nodes) / time_panels
    log_time = last - span * share
    time = anchor * jnp.exp(log_time)
    factor, exponent = _sum_over_starts(side, time, start_panel, start_panels, sizes[1])
    if weight is not None:
        shrinkage = mean_decay(jnp.where(log_time <= 0, -log_time, 0))
        factor *= weight.constant + (weight.offset + weight.slope * share) * shrinkage
        exponent += weight.power * log_time
    peak = lax.stop_gradient(exponent.max(0))
    # The minimum is idle unless the exponent is so large that rounding it overflows.
    total = jnp.sum(weights * factor * jnp.exp(jnp.minimum(exponent - peak, 1)), axis=0)
    return peak + jnp.log(jnp.maximum(total / time_panels, jnp.finfo(span.dtype).tiny))


def _evaluate(
    side: Side, integral: Integral, weight: Weight | None, sizes: tuple[int, int]
) -> Array:
    """The log of the integral, by panels of ``sizes`` nodes in the time and in the start."""
    panels = integral.panels, windows.start_panels(lax.stop_gradient(side))
    counts = panels[0] * panels[1]
    feasible = counts <= MAX_TILES
    members = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, counts.dtype), (side, integral[:3], weight, panels)
    )
    block = min(_BLOCK_NODES // math.prod(sizes), 256, max(counts.size, 48))
    logs = tiles.log_sums(
        functools.partial(_log_tile, sizes), members, jnp.where(feasible, counts, 0), block
    )
    return jnp.where(feasible, logs + integral.log_scale, jnp.nan)


def _delayed(side: Side, time: Array, delay_range: Array, wanted: Any) -> tuple[Integral, Weight]:
    """The mean of g over (time − delay_range, time), and the weight (time − t)/delay_range."""
    inside = wanted & (time > 0) & (time < jnp.inf)
    time = jnp.where(inside, time, 1)
    share = delay_range / time
    fixed, latest, earliest = lax.stop_gradient((side, time, time - delay_range))
    first, last, panels = windows.times(fixed, jnp.maximum(earliest, 0), latest)
    # An end that the window has cut off is held still, since the integrand is negligible there.
    cut_first, cut_last = (first > earliest) | (share >= 1), last < latest
    whole = jnp.where(cut_first, 0, share)
    stretch = mean_growth(whole)
    first = jnp.where(cut_first, jnp.log(first / latest), -whole * stretch)
    last = jnp.where(cut_last, jnp.log(last / latest), 0)
    cut = cut_first | cut_last
    share = jnp.where(cut, share, 1)
    slope = jnp.where(cut, (last - first) / share, stretch)
    integral = Integral(
        time, last, last - first, jnp.where(inside, panels, 0), jnp.log(slope / time)
    )
    return integral, Weight(constant=0.0, offset=-last / share, slope=slope)


def _beyond(side: Side, time: Array, later: bool, wanted: Any) -> Integral:
    """The integral of g from ``time`` to infinity if ``later``, and otherwise from 0 to it."""
    inside = (time > 0) & (time < jnp.inf)
    everything = time <= 0 if later else time == jnp.inf
    time = jnp.where(inside, time, 1)
    fixed, anchor = lax.stop_gradient((side, time))
    earliest = jnp.where(inside & later, anchor, 0)
    latest = jnp.where(inside & (not later), anchor, jnp.inf)
    first, last, panels = windows.times(fixed, earliest, latest)
    first, last = jnp.log(first / anchor), jnp.log(last / anchor)
    panels = jnp.where(wanted & (inside | everything), panels, 0)
    return Integral(time, last, last - first, panels, jnp.log(last - first))


def _sizes(start_varies: bool, time_varies: bool = True) -> tuple[int, int]:
    return TIME_NODES if time_varies else 1, START_NODES if start_varies else 1


def log_density(side: Side, time: Array, delay_range: Array | None, start_varies: bool) -> Array:
    """The joint log-density of this side and of the decision time plus a uniform delay."""
    delay_varies = delay_range is not None
    delay_range = jnp.zeros_like(time) if delay_range is None else delay_range
    integral, _ = _delayed(side, time, delay_range, True)
    return _evaluate(side, integral, None, _sizes(start_varies, delay_varies))


def log_tail(
    side: Side, time: Array, delay_range: Array, start_varies: bool, later: bool, wanted: Any
) -> Array:
    """log P(this side, and the delayed time is after ``time``), or before it unless ``later``.

    The arrays have one shape. The result is −inf, at no cost, where it is not ``wanted``.
    """
    # Decisions in the last ``delay_range`` before the time fall on either side of it.
    certain = _beyond(side, time if later else time - delay_range, later, wanted)
    uncertain, weight = _delayed(side, time, delay_range, wanted)
    if later:
        weight = Weight(offset=-weight.offset, slope=-weight.slope)
    integral, weight = jax.tree.map(
        lambda *pair: jnp.stack([jnp.broadcast_to(x, time.shape) for x in pair]),
        (certain, Weight()),
        (uncertain, weight),
    )
    logs = _evaluate(side, integral, weight, _sizes(start_varies))
    return log_weighted_sum((jnp.ones_like(time), logs[0]), (delay_range, logs[1]))


def raw_moments(side: Side, start_varies: bool) -> Array:
    """E[Tᵏ; this side] for k = 0, 1, 2 along a new first axis."""
    power = jnp.arange(3).reshape((3,) + (1,) * side.drift.ndim)
    integral = _beyond(side, jnp.zeros((3, *side.drift.shape), side.drift.dtype), True, True)
    return jnp.exp(_evaluate(side, integral, Weight(power), _sizes(start_varies)))
