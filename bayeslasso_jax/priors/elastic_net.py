"""The elastic-net prior: a Laplace density times a Gaussian one."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.brownian.passage import passage_time
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import normal_tail
from bayeslasso_jax.priors.base import Prior


@dataclasses.dataclass(frozen=True, eq=False)
class ElasticNet(Prior):
    """p(βⱼ) ∝ exp(−ρ|βⱼ|/scale − ½(1 − ρ)βⱼ²/scale²), with ρ = ``l1_ratio`` strictly in (0, 1).

    With σ² known, the mode is ``lasso(X, y, σ²ρ/scale, l2=σ²(1 − ρ)/scale²)``. Written this way the
    normalising constant is proportional to the scale, so a learned scale has the right posterior.

    Args:
        l1_ratio: ρ.
        scale, noise_scaled, weights, names, groups: as for ``Prior``.

    Example:
        >>> ElasticNet(l1_ratio=0.9).l1_ratio
        0.9
    """

    l1_ratio: Any = dataclasses.field(default=0.5, kw_only=True)

    normals = 1
    uniforms = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        ratio = checks.as_float("l1_ratio", self.l1_ratio, ())
        wanted = "strictly between 0 and 1 (the ends are priors.Gaussian and priors.Laplace)"
        checks.require("l1_ratio", ratio, lambda r: (r > 0) & (r < 1), wanted)

    def unit(self) -> dist.Distribution:
        return _StandardElasticNet(jnp.asarray(self.l1_ratio, float))

    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        return self.l1_ratio * jnp.sum(jnp.abs(u)), (1 - self.l1_ratio) * jnp.sum(u**2)

    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        """Only the Laplace factor needs a latent precision; the Gaussian one adds its own."""
        precision = passage_time(normal[0], uniform[0], self.l1_ratio, jnp.abs(u))
        return 1 / (precision + 1 - self.l1_ratio)


class _StandardElasticNet(dist.Distribution):
    """|u|√(1 − ρ) is a standard normal's excess over ρ/√(1 − ρ)."""

    arg_constraints: ClassVar = {"l1_ratio": dist.constraints.unit_interval}
    support = dist.constraints.real

    def __init__(self, l1_ratio: Array) -> None:
        self.l1_ratio = l1_ratio
        super().__init__(validate_args=False)

    def _shape(self) -> tuple[Array, Array]:
        stretch = jnp.sqrt(1 - self.l1_ratio)
        return self.l1_ratio / stretch, stretch

    def log_prob(self, value: Any) -> Array:
        cut, stretch = self._shape()
        return normal_tail.log_density(cut, jnp.abs(value) * stretch) + jnp.log(stretch / 2)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        cut, stretch = self._shape()
        signed = jax.random.laplace(key, sample_shape)
        return jnp.sign(signed) * normal_tail.inverse_survival(cut, -jnp.abs(signed)) / stretch

    @property
    def variance(self) -> Array:
        cut, stretch = self._shape()
        mean, variance = normal_tail.moments(cut)
        return (variance + mean**2) / stretch**2
