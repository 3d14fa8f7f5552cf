from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import optimize

from bayeslasso_jax.brownian import BrownianExit, Wiener
from tests.brownian import reference
from tests.brownian.checks import KEY, assert_mean, quick_jit
from tests.precision import tol

RR98 = Path(__file__).parents[3] / "shared" / "data" / "rr98_jf.csv"


@quick_jit
@jax.value_and_grad
def log_likelihood(parameters, trials):
    return Wiener(*parameters).log_prob(trials).sum()


@pytest.mark.float64
@pytest.mark.skipif(not RR98.exists(), reason="needs the response-time data")
def test_reproduces_the_rtdists_fit():
    data = np.genfromtxt(RR98, delimiter=",", names=True, dtype=None, encoding="utf-8")
    kept = (data["instruction"] == "accuracy") & (data["strength"] == 17) & (data["outlier"] == 0)
    trials = Wiener.trials(data["rt"][kept], data["upper"][kept])
    fit = optimize.minimize(
        lambda x: jax.tree.map(lambda y: -np.asarray(y), log_likelihood(x, trials)),
        [0, 1, 0.5, 0.1],
        jac=True,
        bounds=[(-5, 5), (0.1, 5), (0.05, 0.95), (0, data["rt"][kept].min() - 1e-3)],
        tol=1e-14,
    )
    assert len(trials) == 199
    assert -fit.fun == pytest.approx(-162.560470, abs=1e-5)
    np.testing.assert_allclose(fit.x, [0.779802, 1.590965, 0.475377, 0.275856], atol=1e-5)


def test_per_trial_parameters_and_both_codings_of_the_choice():
    drift, times = np.array([0.5, -1.0, 2.0]), np.array([0.4, 0.9, 3.0])
    ours = Wiener(drift, 1.5, 0.4, 0.3, 0.8).log_prob(Wiener.trials(times, [1, 0, -1]))
    expected = [
        float(reference.mp.log(reference.density((0, 1.5, rate, 0.8, 0.6), time - 0.3, side)))
        for rate, time, side in zip(drift, times, (True, False, False), strict=True)
    ]
    np.testing.assert_allclose(ours, expected, tol(1e-11, 1e-4))


def test_responses_at_or_below_the_non_decision_time():
    parameters = jnp.array([0.5, 1.5, 0.4, 0.25])
    value, gradient = log_likelihood(parameters, Wiener.trials([0.25, 0.1], [True, False]))
    assert value == -np.inf
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.slow
def test_predictive_draws_are_fitted_back_by_nuts():
    def model(trials=None):
        drift = numpyro.sample("drift", dist.Normal(0, 2))
        width = numpyro.sample("width", dist.LogNormal(0, 1))
        with numpyro.plate("trial", 300):
            numpyro.sample("response", Wiener(drift, width, 0.4, 0.3), obs=trials)

    truth = {"drift": jnp.full(20, 0.8), "width": jnp.full(20, 1.5)}
    draws = np.asarray(quick_jit(Predictive(model, truth))(jax.random.key(0))["response"])
    assert draws.shape == (20, 300, 2)
    law = Wiener(0.8, 1.5, 0.4, 0.3)
    np.testing.assert_allclose(draws.var((0, 1)), law.variance, rtol=0.12)
    assert np.all(abs(draws.mean((0, 1)) - law.mean) < 4 * np.sqrt(law.variance / 6000))

    @quick_jit
    def fit(trials):
        mcmc = MCMC(NUTS(model), num_warmup=100, num_samples=200, progress_bar=False)
        mcmc.run(jax.random.key(1), trials)
        return mcmc.get_samples()

    for name, chain in jax.device_get(fit(draws[0])).items():
        assert abs(chain.mean() - truth[name][0]) < 4 * chain.std() < 0.5


@pytest.mark.parametrize(
    "bad", [{"width": 0}, {"bias": 1}, {"non_decision": -1}, {"volatility": -1}, {"drift": np.nan}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Wiener(**{"drift": 0.0, "width": 1.0, **bad})


def test_bad_trials_are_named():
    with pytest.raises(ValueError, match="choice must be"):
        Wiener.trials([0.5], [2])
    with pytest.raises(ValueError, match="last axis"):
        Wiener(0.0, 1.0).log_prob(np.ones(5))


TIMES, CHOICES = np.array([0.4, 0.9, 3.0]), np.array([1, 0, 1])
LAW = BrownianExit(-0.5, 2.0, 0.7)
READERS = [Wiener.trials, LAW.log_prob, LAW.cdf, LAW.survival]


@pytest.mark.parametrize("read", READERS)
def test_a_column_and_a_vector_are_paired_one_to_one(read):
    expected = np.array([read(*pair) for pair in zip(TIMES, CHOICES, strict=True)])
    for pair in (TIMES[:, None], CHOICES), (TIMES, CHOICES[:, None]):
        np.testing.assert_allclose(read(*pair), expected, rtol=tol(1e-12, 1e-5))


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_a_column_of_times_still_broadcasts_against_both_sides(count):
    both = LAW.cdf(TIMES[:count, None], [True, False])
    np.testing.assert_allclose(both.sum(1), LAW.cdf(TIMES[:count]), rtol=1e-5)


def test_columns_of_parameters_and_times_stay_paired_with_a_vector_of_sides():
    law = BrownianExit(-0.5, 2.0, np.full((3, 1), 0.7))
    expected = LAW.log_prob(TIMES, CHOICES)[:, None]
    np.testing.assert_allclose(law.log_prob(TIMES[:, None], CHOICES), expected, rtol=1e-5)


@pytest.mark.parametrize("read", [*READERS, lambda *pair: Wiener(0, 1).log_prob(np.c_[pair])])
def test_signed_times_are_refused(read):
    with pytest.raises(ValueError, match=r"pass abs\(t\) and t > 0"):
        read(TIMES * (2 * CHOICES - 1), CHOICES)


@pytest.mark.parametrize("read", READERS)
def test_series_must_share_their_index(read):
    times, choices = pd.Series(TIMES, list("abc")), pd.Series(CHOICES, list("abc"))
    np.testing.assert_array_equal(read(times, choices), read(TIMES, list(CHOICES)))
    with pytest.raises(ValueError, match="row 1 is labelled 'b' and 'c'"):
        read(times, choices.loc[list("acb")])


def test_a_mixture_of_two_drifts():
    shares, drifts = np.array([0.3, 0.7]), np.array([-1.0, 2.0])
    mixture = dist.MixtureSameFamily(dist.Categorical(shares), Wiener(drifts, 1.5, 0.4, 0.3))
    parts = [(0, 1.5, drift, 1, 0.6) for drift in drifts]
    densities = [
        [float(reference.density(part, time - 0.3, side)) for part in parts]
        for time, side in zip(TIMES, CHOICES, strict=True)
    ]
    found = mixture.log_prob(Wiener.trials(TIMES, CHOICES))
    np.testing.assert_allclose(found, np.log(densities @ shares), tol(1e-11, 1e-4))
    means = [
        [0.3 + float(reference.overall_moment(part, 1)), float(reference.probability(part, True))]
        for part in parts
    ]
    assert_mean(quick_jit(lambda: mixture.sample(KEY, (4000,)))(), shares @ means)
