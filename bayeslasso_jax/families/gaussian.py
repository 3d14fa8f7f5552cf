"""Real outcomes with Gaussian noise."""

import math
from typing import Any

import numpy as np
import numpyro.distributions as dist
import scipy.special
from jax import Array

from bayeslasso_jax.families.base import CanonicalFamily
from bayeslasso_jax.numerics.arrays import xp


class Gaussian(CanonicalFamily):
    """y ~ N(eta, σ²). ``family="gaussian"`` means this.

    Example:
        >>> float(Gaussian().loss(3.0, 1.0))
        2.0
    """

    has_noise = is_location = is_least_squares = True
    step_bound = math.inf

    def loss(self, y: Array, eta: Array) -> Array:
        return 0.5 * (y - eta) ** 2

    def mean(self, eta: Array) -> Array:
        return eta

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.Normal(eta, sigma, validate_args=False)

    def link(self, mean: Array) -> Array:
        return mean

    def residual(self, y: Array, eta: Array) -> Array:
        return y - eta

    def curvature(self, y: Array, eta: Array) -> Array:
        return xp.ones_like(eta)

    def recession(self, y: Array, direction: Array) -> Array:
        return -abs(direction)

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return np.False_

    def duality_gap(self, loss: Array, shrink: Array) -> Array:
        return (1 - shrink) ** 2 * loss

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        return -0.5 * ((y - eta) / sigma) ** 2 - xp.log(sigma * math.sqrt(2 * math.pi))

    def variance(self, eta: Array, sigma: Any) -> Any:
        return sigma**2

    def predictive_interval(self, eta: Any, sigma: Any, ends: Any) -> Any:
        return _quantile(eta, sigma, ends[0]), -_quantile(-eta, sigma, 1 - ends[1])


def _quantile(means: np.ndarray, sds: np.ndarray, q: float) -> np.ndarray:
    """The quantile of each row's mixture of normals, by Newton's method inside a bracket.

    SciPy's elementwise root finder uses no derivative, and takes three times as long.
    """
    z = scipy.special.ndtri(q)
    each = means + z * sds
    low, high = each.min(1), each.max(1)
    spread = np.sqrt(means.var(1) + np.mean(sds**2))
    x = np.clip(means.mean(1) + z * spread, low, high)
    open_ = np.arange(len(x))
    for _ in range(100):
        at = x[open_]
        scores = (at[:, None] - means[open_]) / sds
        excess = scipy.special.ndtr(scores).mean(1) - q
        density = np.mean(np.exp(-0.5 * scores**2) / sds, 1) / np.sqrt(2 * np.pi)
        low[open_[excess < 0]], high[open_[excess > 0]] = at[excess < 0], at[excess > 0]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            newton = at - excess / density
        inside = (newton >= low[open_]) & (newton <= high[open_])
        x[open_] = np.where(inside, newton, (low[open_] + high[open_]) / 2)
        open_ = open_[np.abs(x[open_] - at) > 1e-5 * spread[open_]]
        if not len(open_):
            break
    return x
