"""Credible sets beside susieR's, and the speed of inclusion probabilities beside two samplers.

The columns are real, and the effects planted. Run it on one core.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import geometric_mean, header, load, parser_with_data, row

import bayeslasso_jax as bl

SETS = ("wheat", "riboflavin", "eyedata", "crime")
SLAB, SEEDS = 0.5, 5
MILLIPEDE = """
import sys, time, numpy as np, pandas as pd, torch, millipede
torch.set_num_threads(1)
y = np.fromfile("y"); X = np.fromfile("X").reshape(len(y), -1); seed, steps = map(int, sys.argv[1:])
frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
began = time.perf_counter()
selector = millipede.NormalLikelihoodVariableSelector(
    frame, "y", S=(1.0, float(X.shape[1])), tau=4.0, precompute_XX=True
)
selector.run(T=steps - steps // 10, T_burnin=steps // 10, verbosity=None, seed=seed)
np.r_[time.perf_counter() - began, selector.pip.values].tofile("answer")
"""


def planted(X: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The columns of effects of 3 to 9 standard errors, and y."""
    columns = rng.choice(X.shape[1], count, replace=False)
    sizes = rng.choice([-1, 1], count) * rng.uniform(3, 9, count) / np.sqrt(len(X))
    return columns, X[:, columns] @ sizes + rng.normal(size=len(X))


def outside(command: list[Any], X: np.ndarray, y: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        X.tofile(Path(folder) / "X")
        y.tofile(Path(folder) / "y")
        subprocess.run([*map(str, command)], cwd=folder, check=True, capture_output=True)
        return np.fromfile(Path(folder) / "answer")


def in_r(args: Any, *words: Any) -> list[Any]:
    return [args.rscript, Path(__file__).resolve().with_suffix(".R"), ".", *words]


def credible_sets(args: Any) -> None:
    print("\nSets that hold a real effect, of all sets; the effects found; the median set's size.")
    header("columns", "effects", "susieR", "`SpikeAndSlab`", "the default")
    for name in args.sets:
        whole, results = load(args.data, name)[0][:500], [[], [], []]  # type: ignore[var-annotated]
        for seed in range(args.replicates):
            rng = np.random.default_rng(seed)
            first = rng.integers(max(whole.shape[1] - 200, 1))
            X = np.ascontiguousarray(whole[:, first : first + 200])
            real, y = planted(X, 1 + seed % 5, rng)
            labels = outside(in_r(args, "susie", seed), X, y)
            found = [[np.flatnonzero(labels == k) for k in np.unique(labels[labels > 0])]]
            for prior in (bl.priors.SpikeAndSlab(), None):
                posterior = bl.sample(
                    jax.random.key(seed), X, y, prior, num_chains=2, num_warmup=200
                )
                found.append(posterior.credible_sets())
            for result, sets in zip(results, found, strict=True):
                result += [(np.isin(real, members).sum(), len(members)) for members in sets]
        cells = [
            f"{np.sum(hits > 0)} of {len(hits)}; {hits.sum()}; {np.median(sizes):g}"
            for hits, sizes in (np.array(result).T for result in results)
        ]
        row(name, sum(1 + seed % 5 for seed in range(args.replicates)), *cells)


def speed(args: Any) -> None:
    """Error falls as the root of time, so variance × seconds compares runs of any length."""
    print("\nSeconds until the squared errors of the inclusion probabilities sum to 0.001.")
    header(
        "data",
        "our first call adds",
        "ours",
        "millipede",
        "BGLR",
        "largest difference from millipede",
    )
    ratios = []
    for name in args.sets:
        X = load(args.data, name)[0]
        y = planted(X, 5, np.random.default_rng(0))[1]

        def ours(seed: int, X: np.ndarray = X, y: np.ndarray = y) -> np.ndarray:
            began, prior = time.perf_counter(), bl.priors.SpikeAndSlab(SLAB, True)
            lengths: Any = {"num_chains": 1, "num_warmup": 200, "num_samples": 4000}
            inclusion = bl.sample(jax.random.key(seed), X, y, prior, **lengths).inclusion
            return np.r_[time.perf_counter() - began, inclusion]

        first = ours(SEEDS)[0]
        methods: list[Callable[[int], np.ndarray]] = [
            ours,
            lambda seed, X=X, y=y: outside([args.python, "-c", MILLIPEDE, seed, 4000], X, y),
            lambda seed, X=X, y=y: outside(in_r(args, "bglr", seed, 4000), X, y),
        ]
        runs = np.array([[method(seed) for method in methods] for seed in range(SEEDS)])
        seconds = runs[..., 0].mean(0) * runs[..., 1:].var(0, ddof=1).sum(1) / 1e-3
        means = runs[..., 1:].mean(0)
        waited = first - runs[:, 0, 0].mean()
        row(name, waited, *seconds, np.abs(means[0] - means[1]).max())
        ratios.append(seconds[1:] / seconds[0])
    over = [geometric_mean(column) for column in np.transpose(ratios)]
    print(f"\nIn the geometric mean, {over[0]:.1f} times millipede and {over[1]:.1f} times BGLR.")


def main() -> None:
    parser = parser_with_data(__doc__, SETS)
    parser.add_argument("--parts", nargs="+", default=["sets", "speed"])
    parser.add_argument("--replicates", type=int, default=25)
    parser.add_argument("--rscript", default="Rscript", help="with susieR and BGLR")
    parser.add_argument("--python", default=sys.executable, help="with millipede-regression")
    args = parser.parse_args()
    for part in args.parts:
        {"sets": credible_sets, "speed": speed}[part](args)


if __name__ == "__main__":
    main()
