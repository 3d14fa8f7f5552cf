"""Checks on arguments. Shapes are always checked, and values whenever they are concrete."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from bayeslasso_jax.numerics import keys
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.tracing import is_traced


def as_numeric(name: str, value: Any) -> Any:
    """``value`` as a NumPy or JAX array of real numbers, in whatever precision it has."""
    if scipy.sparse.issparse(value):
        raise ValueError(f"{name} cannot be a sparse matrix here; pass {name}.toarray()")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop or fill them")
    try:
        if not isinstance(value, jax.Array):
            value = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        if value.dtype.kind == "O":
            value = value.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if value.dtype.kind in "cUSMm":
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def as_float(name: str, value: Any, shape: tuple[int, ...] | None = None) -> Any:
    """``value`` in the working precision. Host data stays on the host, where checks are cheap."""
    array = as_numeric(name, value)
    if shape is not None and array.shape != shape:
        wanted = f"have shape {shape}" if shape else "be a single number"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}")
    with np.errstate(over="ignore"):
        return array if array.dtype == float_dtype() else array.astype(float_dtype())


def require(name: str, value: Any, holds: Callable[[np.ndarray], Any], wanted: str) -> None:
    """Raise, naming the first offending entry, unless ``holds`` is true of every entry."""
    if is_traced(value):
        return
    array = np.asarray(value)
    good = np.asarray(holds(array))
    if not good.all():
        index = np.unravel_index(np.argmin(good), good.shape)
        place = f"{name}[{', '.join(map(str, index))}]" if index else "it"
        raise ValueError(f"{name} must be {wanted}, but {place} is {array[index]}")


def require_finite(name: str, value: Any) -> None:
    require(name, value, np.isfinite, "finite")


def require_positive(name: str, value: Any) -> None:
    require(name, value, lambda v: (v > 0) & np.isfinite(v), "positive and finite")


def require_non_negative(name: str, value: Any) -> None:
    require(name, value, lambda v: v >= 0, "zero or positive")


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but it is {value!r}")


def require_finite_columns(X: Any, names: Sequence[str] | None) -> None:
    """Raise, naming the column, if ``X`` holds NaN or an infinity."""
    if is_traced(X):
        return
    finite = np.isfinite(np.asarray(X))
    if not finite.all():
        row, column = np.unravel_index(np.argmin(finite), finite.shape)
        label = repr(names[int(column)]) if names else column
        value = np.asarray(X)[row, column]
        hint = ". Drop such rows, or fit with fill_missing=True" * bool(np.isnan(value))
        raise ValueError(f"X must be finite, but column {label} holds {value} in row {row}{hint}")


def as_key(key: Any) -> jax.Array:
    """A typed key, from either of JAX's kinds."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and keys.is_key(key) and shape == ():
        return key
    if dtype == np.uint32 and len(shape or ()) == 1:
        return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}")
