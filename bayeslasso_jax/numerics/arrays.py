"""One implementation for two array libraries.

Code that is written with ``xp`` and the helpers here runs in JAX, or inside ``in_numpy`` in NumPy,
where no shape has to be compiled.
"""

import contextvars
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

S = TypeVar("S")

_numpy = contextvars.ContextVar("numpy", default=False)


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr(np if _numpy.get() else jnp, name)


xp: Any = _Namespace()
"""``numpy`` or ``jax.numpy``, whichever is in use."""


def uses_numpy() -> bool:
    return _numpy.get()


@contextmanager
def in_numpy(enabled: bool = True) -> Iterator[None]:
    """Overflow and division by zero pass in silence, as they do in JAX."""
    token = _numpy.set(enabled)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _numpy.reset(token)


def stop_gradient(tree: S) -> S:
    return tree if uses_numpy() else lax.stop_gradient(tree)


def while_loop(condition: Callable[[S], Any], body: Callable[[S], S], state: S) -> S:
    if not uses_numpy():
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def select(flag: Any, if_true: S, if_false: S) -> S:
    """One of two trees."""
    if uses_numpy():
        return if_true if flag else if_false
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), if_true, if_false)


def for_each(fn: Callable[..., Any], *stacks: Any) -> Any:
    """``fn`` along the first axis of its arguments. It returns one array."""
    if uses_numpy():
        return np.stack([fn(*members) for members in zip(*stacks, strict=True)])
    return jax.vmap(fn)(*stacks)


def sum_by(values: Any, index: Any, count: int) -> Any:
    """Along the last axis, the sum of the values that have each index from 0 to ``count`` − 1."""
    if uses_numpy() and values.ndim == 1 and values.size:
        return np.bincount(index, values, count)
    shape = (*values.shape[:-1], count)
    if not uses_numpy():
        return jnp.zeros(shape, values.dtype).at[..., index].add(values)
    index = (index + count * np.arange(math.prod(shape[:-1]))[:, None]).ravel()
    return np.bincount(index, values.ravel(), math.prod(shape)).astype(float).reshape(shape)


def sigmoid(x: Any) -> Any:
    return scipy.special.expit(x) if uses_numpy() else jax.nn.sigmoid(x)


def softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x))) if uses_numpy() else jax.nn.softplus(x)


def gammaln(x: Any) -> Any:
    return scipy.special.gammaln(x) if uses_numpy() else jax.scipy.special.gammaln(1.0 * x)


def top_indices(values: Any, count: int) -> Any:
    """The places of the ``count`` largest values, largest first, and the earlier first in a tie."""
    if not uses_numpy():
        return lax.top_k(values, count)[1]
    values = np.where(np.isnan(values), np.inf, values)
    candidates = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return candidates[np.argsort(-values[candidates], kind="stable")[:count]]


def first_true(flags: Any) -> Any:
    """The place of the first true flag, or the length. XLA's argmax is several times slower."""
    return xp.min(xp.where(flags, xp.arange(len(flags), dtype=np.int32), len(flags)))


def window(start: Any, length: int, total: int) -> tuple[Any, int]:
    """The offset and length of a window on ``total`` rows that covers those from ``start`` on.

    JAX's has a fixed length, so near the end it begins before ``start``.
    """
    if uses_numpy():
        return start, min(length, total - int(start))
    return jnp.minimum(start, max(total - length, 0)), min(length, total)


def rows_at(array: Any, offset: Any, count: int) -> Any:
    if uses_numpy():
        return array[offset : offset + count]
    return lax.dynamic_slice_in_dim(array, offset, count)


def max_from_row(array: Any, first: Any) -> Any:
    """The largest entry of each column of ``array[first:]``."""
    if uses_numpy():
        return array[first:].max(0)
    return jnp.max(jnp.where(jnp.arange(len(array))[:, None] >= first, array, -jnp.inf), 0)


def with_rows(array: Any, offset: Any, rows: Any, first: Any) -> Any:
    """Write ``rows[first:]`` from row ``offset + first`` on. NumPy reuses ``array``'s memory."""
    if uses_numpy():
        array[offset + first : offset + len(rows)] = rows[first:]
        return array
    fresh = (jnp.arange(len(rows)) >= first).reshape((-1,) + (1,) * (rows.ndim - 1))
    merged = jnp.where(fresh, rows, rows_at(array, offset, len(rows)))
    return lax.dynamic_update_slice_in_dim(array, merged, offset, 0)


def with_columns(array: Any, columns: Any, values: Any) -> Any:
    """Write ``values`` at these places of the last axis. NumPy reuses ``array``'s memory."""
    if uses_numpy():
        array[..., columns] = values
        return array
    return array.at[..., columns].set(values)


def pad_to(array: Any, *shape: int, fill: Any = 0) -> Any:
    """``array`` in the first corner of one of this shape."""
    if array.shape == shape:
        return array
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
