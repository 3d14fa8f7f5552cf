"""A diffusion whose barriers and coefficients are numbers or functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from bayeslasso_jax.brownian.interval import Parameters, as_array, as_floats, is_concrete

Barrier = ArrayLike | Callable[[Array], ArrayLike]
Coefficient = ArrayLike | Callable[[Array, Array], ArrayLike]


def as_process(*values: Any) -> Parameters:
    """Functions become pytrees, so that the arguments of a Partial are traced."""

    def as_argument(value: Any) -> Any:
        if not callable(value):
            return as_array(value)
        return value if isinstance(value, Partial) else Partial(value)

    return Parameters(*map(as_argument, values))


def at_time_zero(process: Parameters) -> Parameters:
    """The parameters at the start, for checking."""

    def values() -> Parameters:
        lower, upper, drift, volatility, start = process
        state, zero = as_floats(start, 0.0)
        ends = (as_array(x(zero)) if callable(x) else x for x in (lower, upper))
        rates = (as_array(x(state, zero)) if callable(x) else x for x in (drift, volatility))
        return Parameters._make((*ends, *rates, start))

    initial = values()
    if any(map(callable, process)) and is_concrete((initial, process)):
        # In float32, barriers far from the origin could round to the same number.
        with jax.enable_x64(True):
            return jax.device_get(values())
    return initial


def known_distances(process: Parameters) -> list[Any]:
    """Each barrier less the start, taken in float64; None for a function or a traced value."""
    start = process.start
    return [
        np.subtract(x, start, dtype=float) if is_concrete((x, start)) and not callable(x) else None
        for x in process[:2]
    ]


def common_dtype(*values: Any) -> np.dtype:
    """The floating type of the values that are not functions, which is at least float32."""
    numbers = (x for x in values if not callable(x))
    return jnp.promote_types(jnp.result_type(*numbers, float), jnp.float32)


def from_start(process: Parameters, distances: list[Any], dtype: np.dtype) -> Parameters:
    """The process with its constant barriers measured from the start, as ``barriers`` expects."""
    start = jnp.asarray(process.start, dtype)
    lower, upper = (
        x if callable(x) else jnp.asarray(x, dtype) - start if known is None else known
        for x, known in zip(process[:2], distances, strict=True)
    )
    return process._replace(lower=lower, upper=upper, start=start)


def evaluate(value: Any, *arguments: Array) -> Array:
    """A number, or a function at these arguments, in their precision."""
    return jnp.asarray(value(*arguments) if callable(value) else value, arguments[0].dtype)


def barriers(process: Parameters, time: Array) -> list[Array]:
    """Both barriers, measured from the start. In ``process``, constant ones are so already."""
    return [evaluate(x, time) - (process.start if callable(x) else 0) for x in process[:2]]


def coefficients(process: Parameters, displacement: Array, time: Array) -> list[Array]:
    """The drift and the volatility."""
    return [evaluate(x, process.start + displacement, time) for x in process[2:4]]
