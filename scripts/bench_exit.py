"""Time exact exit-time draws beside rtdists, diffrax and polyagamma, in float64."""

import argparse
import importlib.util
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeslasso_jax.brownian import BrownianExit, polya_gamma

LOWER, UPPER, DRIFT = -0.5, 2.0, 0.7


class Timing(NamedTuple):
    """The best run's time for one draw, and the relative error of the mean with its own error."""

    per_draw: float
    compilation: float
    error: float
    standard_error: float


def measure(draw: Callable[[], Any], exact: Any, repeats: int, compilation: float = 0) -> Timing:
    """Time ``draw``, whose result has the mean ``exact``."""
    best = np.inf
    for _ in range(repeats):
        began = time.perf_counter()
        draws = jax.block_until_ready(draw())
        best = min(best, time.perf_counter() - began)
    times = np.asarray(draws[0] if isinstance(draws, tuple) else draws)
    errors = (times - np.asarray(exact)) / np.mean(exact)
    return Timing(best / errors.size, compilation, errors.mean(), errors.std() / errors.size**0.5)


def measure_jax(draw: Callable[..., Any], argument: Any, exact: Any, repeats: int) -> Timing:
    """Compile ``draw(key, argument)``, with the argument traced, and time it."""
    key, argument = jax.random.key(0), jax.device_put(argument)
    began = time.perf_counter()
    compiled = jax.jit(draw).lower(key, argument).compile()
    return measure(lambda: compiled(key, argument), exact, repeats, time.perf_counter() - began)


def time_ours(law: BrownianExit, shape: tuple[int, ...], repeats: int) -> Timing:
    return measure_jax(lambda key, law: law.sample(key, shape), law, law.mean, repeats)


def time_rtdists(count: int, exact: float, repeats: int) -> Timing | str:
    if shutil.which("Rscript") is None:
        return "Rscript is not installed"
    script = Path(__file__).with_suffix(".R")
    command = ["Rscript", *map(str, (script, count, LOWER, UPPER, DRIFT, repeats))]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        return " ".join(finished.stderr.split())
    seconds, mean, error = map(float, finished.stdout.split())
    return Timing(seconds / count, 0, mean / exact - 1, error / exact)


def time_diffrax(count: int, exact: float) -> Timing | str:
    """Euler steps of 1e-3 until an event, with diffrax's cheapest Brownian path."""
    if importlib.util.find_spec("diffrax") is None:
        return "diffrax is not installed"
    import diffrax

    def one_path(key: jax.Array, drift: jax.Array) -> jax.Array:
        terms: Any = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, args: drift),
            diffrax.ControlTerm(lambda t, y, args: 1.0, diffrax.UnsafeBrownianPath((), key)),
        )
        event = diffrax.Event(lambda t, y, args, **_: (y <= LOWER) | (y >= UPPER))
        options = {"event": event, "adjoint": diffrax.ForwardMode(), "max_steps": 100_000}
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0.0, 99.0, 1e-3, 0.0, **options).ts[0]

    def draw(key: jax.Array, drift: jax.Array) -> jax.Array:
        return jax.vmap(one_path, (0, None))(jax.random.split(key, count), drift)

    return measure_jax(draw, DRIFT, exact, repeats=1)


def time_polyagamma(count: int, exact: float, repeats: int) -> Timing | str:
    """The time to leave [−1, 1] is four times PG(1, 2 drift)."""
    if importlib.util.find_spec("polyagamma") is None:
        return "polyagamma is not installed"
    from polyagamma import random_polyagamma

    generator = np.random.default_rng(0)
    return measure(
        lambda: random_polyagamma(1, 2 * DRIFT, size=count, random_state=generator),
        exact / 4,
        repeats,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few draws, to check that it runs")
    count, stepped, repeats = (20_000, 50, 1) if parser.parse_args().quick else (10**6, 10**4, 5)
    jax.config.update("jax_enable_x64", True)

    skewed, centred = BrownianExit(LOWER, UPPER, DRIFT), BrownianExit(-1, 1, DRIFT)
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (4, count))
    varied = BrownianExit(LOWER * factors[0], UPPER * factors[1], DRIFT * factors[2], factors[3])
    tilts = jnp.full(count, 2 * DRIFT)
    timings = {
        "asymmetric": time_ours(skewed, (count,), repeats),
        "per-draw parameters": time_ours(varied, (), repeats),
        "rtdists": time_rtdists(count, float(skewed.mean), min(repeats, 3)),
        "diffrax": time_diffrax(stepped, float(skewed.mean)),
        "symmetric": time_ours(centred, (count,), repeats),
        "polya_gamma": measure_jax(polya_gamma, tilts, centred.mean / 4, repeats),
        "polyagamma": time_polyagamma(count, float(centred.mean), repeats),
    }

    print(f"{count:,} draws ({stepped:,} for diffrax) on {jax.devices()[0].device_kind}\n")
    print(f"{'':20}{'µs a draw':>11}{'compile, s':>12}   error in the mean")
    for name, timing in timings.items():
        if isinstance(timing, str):
            print(f"{name:20} skipped: {timing}")
            continue
        costs = f"{timing.per_draw * 1e6:11.3f}{timing.compilation:12.1f}"
        print(f"{name:20}{costs}   {timing.error:+.2%} ± {timing.standard_error:.2%}")
    print()
    for top, bottom, target in [
        ("rtdists", "asymmetric", "at least 5"),
        ("diffrax", "asymmetric", "at least 500"),
        ("per-draw parameters", "asymmetric", "at most 2"),
        ("symmetric", "polyagamma", "at most 2"),
        ("polya_gamma", "polyagamma", "at most 2"),
    ]:
        above, below = timings[top], timings[bottom]
        if isinstance(above, Timing) and isinstance(below, Timing):
            print(f"{top} / {bottom}: {above.per_draw / below.per_draw:.2f} (target: {target})")


if __name__ == "__main__":
    main()
