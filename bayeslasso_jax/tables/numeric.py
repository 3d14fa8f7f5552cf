"""A column of text as numbers, or an error that points at the cell in the way."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bayeslasso_jax.tables.cells import GROUPED_OR_DECIMAL, decimal_marks, parse_number, quote
from bayeslasso_jax.tables.table import Table

_PLAIN_CHARACTERS = b"-+.0123456789eE"


class Numbers(NamedTuple):
    values: np.ndarray
    unit: str
    notes: tuple[str, ...]


class Cells(NamedTuple):
    """Some of a column's cells, parsed once for all the questions that are asked of them."""

    rows: np.ndarray
    """Which of the table's rows they are in."""
    text: list[str]
    plain: np.ndarray | None
    """Their values, if every one is a number as programs write it."""


def cells_in(column: np.ndarray, rows: np.ndarray) -> Cells:
    text = (column if rows.all() else column[rows]).tolist()
    return Cells(rows, text, _plain_numbers(text))


def filled_cells(column: np.ndarray, na_values: Collection[str]) -> Cells:
    """The cells that are not missing."""
    whole = cells_in(column, np.ones(len(column), bool))
    # Plain numbers need no search for missing cells, unless a code such as -999 stands for those.
    if whole.plain is not None and not any(map(str.isdigit, "".join(na_values))):
        return whole
    rows = present_cells(column, na_values)
    return whole if rows.all() else cells_in(column, rows)


def present_cells(column: np.ndarray, na_values: Collection[str]) -> np.ndarray:
    words = {"", *(word.strip().casefold() for word in na_values)}
    return np.array([cell.casefold() not in words for cell in column], dtype=bool)


def _plain_numbers(cells: list[str]) -> np.ndarray | None:
    """Far quicker than a pattern."""
    if "".join(cells).encode("ascii", "replace").translate(None, _PLAIN_CHARACTERS):
        return None
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None


def read_numbers(table: Table, name: str, chosen: Cells, fix: str) -> Numbers:
    """A value for each row, NaN outside the chosen cells. ``fix`` ends a stray word's error."""
    present, cells = chosen.rows, chosen.text
    parsed = chosen.plain if table.decimal != "," else None
    if parsed is None or _points_may_group(table, cells):
        parsed, unit, notes = _formatted_numbers(table, name, cells, fix)
    else:
        unit, notes = "", ()
    if not np.isfinite(parsed).all():
        cell = cells[int(np.argmin(np.isfinite(parsed)))]
        raise table.error(name, cell, f"is infinite, which cannot be fitted. {fix}")
    values = np.full(len(present), np.nan)
    values[present] = parsed
    return Numbers(values, unit, notes)


def _points_may_group(table: Table, cells: list[str]) -> bool:
    if table.decimal or not all(GROUPED_OR_DECIMAL.fullmatch(c) for c in cells if "." in c):
        return False
    return any("." in cell for cell in cells)


def _formatted_numbers(table: Table, name: str, cells: list[str], fix: str) -> Numbers:
    distinct = list(dict.fromkeys(cells))
    decimal = table.decimal or _find_decimal(table, name, distinct)
    numbers = {}
    for cell in distinct:
        number = parse_number(cell, decimal)
        if number is None and decimal_marks(cell):
            raise table.error(
                name,
                cell,
                f"is not a number when the decimal mark is {decimal!r}. Correct the cell, or "
                f"pass --decimal {decimal_marks(cell)!r} if the whole file is written so.",
            )
        if number is None:
            raise table.error(name, cell, f"is not a number. {fix}")
        numbers[cell] = number

    example = next((cell for cell in distinct if numbers[cell].unit), None)
    unit = numbers[example].unit if example else ""
    for cell, number in numbers.items():
        if example and number.value and not same_unit(number.unit, unit):
            raise table.error(name, cell, f"is not in the unit of {quote(example)}. Use one unit.")
    example = example or next((cell for cell in distinct if numbers[cell].grouped), None)
    notes: tuple[str, ...] = ()
    if example:
        value = numbers[example].value
        notes = (f"Column {quote(name)} has formatted numbers: {quote(example)} is {value:.15g}.",)
    return Numbers(np.array([numbers[cell].value for cell in cells]), unit, notes)


def same_unit(first: str, second: str) -> bool:
    """A bare 12 beside $12 is dollars, but beside 12% it could be 12 or 0.12."""
    return first == second or ("" in (first, second) and "%" not in (first, second))


def _find_decimal(table: Table, name: str, distinct: list[str]) -> str:
    """The column's own evidence decides; then the rest of the file's; never a guess at 1,234."""
    marked = {cell: decimal_marks(cell) for cell in distinct if "." in cell or "," in cell}
    votes = Counter(marks for marks in marked.values() if len(marks) == 1)
    if votes:
        return votes.most_common(1)[0][0]
    doubtful = [cell for cell, marks in marked.items() if marks]
    has_comma = any("," in cell for cell in doubtful)
    if not doubtful:
        return "."
    evidence = table.decimal_evidence
    if not has_comma and table.separator != ";" and "," not in evidence:
        return "."
    if len(evidence) == 1 and (has_comma or table.separator in (";", "\t")):
        return next(iter(evidence))
    raise table.error(
        name,
        doubtful[0],
        "is ambiguous: the mark may be a decimal mark or separate thousands, and the rest of the "
        "file does not settle it. Name the decimal mark with --decimal '.' or --decimal ','.",
    )
