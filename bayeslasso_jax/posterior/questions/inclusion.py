"""Which columns stand out, under a sparse prior: each alone, and in sets."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.target import prepare
from bayeslasso_jax.posterior.questions.credible_sets import credible_sets
from bayeslasso_jax.posterior.questions.draws import interval_ends

if TYPE_CHECKING:
    from bayeslasso_jax.posterior.result import Posterior


def probabilities(posterior: "Posterior") -> Any:
    """For one posterior or a batch, traced or not."""
    library: Any = jnp if is_traced(posterior.coef) else np
    chains, p = posterior.chains, posterior.coef.shape[-1]
    if "inclusion" in posterior.latent:
        means = library.asarray(posterior.latent["inclusion"]).mean(-2)
    else:
        means = library.asarray(chains.sampler.averages(chains.states)["inclusion"])
    forced = np.isin(np.arange(p), posterior.prior.unshrunk)
    inclusion = library.where(forced, 1, library.minimum(means.mean(-2)[..., :p], 1))
    return library.where(library.asarray(posterior.status)[..., None] == 0, inclusion, np.nan)


def sets(posterior: "Posterior", prob: float, min_correlation: float) -> list[np.ndarray]:
    interval_ends(prob)
    checks.require("min_correlation", min_correlation, lambda r: 0 <= r <= 1, "from 0 to 1")
    with precision.direct_call():
        request = precision.in_working_precision(posterior.model.request)
        columns = precision.on_host(prepare(request)[0].Z)
    included = np.asarray(posterior.latent["included"]).reshape(-1, columns.shape[1])
    return credible_sets(included, columns, prob, min_correlation)
