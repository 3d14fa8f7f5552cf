"""The preparation of X and y that the mode and the posterior share."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import checks
from bayeslasso_jax.families import Family
from bayeslasso_jax.tracing import is_traced


class Data(NamedTuple):
    """X and y in the working precision; the caller's values are these plus the shifts."""

    X: Array
    y: Array
    x_shift: Array
    y_shift: Array


def column_names(X: Any) -> tuple[str, ...] | None:
    """The column names of a pandas or polars frame."""
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def as_matrix(X: Any, name: str = "X", columns: int | None = None) -> Any:
    X = checks.as_numeric(name, X)
    if X.ndim != 2 or 0 in X.shape:
        hint = f"; for one predictor pass {name}[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"{name} must be a non-empty matrix (n, p), but has shape {X.shape}{hint}")
    if columns not in (None, X.shape[1]):
        raise ValueError(f"{name} must have {columns} columns, but has {X.shape[1]}")
    return X


def as_outcome(y: Any, n: int, family: Family, name: str = "y") -> Any:
    y = checks.as_numeric(name, y)
    if y.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), one value per row, but has {y.shape}")
    y = y.reshape(n)
    checks.require(name, y, family.admits, family.outcomes)
    return y


def as_data(X: Any, y: Any, family: Family, fit_intercept: Any) -> Data:
    """Check the shapes and y, and convert both to the working precision."""
    X = as_matrix(X)
    y = as_outcome(y, X.shape[0], family)
    may_shift = not is_traced(fit_intercept) and bool(fit_intercept)
    X, x_shift = _narrow("X", X, may_shift)
    y, y_shift = _narrow("y", y, may_shift and family.quadratic)
    return Data(X, y, x_shift, y_shift)


def _narrow(name: str, values: Any, may_shift: bool) -> tuple[Array, Any]:
    """Rounding 1.7e9 ± 100 to float32 would erase it, so the offset is taken out first."""
    shift = np.zeros(values.shape[1:])
    narrows = checks.float_dtype() == np.float32 and values.dtype != np.float32
    if may_shift and narrows and isinstance(values, np.ndarray) and np.isfinite(values).all():
        middle = np.quantile(values[:: len(values) // 64 + 1].astype(float), 0.5, 0, method="lower")
        shift = checks.as_float(name, middle).astype(np.float64)
        values = values - shift
    return checks.as_float(name, values), checks.as_float(name, shift)


def centre(values: Array, weights: Array, enabled: Any) -> tuple[Array, Array]:
    """Subtract the weighted mean of the rows if ``enabled``; return the result and the mean.

    Measuring from one of the rows first makes a constant column exactly zero, and keeps a large
    offset from swamping the sum.
    """
    origin = jnp.where(enabled, values[jnp.argmax(weights)], 0)
    offset = jnp.where(enabled, weights @ (values - origin) / jnp.sum(weights), 0)
    return (values - origin) - offset, origin + offset


def column_norms(centred: Array, mean: Array, weights: Array) -> tuple[Array, Array]:
    """Weighted column norms (1 for a constant column), and which columns vary at all."""
    squares = weights @ centred**2
    # A spread within float64 rounding of the mean, as between 0.3 and 0.1 + 0.2, is no spread.
    constant = squares <= jnp.sum(weights) * (np.finfo(np.float64).eps * mean) ** 2
    return jnp.sqrt(jnp.where(constant, 1, squares)), ~constant
