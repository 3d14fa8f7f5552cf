"""Distributions of a prior's scale."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class ShareExplained(Distribution):
    """The law of a scale s whose share of variance explained, s²/(s² + even²), is uniform."""

    pytree_data_fields = ("even",)
    support = constraints.positive

    def __init__(self, even: Array) -> None:
        self.even = even
        super().__init__(jnp.shape(even), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return jnp.log(2 * value / self.even**2) - 2 * jnp.log1p((value / self.even) ** 2)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        odds = jnp.expm1(jax.random.exponential(key, self.shape(sample_shape)))
        return self.even * jnp.sqrt(odds)
