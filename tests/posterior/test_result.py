import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior.questions.summary import Trouble, screen
from tests.problems import TALL, regression

KEY = jax.random.key(0)
NAMES = list("abcdefghijkl")


@pytest.fixture(scope="module")
def ridge():
    """A posterior with a closed form: its draws, and a function for the law of eta at new rows."""
    X, y = regression(TALL)
    frame = pd.DataFrame(X, columns=NAMES)
    posterior = bl.sample(KEY, frame, y, priors.Gaussian(1.0), 1.5, num_samples=5000)

    def law(rows, new):
        design, new = (np.column_stack([A, np.ones(len(A))]) for A in (X[rows], new))
        covariance = np.linalg.inv(design.T @ design / 1.5 + np.diag([1.0] * 12 + [0]))
        return new @ covariance @ design.T @ y[rows] / 1.5, np.sum(new @ covariance * new, 1)

    return X, y, posterior, law


def test_predictions_match_the_closed_form(ridge):
    _, _, posterior, law = ridge
    new = regression(TALL, 1)[0][:10]
    mean, variance = law(slice(None), new)
    prediction = posterior.predict(new, prob=0.9)
    expected = mean, *stats.norm.interval(0.9, mean, variance**0.5)
    expected += stats.norm.interval(0.9, mean, (variance + 1.5) ** 0.5)
    assert np.max(np.abs(np.array(prediction) - expected) / variance**0.5) < 0.06


def test_loo_matches_exact_refits_and_arviz(ridge):
    X, y, posterior, law = ridge
    left_out = np.array([law(np.arange(60) != i, X[i : i + 1]) for i in range(60)])[..., 0]
    exact = stats.norm.logpdf(y, left_out[:, 0], np.sqrt(left_out[:, 1] + 1.5))
    loo = posterior.loo()
    assert loo.reliable and 5 < loo.p_loo < 13
    assert_allclose(loo.pointwise, exact, atol=0.06)
    stored = posterior.to_arviz().log_likelihood.y.transpose("row", "chain", "draw").values
    assert_allclose(loo.elpd, array_stats.loo(stored)[0].sum(), atol=0.05)


def test_a_difference_of_loos_is_labelled_and_needs_one_outcome(ridge):
    X, y, posterior, _ = ridge

    def loo(y, scale=1.0):
        return bl.sample(KEY, X, y, priors.Gaussian(scale), 1.5, num_samples=5000).loo()

    good, poor = posterior.loo(), loo(y, 0.01)
    elpd, se = difference = good.difference(poor)
    assert elpd == difference.elpd > 3 * se > 0 and difference.reliable
    assert_allclose(elpd, good.elpd - poor.elpd)
    assert "NOT reliable" in str(good.difference(dataclasses.replace(poor, good_k=-9.0)))
    for other in (y / 10, y[::-1]):
        with pytest.raises(ValueError, match="the same y"):
            good.difference(loo(other))


def test_every_answer_says_when_the_chains_have_not_mixed(ridge):
    X, y, posterior, _ = ridge
    shift = 0.7 * posterior.coef[..., 3].std()
    apart = dataclasses.replace(posterior, coef=posterior.coef.at[0, :, 3].add(shift))
    assert 1.03 < apart.summary().r_hat[3] < 1.06
    for method in (apart.predict, apart.loo, apart.select):
        with pytest.warns(bl.NotMixedWarning, match="NOT mixed.* for d") as caught:
            answer = method()
        assert caught[0].filename == __file__
        assert method == apart.predict or (not answer.mixed and "NOT mixed" in str(answer))
    with pytest.warns(bl.NotMixedWarning):
        bl.expectation(KEY, jax.numpy.abs, X, y, num_samples=20)


def test_one_slow_quantity_among_many_is_found():
    draws = np.random.default_rng(0).normal(size=(1000, 4, 1000))
    names, calm = tuple(map(str, range(1000))), Trouble(0, [], False)
    assert not screen(names, draws, calm)
    draws[617, 0] += 0.5
    assert "for 617" in screen(names, draws, calm)[0]


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_the_installed_arviz_takes_the_draws(ridge):
    import arviz

    posterior = ridge[2]
    data = posterior.to_arviz()
    table = arviz.summary(data, round_to="none")
    assert_allclose(table.loc["coef[c]", "mean"], posterior.summary().mean[2], 1e-6)
    assert_allclose(
        arviz.loo(data)["p_loo" if arviz.__version__ < "1" else "p"], posterior.loo().p_loo, 0.01
    )


def test_loo_owns_up_to_an_influential_row():
    X, y = regression(TALL)
    X[0, 0], y[0] = 100, -50
    loo = bl.sample(KEY, X, y).loo()
    assert loo.pareto_k.argmax() == 0 and "NOT reliable" in str(loo)


def test_names_reach_the_summary_and_arviz(ridge):
    posterior = ridge[2]
    summary, tree = posterior.summary(0.5), posterior.to_arviz()
    assert list(summary.to_frame().index) == [*NAMES, "intercept"]
    assert summary.mixed and "have mixed" in str(summary) and "50%" in str(summary)
    assert_allclose(summary.lower[2], tree.posterior.coef.sel(feature="c").quantile(0.25), 1e-5)


def test_the_summary_says_when_chains_disagree_or_diverge(ridge):
    posterior = ridge[2]
    apart = dataclasses.replace(posterior, coef=posterior.coef.at[0, :, 3].add(1.0)).summary()
    assert not apart.mixed and "NOT mixed" in str(apart) and "for d." in apart.verdict
    diverged = dataclasses.replace(posterior, diverging=posterior.diverging.at[0, 0].set(True))
    assert "diverged 1 times" in diverged.summary().verdict


def test_selection_finds_the_signals_and_projects_on_them():
    X, _ = regression(TALL)
    y = 3 * X[:, 7] - 2 * X[:, 2] + np.random.default_rng(1).normal(size=60)
    posterior = bl.sample(KEY, X, y)
    selection = posterior.select()
    assert sorted(selection.indices) == [2, 7] and selection.matches
    design = np.column_stack([X[:, [2, 7]], np.ones(60)])
    expected = np.linalg.lstsq(design, posterior.predict().mean)[0]
    assert_allclose([*selection.coef[[2, 7]], selection.intercept], expected, atol=1e-4)
    assert not posterior.select(max_size=1).matches


def test_a_dominant_variable_does_not_make_a_clear_one_negligible():
    X, _ = regression(TALL)
    y = 100 * X[:, 7] - 2 * X[:, 2] + np.random.default_rng(1).normal(size=60)
    assert {2, 7} <= set(bl.sample(KEY, X, y).select().indices)


@pytest.mark.slow
def test_binomial_prediction_loo_and_selection():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    chances = special.expit(2 * X[:, 4] - 0.5)
    y = rng.random(300) < chances
    posterior = bl.sample(KEY, X, y, priors.Laplace(weights=[0, 1, 1, 1, 1, 1]), family="binomial")
    prediction = posterior.predict()
    assert np.mean((prediction.lower < chances) & (chances < prediction.upper)) > 0.9
    assert np.mean(np.abs(prediction.mean - chances)) < 0.06
    assert abs(posterior.loo().elpd - stats.bernoulli.logpmf(y, chances).sum()) < 8
    selection = posterior.select()
    assert selection.indices.tolist() == [0, 4]
    residual = special.expit(X @ selection.coef + selection.intercept) - prediction.mean
    assert_allclose(residual @ X[:, [0, 4]], 0, atol=1e-4)
