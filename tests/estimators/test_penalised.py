import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeslasso_jax as bl
from bayeslasso_jax.estimators import Lasso, LassoClassifier, LassoCV
from bayeslasso_jax.penalties import GroupLasso, MultiTask
from tests.problems import TALL, regression

EXACT = {"tol": 1e-14, "max_iter": 100_000}
WEIGHTS = np.random.default_rng(2).uniform(0.1, 5, 60)


def assert_same_fit(ours, theirs, atol=1e-9):
    assert_allclose(ours.coef_, theirs.coef_, atol=atol, rtol=0, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=atol, rtol=0)


@pytest.mark.parametrize("weights", [None, WEIGHTS, 3.0])
@pytest.mark.parametrize(
    "options", [{}, {"l1_ratio": 0.3}, {"fit_intercept": False}, {"positive": True}]
)
def test_lasso_is_scikit_learns(data, options, weights):
    options = {"alpha": 0.2, "l1_ratio": 1.0} | options
    theirs = linear_model.ElasticNet(**options, **EXACT).fit(*data, weights)
    assert_same_fit(Lasso(**options).fit(*data, weights), theirs)


def test_penalty_weights_and_standardize_rescale_the_columns(data):
    X, y = data
    w = np.array([1, 2, 0.5, 1, 3])
    ours = Lasso(0.1, penalty_weights=w, standardize=True).fit(X, y)
    theirs = linear_model.Lasso(0.1, **EXACT).fit(X / (w * X.std(0)), y)
    assert_allclose(ours.coef_, theirs.coef_ / (w * X.std(0)), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, None),
        ({"positive": True, "eps": 0.01}, WEIGHTS),
        ({"cv": model_selection.TimeSeriesSplit(3)}, WEIGHTS),
        ({"cv": model_selection.ShuffleSplit(3, train_size=0.5, random_state=0)}, None),
        ({"cv": [(np.arange(50) // 2, np.arange(30, 60)), (np.arange(20, 60), [0, 1, 1])]}, None),
        ({"l1_ratio": [0.2, 0.9], "cv": 3}, WEIGHTS),
        ({"alphas": np.geomspace(1e-3, 1, 100), "l1_ratio": [0.5, 1.0]}, None),
    ],
)
def test_cross_validation_is_scikit_learns(data, options, weights):
    options = {"l1_ratio": 1.0, "alphas": 100} | options
    ours = LassoCV(**options).fit(*data, weights)
    theirs = linear_model.ElasticNetCV(**options, **EXACT).fit(*data, weights)
    assert_allclose(ours.alphas_, theirs.alphas_, rtol=1e-10, strict=True)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-7, strict=True)
    assert (ours.alpha_, ours.l1_ratio_) == pytest.approx((theirs.alpha_, theirs.l1_ratio_))
    assert_same_fit(ours, theirs)


def test_one_standard_error_rule_with_groups(data):
    groups, splitter = np.arange(60) % 6, model_selection.LeaveOneGroupOut()
    ours = LassoCV(cv=splitter, rule="1se").fit(*data, groups=groups)
    theirs = linear_model.LassoCV(cv=splitter.split(*data, groups), **EXACT).fit(*data)
    mean, se = theirs.mse_path_.mean(1), theirs.mse_path_.std(1, ddof=1) / np.sqrt(6)
    expected = theirs.alphas_[mean <= mean.min() + se[mean.argmin()]].max()
    assert ours.alpha_ == pytest.approx(expected)
    assert ours.alpha_ > ours.alpha_min_
    assert_same_fit(ours, linear_model.Lasso(expected, **EXACT).fit(*data))


def test_grid_search_over_a_pipeline(data):
    def search(lasso):
        pipeline, grid = make_pipeline(StandardScaler(), lasso), {"lasso__alpha": [0.01, 1.0]}
        splits = [(np.arange(60), np.arange(30))]
        return model_selection.GridSearchCV(pipeline, grid, cv=splits).fit(*data).cv_results_

    ours, theirs = search(Lasso()), search(linear_model.Lasso(**EXACT))
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-9)


def test_classifier_meets_the_optimality_conditions(data, labels):
    X = data[0]
    model = LassoClassifier(0.04).fit(X, labels, WEIGHTS)
    assert model.classes_.tolist() == ["healthy", "sick"]
    residual = WEIGHTS / WEIGHTS.sum() * ((labels == "sick") - model.predict_proba(X)[:, 1])
    coef, gradient = model.coef_[0], residual @ X
    assert 0 < np.count_nonzero(coef) < 5
    assert_allclose(gradient[coef != 0], 0.04 * np.sign(coef[coef != 0]), atol=1e-8)
    assert np.all(np.abs(gradient[coef == 0]) < 0.04)
    assert abs(residual.sum()) < 1e-8
    assert model.score(X, labels) > 0.7


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha must be"),
        (Lasso(l1_ratio=2), "l1_ratio must be"),
        (Lasso(penalty_weights=[1, 2]), "penalty_weights must"),
        (LassoCV(rule="best"), "rule must be"),
        (LassoCV(l1_ratio=0), "give the alphas"),
        (LassoCV(eps=0), "eps must be"),
        (LassoCV(cv=[([0, 1, 2], [3])], rule="1se"), "too few"),
    ],
)
def test_bad_parameters_are_named(data, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*data)


def test_metadata_routing_takes_groups_to_the_splitter(data):
    groups = np.arange(60) % 7

    def chosen(estimator):
        pipeline = make_pipeline(StandardScaler(), estimator)
        return pipeline.fit(*data, groups=groups)[-1]

    with sklearn.config_context(enable_metadata_routing=True):
        ours = chosen(LassoCV(cv=GroupKFold(3)))
        theirs = chosen(sklearn.linear_model.LassoCV(cv=GroupKFold(3), tol=1e-12))
        with pytest.raises(TypeError, match="groups"):
            chosen(LassoCV(cv=3))
    assert_allclose(ours.mse_path_, theirs.mse_path_, 1e-7)


def test_several_outcomes_give_scikit_learns_multi_task_estimators():
    X, y = regression(TALL)
    X = scipy.sparse.coo_matrix(X * (X > 0))
    y = y[:, None] / 3 + X @ np.eye(12, 3) * 3
    exact = {"tol": 1e-15, "max_iter": 10**5}
    theirs = linear_model.MultiTaskLassoCV(cv=3, **exact).fit(X.toarray(), y)
    ours = LassoCV(cv=3, penalty=MultiTask()).fit(X, y)
    assert_allclose(ours.alphas_, theirs.alphas_, 1e-12)
    assert_allclose(ours.mse_path_, theirs.mse_path_, 1e-8)
    for fitted in (ours, clone(Lasso(theirs.alpha_, penalty=MultiTask())).fit(X, y)):
        assert_allclose(fitted.coef_, theirs.coef_, atol=1e-9)
        assert_allclose(fitted.predict(X), theirs.predict(X.toarray()), atol=1e-9)
        assert_allclose(fitted.score(X, y), theirs.score(X.toarray(), y))


def test_the_estimators_match_groups_to_a_frames_columns():
    X, y = regression(TALL)
    frame, groups = pd.DataFrame(X, columns=list("abcdefghijkl")), np.arange(12) // 3
    penalty = GroupLasso(pd.Series(groups, frame.columns)[::-1])
    for estimator, outcome, family in (
        (Lasso, y, "gaussian"),
        (LassoClassifier, y > 0, "binomial"),
    ):
        fitted = clone(estimator(0.1, penalty=penalty)).fit(frame, outcome)
        expected = bl.lasso(X, outcome, 6.0, penalty=GroupLasso(groups), family=family)
        assert_allclose(fitted.coef_.ravel(), expected.coef, atol=1e-10)
    classes = LassoClassifier(0.05, penalty=MultiTask()).fit(X, np.digitize(y, [-1, 1]))
    assert set(np.count_nonzero(classes.coef_, 0)) == {0, 3}
