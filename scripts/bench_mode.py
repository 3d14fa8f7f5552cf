"""Cross-validation, many outcomes and growth with size, in float64, on Linux."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from common import header, load, parser_with_data, row, timed
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import PredefinedSplit

import bayeslasso_jax as bl

TIGHT = {"tol": 5e-9, "max_iter": 10**6}

GROWTH = """
import jax, common, numpy as np, bayeslasso_jax as bl
jax.config.update("jax_enable_x64", True); X, y = common.synthetic({n}, {p})
lams = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-2, 100)
seconds = common.timed(lambda: bl.lasso_path(X, y, lams)).seconds
print(seconds, common.peak_megabytes())
"""


def in_new_process(program: str) -> list[float]:
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent)
    return [float(word) for word in output.split()]


def cross_validation(name: str, X: np.ndarray, y: np.ndarray) -> None:
    ids = np.random.default_rng(0).permutation(len(y)) % 10
    ours = timed(lambda: bl.cross_validate(X, y, folds=ids))
    alphas = np.asarray(ours.result.lams) / len(y)
    rival = LassoCV(alphas=alphas, cv=PredefinedSplit(ids), n_jobs=-1, **TIGHT)
    theirs = timed(lambda: rival.fit(X, y), warm=False)
    difference = np.abs(rival.mse_path_.T / np.asarray(ours.result.fold_loss) - 1).max()
    ratio = theirs.seconds / ours.seconds
    row(name, ours.seconds, theirs.seconds, ratio, f"{difference:.0e}")


def many_outcomes(name: str, X: np.ndarray, y: np.ndarray) -> None:
    """Outcomes from the residual bootstrap, at a twentieth of λ_max."""
    fitted = np.asarray(bl.ridge(X, y, 1.0).predict(X))
    Y = fitted + np.random.default_rng(0).choice(y - fitted, (2000, len(y)))
    lam = 0.05 * np.abs((y - y.mean()) @ X).max()
    fit = jax.jit(jax.vmap(bl.lasso, (None, 0, None)))
    ours, rival = timed(lambda: fit(X, Y, lam)), Lasso(lam / len(y), precompute=True, **TIGHT)
    loop = timed(lambda: [rival.fit(X, outcome).coef_ for outcome in Y], warm=False).seconds
    together = timed(lambda: rival.fit(X, Y.T).coef_, warm=False)
    difference = np.abs(together.result - np.asarray(ours.result.coef)).max()
    ratios = loop / ours.seconds, together.seconds / ours.seconds
    relative = f"{difference / np.abs(together.result).max():.0e}"
    row(name, ours.seconds, ours.first - ours.seconds, *ratios, relative)


def main() -> None:
    parser = parser_with_data(__doc__, ("eyedata", "gasoline", "riboflavin"))
    parts = ["cv", "outcomes", "growth"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    if "cv" in args.parts:
        header("ten-fold CV", "ours, s", "LassoCV, s", "ratio", "losses differ by")
        for name in args.sets:
            cross_validation(name, *load(args.data, name))
    if "outcomes" in args.parts:
        titles = "loop / ours", "multi-output / ours", "coefficients differ by"
        header("2,000 outcomes", "ours, s", "compilation, s", *titles)
        for name in ("diabetes", "diabetes64", "crime", "500x100"):
            many_outcomes(name, *load(args.data, name))
    if "growth" in args.parts:
        header("path down to λ_max/100", "seconds", "peak memory of the process, MB")
        for n, p in ((500, 5000), (500, 50_000), (5000, 500), (50_000, 500)):
            row(f"{n:,} × {p:,}", *in_new_process(GROWTH.format(n=n, p=p)))


if __name__ == "__main__":
    main()
