"""With JAX as it starts: direct calls are as right as in float64, and traced ones own up."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer.util import log_density

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.estimators import Lasso
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(0)
DATA = Path(__file__).parents[2] / "shared" / "data"
X, Y = regression(TALL)


@pytest.fixture(autouse=True)
def single_precision():
    with jax.enable_x64(False):
        yield
        assert not jax.config.jax_enable_x64


def far(spread):
    """The first column as 1.7e9 ± spread, and the penalty weights that leave the fit as it was."""
    units = np.r_[spread, np.ones(11)]
    return X * units + np.r_[1.7e9, np.zeros(11)], units


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: bl.lasso(X, y, 0.1)[:2],
        lambda X, y: bl.lasso_path(X, y).coef[1:],
        lambda X, y: bl.ridge(X, y, 0.1).coef,
        lambda X, y: bl.relaxed_lasso(X, y, 0.1).coef,
        lambda X, y: bl.lam_max(X, y),
        lambda X, y: bl.cross_validate(X, y).loss[1:],
        lambda X, y: bl.cv_loss(X, y, 0.1),
        lambda X, y: bl.alo_loss(X, y, 0.1),
        lambda X, y: bl.holdout_loss(X, y, 0.1, X[:9], y[:9]),
        lambda X, y: bl.sample(KEY, X, y).coef,
        lambda X, y: bl.empirical_bayes(KEY, X, y, num_steps=8).scales,
        pytest.param(lambda X, y: bl.tune(X, y, num_steps=2).loss, marks=pytest.mark.very_slow),
    ],
)
def test_a_direct_call_gives_the_float64_answer_rounded(call):
    hard = X + 1e6
    hard[:, 1] = hard[:, 0] + 1e-3 * X[:, 1]
    with jax.enable_x64(True):
        expected = jax.device_get(call(hard, Y))
    for found, wanted in zip(*map(jax.tree.leaves, (call(hard, Y), expected)), strict=True):
        assert isinstance(found, jax.Array) and found.dtype == np.float32
        assert_allclose(found, wanted, 1.2e-7)


def test_the_setting_is_put_back_after_a_failure():
    with pytest.raises(ValueError, match="lam must be"):
        bl.lasso(X, Y, -1.0)
    assert jnp.ones(1).dtype == np.float32


@pytest.mark.very_slow
@pytest.mark.skipif(not DATA.exists(), reason="the real data are not distributed")
@pytest.mark.long_run
def test_the_real_data_that_float32_cannot_fit():
    data = np.load(DATA / "diabetes64.npz")
    coef = bl.lasso_path(data["X"], data["y"]).coef[88]
    assert round(float(coef[list(data["feature_names"]).index("tc:ldl")]), 1) == -99.6
    data = np.load(DATA / "gasoline.npz")
    posterior = bl.sample(KEY, data["X"], data["y"], priors.Horseshoe(), num_samples=200)
    assert 0.1 < posterior.sigma.mean() < 0.25


@pytest.mark.slow
@pytest.mark.long_run
def test_spectra_have_a_posterior():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 100)
    amounts, bands = rng.normal(size=(200, 8)), np.linspace(0, 1, 8)[:, None]
    spectra = amounts @ np.exp(-(((grid - bands) / 0.3) ** 2)) + 1e-5 * rng.normal(size=(200, 100))
    assert np.diag(np.corrcoef(spectra.T), 1).min() > 0.999
    noise = 0.01 * rng.normal(size=200)
    posterior = bl.sample(KEY, spectra, amounts[:, 3] + noise)
    assert posterior.summary().mixed
    assert np.quantile(posterior.sigma, 0.01) < noise.std() < np.quantile(posterior.sigma, 0.99)
    with jax.enable_x64(True):
        exact = np.asarray(bl.sample(KEY, spectra, amounts[:, 3] + noise).coef)
    assert_allclose(posterior.coef, exact, 1e-7)


@pytest.mark.parametrize("spread", [100, 10])
def test_predictions_lose_nothing_to_a_large_offset(spread):
    (rows, units), y = far(spread), Y + 1e9
    expected = bl.lasso(X, Y, 3.0).predict(X) + 1e9
    fit = bl.lasso(rows, y, 3.0, penalty_weights=units)
    path = bl.lasso_path(rows, y, [9.0, 3.0], penalty_weights=units)
    cv = bl.cross_validate(rows, y, [9.0, 3.0], penalty_weights=units)
    for result in (fit, path.at(1), cv.path.at(1), pickle.loads(pickle.dumps(fit))):
        assert_allclose(result.predict(rows), expected, 0, 1e-5)
    assert_allclose(path.predict(rows)[1], expected, 0, 1e-5)


def test_a_posterior_loses_nothing_either():
    rows, y = far(10)[0], Y + 1e9
    posterior = pickle.loads(pickle.dumps(bl.sample(KEY, rows, y, num_samples=400))).resume(600)
    with jax.enable_x64(True):
        exact = bl.sample(KEY, rows, y)
    assert posterior.coef.dtype == np.float32
    assert_allclose(posterior.predict(rows), exact.predict(rows), 0, 1e-5)
    assert_array_equal(posterior.summary().lower, exact.summary().lower)
    assert_allclose(posterior.loo().pointwise, exact.loo().pointwise, 0, 1e-5)


@pytest.mark.slow
def test_a_prior_made_in_float32_serves_a_direct_call():
    prior = priors.Laplace(dist.InverseGamma(jnp.float32(2), 0.5), weights=jnp.ones(12))
    found = bl.sample(KEY, X, Y, prior, num_warmup=0, num_samples=1)
    with jax.enable_x64(True):
        prior = priors.Laplace(dist.InverseGamma(2.0, 0.5), weights=np.ones(12))
        expected = bl.sample(KEY, X, Y, prior, num_warmup=0, num_samples=1)
    assert_allclose(found.coef, expected.coef, 1e-7)


@pytest.mark.very_slow
def test_host_data_keep_their_digits_under_a_trace():
    rows, units = far(10)
    expected, fit = bl.lasso(X, Y, 3.0), lambda lam: bl.lasso(rows, Y, lam, penalty_weights=units)
    fits, inside = jax.jit(jax.vmap(lambda lam: (fit(lam), fit(lam).predict(rows))))(
        jnp.full(2, 3.0)
    )
    assert_allclose(fits.coef[0] * units, expected.coef, atol=1e-4)
    for predicted in (inside, fits.predict(rows)):
        assert_allclose(predicted, [expected.predict(X)] * 2, atol=1e-4)
    # The intercept itself is too large for float32, and the gap says what that costs.
    lost = rows @ np.asarray(fits.coef[0], float) + float(fits.intercept[0]) - expected.predict(X)
    assert 1 < lost @ lost / 2 < fits.gap[0]


@pytest.mark.very_slow
def test_a_column_that_float32_blurs_is_refused_or_flagged():
    rows = far(100)[0]
    assert jax.jit(bl.lasso)(rows, Y, 3.0).status == bl.Status.PRECISION_LOST
    assert jax.jit(bl.lasso)(X, 1.7e9 + 100 * Y, 3.0).status == bl.Status.PRECISION_LOST
    assert np.isnan(jax.jit(bl.cv_loss)(rows, Y, 3.0))
    assert jax.jit(bl.sample)(KEY, rows, Y).status == bl.Status.PRECISION_LOST
    for call in (
        lambda: bl.lasso(jnp.asarray(rows), Y, 3.0),
        lambda: Lasso().fit(np.float32(rows), Y),
        lambda: bl.batched(bl.lasso, (None, None, 0))(far(10)[0], Y, np.ones(2)),
        lambda: bl.batched(bl.lasso, (0, None, None))(np.array([X, far(10)[0]]), Y, 1.0),
        lambda: log_density(bl.model, (far(10)[0], Y), {}, {}),
    ):
        with pytest.raises(ValueError, match=r"Column 0 of .* too little"):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-20, 1e20, 1e-50, 1e-200, 1e200])
def test_the_units_of_a_standardised_column_do_not_matter(unit):
    units = np.r_[unit, np.ones(11)]
    expected = bl.lasso(X, Y, 3.0, standardize=True)
    fit = bl.lasso(X * units, Y, 3.0, standardize=True)
    assert_allclose(np.asarray(fit.coef, float) * units, expected.coef, 1e-6)
    assert_allclose(fit.predict(X * units), expected.predict(X), 1e-12)
    if 1e-30 < unit < 1e30:
        traced = jax.jit(bl.lasso)(X * units, Y, 3.0, standardize=True)
        assert_allclose(traced.coef * units, expected.coef, atol=1e-4)


@pytest.mark.slow
def test_an_outcome_too_small_to_square_is_flagged():
    assert jax.jit(bl.lasso)(X, 1e-25 * Y, 3e-25).status == bl.Status.INVALID_INPUT


def test_constants_inside_jit_make_a_traced_call():
    wide, y = regression(WIDE)
    wide[0, 0] = np.nan
    assert jax.jit(lambda: bl.lam_max(wide, y))().dtype == np.float32
    assert np.isnan(jax.jit(lambda: bl.lam_max(wide, y))())


@pytest.mark.very_slow
def test_direct_results_pass_through_jax_like_traced_ones():
    fit = bl.lasso(X, Y, 3.0)
    last, _ = jax.lax.scan(lambda s, lam: (bl.lasso(X, Y, lam, init=s.coef), 0), fit, jnp.ones(2))
    assert_allclose(last.coef, bl.lasso(X, Y, 1.0).coef, atol=1e-4)
    slope = jax.grad(lambda fit: fit.predict(X).sum(), allow_int=True)(fit)
    assert_allclose([*slope.coef, slope.intercept], [*X.sum(0), 60], 1e-5)
    assert_allclose(fit._replace(coef=0 * fit.coef).predict(X), fit.intercept, 1e-6)
    posterior = bl.sample(KEY, X, Y)
    assert_allclose(jax.device_put(posterior).predict(X), posterior.predict(X), atol=1e-5)


@pytest.mark.slow
def test_a_large_offset_costs_nothing_in_any_way_of_predicting():
    rows, units = far(100)
    fit, expected = bl.lasso(rows, Y, 3.0, penalty_weights=units), bl.lasso(X, Y, 3.0).predict(X)
    stacked = jax.tree.map(lambda x: jnp.stack([x, x]), fit)
    closed_over = jax.jit(lambda one: one * fit.predict(rows))(1.0)
    for found in (closed_over, stacked.predict(rows)[1], jax.jit(lambda s: s.predict(rows))(fit)):
        assert_allclose(found, expected, atol=1e-4)
    assert np.isnan(jax.jit(fit.predict)(rows)).all()
    assert np.isnan(jax.jit(lambda new: bl.holdout_loss(rows, Y, 3.0, new, Y))(rows))
    for call in (
        lambda: fit.predict(jnp.asarray(rows)),
        lambda: bl.sample(KEY, rows, Y).predict(jnp.asarray(rows)),
        lambda: bl.holdout_loss(rows, Y, 3.0, jnp.asarray(rows), Y),
        lambda: log_density(bl.model, (rows,), {}, {}),
        lambda: log_density(bl.model, (X, 1.7e9 + 10 * Y), {}, {}),
    ):
        with pytest.raises(ValueError, match="too little"):
            call()


@pytest.mark.very_slow
def test_what_float32_has_not_blurred_is_accepted():
    months, left_out = X.copy(), np.r_[np.inf, np.ones(11)]
    months[:, 5] = 202401 + np.arange(60) % 4
    for rows, weights in ((months, np.ones(12)), (far(100)[0], left_out)):
        expected = bl.lasso(rows, Y, 3.0, penalty_weights=weights).coef
        for call in (bl.lasso, jax.jit(bl.lasso)):
            fit = call(jnp.asarray(rows), Y, 3.0, penalty_weights=weights)
            assert_allclose(fit.coef, expected, atol=1e-4)
    # New rows may well be close together in one column, which then hardly moves the prediction.
    cluster, fit = X * np.r_[1e-5, np.ones(11)] + np.r_[4, np.zeros(11)], bl.lasso(X, Y, 3.0)
    assert_allclose(fit.predict(np.float32(cluster)), fit.predict(cluster), atol=1e-5)
    assert_allclose(bl.batched(jnp.sum)(np.array([[100, 100.001], [1, 2]])), [200.001, 3], 1e-6)
