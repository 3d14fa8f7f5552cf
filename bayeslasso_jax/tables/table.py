"""A file's cells, with the means to point back at the file."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayeslasso_jax.frames.levels import as_label, fold
from bayeslasso_jax.tables.spelling import decimal_marks

MISSING_WORDS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "null")


def quote(cell: Any) -> str:
    text = as_label(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Sequence[Any], limit: int = 8) -> str:
    shown = ", ".join(str(item) if isinstance(item, int) else quote(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


@cache
def _gaps(words: tuple[str, ...]) -> set[Any]:
    """In each of the usual letter cases, which is quicker than folding every cell."""
    gaps = {
        case(word.strip())
        for word in ("", *words)
        for case in (str, str.lower, str.upper, str.title, str.capitalize)
    }
    return gaps | {float(word) for word in gaps if re.fullmatch(r"-?\d+\.?\d*", word)}


@dataclass(frozen=True, eq=False)
class Table:
    """A cell is stripped text, or the number or date that the file stored. An empty one is ""."""

    source: str
    columns: dict[str, np.ndarray]
    lines: np.ndarray
    """Each row's line in a text file, or its row in a sheet or Parquet file, counted from 1."""
    separator: str | None = None
    decimal: str | None = None
    prefix: str = "--"
    """How the options that locate this table in its file begin."""
    footer_settled: bool = True
    categories: Collection[str] = ()
    """The columns that the file itself declares to be labels."""
    indexes: Collection[str] = ()
    """Those that it declares to be the labels of its rows."""
    blank_lines: Sequence[int] = ()
    """The empty ones among the rows of data."""
    follows_commas: bool = False
    """Whether a file with decimal commas was fitted, so that 1.200 is in doubt in this one."""
    marks_used: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {fold(name): name for name in self.columns}

    @cached_property
    def decimal_evidence(self) -> set[str]:
        """The decimal marks that some cell of the file cannot be read without."""
        texts = {x for cells in self.columns.values() for x in cells if isinstance(x, str)}
        return {decimal_marks(text) for text in texts if "." in text or "," in text} & {".", ","}

    def find(self, name: str) -> str | None:
        """The file's spelling of a column name, ignoring case and extra spaces."""
        return name if name in self.columns else self._names.get(fold(name))

    def require(self, name: str, asker: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        similar = [self._names[key] for key in difflib.get_close_matches(fold(name), self._names)]
        hint = f"Did you mean {listing(similar)}?"
        if not similar or any(";" in name for name in self.columns):
            options = f"{self.prefix}header-line" + " or --separator" * bool(self.separator)
            hint = f"Its columns are {listing(list(self.columns), 20)}. If not, pass {options}."
        raise ValueError(f"{asker}: {self.source} has no column {quote(name)}. {hint}")

    def present(self, name: str, words: Collection[str]) -> np.ndarray:
        """The rows whose cell is neither empty nor one of these words, or the number it spells."""
        gaps, cells = _gaps(tuple(words)), self.columns[name].tolist()
        return ~np.fromiter(map(gaps.__contains__, cells), bool, len(cells))

    def where(self, rows: Any) -> str:
        """Some rows, as the user would look them up: ``lines 4, 9``."""
        lines = self.lines[rows].tolist()
        return f"{'line' if self.separator else 'row'}{'s' * (len(lines) > 1)} {listing(lines)}"

    def check(self, name: str, rows: np.ndarray, good: Any, problem: str) -> None:
        """Refuse the first of the ``rows``, a mask, that is not ``good``."""
        if not np.all(good):
            row = np.flatnonzero(rows)[np.argmin(good)]
            place = f"{self.source}, {self.where([row])}, column {quote(name)}"
            raise ValueError(f"{place}: {quote(self.columns[name][row])} {problem}")
