"""Random problems, and a float64 judge of the solutions that a float32 trace finds for them."""

import functools

import jax
import numpy as np

import bayeslasso_jax as bl

KINDS = ["plain", "correlated", "rare", "offsets", "options", "collinear", "indicators"]
SHARES = np.array([1, 0.5, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-6])


def problem(seed, shape, family, kind):
    (n, p), rng = shape, np.random.default_rng(seed)
    X = rng.normal(size=shape)
    rho = rng.choice([0, 0.5] if kind == "plain" else [0.5, 0.9, 0.99, 0.999])
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    if kind == "collinear":
        X[:, 1] = X[:, 0] + 10 ** rng.uniform(-5.5, -2) * rng.normal(size=n)
    if kind == "indicators":
        X = 1.0 * (rng.uniform(-1.5, 1.5, p) < X)
    eta = X @ (rng.normal(size=p) * (rng.random(p) < rng.choice([3 / p, 0.5])))
    eta *= 10 ** rng.uniform(-0.5, 0.7) / (eta.std() or 1)
    if family == "gaussian":
        y = eta + 10 ** rng.uniform(-3, 0.5) * rng.standard_t(3 if kind == "rare" else 50, n)
        y = 10 ** rng.uniform(-3, 3) * (y + (kind == "offsets") * 10 ** rng.uniform(0, 3))
    else:
        latent = eta + rng.logistic(size=n)
        y = 1.0 * (latent > np.quantile(latent, 0.97 if kind == "rare" else rng.uniform(0.3, 0.7)))
    if kind == "rare":
        X[:, ::2] = X[:, ::2] > 1.3
    if kind == "offsets":
        X = (X + 10 ** rng.uniform(0, 3, p)) * 10 ** rng.uniform(-2, 2, p)
    vary = kind == "options"
    options = {
        "standardize": rng.random() < 0.5,
        "fit_intercept": not vary or rng.random() < 0.7,
        "positive": vary and rng.random() < 0.3,
        "l2": vary * rng.choice([0, 0, 1e-3, 1.0, 1e3]),
        "sample_weight": rng.choice([0, 0.5, 1, 1, 3], n) if vary else np.ones(n),
        "penalty_weights": rng.choice([0.3, 1, 2, np.inf], p) if vary else np.ones(p),
    }
    if vary:
        options["penalty_weights"][: rng.integers(3)] = 0
    return X, y, options


def objective(X, y, lams, fit, family, **options):
    """The objective of each row of a path, in float64."""
    coef, intercept = np.asarray(fit.coef, float), np.asarray(fit.intercept, float)
    v = options.get("sample_weight", np.ones(len(y)))
    eta = coef @ X.T + intercept[:, None]
    loss = 0.5 * (y - eta) ** 2 if family == "gaussian" else np.logaddexp(0, (1 - 2 * y) * eta)
    if options.get("standardize"):
        centred = X - np.average(X, 0, v) * options.get("fit_intercept", True)
        coef = coef * np.sqrt(np.average(centred**2, 0, v))
    weights = np.nan_to_num(options.get("penalty_weights", 1.0), posinf=0)
    ridge = 0.5 * options.get("l2", 0) * np.sum(coef**2, 1)
    return loss @ v + lams * np.sum(weights * np.abs(coef), 1) + ridge


@functools.partial(jax.jit, static_argnames="family")
def traced_path(X, y, lams, options, family):
    return bl.lasso_path(X, y, lams, family=family, **options)


def judge(seed, shape, family, kind):
    """Along a path: whether the status is OK, the excess over the float64 minimum, and the gap."""
    X, y, options = problem(seed, shape, family, kind)
    with jax.enable_x64(True):
        try:
            lams = float(bl.lam_max(X, y, family=family, **options)) * SHARES
            # Without a penalty, only a tall Gaussian problem is sure to have one optimum.
            lams[-1] *= not (family == "gaussian" and shape[0] > shape[1] and seed % 4 == 0)
            exact = traced_path(X, y, lams, options, family)
        except (ValueError, bl.NumericalError):  # One class only, or free columns that separate.
            return np.zeros(0, bool), np.zeros(0), np.zeros(0)
    with jax.enable_x64(False):
        fit = jax.device_get(traced_path(X, y, lams, options, family))
    assert fit.coef.dtype == np.float32
    ok = fit.status == 0
    assert not np.asarray(exact.status)[ok].any(), f"seed {seed}: only float64 failed"
    with np.errstate(invalid="ignore"):
        reached, least = (objective(X, y, lams, path, family, **options) for path in (fit, exact))
    # The two objectives are themselves rounded, in float64.
    return ok, reached - least * (1 + 1e-14), fit.gap.astype(float)
