"""Which device a call runs on. A direct call chooses; a traced one goes where its data are."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
import numpy as np
import scipy.sparse

from bayeslasso_jax.numerics import keys

_LEAST_ENTRIES, _LEAST_CHAINS = 50_000_000, 256
"""Below both, a CPU has finished before an accelerator's programs would have compiled."""


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


def current() -> Any:
    """The device that arrays go to, unless they are committed to another."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def runs_in_lockstep() -> bool:
    """Whether the device gains from advancing all members of a batch together."""
    return is_accelerator(current())


def has_accelerator() -> bool:
    return is_accelerator(jax.local_devices()[0])


def on_cpu() -> AbstractContextManager:
    """Nothing changes where there is only a CPU, or where JAX has been told to use none."""
    if not runs_in_lockstep() or (device := _cpu()) is None:
        return nullcontext()
    return jax.default_device(device)


def _cpu() -> Any:
    try:
        return next(x for x in jax.local_devices(backend="cpu") if not is_accelerator(x))
    except (RuntimeError, StopIteration):
        return None


def entries(arguments: Any) -> int:
    """Of the largest dense array or frame."""
    leaves = [x for x in arguments if not scipy.sparse.issparse(x)]
    shapes = [getattr(x, "shape", None) for x in leaves]
    return max((math.prod(shape) for shape in shapes if isinstance(shape, tuple)), default=0)


def is_large(entries: int, chains: Any) -> bool:
    return entries >= _LEAST_ENTRIES or (isinstance(chains, int) and chains >= _LEAST_CHAINS)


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
        devices = max(arrays, key=lambda x: x.size).sharding.addressable_devices
        context: Any = jax.default_device(min(devices, key=lambda device: device.id))
    else:
        context = nullcontext() if is_large else on_cpu()
    with context:
        yield arguments if runs_in_lockstep() else jax.tree.map(_uncommitted, arguments)


def _uncommitted(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return keys.from_bits(jax.tree.map(np.asarray, keys.to_bits(leaf)))
