"""Worst bulk ESS per second beside plain NumPyro NUTS and BGLR, on one core of a Linux machine.

The worst is over σ, the global scale and the 200 largest coefficients, for one chain, with the
warm-up in the time and compilation out of it; the median over the seeds is shown. Real outcomes:
unit-norm columns, standardised y, 1/scale² ~ Gamma(1, 0.1), σ² ~ InverseGamma(0.01, 0.01). Binary
outcomes: standardised columns and the default prior.
"""

import os

# Before JAX and BLAS count the cores.
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import functools
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import plain_numpyro
from arviz_stats.base import array_stats
from common import family_of, header, load, parser_with_data, row

import bayeslasso_jax as bl

SETS = ("diabetes", "diabetes64", "eyedata", "riboflavin", "wheat", "saheart", "colon")
SAMPLERS = ("gibbs", "nuts", "plain", "bglr")

Run = Callable[[int], tuple[float, np.ndarray]]
"""From a seed to the seconds taken, and draws with the columns σ, scale and the coefficients."""


def worst_ess(draws: np.ndarray) -> float:
    largest = 2 + np.argsort(-np.abs(draws[:, 2:].mean(0)))[:200]
    watched = draws[:, [0, 1, *largest]].T
    return float(array_stats.ess(watched[np.ptp(watched, axis=1) > 0, None]).min())


def in_jax(label: str, draw: Callable[[jax.Array], Any]) -> Run:
    def run(seed: int) -> tuple[float, np.ndarray]:
        key, began = jax.random.key(seed), time.perf_counter()
        sites = jax.block_until_ready(draw(key))
        seconds = time.perf_counter() - began
        if divergences := np.sum(sites["diverging"]):
            print(f"{label}, seed {seed}: {divergences} divergences", file=sys.stderr)
        return seconds, np.column_stack([np.squeeze(sites[k]) for k in ("sigma", "scale", "coef")])

    return run


def bglr(rscript: str, X: np.ndarray, y: np.ndarray, seed: int) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        X.tofile(Path(folder, "X"))
        y.tofile(Path(folder, "y"))
        script = Path(__file__).with_name("posterior_bglr.R")
        subprocess.run([rscript, script, folder, str(seed)], check=True, capture_output=True)
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], answer[1:].reshape(-1, 2 + X.shape[1])


def prepare(sampler: str, X: np.ndarray, y: np.ndarray, family: str, rscript: str) -> Run | None:
    """Compile, and return the run."""
    if sampler == "bglr":
        usable = family == "gaussian" and shutil.which(rscript)
        return functools.partial(bglr, rscript, X, y) if usable else None
    key = jax.random.key(0)
    if sampler == "plain":
        program = jax.jit(plain_numpyro.run, static_argnums=3).lower(key, X, y, family).compile()
        return in_jax(sampler, lambda key: program(key, X, y))
    options: dict[str, Any] = {"family": family, "method": sampler, "num_chains": 1}
    options["prior"] = bl.priors.Laplace()
    if family == "gaussian":
        options |= {
            "prior": bl.priors.park_casella(1, 0.1),
            "sigma2": dist.InverseGamma(0.01, 0.01),
        }
    options["num_samples"] = 3000 if sampler == "gibbs" else 1000
    # NUTS takes minutes on the widest sets, so there its compilation stays in the first run's time.
    if sampler == "gibbs" or X.shape[1] <= 1000:
        bl.sample(key, X, y, **options)
    return in_jax(sampler, lambda key: vars(bl.sample(key, X, y, **options)))


def main() -> None:
    parser = parser_with_data(__doc__, SETS)
    parser.add_argument("--samplers", nargs="+", default=SAMPLERS, choices=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has BGLR")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    print("Worst ESS per second (worst ESS; seconds for a run; seconds more for the first)")
    header("data", *args.samplers, *(f"{s} / plain" for s in args.samplers if s != "plain"))
    for name in args.sets:
        (X, y), family = load(args.data, name), family_of(name)
        if family == "gaussian":
            X, y = X / np.sqrt(len(y)), (y - y.mean()) / y.std()
        rates, cells = {}, []
        for sampler in args.samplers:
            began = time.perf_counter()
            run = prepare(sampler, X, y, family, args.rscript)
            compilation = time.perf_counter() - began
            if run is None:
                cells.append("")
                continue
            runs = [(seconds, worst_ess(draws)) for seconds, draws in map(run, range(args.seeds))]
            rates[sampler] = float(np.median([ess / seconds for seconds, ess in runs]))
            seconds, ess = np.median(runs, 0)
            compilation = max(compilation - seconds * (sampler in ("gibbs", "nuts")), 0)
            cells.append(f"{rates[sampler]:,.1f} ({ess:,.0f}; {seconds:.3g}; {compilation:.1f})")
        others = [s for s in args.samplers if s != "plain"]
        ratios = [rates[s] / rates["plain"] if {s, "plain"} <= rates.keys() else "" for s in others]
        row(name, *cells, *ratios)


if __name__ == "__main__":
    main()
