"""Running sums and maxima along the last axis, in time proportional to its length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.arrays import uses_numpy


def running_sum(decay: Any, values: Any, reverse: bool = False) -> Array:
    """sᵢ = decayᵢ sᵢ₋₁ + valuesᵢ, or its transpose: sᵢ = decayᵢ₊₁ sᵢ₊₁ + valuesᵢ.

    A decay of 0 starts the sum anew, and the first decay must be 0.
    """
    if uses_numpy():
        decay, values = np.broadcast_arrays(decay, values)
        # The recurrence is a bidiagonal system, and the zeros keep the leading axes apart.
        band = np.empty((2, values.size), order="F")
        band[1, :-1] = -decay.ravel()[1:]
        solved = scipy.linalg.blas.dtbsv(1, band, values.ravel(), lower=1, trans=reverse, diag=1)
        return solved.reshape(values.shape)
    decay = jnp.roll(decay, -1, -1) if reverse else decay
    return _accumulate(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), decay, values, reverse)


def running_max(starts: Any, values: Any) -> Array:
    """The largest value since the latest of ``starts``, which must mark the first entry."""
    if uses_numpy():
        lift = (np.cumsum(starts) - 1) * (np.ptp(values, axis=-1, keepdims=True) + 1)
        return np.maximum.accumulate(values + lift, -1) - lift

    def combine(a: tuple, b: tuple) -> tuple:
        return a[0] | b[0], jnp.where(b[0], b[1], jnp.maximum(a[1], b[1]))

    return _accumulate(combine, starts, values, False)


def _accumulate(combine: Callable, marks: Array, values: Array, reverse: bool) -> Array:
    """A tree of operations suits an accelerator, and a plain loop a CPU."""
    pairs = tuple(jnp.moveaxis(x, -1, 0) for x in (marks, values))
    if runs_in_lockstep():
        pairs = tuple(jnp.moveaxis(x, -1, 0) for x in jnp.broadcast_arrays(marks, values))
        return jnp.moveaxis(lax.associative_scan(combine, pairs, reverse)[1], 0, -1)

    def step(total: Array, pair: tuple) -> tuple[Array, Array]:
        total = combine((pair[0], total), pair)[1]
        return total, total

    first = jnp.zeros(jax.eval_shape(jnp.add, marks, values).shape[:-1], values.dtype)
    return jnp.moveaxis(lax.scan(step, first, pairs, reverse=reverse)[1], 0, -1)
