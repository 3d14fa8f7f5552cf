"""Whether the default posterior's 95% intervals cover σ and the effects, and whether it mixes.

The noise has sd 1. A few effects have 6 to 12 standard errors each, and "all" are normal and
together as large as the noise. An effect counts if the cross-validated lasso keeps it at λ_1se.
"""

from pathlib import Path

import jax
import numpy as np
from common import header, load, parser_with_data, row

import bayeslasso_jax as bl

DESIGNS = (
    *("120x12", "500x50", "100x100", "50x500", "100x1000", "50x5000"),
    *("crime:500x50", "eyedata:120x200", "wheat:500x1000", "riboflavin:50x4088"),
)
EFFECTS = ("0", "3", "10", "all")


def columns(folder: Path, design: str, rng: np.random.Generator) -> np.ndarray:
    """Independent columns, or random rows and adjacent columns of a real set."""
    name, _, shape = design.rpartition(":")
    n, p = map(int, shape.split("x"))
    if not name:
        return rng.normal(size=(n, p))
    X = load(folder, name)[0]
    first = rng.integers(X.shape[1] - p + 1)
    X = X[rng.choice(len(X), n, replace=False), first : first + p]
    return (X - X.mean(0)) / X.std(0)


def effects(kind: str, n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    if kind == "all":
        return rng.normal(size=p) / np.sqrt(p)
    coef, k = np.zeros(p), int(kind)
    coef[rng.choice(p, k, replace=False)] = rng.choice([-1, 1], k) * rng.uniform(6, 12, k) / n**0.5
    return coef


def replicate(X: np.ndarray, coef: np.ndarray, rng: np.random.Generator, prior: object) -> list:
    """Whether σ is covered, the effects covered and counted, and whether the chains mixed."""
    y = X @ coef + rng.normal(size=len(X))
    cv = bl.cross_validate(X, y, folds=5, num_lams=30)
    found = (np.asarray(cv.path.at(cv.index_1se).coef) != 0) & (coef != 0)
    summary = bl.sample(jax.random.key(rng.integers(2**31)), X, y, prior).summary()
    lower, upper, p = summary.lower, summary.upper, len(coef)
    covered = (lower[:p] <= coef) & (coef <= upper[:p])
    return [lower[p + 1] <= 1 <= upper[p + 1], covered[found].sum(), found.sum(), summary.mixed]


def main() -> None:
    parser = parser_with_data(__doc__, DESIGNS)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--effects", nargs="+", default=EFFECTS)
    parser.add_argument("--laplace", action="store_true", help="use the plain Laplace prior")
    args = parser.parse_args()
    prior, count = bl.priors.Laplace() if args.laplace else None, args.replicates
    print(f"Of {count} runs: σ covered; effects covered, of those that count; runs that mixed.")
    header("columns", *(f"{kind} effects" for kind in args.effects))
    for design in args.sets:
        cells = []
        for kind in args.effects:
            totals = np.zeros(4, int)
            for seed in range(count):
                rng = np.random.default_rng([seed, *f"{design} {kind}".encode()])
                X = columns(args.data, design, rng)
                totals += replicate(X, effects(kind, *X.shape, rng), rng, prior)
            cells.append("{}; {} of {}; {}".format(*totals))
        row(design.replace("x", " × ").replace(":", " "), *cells)


if __name__ == "__main__":
    main()
