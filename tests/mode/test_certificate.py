"""In float32 under ``jit``, the gap bounds the objective's excess over the float64 minimum."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

import bayeslasso_jax as bl
from tests.mode.certificates import KINDS, judge, objective, traced_path
from tests.problems import TALL, WIDE, regression


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("shape", [TALL, pytest.param(WIDE, marks=pytest.mark.very_slow)])
def test_the_gap_is_a_bound_whenever_the_status_is_ok(family, shape):
    accepted = []

    @settings(max_examples=150)
    @given(seed=st.integers(0, 10**6), kind=st.sampled_from(KINDS))
    def holds(seed, kind):
        ok, excess, gap = judge(seed, shape, family, kind)
        assert np.all(excess[ok] <= gap[ok])
        accepted.extend(ok)

    holds()
    assert np.mean(accepted) > 0.95


@pytest.mark.very_slow
def test_the_gap_is_a_bound_where_newtons_step_is_too_long(as_on_a_gpu):
    """One event in 30 rows, and a λ so small that the solver stops well short."""
    ok, excess, gap = judge(4446, WIDE, "binomial", "rare")
    assert ok[:6].all() and np.all(excess[ok] <= gap[ok])


@pytest.mark.very_slow
def test_the_logistic_path_of_the_breast_cancer_data():
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(0)) / X.std(0)
    with jax.enable_x64(True):
        exact = jax.device_get(bl.lasso_path(X, y, family="binomial"))
    with jax.enable_x64(False):
        found = jax.device_get(traced_path(X, y, exact.lams, {}, "binomial"))
    reached, least = (objective(X, y, exact.lams, path, "binomial") for path in (found, exact))
    assert not found.status.any() and np.all(reached - least <= found.gap)
    assert round(reached[-1], 3) == 18.385


@pytest.mark.slow
def test_only_true_repeats_are_certified_without_a_penalty():
    X, y = regression(TALL)
    X[:, 2] = X[:, 3] - X[:, 4]
    for apart, status in ((0, bl.Status.OK), (1e-5, bl.Status.NOT_CONVERGED)):
        X[:, 1] = X[:, 0] + apart * np.random.default_rng(1).normal(size=60)
        with jax.enable_x64(False):
            assert jax.jit(bl.lasso)(X, y, 0.0).status == status
