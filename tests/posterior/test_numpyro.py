"""The model and the kernel in NumPyro's own hands."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import (
    MCMC,
    NUTS,
    SVI,
    HMCGibbs,
    Predictive,
    Trace_ELBO,
    autoguide,
    log_likelihood,
)
from numpyro.infer.util import log_density
from scipy import integrate, stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior.density.whitening import Affine, _AffineTransform
from tests.precision import tol
from tests.problems import TALL, regression

KEY = jax.random.key(0)
X, Y = regression(TALL)


@pytest.fixture(scope="module")
def reference():
    return bl.sample(KEY, X, Y).summary()


def assert_agrees(draws, reference, within):
    error = (np.mean(draws["coef"], 0) - reference.mean[:12]) / reference.sd[:12]
    assert np.max(np.abs(error)) < within
    assert abs(np.mean(draws["intercept"]) - reference.mean[12]) < within * reference.sd[12]


@pytest.mark.parametrize(
    ("prior", "lam", "l2"),
    [(priors.Laplace(0.1), 20.0, 0.0), (priors.ElasticNet(0.1, l1_ratio=0.75), 15.0, 50.0)],
)
def test_the_highest_point_of_the_density_is_the_lasso(prior, lam, l2):
    fit = bl.lasso(X, Y, lam, l2=l2)

    def density(point):
        sites = {"coef": point[:12], "intercept": point[12]}
        return log_density(bl.model, (X, Y, prior, 2.0), {}, sites)[0]

    # A smooth concave function plus a separable one is highest where no coordinate can improve it.
    best, steps = jnp.append(fit.coef, fit.intercept), tol(1e-5, 1e-2) * jnp.eye(13)
    heights = jax.jit(jax.vmap(density))(best + jnp.vstack([jnp.zeros(13), steps, -steps]))
    assert np.argmax(heights) == 0 and 0 < np.count_nonzero(fit.coef) < 12


@pytest.mark.very_slow
@pytest.mark.float32
def test_the_model_runs_under_nuts_and_predictive(reference):
    mcmc = MCMC(NUTS(bl.model), num_warmup=400, num_samples=1500, progress_bar=False)
    mcmc.run(KEY, X, Y)
    assert_agrees(mcmc.get_samples(), reference, 0.2)
    new = Predictive(bl.model, mcmc.get_samples())(KEY, X[:5])["y"]
    assert_allclose(new.mean(0), X[:5] @ reference.mean[:12] + reference.mean[12], atol=0.2)


@pytest.mark.very_slow
def test_the_model_runs_under_svi(reference):
    guide = autoguide.AutoMultivariateNormal(bl.model)
    svi = SVI(bl.model, guide, numpyro.optim.Adam(lambda t: 0.05 / (1 + t / 1000)), Trace_ELBO(4))
    fitted = svi.run(KEY, 20_000, X, Y, progress_bar=False).params
    assert_agrees(guide.sample_posterior(KEY, fitted, X, Y, sample_shape=(2000,)), reference, 0.4)


def test_the_model_sits_inside_a_larger_one():
    def larger():
        shared = numpyro.sample("shared", dist.LogNormal(0.0, 0.3))
        for name, rows in (("early", X[:30]), ("late", X[30:])):
            numpyro.handlers.scope(bl.model, name)(rows, prior=priors.Laplace(shared))

    draws = Predictive(larger, num_samples=400)(KEY)
    assert draws["late/y"].shape == (400, 30) and np.isfinite(draws["late/y"]).all()
    u = np.ravel(draws["early/coef"] / draws["shared"][:, None])
    assert stats.kstest(u, "laplace").pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("chain_method", ["sequential", "vectorized"])
def test_the_gibbs_kernel_runs_under_mcmc(reference, chain_method):
    options = {"num_chains": 2, "chain_method": chain_method, "progress_bar": False}
    mcmc = MCMC(bl.Gibbs(), num_warmup=300, num_samples=1500, **options)
    mcmc.run(KEY, X, Y)
    assert_agrees(mcmc.get_samples(), reference, 0.15)
    assert not mcmc.get_extra_fields()["failed"].any()


@pytest.mark.very_slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": priors.Horseshoe(dist.HalfCauchy(1.0)), "sigma2": "jeffreys"},
        {"prior": priors.Laplace(1.0), "sigma2": 1.0, "fit_intercept": False},
    ],
)
def test_draws_of_the_gibbs_kernel_are_draws_of_the_model(options):
    mcmc = MCMC(bl.Gibbs(**options), num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(KEY, X, Y)
    draws = mcmc.get_samples()
    first = jax.tree.map(lambda x: x[0], draws)
    latent = {name: value for name, value in first.items() if name not in ("sigma", "coef_scale")}
    trace = log_density(bl.model, (X, Y), options, latent)[1]
    assert set(draws) == set(trace) - {"y", "rows"}
    for name in draws:
        assert_allclose(first[name], trace[name]["value"], 1e-5)

    eta = draws["coef"] @ X.T + np.reshape(draws.get("intercept", 0), (-1, 1))
    noise = (Predictive(bl.model, draws)(KEY, X, **options)["y"] - eta) / draws["sigma"][:, None]
    assert stats.kstest(np.ravel(noise), "norm").pvalue > 1e-3
    expected = stats.norm.logpdf(Y, eta, draws["sigma"][:, None])
    assert_allclose(log_likelihood(bl.model, draws, X, Y, **options)["y"], expected, atol=1e-4)


@pytest.mark.very_slow
@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_arviz_reads_a_run_of_the_gibbs_kernel():
    import arviz

    mcmc = MCMC(bl.Gibbs(), num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(KEY, X, Y)
    data = arviz.from_numpyro(mcmc, log_likelihood=True)
    assert data.log_likelihood.y.shape == (1, 1000, 60)
    assert_allclose(data.observed_data.y, Y, 1e-6)


@pytest.mark.very_slow
@pytest.mark.parametrize(
    ("prior", "sites"),
    [
        (priors.Laplace(weights=np.r_[0, np.ones(10)]), []),
        (priors.Horseshoe(), ["local_scales"]),
    ],
)
def test_the_regression_is_one_block_of_hmc_within_gibbs(prior, sites):
    """The other block is one more column with a flat prior, so ``sample`` knows the answer."""
    rest, extra, noise = X[:, 1:], X[:, 0] - X[:, 0].mean(), dist.InverseGamma(2.0, 1.0)
    kernel = bl.Gibbs(prior, noise)

    def larger():
        slope = numpyro.sample("slope", dist.Normal(0.0, 100.0))
        sigma2 = numpyro.sample("sigma2", noise)
        eta = bl.model(rest, prior=prior, sigma2=sigma2, observe=False) + slope * extra
        numpyro.sample("y", dist.Normal(eta, jnp.sqrt(sigma2)), obs=Y)

    def gibbs_fn(rng_key, gibbs_sites, hmc_sites):
        return kernel.update(rng_key, gibbs_sites, rest, Y - hmc_sites["slope"] * extra)

    both = HMCGibbs(NUTS(larger), gibbs_fn, ["coef", "intercept", "scale", "sigma2", *sites])
    mcmc = MCMC(both, num_warmup=500, num_samples=8000, progress_bar=False)
    mcmc.run(KEY)
    draws = mcmc.get_samples()
    assert "sigma" not in draws

    weights = np.r_[0, np.ones(11) if prior.weights is None else prior.weights]
    whole = bl.sample(KEY, X, Y, type(prior)(weights=weights), noise, num_samples=4000)
    found = np.column_stack(
        [draws["slope"], draws["coef"], np.log(draws["scale"]), draws["sigma2"]]
    )
    expected = np.dstack([whole.coef, np.log(whole.scale), whole.sigma**2]).reshape(-1, 14)
    assert np.max(np.abs(found.mean(0) - expected.mean(0)) / expected.std(0)) < 0.15
    assert_allclose(found.std(0), expected.std(0), 0.1)


@pytest.mark.very_slow
@pytest.mark.float32
def test_a_logistic_update_leaves_the_posterior_as_it_is():
    labels, kernel = (
        1.0 * (np.random.default_rng(0).logistic(size=60) < Y / 3),
        bl.Gibbs(family="binomial"),
    )
    posterior = bl.sample(KEY, X, labels, family="binomial", thin=3)
    before = {
        name: np.concatenate(getattr(posterior, name)) for name in ("coef", "intercept", "scale")
    }
    update = jax.vmap(lambda key, sites: kernel.update(key, sites, X, labels))
    after = update(jax.random.split(KEY, 4000), before)
    for name, old in before.items():
        assert np.all(np.abs(np.mean(after[name] - old, 0)) < 0.08 * old.std(0))
        # The scale has a heavy tail, so one draw can move a standard deviation by several percent.
        spreads = [np.abs(x - np.median(old, 0)).mean(0) for x in (after[name], old)]
        assert_allclose(*spreads, 0.06)
        assert np.all(np.std(after[name] - old, 0) > 0.5 * old.std(0))
    with pytest.raises(ValueError, match=r"sites must be .*'scale'"):
        kernel.update(KEY, {"coef": before["coef"][0]}, X, labels)


@pytest.mark.slow
def test_the_default_hyperprior_is_uniform_in_the_share_explained():
    draws = Predictive(bl.model, num_samples=2000)(KEY, X)
    signal = 12 * 2 * draws["scale"] ** 2
    assert stats.kstest(signal / (1 + signal), "uniform").pvalue > 1e-3
    law = bl.sample(KEY, X, Y).prior.scale
    grid = np.linspace(1e-6, 0.4, 2000)
    below = integrate.trapezoid(np.exp(law.log_prob(grid)), grid)
    assert_allclose(below, 24 * 0.16 / (1 + 24 * 0.16), 1e-4)


@pytest.mark.slow
def test_the_elastic_net_law_is_normalised():
    law, grid = priors.ElasticNet(l1_ratio=0.9).unit(), np.linspace(-20, 20, 40_001)
    density = np.exp(np.asarray(law.log_prob(grid), float))
    assert_allclose(
        integrate.trapezoid([density, grid**2 * density], grid), [1, law.variance], 1e-4
    )
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert stats.kstest(np.interp(law.sample(KEY, (4000,)), grid, cdf), "uniform").pvalue > 1e-3


def test_the_whitening_map_has_its_inverse_and_jacobian():
    directions = jnp.asarray(np.linalg.qr(X[:5, :2])[0].T)
    affine = Affine(jnp.arange(1.0, 6), directions, jnp.array([0.2, 0.7]), jnp.array([1.0, -2]))
    transform, z = _AffineTransform(affine), jnp.asarray(Y[:5])
    assert_allclose(transform.inv(transform(z)), z, atol=1e-4)
    expected = np.linalg.slogdet(jax.jacobian(transform)(z))[1]
    assert_allclose(transform.log_abs_det_jacobian(z, transform(z)), expected, 1e-5)
