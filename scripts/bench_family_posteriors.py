"""Effective draws a second for counts, outliers and survival, beside a hand-written NumPyro model.

Each sampler runs one chain of 500 warm-up sweeps and 1,000 draws, under the same Laplace prior.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import plain_numpyro
from arviz_stats.base import array_stats
from common import header, row, synthetic

import bayeslasso_jax as bl

FAMILIES = ("poisson", "negative_binomial", "student_t", "cox")
WATCHED = ("scale", "sigma", "dispersion", "df")


def simulate(family: str, n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """AR(0.5) columns, and ten effects that give eta a standard deviation of 1."""
    rng, X = np.random.default_rng(1), synthetic(n, p)[0]
    X = (X - X.mean(0)) / X.std(0)
    eta = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=10)
    eta /= eta.std()
    return X, 1.0 * {
        "poisson": rng.poisson(np.exp(1 + eta)),
        "negative_binomial": rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n)),
        "student_t": eta + 0.5 * rng.standard_t(3, n),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(n) < 0.7]),
    }[family]


def ours(key: jax.Array, X: Any, y: Any, family: str, prior: Any) -> dict[str, Any]:
    posterior = bl.sample(key, X, y, prior, family=family, num_chains=1)
    return {"coef": posterior.coef[0]} | {k: x[0] for k, x in posterior.scalars().items()}


def measure(run: Callable[[jax.Array], dict[str, Any]], runs: int) -> tuple[float, float, float]:
    """Seconds for the first call, then the mean seconds and the mean least ESS of further ones."""
    seconds, least = [], []
    for seed in range(1 + runs):
        began = time.perf_counter()
        drawn = jax.device_get(run(jax.random.key(seed)))
        seconds.append(time.perf_counter() - began)
        table = np.column_stack([drawn[name] for name in ("coef", *WATCHED) if name in drawn])
        table = table[:, table.std(0) > 0].T[:, None]
        least.append(array_stats.ess(table, method="bulk").min())
    return seconds[0], float(np.mean(seconds[1:])), float(np.mean(least))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--shapes", nargs="+", default=["1000x50", "100x400"])
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--no-rival", action="store_true")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("Least bulk ESS a second (least ESS; warm seconds; seconds of the first call)")
    header("family", "shape", "NumPyro NUTS", "ours", "ratio", "ours, default prior")
    for family in args.families:
        for shape in args.shapes:
            X, y = simulate(family, *map(int, shape.split("x")))
            data: dict[str, Any] = {"X": X, "y": y, "family": family}
            laplace, default = (
                measure(functools.partial(ours, **data, prior=prior), args.runs)
                for prior in (bl.priors.Laplace(), None)
            )
            rival, ratio = None, ""
            if family != "cox" and not args.no_rival:
                rival = measure(jax.jit(functools.partial(plain_numpyro.run, **data)), args.runs)
                ratio = f"{laplace[2] / laplace[1] / (rival[2] / rival[1]):.1f}"
            cells = [
                "" if x is None else f"{x[2] / x[1]:,.0f} ({x[2]:.0f}; {x[1]:.2f}; {x[0]:.1f})"
                for x in (rival, laplace, default)
            ]
            row(family, shape, *cells[:2], ratio, cells[2])


if __name__ == "__main__":
    main()
