"""The five parameters of an exit problem: their checks, and their reduction to three."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Parameters(NamedTuple):
    """dX = drift dt + volatility dW from ``start``, stopped at ``lower`` or ``upper``."""

    lower: Any
    upper: Any
    drift: Any
    volatility: Any
    start: Any


class Interval(NamedTuple):
    """The same problem at unit volatility, from 0 until ``up`` or −``down``. Time is unchanged."""

    up: Array
    down: Array
    drift: Array

    @property
    def one_sided(self) -> Array:
        return jnp.isinf(self.up) | jnp.isinf(self.down)

    def closed(self, distance: ArrayLike = 1.0) -> "Interval":
        """Move an infinite barrier in to ``distance``."""
        up, down = (jnp.where(jnp.isinf(x), distance, x) for x in (self.up, self.down))
        return Interval(up, down, self.drift)


def is_concrete(value: Any) -> bool:
    """Whether the value can be looked at now, rather than only when a trace runs."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def as_array(value: Any) -> Any:
    """Make sequences and Series into arrays, leaving concrete values concrete under a trace."""
    if isinstance(value, jax.Array | float):
        return value
    if isinstance(value, int):
        return float(value)
    return np.asarray(value, dtype=float) if is_concrete(value) else jnp.asarray(value)


def as_floats(*values: Any) -> list[Array]:
    """The values in their common floating type, which is at least float32."""
    dtype = jnp.promote_types(jnp.result_type(*values, float), jnp.float32)
    return [jnp.asarray(value, dtype) for value in values]


def require(holds: Callable[..., Any], message: str, **values: Any) -> None:
    """Raise ValueError, showing the first offender, unless ``holds`` or a value is traced."""
    if not is_concrete(values):
        return
    arrays = np.broadcast_arrays(*map(np.asarray, values.values()))
    bad = ~np.asarray(holds(*arrays))
    if bad.any():
        shown = (f"{name}={array[bad][0]:g}" for name, array in zip(values, arrays, strict=True))
        raise ValueError(f"{message}; got {', '.join(shown)}")


def common_shape(values: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape that the named values broadcast to."""
    shapes = {name: np.shape(value) for name, value in values.items()}
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"shapes do not broadcast together: {shapes}") from None


def check(parameters: Parameters) -> None:
    """Raise ValueError for any bad value that is concrete."""
    lower, upper, drift, volatility, start = parameters
    common_shape(parameters._asdict())
    require(np.less, "lower must be below upper", lower=lower, upper=upper)
    require(np.isfinite, "drift must be finite", drift=drift)
    require(is_positive, "volatility must be positive and finite", volatility=volatility)
    require(np.isfinite, "start must be finite", start=start)
    require(np.less_equal, "start must lie between the barriers", lower=lower, start=start)
    require(np.less_equal, "start must lie between the barriers", start=start, upper=upper)


def is_positive(x: Any) -> Any:
    """Whether ``x`` is positive and finite."""
    return (x > 0) & (x < np.inf)


def is_side(x: Any) -> Any:
    """Whether ``x`` names a barrier in either of the usual codings, 1 and 0 or 1 and −1."""
    return (x == 1) | (x == 0) | (x == -1)


def is_valid(parameters: Parameters) -> Array:
    """The conditions of ``check``, for values that are traced."""
    lower, upper, drift, volatility, start = parameters
    inside = (lower < upper) & (lower <= start) & (start <= upper)
    return inside & jnp.isfinite(start) & jnp.isfinite(drift) & is_positive(volatility)


def standardise(parameters: Parameters) -> tuple[Interval, Array]:
    """The interval, with a harmless one in place of each bad member, and which are good."""
    parameters = Parameters(*jnp.broadcast_arrays(*as_floats(*parameters)))
    valid = is_valid(parameters) & (jnp.isfinite(parameters.lower) | jnp.isfinite(parameters.upper))
    lower, upper, drift, volatility, start = (
        jnp.where(valid, value, harmless)
        for value, harmless in zip(parameters, (-1, 1, 0, 1, 0), strict=True)
    )

    def scaled(distance: Array) -> Array:
        # Dividing infinity by the volatility would put NaN in the volatility's gradient.
        infinite = jnp.isinf(distance)
        return jnp.where(infinite, jnp.inf, jnp.where(infinite, 0, distance) / volatility)

    return Interval(scaled(upper - start), scaled(start - lower), drift / volatility), valid


def interval_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of an Interval as one of Parameters that is NaN for bad members."""

    @functools.wraps(function)
    def wrapped(parameters: Parameters, *arguments: Any) -> Any:
        interval, valid = standardise(parameters)
        results = function(interval, *arguments)
        return jax.tree.map(lambda result: jnp.where(valid, result, jnp.nan), results)

    return jax.jit(wrapped)


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """A count or a sequence of counts, as a tuple."""
    sizes = np.atleast_1d(shape)
    if sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0):
        raise ValueError(f"shape must be made of integers that are not negative; got {shape}")
    return tuple(sizes.tolist())
