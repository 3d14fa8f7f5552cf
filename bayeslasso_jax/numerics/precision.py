"""The two kinds of call. A traced one follows JAX's precision; a direct one computes in float64."""

import contextvars
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bayeslasso_jax.numerics import keys, lapack, placement
from bayeslasso_jax.numerics.tracing import is_traced

P = ParamSpec("P")
R = TypeVar("R")

_FLOAT32 = np.finfo(np.float32)
_rounds: contextvars.ContextVar[bool | None] = contextvars.ContextVar("rounds", default=None)
"""Whether the direct call in progress will be rounded to float32, or None outside one."""


def float_dtype() -> np.dtype:
    """The float type of JAX's current precision setting."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def is_direct(arguments: Any) -> bool:
    """Whether nothing is traced. Inside ``jit``, work on constants is traced too."""
    return not is_traced((arguments, jax.device_put(0)))


def in_direct_call() -> bool:
    return _rounds.get() is not None


@contextmanager
def _marked(rounds: bool | None) -> Iterator[None]:
    token = _rounds.set(rounds)
    try:
        yield
    finally:
        _rounds.reset(token)


@contextmanager
def direct_call(arguments: Any = None, is_large: bool = False) -> Iterator[Any]:
    """Float64, for this thread only, and stored programs. Nothing inside may be traced.

    It runs on the CPU unless it ``is_large``, and gives the ``arguments`` for use on its device.
    """
    with (
        _marked(float_dtype() == np.float32),
        jax.enable_x64(True),
        placement.chosen_for(arguments, is_large) as placed,
    ):
        yield placed


def tracing() -> AbstractContextManager:
    """For a function that a direct call is compiling, which is not itself a direct call."""
    return _marked(None)


def direct_in_float64(fn: Callable[P, R]) -> Callable[P, R]:
    """Run a direct call of ``fn`` in float64, and give its result back in JAX's precision."""

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not is_direct((args, kwargs)):
            with tracing():
                return fn(*args, **kwargs)
        given, chains = (*args, *kwargs.values()), kwargs.get("num_chains")
        entries = placement.entries(given)
        is_large = placement.is_large(given, chains) or kwargs.get("solver") == "lockstep"
        with direct_call((args, kwargs), is_large) as (args, kwargs), lapack.blas_for(entries):
            result = fn(*args, **kwargs)
        return rounded(result) if float_dtype() == np.float32 else on_device(result)

    return call


def rounded(tree: Any) -> Any:
    """Float64 results in float32. A part that has a ``rounded`` method keeps what it needs."""

    def has_method(part: Any) -> bool:
        return hasattr(part, "rounded")

    def one(part: Any) -> Any:
        return part.rounded() if has_method(part) else _to_float32(np.asarray(part))

    return jax.tree.map(one, tree, is_leaf=has_method)


def on_device(tree: Any) -> Any:
    """As JAX arrays. A result that has an ``on_device`` method may leave parts in NumPy."""

    return tree.on_device() if hasattr(tree, "on_device") else jax.device_put(tree)


def _to_float32(array: np.ndarray) -> Any:
    """An array stays as it is, in NumPy, if rounding would make an entry zero or infinite."""
    if array.dtype.kind == "f":
        size = np.abs(array)
        if np.any((size > _FLOAT32.max) & (size < np.inf) | (size < _FLOAT32.tiny) & (size > 0)):
            return array
    return jax.device_put(array)


def will_round() -> bool:
    """Whether the result of the direct call in progress is going to be rounded to float32."""
    return bool(_rounds.get())


def round_up(value: Any) -> Any:
    """For a bound that must still hold after the direct call in progress has been rounded."""
    if not will_round() or not _FLOAT32.tiny < float(value) < _FLOAT32.max:
        return value
    nearest = np.float32(value)
    return float(nearest if float(nearest) >= float(value) else np.nextafter(nearest, np.inf))


def on_host(tree: Any) -> Any:
    """The arrays in NumPy, where float64 survives pickling whatever JAX's setting is."""

    def move(leaf: Any) -> Any:
        return np.asarray(leaf) if isinstance(leaf, jax.Array) and not keys.is_key(leaf) else leaf

    return jax.tree.map(move, tree)


def in_working_precision(tree: Any) -> Any:
    """For an object, such as a prior, that may have been made under another precision."""

    def convert(leaf: Any) -> Any:
        if not hasattr(leaf, "dtype") or not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return (leaf if is_traced(leaf) else np.asarray(leaf)).astype(float_dtype())

    return jax.tree.map(convert, tree)
