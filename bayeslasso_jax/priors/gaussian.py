"""The Gaussian prior, whose mode and mean are ridge regression."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.priors.base import Prior


class Gaussian(Prior):
    """βⱼ ~ N(0, scale²). With σ² known, the mean is ``ridge(X, y, σ²/scale²)``.

    Args:
        scale, noise_scaled, weights, names, groups: as for ``Prior``.

    Example:
        >>> Gaussian(2.0, weights=[1, 0, 1]).unshrunk
        (1,)
    """

    def unit(self) -> dist.Distribution:
        return dist.Normal(validate_args=False)

    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        return jnp.zeros(()), jnp.sum(u**2)

    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        return jnp.ones_like(u)
