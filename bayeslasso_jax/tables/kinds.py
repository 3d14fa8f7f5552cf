"""Whether a column holds numbers, labels, or nothing that a regression should be given."""

import re
from collections import Counter
from typing import Literal

import numpy as np

from bayeslasso_jax.tables.cells import COMPACT_DATE, decimal_marks, is_date, quote
from bayeslasso_jax.tables.numeric import Cells

MAX_LEVELS = 100
_DAY_2000, _DAY_2040 = 36_526, 51_136

Kind = Literal["number", "date", "text"]

_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid|zip|zipcode|postcode)$|[a-z](?:Id|ID)$")
_SERIAL_NAME = re.compile(r"(?:^|[\W_])(?:index|idx|row|no|nr|number|key|code)\.?$|^id[\W_]", re.I)
_DATE_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|datum|dob)(?:$|[\W_])|[\W_](?:on|at)$)|[a-z]Date"
)
_MEASURE = re.compile(r"[-+]?\d[\d.,]*( ?[^\d\s.,].*)")


def kind_of(cells: Cells) -> Kind:
    """By majority, so that a stray word cannot turn a column of numbers into labels."""
    if cells.plain is not None:
        return "number"
    counts = Counter(cells.text)
    numbers = [count for cell, count in counts.items() if decimal_marks(cell)]
    if 2 * sum(numbers) >= len(cells.text) or 2 * len(numbers) > len(counts):
        return "number"
    dates = sum(count for cell, count in counts.items() if is_date(cell))
    return "date" if 2 * dates > len(cells.text) else "text"


def shared_suffix(levels: list[str]) -> str | None:
    """The ``kg`` of a column in which every cell is like ``12 kg``."""
    matches = [_MEASURE.fullmatch(level) for level in levels]
    suffixes = {match[1].strip() if match else None for match in matches}
    return suffixes.pop() if len(suffixes) == 1 and len(levels) > 2 else None


def doubt_about_numbers(name: str, cells: Cells) -> str | None:
    """Why these numbers are probably not measurements, if they are not."""
    if _ID_NAME.search(name):
        return "is named like an ID or a code"
    text, values = cells.text, cells.plain
    if values is None or not np.isfinite(values).all():
        return None
    # Spreadsheets count days from 1900, so that 20,000 is in 1954; Unix times are larger.
    if all(map(COMPACT_DATE.fullmatch, text)) or (_DATE_NAME.search(name) and values.min() > 2e4):
        return f"looks like dates written as numbers ({quote(text[0])})"
    n = len(values)
    if (values != np.round(values)).any() or len(np.unique(values)) < n:
        return None
    in_order = n >= 5 and (values[1:] == values[:-1] + 1).all()
    shuffled = n >= 20 and values.max() == values.min() + n - 1
    if in_order or shuffled or _SERIAL_NAME.search(name):
        return "looks like a row number or an ID"
    return None


def caution_about_numbers(cells: np.ndarray, values: np.ndarray) -> str | None:
    """A weaker doubt, which is worth a note but not the column."""
    whole = cells[values == np.floor(values)]
    if padded := next((c for c in whole if c[0] == "0" and len(c) > 1 and c.isdigit()), None):
        return f"has leading zeros ({quote(padded)}); --categorical makes them labels"
    if values.min() >= _DAY_2000 and values.max() < _DAY_2040 and all(map(str.isdigit, cells)):
        return f"could be a spreadsheet's dates ({quote(cells[0])}); --drop leaves it out"
    return None


def doubt_about_labels(n: int, levels: int) -> str | None:
    """Why these labels are probably not a category, if they are not."""
    if levels > MAX_LEVELS or (levels > 10 and 2 * levels > n) or levels == n > 3:
        return f"has {levels:,} different texts in {n:,} rows, like an ID, a name or free text"
    return None
