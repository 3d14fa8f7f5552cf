"""How each column of a frame becomes columns of numbers, in the fitted rows and in new ones."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from bayeslasso_jax.frames import levels
from bayeslasso_jax.inputs import labels

MOST_DENSE = 50_000_000
"""A design of more numbers than this is sparse, if most of its columns are indicators."""


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of the fitted frame: a number if it has no ``levels``, and otherwise a category."""

    name: str
    levels: tuple[str, ...] = ()
    reference: str | None = None
    """The level that has no indicator, if there is one."""
    fill: tuple[float, ...] | None = None
    """What stands for a missing cell, in each column of ``terms``. None refuses one."""
    marks_missing: bool = False
    """Whether there is an indicator of a missing cell."""

    @property
    def terms(self) -> list[str]:
        """The names of the number, or of the levels' indicators."""
        coded = [f"{self.name}={level}" for level in self.levels if level != self.reference]
        return coded if self.levels else [self.name]

    @property
    def names(self) -> list[str]:
        return self.terms + [f"{self.name} is missing"] * self.marks_missing

    @property
    def has_every_level(self) -> bool:
        return len(self.levels) > 1 and self.reference is None

    def indicators(self) -> Any:
        """A sparse row for each level, then for a level that was not fitted, then for a gap.

        A new level has no indicator, or lies midway between a reference and the one other level.
        """
        coded = [level != self.reference for level in self.levels]
        new = np.full((1, sum(coded)), 0.0 if self.has_every_level else 1 / len(self.levels))
        known = scipy.sparse.eye_array(len(coded), format="csr")[:, np.flatnonzero(coded)]
        return scipy.sparse.vstack([known, new, np.array([self.fill or 0 * new[0]])], "csr")


class Rows(NamedTuple):
    matrix: Any
    """A NumPy array, or a SciPy one."""
    unseen: dict[int, np.ndarray]
    """By its place among the frame's columns, the rows in which a category has a new level."""


@dataclasses.dataclass(frozen=True)
class Encoding:
    """What a fit has learned of a frame's categories and missing cells.

    Attributes:
        columns: for each column of the frame, its ``name``, any ``levels`` and ``reference``
            level, and the ``fill`` of a missing cell.
    """

    columns: tuple[Column, ...]

    @classmethod
    def of_numbers(cls, names: Sequence[str]) -> "Encoding":
        return cls(tuple(map(Column, names)))

    @functools.cached_property
    def names(self) -> labels.Names:
        """The name of each coefficient."""
        return tuple(name for column in self.columns for name in column.names)

    @functools.cached_property
    def sources(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.columns)), [len(c.names) for c in self.columns])

    def transform(self, X: Any) -> Any:
        """The design of some rows. A level that was not fitted is refused.

        Args:
            X: a frame that has the fitted columns, in any order.

        Returns:
            An array with a column for each of ``names``. It is sparse if it is very large.
        """
        return self.read(X).matrix

    def as_frame(self, X: Any, y: Any) -> Any:
        """The design with its names, and with the row labels of X, or else those of y."""
        import pandas as pd

        matrix, index = self.transform(X), labels.row_index(X, y)
        index = index if index is not None and len(index) == np.shape(matrix)[0] else None
        if scipy.sparse.issparse(matrix):
            column, matrix = pd.arrays.SparseArray.from_spmatrix, matrix.tocsc()
            matrix = {name: column(matrix[:, [j]]) for j, name in enumerate(self.names)}
        return pd.DataFrame(matrix, index, self.names, copy=False)

    def read(self, X: Any, takes_new: Callable[[int], bool] = lambda _: False) -> Rows:
        # ``takes_new`` says whether the category at a place may have a new level.
        given = tuple(column.name for column in self.columns)
        if labels.column_names(X) is None:
            if np.shape(X)[1:] != (len(given),) or any(column.levels for column in self.columns):
                return Rows(X, {})  # An array can only be a design already.
            X = as_pandas(X, given)
        frame = as_pandas(labels.select_columns("X", X, given))
        numeric = [k for k, column in enumerate(self.columns) if not column.levels]
        numbers = dict(zip(numeric, as_numbers(frame.iloc[:, numeric]).T, strict=True))
        blocks, unseen = [], dict[int, np.ndarray]()
        for k, column in enumerate(self.columns):
            if column.levels:
                codes = _codes(column, frame.iloc[:, k], functools.partial(takes_new, k))
                gaps, new = codes < 0, codes == len(column.levels)
                blocks.append(column.indicators()[codes])
                unseen |= {k: new} if new.any() else {}
            else:
                gaps = np.isnan(numbers[k])
                blocks.append(np.where(gaps, column.fill or 0, numbers[k])[:, None])
            if column.fill is None and gaps.any():
                raise missing_cells(column.name, frame.index[gaps])
            blocks += [1.0 * gaps[:, None]] * column.marks_missing
        return Rows(self._join(blocks, len(frame)), unseen)

    def _join(self, blocks: list[Any], n: int) -> Any:
        if n * len(self.names) > MOST_DENSE and len(self.names) > 10 * len(blocks):
            return scipy.sparse.hstack([scipy.sparse.csc_array(x) for x in blocks], "csc")
        return np.hstack([x.toarray() if scipy.sparse.issparse(x) else x for x in blocks])


def as_pandas(X: Any, names: Sequence[str] | None = None) -> Any:
    """A pandas or polars frame, or an array whose columns have these ``names``."""
    import pandas as pd

    if labels.column_names(X) is None:
        return pd.DataFrame(np.asarray(X), columns=names)
    if isinstance(X, pd.DataFrame):
        return X
    if not hasattr(X, "to_pandas"):
        raise ValueError(f"X must be a pandas or polars DataFrame, not a {type(X).__name__}")
    frame = X.to_pandas()
    # But for an Enum's, polars' levels come in the order in which they happened to be met.
    for name, cells in frame.select_dtypes("category").items():
        if not cells.cat.ordered:
            frame[name] = cells.cat.reorder_categories(levels.in_order(list(cells.cat.categories)))
    return frame


def as_numbers(frame: Any) -> np.ndarray:
    """In float64, with NaN for a missing cell."""
    plain = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    values = np.empty(frame.shape, order="F")
    values[:, plain] = frame.iloc[:, plain].to_numpy(np.float64, na_value=np.nan)
    for k in np.flatnonzero(~plain):
        try:
            values[:, k] = frame.iloc[:, k].astype(object).to_numpy(na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {frame.columns[k]!r} must hold numbers: {error}") from None
    return values


def missing_cells(name: str, rows: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} has missing cells, in the rows {labels.listed(list(rows))}. Drop those "
        "rows, or fit with fill_missing=True."
    )


def _codes(column: Column, cells: Any, takes_new: Callable[[], bool]) -> np.ndarray:
    """Each cell's row of ``Column.indicators``."""
    codes, distinct = cells.factorize()
    given = [levels.as_label(value) for value in distinct.tolist()]
    places = levels.find(given, column.levels)
    new = [label for label, place in zip(given, places, strict=True) if place is None]
    if new and not takes_new():
        raise ValueError(
            f"Column {column.name!r} has {labels.listed(new)}, which no fitted row had; its levels "
            f"are {labels.listed(column.levels)}. Only a posterior can predict a new level, and "
            "only of a category that is shrunk."
        )
    return np.array([len(column.levels) if k is None else k for k in places] + [-1])[codes]
