"""Yes-or-no outcomes with the logistic link."""

import math
from typing import Any

import jax
import numpyro.distributions as dist
import scipy.special
from jax import Array

from bayeslasso_jax.brownian import polya_gamma
from bayeslasso_jax.families.base import Family


@jax.tree_util.register_static
class Binomial(Family):
    outcomes = '0 or 1 for family="binomial"'
    quadratic = False
    latent_variance = math.pi**2 / 3

    def admits(self, y: Any) -> Any:
        return (y == 0) | (y == 1)

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return ((weights * y).sum() == 0) | ((weights * (1 - y)).sum() == 0)

    def link(self, mean: Array) -> Array:
        return jax.scipy.special.logit(mean)

    def mean(self, eta: Any) -> Any:
        return jax.nn.sigmoid(eta) if isinstance(eta, Array) else scipy.special.expit(eta)

    def loss(self, y: Array, eta: Array) -> Array:
        return jax.nn.softplus((1 - 2 * y) * eta)

    def residual(self, y: Array, eta: Array) -> Array:
        # y − sigmoid(eta) would round to zero on a row that is well classified.
        side = 2 * y - 1
        return side * jax.nn.sigmoid(-side * eta)

    def curvature(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta)

    def recession(self, y: Array, direction: Array) -> Array:
        return (2 * y - 1) * direction

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.BernoulliLogits(eta, validate_args=False)

    def augment(self, key: Array, y: Array, eta: Array) -> tuple[Array, Array]:
        """Polson, Scott and Windle (2013): given ω ~ PG(1, eta), (y − ½)/ω is N(eta, 1/ω)."""
        precision = polya_gamma(key, eta)
        return precision, (y - 0.5) / precision
