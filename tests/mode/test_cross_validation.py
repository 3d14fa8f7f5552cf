import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit

import bayeslasso_jax as bl
from bayeslasso_jax.mode.cross_validation import fold_masks
from bayeslasso_jax.mode.options import read_inputs
from tests.precision import tol
from tests.problems import TALL, WIDE, regression


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_losses_match_scikit_learn_and_choices_follow_glmnet(shape):
    X, y = regression(shape)
    ids = np.arange(len(y)) % 7
    cv = bl.cross_validate(X, y, folds=ids, min_ratio=0.03)
    alphas = np.asarray(cv.lams, float) / len(y)
    rival = LassoCV(alphas=alphas, cv=PredefinedSplit(ids), tol=1e-13, max_iter=10**6).fit(X, y)
    sizes = np.bincount(ids)
    loss = np.average(rival.mse_path_, 1, sizes)
    se = np.sqrt(np.average((rival.mse_path_ - loss[:, None]) ** 2, 1, sizes) / 6)
    assert_allclose(cv.loss, loss, tol(1e-8, 1e-3))
    assert_allclose(cv.se, se, tol(1e-8, 1e-3))
    assert cv.lam_min == cv.lams[loss.argmin()]
    assert cv.lam_1se == cv.lams[np.argmax(loss <= loss.min() + se[loss.argmin()])]


def test_binomial_loss_is_the_held_out_deviance():
    X, y = regression(TALL, family="binomial")
    ids = np.arange(60) % 3
    cv = bl.cross_validate(X, y, folds=ids, family="binomial", standardize=True)
    for k in range(3):
        train = ids != k
        fit = bl.lasso(X[train], y[train], cv.lams[30] * 2 / 3, family="binomial", standardize=True)
        chances = np.asarray(jax.nn.sigmoid(fit.predict(X[~train])))
        assert_allclose(cv.fold_loss[k, 30], 2 * log_loss(y[~train], chances), tol(1e-9, 1e-3))


def test_integer_weights_are_repeated_rows():
    X, y = regression(TALL)
    counts, ids = np.tile([0, 1, 2], 20), np.arange(60) % 7
    X[ids != 0, 3] = 1.0
    rows = np.repeat(np.arange(60), counts)
    weighted = bl.cross_validate(X, y, folds=ids, sample_weight=counts, standardize=True)
    repeated = bl.cross_validate(X[rows], y[rows], folds=ids[rows], standardize=True)
    assert_allclose(weighted.loss, repeated.loss, tol(1e-9, 1e-3))
    assert_allclose(weighted.se, repeated.se, tol(1e-9, 1e-3))


def test_counted_folds_are_shuffled_balanced_and_stratified():
    X, y = np.zeros((200, 1)), 1.0 * (np.arange(200) < 20)
    masks = fold_masks(read_inputs(X, y, family="binomial"), 10, 0)
    assert np.all(masks.sum(0) == 1) and np.all(masks.sum(1) == 20) and np.all(masks @ y == 2)
    for mask in fold_masks(read_inputs(X, y), 10, 0):
        rows = np.flatnonzero(mask)
        assert np.ptp(rows) > 100 and len(set(rows % 10)) > 4


@pytest.mark.slow
def test_the_same_under_jit():
    X, y = regression(TALL)
    traced = jax.jit(lambda X, y: bl.cross_validate(X, y, folds=7))(X, y)
    assert_allclose(traced.loss, bl.cross_validate(X, y, folds=7).loss, tol(1e-10, 1e-4))


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "2 or more"),
        (2.5, "whole number"),
        (61, "only 60 rows"),
        (np.zeros(60), "no rows to train on"),
        (np.zeros(59), "one id per row"),
        (np.full(60, np.nan), "missing ids"),
    ],
)
def test_bad_folds_are_named(folds, message):
    with pytest.raises(ValueError, match=message):
        bl.cross_validate(*regression(TALL), folds=folds)


def test_a_fold_may_not_take_a_whole_class():
    X, _ = regression(TALL)
    with pytest.raises(ValueError, match="leaves only one class"):
        bl.cross_validate(X, np.arange(60) == 0, family="binomial")
