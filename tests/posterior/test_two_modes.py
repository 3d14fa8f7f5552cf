"""A prior far from the data: a mode near least squares, and one that calls the signal noise."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC
from scipy import optimize, special, stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(0)
x, NOISE = np.random.default_rng(0).normal(size=(2, 60))
LAWS = {
    "laplace": (priors.Laplace(1.0), lambda b: -np.abs(b)),
    "gaussian": (priors.Gaussian(1.0), lambda b: -(b**2) / 2),
    "elastic": (priors.ElasticNet(1.0), lambda b: -np.abs(b) / 2 - b**2 / 4),
    "horseshoe": (priors.Horseshoe(1.0), lambda b: np.log(special.hyperu(1, 1, b**2 / 2 + 1e-9))),
}


def by_quadrature(slope, law):
    """The slope's posterior mean and sd, and the log-odds of the mode near least squares."""
    y, grid = slope * x + NOISE, np.arange(-15, slope + 15, 0.01) + 0.005
    centred, y = x - x.mean(), y - y.mean()
    squares = y @ y - 2 * grid * (centred @ y) + grid**2 * (centred @ centred)
    height = LAWS[law][1](grid) - 59 / 2 * np.log(squares)
    weights, fitted = special.softmax(height), grid > 0.75 * slope
    mean = weights @ grid
    odds = special.logsumexp(height[fitted]) - special.logsumexp(height[~fitted])
    return mean, np.sqrt(weights @ (grid - mean) ** 2), odds


def fit(slope, prior, key=KEY, **options):
    return bl.sample(key, x[:, None], slope * x + NOISE, prior, **options).summary()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "method", "slopes"),
    [
        ("laplace", "gibbs", [100, 200, 1000]),
        ("laplace", "nuts", [100, 1000]),
        ("gaussian", "gibbs", [14, 100]),
        pytest.param("gaussian", "nuts", [14, 100], marks=pytest.mark.very_slow),
        pytest.param("elastic", "gibbs", [20, 100], marks=pytest.mark.very_slow),
        pytest.param("elastic", "nuts", [20, 100], marks=pytest.mark.very_slow),
        ("horseshoe", "gibbs", [100]),
    ],
)
def test_the_chains_find_the_mode_that_holds_the_posterior(law, method, slopes):
    for slope in slopes:
        mean, sd, _ = by_quadrature(slope, law)
        for seed in range(3):
            summary = fit(slope, LAWS[law][0], jax.random.key(seed), method=method)
            assert summary.mixed and abs(summary.mean[0] - mean) < 0.12 * sd


@pytest.mark.slow
@pytest.mark.parametrize(("method", "chains"), [("gibbs", 4), ("gibbs", 1), ("nuts", 4)])
@pytest.mark.parametrize("odds", [-2, 0, 2])
def test_two_modes_of_like_size_are_not_called_mixed(method, chains, odds):
    slope = optimize.brentq(lambda slope: by_quadrature(slope, "laplace")[2] - odds, 100, 1000)
    summary = fit(slope, priors.Laplace(1.0), method=method, num_chains=chains)
    assert not summary.mixed and "modes at sigma" in summary.verdict


def test_nor_are_they_when_each_is_narrower_than_a_step_of_the_ladder():
    n = 100_000
    column, noise = np.random.default_rng(n).normal(size=(2, n))
    centred = column - column.mean()

    def odds(slope):
        y = slope * centred + noise - noise.mean()
        best, size = centred @ y / (centred @ centred), centred @ centred
        floor = np.sum((y - best * centred) ** 2)
        masses = []
        for grid in (best + np.linspace(-0.1, 0.1, 4001), np.linspace(-20, 200, 4001)):
            height = -(grid**2) / 2 - (n - 1) / 2 * np.log(floor + size * (grid - best) ** 2)
            masses.append(special.logsumexp(height) + np.log(grid[1] - grid[0]))
        return masses[0] - masses[1]

    y = optimize.brentq(odds, 1000, 2000) * column + noise
    for seed in range(8):
        posterior = bl.sample(jax.random.key(seed), column[:, None], y, priors.Gaussian(1.0))
        assert "modes at sigma" in posterior.summary().verdict


def test_a_mode_between_the_two_is_found():
    X = np.random.default_rng(1).normal(size=TALL) * np.r_[1000, np.ones(11)]
    # Fitting the first effect costs 100 nats and gains about 280; the second costs 1,000 for 410.
    summary = bl.sample(
        KEY, X, 100 * X[:, 0] + 1000 * X[:, 1] + NOISE, priors.Laplace(1.0)
    ).summary()
    assert summary.mixed
    assert_allclose(summary.mean[:2], [100, 0], atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "sigma2"),
    [
        (priors.Horseshoe(1e-7), 1e3),
        (priors.Horseshoe(1e-8, noise_scaled=True), None),
        (priors.Gaussian(dist.LogNormal(-8.0, 0.7), noise_scaled=True), None),
    ],
)
def test_other_priors_far_from_the_data_are_right_or_say_so(prior, sigma2):
    summary = fit(100, prior, sigma2=sigma2)
    assert summary.upper[0] > 99 and (not summary.mixed or abs(summary.mean[0] - 100) < 1)


@pytest.mark.very_slow
def test_the_kernel_for_numpyro_starts_in_the_same_places():
    mcmc = MCMC(bl.Gibbs(priors.Laplace(1.0)), num_warmup=100, num_samples=500, progress_bar=False)
    mcmc.run(KEY, x[:, None], 100 * x + NOISE)
    assert abs(mcmc.get_samples()["coef"].mean() - by_quadrature(100, "laplace")[0]) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", pytest.param("nuts", marks=pytest.mark.very_slow)])
@pytest.mark.long_run
def test_where_x_can_fit_y_the_noise_follows_its_tapered_prior(method):
    X, y = regression(WIDE)
    posterior = bl.sample(KEY, X, y, priors.Gaussian(1.0), method=method, num_samples=4000)
    values, vectors = np.linalg.eigh((X - X.mean(0)) @ (X - X.mean(0)).T)
    sigma2 = np.geomspace(1e-12, 1e4, 4000)
    spread = np.sqrt(values[1:] + sigma2[:, None])
    height = stats.norm.logpdf(y @ vectors[:, 1:], 0, spread).sum(1) - 1e-3 * np.log(sigma2)
    cdf = np.cumsum(special.softmax(height - np.log1p(1e-5 * y.var() / sigma2)))
    levels = np.interp(np.asarray(posterior.sigma[:, ::40], float).ravel() ** 2, sigma2, cdf)
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


@pytest.mark.very_slow
@pytest.mark.parametrize("strategy", ["kernel", "coordinate"])
@pytest.mark.long_run
def test_the_plateau_at_small_sigma_is_not_taken_for_a_mode(strategy):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 150))
    y = X @ rng.laplace(0, 0.02, 150) + rng.normal(size=100)
    for seed in range(3):
        summary = bl.sample(
            jax.random.key(seed), X, y, priors.Laplace(0.02), strategy=strategy
        ).summary()
        assert summary.mixed and 0.8 < summary.mean[-1] < 1.2, summary.verdict
