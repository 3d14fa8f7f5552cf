"""Yes-or-no outcomes with the logistic link."""

import math
from typing import Any

import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.brownian import polya_gamma
from bayeslasso_jax.families.base import CanonicalFamily
from bayeslasso_jax.numerics.arrays import sigmoid, softplus, xp


class Binomial(CanonicalFamily):
    """y is 0 or 1, with log-odds eta. ``family="binomial"`` means this.

    Example:
        >>> float(Binomial().mean(0.0))
        0.5
    """

    outcomes = '0 or 1 for family="binomial"'
    degenerate_outcomes = "only one class"
    latent_variance = math.pi**2 / 3
    step_bound = 1.0
    augments_means = True

    def loss(self, y: Array, eta: Array) -> Array:
        return softplus((1 - 2 * y) * eta)

    def mean(self, eta: Array) -> Array:
        return sigmoid(eta)

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.BernoulliLogits(eta, validate_args=False)

    def link(self, mean: Array) -> Array:
        return xp.log(mean / (1 - mean))

    def admits(self, y: Any) -> Any:
        return (y == 0) | (y == 1)

    def stratify(self, y: Any) -> Any:
        return y

    def residual(self, y: Array, eta: Array) -> Array:
        # y − sigmoid(eta) would round to zero on a row that is well classified.
        side = 2 * y - 1
        return side * sigmoid(-side * eta)

    def curvature(self, y: Array, eta: Array) -> Array:
        return sigmoid(eta) * sigmoid(-eta)

    def recession(self, y: Array, direction: Array) -> Array:
        return (2 * y - 1) * direction

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return ((weights * y).sum() == 0) | ((weights * (1 - y)).sum() == 0)

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        size = xp.where(eta > 0, eta, -eta)
        return -size * xp.where(eta > 0, 1 - y, y) - softplus(-size)

    def variance(self, eta: Array, sigma: Any) -> Any:
        return sigmoid(eta) * sigmoid(-eta)

    def predictive_interval(self, eta: Any, sigma: Any, ends: Any) -> Any:
        """An interval for a 0 or a 1 says little, so this one is for the probability."""
        return np.quantile(self.mean(eta), ends, axis=1)

    def augment(self, key: Array, y: Array, eta: Array, sigma: Array) -> tuple[Array, Array]:
        """Polson, Scott and Windle (2013): given ω ~ PG(1, eta), (y − ½)/ω is N(eta, 1/ω)."""
        precision = polya_gamma(key, eta)
        return precision, (y - 0.5) / precision
