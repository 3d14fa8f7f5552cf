"""Keeps LAPACK's threads from hanging a CPU, or crowding it.

jaxlib hands a large batch of matrices to XLA's threads, and waits for them. If every one of those
threads does so at once, as happens with a device for each core or with several independent
batches, they all wait for ever. One matrix, or a batch that is little work, is done on the spot.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from threadpoolctl import ThreadpoolController

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.arrays import uses_numpy

R = TypeVar("R")

_LITTLE_WORK = 20_000
"""Multiplications: a tenth of where jaxlib turns to the threads."""
_MANY, _TINY = 8, 16
"""The least batch, and the most rows, for ``for_many_tiny``."""

_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), 0


def safe_batch(shapes: Sequence[Sequence[int]]) -> int:
    """How many calls may go together, given the shapes of one's matrix and other arguments."""
    work = max(map(math.prod, shapes)) * min(shapes[0])
    return max(_LITTLE_WORK // max(work, 1), 1)


def in_small_batches(
    fn: Callable[..., R], for_many_tiny: Callable[..., R] | None = None
) -> Callable[..., R]:
    """Make ``vmap`` of ``fn(matrix, ...)`` safe on a CPU. The result is not for differentiating.

    ``for_many_tiny`` does the same job without LAPACK, whose every call takes a lock that all the
    cores share. On tiny matrices they would spend their time waiting for it.
    """

    @custom_vmap
    def stacked(*args: Array) -> R:
        batch = args[0].shape[:-2]
        if not batch:
            return fn(*args)
        shapes = [x.shape[len(batch) :] for x in args]
        flat = [x.reshape(math.prod(batch), *shape) for x, shape in zip(args, shapes, strict=True)]
        if for_many_tiny and math.prod(batch) >= _MANY and 0 < shapes[0][0] <= _TINY:
            out = jax.vmap(for_many_tiny)(*flat)
        else:
            out = lax.map(lambda own: fn(*own), flat, batch_size=safe_batch(shapes))
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), out)

    @stacked.def_vmap
    def _(size: int, batched: list[bool], *args: Array) -> tuple[R, Any]:
        pairs = zip(args, batched, strict=True)
        out = stacked(*(x if b else jnp.broadcast_to(x, (size, *x.shape)) for x, b in pairs))
        return out, jax.tree.map(lambda _: True, out)

    return functools.wraps(fn)(
        lambda *args: (fn if runs_in_lockstep() or uses_numpy() else stacked)(*args)
    )


@contextmanager
def blas_shared_by(workers: int) -> Iterator[None]:
    """With several workers at once, threads of BLAS would compete with them for the cores.

    The limit is the whole process's, so the first user sets it and the last one lifts it.
    """
    global _blas_users
    if workers <= 1:
        yield
        return
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_one_blas_thread())
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


def blas_for(entries: int) -> AbstractContextManager:
    """On a middling matrix BLAS's threads gain nothing, and beside other work they lose much.

    A small matrix does not wake them, and a large one repays them.
    """
    return blas_shared_by(2 if 20_000 < entries < 2_000_000 else 1)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """threadpoolctl 3.8 lets only the thread that set a limit lift it, so one thread does both."""
    with ThreadPoolExecutor(1) as owner:
        limit = owner.submit(_blas().limit, limits=1).result()
        try:
            yield
        finally:
            owner.submit(limit.restore_original_limits).result()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
