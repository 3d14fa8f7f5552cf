import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from tests.precision import tol
from tests.problems import TALL, WIDE, lam_max, regression


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "family", "optimizer"),
    [(WIDE, "gaussian", None), (TALL, "binomial", None), (TALL, "gaussian", optax.lbfgs())],
)
def test_tuning_from_above_lam_max_is_no_worse_than_the_grid(shape, family, optimizer):
    X, y = regression(shape, family=family)
    options = {"family": family, "folds": 7}
    tuned = bl.tune(X, y, lam=10 * lam_max(X, y), optimizer=optimizer, num_steps=15, **options)
    assert tuned.loss <= bl.cross_validate(X, y, **options).loss.min() * (1 + tol(1e-12, 1e-5))
    # A descent that moves finds a lower point between two of the grid's. On the wide data the null
    # model is best, and the loss is flat there.
    on_the_grid = np.nanmin(np.asarray(tuned.history.loss)[~np.asarray(tuned.history.is_step)])
    assert tuned.loss < on_the_grid * (1 - 1e-6) if shape == TALL else not tuned.solution.coef.any()
    assert_allclose(tuned.loss, np.nanmin(tuned.history.loss), tol(1e-12, 1e-5))
    assert_allclose(tuned.loss, bl.cv_loss(X, y, tuned.lam, **options), tol(1e-10, 1e-4))
    assert_allclose(tuned.solution.coef, bl.lasso(X, y, tuned.lam, family=family).coef)


@pytest.mark.slow
def test_two_penalties_match_a_grid_of_900_in_90_fits():
    X, y = regression(TALL, correlation=0.97)
    tuned = bl.tune(X, y, tune_l2=True, folds=7)
    lams = lam_max(X, y) * np.geomspace(1, 1e-3, 30)
    grid = [bl.cross_validate(X, y, lams, 7, l2=l2).loss for l2 in np.geomspace(1e-2, 1e3, 30)]
    assert len(tuned.history.loss) <= 90 and tuned.loss <= np.min(grid) * 1.0005
    coarse = np.asarray(tuned.history.loss)[~np.asarray(tuned.history.is_step)]
    assert coarse.min() > np.min(grid) * 1.0005


def grouped(seed, signal):
    """Training and test rows with 20 groups of five features, the first four groups relevant."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2120, 100))
    y = X[:, :20] @ (signal * rng.choice([-1, 1], 20)) + rng.normal(size=2120)
    return X[:120], y[:120], lambda fit: np.mean((fit.predict(X[120:]) - y[120:]) ** 2)


def plain_lasso(X, y):
    cv = bl.cross_validate(X, y)
    return cv.path.at(cv.index_min)


@pytest.mark.very_slow
def test_group_weights_beat_the_lasso_on_fresh_rows():
    X, y, test_error = grouped(0, 0.4)
    tuned = bl.tune(X, y, groups=np.arange(100) // 5)
    assert test_error(tuned.solution) < test_error(plain_lasso(X, y))
    assert tuned.penalty_weights[:20].mean() < 0.5 * tuned.penalty_weights[20:].mean()


@pytest.mark.very_slow
def test_the_guard_stops_a_weight_per_feature_from_fitting_noise():
    X, y, test_error = grouped(1, 0.2)
    guarded, free = (bl.tune(X, y, groups="features", guard=guard) for guard in (True, False))
    baseline = test_error(plain_lasso(X, y))
    assert free.loss < guarded.loss
    assert test_error(guarded.solution) < 1.02 * baseline < test_error(free.solution)


def test_bad_groups_are_named():
    with pytest.raises(ValueError, match="one label for each of 12 columns"):
        bl.tune(*regression(TALL), groups=[0, 1])
