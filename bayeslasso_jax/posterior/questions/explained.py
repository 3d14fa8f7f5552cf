"""The Bayesian R² of Gelman, Goodrich, Gabry and Vehtari (2019)."""

import numpy as np

from bayeslasso_jax.posterior.questions.draws import Draws


def r2(draws: Draws) -> np.ndarray:
    """For each draw, the variance of the rows' means over that plus their mean variance."""
    n, (first, second, noise) = len(draws.y), np.zeros((3, len(draws.intercept)))
    centre = draws.mean(draws.coef @ draws.X.mean(0) + draws.intercept)
    for _, eta in draws.linear_predictors(draws.X):
        deviations = draws.mean(eta) - centre
        first += deviations.sum(0)
        second += np.sum(deviations**2, 0)
        noise += np.broadcast_to(draws.ask(draws.family.variance, eta, draws.sigma), eta.shape).sum(
            0
        )
    explained = np.maximum(second - first**2 / n, 0) / max(n - 1, 1)
    return (explained / (explained + noise / n)).reshape(draws.num_chains, -1)
