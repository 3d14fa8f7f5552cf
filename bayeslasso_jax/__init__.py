"""The lasso as a posterior mode, the full posterior, derivatives of both, and exit times."""

from bayeslasso_jax import conventions, designs, families, penalties, priors
from bayeslasso_jax.batch import batched
from bayeslasso_jax.brownian import BrownianExit, Wiener, first_passage, polya_gamma, simulate_exit
from bayeslasso_jax.loading import load
from bayeslasso_jax.mode import cross_validate, lam_max, lasso, lasso_path, relaxed_lasso, ridge
from bayeslasso_jax.numerics.status import NotMixedWarning, NumericalError, Status
from bayeslasso_jax.posterior import Gibbs, Posterior, model, sample
from bayeslasso_jax.posterior.marginals import marginals
from bayeslasso_jax.posterior.normal_means import LaplacePosterior, ridge_shrink, soft_threshold
from bayeslasso_jax.tuning import (
    alo_loss,
    cv_loss,
    empirical_bayes,
    expectation,
    holdout_loss,
    tune,
)

__all__ = [
    "BrownianExit",
    "Gibbs",
    "LaplacePosterior",
    "NotMixedWarning",
    "NumericalError",
    "Posterior",
    "Status",
    "Wiener",
    "alo_loss",
    "batched",
    "conventions",
    "cross_validate",
    "cv_loss",
    "designs",
    "empirical_bayes",
    "expectation",
    "families",
    "first_passage",
    "holdout_loss",
    "lam_max",
    "lasso",
    "lasso_path",
    "load",
    "marginals",
    "model",
    "penalties",
    "polya_gamma",
    "priors",
    "relaxed_lasso",
    "ridge",
    "ridge_shrink",
    "sample",
    "simulate_exit",
    "soft_threshold",
    "tune",
]
