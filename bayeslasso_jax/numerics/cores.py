"""The CPU's cores, for independent jobs whose work releases the interpreter's lock."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from bayeslasso_jax.numerics import lapack

J = TypeVar("J")
R = TypeVar("R")


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(
    work: Callable[[J], R],
    jobs: Sequence[J],
    most: int | None = None,
    stop: Callable[[], None] = lambda: None,
) -> list[R]:
    """``work`` of each job, on at ``most`` so many threads, in the caller's precision and context.

    On an error or an interrupt, ``stop`` tells the jobs that are running to end early.
    """
    workers = min(len(jobs), available(), most or len(jobs))
    if workers <= 1:
        return [work(job) for job in jobs]
    context, float64 = contextvars.copy_context(), jax.config.values["jax_enable_x64"]
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def run(job: J) -> R:
        with jax.enable_x64(float64), jax.default_device(device):
            return context.copy().run(work, job)

    with lapack.blas_shared_by(workers), ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(run, jobs))
        finally:
            stop()
