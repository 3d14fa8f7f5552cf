"""The spike-and-slab prior, under which most coefficients are exactly zero."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.priors.sparse import SparsePrior, default_slab


class SpikeAndSlab(SparsePrior):
    """βⱼ ~ N(0, scale²) with probability π, and otherwise 0. This is BayesC, with π learned.

    By default the share of the variance that one effect explains, beside the noise, is uniform.
    NUTS cannot sample a point mass, so this prior needs the Gibbs sampler.

    Args:
        expected_effects: about how many coefficients are not zero, before the data are seen. It
            is a weak guess: π ~ Beta(1, p/expected_effects). By default 1.
        scale, noise_scaled, weights, names, groups: as for ``Prior``.

    Example:
        >>> SpikeAndSlab(expected_effects=5).learns_scale
        True
    """

    has_density = False

    def default_hyperprior(self, p: Array, n: int, family: Family) -> dist.Distribution:
        return default_slab(jnp.ones(()), family)

    def unit(self) -> dist.Distribution:
        return dist.Normal(validate_args=False)

    def unit_given(self, latent: dict[str, Array], over_sigma: Array) -> dist.Distribution:
        return _ZeroOrNormal(latent["share"])

    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        return jnp.zeros(()), jnp.sum(u**2)

    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        return (u != 0).astype(u.dtype)


class _ZeroOrNormal(dist.Distribution):
    """``log_prob`` is a probability at zero, and a density elsewhere."""

    pytree_data_fields = ("share",)
    support = dist.constraints.real

    def __init__(self, share: Array) -> None:
        self.share = share
        super().__init__(validate_args=False)

    def log_prob(self, value: Any) -> Array:
        slab = jnp.log(self.share) + dist.Normal(validate_args=False).log_prob(value)
        return jnp.where(value == 0, jnp.log1p(-self.share), slab)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        coin, size = jax.random.split(key)
        included = jax.random.bernoulli(coin, self.share, sample_shape)
        return jnp.where(included, jax.random.normal(size, sample_shape), 0)
