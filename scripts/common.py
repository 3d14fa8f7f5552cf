"""What the benchmarks share: data, a timer and a table. It needs nothing but NumPy."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BINARY = ("saheart", "colon", "leukemia")


class Timed(NamedTuple):
    seconds: float
    first: float
    """The first call, which for JAX includes compilation."""
    result: Any


def timed(call: Callable[[], Any], budget: float = 1.0, warm: bool = True) -> Timed:
    """The best of the calls that fit in ``budget`` seconds; ``warm`` insists on a second call."""
    times: list[float] = []
    while len(times) < 1 + warm or (sum(times[warm:]) < budget and len(times) < 50):
        seconds, result = _once(call)
        times.append(seconds)
    return Timed(min(times), times[0], result)


def timed_in_turn(calls: Sequence[Callable[[], Any]], rounds: int) -> list[Timed]:
    """Medians of calls that alternate, so that a machine's changing speed favours none of them."""
    firsts = [_once(call) for call in calls]
    medians = np.median([[_once(call)[0] for call in calls] for _ in range(rounds)], 0)
    return [Timed(median, *first) for median, first in zip(medians, firsts, strict=True)]


def _once(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call()
    for part in result if isinstance(result, tuple) else (result,):
        getattr(part, "block_until_ready", lambda: None)()
    return time.perf_counter() - began, result


def peak_megabytes() -> float:
    """Of this process, on Linux. ``getrusage`` would count the parent's peak as well."""
    return float(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def parser_with_data(description: str | None, names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder of NAME.npz files that hold X and y")
    parser.add_argument(
        "--sets", nargs="+", default=names, help="names, or shapes such as 500x5000"
    )
    return parser


def synthetic(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """AR(0.5) columns, 30 signals, and a signal-to-noise ratio of 9."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(p, n))
    for j in range(1, p):
        X[j] = 0.5 * X[j - 1] + 0.75**0.5 * X[j]
    signal = rng.normal(size=min(30, p)) @ X[rng.choice(p, min(30, p), replace=False)]
    return np.ascontiguousarray(X.T), signal + signal.std() / 3 * rng.normal(size=n)


def load(folder: Path, name: str, standardise: bool = True) -> tuple[np.ndarray, np.ndarray]:
    if name[0].isdigit():
        X, y = synthetic(*map(int, name.split("x")))
    else:
        with np.load(folder / f"{name}.npz") as data:
            X, y = np.ascontiguousarray(data["X"], float), data["y"].astype(float)
    return ((X - X.mean(0)) / X.std(0) if standardise else X), y


def family_of(name: str) -> str:
    return "binomial" if name in BINARY else "gaussian"


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def header(*titles: str) -> None:
    """Start a Markdown table."""
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells: Any) -> None:
    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.3g}"

    print("| " + " | ".join(map(text, cells)) + " |", flush=True)
