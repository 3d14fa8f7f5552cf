"""The preparation of X and y that the mode and the posterior share."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.numerics.precision import float_dtype, in_working_precision
from bayeslasso_jax.numerics.tracing import is_traced


class Data(NamedTuple):
    """X and y in the working precision; the caller's values are these plus the shifts.

    The shifts are zero unless float64 data on the host have been rounded for a trace in float32.
    """

    X: Any
    """An array, or a ``Design``."""
    y: Array
    x_shift: Array
    y_shift: Array
    blurred: Array
    """Whether float32 has blurred a column's variation. Only traced data can be."""


def as_matrix(X: Any, name: str = "X", columns: int | None = None) -> Any:
    X = checks.as_numeric(name, X.as_array() if isinstance(X, Design) else X)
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


def as_data(X: Any, y: Any, family: Family, fit_intercept: Any, weights: Any = None) -> Data:
    """Match the rows, check the shapes and y, and convert both to the working precision.

    ``weights`` are the columns' own, infinite for one that is left out.
    """
    if isinstance(X, Design):
        # The outcome is read as it is beside any other X.
        data = as_data(np.zeros((X.shape[0], 1)), y, family, fit_intercept)
        shift: Any = np.zeros(X.shape[1], data.y.dtype)
        return data._replace(X=in_working_precision(X), x_shift=shift)
    names, y = labels.column_names(X), labels.match_rows("y", y, labels.row_index(X))
    X = as_matrix(X)
    y = as_outcome(y, X.shape[0], family)
    may_shift = not is_traced(fit_intercept) and bool(fit_intercept)
    # Beside an intercept only the variation of a column counts.
    centred = fit_intercept != 0
    used = np.shape(weights) != X.shape[1:] or weights < np.inf
    blurred = blurring.in_fit("X", X, centred & used, names) | blurring.in_fit("y", y, centred)
    X, x_shift = narrow("X", X, may_shift)
    y, y_shift = narrow("y", y, may_shift and family.is_location)
    if is_traced(fit_intercept):
        # No offset could be taken out, so it is this rounding that may have blurred a column.
        blurred = blurring.in_fit("X", X, centred & used) | blurring.in_fit("y", y, centred)
    return Data(X, y, x_shift, y_shift, blurred)


def require_something_to_fit(y: Any, weights: Any, family: Family) -> None:
    if not is_traced((y, weights)):
        degenerate = family.is_degenerate(np.asarray(y), np.asarray(weights))
        if not is_traced(degenerate) and degenerate:
            raise ValueError(f"y holds {family.degenerate_outcomes}, so there is nothing to fit")


def narrow(name: str, values: Any, may_shift: bool) -> tuple[Array, Any]:
    """Rounding 1.7e9 ± 100 to float32 would erase it, so a large offset is taken out first."""
    shift = np.zeros(values.shape[1:])
    narrows = float_dtype() == np.float32 and values.dtype != np.float32
    if may_shift and narrows and isinstance(values, np.ndarray) and np.isfinite(values).all():
        rows = values[:: len(values) // 64 + 1].astype(float)
        middle = np.quantile(rows, 0.5, 0, method="lower")
        shift = np.where(np.abs(middle) > 8 * rows.std(0), middle, 0)
        shift = checks.as_float(name, shift).astype(np.float64)
        values = values - shift
    return checks.as_float(name, values), checks.as_float(name, shift)
