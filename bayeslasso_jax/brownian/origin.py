"""Barriers as distances from the start, which keep their digits far from the origin."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.brownian.interval import Parameters, as_floats, is_concrete

RESOLUTION = 2**-9
"""The largest rounding error of a position that is accepted, as a share of what it must resolve."""


def is_coarse(position: Array, distance: Any) -> Array:
    """Whether the numbers near ``position`` are too far apart to resolve ``distance``."""
    return float(jnp.finfo(position.dtype).eps) * jnp.abs(position) > RESOLUTION * distance


def remainders(parameters: Parameters) -> tuple[Any, ...]:
    """What rounding to float32 takes from the lower barrier, the upper one and the start.

    Traced values are rounded already. Where that may have moved them, the start's is NaN.
    """
    places = parameters.lower, parameters.upper, parameters.start
    if is_concrete(places):
        with np.errstate(over="ignore", invalid="ignore"):
            exact = (np.asarray(x, float) for x in places)
            lost = [(x - x.astype(np.float32)).astype(np.float32) for x in exact]
        return tuple(np.nan_to_num(x, posinf=0, neginf=0) for x in lost)
    # Beside a value that is rounded, the others must round too: equal values then stay equal.
    zeros = [np.zeros(np.shape(x), np.float32) for x in places]
    lower, upper, start = as_floats(*places)
    return *zeros[:2], jnp.where(is_coarse(start, upper - lower), np.float32("nan"), zeros[2])


@jax.jit
def from_start(parameters: Parameters, lost: tuple[Any, ...]) -> Parameters:
    """The same problem with its start at 0, given the ``remainders``."""
    lower, upper, drift, volatility, start = as_floats(*parameters)
    lower, upper = lower - start, upper - start
    if start.dtype == jnp.float32:
        lost = jax.lax.stop_gradient(lost)
        lower, upper = lower + (lost[0] - lost[2]), upper + (lost[1] - lost[2])
    return Parameters(lower, upper, drift, volatility, jnp.zeros_like(start))
