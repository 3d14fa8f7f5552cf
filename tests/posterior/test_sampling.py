"""Hard inputs, and the mechanics of a run."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior.gibbs.strategies import default_strategy
from bayeslasso_jax.posterior.gibbs.systems import KernelForm, System
from tests.precision import tol
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(0)


@pytest.mark.slow
def test_the_default_prior_is_free_of_units():
    X, y = regression(TALL)
    X = np.round(X * 1024) / 1024
    units, offsets = np.geomspace(1e-3, 1e5, 12), np.zeros(12)
    units[0], offsets[0] = 128, 1.7e9
    plain, scaled = bl.sample(KEY, X, y), bl.sample(KEY, X * units + offsets, 1e3 * y + 1e7)
    first = np.s_[:, 0]
    short = {"num_warmup": 0, "num_samples": 1}
    assert_allclose(
        bl.sample(KEY, X * units + offsets, 1e3 * y + 1e7, **short).coef[first] * units / 1e3,
        bl.sample(KEY, X, y, **short).coef[first],
        atol=tol(1e-8, 2e-3),
    )
    expected = plain.predict(X[:5])
    assert_allclose(
        (np.array(scaled.predict(X[:5] * units + offsets)) - 1e7) / 1e3, expected, atol=0.1
    )


@pytest.mark.slow
@pytest.mark.float64
@pytest.mark.long_run
def test_three_strong_signals_among_2000_columns_mix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2000))
    y = X[:, :3] @ [5, -5, 5] + rng.normal(size=200)
    summary = bl.sample(KEY, X, y).summary()
    assert summary.mixed, summary.verdict
    assert set(np.argsort(-np.abs(summary.mean[:2000]))[:3]) == {0, 1, 2}


@pytest.mark.very_slow
@pytest.mark.long_run
def test_separable_classes_mix_under_the_default_prior():
    X, y = regression(WIDE)
    summary = bl.sample(KEY, X, y > np.median(y), family="binomial").summary()
    assert summary.r_hat[-1] < 1.02 and summary.ess_bulk[-1] > 400


@pytest.mark.slow
@pytest.mark.float64
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.long_run
def test_an_outcome_without_noise_has_a_posterior(shape):
    X, _ = regression(shape)
    y = X[:, 0] - 2 * X[:, 3]
    posterior = bl.sample(KEY, X, y)
    assert posterior.summary().r_hat[-2:].max() < 1.02
    if shape == TALL:
        assert_allclose(posterior.coef.mean((0, 1))[:4], [1, 0, 0, -2], atol=1e-3)


def test_a_constant_outcome_is_predicted():
    X, _ = regression(TALL)
    assert_allclose(bl.sample(KEY, X, np.full(60, 3.0)).predict(X[:2]), 3, 1e-4)


def in_float32(*args, **options):
    with jax.enable_x64(False):
        return jax.jit(lambda X, y: bl.sample(KEY, X, y, **options))(*args)


@pytest.mark.very_slow
def test_float32_flags_a_factorisation_that_it_cannot_do():
    X, _ = regression(TALL)
    X[:, 1] = X[:, 0]
    posterior = in_float32(X, X[:, 0] - 2 * X[:, 3])
    assert posterior.status == bl.Status.FACTORISATION_FAILED and np.isnan(posterior.coef).all()
    with pytest.raises(bl.NumericalError, match="float64"):
        posterior.summary()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_float32_is_exact_where_a_cholesky_factor_would_not_be(shape):
    """Each form falls back on QR here: a Gaussian prior 1,000 times as wide as the noise."""
    X, y = (np.float32(part).astype(float) for part in regression(shape))
    X[:, 1] = X[:, 0]
    draws = np.asarray(in_float32(X, y, prior=priors.Gaussian(1.0), sigma2=1e-6).coef, float)
    left, values, right = np.linalg.svd(X - X.mean(0))
    precision = 1 + np.pad(values, (0, shape[1] - len(values))) ** 2 * 1e6
    pull = np.pad(values * ((y - y.mean()) @ left)[: len(values)], (0, shape[1] - len(values)))
    scores = (draws.reshape(-1, shape[1]) @ right.T - 1e6 * pull / precision) * precision**0.5
    assert_allclose(scores.std(0), 1, 0.05)
    # On tall data the residual is 1,000 times σ, which magnifies the rounding of X as much.
    assert np.abs(scores.mean(0)[values.argmax()]) < 0.08 and np.abs(scores.mean(0)).max() < 0.6


@pytest.mark.very_slow
@pytest.mark.long_run
def test_float32_runs_the_horseshoe_on_wide_data():
    rng = np.random.default_rng(0)
    Xs = rng.normal(size=(30, 30, 100))
    ys = Xs[..., :3] @ [10, -10, 10] + rng.normal(size=(30, 30))

    def fit(X, y):
        posterior = bl.sample(KEY, X, y, priors.Horseshoe(), num_chains=1, num_samples=500)
        return posterior.status, posterior.coef.mean((0, 1))

    with jax.enable_x64(False):
        status, means = jax.device_get(jax.jit(jax.vmap(fit))(Xs, ys))
    assert not status.any()
    assert np.abs(means - np.r_[10, -10, 10, np.zeros(97)]).max() < 1


@pytest.mark.parametrize("size", [1e4, 1e8])
def test_the_default_prior_does_not_inflate_a_small_noise(size):
    X, _ = regression(TALL)
    y = size * X[:, 0] + X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=60)
    design = np.column_stack([X, np.ones(60)])
    coef = np.linalg.lstsq(design, y)[0]
    squares, summary = np.sum((y - design @ coef) ** 2), bl.sample(KEY, X, y).summary()
    # A uniform share explained is, this near 1, a flat prior on σ²: two degrees of freedom of 47.
    sigma = np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 45))
    assert_allclose([summary.lower[13], summary.upper[13]], sigma, 0.03)
    spread = np.sqrt(squares / 45 * np.linalg.inv(design.T @ design)[1, 1])
    expected = stats.t.interval(0.95, 45, coef[1], spread)
    assert_allclose([summary.lower[1], summary.upper[1]], expected, atol=0.2 * spread)


@pytest.mark.slow
@pytest.mark.long_run
def test_nor_does_it_on_wide_data():
    X, _ = regression(WIDE, correlation=0)
    y = 1e4 * X[:, 0] + X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=30)
    summary = bl.sample(KEY, X, y, priors.Horseshoe()).summary()
    assert 0.04 < summary.mean[-2] < 0.15 and 0.9 < summary.lower[1] < 1 < summary.upper[1] < 1.1


@pytest.mark.very_slow
def test_float32_keeps_the_spread_of_sigma_on_many_rows():
    X, y = regression((300_000, 10))
    posterior = in_float32(X, y)
    design = np.column_stack([X, np.ones(len(y))])
    coef, (squares,), *_ = np.linalg.lstsq(design, y)
    summary, sigma = posterior.summary(), np.sqrt(squares / len(y))
    sd = sigma * np.sqrt(np.append(np.diag(np.linalg.inv(design.T @ design)), 0.5 / len(y)))
    assert np.max(np.abs(summary.mean[:12] - np.append(coef, sigma)) / sd) < 0.1
    assert_allclose(summary.sd[:12], sd, 0.05)
    assert max(leaf.size for leaf in jax.tree.leaves(posterior.chains)) < 1000


def test_identical_columns_share_a_marginal_and_a_constant_one_is_zero():
    X, y = regression(TALL)
    X[:, 1], X[:, 5] = X[:, 0], 0.1
    posterior = bl.sample(KEY, X, y, num_samples=10_000)
    quantiles = np.quantile(posterior.coef, [0.1, 0.5, 0.9], (0, 1))
    assert_allclose(quantiles[:, 0], quantiles[:, 1], atol=0.06 * posterior.coef[..., 0].std())
    assert not posterior.coef[..., 5].any() and posterior.summary().mixed


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_thinning_and_resuming_follow_the_same_chain(method):
    X, y = regression(TALL)
    whole = bl.sample(KEY, X, y, method=method, num_samples=300)
    thinned = bl.sample(KEY, X, y, method=method, num_samples=40, thin=3)
    resumed = pickle.loads(pickle.dumps(thinned)).resume(60)
    assert_array_equal(resumed.scale, whole.scale[:, 2::3])
    assert_allclose(resumed.coef, whole.coef[:, 2::3], atol=tol(1e-12, 1e-5))
    assert len(np.unique(whole.sigma[:, 0])) == 4 and whole.local_scales is None


def test_local_scales_are_stored_on_request():
    posterior = bl.sample(KEY, *regression(TALL), keep_local_scales=True)
    u = posterior.coef * posterior.prior.weights / (posterior.scale * posterior.sigma)[..., None]
    # Given u, the mean of the Laplace prior's local variance is 1 + |u|.
    assert_allclose(np.mean(posterior.local_scales**2), 1 + np.mean(np.abs(u)), 0.02)


@pytest.mark.slow
def test_vmap_over_data_sets_flags_only_the_bad_member():
    Xs, ys = map(np.array, zip(*(regression(TALL, seed) for seed in range(3)), strict=True))
    Xs[1, 0, 0] = np.nan
    prior = priors.Laplace(weights=np.r_[0, np.ones(11)])

    def draw(X, y, prior):
        return bl.sample(KEY, X, y, prior, num_warmup=3, num_samples=4, thin=2)

    batch = jax.jit(jax.vmap(draw, (0, 0, None)))(Xs, ys, prior)
    assert batch.status.tolist() == [0, bl.Status.INVALID_INPUT, 0]
    assert np.isnan(batch.coef[1]).all() and np.isnan(batch.sigma[1]).all()
    # A direct call draws its random numbers in float64, so in float32 only a trace has the same.
    alone = tol(draw, jax.jit(draw))(Xs[2], ys[2], prior)
    assert_allclose(batch.coef[2], alone.coef, atol=tol(1e-8, 1e-2))
    with pytest.raises(ValueError, match="one finished posterior"):
        batch.summary()


@pytest.mark.slow
def test_many_fits_neither_recompile_nor_pile_up(compilations):
    def fit(seed):
        prior = priors.park_casella(1.0 + seed, 2.0)
        bl.sample(jax.random.key(seed), *regression(TALL, seed), prior, num_warmup=50 + seed)

    fit(0)
    compilations.clear()
    live = len(jax.live_arrays())
    for seed in range(1, 6):
        fit(seed)
    assert not compilations and len(jax.live_arrays()) <= live


def test_the_progress_bar_appears_only_when_asked_for(capsys):
    bl.sample(KEY, *regression(TALL))
    assert not capsys.readouterr().err
    bl.sample(KEY, *regression(TALL), progress=True)
    assert "/6000" in capsys.readouterr().err


def test_draws_refuse_to_be_differentiated():
    X, y = regression(TALL)
    with pytest.raises(TypeError, match="expectation"):
        jax.grad(lambda b: bl.sample(KEY, X, y, priors.Laplace(b)).coef.mean())(1.0)
    with pytest.raises(TypeError, match="expectation"):
        jax.grad(jax.jit(lambda y: bl.sample(KEY, X, y).coef.mean()))(jnp.asarray(y))


def test_the_strategy_follows_the_shape():
    shapes = [(442, 10), (10**6, 50), (71, 40_000), (200, 2000), (599, 1279)]
    chosen = [type(default_strategy(*shape)).__name__.lower() for shape in shapes]
    assert chosen == ["gram", "gram", "kernel", "kernel", "coordinate"]


def frame_with_infinity(X):
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    frame.loc[4, "c"] = np.inf
    return frame


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": frame_with_infinity(X)}, "column 'c' holds inf in row 4"),
        (lambda X, y: {"y": y * np.nan}, "y must be finite"),
        (lambda X, y: {"X": X[:1], "y": y[:1]}, "needs more than"),
        (lambda X, y: {"key": 0}, "key must be one JAX random key"),
        (lambda X, y: {"prior": dist.Laplace()}, "prior must come from"),
        (lambda X, y: {"prior": priors.Laplace(weights=[1.0])}, "weights must have shape"),
        (lambda X, y: {"prior": priors.Laplace(0.0)}, "scale must be positive"),
        (lambda X, y: {"prior": priors.Laplace(dist.Normal())}, "on positive numbers"),
        (lambda X, y: {"prior": priors.ElasticNet(l1_ratio=1.0)}, "l1_ratio must be"),
        (lambda X, y: {"prior": priors.park_casella(1.0, -1.0)}, "rate must be positive"),
        (lambda X, y: {"sigma2": -1.0}, "sigma2 must be positive"),
        (lambda X, y: {"sigma2": dist.Gamma(1.0)}, "sigma2 must be a number"),
        (lambda X, y: {"method": "hmc"}, "method must be"),
        (lambda X, y: {"strategy": "fast"}, "strategy must be one of"),
        (lambda X, y: {"num_samples": 0}, "num_samples must be"),
        (lambda X, y: {"num_samples": 10**12}, "raise thin"),
        (lambda X, y: {"family": "binomial", "y": y > -99}, "only one class"),
        (lambda X, y: {"family": "binomial", "y": y > 0, "sigma2": 1.0}, "sigma2 must be None"),
        (
            lambda X, y: {
                "X": X[:9],
                "y": y[:9],
                "prior": priors.Laplace(1.0),
                "sigma2": "jeffreys",
            },
            "improper",
        ),
        (
            lambda X, y: {"X": X[:, [0, 1, 0]], "prior": priors.Laplace(weights=[0, 1, 0])},
            "Column 2 is unshrunk",
        ),
        (
            lambda X, y: {
                "y": X[:, 0] > X[:, 0].mean(),
                "family": "binomial",
                "prior": priors.Laplace(weights=np.r_[0, np.ones(11)]),
            },
            "separate the two classes",
        ),
    ],
)
def test_bad_input_is_refused_before_sampling(change, message):
    X, y = regression(TALL)
    with pytest.raises(ValueError, match=message):
        bl.sample(**({"key": KEY, "X": X, "y": y} | change(X, y)))


@pytest.mark.parametrize("p", [2048, 2100])
def test_a_large_kernel_matrix_is_right_where_it_is_read(p):
    rng = np.random.default_rng(0)
    Z, spread = rng.normal(size=(131, p)), rng.uniform(size=p)
    found = KernelForm(System(jnp.asarray(Z), None, None), jnp.asarray(spread)).matrix
    np.testing.assert_allclose(np.tril(found), np.tril(Z * spread**2 @ Z.T), atol=tol(1e-10, 1e-2))
