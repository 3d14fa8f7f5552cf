"""The law of X − c given X > c for a standard normal X, accurate however far out c is.

Far out, the textbook formulas subtract numbers of size c or c² to get ones of size 1/c. There
everything comes from Laplace's continued fraction for Mills' ratio, whose terms are all positive.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

_FAR = 2.5
_TERMS = 64
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def _fraction(c: Array) -> tuple[Array, Array]:
    """E[x] and E[x²]/E[x] of the excess x, for c ≥ _FAR."""
    c = jnp.where(c < _FAR, _FAR, c)
    terms = jnp.arange(_TERMS, 1, -1, dtype=c.dtype)
    second, _ = lax.scan(lambda tail, k: (k / (c + tail), None), jnp.zeros_like(c), terms)
    return 1 / (c + second), second


def _log_tail_near(c: Array) -> Array:
    c = jnp.where(c < _FAR, c, _FAR)
    smaller = ndtr(jnp.where(c < 0, c, -c))
    return jnp.where(c < 0, jnp.log1p(-smaller), jnp.log(jnp.where(c < 0, 1, smaller)))


def log_mills(c: Array) -> Array:
    """log P(X > c)/φ(c)."""
    far = -jnp.log(jnp.where(c < _FAR, _FAR, c) + _fraction(c)[0])
    return jnp.where(c < _FAR, _log_tail_near(c) + 0.5 * c**2 + _LOG_SQRT_2PI, far)


def log_tail(c: Array) -> Array:
    """log P(X > c)."""
    return jnp.where(c < _FAR, _log_tail_near(c), log_mills(c) - 0.5 * c**2 - _LOG_SQRT_2PI)


def moments(c: Array) -> tuple[Array, Array]:
    """The mean and variance of the excess."""
    hazard = jnp.exp(-log_mills(c))
    mean, second = _fraction(c)
    return (
        jnp.where(c < _FAR, hazard - c, mean),
        jnp.where(c < _FAR, 1 - hazard * (hazard - c), mean * (second - mean)),
    )


def log_density(c: Array, x: Array) -> Array:
    near = -0.5 * (x + c) ** 2 - _LOG_SQRT_2PI - _log_tail_near(c)
    return jnp.where(c < _FAR, near, -x * (0.5 * x + c) - log_mills(c))


def log_survival(c: Array, x: Array) -> Array:
    far = log_mills(c + x) - log_mills(c) - x * (0.5 * x + c)
    return jnp.where(c < _FAR, log_tail(c + x) - _log_tail_near(c), far)


def inverse_survival(c: Array, log_share: Array) -> Array:
    """The x at which ``log_survival`` is ``log_share``. Newton's steps carry the derivatives."""
    limits = jnp.finfo(c.dtype)
    log_beyond = log_share + _log_tail_near(c)
    beyond, before = jnp.exp(log_beyond), -jnp.expm1(log_beyond)
    quantile = ndtri(jnp.maximum(jnp.minimum(beyond, before), limits.tiny))
    near = jnp.where(beyond < before, -quantile, quantile) - c
    hazard = jnp.exp(-log_mills(c))
    far = -2 * log_share / (hazard + jnp.sqrt(hazard**2 - 2 * log_share))

    def newton(x: Array, _: None) -> tuple[Array, None]:
        mills = jnp.exp(jnp.minimum(log_mills(c + x), 0.99 * math.log(limits.max)))
        return x + (log_survival(c, x) - log_share) * mills, None

    start = jax.lax.stop_gradient(jnp.where(c < _FAR, near, far))
    return jnp.maximum(lax.scan(newton, start, length=5)[0], 0)
