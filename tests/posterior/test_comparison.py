"""K-fold cross-validation, R², the evidence, and the selection's claims on new rows."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior.density.request import Layout
from bayeslasso_jax.posterior.questions.projection import Search
from tests.problems import TALL, regression

KEY = jax.random.key(3)


def ridge_prediction(X, y, new):
    """Under Gaussian(0.5) with σ² = 1 and a flat intercept."""
    design, new = (np.column_stack([x, np.ones(len(x))]) for x in (X, new))
    covariance = np.linalg.inv(design.T @ design + np.diag([4.0] * X.shape[1] + [0]))
    return new @ covariance @ design.T @ y, np.sqrt(1 + np.sum(new @ covariance * new, 1))


@pytest.mark.slow
def test_kfold_and_the_evidence_match_ridges_closed_forms():
    X, y = regression(TALL)
    posterior, ids = bl.sample(KEY, X, y + 100, priors.Gaussian(0.5), 1.0), np.arange(60) % 4
    result = posterior.kfold(ids, num_samples=4000, prob=0.9)
    mean, sd = np.empty((2, 60))
    for k in range(4):
        mean[ids == k], sd[ids == k] = ridge_prediction(X[ids != k], y[ids != k], X[ids == k])
    assert_allclose(result.prediction.mean, mean + 100, atol=0.04)
    assert_allclose(result.prediction.upper, mean + 100 + 1.645 * sd, atol=0.06)
    assert_allclose(result.pointwise, stats.norm.logpdf(y, mean, sd), atol=0.1)
    assert result.reliable and np.array_equal(result.folds, ids)
    assert result.difference(posterior.kfold(ids)).elpd == pytest.approx(0, abs=1)
    with pytest.raises(ValueError, match="with the same folds"):
        result.difference(posterior.loo())
    with pytest.raises(ValueError, match="no row labels"):
        posterior.kfold(pd.Series(ids))

    # A flat intercept of density 1 is the limit of a wide normal one, over its density.
    covariance = np.eye(60) + 0.25 * X @ X.T + 1e6
    exact = stats.multivariate_normal.logpdf(y, cov=covariance) - stats.norm.logpdf(0, scale=1e3)
    evidence = posterior.log_evidence()
    assert abs(evidence.value - exact) < 4 * evidence.se < 0.6
    for bad, message in ((1, "2 or more"), (np.zeros(60), "no rows"), (61, "only 60 rows")):
        with pytest.raises(ValueError, match=message):
            posterior.kfold(bad)


@pytest.mark.slow
@pytest.mark.long_run
def test_the_evidence_on_orthogonal_columns_is_that_of_the_normal_means():
    y = np.array([0.0, 0.8, -2.0, 30.0])
    found, exact = [], []
    for scale in (0.5, 4.0):
        posterior = bl.sample(KEY, np.eye(4), y, priors.Laplace(scale), 1.0, fit_intercept=False)
        found.append(posterior.log_evidence(20_000))
        exact.append(float(bl.LaplacePosterior(y, 1.0, scale).log_evidence.sum()))
        assert abs(found[-1].value - exact[-1]) < 4 * found[-1].se < 0.6
    factor = found[1].difference(found[0])
    assert abs(factor.value - (exact[1] - exact[0])) < 4 * factor.se and factor.value > 30


@pytest.mark.very_slow
@pytest.mark.parametrize("shape", [(40, 5), (12, 30)])
def test_the_evidence_under_the_default_hyperpriors(shape):
    X, y = regression((shape[0], 30))
    (n, p), X = shape, X[:, : shape[1]]
    Z, centred = (X - X.mean(0)) / X.std(0), y - y.mean()
    eigenvalues, vectors = np.linalg.eigh(Z @ Z.T)
    share, logs = (np.arange(2000)[:, None] + 0.5) / 2000, np.linspace(-16, 10, 1500)
    grown = 1 + share / (1 - share) / p * np.maximum(eigenvalues, 0)
    squares = np.sum((centred @ vectors) ** 2 / grown, 1, keepdims=True)
    terms = -0.5 * (np.log(grown).sum(1, keepdims=True) + squares / np.exp(logs) + np.log(n))
    noise, taper = stats.invgamma(1e-3, scale=1e-24 * n**2 * y.var()), 1e-5 * y.var() * (p + 1 >= n)

    def density(log):
        return noise.logpdf(np.exp(log)) + log - np.log1p(taper * np.exp(-log))

    mass = integrate.quad(lambda log: np.exp(density(log)), -60, 20, limit=200)[0] + noise.sf(
        np.exp(20)
    )
    terms += density(logs) - np.log(mass) - (n - 1) / 2 * (logs + np.log(2 * np.pi))
    exact = special.logsumexp(terms, b=(logs[1] - logs[0]) / 2000)
    evidence = bl.sample(KEY, X, y, priors.Gaussian(), num_samples=4000).log_evidence(8000)
    assert abs(evidence.value - exact) < 4 * evidence.se < 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
@pytest.mark.long_run
def test_the_evidence_with_more_effects_than_a_tempered_likelihood_has_rows():
    y = np.tile([9.0, -9.0], 35)
    prior = priors.SpikeAndSlab(9.0, expected_effects=70)
    posterior = bl.sample(KEY, np.eye(70), y, prior, 1.0, fit_intercept=False, num_samples=300)
    # Every column is in but for a chance of 1e-15, and π is uniform.
    exact = stats.norm.logpdf(y, scale=82**0.5).sum() - np.log(71)
    evidence = posterior.log_evidence(1000)
    assert abs(evidence.value - exact) < 4 * evidence.se < 10


@pytest.mark.slow
def test_the_evidence_is_refused_under_an_improper_prior():
    X, y = regression(TALL)
    with pytest.raises(ValueError, match="unshrunk columns"):
        bl.sample(KEY, X, y, priors.Laplace(weights=[0] + [1] * 11)).log_evidence()
    with pytest.raises(ValueError, match="improper prior on sigma2"):
        bl.sample(KEY, X, y, sigma2="jeffreys").log_evidence()


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_r2_follows_its_definition(family):
    X, y = regression(TALL, family=family)
    posterior = bl.sample(KEY, X, y, family=family)
    eta = np.asarray(posterior.coef @ X.T + posterior.intercept[..., None], float)
    mean, noise = eta, np.asarray(posterior.sigma) ** 2
    if family == "binomial":
        mean = special.expit(eta)
        noise = np.mean(mean * (1 - mean), -1)
    assert_allclose(posterior.r2(), 1 / (1 + noise / mean.var(-1, ddof=1)), 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
@pytest.mark.parametrize("effects", [3, 200])
@pytest.mark.long_run
def test_what_select_claims_holds_on_new_rows(effects):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2150, 200))
    y = X[:, :effects].sum(1) * 2 / np.sqrt(effects) + rng.normal(size=2150)
    n = 60 if effects == 3 else 150
    posterior = bl.sample(KEY, X[:n], y[:n])
    selection = posterior.select()
    assert selection.method == "kfold" and selection.reliable
    full = np.mean((y[150:] - posterior.predict(X[150:]).mean) ** 2)
    loss = np.mean((y[150:] - X[150:] @ selection.coef - selection.intercept) ** 2)
    assert selection.matches == (loss < 1.05 * full) == (effects == 3)
    assert effects != 3 or sorted(selection.indices) == [0, 1, 2]


def test_with_every_column_in_a_binary_projection_is_the_posterior():
    X, y = regression(TALL, family="binomial")
    draws = bl.sample(KEY, X, y, family="binomial", num_samples=70).host_draws()
    search = Search.forward(draws, Layout(True, (), True), None)._replace(order=list(range(12)))
    *_, last = itertools.islice(search.predictions(draws, draws.replace(X=2 * X)), 13)
    assert_allclose(last, special.expit(2 * X @ draws.coef.T + draws.intercept).mean(1), 1e-6)


@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
def test_select_makes_no_claim_that_it_could_not_check():
    X, y = regression(TALL)
    X[:, 11] = np.arange(60) == 0
    posterior = bl.sample(KEY, X, y, priors.Laplace(weights=[1] * 11 + [0]))
    selection = posterior.select()
    assert not selection.reliable and not selection.matches
    assert "could NOT be checked" in repr(selection) and "as well" not in repr(selection)
    with pytest.raises(ValueError, match=r"without fold \d was refused. Column 11 is unshrunk"):
        posterior.kfold()
