"""The time that Brownian motion takes to reach a single barrier: the inverse-Gaussian law."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def passage_time(normal: Array, uniform: Array, distance: ArrayLike, drift: ArrayLike) -> Array:
    """Turn a standard normal and a uniform into the time to cover ``distance`` at ``drift`` ≥ 0.

    The law is inverse Gaussian with mean distance/drift and shape distance², and Lévy at zero
    drift. This is the method of Michael, Schucany and Haas (1976), with the smaller root of their
    quadratic written as a sum of positive terms: the usual form subtracts two numbers of size
    mean² and returns zero or less when the mean is large. The caller supplies the random numbers
    so that it can draw them in bulk.
    """
    peclet = jnp.multiply(distance, drift)  # The Péclet number: drift against diffusion.
    half_chi2 = jnp.maximum(0.5 * normal**2, jnp.finfo(normal.dtype).eps ** 2)
    root = peclet + half_chi2 + jnp.sqrt(half_chi2 * (half_chi2 + 2 * peclet))
    take_smaller = uniform * (root + peclet) <= root
    safe_drift = jnp.where(take_smaller, 1, drift)
    return jnp.where(take_smaller, jnp.square(distance) / root, root / safe_drift**2)


def draw_passage_time(key: Array, distance: Array, drift: Array) -> Array:
    """One draw of ``passage_time`` for each element of ``distance``."""
    normal_key, uniform_key = jax.random.split(key)
    normal = jax.random.normal(normal_key, distance.shape, distance.dtype)
    uniform = jax.random.uniform(uniform_key, distance.shape, distance.dtype)
    return passage_time(normal, uniform, distance, drift)
