"""What a new row will be."""

from typing import NamedTuple

import numpy as np

from bayeslasso_jax.posterior.questions.draws import Draws, interval_ends


class Prediction(NamedTuple):
    """One entry per row.

    Attributes:
        mean: the posterior mean of the outcome; for a binomial one, the probability of a 1.
        mean_lower, mean_upper: an interval for that mean.
        lower, upper: an interval for a new observation, noise included. For a binomial outcome they
            too bound the probability.
    """

    mean: np.ndarray
    mean_lower: np.ndarray
    mean_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def predict(draws: Draws, X: np.ndarray, prob: float) -> Prediction:
    """X is shifted like ``draws.X``."""
    ends, table = interval_ends(prob), np.empty((5, len(X)))
    for rows, eta in draws.linear_predictors(X):
        mean = draws.mean(eta)
        table[0, rows], table[1:3, rows] = mean.mean(1), np.quantile(mean, ends, axis=1)
        table[3:, rows] = draws.ask(draws.family.predictive_interval, eta, draws.sigma, ends)
    return Prediction(*(table + draws.y_shift))
