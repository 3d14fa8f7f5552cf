"""``Wiener`` with variability between trials, lapses and a deadline."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from bayeslasso_jax.brownian import Wiener
from scripts import wiener_quadrature as quadrature
from tests.brownian import reference
from tests.brownian.checks import KEY, assert_mean, assert_uniform, quick_jit
from tests.precision import tol

NAMES = "drift", "width", "bias", "non_decision", "drift_sd", "bias_range", "non_decision_range"
VARYING = dict(zip(NAMES, (1.3, 1.4, 0.42, 0.3, 0.9, 0.3, 0.12), strict=True))
FULL = VARYING | {"volatility": 1.0, "lapse": 0.1, "lapse_max": 3.0, "deadline": 1.2}
NO_LIMITS = {"lapse": 0.0, "deadline": np.inf}


@quick_jit
@jax.value_and_grad
def _one_trial(parameters, trial):
    return Wiener(**parameters).log_prob(trial)


def log_prob(time, choice, **changes):
    """The value and its gradient, all from one compiled program."""
    parameters = {name: float(value) for name, value in (FULL | changes).items()}
    return jax.device_get(_one_trial(parameters, np.array([time, choice], float)))


def assert_matches_quadrature(case):
    case = np.float32(case).astype(float)
    found, _ = log_prob(*case[:2], **dict(zip(NAMES, case[2:], strict=True)), **NO_LIMITS)
    assert_allclose(found, quadrature.log_density(*case), tol(0, 3e-6), tol(2e-7, 3e-6))


@pytest.mark.slow
def test_the_figures_of_rtdists():
    found = [log_prob(*trial, **NO_LIMITS)[0] for trial in [(0.52, 1), (0.9, 0), (2.4, 1)]]
    assert_allclose(found, [0.480746, -1.866349, -5.367604], atol=tol(1e-6, 3e-6))


@given(st.integers(0, 2**32), st.booleans())
def test_the_density_matches_quadrature(seed, hard):
    assert_matches_quadrature(quadrature.random_cases(1, seed, hard)[0])


@pytest.mark.parametrize("time", [1e-6, 1e-3, 0.1, 0.5])
@pytest.mark.parametrize(("bias", "bias_range"), [(1e-6, 0), (1e-6, 1e-6), (0.25, 0.4999)])
def test_a_start_near_a_barrier_and_a_time_just_after_the_delay(time, bias, bias_range):
    for choice in 0, 1:
        assert_matches_quadrature([time, choice, 1.3, 1.4, bias, 0, 0.9, bias_range, 0.12])


def test_a_range_may_touch_the_barriers():
    touching, near = (log_prob(0.35, 1, bias=0.5, bias_range=r) for r in (1, 1 - 2**-20))
    assert_allclose(touching[0], near[0], atol=1e-5)
    assert_allclose(touching[1]["drift"], near[1]["drift"], atol=1e-5)


def test_the_drift_is_integrated_rightly():
    normals, weights = np.polynomial.hermite_e.hermegauss(30)
    plain = [reference.density((0, 1.4, 1.3 + 0.9 * z, 0.8, 0.588), 0.6, True) for z in normals]
    found, _ = log_prob(0.9, 1, volatility=0.8, bias_range=0, non_decision_range=0, **NO_LIMITS)
    expected = np.array(plain, float) @ weights / weights.sum()
    assert_allclose(np.exp(found), expected, tol(1e-10, 1e-5))


@pytest.mark.parametrize("size", [0, 1e-30, 1e-12])
def test_the_plain_model_is_the_limit(size):
    def plain(point):
        drift, width, bias, delay = point
        return [
            reference.mp.log(reference.density((0, width, drift, 1, bias * width), 0.5 - delay, 0))
        ]

    (value,), (slopes,) = reference.with_gradient(plain, [1.3, 1.4, 0.42, 0.3])
    vanishing = dict.fromkeys([*NAMES[4:], "lapse"], size)
    found, gradient = log_prob(0.5, 0, **vanishing)
    assert_allclose(found, value, tol(1e-10, 1e-5))
    # A range delays by half of itself, and a lapse swaps this density for 1/(2 lapse_max).
    expected = [*slopes, 0, 0, slopes[3] / 2, np.exp(-value) / 6 - 1]
    assert_allclose([gradient[name] for name in (*NAMES, "lapse")], expected, atol=tol(1e-9, 1e-4))


@pytest.mark.float64
@pytest.mark.parametrize("trial", [(0.1, 1), (0.31, 0), (0.41, 1), (0.9, 0), (np.inf, 0)])
@pytest.mark.parametrize("changes", [{}, {"bias": 0.16}, {"deadline": 0.4}], ids=str)
def test_every_derivative_matches_finite_differences(trial, changes):
    for name, slope in log_prob(*trial, **changes)[1].items():
        middle = (FULL | changes)[name]
        up, down = (log_prob(*trial, **changes | {name: middle + h})[0] for h in (1e-6, -1e-6))
        assert slope == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-6), name


def test_too_fast_a_response_is_a_lapse_or_impossible():
    assert_allclose(log_prob(0.3, 1)[0], np.log(0.1 / 6), 1e-6)
    value, gradient = log_prob(0.3, 1, lapse=0)
    assert value == -np.inf
    assert not any(gradient.values())


def test_an_unanswered_trial_far_in_the_tail():
    fixed = dict.fromkeys([*NAMES[4:], "lapse"], 0)
    left = sum(reference.tails((0, 1.4, 1.3, 1, 0.588), 99.7, side)[1] for side in (0, 1))
    for trial in (np.inf, 0), (100, 1):
        found, _ = log_prob(*trial, deadline=100, **fixed)
        assert_allclose(found, float(reference.mp.log(left)), tol(1e-9, 1e-6))


def test_answered_and_unanswered_trials_add_up_to_one():
    nodes, weights = np.polynomial.legendre.leggauss(20)
    edges = 0, 0.3, 0.33, 0.42, 0.45, 0.6, 1.2
    total = np.exp(log_prob(np.inf, 0)[0])
    for first, length in zip(edges, np.diff(edges), strict=False):
        logs = [[log_prob(first + length * (x + 1) / 2, c)[0] for x in nodes] for c in (0, 1)]
        total += np.exp(logs).sum(0) @ weights * length / 2
    assert total == pytest.approx(1, abs=tol(1e-7, 1e-5))


@pytest.mark.parametrize("bad", [{"lapse": 1.5}, {"bias_range": 0.9}, {"drift_sd": -1}], ids=str)
def test_a_bad_parameter_is_named_or_nan_under_a_trace(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
        Wiener(**FULL | bad)
    assert np.isnan(log_prob(0.5, 1, **bad)[0])


def test_what_the_options_need_is_named():
    with pytest.raises(ValueError, match="lapse needs a finite lapse_max"):
        Wiener(1, 1, lapse=0.1)
    assert Wiener(1, 1, lapse=0.1, deadline=2).lapse_max == 2
    trials = Wiener.trials([0.5, np.inf], [1, np.nan])
    with pytest.raises(ValueError, match="needs a deadline"):
        Wiener(1, 1).log_prob(trials)
    with pytest.raises(ValueError, match="or inf for a trial that missed"):
        Wiener.trials([np.nan], [1])


def test_options_that_do_nothing_add_no_leaves():
    assert len(jax.tree.leaves(Wiener(1, 1, drift_sd=0, lapse=0.0, deadline=np.inf))) == 5
    assert Wiener(1, 1, drift_sd=np.zeros(3)).batch_shape == (3,)


@pytest.mark.very_slow
def test_draws_follow_the_cdf_and_quantiles_invert_it():
    law = Wiener(**FULL | {"volatility": 0.8})
    time, choice = np.asarray(law.sample(KEY, (20_000,))).T
    assert not choice[time == np.inf].any()
    levels = np.asarray(law.cdf(np.c_[time, choice]))
    for side in 0, 1:
        chosen = (choice == side) & (time < np.inf)
        assert_mean(chosen, levels[choice == side].max())
        assert_uniform(levels[chosen] / levels[choice == side].max())
    assert_mean(time == np.inf, np.exp(log_prob(np.inf, 0, volatility=0.8)[0]))

    q, sides = np.array([[1e-3], [0.5], [0.99]]), np.array([1, 0])

    def quantiles(drift):
        return Wiener(**FULL | {"drift": drift}).quantile(q, sides)

    times, slopes = quick_jit(lambda drift: jax.jvp(quantiles, (drift,), (1.0,)))(1.3)
    shares = quick_jit(
        lambda drift, times: Wiener(**FULL | {"drift": drift}).cdf(times, sides),
    )

    def levels_at(step):
        ends = shares(1.3 + step, np.r_[times + step * slopes, [[np.inf] * 2]])
        return np.asarray(ends[:3] / ends[3])

    assert_allclose(levels_at(0.0), q * [1, 1], tol(1e-9, 1e-5))
    # Moving the times along their derivatives leaves the levels still, to first order.
    assert_allclose(levels_at(0.01), levels_at(-0.01), atol=1e-5)


@pytest.mark.very_slow
def test_moments_match_the_draws():
    law = Wiener(**VARYING | {"drift": np.array([1.3, -4.0])}, lapse=0.1, lapse_max=3.0)
    draws = np.asarray(law.sample(KEY, (50_000,)))
    assert_mean(draws, law.mean)
    assert_mean((draws - np.asarray(law.mean)) ** 2, law.variance)


@pytest.mark.very_slow
@pytest.mark.float32
def test_a_batch_of_trials_is_the_same_as_each_alone():
    # Enough tiles to fill several blocks, a bad member, and a few unanswered trials.
    cases = quadrature.random_cases(200, 0, hard=True)
    cases[7, 3] = -1
    columns = dict(zip(NAMES, cases.T[2:], strict=True))

    def total(columns):
        logs = Wiener(**FULL | columns).log_prob(cases[:, :2])
        return logs.sum(), logs

    slopes, logs = quick_jit(jax.grad(total, has_aux=True))(columns)
    alone = [log_prob(*case[:2], **dict(zip(NAMES, case[2:], strict=True))) for case in cases]
    assert np.isnan(logs).sum() == 1
    assert_allclose(logs, [value for value, _ in alone], tol(1e-10, 1e-5), tol(1e-10, 1e-5))
    assert_allclose(slopes["drift"], [g["drift"] for _, g in alone], atol=tol(1e-9, 1e-4))


@pytest.mark.very_slow
@pytest.mark.float64
def test_second_derivatives():
    def value(bias_range):
        return Wiener(**VARYING | {"bias_range": bias_range}).log_prob(jnp.array([0.35, 1]))

    up, down = (log_prob(0.35, 1, bias_range=0.3 + h, **NO_LIMITS)[1] for h in (1e-5, -1e-5))
    expected = (up["bias_range"] - down["bias_range"]) / 2e-5
    assert_allclose(quick_jit(jax.hessian(value))(0.3), expected, 1e-6)


@pytest.mark.very_slow
@pytest.mark.float64
def test_a_lapse_share_absorbs_a_stray_trial():
    truth = np.array([3.0, 1.0, 0.2])
    trials = np.r_[Wiener(3.0, 1.0, 0.5, 0.2).sample(KEY, (2000,)), [[0.005, 0]]]

    @quick_jit
    @jax.value_and_grad
    def loss(x):
        return -Wiener(x[0], x[1], 0.5, x[2], lapse=x[3], lapse_max=2.0).log_prob(trials).mean()

    bounds = [(0, 9), (0.3, 3), (0, 0.4), (1e-6, 0.2)]
    fit = optimize.minimize(loss, [1, 1.5, 0.1, 0.05], jac=True, bounds=bounds, tol=1e-12)
    assert_allclose(fit.x[:3], truth, rtol=0.05)
    assert fit.x[3] < 0.003
