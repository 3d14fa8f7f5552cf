import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from tests.precision import tol
from tests.problems import TALL, WIDE, regression


def leave_one_out(X, y, lam, **options):
    fits = [bl.lasso(X, y, lam, sample_weight=keep, **options) for keep in 1 - np.eye(len(y))]
    return np.array([fit.intercept + X[i] @ fit.coef for i, fit in enumerate(fits)])


def test_cv_loss_is_a_point_of_the_cross_validation_curve():
    X, y = regression(TALL)
    cv = bl.cross_validate(X, y, folds=7, l2=2.0)
    assert_allclose(bl.cv_loss(X, y, cv.lams[40], 7, l2=2.0), cv.loss[40], tol(1e-10, 1e-4))


@pytest.mark.float64
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_cv_loss_has_the_gradient_of_finite_differences(family):
    X, y = regression(TALL, family=family)

    def loss(lam, weights):
        return bl.cv_loss(X, y, lam, 3, penalty_weights=weights, family=family)

    check_grads(loss, (3.0, np.ones(12)), order=1, modes=["rev"], eps=1e-6)


def test_holdout_loss_is_the_test_error():
    (X, y), (X_test, y_test) = regression(TALL), regression(TALL, 1)
    expected = np.mean((bl.lasso(X, y, 5.0).predict(X_test) - y_test) ** 2)
    assert_allclose(bl.holdout_loss(X, y, 5.0, X_test, y_test), expected, tol(1e-12, 1e-4))


@pytest.mark.parametrize(("shape", "lam", "l2"), [(TALL, 0.0, 0.0), (WIDE, 0.0, 40.0)])
def test_alo_is_exact_without_an_l1_penalty(shape, lam, l2):
    X, y = regression(shape)
    expected = np.mean((y - leave_one_out(X, y, lam, l2=l2)) ** 2)
    assert_allclose(bl.alo_loss(X, y, lam, l2=l2), expected, tol(1e-9, 2e-3))


@pytest.mark.parametrize(("family", "lam"), [("gaussian", 15.0), ("binomial", 4.0)])
def test_alo_is_close_to_leaving_each_row_out(family, lam):
    X, y = regression(TALL, family=family)
    eta = leave_one_out(X, y, lam, family=family)
    losses = (y - eta) ** 2 if family == "gaussian" else 2 * np.logaddexp(0, (1 - 2 * y) * eta)
    assert_allclose(bl.alo_loss(X, y, lam, family=family), losses.mean(), 0.06)


@pytest.mark.very_slow
@pytest.mark.float64
def test_alo_has_a_gradient_in_l2():
    X, y = regression(TALL)
    check_grads(jax.jit(lambda l2: bl.alo_loss(X, y, 5.0, l2=l2)), (4.0,), 1, modes=["rev"])


@pytest.mark.very_slow
@pytest.mark.float64
def test_cv_loss_has_the_second_derivative_of_finite_differences():
    X, y = regression(TALL)
    slope = jax.jit(jax.grad(lambda lam: bl.cv_loss(X, y, lam, 3)))
    expected = float(slope(1 + 1e-5) - slope(1 - 1e-5)) / 2e-5
    assert abs(expected) > 1e-3
    assert float(jax.grad(slope)(1.0)) == pytest.approx(expected, 1e-6)


@pytest.mark.very_slow
@pytest.mark.float64
@pytest.mark.parametrize(
    "f",
    [
        lambda t: bl.lasso(*regression(TALL), t).coef[0] ** 2,
        lambda t: bl.BrownianExit(-1.0, 1.0, t).quantile(0.3),
    ],
)
def test_a_second_derivative_through_a_scan_is_right_or_not_finite(f):
    plain = jax.jit(jax.hessian(f))(0.5)
    scanned = jax.jit(jax.hessian(lambda t: jax.lax.map(f, t * np.ones(1))[0]))(0.5)
    assert abs(plain) > 1e-5
    assert not np.isfinite(scanned) or np.isclose(scanned, plain, 1e-9, 0)
