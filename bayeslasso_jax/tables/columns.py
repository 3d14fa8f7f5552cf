"""How one column of a file becomes columns of numbers, in the fitted file and in later ones."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeslasso_jax.tables.cells import fold, listing, quote
from bayeslasso_jax.tables.numeric import cells_in, read_numbers, same_unit
from bayeslasso_jax.tables.table import Table

_ANSWERS = dict.fromkeys(["no", "n", "false", "f"], "0") | dict.fromkeys(
    ["yes", "y", "true", "t"], "1"
)
_ANSWER_SETS = (
    {"yes", "y", "no", "n"},
    {"true", "t", "false", "f"},
    {"yes", "no", "true", "false"},
)
_WHOLE = re.compile(r"(-?\d+)[.,]0+")


@dataclass(frozen=True)
class Column:
    """A fitted column: a number if it has no ``levels``, and otherwise a category."""

    name: str
    levels: tuple[str, ...] = ()
    reference: str | None = None
    """The level that has no indicator, if there is one."""
    yes_no: bool = False
    unit: str = ""
    shrunk: bool = True

    @property
    def names(self) -> list[str]:
        """The names of this column's part of the design."""
        indicators = [f"{self.name}={level}" for level in self.levels if level != self.reference]
        return indicators if self.levels else [self.name]


def level_key(cell: str, yes_no: bool = False) -> str:
    key = fold(unicodedata.normalize("NFKC", cell))
    key = key.removesuffix(".") or key
    if whole := _WHOLE.fullmatch(key):  # One missing cell makes pandas write code 3 as 3.0.
        key = whole[1]
    return _ANSWERS.get(key, key) if yes_no else key


def fit_category(name: str, cells: list[str], *, shrunk: bool = True) -> tuple[Column, list[str]]:
    """Find the levels and choose their coding.

    A shrunk category keeps an indicator for every level: the prior identifies them, and the answer
    then depends on no arbitrary reference. Unshrunk, they would sum to the intercept, so the
    commonest level becomes the reference. Two levels need one indicator either way.
    """
    counts = Counter(cells)
    folded = {level_key(cell) for cell in counts}
    yes_no = any(folded <= answers for answers in _ANSWER_SETS)
    spellings: dict[str, list[str]] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        spellings.setdefault(level_key(cell, yes_no), []).append(cell)
    groups = [spellings[key] for key in sorted(spellings, key=_natural_order)]
    levels = tuple(" ".join(group[0].split()) for group in groups)

    reference = None
    if len(levels) == 2:
        reference = levels[0]
    elif not shrunk:
        reference = levels[int(np.argmax([sum(counts[c] for c in group) for group in groups]))]
    merged = [" = ".join(map(quote, group[:4])) for group in groups if len(group) > 1]
    notes = []
    if merged:
        more = f"; and {len(merged) - 5} more" if len(merged) > 5 else ""
        notes = [f"Column {quote(name)}: read as one level: {'; '.join(merged[:5])}{more}."]
    return Column(name, levels, reference, yes_no, shrunk=shrunk), notes


def _natural_order(key: str) -> tuple[float, str]:
    return (float(key) if re.fullmatch(r"-?\d+(?:\.\d+)?", key) else np.inf, key)


def indicators(column: Column, table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """The category's 0/1 columns for the chosen rows of ``table``, where it is called ``name``."""
    coded = [level for level in column.levels if level != column.reference]
    place = {level_key(level, column.yes_no): i for i, level in enumerate(coded)}
    if column.reference is not None:
        place[level_key(column.reference, column.yes_no)] = -1
    codes, distinct = pd.factorize(table.columns[name][rows])
    keys = [level_key(cell, column.yes_no) for cell in distinct]
    for cell, key in zip(distinct, keys, strict=True):
        if key not in place:
            raise table.error(
                name,
                cell,
                f"did not occur in the fitted rows, whose levels are {listing(column.levels)}. "
                "Correct or remove this row, or fit without the column (--drop).",
            )
    return np.array([place[key] for key in keys], dtype=int)[codes, None] == np.arange(len(coded))


def encode(
    column: Column, table: Table, name: str, rows: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A fitted column's part of the design for the chosen rows of another table, and notes."""
    if column.levels:
        return indicators(column, table, name, rows), ()
    fix = "The column held numbers in the fitted file: correct the cell."
    values, unit, notes = read_numbers(table, name, cells_in(table.columns[name], rows), fix)
    if rows.any() and not same_unit(unit, column.unit):
        was = f"in {column.unit}" if column.unit else "without a unit"
        cell = table.columns[name][rows][0]
        raise table.error(name, cell, f"is not written as in the fitted file ({was}). Match it.")
    return values[rows, None], notes
