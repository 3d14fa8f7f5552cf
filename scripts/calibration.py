"""Simulation-based calibration (Talts et al. 2018) of every prior and sampler, batched by vmap.

Parameters are drawn from the prior and data from the model. If the sampler is right, the rank of
each true value among its posterior draws is uniform. Exits with 1 if any is not.
"""

import argparse
import itertools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from common import header, row, synthetic
from numpyro.handlers import seed, trace
from scipy.stats import chisquare

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.priors.sparse import SparsePrior

SAMPLERS = ("gram", "kernel", "coordinate", "nuts")
PRIORS = (priors.Laplace, priors.Gaussian, priors.ElasticNet, priors.Horseshoe)
PRIORS += (priors.LaplacePlusSparse, priors.SpikeAndSlab)
DRAWS, BINS = 39, 10


def ranks(key: jax.Array, X: Any, model: dict[str, Any], sampler: str) -> tuple[jax.Array, Any]:
    """Of the scale, two coefficients, the size of all of them, and the log-likelihood."""
    data_key, sampler_key, tie_key = jax.random.split(key, 3)
    truth = {
        k: v["value"] for k, v in trace(seed(bl.model, data_key)).get_trace(X, **model).items()
    }
    how = (
        {"method": "nuts", "thin": 5, "num_warmup": 200}
        if sampler == "nuts"
        else {"strategy": sampler, "thin": 25}
    )
    posterior = bl.sample(
        sampler_key, X, truth["y"], **model, **how, num_chains=1, num_samples=DRAWS
    )

    def watched(coef: jax.Array, sigma: jax.Array, scale: jax.Array) -> jax.Array:
        gaussian = model["family"] == "gaussian"
        law = dist.Normal(X @ coef, sigma) if gaussian else dist.Bernoulli(logits=X @ coef)
        fit = law.log_prob(truth["y"]).sum()
        return jnp.array([scale, coef[0], coef[-1], jnp.abs(coef).sum(), fit])

    drawn = jax.vmap(watched)(posterior.coef[0], posterior.sigma[0], posterior.scale[0])
    real = watched(truth["coef"], truth["sigma"], truth["scale"])
    # Ties, as between coefficients that are exactly zero, are broken at random.
    share = jax.random.uniform(tie_key, real.shape)
    ties = jnp.floor(share * (jnp.sum(drawn == real, 0) + 1)).astype(int)
    return jnp.sum(drawn < real, 0) + ties, posterior.status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument(
        "--only", nargs="+", default=[], help="words such as Horseshoe, or binomial"
    )
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    cases = list(itertools.product(("gaussian", "binomial"), PRIORS, SAMPLERS))
    least, count = 1.0, 0

    header("family", "prior", "sampler", "data sets", "least p-value of five")
    for index, (family, make, sampler) in enumerate(cases):
        # Without a factorisation, the spike and slab has one Gibbs sampler whatever the strategy.
        if make is priors.SpikeAndSlab and sampler in ("nuts", "coordinate"):
            continue
        if not set(args.only) <= {family, make.__name__, sampler}:
            continue
        count += 1
        X, _ = synthetic(*((10, 16) if sampler == "kernel" else (16, 6)))
        model = {"family": family, "fit_intercept": False}
        # Several effects, which a batch of ranks would otherwise seldom see.
        extra = {"expected_effects": 3.0} if issubclass(make, SparsePrior) else {}
        if make is priors.LaplacePlusSparse:
            extra["slab_scale"] = dist.LogNormal(0.5, 0.3)
        model["prior"] = make(dist.LogNormal(-1.0, 0.5), noise_scaled=index % 3 == 0, **extra)
        model["sigma2"] = dist.InverseGamma(3.0, 2.0) if family == "gaussian" else None
        keys = jax.random.split(jax.random.key(index), args.replicates)
        # In a batch, every NUTS tree would be as deep as the deepest.
        chunk = {"chunk_size": 1} if sampler == "nuts" else {}
        found, status = bl.batched(lambda key, c=(X, model, sampler): ranks(key, *c), **chunk)(keys)
        # Leaving out data sets of one class selects on the data alone, so ranks stay uniform.
        found = found[status != bl.Status.INVALID_INPUT]
        counts = [np.bincount(column * BINS // (DRAWS + 1), minlength=BINS) for column in found.T]
        p_value = float(chisquare(counts, axis=1).pvalue.min())
        row(family, make.__name__, sampler, len(found), p_value)
        least = min(least, p_value)
    overall = min(least * 5 * count, 1)
    print(f"\nLeast p-value {least:.2g}; with Bonferroni's correction {overall:.2g}.")
    sys.exit(overall < 0.01)


if __name__ == "__main__":
    main()
