"""Converters between the ways in which the strength of a lasso is written.

``lam`` is ours: the minimiser of ½‖y − c − Xβ‖² + lam ‖β‖₁. ``scale`` is b in βⱼ ~ Laplace(0, b).
Each converter works on numbers and arrays, and is differentiable.
"""

from typing import Any

from bayeslasso_jax.inputs import checks


def _positive(**values: Any) -> None:
    for name, value in values.items():
        checks.require_positive(name, value)


def lam_from_scale(scale: Any, sigma2: Any) -> Any:
    """The lam whose lasso is the mode under Laplace(0, scale) and noise variance sigma2: σ²/b."""
    _positive(scale=scale, sigma2=sigma2)
    return sigma2 / scale


def scale_from_lam(lam: Any, sigma2: Any) -> Any:
    """The Laplace scale whose mode is the lasso at lam: σ²/λ."""
    _positive(lam=lam, sigma2=sigma2)
    return sigma2 / lam


def lam_from_alpha(alpha: Any, n: Any) -> Any:
    """From scikit-learn's ``alpha`` or glmnet's ``lambda``, on n rows."""
    checks.require_non_negative("alpha", alpha)
    _positive(n=n)
    return alpha * n


def alpha_from_lam(lam: Any, n: Any) -> Any:
    """To scikit-learn's ``alpha`` or glmnet's ``lambda``, on n rows."""
    checks.require_non_negative("lam", lam)
    _positive(n=n)
    return lam / n


def lam_from_unhalved(penalty: Any) -> Any:
    """From the penalty of texts that minimise ‖y − Xβ‖² + penalty ‖β‖₁, without the ½."""
    checks.require_non_negative("penalty", penalty)
    return penalty / 2


def unhalved_from_lam(lam: Any) -> Any:
    """To the penalty of texts that drop the ½."""
    checks.require_non_negative("lam", lam)
    return 2 * lam


def scale_from_rate(rate: Any) -> Any:
    """From the rate in the mixture βⱼ ~ N(0, τⱼ²), τⱼ² ~ Exp(rate²/2)."""
    _positive(rate=rate)
    return 1 / rate


def rate_from_scale(scale: Any) -> Any:
    """To the rate of the normal mixture: 1/b."""
    _positive(scale=scale)
    return 1 / scale


def scale_from_park_casella(park_casella: Any, sigma: Any) -> Any:
    """From Park and Casella's λ, whose prior is scaled by the noise sd: b = σ/λ."""
    _positive(park_casella=park_casella, sigma=sigma)
    return sigma / park_casella


def park_casella_from_scale(scale: Any, sigma: Any) -> Any:
    """To Park and Casella's λ: σ/b."""
    _positive(scale=scale, sigma=sigma)
    return sigma / scale
