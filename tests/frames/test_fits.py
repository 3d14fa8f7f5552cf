import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso
from sklearn.model_selection import cross_val_score

import bayeslasso_jax as bl
from bayeslasso_jax import estimators, penalties, priors
from tests.frames.clinic import by_hand, clinic

KEY = jax.random.key(0)
X, Y = clinic()
NEW = clinic(8, 1)[0]


def test_the_mode_is_scikit_learns_on_indicators():
    fit, rival = bl.lasso(X, Y, 3.0), Lasso(3 / 60, tol=1e-14).fit(by_hand(X), Y)
    assert fit.names == tuple(by_hand(X))
    assert_allclose(fit.predict(NEW.iloc[:, ::-1].assign(id=1)), rival.predict(by_hand(NEW)))
    with pytest.raises(ValueError, match="'site' has 'east', which no fitted row had"):
        fit.predict(NEW.assign(site="east"))


def test_options_by_name_reach_every_level():
    groups, weights = {"sex": "b", "site": "a", "age": "b"}, {"site": 2.0}
    found = bl.lasso(X, Y, 3.0, penalty=penalties.GroupLasso(groups), penalty_weights=weights)
    bare = {"penalty": penalties.GroupLasso(list("baaab")), "penalty_weights": [1, 2, 2, 2, 1]}
    assert_allclose(found.coef, bl.lasso(by_hand(X), Y, 3.0, **bare).coef)
    free = bl.lasso(by_hand(X).to_numpy(), Y, 1e6, unshrunk=[4]).coef
    assert np.flatnonzero(free).tolist() == [4]


def test_paths_and_losses_take_frames():
    cv = bl.cross_validate(X, Y)
    assert_allclose(cv.loss, bl.cross_validate(by_hand(X), Y).loss)
    best = cv.path.at(cv.index_min)
    assert best.lam == cv.lam_min
    errors = best.predict(NEW) - np.arange(8)
    loss = bl.holdout_loss(X, Y, cv.lam_min, NEW, np.arange(8))
    assert_allclose(loss, np.mean(errors**2))


@pytest.mark.very_slow
def test_a_weight_by_name_has_a_derivative():
    def loss(frame, weights):
        return bl.cv_loss(frame, Y, 3.0, folds=2, penalty_weights=weights)

    found = jax.grad(lambda w: loss(X, {"site": w}))(1.0)
    assert_allclose(found, (loss(X, {"site": 1.0001}) - loss(X, {"site": 0.9999})) / 2e-4, 1e-3)


@pytest.fixture(scope="module")
def rare_levels():
    """Forty levels of twenty rows and forty of one, beside a large effect of a number."""
    rng = np.random.default_rng(0)
    level = np.r_[np.repeat(np.arange(40), 20), 40:80]
    frame = pd.DataFrame({"x": rng.normal(size=840), "g": pd.Categorical(level)})
    noise = 0.5 * rng.normal(size=80)[level] + rng.normal(size=840)
    return frame, noise, bl.sample(KEY, frame, 5 * frame["x"] + noise)


def test_a_rare_level_is_shrunk_as_a_random_intercept_is(rare_levels):
    _, noise, posterior = rare_levels
    kept = np.polyfit(noise[800:], posterior.coef.mean((0, 1))[41:], 1)[0]
    assert 0.12 < kept < 0.3 and posterior.summary().mixed


def test_a_new_level_is_as_uncertain_as_the_levels_vary(rare_levels):
    frame, _, posterior = rare_levels
    found = posterior.predict(pd.DataFrame({"x": 0.0, "g": [99, 3, 98]}), 0.8)
    levels = np.asarray(posterior.coef[..., 1:] + posterior.intercept[..., None])
    assert_allclose(found.mean[0], levels.mean(), atol=0.05)
    ends = [found.mean_lower[0], found.mean_upper[0]]
    assert_allclose(ends, np.quantile(levels, [0.1, 0.9]), atol=0.08)
    assert found.upper[0] - found.lower[0] > found.upper[1] - found.lower[1]
    assert_allclose(found.mean[1], posterior.predict(frame[60:61].assign(x=0.0)).mean)


def test_an_unshrunk_category_has_no_prior_for_a_new_level():
    posterior = bl.sample(KEY, X, Y, priors.Laplace(weights={"site": 0}))
    assert posterior.prior.unshrunk == (1, 2)
    male, female, other = posterior.predict(
        NEW[:3].assign(age=60, site="west", sex=list("mfx"))
    ).mean
    assert_allclose(other, (male + female) / 2)
    with pytest.raises(ValueError, match="'site' has 'east'"):
        posterior.predict(NEW.assign(site="east"))


def test_missing_cells_are_refused_unless_they_are_to_be_filled():
    gappy = by_hand(X).assign(age=X["age"].mask(np.arange(60) < 5))
    for call in (lambda: bl.lasso(gappy, Y, 1.0), lambda: bl.sample(KEY, gappy, Y)):
        with pytest.raises(ValueError, match=r"'age' holds nan.*fill_missing=True"):
            call()
    filled = np.c_[gappy.fillna(gappy.mean()), gappy["age"].isna()]
    expected = Lasso(1 / 60, tol=1e-14, max_iter=10**6).fit(filled, Y).predict(filled)
    for given in (gappy, gappy.to_numpy()):
        assert_allclose(bl.lasso(given, Y, 1.0, fill_missing=True).predict(given), expected)


def test_the_estimators_agree_with_the_functions():
    gappy, y = clinic(gaps=True)
    options = {"fill_missing": True, "unshrunk": ["age"]}
    model = pickle.loads(pickle.dumps(estimators.Lasso(0.05, **options).fit(gappy, y)))
    fit = bl.lasso(gappy, y, 3.0, **options)
    assert_allclose(model.predict(gappy.iloc[:, ::-1]), fit.predict(gappy))
    assert model.feature_names_in_.tolist() == list(gappy) and model.encoding_.names == fit.names
    assert cross_val_score(estimators.LassoCV(**options), gappy, y, cv=2).min() > 0.5
    labels = np.where(y > y.median(), "ill", "well")
    assert estimators.LassoClassifier(**options).fit(gappy, labels).score(gappy, labels) > 0.8


def test_the_bayesian_estimator_predicts_a_new_level():
    model, new = estimators.BayesianLasso(random_state=0).fit(X, Y), NEW.assign(site="east")
    assert_array_equal(model.predict(new), model.posterior_.predict(new).mean)
    assert np.all(np.diff(model.predict_interval(new)) > np.diff(model.predict_interval(NEW)))


@pytest.mark.very_slow
def test_tuning_takes_frames():
    tuned = bl.tune(X, Y, groups={"age": 0, "site": 1, "sex": 0}, num_steps=3, guard=False)
    assert np.ptp(tuned.penalty_weights[1:4]) == 0 and len(tuned.solution.predict(NEW)) == 8
    fitted = bl.empirical_bayes(KEY, X, Y, num_steps=20)
    assert fitted.scales.shape == (2,) and np.ptp(fitted.prior.weights[1:4]) < 1e-12
    mean = bl.expectation(KEY, lambda coef: coef[3] - coef[1], X, Y, fitted.prior)
    assert abs(mean - 2) < 0.5


@pytest.mark.very_slow
def test_the_mean_count_of_a_new_level_is_among_those_of_the_fitted_ones():
    counts = np.random.default_rng(0).poisson(X["site"].map({"north": 1, "South": 3, "west": 9}))
    posterior = bl.sample(KEY, X, counts, family="poisson")
    found = posterior.predict(X[:3].assign(age=60, sex="f", site=["north", "east", "west"]))
    assert found.mean[0] < found.mean[1] < found.mean[2] < found.mean_upper[1]
