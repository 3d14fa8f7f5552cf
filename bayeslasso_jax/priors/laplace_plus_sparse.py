"""A Laplace background, and a few effects that stand out of it."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr

from bayeslasso_jax.families import Family
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.priors.base import check_scale
from bayeslasso_jax.priors.hyperpriors import ShareExplained
from bayeslasso_jax.priors.laplace import Laplace
from bayeslasso_jax.priors.sparse import SparsePrior, default_slab

# With p ≫ n the data cannot tell a background from noise, so its share h stays near its prior, and
# σ² is 1 − h of what is left unexplained. A uniform h would then keep σ below its value whenever
# there is no background. Beta(⅓, 1) gives that case a fair part of the mass.
_LEAST_POWER = 1 / 3


@dataclasses.dataclass(frozen=True, eq=False)
class LaplacePlusSparse(SparsePrior):
    """βⱼ is Laplace(0, scale) plus, with probability π, a term from N(0, σ² slab_scale²).

    The data decide whether a few effects explain y, or many small ones, or both. Zhou, Carbonetto
    and Stephens (2013) do the same with a normal background.

    Args:
        slab_scale: a positive number or its hyperprior, always in units of σ. It refers to the
            same columns as ``scale``. By default the share of the variance that one such effect
            explains, beside the noise, is uniform.
        expected_effects: about how many effects stand out, before the data are seen. It is a weak
            guess: π ~ Beta(1, p/expected_effects). By default one for every 40 rows, from 1 to 10.
        scale, noise_scaled, weights, names, groups: as for ``Prior``. They are for the
            background, but for the weights.

    Example:
        >>> LaplacePlusSparse(weights=[0, 1, 1]).unshrunk
        (0,)
    """

    slab_scale: Any = dataclasses.field(default=None, kw_only=True)

    normals, uniforms = Laplace.normals, Laplace.uniforms
    unit, energy, draw_variances = Laplace.unit, Laplace.energy, Laplace.draw_variances

    def __post_init__(self) -> None:
        super().__post_init__()
        check_scale("slab_scale", self.slab_scale)

    @property
    def learns_slab(self) -> bool:
        return self.slab_scale is None or isinstance(self.slab_scale, dist.Distribution)

    @property
    def follows_noise(self) -> bool:
        return True

    def resolve(self, column_sd: Array, n: int, family: Family) -> Self:
        prior = super().resolve(column_sd, n, family)
        if self.slab_scale is not None:
            given = self.slab_scale
            return prior.replace(
                slab_scale=given if self.learns_slab else xp.asarray(given, column_sd.dtype)
            )
        shrunk = (prior.weights > 0) & (prior.weights < xp.inf) & (column_sd < xp.inf)
        sizes = xp.where(shrunk, column_sd, 1) / xp.where(shrunk, prior.weights, 1)
        typical = xp.exp(xp.sum(xp.log(sizes)) / prior.candidates)
        return prior.replace(slab_scale=default_slab(typical, family))

    def default_expected_effects(self, n: int, candidates: Array) -> Any:
        """More rows can show more effects. Expecting too few would leave those that they show in a
        wide background, which is a second mode that the chains seldom leave."""
        return xp.maximum(xp.minimum(min(n / 40, 10), candidates / 2), 1)

    def default_hyperprior(self, p: Array, n: int, family: Family) -> dist.Distribution:
        power = jnp.clip(n / p, _LEAST_POWER, 1)
        return ShareExplained(
            jnp.sqrt(family.latent_variance / (2 * p)), power, None if family.has_noise else 2.0
        )

    def fixed_numbers(self) -> list[Any]:
        return super().fixed_numbers() + [self.slab_scale] * (not self.learns_slab)

    def hyperpriors(self) -> dict[str, dist.Distribution]:
        return super().hyperpriors() | ({"slab_scale": self.slab_scale} if self.learns_slab else {})

    def unit_given(self, latent: dict[str, Array], over_sigma: Array) -> "_Mixture":
        return _Mixture(latent["share"], latent.get("slab_scale", self.slab_scale) / over_sigma)

    def inclusion_given(self, u: Array, latent: dict[str, Array], over_sigma: Array) -> Array:
        background, both = self.unit_given(latent, over_sigma).parts(u)
        return jax.nn.sigmoid(both - background)


class _Mixture(dist.Distribution):
    """A standard Laplace variable plus, with probability ``share``, a normal one of sd ``sd``."""

    pytree_data_fields = ("share", "sd")
    support = dist.constraints.real

    def __init__(self, share: Array, sd: Array) -> None:
        self.share, self.sd = share, sd
        super().__init__(validate_args=False)

    def parts(self, value: Array) -> tuple[Array, Array]:
        """The log of the joint density of the value and the normal term's absence, or presence."""
        z = value / self.sd
        both = jnp.logaddexp(_log_side(z, self.sd), _log_side(-z, self.sd))
        alone = jnp.log1p(-self.share) - jnp.abs(value)
        return alone - math.log(2), both + jnp.log(self.share / 2)

    def log_prob(self, value: Any) -> Array:
        return jnp.logaddexp(*self.parts(value))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        small, coin, large = jax.random.split(key, 3)
        included = jax.random.bernoulli(coin, self.share, sample_shape)
        extra = included * self.sd * jax.random.normal(large, sample_shape)
        return jax.random.laplace(small, sample_shape) + extra


def _log_side(z: Array, sd: Array) -> Array:
    """The log of exp(sd²/2 − sd·z) Φ(z − sd), the part of the convolution from one side of zero.

    Far into the tail the two exponents cancel, so there it is φ(z) times Mills' ratio at sd − z.
    """
    cut, far = sd - z, sd - z > 12
    near = sd * (sd / 2 - z) + log_ndtr(-jnp.where(far, 0, cut))
    fraction = cut = jnp.where(far, cut, 12)
    for term in range(10, 0, -1):
        fraction = cut + term / fraction
    return jnp.where(far, -0.5 * (z**2 + math.log(2 * math.pi)) - jnp.log(fraction), near)
