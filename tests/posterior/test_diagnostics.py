import tracemalloc

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from bayeslasso_jax.posterior.questions import diagnostics, pareto
from bayeslasso_jax.posterior.questions.summary import Trouble, screen, summarise

NO_TROUBLE = Trouble(0, [], False)


def awkward_draws(chains, length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(4, chains, length))
    series = [lfilter([1], [1, -rho], noise) for rho in (0, 0.5, 0.99, -0.5, -0.95)]
    chain = np.arange(chains)[:, None]
    return np.concatenate(
        [
            *series,
            series[1].round(),  # Many ties.
            np.repeat(noise, 3, axis=2)[..., :length],  # Rejected proposals.
            1.0 * (noise > 0),
            np.maximum(noise, 0.5),
            noise + chain,
            noise * (1 + 3 * chain),
            noise + np.linspace(0, 3, length),
            rng.standard_cauchy(noise.shape),
            0.01 * noise + (-1) ** np.arange(length),
        ]
    )


@pytest.mark.parametrize("length", [8, 9, 14, 61, 250, 1001])
@pytest.mark.parametrize("chains", [1, 2, 4])
def test_agrees_with_arviz(chains, length, monkeypatch):
    monkeypatch.setattr(diagnostics, "_NUMBERS_PER_BLOCK", 5 * chains * length)
    draws = awkward_draws(chains, length)
    draws = draws[np.ptp(draws, axis=(1, 2)) > 0]
    halves = draws[..., length % 2 :].reshape(len(draws), 2, -1) if chains == 1 else draws
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = array_stats.rhat(halves)
    found = diagnostics.mixing(draws)
    # Chains that never move have an R-hat of 1/0, or of 1 over a rounding error.
    assert_allclose(np.minimum(found.r_hat, 1e6), np.minimum(r_hat, 1e6), rtol=1e-10)
    assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk"), rtol=1e-9)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    assert_allclose(found.ess_tail, tail, rtol=1e-9)
    assert_allclose(diagnostics.ess_mean(draws), array_stats.ess(draws, method="mean"), rtol=1e-9)


def test_the_ess_of_an_autoregression_is_its_closed_form():
    noise = np.random.default_rng(0).normal(size=(1, 4, 50_000))
    for rho in (0.6, -0.3):
        ess = diagnostics.ess_mean(lfilter([1], [1, -rho], noise))
        assert_allclose(ess, noise.size * (1 - rho) / (1 + rho), rtol=0.05)


def test_constant_and_broken_quantities_leave_the_others_alone():
    draws = np.random.default_rng(0).normal(size=(4, 2, 50))
    draws[0], draws[1, 0, 3], draws[2, 1, 7] = 0.1, np.nan, np.inf
    found = np.array(diagnostics.mixing(draws))
    assert np.isnan(found[:, :3]).all()
    assert_allclose(found[:, 3:], diagnostics.mixing(draws[3:]))
    assert_array_equal(diagnostics.ess_mean(draws)[:3], [100, np.nan, np.nan])
    assert np.isnan(diagnostics.mixing(draws[..., :7])).all()


@pytest.mark.parametrize("length", [1, 2, 101])
def test_the_table_matches_numpy(length):
    draws = np.moveaxis(np.random.default_rng(0).normal(size=(1, length, 3)), -1, 0)
    table = summarise(tuple("abc"), draws, NO_TROUBLE, 0.9)
    assert_allclose([table.lower, table.upper], np.quantile(draws, [0.05, 0.95], axis=(1, 2)))
    assert_allclose(table.mean, draws.mean((1, 2)))
    assert_allclose(table.sd, draws.std((1, 2), ddof=int(length > 1)))


def test_the_advice_stands_between_what_it_cures_and_what_it_does_not():
    table = summarise(("a",), np.zeros((1, 2, 10)), Trouble(3, [], False), 0.9)
    assert "to tell. Draw more samples. NUTS diverged 3 times" in table.verdict
    assert "to tell. Wait. NUTS diverged 3 times" in table.verdict_advising("Wait.")
    draws = np.random.default_rng(0).normal(size=(1, 2, 1000))
    diverged = summarise(("a",), draws, Trouble(3, [], False), 0.9)
    assert not diverged.mixed
    assert "Draw more" not in diverged.verdict


def test_the_draws_are_never_copied_whole(monkeypatch):
    monkeypatch.setattr(diagnostics, "_NUMBERS_PER_BLOCK", 2**12)
    monkeypatch.setattr(diagnostics, "_MOST_THREADS", 2)
    draws = np.moveaxis(np.random.default_rng(0).normal(size=(4, 250, 1500)), -1, 0)
    draws[700, 0] += 1
    names = tuple(f"x{j}" for j in range(len(draws)))
    tracemalloc.start()
    try:
        problems = (
            summarise(names, draws, NO_TROUBLE, 0.9).problems,
            screen(names, draws, NO_TROUBLE),
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < draws.nbytes / 3
    assert all("for x700." in found[0] for found in problems)


@pytest.mark.parametrize("draws, efficiency", [(4000, 1.0), (1000, 0.3), (120, 0.9)])
def test_pareto_smoothing_agrees_with_arviz(draws, efficiency):
    rng = np.random.default_rng(0)
    log_likelihood = -(rng.normal(size=(12, draws)) ** 2) * np.geomspace(0.01, 3, 12)[:, None]
    log_weights, k = pareto.smooth(-log_likelihood, efficiency)
    expected_weights, expected_k = array_stats.psislw(log_likelihood, efficiency)
    assert k.min() < 0.5 and k.max() > 1
    assert_allclose(k, expected_k, atol=1e-8)
    assert_allclose(log_weights, expected_weights, atol=1e-7)


def test_a_tail_that_cannot_be_fitted_is_not_trusted():
    log_weights, k = pareto.smooth(np.r_[np.zeros(399), 5000.0][None], 1.0)
    assert k[0] == np.inf and np.exp(log_weights[0, -1]) == 1
