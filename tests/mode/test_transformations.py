"""The solver under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from tests.precision import tol
from tests.problems import TALL, WIDE, lam_max, regression


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_vmap_over_data_sets_flags_only_the_bad_members(shape, either_device):
    Xs, ys = map(np.array, zip(*(regression(shape, seed) for seed in range(5)), strict=True))
    lams = np.array([8.0, 8.0, -1.0, 8.0, 2.0])
    Xs[1, 0, 0], ys[3, 0] = np.nan, np.inf
    fits = jax.jit(jax.vmap(lambda *args: bl.lasso(*args)))(Xs, ys, lams)
    assert fits.status.tolist() == [0, 1, 1, 1, 0]
    assert np.isnan(fits.coef[1:4]).all() and not fits.converged[1:4].any()
    for k in (0, 4):
        assert_allclose(fits.coef[k], bl.lasso(Xs[k], ys[k], lams[k]).coef, atol=tol(1e-10, 1e-3))


@pytest.mark.slow
def test_nested_vmap_over_outcomes_and_lam():
    X, y = regression(TALL)
    ys, lams = np.array([y, y**2, -y]), np.array([30.0, 1.0])
    fits = jax.vmap(jax.vmap(bl.lasso, (None, None, 0)), (None, 0, None))(X, ys, lams)
    expected = [[bl.lasso(X, y, lam).coef for lam in lams] for y in ys]
    assert_allclose(fits.coef, expected, atol=tol(1e-10, 1e-3))


@pytest.mark.very_slow
def test_a_bootstrap_of_logistic_paths(either_device):
    X, y = regression(TALL, family="binomial")
    weights = np.random.default_rng(0).multinomial(60, np.full(60, 1 / 60), 3)
    weights[1] *= y == 1

    def path(weights):
        return bl.lasso_path(X, y, sample_weight=weights, family="binomial", min_ratio=0.01)

    paths = jax.jit(jax.vmap(path))(weights)
    assert paths.converged.all(1).tolist() == [True, False, True]
    assert_allclose(paths.coef[2], path(weights[2]).coef, atol=tol(1e-9, 1e-3))


def test_new_values_and_flags_do_not_recompile(compilations):
    bl.lasso(*regression(TALL), 3.0)
    compilations.clear()
    bl.lasso(*regression(TALL, 1), 5, l2=1, positive=True, sample_weight=np.arange(60))
    assert not compilations


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("factor", [1.0, 1e-13])
def test_the_derivative_is_the_closed_form_on_the_support(shape, factor):
    X, y = regression(shape, correlation=0.95)
    lam = 0.03 * lam_max(X, y)
    coef = np.asarray(bl.lasso(X, y, lam).coef)
    support = coef != 0
    centred, expected = (X - X.mean(0))[:, support], np.zeros_like(coef)
    expected[support] = -np.linalg.solve(centred.T @ centred, np.sign(coef[support]))
    _, forward = jax.jvp(lambda lam: bl.lasso(X, y, lam).coef, (lam,), (factor,))
    assert_allclose(forward, factor * expected, tol(1e-10, 5e-3))
    reverse = jax.grad(lambda lam: factor * bl.lasso(X, y, lam).coef @ X[0])(lam)
    assert_allclose(reverse, factor * expected @ X[0], tol(1e-10, 5e-3))


@pytest.mark.very_slow
@pytest.mark.float64
@pytest.mark.parametrize(
    ("shape", "family", "l2", "share"),
    [(TALL, "gaussian", 0.5, 0.1), (TALL, "binomial", 0.5, 0.1), (WIDE, "gaussian", 300.0, 0.01)],
)
def test_second_derivatives_in_everything(shape, family, l2, share):
    X, y = regression(shape, family=family)
    rng = np.random.default_rng(0)

    @jax.jit
    def fit(X, shift, lam, l2, penalty_weights, sample_weight):
        options = {"penalty_weights": penalty_weights, "sample_weight": sample_weight, "l2": l2}
        outcome = y + shift if family == "gaussian" else y
        return bl.lasso(X, outcome, lam, standardize=True, family=family, **options)[:2]

    weights = rng.uniform(0.5, 2, shape[1]), rng.uniform(0.5, 2, shape[0])
    arguments = (X, np.zeros_like(y), share * lam_max(X, y), l2, *weights)
    modes = ["fwd", "rev"] if (shape, family) == (TALL, "gaussian") else ["rev"]
    check_grads(fit, arguments, order=2, modes=modes, eps=1e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.very_slow
@pytest.mark.float64
def test_the_second_derivative_in_lam_and_l2():
    X, y = regression(TALL)
    check_grads(jax.jit(lambda v: bl.lasso(X, y, v[0], l2=v[1]).coef), (np.ones(2),), 2, ["fwd"])


@pytest.mark.very_slow
@pytest.mark.float64
def test_the_default_path_is_differentiable_grid_and_all():
    X, y = regression(TALL)
    weights = np.r_[0, np.inf, np.ones(10)]
    path = jax.jit(lambda y: bl.lasso_path(X, y, num_lams=5, penalty_weights=weights).coef[1:])
    check_grads(path, (y,), order=1, eps=1e-6)


@pytest.mark.very_slow
def test_grad_and_vmap_nest_either_way(either_device):
    X, y = regression(TALL)
    lams = jnp.array([40.0, 4.0])

    def size(lam):
        return jnp.sum(bl.lasso(X, y, lam).coef ** 2)

    expected = [jax.grad(size)(lam) for lam in lams]
    assert_allclose(jax.jit(jax.vmap(jax.grad(size)))(lams), expected, tol(1e-10, 1e-3))
    total = jax.jit(jax.grad(lambda lams: jax.vmap(size)(lams).sum()))
    assert_allclose(total(lams), expected, tol(1e-10, 1e-3))


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.0])
def test_repeated_columns_have_the_derivatives_of_the_fit_without_them(share):
    X, y = regression(TALL)
    without, repeated = X.copy(), X.copy()
    without[:, -2:], repeated[:, -2:] = 0, X[:, [0, 2]]

    def slope(X):
        return jax.grad(lambda y: bl.lasso(X, y, lam).predict(X)[0])(y)

    lam = share * lam_max(X, y)
    assert_allclose(slope(repeated), slope(without), atol=tol(1e-10, 1e-3))


def test_every_matrix_product_is_at_full_precision():
    X, y = regression(WIDE)
    program = jax.jit(jax.vmap(jax.grad(lambda lam: bl.cv_loss(X, y, lam, folds=3))))
    lines = program.lower(jnp.ones(2)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
