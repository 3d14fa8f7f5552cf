"""What the families for counts share: the log link, and what follows from it."""

import abc
import math
from typing import Any

import numpy as np
from jax import Array

from bayeslasso_jax.families.base import Family
from bayeslasso_jax.numerics.arrays import gammaln, xp

_DRAWS_IN_A_MIXTURE = 500
_SERIES_FROM = 15.0


def capped_exp(eta: Any) -> Array:
    """Finite with room to spare, so that a row of no weight counts as 0 whatever its eta."""
    eta = xp.asarray(eta) + 0.0
    return xp.exp(xp.minimum(eta, 0.8 * float(np.log(xp.finfo(eta.dtype).max))))


def stirling_error(x: Any) -> Array:
    """log Γ(x) less Stirling's formula for it. With this, large terms cancel on paper."""
    large, small = xp.maximum(x, _SERIES_FROM), xp.minimum(x, _SERIES_FROM)
    square = 1 / large**2
    series = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / large
    direct = gammaln(small) - (small - 0.5) * xp.log(small) + small - 0.5 * math.log(2 * math.pi)
    return xp.where(x > _SERIES_FROM, series, direct)


def saturated_poisson(y: Array) -> Array:
    """The log-probability of each count, were it the mean."""
    seen = xp.where(y > 0, y, 1.0)
    return xp.where(y > 0, -0.5 * xp.log(2 * math.pi * seen) - stirling_error(seen), 0)


class Counts(Family):
    degenerate_outcomes = "only zeros"
    step_bound = 1.0

    def is_discrete(self) -> bool:
        return True

    def mean(self, eta: Array) -> Array:
        return capped_exp(eta)

    def link(self, mean: Array) -> Array:
        return xp.log(mean)

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y < np.inf) & (y == y.round())

    def stratify(self, y: Any) -> Any:
        return y > 0

    def recession(self, y: Array, direction: Array) -> Array:
        return xp.where(y > 0, -abs(direction), -direction)

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return (weights * y).sum() == 0

    def predictive_interval(self, eta: Any, sigma: Any, ends: Any) -> Any:
        """The least counts that the mixture over the draws reaches with these probabilities."""
        some = slice(None, None, eta.shape[1] // _DRAWS_IN_A_MIXTURE + 1)
        family: Any = self.at_draws(some)
        mean = np.asarray(self.mean(eta[:, some]))
        return [family._quantile(mean, end) for end in ends]

    @abc.abstractmethod
    def _cdf(self, count: Any, mean: Any) -> Any: ...

    def _quantile(self, mean: np.ndarray, q: float) -> np.ndarray:
        """By bisection. Markov's inequality bounds it, at any mean that few enough draws exceed."""
        spare = (1 - q) / 2
        low = np.full(len(mean), -1.0)
        high = np.ceil(np.quantile(mean, 1 - spare, axis=1, method="higher") / spare)
        while (open_ := np.flatnonzero(high - low > 1 + 1e-9 * high)).size:
            middle = np.floor((low[open_] + high[open_]) / 2)
            reached = self._cdf(middle[:, None], mean[open_]).mean(1) >= q
            high[open_[reached]], low[open_[~reached]] = middle[reached], middle[~reached]
        return high
