"""Distributions of a prior's scale."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class ShareExplained(Distribution):
    """The law of a scale s, by its share of the variance explained, h = s²/(s² + even²).

    That is Kumaraswamy(``small``, ``large``), and uniform by default. Near 0 its density is
    h^(small − 1), and near 1 it is (1 − h)^(large − 1).
    """

    pytree_data_fields = ("even", "small", "large")
    support = constraints.positive

    def __init__(self, even: Array, small: Any = 1.0, large: Any = None) -> None:
        self.even, self.small, self.large = even, small, large
        super().__init__(jnp.shape(even), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        ratio, small = value / self.even, self.small
        density = (2 * small - 1) * jnp.log(ratio) - (small + 1) * jnp.log1p(ratio**2)
        if self.large is not None:
            beyond = -jnp.expm1(-small * jnp.log1p(ratio**-2))
            density += jnp.log(self.large) + (self.large - 1) * jnp.log(beyond)
        return density + jnp.log(2 * small / self.even)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        beyond = jax.random.exponential(key, self.shape(sample_shape))
        beyond = beyond if self.large is None else beyond / self.large
        minus_log_share = -jnp.log(-jnp.expm1(-beyond)) / self.small
        return self.even / jnp.sqrt(jnp.expm1(minus_log_share))


def group_factor() -> Distribution:
    """Half-t with two degrees of freedom, and a median of 1 (after Gelman 2006).

    Under a Cauchy tail the posterior would be improper wherever a group separates two classes.
    """
    return ShareExplained(jnp.sqrt(3.0), 0.5)


def log_density_of_log(law: Any, log_value: Array) -> Array:
    """Of the log of a positive variable; minus infinity outside the support."""
    value = jnp.exp(log_value)
    return jnp.where(law.support(value), law.log_prob(value) + log_value, -jnp.inf)
