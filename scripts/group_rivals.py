"""One group-lasso path by adelie or skglm, for bench_structured.py: FOLDER RIVAL TOL.

It runs in the rivals' own environment. The groups are adjacent and of one size.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from common import timed


def adelie(X: Any, y: Any, lams: Any, size: int, tol: float) -> np.ndarray:
    import adelie as ad

    options = {"early_exit": False, "progress_bar": False, "max_iters": 10**8, "tol": tol}
    starts = np.arange(0, X.shape[1], size)
    state = ad.grpnet(X, ad.glm.gaussian(y), groups=starts, lmda_path=lams / len(y), **options)
    return state.betas.toarray()


def skglm(X: Any, y: Any, lams: Any, size: int, tol: float) -> np.ndarray:
    from skglm import GroupLasso

    weights = np.full(X.shape[1] // size, size**0.5)
    model = GroupLasso(size, weights=weights, tol=tol, warm_start=True, fit_intercept=False)
    return np.array([model.set_params(alpha=lam / len(y)).fit(X, y).coef_.copy() for lam in lams])


if __name__ == "__main__":
    folder, solve, tol = Path(sys.argv[1]), globals()[sys.argv[2]], float(sys.argv[3])
    with np.load(folder / "problem.npz") as data:
        X, y, lams, size = np.asfortranarray(data["X"]), data["y"], data["lams"], int(data["size"])
    # A short path first, since skglm compiles.
    solve(X, y, lams[:3], size, tol)
    seconds, _, coef = timed(lambda: solve(X, y, lams, size, tol), warm=False)
    np.append(seconds, coef).tofile(folder / "answer")
