"""Batches, single calls and a large path on an accelerator, beside the CPU and the best rival.

Each row runs in its own process, on Linux, and those on one core run first. With no accelerator
there are only the CPU's rows, and the large path is smaller.
"""

import argparse
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import header, row

CORES = sorted(os.sched_getaffinity(0))


class Run(NamedTuple):
    """A call of device_jobs: on so many CPU cores, or on the default device."""

    title: str
    job: str
    count: int
    cores: int | None


class Job(NamedTuple):
    title: str
    on_cpu: int
    on_accelerator: int
    tolerance: float = 1e-8
    """Rounding can flip one accept step, after which chains agree only in distribution."""
    is_batch: bool = True
    rival: Run | None = None


JOBS = {
    "lassos": Job(
        "lassos of 100 × 200",
        4096,
        10_000,
        rival=Run("a scikit-learn loop", "scikit_learn", 500, 1),
    ),
    "outcomes": Job("outcomes on one X of 71 × 4,000", 512, 4096),
    "posteriors": Job(
        "posteriors of 442 × 10",
        256,
        1000,
        0.02,
        rival=Run("plain NumPyro NUTS", "plain_nuts", 1, 1),
    ),
    "chains": Job("short chains of one posterior", 64, 4096, 0.02),
    "exits": Job(
        "exit draws", 10**6, 10**8, rival=Run("polyagamma, symmetric only", "polyagamma", 10**6, 1)
    ),
    "one_cv": Job("direct CVs of 442 × 64", 1, 1, is_batch=False),
    "one_posterior": Job("direct posteriors of 442 × 10", 1, 1, 0.02, is_batch=False),
    "large_path": Job("paths of n × 4n", 1000, 5000, 1e-6, is_batch=False),
}


def apart(call: str, cores: Sequence[int] = ()) -> Any:
    """A call of device_jobs in a new process: on these CPU cores, or on the default device."""
    pin = f"os.sched_setaffinity(0, {cores})" if cores else ""
    program = (
        f"import os, pickle, sys\n{pin}\nimport device_jobs\n"
        f"pickle.dump(device_jobs.{call}, open(sys.argv[1], 'wb'))"
    )
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(len(cores))} if cores else {}
    with tempfile.TemporaryDirectory() as folder:
        # With an empty store of programs, the first call is the first ever.
        environment = os.environ | settings | {"XDG_CACHE_HOME": folder}
        command = [sys.executable, "-c", program, answer := Path(folder, "answer")]
        subprocess.run(command, check=True, cwd=Path(__file__).parent, env=environment)
        return pickle.loads(answer.read_bytes())


def runs_of(name: str, accelerated: bool, quick: bool) -> list[Run]:
    """The job's rows. A rival comes last."""
    job, runs = JOBS[name], []
    if job.is_batch:
        runs.append(Run("one CPU core", name, job.on_cpu, 1))
    if not (job.is_batch and accelerated):
        count = job.on_accelerator if accelerated else job.on_cpu
        runs.append(Run(f"{len(CORES)} CPU cores", name, count, len(CORES)))
    if accelerated:
        runs.append(Run("", name, job.on_accelerator, None))
    if job.rival and (job.rival.job != "polyagamma" or importlib.util.find_spec("polyagamma")):
        runs.append(job.rival)
    return [run._replace(count=min(run.count, 32)) for run in runs] if quick else runs


def measure(run: Run, first_core: int = 0) -> Any:
    cores = CORES[first_core:][: run.cores or 0]
    return apart(f"measure({run.job!r}, {run.count})", cores)


def side_by_side(runs: list[Run]) -> dict[Run, Any]:
    """Measure runs that each take one core, on at most half of the cores at once."""
    width, measured = max(len(CORES) // 2, 1), {}
    with ThreadPoolExecutor(width) as pool:
        for start in range(0, len(runs), width):
            wave = runs[start : start + width]
            measured.update(zip(wave, pool.map(measure, wave, range(width)), strict=True))
    return measured


def compare(name: str, runs: list[Run], measured: dict[Run, Any]) -> bool:
    """Print the job's rows, and say whether their answers agree."""
    job, base, expected, agree = JOBS[name], None, None, True
    for run in runs:
        seconds, first, answers, device = measured.get(run) or measure(run)
        rate = (run.count if job.is_batch else 1) / seconds
        base, expected, differs = base or rate, answers if expected is None else expected, ""
        if run.job == name:
            agree &= (difference := np.abs(answers - expected).max()) < job.tolerance
            differs = f"{difference:.0e}"
        row(job.title, run.title or device, f"{run.count:,}", rate, first, rate / base, differs)
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "memory"], default=[*JOBS, "memory"])
    args = parser.parse_args()
    accelerated = apart("jax.default_backend()") != "cpu"
    if not accelerated:
        print("No accelerator: these are CPU figures only.")
    header(
        "job, in float64",
        "on",
        "size",
        "a second",
        "first call, s",
        "× its first row",
        "differs by",
    )
    runs = {name: runs_of(name, accelerated, args.quick) for name in JOBS if name in args.jobs}
    measured = side_by_side([run for own in runs.values() for run in own if run.cores == 1])
    agree = [compare(name, own, measured) for name, own in runs.items()]
    if "memory" in args.jobs:
        # Both counts fill whole chunks.
        count = 16 if args.quick else 16_384 if accelerated else 512
        header("peak memory, MB", f"{count:,} lassos", f"{10 * count:,} lassos")
        row(
            "the accelerator's" if accelerated else "the process's", *apart(f"peak_memory({count})")
        )
    sys.exit(0 if all(agree) else "The devices do not give the same answers.")


if __name__ == "__main__":
    main()
