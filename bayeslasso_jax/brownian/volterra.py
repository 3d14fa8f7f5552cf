"""The exit densities between moving barriers, from a Volterra equation of the second kind.

With a linear drift, a change of scale and of clock makes the process a Brownian motion. Fix a time
t and a side, and replace that barrier by its tangent at t and the other by a line through its
place at t. Between two lines the density H(y, s) of leaving by this side at t, from y at s, is a
series of images. It solves the backward equation, so stopping it at the true exit gives

    f(t) = H(start, 0) − Σ over both barriers b of ∫₀ᵗ f_b(s) H(b(s), s) ds.

The kernel is 0 for straight barriers, which are therefore exact. Otherwise it vanishes like
√(t − s), and decays about as fast as f does, so that the late tail keeps its relative accuracy.
The trapezoidal rule, corrected for that square root, has an error of order 5.5 in the step.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr
from scipy.special import zeta

from bayeslasso_jax.brownian import series
from bayeslasso_jax.brownian.tabulation import Table

_CORRECTED_LAGS = 4
_DEEPEST_SCALE = 40.0
"""Rows are scaled by the expected decay up to e⁻⁴⁰. More could overflow if f decays less."""

_product = functools.partial(jnp.matmul, precision="highest")


def _packed(pairs: Array, size: int) -> Array:
    """The lower triangle as a matrix of half the rows, so that no work goes to the upper one."""
    pairs = jnp.broadcast_to(pairs, (*pairs.shape[:-2], size, size))
    top, bottom = pairs[..., : size // 2, :], pairs[..., size // 2 :, :]
    return jnp.where(np.tri(size // 2, size, dtype=bool), top, bottom[..., ::-1, ::-1])


def _unpacked(packed: Array) -> Array:
    whole = jnp.concatenate([packed, packed[..., ::-1, ::-1]], axis=-2)
    return jnp.tril(whole, -1)


def _transitions(table: Table) -> tuple[Array, Array, Array]:
    """From node j to node i, a free path goes from y to a normal (decay y + mean, variance)."""
    size, leaked = table.time.size, jnp.cumsum(table.leak)
    so_far = np.tri(size, dtype=bool)
    decay = jnp.exp(jnp.where(so_far, leaked - leaked[:, None], 0))
    # Sums over the steps between two nodes, since differences of running sums would lose digits.
    between, weights = np.tri(size, k=-1, dtype=decay.dtype), jnp.where(so_far, decay, 0)
    mean = _product(weights * table.mean, between)
    variance = _product(weights**2 * table.variance, between)
    return decay, mean, jnp.where(between > 0, variance, 1)


def _closing_speed(table: Table, decay: Array, variance: Array) -> Array:
    """How fast the two lines approach each other. Any speed gives a true equation.

    That of the barriers themselves is best, unless they are parting ever faster: the lines would
    then cross in the past. In that case they are parallel.
    """
    width = table.barriers[1] - table.barriers[0]
    tangent, chord = -table.retreat.sum(0), (width[0] * decay - width) / variance
    apart = (tangent >= 1.001 * jnp.minimum(chord, 0)) & (tangent * variance > -0.999 * width)
    return jnp.where(apart, tangent, 0)


def _between_lines(
    distance: Array, width_then: Array, width_now: Array, variance: Array, is_open: Array
) -> tuple[Array, Array]:
    """The factor and the exponent by which a second line changes ``distance`` in the density."""
    share = jnp.where(is_open, 0, distance / width_then)
    time = jnp.where(is_open, series.SWITCH / 2, variance / (width_then * width_now))
    # The series is odd and has period 2, which extends it to points outside the lines.
    # Straight barriers put it at 0 and 1 exactly. XLA may round it anew in each kernel, so a fold
    # just there could be taken in one and not in another, which would spoil the derivative.
    margin = 64 * jnp.finfo(share.dtype).eps
    folded = share - 2 * jnp.round((share - margin) / 2)
    sign = jnp.where(folded >= -margin, 1, -1)
    factor = sign * width_then * series.density_factor(time, sign * folded, 1 - sign * folded)
    late = time >= series.SWITCH
    exponent = jnp.where(late, share**2, (share - folded) * (share + folded)) / (2 * time)
    return (
        jnp.where(is_open, distance, factor),
        exponent - jnp.where(late, series.DECAY_RATE * time, 0),
    )


def kernel(table: Table) -> tuple[Array, Array, Array]:
    """H[side of the exit, barrier of the source, i, j], and two figures of each side and node.

    Node 0 of either barrier is the start. The first figure is the log of the unit in which that
    density is measured, which follows its size so that none underflows. The second is the chance
    that a free path is beyond the barrier.
    """
    size, is_open = table.time.size, table.is_open.any()
    decay, mean, variance = _transitions(table)
    outward = jnp.array([-1, 1], mean.dtype)[:, None]
    width = table.barriers[1] - table.barriers[0]
    closing = _closing_speed(table, decay[:, 0], variance[:, 0])

    losses = jnp.maximum(series.DECAY_RATE * table.variance / width**2 - table.leak / 2, 0)
    decayed = jnp.where(is_open, 0, jnp.minimum(jnp.cumsum(losses), _DEEPEST_SCALE))
    score = lax.stop_gradient(outward * (table.barriers - mean[:, 0]) / jnp.sqrt(variance[:, 0]))
    units = lax.stop_gradient(-(score**2) / 2 - decayed).at[:, 0].set(0)
    beyond = jnp.where(table.is_open[:, None], 0, ndtr(-score))

    def at_exit(values: Array) -> Array:
        packed = _packed(values[..., None], size)
        return packed[:, None] if values.ndim == 2 else packed

    def at_source(values: Array) -> Array:
        return _packed(values[..., None, :], size)

    decay, mean, variance = (_packed(x, size) for x in (decay, mean, variance))
    arrival = decay * at_source(table.barriers.at[:, 0].set(0)) + mean
    gap = outward[..., None, None] * (at_exit(table.barriers) - arrival)
    # The diagonal pairs no two nodes. It only has to stay finite.
    real = ~np.eye(size // 2, size, dtype=bool)
    distance = jnp.where(real, gap - at_exit(table.retreat) * variance, 0)
    width_then = jnp.where(real, at_exit(width) + at_exit(closing) * variance, 1)
    factor, exponent = _between_lines(distance, width_then, at_exit(width), variance, is_open)
    exponent += at_source(units) - at_exit(units) - gap**2 / (2 * variance)
    factor *= at_exit(table.variance_rate) * lax.rsqrt(2 * math.pi * variance) / variance
    entries = factor * jnp.exp(jnp.minimum(exponent, _DEEPEST_SCALE + 5))
    return _unpacked(jnp.where(table.is_open[:, None, None, None], 0, entries)), units, beyond


def _trapezoidal_weights(size: int, dtype: np.dtype) -> np.ndarray:
    """1, but for the first few lags within one barrier, which take up the square root's error.

    The rule's error on xᵏ√x is ζ(−½ − k), by Navot's extension of the Euler-Maclaurin formula.
    """
    lags, powers = np.arange(1, _CORRECTED_LAGS + 1), np.arange(_CORRECTED_LAGS) + 0.5
    corrections = np.linalg.solve(lags ** powers[:, None], -zeta(-powers))
    band = sum(c * np.eye(size, k=-lag) for lag, c in enumerate(corrections, 1))
    return (1 + np.eye(2)[:, :, None, None] * band).astype(dtype)


def _substitute(matrix: Array, right: Array, reverse: bool) -> Array:
    """Solve x + matrix x = right for [side, side, i, j] strictly triangular in i and j.

    A scan rather than LAPACK, whose batches can hang a CPU that has a device for each core.
    """

    def next_row(known: Array, index: Array) -> tuple[Array, None]:
        row = right[:, index] - jnp.sum(matrix[:, :, index] * known, axis=(1, 2))
        return known.at[:, index].set(row), None

    return lax.scan(next_row, jnp.zeros_like(right), jnp.arange(right.shape[1]), reverse=reverse)[0]


def solve(entries: Array, spacing: Array, stride: int) -> tuple[Array, Array]:
    """The densities at every ``stride``-th node after 0, and the size of the terms behind them."""
    direct, spacing = entries[:, 0, 1::stride, 0], stride * spacing[::stride]
    weights = _trapezoidal_weights(spacing.size, spacing.dtype) * spacing
    matrix = entries[:, :, 1::stride, 1::stride] * weights
    density = lax.custom_linear_solve(
        lambda x: x + jnp.sum(matrix * x[:, None], axis=(1, 3)),
        direct,
        solve=lambda _, right: _substitute(matrix, right, reverse=False),
        transpose_solve=lambda _, right: _substitute(matrix.transpose(1, 0, 3, 2), right, True),
    )
    return density, jnp.abs(direct) + jnp.sum(jnp.abs(matrix * density[:, None]), axis=(1, 3))
