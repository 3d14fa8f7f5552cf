"""Test data, and an independent judge of a lasso solution. Few shapes, so little is compiled."""

import numpy as np
from scipy.special import expit

TALL, WIDE = (60, 12), (30, 200)


def regression(shape, seed=0, family="gaussian", correlation=0.6):
    """AR(1) columns in assorted units, five signals, and an intercept."""
    (n, p), rng = shape, np.random.default_rng(seed)
    X = rng.normal(size=shape)
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    eta = X[:, :10:2] @ np.array([2.0, -1.5, 1.0, 0.7, -0.5]) + 0.5
    y = eta + rng.normal(size=n) if family == "gaussian" else 1.0 * (rng.random(n) < expit(eta / 2))
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), y


def lam_max(X, y):
    return np.max(np.abs((y - y.mean()) @ X))


def optimality_error(X, y, lam, fit, **options):
    """The worst violation of the subgradient conditions, as a share of the largest gradient."""
    n, p = X.shape
    coef, v = np.asarray(fit.coef, float), options.get("sample_weight", np.ones(n))
    with_intercept = options.get("fit_intercept", True)
    centred = X - np.average(X, 0, v) * with_intercept
    sd = np.sqrt(np.average(centred**2, 0, v))
    unit = sd if options.get("standardize") else np.ones(p)
    weights = np.asarray(options.get("penalty_weights", np.ones(p)), float)
    used = np.isfinite(weights) & (sd > 1e-12)
    assert np.all(coef[~used] == 0)
    assert with_intercept or fit.intercept == 0

    eta = X @ coef + float(fit.intercept)
    residual = v * (y - (expit(eta) if options.get("family") == "binomial" else eta))
    gradient = residual @ centred - options.get("l2", 0) * unit**2 * coef
    threshold = lam * np.where(used, weights, 0) * unit
    pull = gradient if options.get("positive") else np.abs(gradient)
    assert not options.get("positive") or np.all(coef >= 0)
    error = np.where(coef != 0, np.abs(gradient - threshold * np.sign(coef)), pull - threshold)
    worst = max(np.max(error[used] / sd[used]), with_intercept * abs(residual.sum()))
    return worst / np.sqrt(v.sum() * (v @ (y - np.average(y, weights=v) * with_intercept) ** 2))
