"""Simulation-based calibration (Talts et al. 2018) of every family, prior and sampler.

Parameters are drawn from the prior and data from the model. If the sampler is right, the rank of
each true value among its posterior draws is uniform. Each case is tested, and so are the pooled
ranks of each family, prior and sampler, which show a fault that is too small for one case to show.
Exits with 1 if any is not uniform, or if over 1% of the fits fail.
"""

import argparse
import collections
import functools
import itertools
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from common import header, row, synthetic
from joblib import Parallel, delayed
from numpyro.handlers import seed, trace
from scipy.stats import chisquare

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.families import get_family
from bayeslasso_jax.priors.sparse import SparsePrior

SAMPLERS = ("gram", "kernel", "coordinate", "iterative", "nuts")
PRIORS = ("Laplace", "Gaussian", "ElasticNet", "Horseshoe", "LaplacePlusSparse", "SpikeAndSlab")
FAMILIES = ("gaussian", "binomial", "poisson", "negative_binomial", "student_t", "cox")
BINS, LEAST_PER_BIN = 10, 3
LARGEST_COUNT = 10_000
"""JAX draws counts in float32, so larger ones do not follow the model."""
NUTS_SHARE = 5
"""NUTS gets one data set in this many, since under the horseshoe each takes over a second."""
WATCHED = ("scale", "first coefficient", "last coefficient", "their size", "likelihood", "noise")


class Case(NamedTuple):
    family: str
    prior: str
    sampler: str

    def exists(self) -> bool:
        if self.prior == "SpikeAndSlab":
            # It has no NUTS, and without a factorisation one Gibbs sampler whatever the strategy.
            return self.sampler in ("gram", "kernel")
        needs_latent_rows = self.sampler in ("coordinate", "iterative")
        return not needs_latent_rows or get_family(self.family).can_augment()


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
    elif get_family(model["family"]).is_discrete():
        truth["y"] = jnp.where(truth["y"] > LARGEST_COUNT, -1, truth["y"])
    return truth


def ranks(
    key: jax.Array, X: Any, model: dict[str, Any], sampler: str, draws: int
) -> tuple[jax.Array, Any]:
    """Of what is ``WATCHED``. The noise is σ, or the family's own parameter."""
    data_key, sampler_key, tie_key = jax.random.split(key, 3)
    truth = simulate(data_key, X, model)
    how = (
        {"method": "nuts", "thin": 5, "num_warmup": 200}
        if sampler == "nuts"
        else {"strategy": sampler, "thin": 25, "num_warmup": 100}
    )
    posterior = bl.sample(
        sampler_key, X, truth["y"], **model, **how, num_chains=1, num_samples=draws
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


def histograms(index: int, case: Case, args: argparse.Namespace) -> tuple[np.ndarray, int]:
    """The counts of ranks, with a row for each thing that is watched, and how many fits failed."""
    jax.config.update("jax_enable_x64", True)
    X, _ = synthetic(*((10, 16) if case.sampler == "kernel" else (16, 6)))
    make = getattr(priors, case.prior)
    # Several effects, which a batch of ranks would otherwise seldom see.
    extra: dict = {"expected_effects": 3.0} if issubclass(make, SparsePrior) else {}
    if make is priors.LaplacePlusSparse:
        extra["slab_scale"] = dist.LogNormal(0.5, 0.3)
    if args.groups:
        extra["groups"] = np.resize([0, 0, 1, 0, 2, 2], X.shape[1])
    model = {
        "family": case.family,
        "fit_intercept": False,
        "prior": make(dist.LogNormal(-1.0, 0.5), noise_scaled=index % 3 == 0, **extra),
        "sigma2": dist.InverseGamma(3.0, 2.0) if get_family(case.family).has_noise else None,
    }
    count = -(-args.replicates // (NUTS_SHARE if case.sampler == "nuts" else 1))
    keys = jax.random.split(jax.random.key(index), count)
    one = functools.partial(ranks, X=X, model=model, sampler=case.sampler, draws=args.draws)
    if runs_in_lockstep():
        found, status = bl.batched(one)(keys)
    else:
        # On a CPU a loop is as fast as a batch, and compiles sooner.
        found, status = map(np.array, zip(*map(jax.jit(one), keys), strict=True))
    # Leaving out data sets of one class, or of a huge count, selects on the data alone. So ranks
    # stay uniform.
    status, bins = np.asarray(status), found * BINS // (args.draws + 1)
    valid, is_ok = status != bl.Status.INVALID_INPUT, status == bl.Status.OK
    counts = [np.bincount(column, minlength=BINS) for column in bins[is_ok].T]
    return np.array(counts), int(np.sum(valid & ~is_ok))


def judge(names: Sequence[str], counts: np.ndarray, failed: int) -> float:
    """The least p-value. A case with too few data sets for the test counts only in the pools."""
    if (size := counts[0].sum()) < BINS * LEAST_PER_BIN:
        row(*names, size, failed, "", "")
        return 1.0
    p_values = chisquare(counts, axis=1).pvalue
    row(*names, size, failed, float(p_values.min()), WATCHED[p_values.argmin()])
    return float(p_values.min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--draws", type=int, default=19, choices=(9, 19, 39))
    parser.add_argument(
        "--only",
        nargs="+",
        default=FAMILIES,
        help="choices such as Horseshoe, or poisson,gram for both at once",
    )
    parser.add_argument("--groups", action="store_true", help="give each prior three groups")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one a core")
    args = parser.parse_args()
    cases = {
        index: case
        for index, case in enumerate(map(Case._make, itertools.product(FAMILIES, PRIORS, SAMPLERS)))
        if case.exists() and any(set(words.split(",")) <= set(case) for words in args.only)
    }
    if not cases:
        parser.error("--only matches no case")
    # The processes fill the cores, and the threads of XLA would only wait for each other.
    os.environ.setdefault("PJRT_NPROC", "1")
    run = Parallel(args.jobs, return_as="generator", batch_size=1)
    found = run(delayed(histograms)(*pair, args) for pair in cases.items())
    pooled, p_values = collections.defaultdict(list), []
    columns = "data sets", "fits that failed", "least p-value of six", "of"
    header(*Case._fields, *columns)
    for case, (counts, failed) in zip(cases.values(), found, strict=True):
        p_values.append(judge(case, counts, failed))
        for name in (*case, "all"):
            pooled[name].append((counts, failed))
    header("pooled over", *columns)
    totals = {name: [sum(x) for x in zip(*own, strict=True)] for name, own in pooled.items()}
    for name in (*FAMILIES, *PRIORS, *SAMPLERS, "all"):
        if len(pooled[name]) > 1:
            p_values.append(judge([name], *totals[name]))
    overall = min(min(p_values) * len(WATCHED) * len(p_values), 1)
    print(f"\nLeast p-value {min(p_values):.2g}; with Bonferroni's correction {overall:.2g}.")
    counts, failed = totals["all"]
    sys.exit(overall < 0.01 or failed > 0.01 * int(counts[0].sum()))


if __name__ == "__main__":
    main()
