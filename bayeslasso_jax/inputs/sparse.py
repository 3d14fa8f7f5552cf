"""Reads a sparse X: SciPy's in any format, JAX's, or a pandas frame of sparse columns."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from bayeslasso_jax.designs.sparse import Sparse
from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.numerics.tracing import is_traced


def is_sparse(X: Any) -> bool:
    if labels.row_index(X) is not None and X.ndim == 2:
        return all(getattr(dtype, "fill_value", None) == 0 for dtype in X.dtypes)
    return scipy.sparse.issparse(X) or isinstance(X, Sparse) or _is_of_jax(X)


def _is_of_jax(X: Any) -> bool:
    """The module is slow to import, and whoever has such an array has imported it."""
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(X, module.BCOO | module.BCSR)


def read(X: Any, name: str) -> Sparse:
    """A copy, in the precision that it has. Duplicate entries are summed."""
    if isinstance(X, Sparse):
        return X
    names = labels.column_names(X)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"{name} must be a non-empty matrix (n, p), but has shape {X.shape}")
    if _is_of_jax(X):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if X.n_sparse != 2:
            raise ValueError(f"{name} must be sparse in both axes, with no batch or dense axis")
        if is_traced(X):
            return _read_traced(X)
        # An entry whose index is out of range is padding.
        values, places = np.asarray(X.data), np.asarray(X.indices)
        real = np.all(places < X.shape, 1)
        X = scipy.sparse.coo_array((values[real], tuple(places[real].T)), X.shape)
    X = X.sparse.to_coo() if names else X
    checks.as_numeric(name, np.zeros(0, X.dtype))
    # Duplicates are summed in the caller's type, as toarray() sums them.
    matrix = scipy.sparse.csc_array(X, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
    if max(matrix.shape) < 2**31:
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
    design = Sparse.of(matrix)
    if not (finite := np.isfinite(matrix.data)).all():
        value, row, column = (x[np.argmin(finite)] for x in (matrix.data, *_places(design)))
        label = repr(names[column]) if names else column
        raise ValueError(f"{name} must be finite, but column {label} holds {value} in row {row}")
    return design


def _places(design: Sparse) -> tuple[Any, Any]:
    return design.row_of, design.column_of


def _read_traced(X: Any) -> Sparse:
    (n, p), by_column = X.shape, X.T.sum_duplicates(nse=X.nse)
    column_of, row_of = by_column.indices.T
    values = jnp.where((row_of < n) & (column_of < p), by_column.data, 0).astype(float)
    return Sparse(
        values, jnp.minimum(row_of, n - 1), jnp.minimum(column_of, p - 1), jnp.zeros(p), n
    )


def refuse_blurred(design: Sparse, used: Any, names: labels.Names | None) -> None:
    """Only a column without zeros can vary too little beside its size for float32."""
    if is_traced((design, used)):
        return
    matrix, (n, p) = design.entries, design.shape
    full = np.flatnonzero((np.diff(matrix.indptr) == n) & np.broadcast_to(used, p))
    if full.size:
        columns = matrix[:, full].toarray()
        shown: Any = [names[j] if names else j for j in full.tolist()]
        blurring.in_fit("X", columns, True, shown)
        blurring.refuse_before_rounding("X", columns, shown)
