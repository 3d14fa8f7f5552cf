"""Batches, single calls and a large path on an accelerator, beside the CPU and the best rival.

Each row runs in its own process, on Linux, and is printed as it comes. With no accelerator there
are only the CPU's rows, and the large path is smaller.
"""

import argparse
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import header, row


class Job(NamedTuple):
    title: str
    on_cpu: int
    on_accelerator: int
    tolerance: float = 1e-8
    """Rounding can flip one accept step, after which chains agree only in distribution."""
    is_batch: bool = True
    rival: tuple[str, str, int] | None = None


JOBS = {
    "lassos": Job(
        "lassos of 100 × 200", 4096, 10_000, rival=("scikit_learn", "a scikit-learn loop", 500)
    ),
    "outcomes": Job("outcomes on one X of 71 × 4,000", 512, 4096),
    "posteriors": Job(
        "posteriors of 442 × 10", 256, 1000, 0.02, rival=("plain_nuts", "plain NumPyro NUTS", 1)
    ),
    "chains": Job("short chains of one posterior", 64, 4096, 0.02),
    "exits": Job(
        "exit draws", 10**6, 10**8, rival=("polyagamma", "polyagamma, symmetric only", 10**6)
    ),
    "one_cv": Job("direct CVs of 442 × 64", 1, 1, is_batch=False),
    "one_posterior": Job("direct posteriors of 442 × 10", 1, 1, 0.02, is_batch=False),
    "large_path": Job("paths of n × 4n", 1000, 5000, 1e-6, is_batch=False),
}


def apart(call: str, cores: int | None = None) -> Any:
    """A call of device_jobs in a new process: on so many CPU cores, or on the default device."""
    pin = f"os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])" if cores else ""
    program = (
        f"import os, pickle, sys\n{pin}\nimport device_jobs\n"
        f"pickle.dump(device_jobs.{call}, open(sys.argv[1], 'wb'))"
    )
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(cores)} if cores else {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, answer := Path(folder, "answer")]
        subprocess.run(command, check=True, cwd=Path(__file__).parent, env=os.environ | settings)
        return pickle.loads(answer.read_bytes())


def compare(name: str, job: Job, accelerated: bool, quick: bool) -> bool:
    """Print the job's rows, and say whether their answers agree."""
    cores, places = len(os.sched_getaffinity(0)), list[tuple[str, int | None]]()
    places += [("one CPU core", 1)] * job.is_batch
    places += [(f"{cores} CPU cores", cores)] * (not (job.is_batch and accelerated))
    places += [("", None)] * accelerated
    base, expected, agree = None, None, True
    for place, pinned in places:
        same_size = accelerated and (pinned is None or not job.is_batch)
        count = job.on_accelerator if same_size else job.on_cpu
        count = min(count, 32) if quick else count
        seconds, first, answers, device = apart(f"measure({name!r}, {count})", pinned)
        rate = (count if job.is_batch else 1) / seconds
        base, expected = base or rate, answers if expected is None else expected
        agree &= (difference := np.abs(answers - expected).max()) < job.tolerance
        row(job.title, place or device, f"{count:,}", rate, first, rate / base, f"{difference:.0e}")
    if job.rival and (job.rival[0] != "polyagamma" or importlib.util.find_spec("polyagamma")):
        rival, title, count = job.rival
        seconds, first, *_ = apart(f"measure({rival!r}, {count})", 1)
        row(job.title, title, f"{count:,}", count / seconds, first, count / seconds / base, "")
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
    agree = [compare(x, JOBS[x], accelerated, args.quick) for x in JOBS if x in args.jobs]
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
