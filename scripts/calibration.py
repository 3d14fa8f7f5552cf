"""Simulation-based calibration (Talts et al. 2018) of every family, prior and sampler.

Parameters are drawn from the prior and data from the model. If the sampler is right, the rank of
each true value among its posterior draws is uniform. Each case is tested, and so are the pooled
ranks of each family, prior and sampler, which show a fault that is too small for one case to show.
Exits with 1 if any is not uniform, or if over 1% of the fits fail.
"""

import argparse
import collections
import contextlib
import functools
import gc
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from common import header, row, synthetic
from numpyro.handlers import seed, trace
from scipy.stats import chisquare

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.families import get_family
from bayeslasso_jax.numerics import cores
from bayeslasso_jax.priors.sparse import SparsePrior

SAMPLERS = ("gram", "kernel", "coordinate", "iterative", "nuts")
PRIORS = ("Laplace", "Gaussian", "ElasticNet", "Horseshoe", "LaplacePlusSparse", "SpikeAndSlab")
FAMILIES = ("gaussian", "binomial", "poisson", "negative_binomial", "student_t", "cox")
BINS, LEAST_PER_BIN = 10, 3
LARGEST_COUNT = 10_000
"""JAX draws counts in float32, so larger ones do not follow the model."""
SPARE = 3
"""Data sets drawn for each one that is fitted. Under the horseshoe, nearly half can be unusable."""
NUTS_SHARE = 5
"""NUTS gets one data set in this many, since under the horseshoe each takes over a second."""
CASES_PER_PROCESS = 24
"""After this many, JAX's traces and programs have grown a process to 3 GB."""
WATCHED = ("scale", "first coefficient", "last coefficient", "their size", "likelihood", "noise")

Sites = dict[str, Any]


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


def make_model(case: Case, p: int, noise_scaled: bool, groups: bool) -> dict[str, Any]:
    """The arguments that ``bl.model`` and ``bl.sample`` share."""
    make = getattr(priors, case.prior)
    # Several effects, which a batch of ranks would otherwise seldom see.
    extra: dict = {"expected_effects": 3.0} if issubclass(make, SparsePrior) else {}
    if make is priors.LaplacePlusSparse:
        extra["slab_scale"] = dist.LogNormal(0.5, 0.3)
    if groups:
        extra["groups"] = np.resize([0, 0, 1, 0, 2, 2], p)
    return {
        "family": case.family,
        "fit_intercept": False,
        "prior": make(dist.LogNormal(-1.0, 0.5), noise_scaled=noise_scaled, **extra),
        "sigma2": dist.InverseGamma(3.0, 2.0) if get_family(case.family).has_noise else None,
    }


def simulate(X: Any, model: dict[str, Any], key: jax.Array) -> Sites:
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


def is_usable(family: str, y: np.ndarray) -> np.ndarray:
    """Which data sets have two values and no huge count.

    That selects on the data alone, so ranks stay uniform.
    """
    if not get_family(family).is_discrete():
        return np.ones(len(y), bool)
    y = y.reshape(len(y), -1)
    return (np.ptp(y, axis=1) > 0) & (y.max(1) <= LARGEST_COUNT)


def fit(
    X: Any, model: dict[str, Any], sampler: str, draws: int, key: jax.Array, y: Any
) -> tuple[Sites, Any]:
    """The draws of one chain, and its status."""
    how = (
        {"method": "nuts", "thin": 5, "num_warmup": 200}
        if sampler == "nuts"
        else {"strategy": sampler, "thin": 25, "num_warmup": 100}
    )
    posterior = bl.sample(key, X, y, **model, **how, num_chains=1, num_samples=draws)
    sites = {name: getattr(posterior, name) for name in ("coef", "sigma", "scale")}
    return {name: x[0] for name, x in (posterior.latent | sites).items()}, posterior.status


def fit_each(one: Callable, keys: jax.Array, y: np.ndarray) -> tuple[Sites, np.ndarray]:
    """The draws of the fits that succeed, and their places. A CPU makes plain, direct calls."""
    if runs_in_lockstep():
        sites, status = bl.batched(one)(keys, y)
        places = np.flatnonzero(np.asarray(status) == bl.Status.OK)
        return take(sites, places), places
    found = {}
    for place, key in enumerate(keys):
        with contextlib.suppress(bl.NumericalError):
            found[place], _ = one(key, y[place])
    return jax.tree.map(lambda *x: np.stack(x), *found.values()), np.array(list(found))


def take(sites: Sites, places: np.ndarray) -> Sites:
    return {name: np.asarray(x)[places] for name, x in sites.items()}


def ranks(X: Any, model: dict[str, Any], key: jax.Array, truth: Sites, drawn: Sites) -> jax.Array:
    """Of what is ``WATCHED``. The noise is σ, or the family's own parameter."""
    y, family = get_family(model["family"]).read(truth["y"], len(X), None, "y")

    def watched(sites: Sites) -> jax.Array:
        coef, own = sites["coef"], {name: sites[name] for name in family.hyperpriors()}
        if family.has_independent_rows:
            fit = family.replace(**own).distribution(X @ coef, sites["sigma"]).log_prob(y).sum()
        else:
            fit = -family.bind(y, jnp.ones(len(X)), None).value(X @ coef)
        noise = next(iter(own.values()), sites["sigma"])
        scale = sites["scale"] * (sites["group_factors"][0] if model["prior"].groups else 1)
        return jnp.array([scale, coef[0], coef[-1], jnp.abs(coef).sum(), fit, noise])

    values, real = jax.vmap(watched)(drawn), watched(truth)
    # Ties, as between coefficients that are exactly zero, are broken at random.
    share = jax.random.uniform(key, real.shape)
    ties = jnp.floor(share * (jnp.sum(values == real, 0) + 1)).astype(int)
    return jnp.sum(values < real, 0) + ties


def set_up_process() -> None:
    jax.config.update("jax_enable_x64", True)
    # Hundreds of programs that are used once would push the user's own out of the store.
    jax.config.update("jax_enable_compilation_cache", False)
    # Tracing makes millions of small objects, and by default Python searches them for cycles often.
    gc.set_threshold(50_000)


def histograms(args: argparse.Namespace, numbered: tuple[int, Case]) -> tuple[np.ndarray, int]:
    """The counts of ranks, with a row for each thing that is watched, and how many fits failed."""
    index, case = numbered
    X, _ = synthetic(*((10, 16) if case.sampler == "kernel" else (16, 6)))
    model = make_model(case, X.shape[1], index % 3 == 0, args.groups)
    count = -(-args.replicates // (NUTS_SHARE if case.sampler == "nuts" else 1))
    keys = jax.random.split(jax.random.key(args.first_seed + index), (3, SPARE * args.replicates))
    # Without jit, the cases share the small programs that make the data and rank the draws.
    truth = jax.vmap(functools.partial(simulate, X, model))(keys[0])
    truth = take(truth, np.flatnonzero(is_usable(case.family, np.asarray(truth["y"])))[:count])
    one, count = functools.partial(fit, X, model, case.sampler, args.draws), len(truth["y"])
    drawn, places = fit_each(one, keys[1, :count], truth["y"])
    rank = jax.vmap(functools.partial(ranks, X, model))
    bins = np.asarray(rank(keys[2, places], take(truth, places), drawn)) * BINS // (args.draws + 1)
    counts = [np.bincount(column, minlength=BINS) for column in bins.T]
    return np.array(counts), count - len(places)


def judge(names: Sequence[str], counts: np.ndarray, failed: int) -> float:
    """The least p-value. A case with too few data sets for the test counts only in the pools."""
    if (size := counts[0].sum()) < BINS * LEAST_PER_BIN:
        row(*names, size, failed, "", "")
        return 1.0
    p_values = chisquare(counts, axis=1).pvalue
    row(*names, size, failed, float(p_values.min()), WATCHED[p_values.argmin()])
    return float(p_values.min())


def report(cases: Iterable[Case], found: Iterable[tuple[np.ndarray, int]]) -> bool:
    """Print each case as it ends, then the pools, and say whether all is well."""
    pooled, p_values = collections.defaultdict(list), []
    columns = "data sets", "fits that failed", "least p-value of six", "of"
    header(*Case._fields, *columns)
    for case, (counts, failed) in zip(cases, found, strict=True):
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
    return overall >= 0.01 and failed <= 0.01 * int(counts[0].sum())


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
    parser.add_argument("--first-seed", type=int, default=0, help="the cases count up from it")
    parser.add_argument("--jobs", type=int, help="processes; by default, one a core")
    args = parser.parse_args()
    cases = {
        index: case
        for index, case in enumerate(map(Case._make, itertools.product(FAMILIES, PRIORS, SAMPLERS)))
        if case.exists() and any(set(words.split(",")) <= set(case) for words in args.only)
    }
    if not cases:
        parser.error("--only matches no case")
    # The processes fill the cores, and the threads of XLA and BLAS would only wait for each other.
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    jobs = min(args.jobs or cores.available(), len(cases))
    spawning = multiprocessing.get_context("spawn")
    with spawning.Pool(jobs, set_up_process, maxtasksperchild=CASES_PER_PROCESS) as pool:
        found = pool.imap(functools.partial(histograms, args), cases.items())
        passed = report(cases.values(), found)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
