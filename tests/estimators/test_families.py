"""The estimators on counts, survival times and several classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import bayeslasso_jax as bl
from bayeslasso_jax.estimators import BayesianLasso, Lasso, LassoClassifier, LassoCV
from tests.mode.likelihoods import problem
from tests.problems import TALL


def test_a_poisson_ridge_is_scikit_learns():
    X, y, options = problem("poisson", TALL)
    weights = options["sample_weight"]
    ours = Lasso(0.3, l1_ratio=0, family="poisson").fit(X, y, weights)
    rival = PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-13).fit(X, y, weights)
    assert_allclose(ours.predict(X), rival.predict(X), 1e-8)
    assert_allclose(ours.score(X, y, weights), rival.score(X, y, weights))


def test_counts_are_cross_validated_by_their_deviance_with_the_offset():
    X, y, options = problem("poisson", TALL)
    offset, (train, test) = options["offset"], next(KFold(3).split(X))
    model = LassoCV(alphas=[0.5, 0.05], cv=3, family="poisson").fit(X, y, offset=offset)
    fold = Lasso(0.05, family="poisson").fit(X[train], y[train], offset=offset[train])
    expected = mean_poisson_deviance(y[test], fold.predict(X[test], offset[test]))
    assert_allclose(model.mse_path_[1, 0], expected)
    with pytest.raises(ValueError, match="made with an offset"):
        model.predict(X)


def test_survival_is_cross_validated_as_the_function_does_it():
    X, y, _ = problem("efron", TALL)
    model = LassoCV(alphas=[0.5, 0.05], cv=3, family="cox").fit(X, y)
    cv = bl.cross_validate(X, y, [30, 3], np.arange(60) // 20, family="cox")
    assert_allclose(model.mse_path_, cv.fold_loss.T, 1e-6)
    assert_allclose(np.log(model.predict(X)), X @ model.coef_)
    assert 0 < model.score(X, y) < 1
    with pytest.raises(ValueError, match="cannot follow the rows"):
        Lasso(family=bl.families.Cox(strata=np.arange(60) % 2)).fit(X, y)


def test_the_classifier_takes_any_number_of_labels():
    X, y, _ = problem("multinomial3", TALL)
    labels = np.array(["a", "b", "c"])[y.astype(int)]
    model, fit = LassoClassifier(0.05).fit(X, labels), bl.lasso(X, y, 3.0, family="multinomial")
    assert_allclose(model.coef_, fit.coef, atol=1e-6)
    assert_allclose(model.decision_function(X), fit.predict(X), atol=1e-6)
    assert_allclose(model.predict_proba(X).sum(1), 1)
    assert model.score(X, labels) == np.mean(np.argmax(fit.predict(X), 1) == y)
    with pytest.raises(ValueError, match="for a classifier"):
        Lasso(family="multinomial").fit(X, y)


@pytest.mark.very_slow
def test_the_bayesian_regressor_averages_the_rate_over_the_draws():
    X, y, options = problem("poisson", TALL)
    X, offset = X[:, :3], options["offset"]
    model = BayesianLasso(family="negative_binomial", random_state=0).fit(X, y, offset)
    eta = model.posterior_.coef @ X.T + model.posterior_.intercept[..., None] + offset
    assert_allclose(model.predict(X, offset), np.exp(eta).mean((0, 1)))
    lower, upper = model.predict_interval(X, 0.9, offset).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.85
