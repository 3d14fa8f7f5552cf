import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from bayeslasso_jax import conventions
from tests.precision import tol

SIGMA = 2.0
CASES = list(itertools.product([0, 0.5, -3, 40, -1e4], [2.0**-13, 0.25, 1, 3, 40, 2.0**13, 1e4]))
Y, SCALE = np.array([(SIGMA * z, SIGMA / rate) for z, rate in CASES], np.float32).T.astype(float)


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(80):
        yield


def mass(y, scale, side, beyond=0):
    """The joint density of y and θ, integrated over side·θ > beyond."""
    y, scale = side * mp.mpf(y), mp.mpf(scale)
    tail = mp.ncdf((y - SIGMA**2 / scale - beyond) / SIGMA)
    return mp.exp(SIGMA**2 / (2 * scale**2) - y / scale) * tail / (2 * scale)


def log_evidence(y, scale):
    return mp.log(mass(y, scale, 1) + mass(y, scale, -1))


def evidence_derivative(in_y, in_scale=0):
    return [mp.diff(log_evidence, point, (in_y, in_scale)) for point in zip(Y, SCALE, strict=True)]


def test_the_reference_is_the_integral_it_claims_to_be():
    def joint(theta):
        return mp.npdf(1.5, theta, SIGMA) * mp.exp(-abs(theta) / 0.5)

    with mp.workdps(20):
        assert mp.almosteq(mp.log(mp.quad(joint, [-40, 0, 40])), log_evidence(1.5, 0.5), 1e-15)


def test_evidence_and_moments_match_mpmath():
    posterior = bl.LaplacePosterior(Y, SIGMA, SCALE)
    # Tweedie's formulas give the moments from the derivatives of the evidence.
    mean = np.array(
        [y + SIGMA**2 * d for y, d in zip(Y, evidence_derivative(1), strict=True)], float
    )
    variance = np.array([SIGMA**2 + SIGMA**4 * d for d in evidence_derivative(2)], float)
    evidence = np.array(evidence_derivative(0), float)
    assert_allclose(posterior.log_evidence, evidence, tol(1e-12, 1e-5))
    assert_allclose(posterior.variance, variance, tol(1e-11, 2e-3))
    assert np.all(
        abs(posterior.mean - mean) <= tol(1e-11, 2e-3) * np.maximum(abs(mean), variance**0.5)
    )


@pytest.mark.very_slow
@pytest.mark.float64
def test_gradients_match_mpmath():
    mean = jax.vmap(jax.grad(lambda y, b: bl.LaplacePosterior(y, SIGMA, b).mean, (0, 1)))(Y, SCALE)
    in_y = np.array([1 + SIGMA**2 * d for d in evidence_derivative(2)], float)
    assert_allclose(mean[0], in_y, 1e-8)
    assert_allclose(mean[1], SIGMA**2 * np.array(evidence_derivative(1, 1), float), 1e-8, 1e-12)
    evidence = jax.vmap(jax.grad(lambda y, b: bl.LaplacePosterior(y, SIGMA, b).log_evidence))
    assert_allclose(evidence(Y, SCALE), np.array(evidence_derivative(1), float), 1e-8, 1e-11)


@pytest.mark.parametrize("q", [1e-6, 0.3, 0.5, 0.999])
def test_quantiles_cdf_and_density_match_mpmath(q):
    posterior = bl.LaplacePosterior(Y, SIGMA, SCALE)
    points = np.asarray(posterior.icdf(q), float)
    cdf, log_density = [], []
    for y, scale, x in zip(Y, SCALE, map(mp.mpf, points), strict=True):
        beyond = mass(y, scale, 1 if x > 0 else -1, abs(x)) / mp.exp(log_evidence(y, scale))
        cdf.append(float(1 - beyond if x > 0 else beyond))
        joint = mp.log(mp.npdf(y, x, SIGMA) / (2 * scale)) - abs(x) / scale
        log_density.append(float(joint - log_evidence(y, scale)))
    assert_allclose(cdf, q, tol(1e-10, 2e-2))
    assert_allclose(posterior.cdf(points), cdf, tol(1e-10, 2e-2))
    assert_allclose(posterior.log_prob(points), log_density, atol=tol(1e-10, 2e-2))


@pytest.mark.very_slow
@pytest.mark.float32
def test_draws_follow_the_law_and_carry_its_gradient():
    key, posterior = jax.random.key(0), bl.LaplacePosterior(Y, SIGMA, SCALE)
    levels = np.asarray(posterior.cdf(posterior.sample(key, (2000,))))
    assert scipy.stats.kstest(levels, "uniform").pvalue.min() > 1e-4
    slope = jax.grad(lambda b: bl.LaplacePosterior(1.0, 1.0, b).sample(key, (40_000,)).mean())(0.5)
    assert_allclose(slope, jax.grad(lambda b: bl.LaplacePosterior(1.0, 1.0, b).mean)(0.5), 0.04)


def test_the_ends_of_the_line():
    posterior = bl.LaplacePosterior(1.0, 1.0, 0.1)
    assert posterior.icdf(jnp.array([0.0, 1.0])).tolist() == [-np.inf, np.inf]
    assert posterior.cdf(jnp.array([-np.inf, np.inf])).tolist() == [0, 1]


@given(st.floats(-50, 50), st.floats(0.1, 10), st.floats(0.1, 10))
def test_the_mode_is_the_soft_threshold_and_the_highest_point(y, sigma, scale):
    posterior = bl.LaplacePosterior(y, sigma, scale)
    expected = np.sign(y) * max(abs(y) - sigma**2 / scale, 0)
    assert_allclose([posterior.mode, bl.soft_threshold(y, sigma**2 / scale)], expected, atol=1e-4)
    assert np.argmax(posterior.log_prob(expected + sigma * np.array([-0.1, 0, 0.1]))) == 1


def test_ridge_shrinkage():
    assert_allclose(bl.ridge_shrink(np.array([5.0, -10.0]), 1.0, 2.0), [4, -8], 1e-6)


def test_converters_agree_on_one_problem():
    assert conventions.lam_from_scale(0.5, sigma2=4) == 8
    assert conventions.scale_from_lam(8, sigma2=4) == 0.5
    assert conventions.alpha_from_lam(8, n=16) == 0.5 and conventions.lam_from_alpha(0.5, 16) == 8
    assert conventions.unhalved_from_lam(8) == 16 and conventions.lam_from_unhalved(16) == 8
    assert conventions.rate_from_scale(0.5) == 2 and conventions.scale_from_rate(2) == 0.5
    assert conventions.park_casella_from_scale(0.5, sigma=2) == 4
    assert conventions.scale_from_park_casella(4, sigma=2) == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.LaplacePosterior(1.0, 0.0, 1.0), "sigma must be positive"),
        (lambda: bl.LaplacePosterior(1.0, 1.0, [1.0, -1.0]), r"scale\[1\] is -1"),
        (lambda: bl.LaplacePosterior(np.nan, 1.0, 1.0), "y must be finite"),
        (lambda: bl.LaplacePosterior(np.ones(2), np.ones(3), 1.0), "do not broadcast"),
        (lambda: bl.LaplacePosterior(1.0, 1.0, 1.0).icdf(2.0), "q must be between"),
        (lambda: bl.soft_threshold(1.0, -1.0), "lam must be"),
        (lambda: conventions.lam_from_scale(0.0, 1.0), "scale must be positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
