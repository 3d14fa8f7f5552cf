from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lars_path

import bayeslasso_jax as bl
from bayeslasso_jax.mode import working_set
from bayeslasso_jax.mode.sequential.solver import Sequential
from tests.precision import tol
from tests.problems import TALL, WIDE, lam_max, optimality_error, regression

PROSTATE = Path(__file__).parents[3] / "shared" / "data" / "prostate.npz"


@pytest.mark.parametrize(("shape", "ratio"), [(TALL, 1e-4), (WIDE, 1e-2), ((150, 900), 1e-2)])
def test_the_default_path_is_lars_on_glmnets_grid(shape, ratio):
    X, y = regression(shape)
    path = bl.lasso_path(X, y)
    assert_allclose(path.lams, lam_max(X, y) * np.geomspace(1, ratio, 100), tol(1e-12, 1e-5))
    knots, _, coefs = lars_path(X - X.mean(0), y - y.mean(), method="lasso", max_iter=5000)
    expected = np.array([np.interp(-path.lams, -len(y) * knots, row) for row in coefs]).T
    assert_allclose(path.coef, expected, atol=tol(1e-9, 5e-3))
    assert np.max(path.gap) <= tol(1e-9, 1e-4) * len(y) * y.var() / 2


def test_the_diabetes_path_of_efron_and_others():
    X, y = load_diabetes(return_X_y=True)
    path = bl.lasso_path(X, y, np.append(np.geomspace(950, 0.5, 999), 0))
    order = np.argsort(np.argmax(path.coef != 0, axis=0)) + 1
    assert order.tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert round(float(np.abs(path.coef[-1]).sum())) == 3460


@pytest.mark.skipif(not PROSTATE.exists(), reason="the prostate data are not distributed")
def test_the_prostate_fit_of_glmnet():
    data = np.load(PROSTATE)
    X, y, train = data["X"], data["y"], data["train"].astype(bool)
    X = (X - X.mean(0)) / X.std(0, ddof=1)
    fit = bl.lasso(X[train], y[train], 0.209 * 67, standardize=True)
    assert_allclose(fit.coef, [0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0], atol=6e-4)
    assert_allclose(fit.intercept, 2.468, atol=6e-4)
    assert_allclose(np.mean((fit.predict(X[~train]) - y[~train]) ** 2), 0.479, atol=6e-4)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_grid_starts_where_the_first_penalised_column_enters(shape, family):
    X, y = regression(shape, family=family)
    options = {"penalty_weights": np.r_[0, 0, np.inf, np.full(shape[1] - 3, 2.0)], "family": family}
    path = bl.lasso_path(X, y, min_ratio=0.02, **options)
    assert path.coef[0, :2].all() and not path.coef[0, 2:].any() and path.coef[1, 2:].any()
    for k in range(0, 100, 9):
        assert optimality_error(X, y, path.lams[k], path.at(k), **options) < tol(1e-11, 1e-4)


def test_lams_may_come_in_any_order():
    X, y = regression(WIDE)
    path, order = bl.lasso_path(X, y), np.random.default_rng(0).permutation(100)
    shuffled = bl.lasso_path(X, y, path.lams[order])
    assert_allclose(shuffled.coef, path.coef[order], atol=tol(1e-10, 2e-3))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("l2", [10.0, 1e5])
def test_a_strong_ridge_keeps_its_tiny_coefficients(family, l2):
    X, y = regression(WIDE, family=family)
    path = bl.lasso_path(X, y, l2=l2, family=family)
    for k in range(0, 100, 9):
        error = optimality_error(X, y, path.lams[k], path.at(k), l2=l2, family=family)
        assert error < tol(1e-11, 1e-4)


@pytest.mark.slow
def test_a_free_column_that_separates_the_classes_fails_at_every_lam():
    X, _ = regression(TALL)
    y, weights = 1.0 * (X[:, 0] > np.median(X[:, 0])), np.r_[0.0, np.ones(TALL[1] - 1)]
    lams = np.geomspace(10, 0.1, 100)
    fit = jax.jit(lambda X: bl.lasso_path(X, y, lams, penalty_weights=weights, family="binomial"))
    assert np.all(fit(X).status == bl.Status.NO_OPTIMUM)


def test_l2_may_change_along_the_path():
    X, y = regression(WIDE)
    lams = lam_max(X, y) * np.geomspace(0.5, 1e-3, 8)
    l2 = np.geomspace(0.1, 1e3, 8)
    path = bl.lasso_path(X, y, lams, l2=l2)
    assert np.count_nonzero(path.coef[-1]) > 128
    for k in range(8):
        assert optimality_error(X, y, lams[k], path.at(k), l2=l2[k]) < tol(1e-11, 1e-4)


def ladder_for(shape, family):
    design = SimpleNamespace(shape=shape)
    return Sequential().ladder(SimpleNamespace(design=design, family=family))


@pytest.mark.parametrize("family", [bl.families.Gaussian(), bl.families.Binomial()])
def test_no_rung_is_p_by_p_on_wide_data(family):
    rungs = ladder_for((500, 50_000), family)
    assert max(rung.size for rung in rungs if not rung.dual) < 5 * 500


@pytest.mark.cpu_solver
def test_an_ordinary_call_climbs_only_as_far_as_it_must(monkeypatch):
    climbed, climb = [], working_set._climb

    def spy(*args, rung):
        climbed.append(rung)
        return climb(*args, rung=rung)

    monkeypatch.setattr(working_set, "_climb", spy)
    bl.lasso_path(*regression(WIDE))
    ladder = ladder_for(WIDE, bl.families.Gaussian())
    assert climbed == ladder[:1] != ladder


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("free", [0, 1])
def test_lam_max_is_where_the_first_penalised_column_enters(family, free):
    options = {"penalty_weights": np.r_[1 - free, np.ones(11)], "family": family}
    with jax.enable_x64(False):
        for seed in range(100):
            X, y = regression(TALL, seed, family)
            top, path = bl.lam_max(X, y, **options), bl.lasso_path(X, y, num_lams=2, **options)
            assert top == path.lams[0] and top.dtype == np.float32
            assert not np.asarray(path.coef)[0, free:].any()
            assert not np.asarray(bl.lasso(X, y, top, **options).coef)[free:].any()
            assert np.asarray(bl.lasso(X, y, top * (1 - 1e-6), **options).coef)[free:].any()
            assert free or np.isclose(top, lam_max(X, y), 2e-7)


def test_nothing_enters_at_the_top_of_a_logistic_path_with_a_free_column():
    options = {"penalty_weights": np.r_[0, np.ones(11)], "family": "binomial", "num_lams": 2}
    with jax.enable_x64(True):
        for seed in range(200):
            path = bl.lasso_path(*regression(TALL, seed, "binomial"), **options)
            assert not np.asarray(path.coef)[0, 1:].any()


def test_lam_max_can_be_traced_and_differentiated():
    X, y = regression(TALL)
    ys = np.array([y, np.nan * y])
    tops, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda y: bl.lam_max(X, y))))(ys)
    centred = X - X.mean(0)
    first = np.argmax(np.abs(y @ centred))
    assert_allclose(tops, [lam_max(X, y), np.nan], 1e-5)
    assert_allclose(slopes[0], np.sign(y @ centred[:, first]) * centred[:, first], atol=1e-5)


def test_an_index_beyond_the_path_is_refused():
    path = bl.lasso_path(*regression(TALL))
    for index in (150, -101, np.array([3, 100]), jax.numpy.array(100)):
        with pytest.raises(IndexError):
            path.at(index)
    traced = jax.jit(path.at)(np.array([-1, 150]))
    assert traced.status.tolist() == [0, bl.Status.INVALID_INPUT] and np.isnan(traced.coef[1]).all()
    assert_allclose(traced.coef[0], path.coef[99])
