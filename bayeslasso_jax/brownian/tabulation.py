"""Choose a grid for a process with a linear drift, and tabulate there what its exit depends on.

This is the only place where ``first_passage`` calls the user's functions. They are elementwise, so
the batch's axes come last here; in what is returned they come first.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian import time_grid
from bayeslasso_jax.brownian.interval import Parameters, is_positive
from bayeslasso_jax.brownian.origin import is_coarse
from bayeslasso_jax.brownian.process import barriers, coefficients, from_start
from bayeslasso_jax.brownian.series import DECAY_RATE
from bayeslasso_jax.brownian.special import gauss_legendre
from bayeslasso_jax.brownian.time_grid import Grid
from bayeslasso_jax.brownian.windows import arrival_rate

EXTINCTION = 100.0
"""The grid ends once the log of the share of paths left is below minus this."""
_ONSET = 20.0
"""And it begins where the exponent of the density first rises to minus this."""
_SCAN = 64
_PROBES = (0.0, 0.013, 0.17, 0.38, 0.55, 0.71, 0.94, 1.0)


class Table(NamedTuple):
    """The process at each node, and over the step that leads to it. Node 0 is time 0.

    Positions are measured from the start. Two rows are the lower barrier and the upper one.
    """

    time: Array
    barriers: Array
    retreat: Array  # each barrier's outward speed, less the drift's there, over the variance rate
    variance_rate: Array  # the square of the volatility
    leak: Array  # the integral over the step of −∂drift/∂x
    mean: Array  # of a free path at the end of the step, if it began the step at 0
    variance: Array  # of that path
    is_open: Array  # for each barrier, whether it is infinite and has a stand-in


def _ends(process: Parameters, time: Array) -> Array:
    return jnp.stack([jnp.broadcast_to(x, time.shape) for x in barriers(process, time)])


def _ends_and_speeds(process: Parameters, time: Array) -> tuple[Array, Array]:
    return jax.jvp(functools.partial(_ends, process), (time,), (jnp.ones_like(time),))


def _linearised(process: Parameters, time: Array) -> list[Array]:
    """The drift at the start, its leak −∂drift/∂x, and the volatility."""
    zeros = jnp.zeros_like(time)
    (drift, volatility), (slope, _) = jax.jvp(
        lambda x: coefficients(process, x, time), (zeros,), (jnp.ones_like(time),)
    )
    return [jnp.broadcast_to(x, time.shape) for x in (drift, -slope, volatility)]


def _column(values: Any, like: Array) -> Array:
    return jnp.asarray(values, like.dtype).reshape((-1,) + (1,) * like.ndim)


def _end(process: Parameters, horizon: Array) -> Array:
    """The horizon, or an earlier time by which the barriers have met or no path is left."""

    def narrow(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        begin, end, spent = state
        time = end - (end - begin) * _column(np.linspace(1, 0, _SCAN + 1), horizon)
        lower, upper = _ends(process, time)
        _, leak, volatility = _linearised(process, time)
        # The least rate at which paths leave, whatever the drift.
        rate = jnp.maximum(DECAY_RATE * (volatility / (upper - lower)) ** 2 - leak / 2, 0)
        losses = jnp.minimum(rate[:-1], rate[1:]) * (end - begin) / _SCAN
        losses = jnp.where(upper[1:] <= lower[1:], jnp.inf, jnp.where(losses > 0, losses, 0))
        alive = spent + jnp.cumsum(losses, axis=0) < EXTINCTION
        return (
            jnp.where(alive, time[1:], begin).max(0),
            jnp.where(alive, end, time[1:]).min(0),
            spent + jnp.where(alive, losses, 0).sum(0),
        )

    zeros = jnp.zeros_like(horizon)
    return lax.fori_loop(0, 4, narrow, (zeros, horizon, zeros))[0]


def _choose_grid(process: Parameters, horizon: Array, size: int) -> Grid:
    end, zeros = _end(process, horizon), jnp.zeros_like(horizon)
    ends, speeds = _ends_and_speeds(process, jnp.stack([zeros, end / 1000, end]))
    drift, _, volatility = _linearised(process, zeros)
    towards = _column([-1, 1], horizon) * (drift - speeds[:, 1]) / volatility
    rates = arrival_rate(jnp.abs(ends[:, 0]) / volatility, jnp.maximum(towards, 0), 0, _ONSET)
    first = 1 / jnp.maximum(jnp.where(jnp.isinf(ends[:, 0]), 0, rates).max(0), 200 / end)
    shrinking = (speeds[0, 2] - speeds[1, 2]) / (ends[1, 2] - ends[0, 2])
    closing = jnp.where(shrinking > 0, 1 / (end + jnp.maximum(1 / shrinking, end / 1e4)), 0)
    return time_grid.spanning(first, end, closing, size)


def _over_steps(process: Parameters, time: Array) -> tuple[list[Array], Array]:
    """The leak, mean and variance of each step, and how far each barrier's speed carries it."""
    nodes, weights = gauss_legendre(4, time.dtype)
    length = jnp.diff(time, axis=0)
    inner = time[:-1] + length * _column(nodes, time)
    drift, leak, volatility = _linearised(process, inner)

    def integral(values: Array, weights: Any = weights) -> Array:
        return jnp.tensordot(weights, values, 1, precision="highest") * length

    # These weights integrate the polynomial through the nodes from each node to the step's end.
    powers = np.arange(1, 5)
    onward = (1 - nodes[:, None] ** powers) / powers @ np.linalg.inv(np.vander(nodes, 4, True))
    decay = jnp.exp(-integral(leak, onward.astype(time.dtype)))
    moved = jax.vmap(integral)(_ends_and_speeds(process, inner)[1])
    return [integral(x) for x in (leak, drift * decay, (volatility * decay) ** 2)], moved


def _depends_on_state(process: Parameters, time: Array, ends: Array) -> list[Array]:
    """Where the drift is not linear between the barriers, and where the volatility is not flat."""
    drift, leak, volatility = _linearised(process, time)
    places = ends[0] + (ends[1] - ends[0]) * _column(_PROBES, time)
    drifts, volatilities = coefficients(process, places, time)
    rounding = 64 * float(jnp.finfo(time.dtype).eps)
    size = jnp.abs(drift) + jnp.abs(leak) * (jnp.abs(ends).sum(0) + jnp.abs(process.start))
    size += volatility**2 / (ends[1] - ends[0])
    linear = jnp.abs(drifts - (drift - leak * places)) <= rounding * size
    flat = jnp.abs(volatilities - volatility) <= rounding * jnp.abs(volatility)
    return [~holds.reshape((-1, *time.shape)).all(0) for holds in (linear, flat)]


REFUSALS = (
    "the start must lie strictly between the barriers, and one of them must be finite",
    "a barrier, the drift or the volatility becomes NaN or infinite before the horizon",
    "the barriers touch and part again; end the horizon where they first meet",
    "volatility must stay positive",
    "the barriers are too far from 0 for this precision: measure positions from start",
    "drift must be linear in the state, such as a(t) − b(t) x; simulate_exit takes any other",
    "volatility must not depend on the state; simulate_exit allows that",
    "a barrier jumps, or moves too abruptly to follow; simulate_exit allows that",
)
"""What each element of the last result of ``tabulate`` means."""


@functools.partial(jax.jit, static_argnames=("shape", "size", "dtype"))
def tabulate(
    given: Parameters,
    distances: list[Any],
    horizon: Array,
    shape: tuple[int, ...],
    size: int,
    dtype: np.dtype,
) -> tuple[Grid, Table, Array]:
    """The grid, the process at time 0 and at ``size`` − 1 nodes, and which ``REFUSALS`` apply."""
    process = from_start(given, distances, dtype)
    horizon = jnp.broadcast_to(jnp.asarray(horizon, dtype), shape)
    # A function may close over what is being differentiated, so the grid is held still afterwards.
    grid = lax.stop_gradient(_choose_grid(process, horizon, size - 1))
    # Not quite 0, where a power of the time has no derivative.
    nodes = grid.time(_column(np.arange(size - 1), horizon))
    time = jnp.concatenate([nodes[:1] * 1e-16, nodes])

    given_ends, speeds = _ends_and_speeds(process, time)
    drift, leak, volatility = _linearised(process, time)
    outward = _column([-1, 1], time)
    is_open = given_ends[:, :1] == outward * jnp.inf
    finite = jnp.where(is_open, 0, given_ends)
    reach = lax.stop_gradient(jnp.abs(finite[:, 0]).sum(0) + 5 * volatility[0] * jnp.sqrt(grid.end))
    ends = jnp.where(is_open, finite[::-1] + outward * reach, finite)
    # Nothing uses a speed at time 0, where it may well be infinite.
    speeds = jnp.where(is_open, 0, speeds).at[:, 0].set(0)
    retreat = outward * (speeds - drift + leak * ends) / volatility**2
    steps, moved = _over_steps(process, time)

    unexplained = jnp.abs(jnp.diff(finite, axis=1) - jnp.where(is_open, 0, moved))
    is_rounded = any(known is None for known in distances)
    lower, upper = _ends(process, jnp.zeros_like(time[:1]))
    undefined = ~jnp.isfinite(ends + speeds + drift + leak + volatility)
    refusals = [
        (lower >= 0) | (upper <= 0) | is_open.all(0),
        (undefined | (is_open & jnp.isfinite(given_ends))).any(0)
        | ~jnp.isfinite(sum(steps)).all(0),
        ends[1] <= ends[0],
        ~is_positive(volatility),
        is_rounded & is_coarse(process.start, jnp.abs(ends[:, :1]).min(0) / 16),
        *_depends_on_state(process, time, ends),
        (unexplained > jnp.sqrt(steps[2]) / 4).any(0),
    ]
    leaks, means, variances = (jnp.concatenate([jnp.zeros_like(x[:1]), x]) for x in steps)
    table = Table(time, ends, retreat, volatility**2, leaks, means, variances, is_open[:, 0])

    def batch_first(x: Array) -> Array:
        own = range(x.ndim - len(shape))
        return jnp.moveaxis(x, own, [axis + len(shape) for axis in own])

    refused = jnp.stack([x.any(0) for x in refusals], axis=-1)
    return grid, jax.tree.map(batch_first, table), refused
