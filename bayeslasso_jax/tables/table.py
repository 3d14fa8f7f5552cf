"""A file's cells as text, with the means to point back at the file."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslasso_jax.tables.cells import decimal_marks, fold, listing, quote


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of stripped text. Nothing has been typed yet, so nothing has been lost."""

    source: str
    columns: dict[str, np.ndarray]
    lines: np.ndarray
    """Each row's line in a text file, or its row in a sheet or Parquet file, counted from 1."""
    separator: str | None = None
    """None for Parquet and xlsx."""
    decimal: str | None = None
    unnamed: frozenset[str] = frozenset()
    footer_settled: bool = False
    """The user has said where the data ends, so the last row is not suspected of being a total."""
    notes: tuple[str, ...] = ()
    prefix: str = "--"
    """How the options that locate this table in its file begin; see ``read_table``."""

    def find(self, name: str) -> str | None:
        """The file's spelling of a column name, ignoring case and extra spaces."""
        return self._names.get(fold(name))

    def require(self, name: str, option: str) -> str:
        found = self.find(name)
        if found is None:
            raise ValueError(f"{option}: {self.no_such_column(name)}")
        return found

    def no_such_column(self, name: str) -> str:
        similar = [self._names[key] for key in difflib.get_close_matches(fold(name), self._names)]
        if similar:
            hint = f"Did you mean {listing(similar)}?"
        else:
            hint = f"Its columns are {listing(list(self.columns), 20)}."
            hint += f" If those are not the names, pass {self.prefix}header-line."
        if len(self.columns) == 1 and self.separator:
            hint += " Only one column was found: if there are more, pass --separator."
        return f"{self.source} has no column {quote(name)}. {hint}"

    def where(self, rows: Iterable[int]) -> str:
        """Rows, given by position, as the user would look them up: ``lines 4, 9``."""
        lines = self.lines[list(rows)].tolist()
        word = "line" if self.separator else "row"
        return f"{word}{'s' * (len(lines) > 1)} {listing(lines)}"

    def error(self, name: str, cell: str, problem: str) -> ValueError:
        """An error about the first place where column ``name`` holds ``cell``."""
        row = self.columns[name].tolist().index(cell)
        place = f"{self.source}, {self.where([row])}, column {quote(name)}"
        return ValueError(f"{place}: {quote(cell)} {problem}")

    @cached_property
    def decimal_evidence(self) -> set[str]:
        """The decimal marks that some cell of the file cannot be read without."""
        cells = {cell for column in self.columns.values() for cell in column}
        marks = {decimal_marks(cell) for cell in cells if "." in cell or "," in cell}
        return marks & {".", ","}

    @cached_property
    def _names(self) -> dict[str, str]:
        return {fold(name): name for name in self.columns}
