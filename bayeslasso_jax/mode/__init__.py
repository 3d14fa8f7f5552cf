"""The posterior mode: exact solutions, paths, cross-validation and their derivatives."""

from bayeslasso_jax.mode.cross_validation import CrossValidation, cross_validate
from bayeslasso_jax.mode.estimates import lam_max, lasso, lasso_path, relaxed_lasso, ridge
from bayeslasso_jax.mode.results import Path, Solution

__all__ = [
    "CrossValidation",
    "Path",
    "Solution",
    "cross_validate",
    "lam_max",
    "lasso",
    "lasso_path",
    "relaxed_lasso",
    "ridge",
]
