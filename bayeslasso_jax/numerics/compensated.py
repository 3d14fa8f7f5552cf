"""A sum of products in twice float32's digits, for cancelling a large offset under a trace."""

import jax.numpy as jnp
from jax import Array, lax


def dot(coef: Array, point: Array, *addends: Array) -> tuple[Array, Array]:
    """coef @ point + Σ addends in float32, and what rounding that sum has left out."""
    # Each half has 12 significant bits, so the products of halves are exact.
    products = [a * b for a in _halves(coef) for b in _halves(point)]
    high = jnp.concatenate([*products, *(x[..., None] for x in addends)], -1)
    low = jnp.zeros(high.shape[:-1], high.dtype)
    while (count := high.shape[-1]) > 1:
        high = jnp.pad(high, [(0, 0)] * low.ndim + [(0, count % 2)])
        high, errors = _two_sum(high[..., ::2], high[..., 1::2])
        low += jnp.sum(errors, -1)
    return _two_sum(high[..., 0], low)


def _halves(x: Array) -> tuple[Array, Array]:
    upper = lax.reduce_precision(lax.stop_gradient(x), 8, 11)
    return upper, x - upper


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's rounded sum and its exact error."""
    total = a + b
    # The barrier keeps the compiler from cancelling terms that are equal only on paper.
    fixed_a, fixed_b, fixed = lax.optimization_barrier(lax.stop_gradient((a, b, total)))
    from_b = fixed - fixed_a
    return total, (fixed_a - (fixed - from_b)) + (fixed_b - from_b)
