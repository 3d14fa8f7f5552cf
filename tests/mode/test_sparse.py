"""A sparse X gives what the dense one does, by another solver, and is never made dense."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose, assert_array_equal

import bayeslasso_jax as bl
from bayeslasso_jax.mode.newton import factors
from bayeslasso_jax.penalties import GroupLasso, MultiTask
from tests.mode.test_groups import differences, outcome
from tests.precision import tol
from tests.problems import TALL, WIDE, regression


def holed(shape, seed=0):
    """With an empty column, a constant one, and a full one that is far from zero."""
    X, y = regression(shape, seed)
    X = X * (np.random.default_rng(seed).random(shape) < 0.4)
    X[:, 7], X[:, 8], X[:, 9] = 0, 0.1, 50 + y + X[:, 9]
    return X, y + X[:, 0]


def assert_same(found, expected, atol=1e-9):
    assert_array_equal(np.asarray(found.coef) != 0, np.asarray(expected.coef) != 0)
    assert_allclose(found.coef, expected.coef, atol=tol(atol, 1e-4))
    assert_allclose(found.intercept, expected.intercept, atol=tol(100 * atol, 1e-3))


@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([TALL, WIDE]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_a_path_is_the_dense_one_under_any_options(seed, shape, flags):
    (X, y), rng = holed(shape, seed), np.random.default_rng(seed)
    options = dict(zip(("fit_intercept", "standardize", "positive", "l2"), flags, strict=True))
    options["sample_weight"] = rng.integers(4, size=len(y))
    options["penalty_weights"] = np.r_[0, np.inf, rng.uniform(0.5, 2, shape[1] - 2)]
    ours, dense = (
        bl.lasso_path(matrix, y, num_lams=12, min_ratio=0.01, **options)
        for matrix in (scipy.sparse.csr_array(X), X)
    )
    assert_allclose(ours.lams, dense.lams, tol(1e-10, 1e-6))
    assert_same(ours, dense, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("by_products", [False, True])
@pytest.mark.parametrize(
    ("family", "penalty"),
    [
        *[(name, None) for name in ("gaussian", "binomial", "poisson", "multinomial", "cox")],
        ("binomial", GroupLasso(np.arange(12) % 5, l1_ratio=0.2)),
        *[(name, MultiTask()) for name in ("gaussian", "poisson", "multinomial")],
    ],
)
def test_cross_validation_is_the_dense_one(family, penalty, by_products, monkeypatch):
    X, _ = holed(TALL)
    y = outcome(family, X)[0]
    y = y if y.ndim == 1 or family == "cox" or isinstance(penalty, MultiTask) else y[:, 0]
    options = {"family": family, "penalty": penalty, "folds": 3, "num_lams": 6, "min_ratio": 0.05}
    dense, matrix = bl.cross_validate(X, y, **options), scipy.sparse.csc_matrix(X)
    if by_products:
        monkeypatch.setattr(factors, "LARGEST_ARRAY", 0)
        monkeypatch.setattr("bayeslasso_jax.designs.sparse.Sparse.stored_gram", lambda *_: None)
    ours = bl.cross_validate(matrix, y, **options)
    assert_allclose(ours.fold_loss, dense.fold_loss, tol(1e-9, 1e-5))
    assert_same(ours.path, dense.path)
    assert_allclose(ours.path.predict(matrix), dense.path.predict(X), atol=tol(1e-9, 1e-6))
    if family == "cox":
        assert_allclose(ours.path.survival(matrix, [0.5]), dense.path.survival(X, [0.5]), 1e-5)


def untidy(X):
    """Each entry in two parts, out of order, with explicit zeros and 64-bit indices."""
    rows, columns = np.nonzero(np.ones_like(X))
    values = np.c_[X[rows, columns] / 4, 3 * X[rows, columns] / 4].reshape(len(X), -1)[:, ::-1]
    indices = np.repeat(columns, 2).reshape(len(X), -1)[:, ::-1]
    matrix = scipy.sparse.csr_array(X.shape)
    matrix.data, matrix.indices = values.ravel().copy(), indices.ravel().astype(np.int64)
    matrix.indptr = np.arange(len(X) + 1, dtype=np.int64) * indices.shape[1]
    return matrix


@pytest.mark.slow
def test_every_format_is_read_and_left_as_it_was():
    X, y = holed(TALL)
    X = X.round(2).astype(np.float32).astype(float)
    expected, messy = bl.lasso(X, y, 3.0), untidy(X)
    before = [part.copy() for part in (messy.data, messy.indices, messy.indptr)]
    kinds = [
        f"{name}_{kind}"
        for name in ("csc", "coo", "lil", "dok", "bsr")
        for kind in ("array", "matrix")
    ]
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0))
    of_jax = BCOO.fromdense(X, nse=X.size), BCSR.fromdense(X)
    for matrix in (messy, frame, *of_jax, *[getattr(scipy.sparse, kind)(X) for kind in kinds]):
        fit = bl.lasso(matrix, y, 3.0)
        assert_same(fit, expected)
        assert_allclose(fit.predict(matrix), expected.predict(X), atol=1e-9)
    for old, new in zip(before, (messy.data, messy.indices, messy.indptr), strict=True):
        assert_array_equal(old, new)
    for kind in (bool, np.uint8):
        flags = (X > 0).astype(kind)
        assert_same(bl.lasso(scipy.sparse.csr_array(flags), y, 3.0), bl.lasso(flags, y, 3.0))


def test_an_offset_column_loses_no_digits_and_one_constant_in_a_fold_is_left_out():
    X, y = holed(TALL)
    X[:, 9] += 1.7e9
    X[:, 8] = np.where(np.arange(60) == 0, 0, 0.1)
    for scale in (1e-20, 1.0):
        X[:, 1] *= scale
        options = {"standardize": True, "folds": 3, "num_lams": 5}
        ours, dense = (bl.cross_validate(x, y, **options) for x in (scipy.sparse.csr_array(X), X))
        assert_allclose(ours.fold_loss, dense.fold_loss, tol(1e-9, 1e-6))
        assert_allclose(ours.path.coef, dense.path.coef, tol(1e-8, 1e-6))


def test_complete_factors_are_solved_with_no_penalty_and_with_no_entries():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=20_000)] for levels in (2, 5, 30)])
    y = X @ rng.normal(size=37) + rng.normal(size=len(X))
    fit = bl.lasso(scipy.sparse.csr_array(X), y, 0.0)
    assert_allclose(fit.predict(X), X @ np.linalg.lstsq(X, y)[0], atol=1e-8)
    empty = bl.lasso_path(scipy.sparse.csr_array((60, 4)), y[:60], num_lams=3)
    assert not empty.coef.any() and np.allclose(empty.intercept, y[:60].mean())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_nothing_of_the_dense_size_is_made(family):
    rng, n, p = np.random.default_rng(0), 20_000, 30_000
    places = rng.integers(n, size=5 * n), rng.integers(p, size=5 * n)
    X = scipy.sparse.csr_array((rng.normal(size=5 * n), places), (n, p))
    y = 1.0 * (X[:, :3000] @ np.ones(3000) + rng.normal(size=n) > 0)
    tracemalloc.start()
    cv = bl.cross_validate(X, y, folds=2, num_lams=4, min_ratio=0.25, family=family)
    fit, peak = cv.path.at(-1), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 and np.count_nonzero(fit.coef) > 3000
    eta = np.asarray(fit.predict(X))
    gradient = (
        (y - (eta if family == "gaussian" else 1 / (1 + np.exp(-eta)))) @ X / float(cv.lams[-1])
    )
    assert np.abs(gradient).max() < 1 + tol(1e-9, 1e-6)
    assert_allclose(gradient[fit.coef != 0], np.sign(fit.coef)[fit.coef != 0], tol(1e-9, 1e-6))


def test_a_rare_level_that_separates_the_classes_is_named_as_the_cause():
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(levels)[rng.integers(levels, size=600)] for levels in (5, 150)])
    with pytest.raises(bl.NumericalError, match="No finite optimum"):
        bl.lasso(scipy.sparse.csr_array(X), rng.integers(2, size=600), 0.0, family="binomial")


def test_a_dense_frame_may_have_a_column_named_sparse():
    X, y = holed(TALL)
    frame = pd.DataFrame(X).rename(columns={0: "sparse"})
    assert_same(bl.lasso(frame, y, 3.0), bl.lasso(X, y, 3.0))


def test_bad_input_is_named():
    X, y = holed(TALL)
    matrix = scipy.sparse.csr_array(X)
    with pytest.raises(ValueError, match="sparse X"):
        bl.lasso(matrix, y, 1.0, solver="sequential")
    with pytest.raises(ValueError, match="use cv_loss"):
        bl.alo_loss(matrix, y, 1.0)
    with pytest.raises(ValueError, match="must have 12 columns"):
        bl.lasso(matrix, y, 1.0).predict(matrix[:, :5])
    with pytest.raises(ValueError, match="Close over it"):
        bl.batched(bl.lasso, in_axes=(None, 0, None))(matrix, y[None], 1.0)
    with pytest.raises(ValueError, match="real numbers"):
        bl.lasso(1j * matrix, y, 1.0)
    X[:, 9] = 1.7e9 + 100 * y
    with pytest.raises(ValueError, match="Column 9 of X varies too little"):
        bl.lasso(scipy.sparse.csr_array(X, dtype=np.float32), y, 1.0)
    X[4, 3] = np.nan
    with pytest.raises(ValueError, match="column 3 holds nan in row 4"):
        bl.lasso(scipy.sparse.csr_array(X), y, 1.0)


@pytest.mark.very_slow
@pytest.mark.float32
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_traced_array_with_duplicates_and_padding_is_the_dense_one(family):
    X, _ = holed(TALL)
    # In float32 this solver's gap is too loose to certify a small lam beside a large mean.
    X[:, 9] -= tol(0, 49)
    y, entries = outcome(family, X)[0][:, 0], untidy(X).tocoo()
    places = np.r_[np.c_[entries.row, entries.col], [[60, 12]]]
    matrix = BCOO((np.r_[entries.data, 7.0], places), shape=X.shape)

    @jax.jit
    def solve(matrix, lams):
        fits = jax.vmap(lambda lam: bl.lasso(matrix, y, lam, family=family))(lams)
        return fits, jax.vmap(lambda fit: fit.predict(matrix))(fits)

    fits, predictions = solve(matrix, jnp.array([2.0, 1.0]))
    dense = bl.lasso_path(X, y, [2.0, 1.0], family=family)
    assert_same(fits, dense)
    assert_allclose(predictions, dense.predict(X), atol=tol(1e-9, 1e-4))


@pytest.mark.very_slow
@pytest.mark.float64
def test_derivatives_in_the_hyperparameters_hold_where_columns_repeat_in_a_fold():
    X, y = holed(TALL)
    X[:, 11] = np.where(np.arange(60) < 20, X[:, 11], X[:, 0])
    matrix = scipy.sparse.csr_array(X)

    def loss(at):
        weights = jnp.ones(12).at[9].set(at[1])
        return bl.cv_loss(matrix, y, at[0], np.arange(60) // 20, penalty_weights=weights)

    at = np.array([2.0, 0.7])
    # How the two columns share their effect is only settled to the root of the rounding error.
    assert_allclose(jax.jit(jax.grad(loss))(at), differences(loss, at, 1e-2), 1e-3)


@pytest.mark.very_slow
def test_a_traced_gradient_holds_no_array_of_the_dense_size():
    matrix = scipy.sparse.random_array((3000, 4000), density=1e-3, rng=0)
    y = np.random.default_rng(0).normal(size=3000)
    program = jax.jit(jax.grad(lambda lam: bl.cv_loss(matrix, y, lam, 2))).lower(1.0).compile()
    assert program.memory_analysis().temp_size_in_bytes < 3000 * 4000
