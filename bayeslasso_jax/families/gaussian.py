"""Real outcomes with Gaussian noise."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families.base import Family


@jax.tree_util.register_static
class Gaussian(Family):
    outcomes = "finite"
    quadratic = True
    latent_variance = 1.0

    def admits(self, y: Any) -> Any:
        return abs(y) < np.inf

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return np.False_

    def link(self, mean: Array) -> Array:
        return mean

    def mean(self, eta: Any) -> Any:
        return eta

    def loss(self, y: Array, eta: Array) -> Array:
        return 0.5 * (y - eta) ** 2

    def residual(self, y: Array, eta: Array) -> Array:
        return y - eta

    def curvature(self, eta: Array) -> Array:
        return jnp.ones_like(eta)

    def recession(self, y: Array, direction: Array) -> Array:
        return -jnp.abs(direction)

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.Normal(eta, sigma, validate_args=False)

    def augment(self, key: Array, y: Array, eta: Array) -> tuple[Array, Array]:
        return jnp.ones_like(y), y
