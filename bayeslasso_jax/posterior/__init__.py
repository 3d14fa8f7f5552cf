"""The full posterior: the Gibbs sampler, the NumPyro model, and what can be asked of the draws."""

from bayeslasso_jax.posterior.kernel import Gibbs
from bayeslasso_jax.posterior.numpyro_model import model
from bayeslasso_jax.posterior.result import Posterior
from bayeslasso_jax.posterior.sampling import sample

__all__ = ["Gibbs", "Posterior", "model", "sample"]
