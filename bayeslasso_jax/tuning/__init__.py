"""Hyperparameters by gradient, through the mode and through the posterior."""

from bayeslasso_jax.tuning.covariance import expectation
from bayeslasso_jax.tuning.criteria import alo_loss, cv_loss, holdout_loss
from bayeslasso_jax.tuning.descent import History, Tuned, tune
from bayeslasso_jax.tuning.marginal import EmpiricalBayes, empirical_bayes

__all__ = [
    "EmpiricalBayes",
    "History",
    "Tuned",
    "alo_loss",
    "cv_loss",
    "empirical_bayes",
    "expectation",
    "holdout_loss",
    "tune",
]
