"""Special functions written as plain arithmetic.

XLA's CPU backend calls the C library once per element for ``log`` and ``sin`` in float64, which
also stops the rest of a fused kernel from being vectorised. These versions are polynomials.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import erfcx

_MILLS_CENTRE = 5.0


def is_double(x: Array) -> bool:
    """Whether ``x`` is in float64, and so needs the longer series."""
    return x.dtype == np.float64


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def horner(coefficients: Sequence[float], x: Array) -> Array:
    """Σₖ coefficients[k] xᵏ, unrolled so that it fuses with its neighbours."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@horner.defjvp
def _horner_jvp(
    coefficients: Sequence[float], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    # Left to reverse mode, every partial sum would become a kernel of its own.
    slope = [k * coefficient for k, coefficient in enumerate(coefficients)][1:] or [0.0]
    return horner(coefficients, *primals), horner(slope, *primals) * tangents[0]


@functools.cache
def _mills_coefficients(degree: int) -> list[float]:
    def bounded(z: np.ndarray) -> np.ndarray:
        x = _MILLS_CENTRE * (1 + z) / (1 - z)
        return 0.5 * erfcx(x / math.sqrt(2)) * (x + _MILLS_CENTRE)

    nodes = np.polynomial.chebyshev.chebpts1(16 * degree)
    series = np.polynomial.chebyshev.chebfit(nodes, bounded(nodes), degree)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def scaled_tail(x: Array) -> Array:
    """exp(x²/2) Φ(−x) for x ≥ 0, to a few units in the last place.

    Times x + 5 it is smooth in (x − 5)/(x + 5) on the whole half-line, so one polynomial serves.
    """
    inverse = 1 / (x + _MILLS_CENTRE)
    coefficients = _mills_coefficients(22 if is_double(x) else 10)
    return horner(coefficients, 1 - 2 * _MILLS_CENTRE * inverse) * inverse


def sin_pi(x: Array) -> Array:
    """sin(πx) for |x| ≤ ½, to rounding error."""
    terms = range(11 if is_double(x) else 7)
    taylor = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in terms]
    return x * horner(taylor, x * x)


def rough_log(x: Array) -> Array:
    """log x for positive normal x, with relative error 1e-7 that vanishes as x → 1."""
    integer = np.int64 if is_double(x) else np.int32
    mantissa_bits = int(jnp.finfo(x.dtype).nmant)
    bits = lax.bitcast_convert_type(x, integer)
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> mantissa_bits
    mantissa = lax.bitcast_convert_type(bits - (exponent << mantissa_bits), x.dtype)
    z = (mantissa - 1) / (mantissa + 1)
    octaves = exponent.astype(np.int32).astype(x.dtype)
    return math.log(2) * octaves + z * horner([2, 2 / 3, 2 / 5, 2 / 7], z * z)


def rough_normal_score(tail: Array) -> Array:
    """−Φ⁻¹(tail) for tail ≤ ½, within 3e-3 (Abramowitz and Stegun 26.2.22)."""
    root = jnp.sqrt(-2 * rough_log(tail))
    return root - (2.30753 + 0.27061 * root) / (1 + root * (0.99229 + 0.04481 * root))


def mean_decay(x: Array) -> Array:
    """(1 − e⁻ˣ)/x for x ≥ 0, with the right value and derivatives at 0."""
    small = x < (0.02 if is_double(x) else 0.25)
    taylor = [(-1) ** k / math.factorial(k + 1) for k in range(7)]
    large = jnp.where(small, 1, x)
    return jnp.where(small, horner(taylor, jnp.where(small, x, 0)), -jnp.expm1(-large) / large)


def one_minus(decayed: Array, x: Array) -> Array:
    """1 − e⁻ˣ for x ≥ 0, given ``decayed`` = e⁻ˣ, without a second exponential."""
    small = x < (0.02 if is_double(x) else 0.25)
    taylor = [0.0] + [(-1) ** k / math.factorial(k + 1) for k in range(7)]
    return jnp.where(small, horner(taylor, jnp.where(small, x, 0)), 1 - decayed)


def mean_growth(x: Array) -> Array:
    """−log(1 − x)/x for 0 ≤ x < 1, with the right value and derivatives at 0."""
    small = x < (0.02 if is_double(x) else 0.2)
    taylor = [1 / (k + 1) for k in range(11)]
    large = jnp.where(small, 0.5, x)
    return jnp.where(small, horner(taylor, jnp.where(small, x, 0)), -jnp.log1p(-large) / large)


def log_weighted_sum(*terms: tuple[Array | float, Array]) -> Array:
    """log Σ weight × exp(log), for (weight, log) pairs, with the right derivative at a weight of 0.

    If every term is 0 the result is −inf, and its derivative is 0.
    """
    sizes = [jnp.log(weight) + log for weight, log in lax.stop_gradient(terms)]
    largest = functools.reduce(jnp.maximum, sizes)
    empty = largest == -jnp.inf
    largest = jnp.where(empty, 0, largest)
    # A term of weight 0 may be any size, and 0 × inf would be NaN.
    limit = -math.log(jnp.finfo(largest.dtype).tiny)
    total = sum(weight * jnp.exp(jnp.minimum(log - largest, limit)) for weight, log in terms)
    return jnp.where(empty, -jnp.inf, largest + jnp.log(jnp.where(empty, 1, total)))


def gauss_legendre(size: int, dtype: jnp.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights for a mean over [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return ((nodes + 1) / 2).astype(dtype), (weights / 2).astype(dtype)


def side_mass(to_other: Array, speed: Array) -> Array:
    """(1 − e^(−2 speed to_other))/(1 − e^(−2 speed)): the chance of the side the drift faces.

    The interval has width 1, and the start is ``to_other`` from the other side.
    """
    return to_other * mean_decay(2 * speed * to_other) / mean_decay(2 * speed)


def decay_factor(x: Array) -> Array:
    """e⁻ˣ for x ≥ 0. The idle minimum stops XLA from turning each product of these into an exp."""
    return jnp.minimum(jnp.exp(-x), 1)


def magnitude(x: Array) -> Array:
    """|x| with slope 1 at 0, to go with formulas that branch on x ≥ 0."""
    return jnp.where(x >= 0, x, -x)
