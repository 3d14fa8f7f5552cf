"""Distributions of a prior's scale."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class ShareExplained(Distribution):
    """The law of a scale s whose share of variance explained, s²/(s² + even²), is Beta(1, tail)."""

    pytree_data_fields = ("parameters",)
    support = constraints.positive

    def __init__(self, even: Array, tail: float) -> None:
        self.parameters = (even, tail)
        super().__init__(jnp.shape(even), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        even, tail = self.parameters
        odds = (value / even) ** 2
        return jnp.log(2 * tail * value / even**2) - (tail + 1) * jnp.log1p(odds)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        even, tail = self.parameters
        return even * jnp.sqrt(
            jnp.expm1(jax.random.exponential(key, self.shape(sample_shape)) / tail)
        )
