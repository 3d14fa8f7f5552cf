"""What a new row will be."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayeslasso_jax.frames.encoding import Rows
from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.inputs.data import as_matrix, as_offset, require_offset_if
from bayeslasso_jax.posterior.questions import new_levels
from bayeslasso_jax.posterior.questions.draws import Draws, interval_ends
from bayeslasso_jax.posterior.questions.on_host import host_matrix

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


class Prediction(NamedTuple):
    """One entry per row.

    Attributes:
        mean: the posterior mean of the outcome; for a binomial one, the probability of a 1; for
            Cox's model, the risk relative to the average fitted row.
        mean_lower, mean_upper: an interval for that mean.
        lower, upper: an interval for a new observation, noise included. For a binomial outcome they
            too bound the probability, and for Cox's model the risk.
    """

    mean: np.ndarray
    mean_lower: np.ndarray
    mean_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def for_new_rows(posterior: "Posterior", X: Any, offset: Any) -> Draws:
    """The draws with the caller's rows in place of those that were fitted, if there are any."""
    index, names, encoding = labels.row_index(X), posterior.names, posterior.encoding
    if X is None:
        draws = posterior.fitted_draws("Predicting without X")
    else:
        require_offset_if(posterior.has_offset, offset)
        if encoding is None:
            read = Rows(labels.select_columns("X", X, names), {})
        else:
            read = encoding.read(X, lambda k: k in posterior.new_level_effects)
        draws = _on_matrix(posterior.host_draws(), read.matrix, names)
        if read.unseen:
            draws = new_levels.extend(draws, posterior, read.unseen)
    if offset is None:
        return draws
    return draws.replace(offset=np.asarray(as_offset(offset, draws.X.shape[0], index), np.float64))


def _on_matrix(draws: Draws, X: Any, names: labels.Names | None) -> Draws:
    rows = as_matrix(X, "X", draws.X.shape[1])
    blurring.in_prediction("X", rows, draws.coef.mean(0), names)
    rows = host_matrix(rows)
    if isinstance(rows, np.ndarray):
        checks.require_finite_columns(rows, names)
    rows = rows - draws.x_shift if draws.x_shift.any() else rows
    return draws.replace(X=rows, offset=np.zeros(rows.shape[0]))


def predict(draws: Draws, prob: float) -> Prediction:
    ends, table = interval_ends(prob), np.empty((5, draws.X.shape[0]))
    for rows, eta in draws.linear_predictors():
        mean = draws.mean(eta)
        table[0, rows], table[1:3, rows] = mean.mean(1), np.quantile(mean, ends, axis=1)
        table[3:, rows] = draws.interval(eta, ends)
    if draws.coef_for_means is not None:
        table[0] = draws.posterior_means()
    return Prediction(*(table + draws.y_shift))
