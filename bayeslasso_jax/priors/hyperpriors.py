"""Distributions of a prior's scale."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class ShareExplained(Distribution):
    """The law of a scale s for which the share of variance explained, s²/(s² + median²), is uniform."""

    arg_constraints: ClassVar = {"median": constraints.positive}  # type: ignore[misc]
    support = constraints.positive

    def __init__(self, median: Array) -> None:
        self.median = median
        super().__init__(jnp.shape(median), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        log_odds = 2 * jnp.log(value / self.median)
        return math.log(2) + log_odds - 2 * jax.nn.softplus(log_odds) - jnp.log(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.median * jnp.exp(jax.random.logistic(key, self.shape(sample_shape)) / 2)
