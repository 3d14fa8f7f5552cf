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
from bayeslasso_jax.families import get_family
from bayeslasso_jax.priors.sparse import SparsePrior

SAMPLERS = ("gram", "kernel", "coordinate", "iterative", "nuts")
PRIORS = (priors.Laplace, priors.Gaussian, priors.ElasticNet, priors.Horseshoe)
PRIORS += (priors.LaplacePlusSparse, priors.SpikeAndSlab)
FAMILIES = ("gaussian", "binomial", "poisson", "negative_binomial", "student_t", "cox")
DRAWS, BINS = 39, 10


def simulate(key: jax.Array, X: Any, model: dict[str, Any]) -> dict[str, Any]:
    """With no censoring, the partial likelihood is the probability of the order of the times."""
    is_cox = model["family"] == "cox"
    sites = trace(seed(bl.model, key)).get_trace(
        X, **model | {"family": "poisson"} if is_cox else model
    )
    truth = {name: site["value"] for name, site in sites.items()}
    if is_cox:
        logs = -jax.random.gumbel(jax.random.fold_in(key, 1), (len(X),)) - X @ truth["coef"]
        truth["y"] = jnp.column_stack([jnp.argsort(jnp.argsort(logs)), jnp.ones(len(X))])
    return truth


def ranks(key: jax.Array, X: Any, model: dict[str, Any], sampler: str) -> tuple[jax.Array, Any]:
    """Of the scale, two coefficients, the size of all, the likelihood, and σ or its like."""
    data_key, sampler_key, tie_key = jax.random.split(key, 3)
    truth = simulate(data_key, X, model)
    how = (
        {"method": "nuts", "thin": 5, "num_warmup": 200}
        if sampler == "nuts"
        else {"strategy": sampler, "thin": 25}
    )
    posterior = bl.sample(
        sampler_key, X, truth["y"], **model, **how, num_chains=1, num_samples=DRAWS
    )

    y, family = get_family(model["family"]).read(truth["y"], len(X), None, "y")

    def watched(sites: dict[str, Any]) -> jax.Array:
        coef, own = sites["coef"], {name: sites[name] for name in family.hyperpriors()}
        if family.has_independent_rows:
            fit = family.replace(**own).distribution(X @ coef, sites["sigma"]).log_prob(y).sum()
        else:
            fit = -family.bind(y, jnp.ones(len(X)), None).value(X @ coef)
        noise = next(iter(own.values()), sites["sigma"])
        scale = sites["scale"] * (sites["group_factors"][0] if model["prior"].groups else 1)
        return jnp.array([scale, coef[0], coef[-1], jnp.abs(coef).sum(), fit, noise])

    sites = posterior.latent | {
        name: getattr(posterior, name) for name in ("coef", "sigma", "scale")
    }
    drawn, real = jax.vmap(watched)({name: x[0] for name, x in sites.items()}), watched(truth)
    # Ties, as between coefficients that are exactly zero, are broken at random.
    share = jax.random.uniform(tie_key, real.shape)
    ties = jnp.floor(share * (jnp.sum(drawn == real, 0) + 1)).astype(int)
    return jnp.sum(drawn < real, 0) + ties, posterior.status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        help="choices such as Horseshoe, or poisson,gram for both at once",
    )
    parser.add_argument("--groups", action="store_true", help="give each prior three groups")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    cases = list(itertools.product(FAMILIES, PRIORS, SAMPLERS))
    least, count = 1.0, 0

    header("family", "prior", "sampler", "data sets", "least p-value of six")
    for index, (family, make, sampler) in enumerate(cases):
        # Without a factorisation, the spike and slab has one Gibbs sampler whatever the strategy.
        if make is priors.SpikeAndSlab and sampler not in ("gram", "kernel"):
            continue
        if sampler in ("coordinate", "iterative") and not get_family(family).can_augment():
            continue
        if not any(
            set(words.split(",")) <= {family, make.__name__, sampler}
            for words in args.only or [family]
        ):
            continue
        count += 1
        X, _ = synthetic(*((10, 16) if sampler == "kernel" else (16, 6)))
        model = {"family": family, "fit_intercept": False}
        # Several effects, which a batch of ranks would otherwise seldom see.
        extra: dict = {"expected_effects": 3.0} if issubclass(make, SparsePrior) else {}
        if make is priors.LaplacePlusSparse:
            extra["slab_scale"] = dist.LogNormal(0.5, 0.3)
        if args.groups:
            extra["groups"] = np.resize([0, 0, 1, 0, 2, 2], X.shape[1])
        model["prior"] = make(dist.LogNormal(-1.0, 0.5), noise_scaled=index % 3 == 0, **extra)
        model["sigma2"] = dist.InverseGamma(3.0, 2.0) if get_family(family).has_noise else None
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
    overall = min(least * 6 * count, 1)
    print(f"\nLeast p-value {least:.2g}; with Bonferroni's correction {overall:.2g}.")
    sys.exit(overall < 0.01)


if __name__ == "__main__":
    main()
