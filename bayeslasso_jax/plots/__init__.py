"""Plots of results. Each draws on ``ax``, or on a new figure, and returns the axes."""

from bayeslasso_jax.plots.exits import exit_times, sample_paths
from bayeslasso_jax.plots.inclusions import calibration, inclusion
from bayeslasso_jax.plots.penalties import coefficient_path, cv_curve, shrinkage, tuning_history
from bayeslasso_jax.plots.posteriors import intervals, traces
from bayeslasso_jax.plots.responses import quantile_probability

__all__ = [
    "calibration",
    "coefficient_path",
    "cv_curve",
    "exit_times",
    "inclusion",
    "intervals",
    "quantile_probability",
    "sample_paths",
    "shrinkage",
    "traces",
    "tuning_history",
]
