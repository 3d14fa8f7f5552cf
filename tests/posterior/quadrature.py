"""The exact posterior of two coefficients on a grid, in NumPy and SciPy alone."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats

EDGES = 0.3 * np.sinh(np.linspace(-4.6, 4.6, 301))
POINTS = (EDGES[1:] + EDGES[:-1]) / 2
LOGS = np.linspace(-4, 4, 81)


def elastic_net_cdf(u, ratio=0.3):
    cut, stretch = ratio / np.sqrt(1 - ratio), np.sqrt(1 - ratio)
    return (
        0.5 + np.sign(u) * (1 - stats.norm.sf(cut + np.abs(u) * stretch) / stats.norm.sf(cut)) / 2
    )


def horseshoe_cdf(u):
    local = stats.halfcauchy.ppf((np.arange(4000) + 0.5) / 4000)
    knots = np.linspace(-10, 10, 800)
    inside = np.mean(special.erf(np.exp(knots)[:, None] / local / np.sqrt(2)), 1)
    return 0.5 + np.sign(u) * np.interp(np.log(np.abs(u) + 1e-300), knots, inside) / 2


def statistics(first, second, log_sigma, log_scale, squares):
    """Marginal and joint statistics; the joint ones expose a wrong order of updates."""
    sigma, scale = np.exp(log_sigma), np.exp(log_scale)
    return {
        "first": (first, 1, 1),
        "second": (second, 1, 1),
        "product": (np.tanh(first * second), 1, 1),
        "log sigma": (1, log_sigma, 1),
        "log scale": (1, 1, log_scale),
        "squared log scale": (1, 1, log_scale**2),
        "both scales": (1, log_sigma, log_scale),
        "RSS / sigma2": (squares, sigma**-2, 1),
        "size / scale": (np.tanh(np.abs(first)), 1, np.tanh(1 / scale)),
    }


def _grid(law, squared=False):
    """Points in the log, and their probabilities, for a number or a SciPy law."""
    if np.isscalar(law):
        return np.log([law]) / (1 + squared), np.ones(1)
    values = np.exp(LOGS * (1 + squared))
    return LOGS, law.pdf(values) * values


def _residual_squares(X, y, first, second):
    X, y = X - X.mean(0), y - y.mean()
    return sum((yi - xi[0] * first - xi[1] * second) ** 2 for xi, yi in zip(X, y, strict=True))


def exact_means(X, y, cdf, scale, noise_scaled, sigma2, weights=(1, 1)):
    """With ``sigma2=None`` the outcome is binomial. The intercept has a flat prior."""
    first, second = POINTS[:, None], POINTS[None, :]
    log_sigma, sigma_mass = _grid(1.0 if sigma2 is None else sigma2, squared=True)
    log_scale, scale_mass = _grid(scale)
    sigma, squares = np.exp(log_sigma)[:, None, None], _residual_squares(X, y, first, second)
    if sigma2 is None:
        eta = (X - X.mean(0)) @ np.stack(np.broadcast_arrays(first, second), 1)
        sides = (2 * y - 1)[:, None]
        levels = np.linspace(-9, 9, 37)
        likelihood = sum(special.expit(sides * (eta + c)).prod(1) for c in levels)[None]
    else:
        likelihood = sigma ** (1 - len(y)) * np.exp(-0.5 * squares / sigma**2)
    widths = np.exp(log_scale)[:, None] * (sigma if noise_scaled else np.ones_like(sigma))
    cells = [np.diff(cdf(EDGES * w / widths) if w else EDGES + 0 * widths) for w in weights]

    def integral(of_coef, of_sigma, of_scale):
        inner = np.sum((cells[0] @ (likelihood * of_coef)) * cells[1], -1)
        return (sigma_mass * of_sigma) @ inner @ (scale_mass * of_scale)

    terms = statistics(first, second, log_sigma, log_scale, squares)
    return {name: integral(*factors) / integral(1, 1, 1) for name, factors in terms.items()}


def standard_scores(posterior, X, y, exact):
    """Each statistic's error, over its Monte Carlo error plus a little for the grid's."""
    first, second = np.moveaxis(np.asarray(posterior.coef, float), -1, 0)
    logs = np.log(np.asarray([posterior.sigma, posterior.scale], float))
    scores = {}
    for name, (a, b, c) in statistics(
        first, second, *logs, _residual_squares(X, y, first, second)
    ).items():
        values = a * b * c
        error = array_stats.mcse(values) if np.ptp(values) > 1e-5 else 0
        scores[name] = (values.mean() - exact[name]) / (error + 5e-4 * max(1, abs(exact[name])))
    return scores
