"""Textbook formulas for the exit law in 90-digit arithmetic, with none of our rearrangements.

``p`` is always (lower, upper, drift, volatility, start).
"""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 90

# Wide, narrow, lopsided, driftless and overwhelmed by drift.
CASES = np.array(
    [
        (-0.5, 2.0, 0.7, 1.0, 0.0),
        (-0.5, 2.0, 0.0, 1.0, 0.0),
        (-0.5, 2.0, 1e-12, 1.0, 0.0),
        (-0.5, 2.0, -1e-12, 1.0, 0.0),
        (-1.0, 1.0, 0.499, 1.0, 0.0),
        (1.0, 4.0, -1.3, 0.6, 3.0),
        (-0.3, 0.7, 200.0, 1.0, 0.0),
        (-0.3, 0.7, -2000.0, 1.0, 0.0),
        (-1e-6, 1.0, 0.0, 1.0, 0.0),
        (-1e-6, 1.0, 3.0, 1.0, 0.0),
        (-1.0, 1e-6, -200.0, 1.0, 0.0),
        (-1e-3, 1.0, 2000.0, 1.0, 0.0),
        (-0.004, 0.006, 50.0, 1.0, 0.0),
        (-70.0, 30.0, 0.02, 1.5, 0.0),
    ]
)


def _unit(p, at_upper):
    """The distance to the side, the drift towards it and the unit of time, at width 1."""
    lower, upper, drift, volatility, start = map(mp.mpf, p)
    width = upper - lower
    to_exit = (upper - start if at_upper else start - lower) / width
    drift = (drift or mp.mpf("1e-45")) * width / volatility**2
    return to_exit, drift if at_upper else -drift, (width / volatility) ** 2


def probability(p, at_upper):
    to_exit, drift, _ = _unit(p, at_upper)
    return mp.expm1(-2 * drift * (1 - to_exit)) / mp.expm1(-2 * drift)


def moment(p, order, at_upper):
    """E[T^order | side], by differentiating the Laplace transform."""
    to_exit, drift, unit = _unit(p, at_upper)

    def transform(s):
        rate = mp.sqrt(drift**2 + 2 * s)
        return mp.re(mp.sinh(rate * (1 - to_exit)) / mp.sinh(rate))

    return (-unit) ** order * mp.diff(transform, 0, order) / transform(0)


def overall_moment(p, order):
    return sum(probability(p, side) * moment(p, order, side) for side in (True, False))


def _modes(to_exit, drift, t):
    for k in range(1, 14):
        rate = (drift**2 + (k * mp.pi) ** 2) / 2
        yield mp.pi * k * mp.sinpi(k * to_exit) * mp.exp(drift * to_exit - rate * t), rate


def density(p, time, at_upper):
    to_exit, drift, unit = _unit(p, at_upper)
    t = time / unit
    if t > 0.1:
        return sum(term for term, _ in _modes(to_exit, drift, t)) / unit
    images = sum(
        (to_exit + 2 * k) * mp.exp(-((to_exit + 2 * k) ** 2) / (2 * t)) for k in range(-3, 3)
    )
    return images * mp.exp(drift * to_exit - drift**2 * t / 2) / mp.sqrt(2 * mp.pi * t**3) / unit


def tails(p, time, at_upper):
    """P(T ≤ time, side) and P(T > time, side)."""
    to_exit, drift, unit = _unit(p, at_upper)
    t, total = time / unit, probability(p, at_upper)
    if t > 0.1:
        above = sum(term / rate for term, rate in _modes(to_exit, drift, t))
        return total - above, above
    below = 0
    for k in range(-3, 3):
        image = abs(to_exit + 2 * k)
        both = sum(
            mp.exp(drift * to_exit - signed * image) * mp.ncdf((signed * t - image) / mp.sqrt(t))
            for signed in (drift, -drift)
        )
        below += mp.sign(to_exit + 2 * k) * both
    return below, total - below


def with_gradient(function, point):
    """The values of a function that returns a list, and its Jacobian by forward differences."""
    point = [mp.mpf(float(x)) for x in point]
    values, step = function(point), mp.mpf("1e-28")
    columns = []
    for index in range(len(point)):
        moved = function([x + step * (i == index) for i, x in enumerate(point)])
        columns.append([(new - old) / step for new, old in zip(moved, values, strict=True)])
    return np.array(values, float), np.array(columns, float).T
