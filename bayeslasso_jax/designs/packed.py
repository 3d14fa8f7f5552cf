"""A sparse matrix laid out for XLA, which gathers several times faster than it scatters."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.numerics.pytrees import Pytree, static

_WIDEST = 8


class Packed(Pytree):
    """Each row is cut into pieces of one width, so that only a piece's sum has to be scattered."""

    values: Array
    column_of: Array
    """Both have shape (width, pieces)."""
    row_of: Array
    rows: int = static()

    @classmethod
    def of(cls, matrix: Any) -> "Packed":
        """From a SciPy matrix in CSR format."""
        n, lengths = matrix.shape[0], np.diff(matrix.indptr)
        width = int(np.clip(np.ceil(matrix.nnz / n), 1, _WIDEST))
        pieces = -(-lengths // width)
        gaps = width * (np.cumsum(pieces) - pieces) - matrix.indptr[:-1]
        piece, slot = np.divmod(np.arange(matrix.nnz) + np.repeat(gaps, lengths), width)
        values, column_of = (np.zeros((width, pieces.sum()), t) for t in (matrix.dtype, np.int32))
        values[slot, piece], column_of[slot, piece] = matrix.data, matrix.indices
        parts: Any = values, column_of, np.repeat(np.arange(n, dtype=np.int32), pieces)
        return cls(*parts, rows=n)  # type: ignore[misc]

    def times(self, vectors: Array) -> Array:
        """For each vector along the last axis."""
        unchecked: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        pairs = zip(self.values, self.column_of, strict=True)
        sums = sum(values * vectors.at[..., index].get(**unchecked) for values, index in pairs)
        blank = jnp.zeros((*vectors.shape[:-1], self.rows), vectors.dtype)
        return blank.at[..., self.row_of].add(sums, **unchecked)
