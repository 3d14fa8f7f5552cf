"""Stepped paths of any one-dimensional diffusion, until they leave between moving barriers."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from bayeslasso_jax.brownian.interval import (
    Parameters,
    as_array,
    as_shape,
    check,
    common_shape,
    is_concrete,
    is_positive,
    is_valid,
    require,
)
from bayeslasso_jax.brownian.process import (
    Barrier,
    Coefficient,
    as_process,
    at_time_zero,
    barriers,
    coefficients,
    common_dtype,
    evaluate,
    from_start,
    known_distances,
)
from bayeslasso_jax.brownian.walk import Walk, bridged_step, exit_time, is_lost, take_step

MAX_STEPS = 2**30


class SimulatedExit(NamedTuple):
    """The end of each stepped path.

    Attributes:
        time: of the exit. Infinite if censored, so that it cannot pass for an exit in an average.
        at_upper: whether the path left by the upper barrier; False if censored.
        censored: whether the path was still inside at the horizon.
        position: the barrier at the exit, or the state at the horizon.
        paths: with ``keep_paths``, the state at times 0, dt, …, horizon along the last axis, held
            at ``position`` from the exit on. Otherwise None.
    """

    time: Array
    at_upper: Array
    censored: Array
    position: Array
    paths: Array | None


def _step_count(dt: Any, horizon: Any) -> Any:
    """The number of steps to the horizon. One that is only rounding error is not counted."""
    ratio = horizon / dt
    return -(-ratio * (1 - 4 * float(jnp.finfo(ratio.dtype).eps)) // 1)


@functools.partial(jax.jit, static_argnames=("shape", "bridge", "kept_steps", "dtype"))
def _simulate(
    key: Array,
    given: Parameters,
    distances: list[Any],
    dt: Array,
    horizon: Array,
    shape: tuple[int, ...],
    bridge: bool,
    kept_steps: int | None,
    dtype: np.dtype,
) -> tuple[SimulatedExit, Array]:
    """The paths, and which failed for want of precision."""
    start, dt, horizon, zero = (jnp.asarray(x, dtype) for x in (given.start, dt, horizon, 0))
    zeros = jnp.zeros(shape, dtype)
    process = from_start(given, distances, dtype)
    lower, upper = barriers(process, zero)
    drift, volatility = coefficients(process, zeros, zero)
    count = _step_count(dt, horizon) if kept_steps is None else kept_steps
    valid = is_valid(Parameters(lower, upper, drift, volatility, zeros)) & jnp.isfinite(start)
    valid &= is_positive(dt) & is_positive(horizon) & (count <= MAX_STEPS)
    on_barrier = (lower == 0) | (upper == 0)
    has_functions = any(map(callable, given))
    step_key, touch_key = jax.random.split(key)

    def drop_lost(walk: Walk, among: Any, time: Array) -> Walk:
        lost = among & is_lost(process, walk, time, dt, horizon)
        return walk._replace(coarse=walk.coarse | lost).failing(lost)

    def advance(walk: Walk, index: Array) -> Walk:
        key, began = jax.random.fold_in(step_key, index), index.astype(dtype) * dt
        ended = jnp.where(index + 1 < count, (index + 1).astype(dtype) * dt, horizon)
        if has_functions:
            walk = drop_lost(walk, walk.inside, began)
        if bridge:
            return bridged_step(key, process, walk, began, ended - began)
        return take_step(key, process, walk, began, ended - began, bridge=False)

    false = jnp.zeros(shape, bool)
    walk = Walk(zeros, zeros, false | ~on_barrier, false, false | (upper == 0), *[zeros] * 4)
    if any(known is None for known in distances):
        walk = drop_lost(walk, True, zero)
    walk = walk.failing(~valid)
    history = None
    if kept_steps is None:
        walk, _ = lax.while_loop(
            lambda state: (state[1] < count) & jnp.any(state[0].inside),
            lambda state: (advance(*state), state[1] + 1),
            (walk, jnp.int32(0)),
        )
    else:

        def record(walk: Walk, index: Array) -> tuple[Walk, Array]:
            return advance(walk, index), jnp.where(walk.inside, start + walk.displacement, jnp.nan)

        walk, history = lax.scan(record, walk, jnp.arange(kept_steps, dtype=jnp.int32))

    time = jnp.where(on_barrier, 0, jnp.minimum(exit_time(touch_key, walk, bridge), horizon))
    failed, censored = jnp.isnan(walk.displacement), walk.inside
    barrier = jnp.where(walk.at_upper, evaluate(given.upper, time), evaluate(given.lower, time))
    position = jnp.where(censored | failed, start + walk.displacement, barrier)
    if history is not None:
        history = jnp.where(jnp.isnan(history), position, history)
        history = jnp.moveaxis(jnp.concatenate([history, position[None]]), 0, -1)
    time = jnp.where(failed, jnp.nan, jnp.where(censored, jnp.inf, time))
    at_upper = walk.at_upper & ~censored & ~failed
    return SimulatedExit(time, at_upper, censored, position, history), walk.coarse


def simulate_exit(
    key: Array,
    lower: Barrier,
    upper: Barrier,
    drift: Coefficient = 0.0,
    volatility: Coefficient = 1.0,
    start: ArrayLike = 0.0,
    *,
    dt: ArrayLike,
    horizon: ArrayLike,
    shape: int | Sequence[int] = (),
    bridge: bool = True,
    keep_paths: bool = False,
) -> SimulatedExit:
    """Step dX = drift(X, t) dt + volatility(X, t) dW until it leaves [lower(t), upper(t)].

    Each step is of weak order two, and is followed by a draw of whether, and when, the Brownian
    bridge between its ends touched a barrier. For smooth functions the bias is then of order dt².
    A step that could touch both barriers is split into shorter ones, so constant coefficients and
    straight barriers have next to no bias at any dt. The results are not differentiable; the times
    of ``BrownianExit.sample`` are.

    Paths are measured from their start, so they are as accurate far from the origin as near it.
    Where a function needs a position that float32 cannot resolve, a direct call uses float64.

    Args:
        key: the random key.
        lower, upper: numbers, arrays, or elementwise functions of the time. They may be infinite.
        drift, volatility: numbers, arrays, or elementwise functions of the state and the time. A
            new function compiles anew; the arguments of a ``jax.tree_util.Partial`` do not.
        start: the state at time 0.
        dt: the length of a step.
        horizon: the time at which a path that is still inside is censored.
        shape: the number of paths; results have this shape followed by that of the parameters.
        bridge: if False, take plain Euler steps, and look for an exit only at their ends.
        keep_paths: also return every state. Only then does memory grow with the number of steps.

    Returns:
        A ``SimulatedExit``.

    Raises:
        ValueError: for bad values at time 0, or a path that becomes NaN or infinite, needs too
            many sub-steps or is too far out to resolve. Under a trace it has NaN for its time.

    Example:
        >>> key = jax.random.key(0)
        >>> ends = simulate_exit(key, -1.0, 1.0, drift=20.0, dt=0.01, horizon=1.0, shape=3)
        >>> ends.at_upper.tolist(), ends.position.tolist()
        ([True, True, True], [1.0, 1.0, 1.0])
    """
    process = as_process(lower, upper, drift, volatility, start)
    dt, horizon = as_array(dt), as_array(horizon)
    if np.ndim(dt) or np.ndim(horizon):
        raise ValueError("dt and horizon must be single numbers")
    require(is_positive, "dt must be positive and finite", dt=dt)
    require(is_positive, "horizon must be positive and finite", horizon=horizon)
    require(
        lambda dt, horizon: horizon / dt <= MAX_STEPS,
        f"horizon/dt must be at most {MAX_STEPS} steps",
        dt=dt,
        horizon=horizon,
    )
    initial = at_time_zero(process)
    check(initial)
    kept_steps = None
    if keep_paths:
        if not is_concrete((dt, horizon)):
            raise ValueError("keep_paths needs dt and horizon that are not traced")
        kept_steps = int(_step_count(np.asarray(dt), np.asarray(horizon)))
    full_shape = as_shape(shape) + common_shape(initial._asdict())
    dtype, distances = common_dtype(*process, dt, horizon), known_distances(process)
    arguments = key, process, distances, dt, horizon, full_shape, bridge, kept_steps
    result, coarse = _simulate(*arguments, dtype)
    if not is_concrete(result):
        return result
    if dtype == np.float32 and np.any(coarse):
        with jax.enable_x64(True):
            result, coarse = jax.device_get(_simulate(*arguments, np.dtype(float)))
        result = jax.tree.map(lambda x: jnp.asarray(x, bool if x.dtype == bool else dtype), result)
    if np.any(coarse):
        raise ValueError("the paths are too far from 0 for float64: measure positions from start")
    if failures := int(np.isnan(result.time).sum()):
        raise ValueError(
            f"{failures} paths became NaN or infinite, or needed too many sub-steps: check that "
            "drift, volatility and the barriers are defined wherever a step can land, or take a "
            "smaller dt"
        )
    return result
