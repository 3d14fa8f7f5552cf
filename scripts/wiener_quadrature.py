"""The full drift-diffusion density by brute force in NumPy, to check ``Wiener`` against.

It sums the textbook series over a fixed grid of some 100,000 times and starts, graded towards
every end, and shares no code with the package. The volatility is 1.
"""

import numpy as np
from scipy.special import logsumexp


def graded_rule(uniform: int, halvings: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight-point Gauss rules on [0, 1], over equal panels whose outer two are split many times."""
    ends = 0.4 ** np.arange(1, halvings + 1) / uniform
    edges = np.unique(np.r_[np.linspace(0, 1, uniform + 1), ends, 1 - ends])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def log_unit_density(time: np.ndarray, start: np.ndarray, drift: float, sd: float) -> np.ndarray:
    """Of leaving [0, 1] at 0 from ``start``, with a normal drift: times down, starts across."""
    t, short = time[time >= 0.4, None], time[time < 0.4, None]
    modes = sum(
        k * np.sin(k * np.pi * start) * np.exp(-(k * k - 1) * np.pi**2 * t / 2) for k in range(1, 6)
    )
    images = sum((start + 2 * k) * np.exp(-2 * k * (k + start) / short) for k in range(-3, 3))
    driftless = np.empty((time.size, start.size))
    driftless[time >= 0.4] = np.log(np.pi * modes) - np.pi**2 * t / 2
    images = np.maximum(images, 1e-300)
    driftless[time < 0.4] = np.log(images / np.sqrt(2 * np.pi * short**3)) - start**2 / (2 * short)
    t = time[:, None]
    tilt = ((sd * start) ** 2 - 2 * start * drift - drift**2 * t) / (2 + 2 * sd**2 * t)
    return driftless + tilt - np.log1p(sd**2 * t) / 2


def log_density(
    time: float,
    at_upper: bool,
    drift: float,
    width: float,
    bias: float,
    non_decision: float,
    drift_sd: float,
    bias_range: float,
    non_decision_range: float,
) -> float:
    """The joint log-density of a response time and a choice."""
    if at_upper:
        drift, bias = -drift, 1 - bias
    shares, start_weights = graded_rule(5, 12) if bias_range else (np.zeros(1), np.ones(1))
    starts = bias + bias_range * (shares - 0.5)
    last, length = (time - non_decision) / width**2, non_decision_range / width**2
    times, weights = np.array([last]), np.ones(1)
    if length:
        first = max(last - length, 1 / (1 / last + 400 / starts[0] ** 2))
        shares, weights = graded_rule(40, 7)
        times = first * (last / first) ** shares
        weights = weights * times * np.log(last / first) / length
    logs = log_unit_density(times, starts, drift * width, drift_sd * width)
    return float(logsumexp(logs, b=np.outer(weights, start_weights)) - 2 * np.log(width))


def random_cases(count: int, seed: int, hard: bool) -> np.ndarray:
    """Rows of arguments for ``log_density``, over the ranges that experiments use or far beyond."""
    rng = np.random.default_rng(seed)

    def geometric(low: float, high: float) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), count))

    drift, sd = rng.uniform(-8, 8, count), rng.uniform(0, 3, count)
    width, bias = rng.uniform(0.4, 4, count), rng.uniform(0.1, 0.9, count)
    share, delay_range = rng.uniform(0, 0.95, count), rng.uniform(0, 0.5, count)
    decision = geometric(1e-3, 10)
    if hard:
        drift, sd = np.sign(drift) * geometric(0.1, 50), geometric(1e-3, 15)
        bias = np.where(rng.random(count) < 0.5, bias, geometric(1e-4, 0.5))
        share = np.where(rng.random(count) < 0.5, geometric(1e-4, 1), 1 - geometric(1e-4, 1))
        delay_range, decision = geometric(1e-4, 2), geometric(1e-4, 30)
    bias_range = 2 * share * np.minimum(bias, 1 - bias)
    delay, side = rng.uniform(0.1, 0.6, count), rng.integers(2, size=count)
    return np.c_[delay + decision, side, drift, width, bias, delay, sd, bias_range, delay_range]
