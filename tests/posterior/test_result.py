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
    assert loo.difference(loo) == (0, 0)


def test_loo_owns_up_to_an_influential_row():
    X, y = regression(TALL)
    X[0, 0], y[0] = 100, -50
    loo = bl.sample(KEY, X, y).loo()
    assert loo.pareto_k.argmax() == 0 and "NOT reliable" in str(loo)


def test_names_reach_the_summary_and_arviz(ridge):
    X, _, posterior, _ = ridge
    summary, tree = posterior.summary(0.5), posterior.to_arviz()
    assert list(summary.to_frame().index) == [*NAMES, "intercept"]
    assert summary.mixed and "have mixed" in str(summary) and "50%" in str(summary)
    assert_allclose(summary.lower[2], tree.posterior.coef.sel(feature="c").quantile(0.25), 1e-5)
    with pytest.raises(ValueError, match="column 'l' where the fitted data had 'a'"):
        posterior.predict(pd.DataFrame(X, columns=NAMES[::-1]))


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
