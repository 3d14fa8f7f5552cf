"""scikit-learn estimators. They compute in float64 and leave JAX's precision setting alone."""

from bayeslasso_jax.estimators.bayesian import BayesianLasso, BayesianLassoClassifier
from bayeslasso_jax.estimators.cross_validated import LassoCV
from bayeslasso_jax.estimators.penalised import Lasso, LassoClassifier

__all__ = ["BayesianLasso", "BayesianLassoClassifier", "Lasso", "LassoCV", "LassoClassifier"]
