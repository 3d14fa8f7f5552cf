"""Pareto-smoothed importance weights (Vehtari et al. 2024), for many rows at once."""

import numpy as np
from scipy.special import exprel, softmax

_LEAST_TAIL = 5


def smooth(log_ratios: np.ndarray, efficiency: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log-weights of shape (rows, draws), and each row's Pareto shape k.

    The largest ratios are replaced by the quantiles of a generalised Pareto law fitted to them.
    ``efficiency`` is the effective sample size over the number of draws.
    """
    draws = log_ratios.shape[1]
    size = int(3 * np.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)
    size = max(size, _LEAST_TAIL)
    log_weights = log_ratios - log_ratios.max(1, keepdims=True)
    largest = np.argpartition(log_weights, -size - 1, axis=1)[:, -size - 1 :]
    order = np.argsort(np.take_along_axis(log_weights, largest, 1), axis=1)
    largest = np.take_along_axis(largest, order, 1)
    ratios = np.exp(np.take_along_axis(log_weights, largest, 1))
    with np.errstate(all="ignore"):
        k, scale = _fit(ratios[:, 1:] - ratios[:, :1])
        exponential = -np.log1p(-(np.arange(size) + 0.5) / size)
        quantiles = ratios[:, :1] + scale[:, None] * exponential * exprel(k[:, None] * exponential)
    # A tail that is too flat or too steep to fit stays as it is, and is not to be trusted.
    fitted = np.isfinite(quantiles).all(1) & (quantiles > 0).all(1)
    rows = np.flatnonzero(fitted)[:, None]
    log_weights[rows, largest[fitted, 1:]] = np.log(np.minimum(quantiles[fitted], 1))
    log_weights -= np.log(np.exp(log_weights).sum(1, keepdims=True))
    return log_weights, np.where(fitted, k, np.inf)


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each sorted row, by Zhang and Stephens' (2009) posterior mean."""
    size = excess.shape[1]
    points = 30 + int(np.sqrt(size))
    quartile = excess[:, int(size / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log1p(-rate[:, None] * excess).mean(1) for rate in grid.T])
    rate = np.sum(grid * softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1), 1)
    k = np.log1p(-rate[:, None] * excess).mean(1)
    # The shape is drawn towards ½, as if by ten more observations.
    return (size * k + 5) / (size + 10), -k / rate
