"""The horseshoe prior, which shrinks noise almost to zero and leaves signals almost alone."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.priors.base import Prior
from bayeslasso_jax.priors.hyperpriors import ShareExplained

_EXPECTED_SIGNALS = 5


class Horseshoe(Prior):
    """βⱼ ~ N(0, scale² λⱼ²) with λⱼ ~ HalfCauchy(1) (Carvalho, Polson and Scott 2010).

    The default scale is half-Cauchy, centred where about five coefficients, or half of them if that
    is fewer, escape shrinkage (Piironen and Vehtari 2017). For a binary outcome its tail is
    lighter.

    Args:
        scale, noise_scaled, weights, names, groups: as for ``Prior``.

    Example:
        >>> Horseshoe().learns_scale
        True
    """

    uniforms = 4
    sweeps_per_draw = 3

    def default_hyperprior(self, p: Array, n: int, family: Family) -> dist.Distribution:
        signals = jnp.minimum(_EXPECTED_SIGNALS, p / 2)
        median = signals / (p - signals) * jnp.sqrt(family.latent_variance / n)
        if family.has_noise:
            return dist.HalfCauchy(median, validate_args=False)
        # On separable classes the room for a flat intercept grows as fast as a Cauchy tail falls,
        # and the posterior would be improper. This law has the same median, and a tail of 1/scale².
        return ShareExplained(3**0.5 * median, 0.5)

    def unit(self) -> dist.Distribution:
        return dist.Normal(validate_args=False)

    def local_scale(self) -> dist.Distribution:
        return dist.HalfCauchy(validate_args=False)

    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        return jnp.zeros(()), jnp.sum(u**2 / variances)

    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        """Two passes of Makalic and Schmidt's (2016) augmentation, in which all is exponential."""
        precision = 1 / previous
        for first, second in -jnp.log(uniform).reshape(2, 2, -1):
            precision = second / (first / (1 + precision) + 0.5 * u**2)
        return 1 / precision
