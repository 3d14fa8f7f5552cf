"""The samplers along an accelerator's branches, and what suits many chains."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior import running
from bayeslasso_jax.posterior.density.request import read_request
from bayeslasso_jax.posterior.gibbs import fixed_work
from bayeslasso_jax.posterior.questions import diagnostics
from bayeslasso_jax.posterior.sampling.streaming import Stream
from tests.loops import outermost_loops
from tests.precision import tol
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "noise"), [(TALL, 1.0), pytest.param(WIDE, 1e-6, marks=pytest.mark.very_slow)]
)
def test_chains_in_lockstep_are_the_chains_in_threads(request, shape, noise):
    """With so little noise the wide chains need QR, which lockstep puts off and then does."""
    X, y = regression(shape)
    X[1] = X[0] if noise < 1 else X[1]
    arguments = KEY, X, y if noise == 1 else X[:, 0], priors.Laplace(1.0), noise**2
    threads = bl.sample(*arguments, num_warmup=3, num_samples=5)
    request.getfixturevalue("as_on_a_gpu")
    lockstep = bl.sample(*arguments, num_warmup=3, num_samples=5)
    assert_allclose(lockstep.coef, threads.coef, atol=tol(1e-6, 1e-2))


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("shape", "prior", "family"),
    [
        (TALL, priors.Horseshoe(groups=np.arange(TALL[1]) % 2), "student_t"),
        (WIDE, priors.LaplacePlusSparse(), "binomial"),
        (TALL, priors.SpikeAndSlab(), "negative_binomial"),
    ],
)
def test_a_sweep_has_no_loop_that_depends_on_the_data(as_on_a_gpu, shape, prior, family):
    X, y = regression(shape)

    def begin(X):
        request = read_request(X, 1.0 * (y > 0), prior, None, family, True)
        kind = running.read_method(None, request, shape, None, None, 10, False)
        return running.start(KEY, request, kind, 1, False)[0]

    def sweep(chains):
        state, sampler = jax.tree.map(lambda x: x[0], chains.states), chains.sampler
        with fixed_work.deferring():
            return sampler.sweep(state, sampler.draw_randoms(KEY), chains.iteration)

    assert not outermost_loops(sweep, jax.eval_shape(begin, X))


@pytest.mark.very_slow
def test_informed_moves_find_the_inclusion_of_every_model_summed(as_on_a_gpu):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 5))
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    y = X[:, 0] - 0.7 * X[:, 2] + rng.normal(size=12)
    models = np.array(list(itertools.product([0, 1], repeat=5)))
    logs = [
        multivariate_normal(cov=np.eye(12) + X * m @ X.T).logpdf(y)
        + jax.scipy.special.betaln(1 + m.sum(), 2.5 + 5 - m.sum())
        for m in models
    ]
    means = [m * (X.T @ np.linalg.solve(np.eye(12) + X * m @ X.T, y)) for m in models]
    prior = priors.SpikeAndSlab(1.0, expected_effects=2)
    posterior = bl.sample(KEY, X, y, prior, 1.0, fit_intercept=False, num_samples=3000)
    for found in (posterior.inclusion, posterior.latent["included"].mean((0, 1))):
        assert_allclose(found, softmax(logs) @ models, atol=0.02)
    assert_allclose(posterior.coef.mean((0, 1)), softmax(logs) @ means, atol=0.02)


def test_polya_gamma_draws_need_no_test_for_the_end(request):
    z = jnp.tile(jnp.r_[0, jnp.geomspace(1e-3, 1e6, 99)], 100)
    expected = bl.polya_gamma(KEY, z)
    request.getfixturevalue("as_on_a_gpu")
    assert_allclose(bl.polya_gamma(KEY, z), expected, tol(1e-12, 1e-4))


@pytest.mark.slow
def test_running_figures_are_those_of_the_draws():
    rng = np.random.default_rng(0)
    spike = rng.normal(size=(2, 2000)) * (rng.random((2, 2000)) < 0.3)
    drift = np.linspace(0, 1, 2000) + rng.normal(size=(2, 2000))
    draws = np.stack(
        [1e3 + rng.normal(size=(2, 2000)), rng.lognormal(size=(2, 2000)), spike, drift], 2
    )
    stream, add, kept = Stream.empty(2, 4), jax.jit(Stream.add), np.arange(2000) >= 200
    for block in np.arange(2000).reshape(-1, 50):
        stream = add(stream, draws[:, block], kept[block], block >= 1100)
    pooled, probs = draws[:, kept].reshape(-1, 4), np.array([0.025, 0.5, 0.975])
    mean, sd, r_hat = stream.moments()
    assert_allclose([mean, sd], [pooled.mean(0), pooled.std(0, ddof=1)], tol(1e-10, 1e-3))
    assert r_hat[:3].max() < 1.005 < 1.02 < r_hat[3]
    low, high = (np.quantile(pooled, probs + x, axis=0) for x in (-0.003, 0.003))
    found = stream.quantiles(probs)
    assert np.all((low <= found) & (found <= high)) and found[1, 2] == 0


@pytest.mark.very_slow
def test_marginals_summarise_the_draws_of_sample():
    X, y = regression(TALL)
    ys = np.stack([y + 100, y * np.nan])
    found = jax.vmap(lambda y: bl.marginals(KEY, X + 5, y, num_samples=300))(ys)
    drawn = jax.jit(lambda y: bl.sample(KEY, X + 5, y, num_samples=300))(ys[0])
    draws = np.dstack([drawn.coef, drawn.intercept, drawn.sigma]).reshape(1200, -1)
    assert found.status.tolist() == [bl.Status.OK, bl.Status.INVALID_INPUT]
    assert_allclose(found.mean[0], draws.mean(0), 1e-6)
    assert np.isnan(found.mean[1]).all()
    assert np.all(abs(np.mean(draws < found.quantiles[0, 0], 0) - 0.025) < 0.004)


def test_nested_r_hat_tells_a_short_warm_up_from_a_short_run():
    rng = np.random.default_rng(0)
    slow = rng.normal(size=(512, 1)) + 0.1 * rng.normal(size=(512, 4))
    remembers = slow + 0.3 * np.linspace(-1.5, 1.5, 8)[np.arange(512) % 8, None]
    found = diagnostics.mixing(np.stack([slow, remembers]))
    assert found.r_hat[0] < 1.015 < 1.03 < found.r_hat[1]
    assert_allclose(found.ess_bulk[0], 512, 0.05)


def test_many_short_chains_have_mixed():
    X, y = regression(TALL)
    summary = bl.sample(KEY, X, y, num_chains=256, num_warmup=50, num_samples=16).summary()
    assert summary.mixed
