"""Wherever labelled inputs meet, they are matched or refused."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, Predictive
from numpyro.infer.util import log_density

import bayeslasso_jax as bl
from bayeslasso_jax import estimators, plots, priors
from tests.problems import TALL, regression

KEY = jax.random.key(0)
NAMES, ROWS = list("abcdefghijkl"), [f"row {i}" for i in range(60)]
X = pd.DataFrame(regression(TALL)[0], ROWS, NAMES)
Y = pd.Series(regression(TALL)[1], ROWS)
BY_ROW = pd.Series(np.arange(60) % 3 + 1, ROWS)
BY_COLUMN = pd.Series(np.r_[1, 2, np.inf, 0, np.ones(8)], NAMES)
FINITE = BY_COLUMN.clip(0.5, 3)
SITES = {"coef": np.linspace(-1, 1, 12), "intercept": 0.0, "sigma2": 1.0, "scale": 1.0}
SHORT = {"num_warmup": 0, "num_samples": 1}


def plotted(ax):
    return ax.lines[-1].get_xdata()


# Each takes the labelled input that is to be shuffled, then renamed.
CALLS = {
    "y": (Y, lambda y: bl.lasso(X, y, 3.0).coef),
    "y as a frame": (Y, lambda y: bl.lasso(X, y.to_frame(), 3.0).coef),
    "sample_weight": (BY_ROW, lambda v: bl.lasso(X, Y, 3.0, sample_weight=v).coef),
    "weights beside y": (BY_ROW, lambda v: bl.lasso(X.to_numpy(), Y, 3.0, sample_weight=v).coef),
    "penalty_weights": (BY_COLUMN, lambda w: bl.lasso(X, Y, 3.0, penalty_weights=w).coef),
    "init": (FINITE, lambda coef: bl.lasso(X, Y, 3.0, init=coef).coef),
    "folds": (BY_ROW, lambda ids: bl.cross_validate(X, Y, folds=ids).loss),
    "fold masks": (BY_ROW, lambda ids: bl.cv_loss(X, Y, 3.0, pd.get_dummies(ids).T)),
    "predict": (X.T, lambda new: bl.lasso(X, Y, 3.0).predict(new.T)),
    "path": (X.T, lambda new: bl.lasso_path(X, Y).predict(new.T)),
    "polars": (X.T, lambda new: bl.ridge(X, Y, 3.0).predict(pl.from_pandas(new.T))),
    "cv": (X.T, lambda new: bl.cross_validate(X, Y).path.at(50).predict(new.T)),
    "through jit": (X.T, lambda new: jax.jit(lambda fit: fit)(bl.lasso(X, Y, 3.0)).predict(new.T)),
    "X_test": (X.T, lambda new: bl.holdout_loss(X, Y, 3.0, new.T, Y)),
    "y_test": (Y, lambda y: bl.holdout_loss(X, Y, 3.0, X, y)),
    "sample": (Y, lambda y: bl.sample(KEY, X, y, **SHORT).coef),
    "prior": (BY_COLUMN, lambda w: bl.sample(KEY, X, Y, priors.Laplace(weights=w), **SHORT).coef),
    "posterior": (X.T, lambda new: bl.sample(KEY, X, Y).predict(new.T).mean),
    "groups": (FINITE, lambda g: bl.empirical_bayes(KEY, X, Y, groups=g, num_steps=8).scales),
    "model": (Y, lambda y: log_density(bl.model, (X, y), {}, SITES)[0]),
    "model's prior": (
        FINITE,
        lambda w: log_density(bl.model, (X, Y, priors.Laplace(weights=w)), {}, SITES)[0],
    ),
    "plot": (FINITE, lambda coef: plotted(plots.intervals(bl.sample(KEY, X, Y), coef))),
    "estimator": (Y, lambda y: estimators.Lasso(0.1).fit(X, y).coef_),
    "score": (Y, lambda y: estimators.Lasso(0.1).fit(X, Y).score(X, y)),
    "estimator's rows": (BY_ROW, lambda v: estimators.LassoCV().fit(X, Y, v).coef_),
    "estimator's columns": (
        BY_COLUMN,
        lambda w: estimators.Lasso(penalty_weights=w).fit(X, Y).coef_,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_labels_are_matched_or_the_difference_is_named(name):
    labelled, call = CALLS[name]
    assert_allclose(call(labelled.sample(frac=1, random_state=0)), call(labelled), atol=1e-6)
    first = labelled.index[0]
    with pytest.raises(ValueError, match=f"missing '{first}'; unexpected 'other'"):
        call(labelled.rename({first: "other"}))


def test_matching_gives_the_fit_to_bare_arrays():
    found = bl.lasso(X, Y[::-1], 3.0, penalty_weights=BY_COLUMN[::-1], sample_weight=BY_ROW[::-1])
    bare = {"penalty_weights": BY_COLUMN.to_numpy(), "sample_weight": BY_ROW.to_numpy()}
    expected = bl.lasso(X.to_numpy(), Y.to_numpy(), 3.0, **bare)
    assert_allclose(found.predict(X[NAMES[::-1]]), expected.predict(X.to_numpy()))
    assert found.coef[2] == 0


def test_the_groups_of_tune_are_matched():
    with pytest.raises(ValueError, match=r"labels of groups .* missing 'a'"):
        bl.tune(X, Y, groups=FINITE.rename({"a": "z"}))


def test_a_fitted_prior_remembers_its_columns():
    prior = bl.sample(KEY, X, Y, **SHORT).prior
    backwards = bl.sample(KEY, X[NAMES[::-1]], Y, prior, **SHORT).prior
    assert_allclose(backwards.weights, prior.weights[::-1])


def test_an_index_that_only_counts_rows_is_not_trusted_in_another_order():
    shuffled = X.reset_index(drop=True).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"unclear whether.*y\.loc\[X\.index\]"):
        bl.lasso(shuffled, Y.reset_index(drop=True), 3.0)


def test_a_series_without_labels_is_taken_in_order():
    bare = BY_COLUMN.reset_index(drop=True)
    assert bl.lasso(X, Y, 3.0, penalty_weights=bare).coef[2] == 0


def test_repeated_names_must_keep_their_order():
    twins = X.rename(columns={"b": "a"})
    fit = bl.lasso(twins, Y, 3.0)
    assert_allclose(fit.predict(twins), fit.predict(X.to_numpy()))
    with pytest.raises(ValueError, match="'a' occur more than once"):
        fit.predict(twins.iloc[:, ::-1])


def test_batched_refuses_labels_that_it_would_lose():
    with pytest.raises(ValueError, match="same labels in different orders"):
        bl.batched(bl.lasso, (None, None, 0))(X, Y[::-1], np.ones(2))


def test_a_path_is_plotted_with_its_names():
    legend = plots.coefficient_path(bl.lasso_path(X, Y), top=12).get_legend()
    assert sorted(text.get_text() for text in legend.get_texts()) == NAMES


def test_new_names_may_not_be_the_old_ones_in_another_order():
    with pytest.raises(ValueError, match="own names"):
        bl.sample(KEY, X, Y, feature_names=NAMES[::-1])
    with pytest.raises(ValueError, match="own names"):
        plots.coefficient_path(bl.lasso_path(X, Y), NAMES[::-1])


def test_a_changed_copy_keeps_its_labels():
    fit, backwards = bl.lasso(X, Y, 3.0), BY_COLUMN[::-1]
    assert_allclose(fit._replace(coef=fit.coef).predict(X[NAMES[::-1]]), fit.predict(X), atol=1e-5)
    for prior in (
        priors.Laplace().replace(weights=backwards),
        dataclasses.replace(priors.Laplace(weights=backwards), noise_scaled=True),
    ):
        assert np.flatnonzero(bl.sample(KEY, X, Y, prior, **SHORT).coef[0, 0] == 0).tolist() == [2]


@pytest.mark.very_slow
def test_the_model_of_a_kernel_matches_the_frame_that_it_ran_on():
    mcmc = MCMC(bl.Gibbs(), num_warmup=10, num_samples=10, progress_bar=False)
    mcmc.run(KEY, X, Y)
    predictive = Predictive(mcmc.sampler.model, mcmc.get_samples())
    assert_allclose(predictive(KEY, X[NAMES[::-1]])["y"], predictive(KEY, X)["y"], atol=1e-5)
