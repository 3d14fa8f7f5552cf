"""The full posterior: the Gibbs sampler, the NumPyro model, and what can be asked of the draws."""

from bayeslasso_jax.posterior.density.numpyro_model import model
from bayeslasso_jax.posterior.entry import sample
from bayeslasso_jax.posterior.result import Posterior
from bayeslasso_jax.posterior.sampling.kernel import Gibbs

__all__ = ["Gibbs", "Posterior", "model", "sample"]
