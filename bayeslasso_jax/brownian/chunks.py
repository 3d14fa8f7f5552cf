"""Run an elementwise function over a large array in pieces that stay in the CPU's cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep

CHUNK = 8192


def in_chunks(function: Callable[[Array, Any], Any], values: Array, parameters: Any) -> Any:
    """``function(values, parameters)``, for a pytree of parameters that broadcast to the values.

    The samplers have dozens of intermediate arrays, and on a CPU writing those to memory costs
    more than computing them. A slow element also holds back only its own chunk.

    ``lax.map(batch_size=CHUNK)`` compiles the function again for the remainder. On 300,000 draws
    it took 1.8 times as long to compile, and 1.1 to 1.5 times as long to run.
    """
    if values.size <= 2 * CHUNK or runs_in_lockstep():
        return function(values, parameters)

    def flatten(leaf: Array) -> Array:
        return leaf.reshape(()) if leaf.size == 1 else jnp.broadcast_to(leaf, values.shape).ravel()

    flat = jax.tree.map(flatten, (values, parameters))

    def piece(offset: Array | int) -> Any:
        def cut(leaf: Array) -> Array:
            return lax.dynamic_slice_in_dim(leaf, offset, CHUNK) if leaf.ndim else leaf

        return function(*jax.tree.map(cut, flat))

    def fill(index: Array, results: Any) -> Any:
        # The last chunk overlaps the one before it, which saves padding the inputs.
        offset = jnp.minimum(index * CHUNK, values.size - CHUNK)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, offset, 0),
            results,
            piece(offset),
        )

    empty = jax.tree.map(lambda part: jnp.zeros(values.size, part.dtype), jax.eval_shape(piece, 0))
    results = lax.fori_loop(0, -(-values.size // CHUNK), fill, empty)
    return jax.tree.map(lambda result: result.reshape(values.shape), results)
