"""The prior on the noise variance σ²."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bayeslasso_jax.designs.dense import centre
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.arrays import xp

# The default is 1/σ² down to where the noise would be lost in the rounding of y. It is proper, so
# that the posterior exists even for an outcome that has no noise.
_DEFAULT_SHAPE = 1e-3
_DEFAULT_RATE = 1e-24
"""Times n² and the variance of y."""
# Where X can fit any y, the likelihood may stay flat as σ falls, and 1/σ² would put most of the
# posterior there. A taper prevents that. It costs a small noise two degrees of freedom, no more.
_TAPER = 1e-5
"""The share of the variance of y below which the density of σ² is flat."""


class NoisePrior(NamedTuple):
    """σ² is ``known``, or InverseGamma(shape, rate); with neither, p(σ²) ∝ 1/σ².

    With a ``taper``, the density is multiplied by σ²/(σ² + taper).
    """

    known: Array | None = None
    shape: Array | None = None
    rate: Array | None = None
    taper: Array | None = None

    @property
    def is_jeffreys(self) -> bool:
        return self.known is None and self.shape is None

    def parameters(self) -> tuple[Any, Any]:
        return (0.0, 0.0) if self.shape is None else (self.shape, self.rate)

    def log_taper(self, log_sigma: Array) -> Any:
        return 0.0 if self.taper is None else -jnp.log1p(self.taper * jnp.exp(-2 * log_sigma))

    def log_density(self, log_sigma: Array) -> Array:
        """Of log σ, up to a constant."""
        shape, rate = self.parameters()
        return self.log_taper(log_sigma) - 2 * shape * log_sigma - rate * jnp.exp(-2 * log_sigma)


class NoiseVariance(dist.Distribution):
    """A ``NoisePrior`` as the law of σ².

    Draws of a prior as vague as the default would overflow, so for such a prior they are stand-ins,
    which are log-normal.
    """

    pytree_data_fields = ("noise",)
    support = dist.constraints.positive

    def __init__(self, noise: NoisePrior) -> None:
        self.noise = noise
        super().__init__(validate_args=False)

    def log_prob(self, value: Any) -> Array:
        shape, rate = self.noise.parameters()
        proper = (shape > 0) & (rate > 0)
        shape, rate = jnp.where(proper, shape, 1.0), jnp.where(proper, rate, 1.0)
        constant = shape * jnp.log(rate) - gammaln(shape)
        return constant + self.noise.log_density(0.5 * jnp.log(value)) - jnp.log(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, rate = self.noise.parameters()
        vague = shape <= _DEFAULT_SHAPE
        drawn = rate / jax.random.gamma(key, jnp.where(vague, 1, shape), sample_shape)
        return jnp.where(vague, jnp.exp(jax.random.normal(key, sample_shape)), drawn)


def read_noise(sigma2: Any, family: Family) -> NoisePrior | None:
    """Check ``sigma2``. None stands for the default, which needs y."""
    if isinstance(sigma2, NoisePrior):
        return precision.in_working_precision(sigma2)
    if not family.has_noise:
        if sigma2 is not None:
            raise ValueError(f"sigma2 must be None: {type(family).__name__} has no noise variance")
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


def default_noise(y: Array, p: int, fit_intercept: bool, weights: Any) -> NoisePrior:
    counts = xp.ones_like(y) if weights is None else weights
    n, limits = xp.sum(counts), xp.finfo(y.dtype)
    variance = counts @ centre(y, counts, fit_intercept)[0] ** 2 / n
    variance = xp.where(variance > 0, variance, limits.eps)
    taper = _TAPER * variance * (p + fit_intercept >= xp.count_nonzero(counts))
    return NoisePrior(
        shape=xp.asarray(_DEFAULT_SHAPE, y.dtype),
        rate=xp.maximum(_DEFAULT_RATE * n**2 * variance, limits.tiny**0.8),
        taper=None if weights is None and p + fit_intercept < len(y) else taper,
    )
