"""What a person waits for: first calls and whole commands, each in a new process, on Linux.

JAX keeps its defaults. A "used" store has seen a dozen other shapes, and is copied for each
process, so that one measurement cannot help the next.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import geometric_mean, header, load, parser_with_data, row, synthetic

HERE = Path(__file__).parent
SETS = ("diabetes64", "eyedata", "riboflavin", "wheat")
JOBS = ("lasso", "cross_validate", "LassoCV.fit", "short sample", "logistic")
PARTS = ("sets", "shapes", "commands")


def random_shapes(count: int, seed: int) -> list[tuple[int, int]]:
    """Even in the log, from 30 × 5 to 2,000 × 5,000."""
    logs = np.random.default_rng(seed).uniform(np.log([30, 5]), np.log([2000, 5000]), (count, 2))
    return [(int(n), int(p)) for n, p in np.exp(logs)]


def save(path: Path, X: np.ndarray, y: np.ndarray) -> Path:
    np.savez(path, X=X, y=y)
    return path


def run(command: list[Any], cache: Path) -> list[float]:
    settings = os.environ | {"XDG_CACHE_HOME": str(cache)}
    done = subprocess.run([*map(str, command)], env=settings, check=True, stdout=subprocess.PIPE)
    return [float(word) for word in done.stdout.split()]


def worker(job: str, rounds: int, *files: Path) -> list[Any]:
    return [sys.executable, HERE / "first_call_worker.py", job, rounds, *files]


def in_new_process(job: str, rounds: int, file: Path, store: Path | None = None) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        if store:
            shutil.copytree(store, cache, dirs_exist_ok=True)
        return run(worker(job, rounds, file), Path(cache))


def on_real_sets(args: Any, folder: Path, used: Path) -> None:
    print("\nSeconds. Ours: with an empty store, with a used one, again, and with a row fewer.")
    header("data", "cv.glmnet", "LassoCV", "cross_validate", "sample")
    ratios = []
    for name in args.sets:
        X, y = load(args.data, name)
        file = save(folder / "set.npz", X, y)
        X.tofile(folder / "X")
        y.tofile(folder / "y")
        (glmnet,) = run([args.rscript, HERE / "cv_glmnet.R", folder], folder)
        (sklearn,) = in_new_process("scikit-learn", 1, file)
        ours = [
            in_new_process(job, 1, file) + in_new_process(job, 3, file, used)
            for job in ("cross_validate", "sample")[: 1 + (X.size < 100_000)]
        ]
        row(name, glmnet, sklearn, *(", ".join(f"{t:.2f}" for t in times) for times in ours))
        ratios.append(ours[0][1] / glmnet)
    print(f"\nA first call with a used store, over cv.glmnet: {geometric_mean(ratios):.2f}")


def on_new_shapes(count: int, folder: Path, used: Path) -> None:
    extra: dict[str, list[float]] = {job: [] for job in JOBS}
    for seed, shape in enumerate(random_shapes(count, 1)):
        file = save(folder / "new.npz", *synthetic(*shape, seed))
        for job in JOBS:
            first, second = in_new_process(job, 2, file, used)
            extra[job].append(first - second)
    print(f"\nSeconds by which a first call exceeds the second, on {count} new shapes")
    header("job", "median", "worst", "share within 0.5")
    for job, times in extra.items():
        row(job, float(np.median(times)), max(times), float(np.mean(np.array(times) <= 0.5)))


def on_commands(folder: Path) -> None:
    header("command", "empty store, s", "filled, s", "peak MB")
    commands = {"demo": ["demo"]}
    for n, p in ((100_000, 50), (200, 20_000)):
        table, names = folder / f"{n}.csv", ",".join([*(f"x{j}" for j in range(p)), "y"])
        np.savetxt(table, np.column_stack(synthetic(n, p)), "%.6g", ",", header=names, comments="")
        options = ["--target", "y", "--prior", "laplace", "--overwrite", "--out", folder / "out"]
        commands[f"fit, {n:,} × {p:,}"] = ["fit", table, *options]
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            (empty, _), (filled, peak) = (time_command(arguments, cache) for _ in range(2))
        row(name, empty, filled, peak)


def time_command(arguments: list[Any], cache: str) -> tuple[float, float]:
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-m", "bayeslasso_jax", *map(str, arguments)],
        env=os.environ | {"XDG_CACHE_HOME": cache},
        stdout=quiet,
        stderr=quiet,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"bayeslasso {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    parser = parser_with_data(__doc__, SETS)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has glmnet")
    parser.add_argument("--shapes", type=int, default=15, help="how many new shapes to try")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, used = Path(scratch), Path(scratch, "used")
        if set(args.parts) - {"commands"}:
            seen = enumerate(random_shapes(12, 0))
            files = [save(folder / f"seen{k}.npz", *synthetic(*shape, k)) for k, shape in seen]
            for job in JOBS:
                run(worker(job, 1, *files), used)
        if "sets" in args.parts:
            on_real_sets(args, folder, used)
        if "shapes" in args.parts:
            on_new_shapes(args.shapes, folder, used)
        if "commands" in args.parts:
            on_commands(folder)


if __name__ == "__main__":
    main()
