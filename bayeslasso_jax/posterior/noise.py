"""The prior on the noise variance σ²."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax import checks
from bayeslasso_jax.data import centre
from bayeslasso_jax.families import Family

# The default is close to 1/σ² wherever the noise is over a millionth of the variance of y, and is
# proper, so that the posterior exists even when the data can be fitted exactly.
_DEFAULT_SHAPE = 1e-3
_DEFAULT_RATE = 1e-6


class NoisePrior(NamedTuple):
    """σ² is ``known``, or InverseGamma(shape, rate); with neither, p(σ²) ∝ 1/σ²."""

    known: Array | None = None
    shape: Array | None = None
    rate: Array | None = None

    @property
    def is_jeffreys(self) -> bool:
        return self.known is None and self.shape is None

    def parameters(self) -> tuple[Any, Any]:
        return (0.0, 0.0) if self.shape is None else (self.shape, self.rate)


def read_noise(sigma2: Any, family: Family) -> NoisePrior | None:
    """Check ``sigma2``. None stands for the default, which needs y."""
    if isinstance(sigma2, NoisePrior):
        return sigma2
    if not family.quadratic:
        if sigma2 is not None:
            raise ValueError("sigma2 must be None: a binomial outcome has no noise variance")
        return NoisePrior(known=checks.as_float("sigma2", 1.0))
    if sigma2 is None:
        return None
    if isinstance(sigma2, str) and sigma2 == "jeffreys":
        return NoisePrior()
    if isinstance(sigma2, dist.InverseGamma):
        gamma: Any = sigma2.base_dist
        shape = checks.as_float("sigma2's concentration", gamma.concentration, ())
        rate = checks.as_float("sigma2's rate", gamma.rate, ())
        checks.require_non_negative("sigma2's concentration", shape)
        checks.require_non_negative("sigma2's rate", rate)
        return NoisePrior(shape=shape, rate=rate)
    if isinstance(sigma2, str | dist.Distribution):
        raise ValueError(
            f'sigma2 must be a number, a NumPyro InverseGamma, "jeffreys" or None, not {sigma2!r}'
        )
    known = checks.as_float("sigma2", sigma2, ())
    checks.require_positive("sigma2", known)
    return NoisePrior(known=known)


def default_noise(y: Array, fit_intercept: bool) -> NoisePrior:
    variance = jnp.mean(centre(y, jnp.ones_like(y), fit_intercept)[0] ** 2)
    variance = jnp.where(variance > 0, variance, jnp.finfo(y.dtype).eps)
    return NoisePrior(shape=jnp.asarray(_DEFAULT_SHAPE, y.dtype), rate=_DEFAULT_RATE * variance)
