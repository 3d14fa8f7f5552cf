"""Converters between the ways in which the strength of a lasso is written.

``lam`` is ours: the minimiser of ½‖y − c − Xβ‖² + lam ‖β‖₁. ``scale`` is b in βⱼ ~ Laplace(0, b).
Each converter works on numbers and arrays, and is differentiable.
"""

from typing import Any

from bayeslasso_jax.inputs import checks

__all__ = [
    "alpha_from_lam",
    "lam_from_alpha",
    "lam_from_scale",
    "lam_from_unhalved",
    "park_casella_from_scale",
    "rate_from_scale",
    "scale_from_lam",
    "scale_from_park_casella",
    "scale_from_rate",
    "unhalved_from_lam",
]


def _positive(**values: Any) -> None:
    for name, value in values.items():
        checks.require_positive(name, value)


def lam_from_scale(scale: Any, sigma2: Any) -> Any:
    """The lam whose lasso is the mode under Laplace(0, scale) and noise variance sigma2: σ²/b.

    Args:
        scale: the Laplace prior's b, positive.
        sigma2: the noise variance.

    Returns:
        lam = sigma2/scale.

    Example:
        >>> lam_from_scale(scale=0.5, sigma2=2.0)
        4.0
    """
    _positive(scale=scale, sigma2=sigma2)
    return sigma2 / scale


def scale_from_lam(lam: Any, sigma2: Any) -> Any:
    """The Laplace scale whose mode is the lasso at lam: σ²/λ.

    Args:
        lam: the penalty in this package's convention.
        sigma2: the noise variance.

    Returns:
        scale = sigma2/lam.

    Example:
        >>> scale_from_lam(lam=4.0, sigma2=2.0)
        0.5
    """
    _positive(lam=lam, sigma2=sigma2)
    return sigma2 / lam


def lam_from_alpha(alpha: Any, n: Any) -> Any:
    """From scikit-learn's ``alpha`` or glmnet's ``lambda``, on n rows.

    Args:
        alpha: the penalty beside the mean loss, ‖y − c − Xβ‖²/2n.
        n: the number of rows, or the sum of their weights.

    Returns:
        lam = n alpha.

    Example:
        >>> lam_from_alpha(alpha=0.25, n=100)
        25.0
    """
    checks.require_non_negative("alpha", alpha)
    _positive(n=n)
    return alpha * n


def alpha_from_lam(lam: Any, n: Any) -> Any:
    """To scikit-learn's ``alpha`` or glmnet's ``lambda``, on n rows.

    Args:
        lam: the penalty in this package's convention.
        n: the number of rows, or the sum of their weights.

    Returns:
        alpha = lam/n.

    Example:
        >>> alpha_from_lam(lam=25.0, n=100)
        0.25
    """
    checks.require_non_negative("lam", lam)
    _positive(n=n)
    return lam / n


def lam_from_unhalved(penalty: Any) -> Any:
    """From the penalty of texts that minimise ‖y − Xβ‖² + penalty ‖β‖₁, without the ½.

    Args:
        penalty: the weight of ‖β‖₁ in such a text.

    Returns:
        lam = penalty/2.

    Example:
        >>> lam_from_unhalved(penalty=3.0)
        1.5
    """
    checks.require_non_negative("penalty", penalty)
    return penalty / 2


def unhalved_from_lam(lam: Any) -> Any:
    """To the penalty of texts that drop the ½.

    Args:
        lam: the penalty in this package's convention.

    Returns:
        penalty = 2 lam.

    Example:
        >>> unhalved_from_lam(lam=1.5)
        3.0
    """
    checks.require_non_negative("lam", lam)
    return 2 * lam


def scale_from_rate(rate: Any) -> Any:
    """From the rate in the mixture βⱼ ~ N(0, τⱼ²), τⱼ² ~ Exp(rate²/2).

    Args:
        rate: of the mixture, positive.

    Returns:
        scale = 1/rate.

    Example:
        >>> scale_from_rate(rate=4.0)
        0.25
    """
    _positive(rate=rate)
    return 1 / rate


def rate_from_scale(scale: Any) -> Any:
    """To the rate of the normal mixture: 1/b.

    Args:
        scale: the Laplace prior's b, positive.

    Returns:
        rate = 1/scale.

    Example:
        >>> rate_from_scale(scale=0.25)
        4.0
    """
    _positive(scale=scale)
    return 1 / scale


def scale_from_park_casella(park_casella: Any, sigma: Any) -> Any:
    """From Park and Casella's λ, whose prior is scaled by the noise sd: b = σ/λ.

    Args:
        park_casella: their λ, positive.
        sigma: the noise standard deviation.

    Returns:
        scale = sigma/park_casella.

    Example:
        >>> scale_from_park_casella(park_casella=4.0, sigma=2.0)
        0.5
    """
    _positive(park_casella=park_casella, sigma=sigma)
    return sigma / park_casella


def park_casella_from_scale(scale: Any, sigma: Any) -> Any:
    """To Park and Casella's λ: σ/b.

    Args:
        scale: the Laplace prior's b, positive.
        sigma: the noise standard deviation.

    Returns:
        Their λ = sigma/scale.

    Example:
        >>> park_casella_from_scale(scale=0.5, sigma=2.0)
        4.0
    """
    _positive(scale=scale, sigma=sigma)
    return sigma / scale
