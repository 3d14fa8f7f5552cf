"""Which device a call runs on. A direct call chooses; a traced one goes where its data are."""

import contextvars
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
import scipy.sparse

from bayeslasso_jax.brownian import device
from bayeslasso_jax.numerics import keys

_LEAST_ENTRIES, _LEAST_CHAINS = 50_000_000, 512
"""Below both, a CPU has finished before an accelerator's programs would have compiled."""
_has_target = contextvars.ContextVar("has_target", default=False)


def has_accelerator() -> bool:
    return device.is_accelerator(jax.local_devices()[0])


def on_cpu() -> AbstractContextManager:
    """Nothing changes where there is only a CPU, or where JAX has been told to use none."""
    if not device.runs_in_lockstep() or (cpu := _cpu()) is None:
        return nullcontext()
    return jax.default_device(cpu)


@contextmanager
def tracing_for(target: Any) -> Iterator[None]:
    """Make a trace take the branches that suit this device, and no others."""
    token = _has_target.set(True)
    try:
        # JAX keys its traces on the default device, so these are not reused for other calls.
        with jax.default_device(target) if has_accelerator() else nullcontext():
            yield
    finally:
        _has_target.reset(token)


def is_open() -> bool:
    """Whether the trace in progress may be compiled for either a CPU or an accelerator."""
    return has_accelerator() and not _has_target.get()


def _cpu() -> Any:
    try:
        return next(x for x in jax.local_devices(backend="cpu") if not device.is_accelerator(x))
    except (RuntimeError, StopIteration):
        return None


def entries(arguments: Iterable[Any]) -> int:
    """Of the largest array or frame."""
    shapes = [getattr(x, "shape", None) for x in arguments]
    return max((math.prod(shape) for shape in shapes if isinstance(shape, tuple)), default=0)


def _is_sparse(x: Any) -> bool:
    dtypes = x.dtypes if hasattr(x, "iloc") and x.ndim == 2 else ()
    return scipy.sparse.issparse(x) or any(hasattr(dtype, "fill_value") for dtype in dtypes)


def is_large(arguments: Iterable[Any], chains: Any) -> bool:
    large = (x for x in arguments if entries([x]) >= _LEAST_ENTRIES)
    return not all(map(_is_sparse, large)) or (isinstance(chains, int) and chains >= _LEAST_CHAINS)


@contextmanager
def chosen_for(arguments: Any, is_large: bool) -> Iterator[Any]:
    """Make a direct call's device the default one, and give its ``arguments`` for use there.

    A large call runs where its largest JAX array is, or else on the default device.
    """
    if not has_accelerator():
        yield arguments
        return
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array) and x.ndim > 1]
    if is_large and arrays:
        devices: Any = max(arrays, key=lambda x: x.size).sharding.addressable_devices
        context: Any = jax.default_device(min(devices, key=lambda x: x.id))
    else:
        context = nullcontext() if is_large else on_cpu()
    with context:
        yield arguments if device.runs_in_lockstep() else jax.tree.map(_uncommitted, arguments)


def _uncommitted(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return keys.from_bits(jax.tree.map(np.asarray, keys.to_bits(leaf)))
