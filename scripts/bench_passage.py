"""Time ``first_passage`` beside PyDDM, each at the coarsest grid that gives a density to 1e-4.

PyDDM's grids are refined until one does, or until the next would take too long.
"""

import argparse
import importlib.util
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import passage_collocation
from common import Timed, header, row, timed

from bayeslasso_jax import first_passage

HORIZON, TARGET = 2.0, 1e-4
TIMES = np.linspace(0, HORIZON, 201)[1:]


class Problem(NamedTuple):
    """Barriers at ± exp(−collapse t), and a drift of ``drift`` − leak x."""

    collapse: Any
    drift: Any
    leak: Any

    def functions(self, exp: Callable) -> tuple[Callable, ...]:
        return (
            lambda t: -exp(-self.collapse * t),
            lambda t: exp(-self.collapse * t),
            lambda x, t: self.drift - self.leak * x,
        )


PROBLEMS = {"collapsing barriers": Problem(0.5, 1.0, 0.0), "leaky drift": Problem(0.0, 1.0, 1.0)}


def ours(problem: Problem) -> Iterator[tuple[str, Timed]]:
    def densities(problem: Problem, steps: int) -> jax.Array:
        law = first_passage(*problem.functions(jnp.exp), horizon=HORIZON, steps=steps, tolerance=1)
        return jnp.exp(law.log_prob(TIMES[:, None], np.array([False, True])))

    for steps in 32, 48, 64, 128:
        compiled = jax.jit(densities, static_argnums=1)
        yield f"{steps} steps", timed(lambda f=compiled, n=steps: f(problem, n), budget=0.2)


def pyddm_grids(problem: Problem, method: str, patience: float) -> Iterator[tuple[str, Timed]]:
    """The error is of order dt + dx² for the implicit method, and dt² + dx² for Crank-Nicolson."""
    import pyddm

    _, upper, _ = problem.functions(np.exp)
    parts = {
        "bound": (lambda t: upper(t)) if problem.collapse else 1.0,
        "drift": (lambda x: problem.drift - problem.leak * x) if problem.leak else problem.drift,
    }
    for level in range(10):
        dx = 0.02 / 2**level
        every = 2**level * 4 if method == "cn" else 4**level * 4
        model = pyddm.gddm(**parts, mixture_coef=0, dx=dx, dt=TIMES[0] / every, T_dur=HORIZON)

        def solve(model: Any = model, every: int = every) -> np.ndarray:
            solution = model.solve_numerical_cn() if method == "cn" else model.solve()
            return np.c_[solution.pdf("error"), solution.pdf("correct")][every::every]

        timing = timed(solve, budget=0.2, warm=False)
        yield f"dx {dx:.2g}, dt {TIMES[0] / every:.2g}", timing
        if timing.seconds * (4 if method == "cn" else 8) > patience:
            return


def report(name: str, solver: str, grids: Iterator[tuple[str, Timed]], exact: np.ndarray) -> float:
    """Print the first grid that is accurate enough, or the last. Returns its seconds."""
    for grid, timing in grids:  # noqa: B007
        error = float(abs(np.asarray(timing.result) - exact[: len(timing.result)]).max())
        if error <= TARGET:
            break
    row(name, solver, grid, error, timing.first, timing.seconds * 1e3)
    return timing.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patience", type=float, default=20, help="seconds for one PyDDM solve")
    patience = parser.parse_args().patience
    logging.getLogger("pyddm").setLevel(logging.ERROR)
    header("problem", "solver", "grid", "worst error of the density", "first call, s", "again, ms")
    ratios = {}
    for name, problem in PROBLEMS.items():
        exact = passage_collocation.densities(*problem.functions(np.exp), lambda x, t: 1, 0, TIMES)
        jax.clear_caches()
        seconds = report(name, "ours, float32", ours(problem), exact)
        if importlib.util.find_spec("pyddm") is not None:
            # Its Crank-Nicolson solver takes only barriers that stand still.
            methods = ["implicit"] if problem.collapse else ["implicit", "cn"]
            times = [
                report(name, f"PyDDM, {method}", pyddm_grids(problem, method, patience), exact)
                for method in methods
            ]
            ratios[name] = min(times) / seconds
    print("" if ratios else "\nPyDDM is skipped: it is not installed")
    for name, ratio in ratios.items():
        print(f"{name}, PyDDM / ours: {ratio:,.0f} (target: at least 10)")


if __name__ == "__main__":
    main()
