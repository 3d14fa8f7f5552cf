"""Batched modes, chains and exit draws on JAX's default device, beside the CPU and its best rival.

With no accelerator the default device is the CPU, and the batches are smaller. Each CPU setting
runs in its own process, on Linux: one device on one core, one device on all the cores (JAX's
default), and one device for each core.
"""

import argparse
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import header, peak_megabytes, row, timed

LAM, CHECKED, BUDGET = 20.0, 16, 10.0
JOBS = {"modes": "lassos of 100 × 200", "chains": "posteriors of 442 × 10", "exits": "exit draws"}


def regressions(count: int, n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Member k is the same whatever the count."""
    X = np.random.default_rng(0).standard_normal((count, n, p))
    return X, X[:, :, :5].sum(2) + np.random.default_rng(1).standard_normal((count, n))


def ours(sizes: dict[str, int]) -> dict[str, Any]:
    """For each job: members a second, seconds of compilation, and the first few answers."""
    import jax

    import bayeslasso_jax as bl

    jax.config.update("jax_enable_x64", True)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(sizes["chains"]))
    problems, data = regressions(sizes["modes"], 100, 200), regressions(sizes["chains"], 442, 10)
    modes = bl.batched(lambda X, y: bl.lasso(X, y, LAM).coef)
    chains = bl.batched(lambda key, X, y: bl.sample(key, X, y, num_chains=1).coef.mean((0, 1)))
    law = bl.BrownianExit(-0.5, 2.0, 0.7)
    exits = jax.jit(lambda key: law.sample(key, (sizes["exits"],)))
    runs = {
        "modes": timed(lambda: modes(*problems), BUDGET),
        "chains": timed(lambda: chains(keys, *data), BUDGET),
        "exits": timed(lambda: exits(keys[0])[0]),
    }
    figures: dict[str, Any] = {
        job: (sizes[job] / run.seconds, run.first - run.seconds, np.asarray(run.result[:CHECKED]))
        for job, run in runs.items()
    }
    return figures | {"device": jax.devices()[0].device_kind}


def peak_memory(count: int) -> list[float]:
    """The device's peak so far in MB, after ``count`` simulated lassos, then ten times as many."""
    import jax

    import bayeslasso_jax as bl

    def member(key: jax.Array) -> jax.Array:
        data = jax.random.normal(key, (100, 201))
        return bl.lasso(data[:, 1:], data[:, :6].sum(1), LAM).coef[0]

    jax.config.update("jax_enable_x64", True)
    run, peaks = bl.batched(member), []
    for size in (count, 10 * count):
        run(jax.random.split(jax.random.key(0), size))
        stats = jax.devices()[0].memory_stats()
        peaks.append(stats["peak_bytes_in_use"] / 2**20 if stats else peak_megabytes())
    return peaks


def rivals(count: int) -> dict[str, tuple[str, float]]:
    import jax
    import plain_numpyro
    from sklearn.linear_model import Lasso

    jax.config.update("jax_enable_x64", True)
    X, y = regressions(count, 100, 200)
    lasso = Lasso(LAM / 100, tol=5e-9, max_iter=10**6)
    loop = timed(lambda: [lasso.fit(*problem) for problem in zip(X, y, strict=True)])
    data, nuts = regressions(1, 442, 10), jax.jit(plain_numpyro.run, static_argnums=3)
    chain = timed(lambda: nuts(jax.random.key(0), data[0][0], data[1][0], "gaussian")["coef"])
    found = {
        "modes": ("scikit-learn loop", count / loop.seconds),
        "chains": ("plain NumPyro NUTS", 1 / chain.seconds),
    }
    if importlib.util.find_spec("polyagamma"):
        from polyagamma import random_polyagamma

        draws = timed(lambda: random_polyagamma(1, 1.4, size=10**6))
        found["exits"] = ("polyagamma, symmetric only", 1e6 / draws.seconds)
    return found


def on_cpu(cores: int, devices: int, call: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        program = (
            f"import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])\n"
            "import pickle, sys, bench_device\n"
            f"pickle.dump(bench_device.{call}, open(sys.argv[1], 'wb'))"
        )
        settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, "-c", program, answer]
        subprocess.run(command, check=True, cwd=Path(__file__).parent, env=settings)
        return pickle.loads(answer.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny batches, to check that it runs")
    quick = parser.parse_args().quick
    import jax

    small = {"modes": 4096, "chains": 256, "exits": 10**6}
    small = {"modes": CHECKED, "chains": CHECKED, "exits": 1000} if quick else small
    cores = len(os.sched_getaffinity(0))
    results = {"one CPU core": on_cpu(1, 1, f"ours({small})")}
    results["one CPU device"] = on_cpu(cores, 1, f"ours({small})")
    results[f"{cores} CPU devices"] = on_cpu(cores, cores, f"ours({small})")
    on_accelerator = jax.default_backend() != "cpu"
    # Measured before the timings, because a peak cannot be reset. Both counts fill whole chunks.
    count = CHECKED if quick else 16_384 if on_accelerator else 256 * cores
    peaks = peak_memory(count) if on_accelerator else on_cpu(cores, cores, f"peak_memory({count})")
    if not on_accelerator:
        print("No accelerator: these are CPU figures only.")
    else:
        found = ours(small if quick else {"modes": 10_000, "chains": 1000, "exits": 10**8})
        results[found["device"]] = found
    others = on_cpu(1, 1, f"rivals({min(small['modes'], 500)})")

    titles = "a second", "compilation, s", "× one core", "× the rival", "answers differ by"
    header("job, in float64", "on", *titles)
    agree = True
    for job, title in JOBS.items():
        base, _, expected = results["one CPU core"][job]
        rival, rival_rate = others.get(job, ("", np.nan))
        for name, figures in results.items():
            rate, compilation, answers = figures[job]
            difference = np.abs(answers - expected).max()
            # Rounding can flip one accept step, after which chains agree only in distribution.
            agree &= difference < (0.02 if job == "chains" else 1e-9)
            row(title, name, rate, compilation, rate / base, rate / rival_rate, f"{difference:.0e}")
        if rival:
            row(title, rival, rival_rate, "", rival_rate / base, 1, "")
    header("peak memory, MB", f"{count:,} lassos", f"{10 * count:,} lassos")
    row("the accelerator's" if on_accelerator else "the whole process's", *peaks)
    sys.exit(0 if agree else "The devices do not give the same answers.")


if __name__ == "__main__":
    main()
