"""Finds columns, such as 1.7e9 ± 100, that vary too little beside their size for float32."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.inputs.labels import Names
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.tracing import is_traced

_STEP = np.finfo(np.float32).eps
_LEAST_STEPS = 200
_FEWEST_ROWS = 10
"""Fewer rows than this may be close together by chance."""


def in_fit(name: str, values: Any, used: Any, names: Names | None = None) -> Any:
    """Whether rounding has blurred a ``used`` column. Outside a trace, this raises if so."""
    if not _is_rounded(values):
        return np.False_
    if is_traced((values, used)):
        return _any_coarse(values, used)
    remedy = "Pass the data as float64, in NumPy or a frame, or subtract the mean first."
    _refuse(name, values, used, names, remedy)
    return np.False_


def in_prediction(name: str, X: Any, coef: Any, names: Names | None = None) -> Any:
    """The same for new rows, in the columns whose rounding would show in the predictions."""
    if isinstance(X, Design) or len(X) < _FEWEST_ROWS or not _is_rounded(X):
        return np.False_
    X, coef = (x if is_traced(x) else np.asarray(x) for x in (X, coef))
    effect = abs(coef).reshape(-1, X.shape[1]).max(0)
    spread = (effect * (X.max(0) - X.min(0))).sum()
    return in_fit(name, X, 1000 * _STEP * abs(X).max(0) * effect > spread, names)


def refuse_before_rounding(name: str, values: Any, names: Names | None = None) -> None:
    """For data that a trace is about to round. Afterwards 1.7e9 ± 10 would pass for a constant."""
    if float_dtype() == np.float32 and not is_traced(values) and len(values) >= _FEWEST_ROWS:
        _refuse(name, values, True, names, "Subtract its mean, or turn on float64.")


def _is_rounded(values: Any) -> bool:
    return values.dtype == np.float32 or (is_traced(values) and float_dtype() == np.float32)


def _is_coarse(values: Any) -> Any:
    high, low = values.max(0), values.min(0)
    span, size = high - low, abs(high)
    varies = span > 4 * np.finfo(np.float64).eps * size
    # Whole numbers, such as 202401, are exact, and rounding would not have made them whole.
    whole = (values.round() == values).all(0) & (size < 2**22)
    return varies & ~whole & (span < _LEAST_STEPS * _STEP * size)


@compiled()
def _any_coarse(values: Array, used: Array) -> Array:
    return jnp.any(_is_coarse(values.astype(float)) & used)


def _refuse(name: str, values: Any, used: Any, names: Names | None, remedy: str) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        coarse = np.argwhere(np.atleast_1d(_is_coarse(1.0 * np.asarray(values)) & np.asarray(used)))
    if coarse.size:
        label = repr(names[coarse[0, -1]]) if names else coarse[0, -1]
        subject = f"Column {label} of {name}" if values.ndim > 1 else name
        raise ValueError(f"{subject} varies too little beside its size for float32. {remedy}")
