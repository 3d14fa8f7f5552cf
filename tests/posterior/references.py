"""Posteriors under the sparse priors, by enumeration and by weighting draws from the prior."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.posterior.quadrature import LOGS


class Exact(NamedTuple):
    inclusion: np.ndarray
    mean: np.ndarray
    log_evidence: float


def enumerate_models(X, y, scale, shape, rate):
    """Spike and slab, noise-scaled, with σ² ~ InverseGamma(shape, rate) and a flat intercept."""
    (n, p), X, y = X.shape, X - X.mean(0), y - y.mean()
    slabs = np.array([scale]) if np.isscalar(scale) else np.exp(LOGS)
    log_mass = 0 if np.isscalar(scale) else scale.logpdf(slabs) + LOGS + np.log(LOGS[1] - LOGS[0])
    models = np.array(list(itertools.product([False, True], repeat=p)))
    logs, means, half = np.empty(len(models)), np.zeros(models.shape), shape + (n - 1) / 2
    for m, model in enumerate(models):
        squares, vectors = np.linalg.eigh(X[:, model].T @ X[:, model])
        along, grown = y @ X[:, model] @ vectors, 1 + slabs[:, None] ** 2 * squares
        fitted = slabs[:, None] ** 2 * along / grown
        terms = (
            log_mass - np.log(grown).sum(1) / 2 - half * np.log(rate + (y @ y - fitted @ along) / 2)
        )
        logs[m] = special.logsumexp(terms) + special.betaln(1 + model.sum(), 2 * p - model.sum())
        means[m, model] = vectors @ (special.softmax(terms) @ fitted)
    constant = shape * np.log(rate) + special.gammaln(half) - special.gammaln(shape) + np.log(p)
    constant -= ((n - 1) * np.log(2 * np.pi) + np.log(n)) / 2
    weights = special.softmax(logs)
    return Exact(weights @ models, weights @ means, special.logsumexp(logs) + constant)


X = np.array(
    [
        [0.5, 1.3, 0.2],
        [1.9, 1.6, -1],
        [-0.7, 0.2, 0.4],
        [0.1, -0.9, 1.1],
        [1.2, 2, 0.6],
        [-1.4, -0.6, 0],
    ]
)
OUTCOMES = {
    "gaussian": np.array([1.9, 4.6, 0.4, 1.2, 3.4, -1.3]),
    "binomial": np.array([1.0, 1, 0, 1, 0, 0]),
}
WEIGHTS = np.array([1.0, 2.0, 1.0])
SCALE, SLAB, SIGMA2 = (-1.5, 0.6), (0.5, 0.5), (3.0, 1.5)
"""Log-normal, log-normal and inverse gamma."""


def statistics(coef, included, sigma, scale, slab, share):
    size = np.tanh(np.abs(coef[..., 0]))
    return {
        **{f"coefficient {j}": np.tanh(coef[..., j]) for j in range(3)},
        "both in": 1.0 * included[..., 0] * included[..., 1],
        "log sigma": np.log(sigma),
        "log scale": np.log(scale),
        "log slab": np.log(slab),
        "share": share,
        "size if in": size * included[..., 0],
        "size by scale": size * np.log(scale),
        "size by slab": size * np.log(slab * sigma),
    }


@functools.cache
def weigh_the_prior(background, family, noise_scaled, learned, count=1_000_000):
    """Means and errors of ``statistics`` and inclusion, and the log evidence, on these data."""
    rng, y = np.random.default_rng(0), OUTCOMES[family]
    sigma = np.sqrt(SIGMA2[1] / rng.gamma(SIGMA2[0], size=count))
    sigma = sigma if family == "gaussian" else np.ones(count)
    scale, slab = (rng.lognormal(mean, sd * learned, count) for mean, sd in (SCALE, SLAB))
    share = rng.beta(1, 3 / 1.5, count)
    included, unit = rng.random((count, 3)) < share[:, None], sigma ** float(noise_scaled)
    effects = included * rng.normal(size=(count, 3)) * slab[:, None]
    if background:
        coef = effects * sigma[:, None] + rng.laplace(size=(count, 3)) * (scale * unit)[:, None]
    else:
        coef, scale = effects * unit[:, None], slab
    coef /= WEIGHTS
    eta = coef @ (X - X.mean(0)).T
    if family == "gaussian":
        weights = stats.norm.pdf(y - y.mean(), eta, sigma[:, None]).prod(1)
        weights *= sigma * np.sqrt(2 * np.pi / len(y))
    else:
        level = rng.logistic(size=count)
        weights = special.expit((2 * y - 1) * (eta + level[:, None])).prod(1)
        weights /= stats.logistic.pdf(level)
    log_evidence, weights = np.log(weights.mean()), weights / weights.sum()
    values = statistics(coef, included, sigma, scale, slab, share)
    means = {name: weights @ x for name, x in values.items()}
    errors = {name: np.linalg.norm(weights * (x - means[name])) for name, x in values.items()}
    return means, errors, weights @ included, log_evidence
