"""Exit densities from the Fokker-Planck equation in NumPy, to check ``first_passage`` against.

The interval is mapped to [−1, 1], the density is collocated at Chebyshev points, and SciPy steps
it through time. It shares neither code nor method with the package.
"""

from collections.abc import Callable

import numpy as np
from scipy import integrate, stats


def densities(
    lower: Callable,
    upper: Callable,
    drift: Callable,
    volatility: Callable,
    start: float,
    times: np.ndarray,
    size: int = 100,
) -> np.ndarray:
    """A row of (lower, upper) densities for each time. The start must be well inside."""
    points = -np.cos(np.pi * np.arange(size + 1) / size)
    signs = np.r_[2, np.ones(size - 1), 2] * (-1) ** np.arange(size + 1)
    first = np.outer(signs, 1 / signs) / (points[:, None] - points + np.eye(size + 1))
    first -= np.diag(first.sum(1))
    second = first @ first

    def places(t: float) -> np.ndarray:
        return lower(t) + (upper(t) - lower(t)) * (points + 1) / 2

    def generator(t: float, _: object = None) -> np.ndarray:
        half, speed = (upper(t) - lower(t)) / 2, (places(t + 1e-5) - places(t - 1e-5)) / 2e-5
        carried = (speed[:, None] * first - first * drift(places(t), t)) / half
        return (carried + volatility(start, t) ** 2 / 2 * second / half**2)[1:-1, 1:-1]

    # For a moment no path can have met a barrier, and under a linear drift the law is normal.
    def moments(t: float, state: np.ndarray) -> list[float]:
        slope = drift(1.0, t) - drift(0.0, t)
        return [drift(state[0], t), 2 * slope * state[1] + volatility(start, t) ** 2]

    moment = (min(upper(0) - start, start - lower(0)) / volatility(start, 0) / 8) ** 2
    exact = {"rtol": 1e-10, "atol": 1e-13}
    mean, variance = integrate.solve_ivp(moments, (0, moment), [start, 0], **exact).y[:, -1]
    later = times[times > moment]
    solved = integrate.solve_ivp(
        lambda t, density: generator(t) @ density,
        (moment, later[-1]),
        stats.norm.pdf(places(moment)[1:-1], mean, variance**0.5),
        "LSODA",
        later,
        jac=generator,
        **exact,
    )
    flux = first[[0, -1], 1:-1] @ solved.y * volatility(start, later) ** 2
    found = flux * [[1], [-1]] / (upper(later) - lower(later))
    return np.r_[np.zeros((times.size - later.size, 2)), found.T]
