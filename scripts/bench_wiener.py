"""Time the full drift-diffusion likelihood beside rtdists, and check both against quadrature."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import wiener_quadrature
from common import header, row, timed

from bayeslasso_jax import Wiener

PARAMETERS = {
    "drift": 1.3,
    "width": 1.4,
    "bias": 0.42,
    "non_decision": 0.3,
    "drift_sd": 0.9,
    "bias_range": 0.3,
    "non_decision_range": 0.12,
}
CHECKED = 100


def log_densities(cases: Any) -> jax.Array:
    return Wiener(**dict(zip(PARAMETERS, cases.T[2:], strict=True))).log_prob(cases[:, :2])


def by_quadrature(cases: np.ndarray) -> np.ndarray:
    return np.array([wiener_quadrature.log_density(*case) for case in cases])


def by_rtdists(cases: np.ndarray, precision: int, repeats: int) -> tuple[float, float, np.ndarray]:
    """The seconds of the first call and of the best, and the log-densities."""
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "cases.csv"), Path(folder, "found.csv")
        names = ",".join(["time", "at_upper", *PARAMETERS])
        np.savetxt(given, cases, delimiter=",", header=names, comments="")
        arguments = Path(__file__).with_suffix(".R"), given, found, precision, repeats
        printed = subprocess.check_output(["Rscript", *map(str, arguments)], text=True)
        first, best = map(float, printed.split())
        return first, best, np.loadtxt(found)


def speed(count: int) -> None:
    trials = np.asarray(Wiener(**PARAMETERS).sample(jax.random.key(0), (count,)), float)
    cases = np.c_[trials, np.tile(list(PARAMETERS.values()), (count, 1))]
    exact = by_quadrature(cases[:CHECKED])
    header("likelihood", "first call, s", "µs a trial", "worst error of the log-density")

    def total(parameters: dict[str, Any], trials: jax.Array) -> tuple[jax.Array, jax.Array]:
        logs = Wiener(**parameters).log_prob(trials)
        return logs.sum(), logs

    for name, double in ("float32", False), ("float64", True):
        with jax.enable_x64(double):
            both = jax.jit(jax.value_and_grad(total, has_aux=True))
            timing = timed(lambda f=both: jax.block_until_ready(f(PARAMETERS, trials)))
            error = abs(np.asarray(timing.result[0][1])[:CHECKED] - exact).max()
        row(f"ours, value and gradient, {name}", timing.first, timing.seconds / count * 1e6, error)
    if shutil.which("Rscript") is None:
        print("\nrtdists is skipped: Rscript is not installed")
        return
    for precision, size, repeats in (3, count, 5), (5, CHECKED, 2):
        first, best, logs = by_rtdists(cases[:size], precision, repeats)
        error = abs(logs[:CHECKED] - exact).max()
        row(f"rtdists, value, {precision} digits", first * count / size, best / size * 1e6, error)
        if precision == 3:
            ratio = best / timing.seconds
    print(f"\nrtdists at 3 digits / ours in float64: {ratio:.1f} (target: at least 5)")


def accuracy(count: int) -> None:
    """The float32 error is relative where the log-density is larger than 1."""
    header("ranges", "cases", "worst error, float64", "float32")
    for name, hard in ("of experiments", False), ("far beyond", True):
        cases = wiener_quadrature.random_cases(count, 0, hard).astype(np.float32).astype(float)
        exact, errors = by_quadrature(cases), []
        for double in True, False:
            with jax.enable_x64(double):
                error = abs(np.asarray(log_densities(cases)) - exact)
            errors.append(np.max(error if double else error / np.maximum(abs(exact), 1)))
        row(name, count, *errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000, help="in the timed likelihood")
    parser.add_argument("--cases", type=int, default=500, help="random cases in each range")
    args = parser.parse_args()
    speed(args.trials)
    if args.cases:
        accuracy(args.cases)


if __name__ == "__main__":
    main()
