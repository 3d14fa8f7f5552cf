"""The preparation of X and y that the mode and the posterior share."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.designs.sparse import Sparse
from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import blurring, checks, labels, sparse
from bayeslasso_jax.numerics.precision import float_dtype, in_working_precision
from bayeslasso_jax.numerics.tracing import is_traced

LARGEST_OFFSET = 80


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
    offset: Array | None
    """A family whose loss depends only on y − eta has had it taken out of y."""

    def offset_for(self, family: Family) -> Array | None:
        """What is left to add to eta."""
        return None if family.is_location else self.offset


def as_matrix(X: Any, name: str = "X", columns: int | None = None) -> Any:
    """An array, or a ``Sparse``."""
    if sparse.is_sparse(X):
        X = sparse.read(X, name)
    else:
        X = checks.as_numeric(name, X.as_array() if isinstance(X, Design) else X)
    if len(X.shape) != 2 or 0 in X.shape:
        hint = f"; for one predictor pass {name}[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"{name} must be a non-empty matrix (n, p), but has shape {X.shape}{hint}")
    if columns not in (None, X.shape[1]):
        raise ValueError(f"{name} must have {columns} columns, but has {X.shape[1]}")
    return X


def as_offset(offset: Any, n: int, index: Any, width: int | None = None) -> Any:
    """One number for each row, or for each row and class. A single number serves them all."""
    if offset is None:
        return None
    offset = checks.as_numeric("offset", labels.match_rows("offset", offset, index))
    shape = (n,) if width is None else (n, width)
    if offset.shape in ((), (n, 1)):
        offset = (offset.reshape(-1, 1) + np.zeros((n, width or 1), np.float32)).reshape(shape)
    if offset.shape != shape:
        shared = "" if width is None else f", or ({n}, 1) if all share it"
        raise ValueError(f"offset must have shape {shape}{shared}, but has {offset.shape}")
    checks.require("offset", offset, np.isfinite, "finite; an exposure of 0 has no logarithm")
    return offset


def require_offset_if(needed: bool, offset: Any) -> None:
    if needed and offset is None:
        raise ValueError(
            "This fit was made with an offset, so its predictions need one: pass offset=, or "
            "offset=0 for a unit of exposure"
        )


def as_weights(weights: Any, n: int, index: Any) -> Any:
    weights = labels.match_rows("sample_weight", weights, index)
    weights = checks.as_float("sample_weight", np.ones(n) if weights is None else weights, (n,))
    checks.require_non_negative("sample_weight", weights)
    checks.require_finite("sample_weight", weights)
    if not is_traced(weights) and not np.asarray(weights).any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def as_data(
    X: Any, y: Any, family: Family, fit_intercept: Any, weights: Any = None, offset: Any = None
) -> tuple[Data, Family]:
    """Match the rows, check the shapes and y, and convert all to the working precision.

    ``weights`` are the columns' own, infinite for one that is left out. The family that is returned
    has what it needed to learn from y.
    """
    names, index = labels.column_names(X), labels.row_index(X, y)
    X = X if isinstance(X, Design) else as_matrix(X)
    n, p = X.shape
    y, family = family.read(labels.match_rows("y", y, index), n, index, "y")
    offset = as_offset(offset, n, index, family.num_classes)
    if offset is not None and family.is_location:
        y = y - 1.0 * offset
    elif offset is not None:
        wanted = f"within ±{LARGEST_OFFSET}: it is added to eta, so give an exposure as its log"
        checks.require("offset", offset, lambda v: abs(v) <= LARGEST_OFFSET, wanted)
    may_shift = not is_traced(fit_intercept) and bool(fit_intercept)
    # Beside an intercept only the variation of a column counts.
    centred = fit_intercept != 0
    used = np.shape(weights) != (p,) or weights < np.inf

    def blurs(names: labels.Names | None) -> Any:
        in_y = family.is_location and blurring.in_fit("y", y, centred)
        if not family.has_independent_rows:
            # The last column orders the rows, and rounding would tie them.
            in_y = blurring.in_fit("y", y[:, -1], True)
        return (
            np.False_ if isinstance(X, Design) else blurring.in_fit("X", X, centred & used, names)
        ) | in_y

    blurred = blurs(names)
    if isinstance(X, Sparse):
        sparse.refuse_blurred(X, centred & used, names)
    X, x_shift = narrow("X", X, may_shift)
    y, y_shift = narrow("y", y, may_shift and family.is_location)
    if is_traced(fit_intercept):
        # No offset could be taken out, so it is this rounding that may have blurred a column.
        blurred = blurs(None)
    offset = offset if offset is None else checks.as_float("offset", offset)
    y_shift = y_shift if family.is_location else y_shift.sum()
    return Data(X, y, x_shift, y_shift, blurred, offset), in_working_precision(family)


def require_something_to_fit(y: Any, weights: Any, family: Family) -> None:
    if not is_traced((y, weights)):
        degenerate = family.is_degenerate(np.asarray(y), np.asarray(weights))
        if not is_traced(degenerate) and degenerate:
            what = family.describe_degenerate(np.asarray(y), np.asarray(weights))
            raise ValueError(f"y holds {what}, so there is nothing to fit")


def narrow(name: str, values: Any, may_shift: bool) -> tuple[Any, Any]:
    """Rounding 1.7e9 ± 100 to float32 would erase it, so a large offset is taken out first."""
    shift = np.zeros(values.shape[1:])
    if isinstance(values, Design):
        return in_working_precision(values), checks.as_float(name, shift)
    narrows = float_dtype() == np.float32 and values.dtype != np.float32
    if may_shift and narrows and isinstance(values, np.ndarray) and np.isfinite(values).all():
        rows = values[:: len(values) // 64 + 1].astype(float)
        middle = np.quantile(rows, 0.5, 0, method="lower")
        shift = np.where(np.abs(middle) > 8 * rows.std(0), middle, 0)
        shift = checks.as_float(name, shift).astype(np.float64)
        values = values - shift
    return checks.as_float(name, values), checks.as_float(name, shift)
