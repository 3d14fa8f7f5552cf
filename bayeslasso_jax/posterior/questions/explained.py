"""The Bayesian R² of Gelman, Goodrich, Gabry and Vehtari (2019)."""

import numpy as np

from bayeslasso_jax.posterior.questions.draws import Draws


def r2(draws: Draws) -> np.ndarray:
    """For each draw, the variance of the rows' means over that plus their mean variance."""
    if not draws.family.has_independent_rows:
        raise ValueError("Cox's model gives the times no mean or variance, so it has no R²")
    n, (first, second, noise) = draws.weights.sum(), np.zeros((3, len(draws.intercept)))
    centre = draws.mean(draws.coef @ draws.X.mean(0) + draws.intercept + draws.offset.mean())
    for rows, eta in draws.linear_predictors():
        deviations, weights = draws.mean(eta) - centre, draws.weights[rows]
        first += weights @ deviations
        second += weights @ deviations**2
        variance = np.broadcast_to(draws.ask(draws.family.variance, eta, draws.sigma), eta.shape)
        noise += weights[weights > 0] @ variance[weights > 0]
    explained = np.maximum(second - first**2 / n, 0) / max(n - 1, 1)
    return (explained / (explained + noise / n)).reshape(draws.num_chains, -1)
