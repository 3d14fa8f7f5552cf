"""Data for counts, classes and survival, and their losses written out term by term."""

import jax
import jax.numpy as jnp
import numpy as np

from bayeslasso_jax import families
from tests.problems import regression


def problem(kind, shape, seed=0):
    """X, y, and the options that go with them: a family, weights and an offset."""
    X, signal = regression(shape, seed)
    n, rng = len(X), np.random.default_rng(seed + 100)
    eta = (signal - signal.mean()) / signal.std()
    options = {"family": kind, "sample_weight": rng.uniform(0.5, 2, n) * (np.arange(n) != 3)}
    options["offset"] = 0.3 * rng.normal(size=(n, int(kind[-1])) if kind[-1].isdigit() else n)
    if kind in ("poisson", "negative_binomial"):
        y = rng.poisson(np.exp(1 + eta))
        if kind == "negative_binomial":
            options["family"] = families.NegativeBinomial(0.3)
    elif kind == "binomial":
        y = eta + rng.logistic(size=n) > 0
    elif kind.startswith("multinomial"):
        k = int(kind[-1])
        y = np.argsort(np.argsort(eta + rng.normal(size=n))) * k // n
        options["family"] = families.Multinomial(k)
    else:
        y = np.column_stack([np.ceil(4 * rng.exponential(np.exp(-eta))), rng.random(n) < 0.7])
        options["family"] = families.Cox(kind, strata=np.arange(n) % 2)
    return X, 1.0 * y, options


def plain_loss(y, eta, family, sample_weight, offset):
    """The negative log-likelihood, up to a constant, with no trick for speed or safety."""
    eta, w = eta + offset, sample_weight
    if isinstance(family, families.Multinomial):
        return -w @ jax.nn.log_softmax(eta)[np.arange(len(y)), y.astype(int)]
    if isinstance(family, families.NegativeBinomial):
        size = 1 / family.dispersion
        return w @ ((y + size) * jnp.log(size + jnp.exp(eta)) - y * eta)
    if not isinstance(family, families.Cox):
        return w @ ((jnp.exp(eta) if family == "poisson" else jax.nn.softplus(eta)) - y * eta)
    time, event = y[:, 0], (y[:, 1] > 0) & (w > 0)
    strata = np.zeros(len(y)) if family.strata is None else family.strata
    sets, counts = [], []
    for stratum, at in set(zip(strata[event], time[event], strict=True)):
        tied = event & (strata == stratum) & (time == at)
        for gone in np.arange(tied.sum()) / tied.sum() * (family.ties == "efron"):
            sets.append(((strata == stratum) & (time >= at)) - gone * tied)
            counts.append(w[tied].mean())
    return np.array(counts) @ jnp.log(np.array(sets) @ (w * jnp.exp(eta))) - (w * event) @ eta


def objective(X, y, lam, coef, intercept, l2=0.0, penalty_weights=1.0, **options):
    loss = plain_loss(y, X @ coef.T + intercept, **options)
    return loss + lam * jnp.sum(penalty_weights * jnp.abs(coef)) + 0.5 * l2 * jnp.sum(coef**2)


def optimality_error(X, y, lam, fit, l2=0.0, penalty_weights=1.0, **options):
    """The worst violation of the subgradient conditions, by automatic differentiation."""
    with jax.enable_x64(True):
        coef, intercept = (np.asarray(x, float) for x in fit[:2])
        residual = np.asarray(
            jax.grad(lambda eta: plain_loss(y, eta, **options))(X @ coef.T + intercept)
        )
    slope, limit = residual.T @ X + l2 * coef, lam * penalty_weights
    error = np.where(coef != 0, np.abs(slope + limit * np.sign(coef)), np.abs(slope) - limit)
    return max(error.max(), np.abs(residual.sum(0)).max()) / len(y)
