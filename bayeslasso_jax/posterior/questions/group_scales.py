"""The scale of each group of a prior, in the caller's units."""

from typing import Any

import numpy as np

from bayeslasso_jax.priors import Prior


def group_scales(
    prior: Prior, scale: np.ndarray, sigma: np.ndarray, latent: dict[str, Any]
) -> dict[Any, np.ndarray]:
    """``prior`` has its defaults filled in. A group with no shrunk column has no scale."""
    if prior.groups is None:
        raise ValueError(
            "This prior has no groups. Sample with, say, priors.Laplace(groups=labels)."
        )
    weights, index = np.asarray(prior.weights, np.float64), np.asarray(prior.group_index)
    shrunk, count = (weights > 0) & (weights < np.inf), len(prior.groups.labels)
    sizes = np.bincount(index[shrunk], minlength=count)
    logs = np.bincount(index[shrunk], np.log(weights[shrunk]), count)
    common, factors = (
        scale * sigma**prior.noise_scaled,
        np.asarray(latent["group_factors"], np.float64),
    )
    return {
        label: common * factors[..., g] * np.exp(-logs[g] / sizes[g])
        for g, label in enumerate(prior.groups.labels)
        if sizes[g]
    }
