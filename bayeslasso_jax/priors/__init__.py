"""Priors on the coefficients, for the Gibbs sampler, NUTS and the NumPyro model."""

from bayeslasso_jax.priors.base import Prior
from bayeslasso_jax.priors.elastic_net import ElasticNet
from bayeslasso_jax.priors.gaussian import Gaussian
from bayeslasso_jax.priors.horseshoe import Horseshoe
from bayeslasso_jax.priors.laplace import Laplace, park_casella
from bayeslasso_jax.priors.laplace_plus_sparse import LaplacePlusSparse
from bayeslasso_jax.priors.spike_and_slab import SpikeAndSlab

__all__ = [
    "ElasticNet",
    "Gaussian",
    "Horseshoe",
    "Laplace",
    "LaplacePlusSparse",
    "Prior",
    "SpikeAndSlab",
    "park_casella",
]
