"""Whether a column holds numbers, labels, or nothing that a regression should be given."""

import re
from typing import Any

import numpy as np

from bayeslasso_jax.tables.cells import holds_numbers, read_labels, read_numbers
from bayeslasso_jax.tables.spelling import is_date
from bayeslasso_jax.tables.table import Table, quote

_MOST_LEVELS = 100
_DAY_2000, _DAY_2040 = 36_526, 51_136
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid|zip|zipcode|postcode)$|[a-z](?:Id|ID)$")
_ROW_NAME = re.compile(r"index|idx|row|n[or]\.?|#|(?:row|serial)\W?(?:no\.?|num|number)", re.I)
_DATE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|dob)(?:$|[\W_]))|[a-z]Date")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
_MEASURE = re.compile(r"[-+]?\d[\d.,]* ?([^\d\s.,].*)")


class LeftOutError(Exception):
    """Says why a column is no predictor."""


def read_predictor(
    table: Table, name: str, rows: np.ndarray, kept: bool, labelled: bool
) -> tuple[Any, str]:
    """Its numbers or its labels, and their unit. ``kept`` overrules a doubt."""
    cells = table.columns[name][rows]
    if not rows.any():
        raise LeftOutError("is empty")
    if labelled:
        return read_labels(table, name, rows), ""
    if name in table.indexes and not kept:
        raise LeftOutError("is the saved index; --keep uses it")
    if name.startswith("Unnamed: ") and not kept:
        raise LeftOutError("has no name, like a saved row index; --keep uses it")
    if name not in table.categories and holds_numbers(cells):
        numbers = read_numbers(table, name, rows)
        if not kept and (numbers[0][rows] % 1 == 0).all():
            _screen_whole_numbers(table, name, cells, numbers[0][rows])
        return numbers
    if np.mean([is_date(cell) for cell in cells[:200]]) > 0.5:
        fix = "Turn the column into numbers, such as days elapsed, or name it in --categorical."
        table.check(name, rows, not kept, f"is in a column of dates or times. {fix}")
        raise LeftOutError(
            f"holds dates or times ({quote(cells[0])}); --categorical makes them levels"
        )
    labels = read_labels(table, name, rows)
    n, count = len(cells), len(labels.categories)
    suffixes = {match and match[1] for match in map(_MEASURE.fullmatch, labels.categories)}
    suffix = suffixes.pop() if len(suffixes) == 1 else None
    if suffix and count > 2 and name not in table.categories:
        fix = f"Remove {quote(suffix)}, or name the column in --categorical or --drop."
        table.check(name, rows, False, f"is a number followed by text. {fix}")
    if not kept and (count > _MOST_LEVELS or (count > 10 and 2 * count > n) or count == n > 3):
        raise LeftOutError(
            f"has {count:,} different texts in {n:,} rows, like an ID; --categorical uses it"
        )
    return labels, ""


def _screen_whole_numbers(table: Table, name: str, cells: np.ndarray, values: np.ndarray) -> None:
    """Values alone never make an ID: years count up too, and prices need not repeat."""
    counts_up = len(values) > 4 and (np.diff(np.sort(values)) == 1).all()
    remedy = "--keep uses it as a number, --categorical as labels"
    if _ID_NAME.search(name) or (counts_up and _ROW_NAME.fullmatch(name)):
        raise LeftOutError(f"is named like an ID, a code or a row number; {remedy}")
    # Spreadsheets count days from 1900, so that 20,000 is in 1954; Unix times are larger.
    is_named_date = _DATE_NAME.search(name) and values.min() > 2e4
    if is_named_date or all(_COMPACT_DATE.fullmatch(f"{x:.0f}") for x in values):
        raise LeftOutError(f"looks like dates written as numbers ({quote(cells[0])}); {remedy}")
    note = f"Column {quote(name)} is read as numbers, but it"
    if counts_up:
        table.notes.append(f"{note} counts up as an ID does; --drop leaves it out.")
    elif values.min() >= _DAY_2000 and values.max() < _DAY_2040:
        table.notes.append(f"{note} could be a spreadsheet's dates; --drop leaves it out.")
    elif any(re.fullmatch(r"0\d+", str(cell)) for cell in cells[:200]):
        table.notes.append(f"{note} has leading zeros; --categorical makes them labels.")
