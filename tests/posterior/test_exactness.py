"""Every sampler, strategy and prior against quadrature and closed forms."""

import functools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_diabetes

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from tests.posterior import quadrature
from tests.precision import tol
from tests.problems import regression

KEY = jax.random.key(1)
X = np.array([[0.5, 1.3], [1.9, 1.6], [-0.7, 0.2], [0.1, -0.9], [1.2, 2.0], [-1.4, -0.6]])
Y = np.array([1.9, 4.1, 0.4, 2.2, 2.4, -0.8])
LABELS = np.array([1.0, 1, 0, 1, 0, 0])
LAWS = {
    "laplace": (priors.Laplace, stats.laplace.cdf),
    "gaussian": (priors.Gaussian, stats.norm.cdf),
    "elastic": (functools.partial(priors.ElasticNet, l1_ratio=0.3), quadrature.elastic_net_cdf),
    "horseshoe": (priors.Horseshoe, quadrature.horseshoe_cdf),
}
SAMPLERS = ["gram", "kernel", "coordinate", "nuts"]


def sampler(name):
    if name == "nuts":
        return {"method": "nuts", "num_samples": 4000}
    return {"strategy": name, "num_samples": 20_000}


def check(name, law, learned, noise_scaled, noise, weights=(1.0, 2.0)):
    make, cdf = LAWS[law]
    scale = (dist.InverseGamma(4.0, 3.0), stats.invgamma(4, scale=3)) if learned else (0.8, 0.8)
    sigma2, y, family = {
        "known": ((0.7, 0.7), Y, "gaussian"),
        "unknown": ((dist.InverseGamma(2.0, 1.5), stats.invgamma(2, scale=1.5)), Y, "gaussian"),
        "binomial": ((None, None), LABELS, "binomial"),
    }[noise]
    prior = make(scale[0], noise_scaled, weights)
    posterior = bl.sample(KEY, X, y, prior, sigma2[0], family=family, **sampler(name))
    exact = quadrature.exact_means(X, y, cdf, scale[1], noise_scaled, sigma2[1], weights)
    scores = quadrature.standard_scores(posterior, X, y, exact)
    assert max(map(abs, scores.values())) < 4, scores
    if family == "gaussian":
        level = posterior.intercept + posterior.coef @ X.mean(0) - y.mean()
        assert_allclose(np.mean(len(y) * (level / posterior.sigma) ** 2), 1, 0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "law"),
    [
        pytest.param(
            name, law, marks=() if law == "laplace" or name == "gram" else pytest.mark.very_slow
        )
        for name in SAMPLERS
        for law in LAWS
    ],
)
@pytest.mark.long_run
def test_every_prior_with_everything_learned(name, law):
    check(name, law, learned=True, noise_scaled=law in ("laplace", "horseshoe"), noise="unknown")


@pytest.mark.very_slow
@pytest.mark.parametrize("name", ["gram", "coordinate", "nuts"])
@pytest.mark.parametrize(
    ("learned", "noise_scaled", "noise"),
    [(False, False, "unknown"), (False, True, "unknown"), (True, False, "known")],
)
def test_laplace_with_one_scale_fixed(name, learned, noise_scaled, noise):
    check(name, "laplace", learned, noise_scaled, noise)


@pytest.mark.very_slow
@pytest.mark.parametrize("name", ["kernel", "nuts"])
def test_an_unshrunk_column_and_a_hyperprior_on_b(name):
    check(name, "laplace", True, False, "unknown", weights=(0.0, 1.0))


@pytest.mark.very_slow
@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("gram", "laplace"),
        ("kernel", "elastic"),
        ("coordinate", "gaussian"),
        # In float32 the n × n form rightly refuses the horseshoe's far tail on these tall data.
        (tol("kernel", "gram"), "horseshoe"),
        ("nuts", "laplace"),
    ],
)
def test_binomial(name, law):
    # On these labels the horseshoe's tails would reach past the grid without the larger weights.
    check(name, law, True, False, "binomial", (1.0, 2.0) if law != "horseshoe" else (2.0, 3.0))


@pytest.mark.very_slow
def test_whitened_nuts_agrees_with_gibbs_on_tall_binary_data():
    X, y = regression((60, 12), family="binomial")
    gibbs, nuts = (
        bl.sample(KEY, X, y, family="binomial", method=m).summary() for m in ("gibbs", "nuts")
    )
    error = gibbs.sd * np.sqrt(1 / gibbs.ess_bulk + 1 / nuts.ess_bulk)
    assert np.max(np.abs(gibbs.mean - nuts.mean) / error) < 4


@pytest.mark.very_slow
@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.long_run
def test_ridge_with_more_columns_than_rows_matches_its_closed_form(name):
    X, y = regression((40, 70), correlation=0.3)
    weights = np.r_[0, np.ones(69)]
    posterior = bl.sample(KEY, X, y, priors.Gaussian(0.2, weights=weights), 2.0, **sampler(name))
    design = np.column_stack([X, np.ones(40)])
    covariance = np.linalg.inv(design.T @ design / 2 + np.diag(np.append(weights, 0)) / 0.04)
    summary = posterior.summary()
    sd = np.sqrt(np.diag(covariance))
    assert (
        np.max(abs(summary.mean - covariance @ design.T @ y / 2) / sd * summary.ess_bulk**0.5) < 4
    )
    assert_allclose(summary.sd, sd, 0.07)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gram", "nuts"])
def test_an_identity_design_gives_the_normal_means_posterior(name):
    y = np.array([0.0, 0.8, -2.0, 30.0])
    options = sampler(name) | {"fit_intercept": False}
    posterior = bl.sample(KEY, np.eye(4, dtype=bool), y, priors.Laplace(0.5), 1.0, **options)
    levels = np.asarray(bl.LaplacePosterior(y, 1.0, 0.5).cdf(posterior.coef[:, ::10]))
    assert stats.kstest(levels.reshape(-1, 4), "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", ["gram", pytest.param("nuts", marks=pytest.mark.very_slow)])
def test_park_and_casella(name):
    X, y = load_diabetes(return_X_y=True)
    learned = bl.sample(KEY, X, y, priors.park_casella(1, 1.78), "jeffreys", **sampler(name))
    lam = np.quantile(1 / learned.scale, [0.5, 0.025, 0.975])
    assert_allclose(lam, [0.2766, 0.1409, 0.4842], 0.03)
    assert not learned.diverging.any()

    fixed = bl.sample(KEY, X, y, priors.Laplace(1 / 0.237, True), "jeffreys", **sampler(name))
    medians = np.median(fixed.coef, (0, 1))
    expected = [-3.5, -214.2, 523.7, 307.6, -171.8, -2.7, -152.3, 92.3, 521.3, 62.9]
    assert np.max(np.abs(medians - expected) / np.std(fixed.coef, (0, 1))) < 0.05
    assert_allclose(np.median(fixed.sigma**2), 2943, 0.003)
    assert_allclose(np.abs(medians).sum() / 3460, 0.593, atol=0.006)


@pytest.mark.very_slow
def test_two_modes_get_their_right_shares():
    x, y = np.eye(10)[:, :1], np.r_[5.0, 1, np.zeros(8)]
    options = {"fit_intercept": False, "num_samples": 80_000}
    draws = bl.sample(KEY, x, y[:, None], priors.Laplace(1 / 3), "jeffreys", **options).coef[..., 0]
    grid = np.linspace(-8, 12, 20_001)
    density = (1 + (grid - 5) ** 2) ** -5.0 * np.exp(-3 * np.abs(grid))
    near_zero = 1.0 * np.asarray(draws < 2)
    expected = density[grid < 2].sum() / density.sum()
    assert 0.01 < expected < 0.99
    assert abs(near_zero.mean() - expected) < 4 * array_stats.mcse(near_zero) < 0.015


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gram", "coordinate"])
def test_a_narrow_hyperprior_with_bounded_support(name):
    prior = priors.Laplace(dist.Uniform(50.0, 50.5), weights=(1.0, 2.0))
    scale = np.asarray(bl.sample(KEY, X, Y, prior, 0.7, **sampler(name)).scale)
    assert stats.kstest(scale[:, ::100].ravel(), stats.uniform(50, 0.5).cdf).pvalue > 1e-3
