"""The Laplace prior, whose mode is the lasso."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.brownian.passage import passage_time
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.priors.base import Prior


class Laplace(Prior):
    """βⱼ ~ Laplace(0, scale). With σ² known, the mode is ``lasso(X, y, σ²/scale)``.

    Args:
        scale, noise_scaled, weights, names, groups: as for ``Prior``.

    Example:
        >>> Laplace().learns_scale, Laplace(0.5).learns_scale
        (True, False)
    """

    normals = 1
    uniforms = 1

    def unit(self) -> dist.Distribution:
        return dist.Laplace(validate_args=False)

    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        return jnp.sum(jnp.abs(u)), jnp.zeros(())

    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        """1/v is inverse Gaussian: the time Brownian motion with drift |u| takes to reach 1."""
        return 1 / passage_time(normal[0], uniform[0], 1.0, jnp.abs(u))


def park_casella(shape: Any, rate: Any) -> Laplace:
    """Park and Casella's (2008) prior: βⱼ ~ Laplace(0, σ/λ), with λ² ~ Gamma(shape, rate).

    Their λ is 1/scale.

    Args:
        shape, rate: of the gamma law of λ².

    Returns:
        A ``Laplace`` prior.

    Example:
        >>> park_casella(1.0, 0.1).noise_scaled
        True
    """
    shape, rate = checks.as_float("shape", shape, ()), checks.as_float("rate", rate, ())
    checks.require_positive("shape", shape)
    checks.require_positive("rate", rate)
    to_scale = dist.transforms.PowerTransform(-0.5)
    return Laplace(dist.TransformedDistribution(dist.Gamma(shape, rate), to_scale), True)
