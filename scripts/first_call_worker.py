"""Time calls in a new process, imports apart: JOB ROUNDS FILE... ``bench_first_call.py`` runs this.

For each file it prints the seconds of a first call, of a second, and of one with a row fewer.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


def make_job(name: str) -> Callable[[np.ndarray, np.ndarray], Any]:
    if name == "scikit-learn":
        from sklearn.linear_model import LassoCV

        return lambda X, y: LassoCV().fit(X, y)
    import jax

    import bayeslasso_jax as bl
    from bayeslasso_jax import estimators

    return {
        "lasso": lambda X, y: bl.lasso(X, y, 0.1 * np.abs((y - y.mean()) @ X).max()),
        "cross_validate": bl.cross_validate,
        "logistic": lambda X, y: bl.lasso(X, y > np.median(y), len(y) ** 0.5, family="binomial"),
        "LassoCV.fit": lambda X, y: estimators.LassoCV().fit(X, y),
        "sample": lambda X, y: bl.sample(jax.random.key(0), X, y, bl.priors.Laplace()),
        # The length of a run is no part of its program.
        "short sample": lambda X, y: bl.sample(
            jax.random.key(0), X, y, bl.priors.Laplace(), num_warmup=4, num_samples=4
        ),
    }[name]


def main() -> None:
    warnings.simplefilter("ignore")
    job, rounds = make_job(sys.argv[1]), int(sys.argv[2])
    for path in sys.argv[3:]:
        with np.load(path) as data:
            X, y = data["X"], data["y"]
        for first_row in (0, 0, 1)[:rounds]:
            began = time.perf_counter()
            job(X[first_row:], y[first_row:])
            print(time.perf_counter() - began)


if __name__ == "__main__":
    main()
