"""A column's cells as numbers or as labels, or an error that points at the cell in the way."""

import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd

from bayeslasso_jax.frames import levels
from bayeslasso_jax.tables.spelling import decimal_marks, is_number, parse_number
from bayeslasso_jax.tables.table import Table, quote

_GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def holds_numbers(cells: np.ndarray) -> bool:
    """By majority, so that a stray word cannot turn a column of numbers into labels."""
    with suppress(TypeError, ValueError):
        cells[:: len(cells) // 50 + 1].astype(float)
        return True
    counts = Counter(cells.tolist())
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    return 2 * sum(numbers) >= len(cells) or 2 * len(numbers) > len(counts)


def read_numbers(table: Table, name: str, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """A value for each row, NaN outside ``rows``, and their unit."""
    cells, values = table.columns[name][rows].tolist(), np.full(len(rows), np.nan)
    texts = [cell for cell in cells if type(cell) is str]
    if _are_plain(texts, table.decimal):
        with suppress(TypeError, ValueError):
            values[rows] = np.array(cells, object)
        if np.isfinite(values[rows]).all():
            return values, ""
    point = table.decimal or _find_decimal(table, name, rows, set(texts))
    table.marks_used.add(point)
    read = {cell: parse_number(cell, point) or (np.nan, "") for cell in set(cells)}
    values[rows], units = zip(*map(read.get, cells), strict=True)
    fault = (
        f"is not a number that can be fitted, with {point!r} as the decimal mark. Correct it, pass "
        "--decimal, declare it missing with --na-values, or name the column in --categorical or "
        "--drop."
    )
    table.check(name, rows, np.isfinite(values[rows]), fault)
    grouped = (text for text in texts if re.search(rf"\d[^\d{point}eE]\d", text))
    if example := next((text for text in texts if read[text][1]), None) or next(grouped, None):
        value, unit = read[example]
        alike = np.array([same_unit(own, unit) for own in units]) | (values[rows] == 0)
        table.check(name, rows, alike, f"is not in the unit of {quote(example)}. Use one unit.")
        table.notes.append(
            f"Column {quote(name)} has formatted numbers: {quote(example)} is {value:.15g}."
        )
    return values, read[example][1] if example else ""


def _are_plain(texts: list[str], decimal: str | None) -> bool:
    """Whether ``float``, which is far quicker than a pattern, can be trusted with them."""
    joined, dotted = "".join(texts), (text for text in texts if "." in text)
    may_group = decimal == "," or all(map(_GROUPED_OR_DECIMAL.fullmatch, dotted))
    return "_" not in joined and not ("." in joined and may_group)


def same_unit(first: str, second: str) -> bool:
    """A bare 12 beside $12 is dollars, but beside 12% it could be 12 or 0.12."""
    return first == second or ("" in (first, second) and "%" not in (first, second))


def _find_decimal(table: Table, name: str, rows: np.ndarray, texts: set[str]) -> str:
    """The column's own evidence decides; then the rest of the file's; never a guess at 1,234."""
    marked = {text: decimal_marks(text) for text in sorted(texts) if "." in text or "," in text}
    if votes := Counter(marks for marks in marked.values() if len(marks) == 1):
        return votes.most_common(1)[0][0]
    if not (doubtful := [text for text, marks in marked.items() if marks]):
        return "."
    has_comma, evidence = any("," in text for text in doubtful), table.decimal_evidence
    if not (has_comma or table.separator == ";" or "," in evidence or table.follows_commas):
        return "."
    settled = len(evidence) == 1 and (
        has_comma or table.separator in (";", "\t") or table.follows_commas
    )
    fault = "is ambiguous: its mark may separate thousands. Pass --decimal '.' or --decimal ','."
    table.check(
        name, rows, settled | ~np.isin(table.columns[name][rows].astype(str), doubtful), fault
    )
    return min(evidence)


def read_labels(table: Table, name: str, rows: np.ndarray) -> pd.Categorical:
    """One for each row, missing outside ``rows``. A level has its commonest spelling."""
    texts = [" ".join(levels.as_label(cell).split()) for cell in table.columns[name]]
    counts, spellings = Counter(np.array(texts, object)[rows]), dict[str, list[str]]()
    ranked = sorted(counts, key=lambda text: (-counts[text], text))
    for text, key in zip(ranked, levels.keys(ranked, ranked), strict=True):
        spellings.setdefault(key, []).append(text)
    if merged := [" = ".join(map(quote, x[:4])) for x in spellings.values() if len(x) > 1]:
        more = f"; and {len(merged) - 5} more" * (len(merged) > 5)
        table.notes.append(
            f"Column {quote(name)}: read as one level: {'; '.join(merged[:5])}{more}."
        )
    level = {text: group[0] for group in spellings.values() for text in group}
    read = [level[text] if used else None for text, used in zip(texts, rows, strict=True)]
    return pd.Categorical(read, levels.in_order(set(level.values())))
