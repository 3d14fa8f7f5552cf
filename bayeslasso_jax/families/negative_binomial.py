"""Counts that vary more than Poisson ones."""

from typing import Any

import numpyro.distributions as dist
import scipy.special
from jax import Array

from bayeslasso_jax.families.counts import Counts, capped_exp, saturated_poisson, stirling_error
from bayeslasso_jax.numerics.arrays import sigmoid, softplus, xp


class NegativeBinomial(Counts):
    """y is a count with mean μ = exp(eta) and variance μ + dispersion · μ².

    ``family="negative_binomial"`` means this.

    Args:
        dispersion: a positive number, or None to learn it; its square root then has an
            Exponential(1) prior. The mode needs a number.

    Example:
        >>> float(NegativeBinomial(0.5).variance(0.0, 1.0))
        1.5
    """

    dispersion: Any = None

    outcomes = 'a whole number, 0 or more, for family="negative_binomial"'
    positive_parameters = ("dispersion",)

    def hyperpriors(self) -> dict[str, dist.Distribution]:
        if self.dispersion is not None:
            return {}
        return {"dispersion": dist.Weibull(1.0, 0.5, validate_args=False)}

    def loss(self, y: Array, eta: Array) -> Array:
        shift, seen = xp.log(self.dispersion), xp.where(y > 0, y, 1)
        rise = softplus(-eta - shift) - xp.log1p(1 / (self.dispersion * seen))
        fall = softplus(eta + shift) - xp.log1p(self.dispersion * y)
        return xp.maximum(y * rise + fall / self.dispersion, 0)

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return _Law(eta, self.dispersion)

    def residual(self, y: Array, eta: Array) -> Array:
        odds = eta + xp.log(self.dispersion)
        return y * sigmoid(-odds) - sigmoid(odds) / self.dispersion

    def curvature(self, y: Array, eta: Array) -> Array:
        odds = eta + xp.log(self.dispersion)
        return (y + 1 / self.dispersion) * sigmoid(odds) * sigmoid(-odds)

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        size = 1 / self.dispersion
        wider = stirling_error(y + size) - stirling_error(size) - 0.5 * xp.log1p(y / size)
        return saturated_poisson(y) + wider - self.loss(y, eta)

    def variance(self, eta: Array, sigma: Any) -> Any:
        mean = capped_exp(eta)
        return mean * (1 + self.dispersion * mean)

    def _cdf(self, count: Any, mean: Any) -> Any:
        odds = self.dispersion * mean
        # betaincc is several times slower, for digits in the far tail that no interval needs.
        return 1 - scipy.special.betainc(count + 1, 1 / self.dispersion, odds / (1 + odds))


class _Law(dist.NegativeBinomial2):
    """NumPyro's own density loses its digits as the dispersion falls."""

    pytree_data_fields = ("eta",)

    def __init__(self, eta: Array, dispersion: Any) -> None:
        self.eta = eta
        super().__init__(capped_exp(eta), 1 / dispersion, validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return NegativeBinomial(1 / self.concentration).log_density(value, self.eta, 1.0)
