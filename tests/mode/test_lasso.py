import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression

import bayeslasso_jax as bl
from bayeslasso_jax.mode.certificate import certify, fit_from_rows
from bayeslasso_jax.mode.options import read_inputs
from bayeslasso_jax.mode.problem import prepare
from tests.precision import tol
from tests.problems import TALL, WIDE, lam_max, optimality_error, regression

shapes = pytest.mark.parametrize("shape", [TALL, WIDE])
families = pytest.mark.parametrize("family", ["gaussian", "binomial"])


def close(actual, expected, float64=1e-9, float32=2e-3):
    size = np.max(np.abs(expected))
    assert_allclose(actual, expected, rtol=0, atol=tol(float64, float32) * size)


@shapes
@pytest.mark.parametrize("l2", [0.0, 3.0])
def test_matches_scikit_learn_with_exact_zeros(shape, l2):
    X, y = regression(shape)
    lam = 0.1 * lam_max(X, y)
    rival = ElasticNet((lam + l2) / len(y), l1_ratio=lam / (lam + l2), tol=1e-14, max_iter=10**6)
    rival.fit(X, y)
    fit = bl.lasso(X, y, lam, l2=l2)
    close(fit.coef, rival.coef_)
    close(fit.predict(X), rival.predict(X))
    assert np.array_equal(fit.coef == 0, rival.coef_ == 0)
    assert fit.converged and 0 <= fit.gap <= tol(1e-12, 1e-5) * len(y) * y.var()


def test_logistic_matches_scikit_learn():
    X, y = regression(TALL, family="binomial")
    # scikit-learn 1.10 replaces C by its inverse.
    penalty = {"alpha": 2.0} if "alpha" in LogisticRegression().get_params() else {"C": 1 / 2.0}
    rival = LogisticRegression(**penalty, l1_ratio=1, solver="saga", tol=1e-12, max_iter=10**6)
    close(bl.lasso(X, y, 2.0, family="binomial").coef, rival.fit(X, y).coef_[0], 1e-7)


@pytest.mark.slow
@shapes
@families
@given(
    seed=st.integers(0, 10**6),
    share=st.sampled_from([0.9, 0.3, 0.05, 0.01]),
    l2=st.sampled_from([0.0, 0.0, 0.1, 100.0]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_every_mix_of_options_is_optimal(shape, family, seed, share, l2, flags):
    X, y = regression(shape, seed, family)
    rng, (n, p) = np.random.default_rng(seed), shape
    options = dict(zip(("fit_intercept", "standardize", "positive"), flags, strict=False))
    if flags[3]:
        options["sample_weight"] = rng.choice([0, 0.5, 1, 1, 3], n)
    if flags[4]:
        options["penalty_weights"] = rng.choice([0.3, 1, 2, np.inf], p)
        options["penalty_weights"][-1] = 0
    options |= {"l2": l2, "family": family}
    lam = share * lam_max(X, y)
    fit = bl.lasso(X, y, lam, **options)
    assert optimality_error(X, y, lam, fit, **options) < tol(1e-11, 1e-4)


@shapes
@given(seed=st.integers(0, 10**6), share=st.sampled_from([0.5, 0.1, 1e-3]))
def test_ties_in_binary_data_do_not_cycle(shape, seed, share):
    rng = np.random.default_rng(seed)
    X, y = rng.random(shape) < 0.1, rng.integers(0, 3, shape[0])
    X[:, 1], X[:, 2] = X[:, 0], ~X[:, 0]
    lam = share * lam_max(X, y)
    assert optimality_error(1.0 * X, y, lam, bl.lasso(X, y, lam)) < tol(1e-11, 1e-4)


@shapes
@families
def test_a_constant_column_gets_exactly_zero(shape, family):
    X, y = regression(shape, family=family)
    weights = np.ones(len(y))
    weights[:5] = 0
    X[:, 0], X[5:, 2] = 0.1, 7.3
    X[::2, 4], X[1::2, 4] = 0.3, 0.1 + 0.2
    options = {"sample_weight": weights, "standardize": True, "family": family, "l2": 1e-2}
    assert not bl.lasso(X, y, 0.0, **options).coef[np.array([0, 2, 4])].any()


@shapes
def test_a_constant_outcome_gives_the_null_model(shape):
    X, _ = regression(shape)
    path = bl.lasso_path(X, np.full(len(X), 0.7))
    assert path.converged.all() and not path.coef.any()
    assert_allclose(path.intercept, 0.7, 1e-6)


@shapes
def test_repeating_or_reordering_columns_leaves_the_fit(shape):
    X, y = regression(shape)
    lam = 0.05 * lam_max(X, y)
    without, repeated = X.copy(), X.copy()
    without[:, -3:], repeated[:, -3:] = 0, X[:, [0, 0, 2]]
    repeated = repeated[:, ::-1]
    expected, fit = bl.lasso(without, y, lam), bl.lasso(repeated, y, lam)
    close(fit.predict(repeated), expected.predict(without))
    close(np.abs(fit.coef).sum(), np.abs(expected.coef).sum())


@families
def test_integer_weights_are_repeated_rows(family):
    X, y = regression(TALL, family=family)
    counts = np.tile([0, 1, 2], len(y) // 3)
    rows = np.repeat(np.arange(len(y)), counts)
    options = {"standardize": True, "family": family, "min_ratio": 0.01}
    weighted = bl.lasso_path(X, y, sample_weight=counts, **options)
    repeated = bl.lasso_path(X[rows], y[rows], **options)
    for field in ("lams", "coef", "intercept"):
        close(getattr(weighted, field), getattr(repeated, field))


def test_no_penalty_is_least_squares():
    X, y = regression(TALL)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    fit = bl.lasso(X, y, 0.0)
    close(np.append(fit.coef, fit.intercept), expected)
    X, y = regression(WIDE)
    close(bl.lasso(X, y, 0.0).predict(X), y)


@shapes
@pytest.mark.parametrize("l2", [1e-2, 50.0])
def test_ridge_matches_its_closed_form(shape, l2):
    X, y = regression(shape)
    centred = X - X.mean(0)
    expected = np.linalg.solve(centred.T @ centred + l2 * np.eye(shape[1]), centred.T @ y)
    close(bl.ridge(X, y, l2).coef, expected)
    close(bl.lasso(X, y, 0.0, l2=l2).coef, expected)


@shapes
@families
def test_one_variable_enters_just_under_lam_max(shape, family):
    X, y = regression(shape, family=family)
    lams = lam_max(X, y) * np.array([np.inf, 1, 1 - tol(1e-9, 1e-4)])
    counts = [np.count_nonzero(bl.lasso(X, y, lam, family=family).coef) for lam in lams]
    assert counts == [0, 0, 1]


@shapes
def test_offsets_and_units_cost_no_accuracy(shape):
    X, y = regression(shape)
    X = np.round(X * 1024) / 1024
    units, offsets = np.ones(shape[1]), np.zeros(shape[1])
    units[:3], offsets[0] = [128, 1e-3, 1e6], 1.7e9
    lam = 0.05 * lam_max(X, y)
    awkward = bl.lasso(X * units + offsets, y + 1e6, lam, penalty_weights=units)
    close(awkward.coef * units, bl.lasso(X, y, lam).coef)


@pytest.mark.very_slow
@families
def test_float32_converges_on_many_rows(family):
    X, y = regression((200_000, 10), family=family)
    X, y = X[np.argsort(y)], np.sort(y)
    with jax.enable_x64(False):
        fit = jax.jit(lambda X, y: bl.lasso(X, y, 100.0, family=family))(X, y)
    assert fit.coef.dtype == np.float32
    assert optimality_error(X, y, 100.0, fit, family=family) < 2e-5


@shapes
def test_a_warm_start_changes_nothing(shape):
    X, y = regression(shape)
    lam, wild = 0.05 * lam_max(X, y), np.random.default_rng(0).normal(size=shape[1]) * 10
    close(bl.lasso(X, y, lam, init=wild).coef, bl.lasso(X, y, lam).coef)


def test_the_relaxed_refit_is_least_squares_on_the_support():
    X, y = regression(WIDE)
    lam = 0.3 * lam_max(X, y)
    chosen, refit = bl.lasso(X, y, lam), bl.relaxed_lasso(X, y, lam)
    support = np.asarray(chosen.coef != 0)
    close(refit.coef[support], np.linalg.lstsq((X - X.mean(0))[:, support], y)[0])
    assert not refit.coef[~support].any()
    close(bl.relaxed_lasso(X, y, lam, gamma=1).coef, chosen.coef)


@shapes
@pytest.mark.parametrize("quasi", [False, True])
def test_separable_classes_have_no_optimum(shape, quasi):
    X, y = regression(shape, family="binomial")
    X[:, 0] = y * (np.arange(len(y)) % 4 == 0) if quasi else y + 0.1 * np.tanh(X[:, 0])
    weights = np.append(0, np.ones(shape[1] - 1))
    for arguments in ({"lam": 0.0}, {"lam": 3.0, "penalty_weights": weights}):
        with pytest.raises(bl.NumericalError, match="No finite optimum"):
            bl.lasso(X, y, family="binomial", **arguments)
    fit = bl.lasso(X, y, 1e-3, family="binomial")
    assert optimality_error(X, y, 1e-3, fit, family="binomial") < tol(1e-11, 1e-4)


@families
@pytest.mark.parametrize("damage", [1.01, 0.5, 0.0])
def test_the_gap_bounds_the_distance_from_the_optimum(family, damage):
    X, y = regression(TALL, family=family)
    lam = jnp.asarray(0.1 * lam_max(X, y))
    problem, units = prepare(read_inputs(X, y, family=family))
    fit = bl.lasso(X, y, lam, family=family)
    level = fit.intercept + fit.coef @ units.x_mean - units.y_mean

    def judge(coef):
        state = fit_from_rows(problem, problem.Z @ coef + level)
        certificate = certify(problem, lam, jnp.zeros(()), coef, level, state)
        return state.loss + problem.thresholds(lam) @ jnp.abs(coef), certificate

    best, _ = judge(fit.coef * units.x_norm)
    worse, certificate = judge(damage * fit.coef * units.x_norm)
    assert certificate.gap >= worse - best > 0
    assert not certificate.holds


@pytest.mark.slow
def test_columns_too_collinear_for_the_precision_are_refused_not_misfitted():
    X, y = regression(TALL)
    X[:, 1] = X[:, 0] + 1e-9 * y
    with pytest.raises(bl.NumericalError, match="collinear"):
        bl.lasso(X, y, 0.0)
    X[:, 1] = X[:, 0] + 1e-4 * y
    with jax.enable_x64(False):
        assert jax.jit(bl.lasso)(X, y, 0.0).status == bl.Status.NOT_CONVERGED


def test_a_tolerance_below_rounding_error_is_named():
    X, y = regression(TALL)
    with pytest.raises(bl.NumericalError, match=r"^tol asks") as caught:
        bl.lasso(X, y, 3.0, tol=1e-20)
    assert "collinear" not in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [
        "lasso",
        "lasso_path",
        "lam_max",
        "ridge",
        "relaxed_lasso",
        "cross_validate",
        "cv_loss",
        "alo_loss",
        "holdout_loss",
        "tune",
    ],
)
def test_a_misspelt_option_names_the_function_that_was_called(function):
    assert "standardize" in inspect.signature(getattr(bl, function)).parameters
    with pytest.raises(TypeError, match=rf"^{function}\(\) .* 'standardise'.* 'standardize'"):
        getattr(bl, function)(*regression(TALL), standardise=True)


def test_one_predictor_and_a_column_outcome():
    X, y = np.array([[1], [2], [3], [6]]), np.array([[1.0], [3.0], [2.0], [8.0]])
    close(bl.lasso(X, y, 5.0).coef, [(19 - 5) / 14])


def with_nan(X):
    X = X.copy()
    X[3, 7] = np.nan
    return X


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": with_nan(X)}, "column 7 holds nan in row 3"),
        (lambda X, y: {"X": X[:, 0]}, "X must be a non-empty matrix"),
        (lambda X, y: {"X": X.astype(str)}, "X must hold real numbers"),
        (lambda X, y: {"y": y[1:]}, r"y must have shape \(60,\)"),
        (lambda X, y: {"y": y * np.inf}, "y must be finite"),
        (lambda X, y: {"lam": -1.0}, "lam must be zero or positive"),
        (lambda X, y: {"lam": np.nan}, "lam must be zero or positive"),
        (lambda X, y: {"lam": [1.0, 2.0]}, "lam must be a single number"),
        (lambda X, y: {"l2": -1.0}, "l2 must be zero or positive"),
        (lambda X, y: {"l2": [1.0]}, "l2 must be a single number"),
        (lambda X, y: {"penalty_weights": -(X[0] ** 2)}, "penalty_weights must be zero or"),
        (lambda X, y: {"sample_weight": 0 * y}, "sample_weight is zero"),
        (lambda X, y: {"sample_weight": y[1:]}, "sample_weight must have shape"),
        (lambda X, y: {"family": "gamma"}, "family must be one of"),
        (lambda X, y: {"family": "binomial", "y": np.sign(y)}, "y must be 0 or 1"),
        (lambda X, y: {"family": "binomial", "y": y**0}, "only one class"),
    ],
)
def test_bad_input_is_named(change, message):
    X, y = regression(TALL)
    with pytest.raises(ValueError, match=message):
        bl.lasso(**({"X": X, "y": y, "lam": 1.0} | change(X, y)))
