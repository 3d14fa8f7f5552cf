"""Priors on the coefficients, for the Gibbs sampler, NUTS and the NumPyro model."""

from bayeslasso_jax.priors.base import Prior
from bayeslasso_jax.priors.elastic_net import ElasticNet
from bayeslasso_jax.priors.gaussian import Gaussian
from bayeslasso_jax.priors.horseshoe import Horseshoe
from bayeslasso_jax.priors.laplace import Laplace, park_casella

__all__ = ["ElasticNet", "Gaussian", "Horseshoe", "Laplace", "Prior", "park_casella"]
