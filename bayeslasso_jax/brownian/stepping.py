"""Stepped paths of any one-dimensional diffusion, until they leave between moving barriers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bayeslasso_jax.brownian.interval import (
    Parameters,
    as_array,
    as_floats,
    as_shape,
    check,
    common_shape,
    is_concrete,
    is_positive,
    is_valid,
    require,
)
from bayeslasso_jax.brownian.passage import draw_passage_time

MAX_STEPS = 2**30

Barrier = ArrayLike | Callable[[Array], ArrayLike]
Coefficient = ArrayLike | Callable[[Array, Array], ArrayLike]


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


class _Walk(NamedTuple):
    """Each path's state. Once it has left, the fields describe the step in which it did."""

    position: Array
    inside: Array
    at_upper: Array
    began: Array  # the time at the start of the step
    before: Array  # the distance from the barrier then, in standard deviations of the step
    after: Array  # and at its end


def _at(value: Any, *arguments: Array) -> Array:
    return jnp.asarray(value(*arguments) if callable(value) else value, arguments[0].dtype)


def _advance(
    key: Array, process: Parameters, walk: _Walk, began: Array, ended: Array, bridge: bool
) -> _Walk:
    """One Euler step, and the test of whether the path touched a barrier during it."""
    old = walk.position
    normal_key, uniform_key = jax.random.split(key)
    spread = jnp.abs(_at(process.volatility, old, began)) * jnp.sqrt(ended - began)
    new = old + _at(process.drift, old, began) * (ended - began)
    new += spread * jax.random.normal(normal_key, old.shape, old.dtype)

    # The floor keeps the distances finite, and their ratio right, where the noise vanishes.
    unit = jnp.maximum(spread, float(jnp.finfo(old.dtype).tiny) ** 0.25)
    up = (_at(process.upper, began) - old) / unit, (_at(process.upper, ended) - new) / unit
    down = (old - _at(process.lower, began)) / unit, (new - _at(process.lower, ended)) / unit
    left, at_upper = (up[1] <= 0) | (down[1] <= 0), up[1] < down[1]
    if bridge:
        # A Brownian bridge touches a straight line with probability exp(−2 before × after).
        top, bottom = (jnp.exp(-2 * a * jnp.maximum(b, 0)) for a, b in (up, down))
        either = top + bottom - top * bottom
        uniform = jax.random.uniform(uniform_key, old.shape, old.dtype)
        left |= uniform + float(jnp.finfo(old.dtype).eps) / 2 < either
        at_upper = uniform * (top + bottom) < either * top

    broken = ~jnp.isfinite(new) | jnp.isnan(up[1]) | jnp.isnan(down[1])
    moved = _Walk(
        position=jnp.where(broken, jnp.nan, new),
        inside=~left & ~broken,
        at_upper=at_upper,
        began=began,
        before=jnp.where(at_upper, up[0], down[0]),
        after=jnp.where(at_upper, up[1], down[1]),
    )
    return jax.tree.map(functools.partial(jnp.where, walk.inside), moved, walk)


def _share_of_step(key: Array, walk: _Walk) -> Array:
    """Draw the share s of the last step before the touch: s/(1 − s) is inverse Gaussian."""
    return 1 / (1 + 1 / draw_passage_time(key, walk.before, jnp.abs(walk.after)))


def _step_count(dt: Any, horizon: Any) -> Any:
    """The number of steps to the horizon. One that is only rounding error is not counted."""
    ratio = horizon / dt
    return -(-ratio * (1 - 4 * float(jnp.finfo(ratio.dtype).eps)) // 1)


@functools.partial(jax.jit, static_argnames=("shape", "bridge", "kept_steps"))
def _simulate(
    key: Array,
    process: Parameters,
    dt: Array,
    horizon: Array,
    shape: tuple[int, ...],
    bridge: bool,
    kept_steps: int | None,
) -> SimulatedExit:
    numbers = (value for value in process if not callable(value))
    start, dt, horizon, *_ = as_floats(process.start, dt, horizon, *numbers)
    start, zero = jnp.broadcast_to(start, shape), jnp.zeros((), start.dtype)
    lower, upper = _at(process.lower, zero), _at(process.upper, zero)
    drift, volatility = _at(process.drift, start, zero), _at(process.volatility, start, zero)
    count = _step_count(dt, horizon) if kept_steps is None else kept_steps
    valid = is_valid(Parameters(lower, upper, drift, volatility, start))
    valid &= is_positive(dt) & is_positive(horizon) & (count <= MAX_STEPS)
    on_barrier = (start == lower) | (start == upper)
    step_key, touch_key = jax.random.split(key)

    def advance(walk: _Walk, index: Array) -> _Walk:
        began = index.astype(dt.dtype) * dt
        ended = jnp.where(index + 1 < count, (index + 1).astype(dt.dtype) * dt, horizon)
        return _advance(jax.random.fold_in(step_key, index), process, walk, began, ended, bridge)

    zeros = jnp.zeros_like(start)
    position = jnp.where(valid, start, jnp.nan)
    walk = _Walk(position, valid & ~on_barrier, start == upper, zeros, zeros, zeros)
    history = None
    if kept_steps is None:
        walk, _ = lax.while_loop(
            lambda state: (state[1] < count) & jnp.any(state[0].inside),
            lambda state: (advance(*state), state[1] + 1),
            (walk, jnp.int32(0)),
        )
    else:

        def record(walk: _Walk, index: Array) -> tuple[_Walk, Array]:
            return advance(walk, index), jnp.where(walk.inside, walk.position, jnp.nan)

        walk, history = lax.scan(record, walk, jnp.arange(kept_steps, dtype=jnp.int32))

    share = _share_of_step(touch_key, walk) if bridge else 1
    time = jnp.where(on_barrier, 0, walk.began + share * jnp.minimum(dt, horizon - walk.began))
    failed, censored = jnp.isnan(walk.position), walk.inside
    barrier = jnp.where(walk.at_upper, _at(process.upper, time), _at(process.lower, time))
    position = jnp.where(censored | failed, walk.position, barrier)
    if history is not None:
        history = jnp.where(jnp.isnan(history), position, history)
        history = jnp.moveaxis(jnp.concatenate([history, position[None]]), 0, -1)
    time = jnp.where(failed, jnp.nan, jnp.where(censored, jnp.inf, time))
    return SimulatedExit(time, walk.at_upper & ~censored & ~failed, censored, position, history)


def _as_argument(value: Any) -> Any:
    """Functions become pytrees, so that the arguments of a Partial are traced."""
    if not callable(value):
        return as_array(value)
    return value if isinstance(value, Partial) else Partial(value)


def _initial(process: Parameters) -> Parameters:
    """The parameters at time 0."""
    lower, upper, drift, volatility, start = process
    state, zero = as_floats(start, 0.0)
    barriers = (as_array(x(zero)) if callable(x) else x for x in (lower, upper))
    coefficients = (as_array(x(state, zero)) if callable(x) else x for x in (drift, volatility))
    return Parameters._make((*barriers, *coefficients, start))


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

    Each Euler step is followed by a draw of whether, and when, the Brownian bridge between its
    ends touched a barrier. The bias is then of order dt, not √dt, and with constant coefficients
    and straight barriers only a step that touches both barriers is wrong. The times are not
    differentiable; those of ``BrownianExit.sample`` are.

    Args:
        key: the random key.
        lower, upper: numbers, arrays, or elementwise functions of the time. They may be infinite.
        drift, volatility: numbers, arrays, or elementwise functions of the state and the time. A
            new function compiles anew; the arguments of a ``jax.tree_util.Partial`` do not.
        start: the state at time 0.
        dt: the length of a step.
        horizon: the time at which a path that is still inside is censored.
        shape: the number of paths; results have this shape followed by that of the parameters.
        bridge: if False, look for an exit only at the end of each step.
        keep_paths: also return every state. Only then does memory grow with the number of steps.

    Raises:
        ValueError: for bad values at time 0, or a path that becomes NaN or infinite. Under a trace
            such a path has NaN for its time.
    """
    process = Parameters(*map(_as_argument, (lower, upper, drift, volatility, start)))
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
    initial = _initial(process)
    check(initial)
    kept_steps = None
    if keep_paths:
        if not is_concrete((dt, horizon)):
            raise ValueError("keep_paths needs dt and horizon that are not traced")
        kept_steps = int(_step_count(np.asarray(dt), np.asarray(horizon)))
    full_shape = as_shape(shape) + common_shape(initial._asdict())
    result = _simulate(key, process, dt, horizon, full_shape, bridge, kept_steps)
    if is_concrete(result) and (failures := int(np.isnan(result.time).sum())):
        raise ValueError(
            f"{failures} paths became NaN or infinite: check that drift, volatility and the "
            "barriers are defined wherever a step can land, or take a smaller dt"
        )
    return result
