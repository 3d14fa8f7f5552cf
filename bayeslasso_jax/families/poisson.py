"""Counts whose variance is their mean."""

from typing import Any

import numpyro.distributions as dist
import scipy.special
from jax import Array

from bayeslasso_jax.families.base import CanonicalFamily
from bayeslasso_jax.families.counts import Counts, capped_exp, saturated_poisson
from bayeslasso_jax.numerics.arrays import xp


class Poisson(Counts, CanonicalFamily):
    """y is a count with mean exp(eta). ``family="poisson"`` means this.

    Example:
        >>> float(Poisson().mean(0.0))
        1.0
    """

    outcomes = 'a whole number, 0 or more, for family="poisson"'

    def loss(self, y: Array, eta: Array) -> Array:
        # Measured from log y, so that a large count cancels nothing.
        excess = eta - xp.log(xp.where(y > 0, y, 1))
        near = xp.expm1(xp.minimum(excess, 1)) - excess
        return xp.where((y > 0) & (excess < 1), y * near, capped_exp(eta) - y * (1 + excess))

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.Poisson(capped_exp(eta), validate_args=False)

    def residual(self, y: Array, eta: Array) -> Array:
        return y - capped_exp(eta)

    def curvature(self, y: Array, eta: Array) -> Array:
        return capped_exp(eta)

    def null_intercept(self, y: Array, weights: Array, offset: Array | None) -> Array:
        exposure = weights if offset is None else weights * xp.exp(offset)
        return xp.log(weights @ y / exposure.sum())

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        return saturated_poisson(y) - self.loss(y, eta)

    def variance(self, eta: Array, sigma: Any) -> Any:
        return capped_exp(eta)

    def _cdf(self, count: Any, mean: Any) -> Any:
        return scipy.special.pdtr(count, mean)
