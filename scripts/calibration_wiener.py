"""Simulation-based calibration (Talts et al. 2018) of the full ``Wiener`` model under NUTS.

Parameters are drawn from the prior and trials from the model, in JAX's default precision. If the
draws, the density and its gradient agree, the rank of each true value among its posterior draws is
uniform. Exits with 1 if any is not.
"""

import argparse
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import header, row
from numpyro.handlers import seed, trace
from numpyro.infer import MCMC, NUTS
from scipy.stats import chisquare

from bayeslasso_jax import Wiener

TRIALS, DRAWS, THINNING, BINS = 40, 23, 5, 6
PRIORS = {
    "drift": dist.Normal(0.5, 1.0),
    "width": dist.LogNormal(0.4, 0.25),
    "bias": dist.Uniform(0.3, 0.7),
    "non_decision": dist.LogNormal(-1.2, 0.25),
    "drift_sd": dist.Uniform(0.0, 2.0),
    "bias_range": dist.Uniform(0.0, 0.6),
    "non_decision_range": dist.Uniform(0.0, 0.3),
    "lapse": dist.Beta(2.0, 30.0),
}
LIMITS = {"lapse_max": 2.5, "deadline": 1.5}


def model(trials: Any = None) -> None:
    parameters = {name: numpyro.sample(name, prior) for name, prior in PRIORS.items()}
    with numpyro.plate("trial", TRIALS):
        numpyro.sample("trials", Wiener(**parameters, **LIMITS), obs=trials)


@jax.jit
def ranks(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Of each parameter and of the log-likelihood; and the number of divergences."""
    data_key, chain_key = jax.random.split(key)
    truth = {name: site["value"] for name, site in trace(seed(model, data_key)).get_trace().items()}
    kernel = NUTS(model, init_strategy=numpyro.infer.init_to_median, max_tree_depth=4)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=DRAWS * THINNING, progress_bar=False)
    mcmc.run(chain_key, truth["trials"])
    draws = mcmc.get_samples()
    values = {name: jnp.append(draws[name][::THINNING], truth[name])[:, None] for name in PRIORS}
    fit = Wiener(**values, **LIMITS).log_prob(truth["trials"]).sum(1)
    watched = jnp.column_stack([*values.values(), fit])
    return (watched[:-1] < watched[-1]).sum(0), mcmc.get_extra_fields()["diverging"].sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=1.5, help="stop early after this long")
    args = parser.parse_args()
    results, stop = [], time.monotonic() + 60 * args.minutes
    while len(results) < args.replicates and (not results or time.monotonic() < stop):
        results.append(jax.device_get(ranks(jax.random.key(len(results)))))
    count, (found, divergences) = len(results), zip(*results, strict=True)
    bins = np.transpose(found) * BINS // (DRAWS + 1)
    counts = [np.bincount(column, minlength=BINS) for column in bins]
    p_values = chisquare(counts, axis=1).pvalue
    header("quantity", "ranks in each sixth", "p-value")
    for name, tally, p_value in zip([*PRIORS, "log-likelihood"], counts, p_values, strict=True):
        row(name, " ".join(map(str, tally)), float(p_value))
    overall = min(p_values.min() * len(p_values), 1)
    print(f"\n{count} data sets; {sum(divergences)} of {count * DRAWS * THINNING} draws diverged.")
    print(f"Least p-value {p_values.min():.2g}; with Bonferroni's correction {overall:.2g}.")
    sys.exit(int(overall < 0.01))


if __name__ == "__main__":
    main()
