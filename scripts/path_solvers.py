"""One solver on one path, in a process of its own: SOLVER FOLDER. ``bench_path.py`` runs this."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import peak_megabytes, timed

Solver = Callable[[], tuple[Any, Any]]


def make_solver(name: str, X: np.ndarray, y: np.ndarray, lams: np.ndarray, family: str) -> Solver:
    """A call that returns coefficients, one row per λ, and intercepts. X is centred."""
    alphas, centred, level = lams / len(y), y - y.mean(), np.full(len(lams), y.mean())
    by_column = np.asfortranarray(X)
    if name.startswith("ours"):
        import jax

        import bayeslasso_jax as bl

        jax.config.update("jax_enable_x64", True)
        solve = jax.jit(bl.lasso_path, static_argnames="family") if "jit" in name else bl.lasso_path
        return lambda: solve(X, y, lams, family=family)[1:3]
    if name == "lasso_path":
        from sklearn.linear_model import lasso_path

        # scikit-learn's tolerance is a share of ‖y‖², which is twice the null objective.
        options = {"alphas": alphas, "tol": 5e-9, "max_iter": 10**6}
        return lambda: (lasso_path(by_column, centred, **options)[1].T, level)
    if name == "lars_path":
        from sklearn.linear_model import lars_path

        def lars() -> tuple[Any, Any]:
            gram = "auto" if len(y) > X.shape[1] else None
            options = {"method": "lasso", "alpha_min": alphas[-1], "max_iter": 10**5, "Gram": gram}
            knots, _, coefs = lars_path(by_column, centred, **options)
            place = np.interp(-alphas, -knots, np.arange(len(knots)))
            below = np.minimum(place.astype(int), len(knots) - 2)
            share = place - below
            return (coefs[:, below] * (1 - share) + coefs[:, below + 1] * share).T, level

        return lars
    if name == "celer":
        from celer import celer_path

        options = {"alphas": alphas, "tol": 5e-9, "max_iter": 1000, "max_epochs": 10**6}
        return lambda: (celer_path(by_column, centred, "lasso", **options)[1].T, level)
    import adelie

    def by_adelie() -> tuple[Any, Any]:
        options = {"tol": 1e-16, "early_exit": False, "progress_bar": False, "max_iters": 10**8}
        state = adelie.grpnet(by_column, adelie.glm.gaussian(y), lmda_path=alphas, **options)
        return state.betas.toarray(), state.intercepts

    return by_adelie


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    y, lams = np.fromfile(folder / "y"), np.fromfile(folder / "lams")
    X = np.fromfile(folder / "X").reshape(len(y), -1)
    solver = make_solver(name, X, y, lams, (folder / "family").read_text())
    seconds, first, (coef, intercept) = timed(solver, warm=name.startswith("ours"))
    peak = peak_megabytes()
    np.concatenate([[seconds, first, peak], intercept, np.ravel(coef)]).tofile(folder / "answer")


if __name__ == "__main__":
    main()
