import pickle

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline

from bayeslasso_jax import priors
from bayeslasso_jax.estimators import BayesianLasso, BayesianLassoClassifier

NAMES = ["dose", "$x$", "a b", "d", "e"]


def test_a_gaussian_prior_gives_the_closed_form(data):
    X, y = data
    model = BayesianLasso(priors.Gaussian(0.25), sigma2=2.0, random_state=0).fit(X, y)
    design = np.column_stack([X, np.ones(60)])
    covariance = np.linalg.inv(design.T @ design / 2 + np.diag([16] * 5 + [0]))
    mean = covariance @ design.T @ y / 2
    variance = np.sum(design @ covariance * design, 1)
    error = 4 * np.sqrt(variance.max() / 4000)
    assert_allclose(model.predict(X), design @ mean, atol=error)
    exact = stats.norm(design @ mean, np.sqrt(variance + 2)).interval(0.8)
    assert_allclose(model.predict_interval(X, 0.8).T, exact, atol=error)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_reach_the_summary_and_arviz(data, frame):
    X = frame(dict(zip(NAMES, data[0].T, strict=True)))
    model = BayesianLasso(random_state=0).fit(X, data[1])
    assert list(model.summary_.names[:5]) == NAMES
    assert model.posterior_.to_arviz().posterior.feature.values.tolist() == NAMES
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict_interval(X[NAMES[::-1]])


def test_a_pickle_keeps_every_digit_and_can_be_resumed(data):
    model = BayesianLasso(random_state=0).fit(*data)
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_interval(data[0]), model.predict_interval(data[0]))
    longer = clone(model).set_params(num_samples=1010).fit(*data)
    assert_array_equal(restored.posterior_.resume(10).coef, longer.posterior_.coef, strict=True)


def test_a_prior_built_in_float32_is_widened(data):
    law = priors.park_casella(1.0, 1.78).scale
    prior = priors.Laplace(law, noise_scaled=True, weights=[1, 1, 1, 1, np.inf])
    assert prior.scale.base_dist.rate.dtype == np.float32
    model = BayesianLasso(prior, sigma2=dist.InverseGamma(1.0, 1.0), random_state=0)
    fitted = clone(model).fit(*data)
    assert fitted.posterior_.scale.dtype == fitted.posterior_.prior.weights.dtype == np.float64
    assert fitted.coef_[4] == 0
    assert_allclose(fitted.coef_[:2], [1, -2], atol=0.3)


def test_short_chains_warn(data):
    with pytest.warns(ConvergenceWarning, match="NOT mixed"):
        BayesianLasso(num_samples=10, random_state=0).fit(*data)


def test_classifier_averages_probabilities_over_the_draws(data, labels):
    X = data[0]
    model = BayesianLassoClassifier(random_state=0).fit(X, labels)
    draws = expit(model.posterior_.coef @ X.T + model.posterior_.intercept[..., None])
    assert_allclose(model.predict_proba(X)[:, 1], draws.mean((0, 1)))
    assert_allclose(model.predict_interval(X, 0.5).T, np.quantile(draws, [0.25, 0.75], (0, 1)))
    assert np.mean(model.predict(X) == labels) > 0.7
    assert np.isfinite(model.decision_function(1e6 * X)).all()


def test_select_from_model_keeps_the_real_effects(data):
    X = np.random.default_rng(0).normal(size=data[0].shape)
    y = 3 * X[:, 1] - 2 * X[:, 3] + np.random.default_rng(1).normal(size=60)
    pipeline = make_pipeline(BayesianLasso(random_state=0))
    assert SelectFromModel(pipeline[0]).fit(X, y).get_support(indices=True).tolist() == [1, 3]
    assert pipeline.steps[0][0] == "bayesianlasso" and repr(pipeline[0]).startswith(
        "BayesianLasso("
    )
