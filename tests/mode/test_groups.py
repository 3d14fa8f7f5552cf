"""The group lasso and the multi-task lasso, judged by their optimality conditions and by rivals."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import MultiTaskElasticNet, MultiTaskLassoCV

import bayeslasso_jax as bl
from bayeslasso_jax.penalties import GroupLasso, MultiTask
from tests.precision import tol
from tests.problems import TALL, WIDE, regression

GROUPS = np.array([2, 0, 1, 0, 2, 2, 3, 1, 2, 4, 4, 2])
SIZES = np.sqrt(np.bincount(GROUPS))


def outcome(family, X, seed=0):
    """y, and the downhill gradient of the loss in eta, whose classes or outcomes come last."""
    rng, n = np.random.default_rng(seed), len(X)
    eta = (X[:, :5] - X[:, :5].mean(0)) @ rng.normal(size=(5, 3)) / 3
    if family == "multinomial":
        y = np.argmax(eta + rng.gumbel(size=eta.shape), 1)
        return y, lambda y, eta: np.eye(3)[y] - softmax(eta, 1)
    if family == "cox":
        y = np.c_[rng.exponential(np.exp(-eta[:, 0])), rng.random(n) < 0.8]

        def residual(y, eta):
            at_risk = (y[:, 0] >= y[:, :1]) * np.exp(eta)
            return y[:, 1] - y[:, 1] @ (at_risk / at_risk.sum(1, keepdims=True))

        return y, residual
    draws = {
        "gaussian": (eta + 5 + rng.normal(size=eta.shape), lambda eta: eta),
        "binomial": (1.0 * (rng.random(eta.shape) < expit(eta)), expit),
        "poisson": (1.0 * rng.poisson(np.exp(eta + 1)), np.exp),
    }
    y, mean = draws[family]
    return y, lambda y, eta: y - mean(eta)


def violation(gradient, coef, groups, lam, weights, ratio=0.0):
    """The distance from the subdifferential, for arrays whose last axis is the columns."""
    worst = 0.0
    for g, weight in enumerate(weights):
        own, pull = np.asarray(coef, float)[..., groups == g], gradient[..., groups == g]
        if np.isinf(weight):
            assert not own.any()
            continue
        soft = np.sign(pull) * np.maximum(abs(pull) - lam * ratio, 0)
        pull, radius = np.where(own != 0, pull - lam * ratio * np.sign(own), soft), lam * weight
        if own.any():
            error = np.linalg.norm(pull - (1 - ratio) * radius * own / np.linalg.norm(own))
        else:
            error = np.linalg.norm(pull) - (1 - ratio) * radius
        worst = max(worst, error)
    return worst


@pytest.mark.parametrize("ratio", [0.0, 0.4])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial", "cox"])
def test_a_group_path_is_optimal_for_every_family(family, ratio):
    X, _ = regression(TALL)
    y, residual = outcome(family, X)
    y = y[:, 0] if family in ("gaussian", "binomial", "poisson") else y
    weights = np.array([1.0, 0.0, 2.0, np.inf, 0.5])
    penalty = GroupLasso(GROUPS, weights, ratio)
    path = bl.lasso_path(X, y, penalty=penalty, family=family, num_lams=12, min_ratio=0.01)
    for lam, coef, eta in zip(path.lams, path.coef, path.predict(X), strict=True):
        left = residual(y, np.asarray(eta))
        assert violation(left.T @ X, coef, GROUPS, lam, weights, ratio) < tol(1e-9, 1e-4)
        assert np.abs(left.sum(0)).max() < 1e-9
    held = np.asarray(path.coef)[..., (-1 if ratio else 1) != GROUPS]
    assert not held[0].any() and held[1].any()


@given(seed=st.integers(0, 99), ratio=st.sampled_from([0.0, 0.1, 0.9]), share=st.floats(1e-3, 1))
def test_a_cold_start_on_wide_data_in_very_different_units_is_optimal(seed, ratio, share):
    rng = np.random.default_rng(seed)
    X, y = regression(WIDE, seed, correlation=0.95)
    X *= 10 ** rng.uniform(-2, 2, 200)
    groups = np.unique(rng.integers(40, size=200), return_inverse=True)[1]
    penalty = GroupLasso(groups, l1_ratio=ratio)
    lam = share * float(bl.lam_max(X, y, penalty=penalty))
    fit = bl.lasso(X, y, lam, penalty=penalty)
    gradient, weights = (y - np.asarray(fit.predict(X))) @ X, np.sqrt(np.bincount(groups))
    assert (
        violation(gradient, fit.coef, groups, lam, weights, ratio) < tol(1e-7, 1e-5) * lam / share
    )
    assert ratio or all(len(set(np.asarray(fit.coef)[groups == g] != 0)) == 1 for g in groups)


@pytest.mark.parametrize("penalty", [GroupLasso(range(12)), GroupLasso(GROUPS, l1_ratio=1.0)])
def test_groups_of_one_and_a_ratio_of_one_are_the_lasso(penalty):
    X, y = regression(TALL)
    weights = np.r_[0, np.inf, np.linspace(0.5, 2, 10)]
    options = {"penalty_weights": weights, "l2": 0.5, "standardize": True, "num_lams": 9}
    ours, plain = (bl.cross_validate(X, y, **options, **own) for own in ({"penalty": penalty}, {}))
    assert_allclose(ours.lams, plain.lams, tol(1e-11, 1e-6))
    assert_allclose(ours.loss, plain.loss, tol(1e-10, 1e-6))
    assert_allclose(ours.path.coef, plain.path.coef, atol=tol(1e-10, 1e-6))


def test_a_penalty_weight_or_standardising_is_a_change_of_units():
    X, y = regression(TALL)
    penalty, weights = GroupLasso(GROUPS, l1_ratio=0.2), np.linspace(0.3, 3, 12)
    for units, options in ((weights, {"penalty_weights": weights}), (X.std(0), {"standardize": 1})):
        expected = bl.lasso(X / units, y, 9.0, penalty=penalty).coef / units
        found = bl.lasso(X, y, 9.0, penalty=penalty, **options).coef
        assert_allclose(found, expected, atol=tol(1e-11, 1e-6))


def test_groups_and_their_weights_are_matched_by_label():
    X, y = regression(TALL)
    frame, labels = pd.DataFrame(X, columns=list("abcdefghijkl")), np.array(list("vwxyz"))[GROUPS]
    weights = np.array([1.0, 4.0, 0.5, 2.0, 3.0])
    expected = bl.lasso(X, y, 9.0, penalty=GroupLasso(GROUPS, weights)).coef
    groups, by_label = (
        pd.Series(labels, frame.columns)[::-1],
        pd.Series(weights, list("vwxyz"))[::-1],
    )
    for penalty in (GroupLasso(groups, by_label), GroupLasso(dict(groups), dict(by_label))):
        assert_allclose(bl.lasso(frame, y, 9.0, penalty=penalty).coef, expected, atol=1e-12)


def test_numbers_serve_as_labels_where_there_are_no_names():
    X, y = regression(TALL)
    weights = np.array([1.0, 4.0, 0.5, 2.0, 3.0])
    expected = bl.lasso(X, y, 9.0, penalty=GroupLasso(GROUPS, weights)).coef
    penalty = GroupLasso({j: GROUPS[j] for j in np.argsort(GROUPS)}, pd.Series(weights)[::-1])
    assert_array_equal(bl.lasso(X, y, 9.0, penalty=penalty).coef, expected)


@given(seed=st.integers(0, 99), ratio=st.sampled_from([0.0, 0.3]))
@pytest.mark.float64
def test_the_prox_is_the_minimiser_for_unequal_steps(seed, ratio):
    rng, penalty = np.random.default_rng(seed), GroupLasso([0, 1, 0, 0], l1_ratio=ratio)
    point, (thresholds, steps) = 3 * rng.normal(size=4), rng.lognormal(-0.5, size=(2, 4))

    def objective(coef):
        terms = abs(thresholds * coef)
        norms = 3**0.5 * np.linalg.norm(terms[[0, 2, 3]]) + terms[1]
        return (1 - ratio) * norms + ratio * terms.sum() + np.sum((coef - point) ** 2 / steps) / 2

    ours = np.asarray(jax.jit(GroupLasso.prox)(penalty, point, thresholds, steps))
    assert objective(ours) <= minimize(objective, ours + 0.01, method="Powell").fun + 1e-12


@pytest.mark.parametrize(("shape", "l1_ratio"), [(TALL, 1.0), (WIDE, 1.0), (WIDE, 0.5)])
def test_several_outcomes_match_scikit_learn(shape, l1_ratio):
    X, _ = regression(shape)
    y, n = outcome("gaussian", X)[0], len(X)
    theirs = MultiTaskElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-15, max_iter=10**6).fit(X, y)
    fit = bl.lasso(X, y, 0.1 * n * l1_ratio, l2=0.1 * n * (1 - l1_ratio), penalty=MultiTask())
    assert_array_equal(fit.coef != 0, theirs.coef_ != 0)
    assert_allclose(fit.coef, theirs.coef_, atol=tol(1e-9, 1e-6))
    assert_allclose(fit.predict(X), theirs.predict(X), atol=tol(1e-9, 1e-6))


def test_several_outcomes_are_cross_validated_as_by_scikit_learn():
    X, _ = regression(TALL)
    y = outcome("gaussian", X)[0]
    theirs = MultiTaskLassoCV(alphas=[0.5, 0.1, 0.02], cv=3, tol=1e-15, max_iter=10**5).fit(X, y)
    cv = bl.cross_validate(X, y, 60 * theirs.alphas_, np.arange(60) // 20, penalty=MultiTask())
    assert_allclose(cv.fold_loss.T / 3, theirs.mse_path_, tol(1e-9, 1e-6))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_a_multi_task_path_is_optimal_with_weights_and_an_offset(family):
    X, _ = regression(WIDE)
    (y, residual), rng = outcome(family, X), np.random.default_rng(0)
    offset, counts = rng.normal(size=(30, 3)) / 3, rng.integers(3, size=30)
    options = {"offset": offset, "sample_weight": counts, "num_lams": 9, "min_ratio": 0.03}
    path = bl.lasso_path(X, y, penalty=MultiTask(), family=family, **options)
    assert path.coef.shape == (9, 3, 200) and not path.coef[0].any() and path.coef[1].any()
    for lam, coef, eta in zip(path.lams, path.coef, path.predict(X, offset), strict=True):
        left = counts[:, None] * residual(y, np.asarray(eta))
        assert violation(left.T @ X, coef, np.arange(200), lam, np.ones(200)) < tol(1e-9, 1e-4)
        assert np.abs(left.sum(0)).max() < 1e-9


def test_a_constant_outcome_and_a_repeated_column_change_nothing_else():
    X, _ = regression(TALL)
    y = outcome("gaussian", X)[0]
    expected = bl.lasso(X, y, 5.0, penalty=MultiTask()).predict(X)
    X, y = np.c_[X, X[:, :3]], np.c_[np.full(60, 2.0), y]
    found = bl.lasso(X, y, 5.0, penalty=MultiTask()).predict(X)
    assert_allclose(found, np.c_[y[:, 0], expected], atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"penalty": GroupLasso([0, 1])}, "one label for each of 12 columns"),
        (lambda: {"penalty": GroupLasso(dict.fromkeys("abcdefghijkl", 0))}, "no column names"),
        (lambda: {"penalty": GroupLasso([[0, 1], [2]])}, "one label for each column"),
        (lambda: {"penalty": GroupLasso([*GROUPS[1:], np.nan])}, "none missing"),
        (lambda: {"penalty": GroupLasso(["a", None] * 6)}, "none missing"),
        (lambda: {"penalty": GroupLasso(GROUPS, [1.0, 2.0])}, r"weights must have shape \(5,\)"),
        (lambda: {"penalty": GroupLasso(GROUPS, -SIZES)}, "zero or positive"),
        (lambda: {"penalty": GroupLasso(GROUPS, {"a": 1.0})}, "missing '0'"),
        (lambda: {"penalty": GroupLasso(GROUPS, l1_ratio=1.5)}, "between 0 and 1"),
        (lambda: {"penalty": GroupLasso(GROUPS), "positive": True}, "positive is for"),
        (lambda: {"penalty": GroupLasso(GROUPS), "solver": "sequential"}, "cannot solve"),
        (lambda: {"penalty": MultiTask()}, "a column for each outcome"),
        (lambda: {"penalty": MultiTask(), "family": "cox"}, "not for Cox"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bl.lasso(*regression(TALL), 1.0, **options())


def test_free_groups_that_separate_the_classes_have_no_optimum():
    X, _ = regression(TALL)
    penalty = GroupLasso(GROUPS, [0, 1, 1, 1, 1])
    with pytest.raises(bl.NumericalError, match="No finite optimum"):
        bl.lasso(X, 1.0 * (X[:, 1] > X[:, 3]), 1.0, family="binomial", penalty=penalty)


def differences(fn, at, step=1e-5):
    moves = step * np.eye(len(at))
    return np.array([(float(fn(at + move)) - float(fn(at - move))) / (2 * step) for move in moves])


@pytest.mark.very_slow
@pytest.mark.float32
@pytest.mark.parametrize(("family", "several"), [("gaussian", 0), ("binomial", 0), ("gaussian", 1)])
def test_a_traced_batch_and_its_derivatives_match_direct_calls(family, several):
    X, _ = regression(TALL)
    y = outcome(family, X)[0][:, slice(None) if several else 0]

    def loss(at):
        penalty = MultiTask() if several else GroupLasso(GROUPS, at[3:], at[2])
        options = {"penalty": penalty, "family": family, "l2": at[1]}
        return bl.holdout_loss(X[:45], y[:45], at[0], X[45:], y[45:], **options)

    points = np.array([[lam, 0.5, 0.3, *SIZES] for lam in (1.0, 4.0, -1.0)])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss)))(points)
    assert np.isnan(values[2])
    with jax.enable_x64(True):
        for at, value, gradient in zip(points[:2], values, gradients, strict=False):
            assert_allclose(value, loss(at), 1e-11 if values.dtype == float else 1e-4)
            error = 1e-7 if values.dtype == float else 1e-3
            assert_allclose(gradient, differences(loss, at), atol=error)


@pytest.mark.very_slow
@pytest.mark.float64
def test_second_derivatives_and_those_at_the_ends_of_the_path():
    X, y = regression(TALL)

    def size(lam):
        return jnp.sum(bl.lasso(X, y, lam, penalty=GroupLasso(GROUPS)).coef ** 2)

    both = jax.jit(jax.value_and_grad(jax.grad(size)))
    assert_allclose(both(9.0)[1], (both(9.0001)[0] - both(8.9999)[0]) / 2e-4, 1e-6)
    assert_allclose(both(0.0)[0], (size(1e-6) - size(0.0)) / 1e-6, 1e-5)

    def top(at):
        return bl.lam_max(X, y, penalty=GroupLasso(GROUPS, at[1:], at[0]))

    at = np.r_[0.6, SIZES]
    assert_allclose(jax.jit(jax.grad(top))(at), differences(top, at), atol=1e-6)


@pytest.mark.very_slow
def test_tune_learns_a_weight_for_each_group():
    rng, groups = np.random.default_rng(0), np.arange(30) % 3
    X = rng.normal(size=(60, 30))
    y = X[:, groups == 1] @ rng.normal(size=10) + rng.normal(size=60)
    options = {"penalty": GroupLasso(groups), "folds": 4}
    tuned = bl.tune(X, y, groups=groups, num_steps=12, guard=False, **options)
    weights = np.asarray(tuned.penalty_weights)
    assert weights[1] < 0.7 * min(weights[0], weights[2])
    assert tuned.loss < 0.95 * bl.cross_validate(X, y, **options).loss.min()
    again = bl.lasso(X, y, tuned.lam, penalty=options["penalty"], penalty_weights=weights)
    assert_allclose(again.coef, tuned.solution.coef, atol=tol(1e-10, 1e-5))
