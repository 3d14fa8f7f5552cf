"""The mode for counts, several classes and survival, and with an offset."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance

import bayeslasso_jax as bl
from bayeslasso_jax import families
from bayeslasso_jax.designs import as_design
from bayeslasso_jax.numerics.arrays import in_numpy
from tests.mode.likelihoods import objective, optimality_error, plain_loss, problem
from tests.precision import tol
from tests.problems import TALL, WIDE, regression

very_slow = pytest.mark.very_slow
FEW = 60, 10


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        *((kind, TALL) for kind in ("poisson", "efron", "multinomial3")),
        *(
            pytest.param(kind, shape, marks=very_slow)
            for kind, shape in [
                ("binomial", TALL),
                ("negative_binomial", TALL),
                ("breslow", WIDE),
                ("poisson", WIDE),
                ("multinomial4", WIDE),
            ]
        ),
    ],
)
def test_a_path_meets_the_conditions_for_an_optimum(kind, shape):
    X, y, options = problem(kind, shape)
    path = bl.lasso_path(X, y, num_lams=20, **options)
    assert not np.asarray(path.coef[0]).any() and np.asarray(path.coef[1]).any()
    assert np.asarray(bl.lasso(X, y, 0.999 * path.lams[0], **options).coef).any()
    assert np.max(path.gap) <= 1e-9 * len(y)
    for k in (0, 7, 19):
        assert optimality_error(X, y, float(path.lams[k]), path.at(k), **options) < tol(1e-11, 1e-5)


@very_slow
@pytest.mark.parametrize("kind", ["efron", "multinomial3"])
@pytest.mark.parametrize(("shape", "solver"), [(WIDE, "auto"), (TALL, "lockstep")])
def test_an_elastic_net_with_a_free_column(kind, shape, solver):
    X, y, options = problem(kind, shape)
    options |= {"l2": 30.0, "penalty_weights": np.r_[0, np.ones(shape[1] - 1)]}
    fit = bl.lasso(X, y, 0.01, solver=solver, **options)
    assert np.mean(np.asarray(fit.coef) != 0) > 0.8
    assert optimality_error(X, y, 0.01, fit, **options) < tol(1e-10, 1e-5)


def test_without_a_penalty_counts_match_statsmodels():
    X, y, options = problem("poisson", TALL)
    extras = {"offset": options["offset"], "freq_weights": options["sample_weight"]}
    rival = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), **extras).fit(tol=1e-13)
    fit = bl.lasso(X, y, 0.0, **options)
    assert_allclose(np.append(fit.intercept, fit.coef), rival.params, atol=tol(1e-9, 1e-6))
    assert_allclose(np.exp(fit.predict(X, options["offset"])), rival.mu, tol(1e-8, 1e-5))


@pytest.mark.slow
def test_without_a_penalty_classes_match_statsmodels_and_sum_to_zero():
    X, y, _ = problem("multinomial3", TALL)
    X = X[:, :9]
    rival = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False, tol=1e-13)
    fit = bl.lasso(X, y, 0.0, family="multinomial")
    ours = np.column_stack([fit.intercept, fit.coef])
    assert_allclose((ours[1:] - ours[0]).T, rival.params, atol=tol(1e-8, 1e-5))
    assert_allclose(ours.sum(0), 0, atol=tol(1e-12, 1e-6))
    assert_allclose(jax.nn.softmax(fit.predict(X)), rival.predict(), atol=tol(1e-9, 1e-5))


@pytest.mark.parametrize("ties", ["efron", pytest.param("breslow", marks=very_slow)])
def test_without_a_penalty_hazards_match_statsmodels(ties):
    X, y, options = problem(ties, TALL)
    extras = {"strata": options["family"].strata, "offset": options["offset"]}
    rival = sm.PHReg(y[:, 0], X, y[:, 1], ties=ties, **extras).fit(tol=1e-13)
    fit = bl.lasso(X, y, 0.0, family=options["family"], offset=options["offset"])
    assert_allclose(fit.coef, rival.params, atol=tol(1e-8, 1e-6))
    assert fit.intercept == 0


@very_slow
def test_two_classes_share_the_logistic_fit_equally():
    X, y = regression(TALL, family="binomial")
    both, one = bl.lasso(X, y, 2.0, family="multinomial"), bl.lasso(X, y, 2.0, family="binomial")
    assert_allclose(both.coef, np.outer([-0.5, 0.5], one.coef), atol=tol(1e-10, 1e-6))


@pytest.mark.slow
def test_classes_match_scikit_learn():
    X, y, _ = problem("multinomial3", TALL)
    with warnings.catch_warnings(action="ignore"):
        settings = {"C": 1 / 3, "l1_ratio": 1, "solver": "saga", "tol": 1e-12, "max_iter": 10**5}
        rival = LogisticRegression(**settings).fit(X, y)
    fit = bl.lasso(X, y, 3.0, family="multinomial")
    assert_allclose(fit.coef, rival.coef_, atol=1e-6)
    assert_allclose(
        bl.lasso(X, y, 3.0, family="multinomial", init=-fit.coef).coef, fit.coef, atol=1e-6
    )
    relaxed = bl.relaxed_lasso(X, y, 9.0, family="multinomial").coef
    assert_allclose(np.any(relaxed, 0), np.any(bl.lasso(X, y, 9.0, family="multinomial").coef, 0))


@pytest.mark.slow
@pytest.mark.float64
@given(st.integers(0, 1000), st.sampled_from(["efron", "breslow", "multinomial3"]))
def test_a_coupled_loss_has_the_derivatives_of_its_plain_form(seed, kind):
    X, y, options = problem(kind, FEW, seed)
    eta, weights = 3 * options["offset"][::-1], options["sample_weight"]
    outcome, family = options["family"].read(y, len(y), None, "y")
    change = np.random.default_rng(seed).normal(size=eta.shape)
    plain = jax.value_and_grad(lambda eta: plain_loss(y, eta, **options))
    (value, slope), (_, bend) = jax.jvp(plain, (eta,), (change,))
    with in_numpy():
        loss, flat = family.bind(outcome, weights, options["offset"]), eta.T.ravel()
        hessian, change = loss.hessian(flat), change.T.ravel()
        assert loss.value(flat) > 0
        assert_allclose(loss.value(flat) - loss.value(0 * flat), value - plain(0 * eta)[0])
        assert_allclose(loss.residual(np.stack([0 * flat, flat]))[1], -slope.T.ravel(), atol=1e-11)
        assert_allclose(hessian.times(change), bend.T.ravel(), atol=1e-11)
        assert_allclose(np.sum(hessian.root(change[:, None]) ** 2), change @ bend.T.ravel())
        if family.num_classes is None:
            gram = np.array([hessian.times(column) for column in X.T]) @ X
            assert_allclose(hessian.gram(as_design(X), 0), gram, atol=1e-10)


def test_survival_is_the_breslow_estimate_in_each_stratum():
    X, y, options = problem("efron", TALL)
    y[:, 0] += np.linspace(0, 0.5, 60)
    weights, offset, strata = options["sample_weight"], options["offset"], np.tile(["a", "b"], 30)
    path = bl.lasso_path(X, y, [9.0, 2.0], **options | {"family": families.Cox(strata=strata)})
    times, risk = np.r_[0, y[5, 0], 4.2, 1e4], np.exp(path.at(1).predict(X, offset))
    at_risk = (strata == strata[:, None]) & (y[:, 0] >= y[:, :1])
    jumps = weights * y[:, 1] / np.maximum(at_risk @ (weights * risk), 1e-300)
    hazard = (strata[:, None] == strata) * jumps @ (y[:, :1] <= times)
    curves = path.at(1).survival(X, times, strata, offset)
    assert_allclose(curves, np.exp(-risk[:, None] * hazard), atol=1e-10)
    assert_allclose(path.survival(X, times, strata, offset)[1], curves)
    with pytest.raises(ValueError, match="stratum 'c'"):
        path.survival(X[:1], times, ["c"], 0)
    with pytest.raises(ValueError, match="made with strata"):
        path.survival(X, times, offset=0)


def test_cox_is_cross_validated_by_the_partial_likelihood():
    X, y, options = problem("efron", TALL)
    ids, weights = np.arange(60) // 20, options["sample_weight"]
    cv = bl.cross_validate(X, y, [1e4, 3.0], ids, **options)
    kept = weights * (ids != 1)
    fit = bl.lasso(X, y, 3 * kept.sum() / weights.sum(), **options | {"sample_weight": kept})

    def held_out(eta):
        with jax.enable_x64(True):
            without = plain_loss(y, eta, **options | {"sample_weight": kept})
            return float(2 * (plain_loss(y, eta, **options) - without) / (weights - kept).sum())

    gain = held_out(X @ np.asarray(fit.coef)) - held_out(np.zeros(60))
    assert_allclose(cv.fold_loss[1, 1] - cv.fold_loss[1, 0], gain, tol(1e-9, 1e-4))


@pytest.mark.parametrize("kind", ["poisson", "multinomial3"])
def test_held_out_losses_are_deviances(kind):
    X, y, options = problem(kind, TALL)
    family, offset, held = options["family"], options["offset"], np.arange(60) % 3 == 0
    train = {"family": family, "offset": offset[~held]}
    eta = np.asarray(bl.lasso(X[~held], y[~held], 2.0, **train).predict(X[held], offset[held]))
    expected = mean_poisson_deviance(y[held], np.exp(eta)) if kind == "poisson" else None
    expected = expected or 2 * log_loss(y[held], np.exp(eta) / np.exp(eta).sum(1, keepdims=True))
    cv = bl.cross_validate(X, y, [3.0], np.arange(60) % 3, family=family, offset=offset)
    assert_allclose(cv.fold_loss[0, 0], expected, tol(1e-9, 1e-5))
    test = X[held], y[held]
    loss = bl.holdout_loss(X[~held], y[~held], 2.0, *test, offset_test=offset[held], **train)
    assert_allclose(loss, expected, tol(1e-9, 1e-5))


def test_a_gaussian_offset_comes_off_the_outcome_and_is_matched_by_label():
    X, y = regression(TALL)
    frame, offset = pd.DataFrame(X, index=np.arange(60) + 5), 1e6 * X[:, 0] ** 2
    shuffled = pd.Series(offset, frame.index)[::-1]
    fit, plain = bl.lasso(frame, y + offset, 4.0, offset=shuffled), bl.lasso(X, y, 4.0)
    assert_allclose(fit.coef, plain.coef, atol=1e-6)
    assert_allclose(fit.predict(frame, shuffled), plain.predict(X) + offset, 1e-9)
    for stored in (fit, jax.tree.map(lambda x: x, fit), bl.lasso_path(X, y, offset=1.0).at(3)):
        with pytest.raises(ValueError, match="made with an offset"):
            stored.predict(X)


def test_huge_counts_and_risks_do_not_overflow():
    X, y, options = problem("poisson", TALL)
    fit, large = (bl.lasso(X, size * y, size * 5.0, **options) for size in (1, 1e12))
    assert_allclose(large.coef, fit.coef, atol=tol(1e-10, 1e-6))
    bare = options | {"fit_intercept": False}
    ones = bl.lasso(np.c_[X, np.ones(60)], 1e6 * y, 5e6, penalty_weights=[1] * 12 + [0], **bare)
    assert_allclose(ones.coef[:12], fit.coef, atol=tol(1e-9, 1e-6))
    # A row of no weight, or the first to fail by a wide margin, says nothing.
    far = X.copy()
    far[3] = 1e5 * np.sign(fit.coef)
    assert_allclose(bl.lasso(far, y, 5.0, **options).coef, fit.coef, atol=tol(1e-10, 1e-6))
    X, y, options = problem("efron", TALL)
    fit = bl.lasso(X, y, 2.0, **options)
    X[3], y[3], options["sample_weight"][3] = 1e3 * np.sign(fit.coef), (0, 1), 1
    assert_allclose(bl.lasso(X, y, 2.0, **options).coef, fit.coef, atol=tol(1e-8, 1e-6))


@pytest.mark.parametrize("kind", ["poisson", "efron", "multinomial3"])
def test_a_free_column_that_separates_has_no_optimum(kind):
    X, y, options = problem(kind, TALL)
    X[:, 0] = y[:, 0] < 3 if y.ndim == 2 else y == 0
    with pytest.raises(bl.NumericalError, match="No finite optimum"):
        bl.lasso(X, y, 1.0, penalty_weights=np.r_[0, np.ones(11)], **options)


COUNTS, TIMES = np.arange(60.0) % 4, np.column_stack([np.arange(60), np.arange(60) % 2])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (COUNTS - 1, {"family": "poisson"}, r"whole number, 0 or more.*y\[0\] is -1"),
        (COUNTS / 2, {"family": "poisson"}, r"y\[1\] is 0.5"),
        (0 * COUNTS, {"family": "poisson"}, "only zeros"),
        (COUNTS, {"family": "poisson", "offset": 900 * COUNTS}, "exposure as its log"),
        (COUNTS, {"family": "poisson", "offset": -np.inf}, "exposure of 0"),
        (COUNTS, {"family": "negative_binomial"}, "needs a value for dispersion"),
        (COUNTS, {"family": families.NegativeBinomial(-1.0)}, "dispersion must be positive"),
        (COUNTS + 1, {"family": "multinomial"}, "no row has 0"),
        (COUNTS, {"family": families.Multinomial(5)}, "no rows of one of the classes"),
        (COUNTS, {"family": "multinomial", "positive": True}, "only the differences"),
        (COUNTS, {"family": "multinomial", "offset": COUNTS}, r"shape \(60, 4\)"),
        (COUNTS, {"family": "cox"}, r"shape \(60, 2\)"),
        (TIMES[:, ::-1], {"family": "cox"}, "in the second column"),
        (TIMES * [-1, 1], {"family": "cox"}, "time must be finite, and zero or more"),
        (TIMES * [1, 0], {"family": "cox"}, "no events"),
        (TIMES, {"family": families.Cox("exact")}, "efron"),
        (TIMES, {"family": families.Cox(strata=["a", None] * 30)}, "none missing"),
    ],
)
def test_bad_outcomes_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        bl.lasso(regression(TALL)[0], y, 1.0, **options)


def test_a_class_of_one_row_cannot_be_held_out():
    y = np.r_[2, np.arange(59) % 2]
    with pytest.raises(ValueError, match=r"fold \d leaves no rows of one of the classes"):
        bl.cross_validate(regression(TALL)[0], y, family="multinomial")


@very_slow
@pytest.mark.float32
@pytest.mark.parametrize("kind", ["poisson", "efron", "multinomial4"])
def test_a_traced_batch_is_certified_and_differentiable(kind):
    X, y, options = problem(kind, TALL)
    X[:, 1] += 50
    bad = np.where(np.arange(len(y)) == 5, -1, y.T).T

    def size(lam, y):
        fit = bl.lasso(X, y, lam, **options)
        return (fit.coef**2).sum(), fit

    lams = np.array([4.0, 0.1, 4.0])
    slopes, fits = jax.jit(jax.vmap(jax.grad(size, has_aux=True)))(lams, np.stack([y, y, bad]))
    assert fits.status.tolist() == [0, 0, bl.Status.INVALID_INPUT]
    with jax.enable_x64(True):
        for k, lam in enumerate(lams[:2]):
            ours, best = (
                jax.tree.map(lambda x, k=k: np.asarray(x[k], float), fits[:2]),
                size(lam, y)[1],
            )
            excess = objective(X, y, lam, *ours, **options) - objective(
                X, y, lam, *best[:2], **options
            )
            assert excess <= float(fits.gap[k]) + 1e-10
            expected = float(size(lam * 1.00001, y)[0] - size(lam * 0.99999, y)[0]) / (2e-5 * lam)
            assert float(slopes[k]) == pytest.approx(
                expected, 1e-6 if slopes.itemsize == 8 else 1e-2
            )


@very_slow
@pytest.mark.parametrize("kind", ["poisson", "breslow", "multinomial3"])
def test_tuning_beats_the_grid(kind):
    X, y, options = problem(kind, TALL)
    tuned = bl.tune(X, y, folds=3, num_steps=15, **options)
    assert tuned.loss < bl.cross_validate(X, y, folds=3, **options).loss.min()
