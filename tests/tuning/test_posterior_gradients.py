import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.datasets import load_diabetes

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from tests.posterior import quadrature
from tests.posterior.test_exactness import X, Y

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [None, priors.Laplace(10 / 0.237, True), priors.Laplace(0.1 / 0.237, True)]
)
def test_empirical_bayes_finds_park_and_casellas_lambda(prior):
    fitted = bl.empirical_bayes(KEY, *load_diabetes(return_X_y=True), prior)
    assert_allclose(1 / fitted.prior.scale, 0.237, 0.02)
    assert fitted.settled.all() and abs(fitted.scales - 1 / 0.2365) < 5 * fitted.se < 0.1


@pytest.mark.slow
def test_a_scale_per_group_maximises_the_gaussian_marginal_likelihood():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(30, 40)), np.repeat(["weak", "strong"], 20)
    y = X @ (np.where(groups == "weak", 0.5, 2) * rng.normal(size=40)) + rng.normal(size=30)

    def cost(logs):
        variances = np.exp(2 * np.where(groups == "weak", logs[1], logs[0]))
        return -stats.multivariate_normal.logpdf(y, cov=np.eye(30) + X * variances @ X.T)

    expected = np.exp(optimize.minimize(cost, [0.0, 0.0]).x)
    fitted = bl.empirical_bayes(
        KEY, X, y, priors.Gaussian(1.0), 1.0, groups=groups, fit_intercept=False
    )
    assert_allclose(fitted.scales, expected, 0.03)
    assert_allclose(fitted.prior.scale / fitted.prior.weights[::39], fitted.scales[::-1], 1e-5)


@pytest.mark.slow
@pytest.mark.long_run
def test_expectation_has_the_derivatives_of_the_closed_form():
    def sampled(point):
        y, sigma, scale = point
        options = {"fit_intercept": False, "num_samples": 100_000}
        X, prior = jnp.ones((1, 1)), priors.Laplace(scale)
        return bl.expectation(KEY, lambda coef: coef[0], X, y[None], prior, sigma**2, **options)

    def exact(point):
        return bl.LaplacePosterior(*point).mean

    point = jnp.array([1.5, 1.2, 0.8])
    assert_allclose(jax.grad(sampled)(point), jax.grad(exact)(point), 0.03)
    assert_allclose(jax.hessian(sampled)(point), jax.hessian(exact)(point), atol=0.08)


@pytest.mark.very_slow
@pytest.mark.parametrize("law", ["laplace", "horseshoe"])
@pytest.mark.float32
def test_expectation_follows_a_hyperprior_the_noise_prior_and_the_data(law):
    make, cdf = {
        "laplace": (priors.Laplace, stats.laplace.cdf),
        "horseshoe": (priors.Horseshoe, quadrature.horseshoe_cdf),
    }[law]
    direction = np.arange(12.0).reshape(6, 2) % 3 - 1

    def sampled(point):
        prior = make(dist.InverseGamma(4.0, point[0]), True, jnp.array([point[3], 1.0]))
        data, sigma2 = (X + point[2] * direction, Y), dist.InverseGamma(2.0, point[1])
        return bl.expectation(KEY, lambda coef: coef[0], *data, prior, sigma2, num_samples=50_000)

    def exact(point):
        scale, sigma2 = stats.invgamma(4, scale=point[0]), stats.invgamma(2, scale=point[1])
        data = X + point[2] * direction, Y
        return quadrature.exact_means(*data, cdf, scale, True, sigma2, (point[3], 1))["first"]

    point = np.array([1.0, 1.5, 0.0, 1.0])
    expected = [(exact(point + step) - exact(point - step)) / 0.02 for step in 0.01 * np.eye(4)]
    assert_allclose(jax.jit(jax.grad(sampled))(point), expected, atol=0.02)
