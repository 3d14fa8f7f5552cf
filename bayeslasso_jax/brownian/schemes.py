"""How far one step carries a path, with the coefficients held at one time."""

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.brownian.interval import Parameters
from bayeslasso_jax.brownian.process import coefficients
from bayeslasso_jax.brownian.special import gauss_legendre


def _rates(process: Parameters, place: Array, time: Array, length: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of an Euler step."""
    drift, volatility = coefficients(process, place, time)
    return drift * length, jnp.abs(volatility) * jnp.sqrt(length)


def euler(
    process: Parameters, place: Array, time: Array, length: Array, normal: Array
) -> tuple[Array, Array]:
    """The move, and its standard deviation."""
    mean, spread = _rates(process, place, time, length)
    return mean + spread * normal, spread


def second_order(
    process: Parameters, place: Array, time: Array, length: Array, normal: Array
) -> tuple[Array, Array]:
    """The move by the Itô-Taylor scheme of weak order two, and Euler's standard deviation.

    Derivatives in the state are replaced by differences, so the functions need have none. The
    usual scheme stops at the square of the noise. The cube is kept here, because a barrier makes
    the outcome depend on the step's whole law and not just on its first moments.
    """
    mean, spread = _rates(process, place, time, length)
    plain = mean + spread * normal
    if not (callable(process.drift) or callable(process.volatility)):
        return plain, spread
    above, below, ahead = (
        _rates(process, place + shift, time, length) for shift in (spread, -spread, mean)
    )
    mean_slope, spread_slope = ((a - b) / 2 for a, b in zip(above, below, strict=True))
    mean_bend, spread_bend = (
        (a - here) + (b - here) for a, b, here in zip(above, below, (mean, spread), strict=True)
    )
    correction = (
        (ahead[0] - mean + mean_bend / 2) / 2
        + (mean_slope + ahead[1] - spread + spread_bend / 2) * normal / 2
        + spread_slope * (normal**2 - 1) / 2
        + (spread_bend + spread_slope**2 / jnp.where(spread > 0, spread, 1))
        * (normal * (normal**2 - 3) / 6)
    )
    # Next to a jump, a pole, a zero of the volatility or the edge of a function's domain, the
    # expansion means nothing, and Euler's step is the safer one. NaN fails these tests too.
    smooth = (
        (abs(spread_slope) + abs(spread_bend) <= spread / 2)
        & (abs(mean_slope) + abs(mean_bend) <= spread)
        & (abs(ahead[0] - mean) <= abs(mean))
        & (abs(ahead[1] - spread) <= spread)
    )
    return plain + jnp.where(smooth, correction, 0), spread


def mean_spread(
    process: Parameters, place: Array, barrier: Array, time: Array, length: Array, spread: Array
) -> Array:
    """The harmonic mean of a step's standard deviation between a place and a barrier.

    Distances in this unit are those of Lamperti's transform, in which the path's bridge is
    Brownian to second order. ``spread`` stands in where the mean is not defined.
    """
    if not callable(process.volatility):
        return spread
    nodes, _ = gauss_legendre(2, place.dtype)
    near, far = (_rates(process, place + x * (barrier - place), time, length)[1] for x in nodes)
    harmonic = 2 / (1 / near + 1 / far)
    return jnp.where((harmonic > 0) & (harmonic < jnp.inf), harmonic, spread)
