"""Where the table lies among a file's rows: its header, its width and its end."""

import dataclasses
import re
from collections import Counter
from typing import Any

import numpy as np

from bayeslasso_jax.frames.levels import as_label, fold
from bayeslasso_jax.tables.spelling import is_date, is_number
from bayeslasso_jax.tables.table import Table, listing, quote

Rows = dict[int, list[Any]]
"""The cells on each line."""

_TOTAL = re.compile(
    r"(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|gesamt|average|avg|mean|median"
    r"|sd|std|stdev|std\.? dev\.?|standard deviation|min|minimum|max|maximum|count)"
    r"(?: ?[:(].*)?|total .*"
)


def lay_out(table: Table, rows: Rows, header_line: int | None, skip_footer: int | None) -> Table:
    """Fill an empty ``table`` with a file's rows."""
    place, prefix = f"{table.source}, {'line' if table.separator else 'row'}", table.prefix
    lines = [line for line, row in rows.items() if row.count("") < len(row)]
    if not lines:
        raise ValueError(f"{table.source} is empty.")
    if not 0 <= (skip_footer or 0) < len(lines):
        raise ValueError(f"{prefix}skip-footer must be from 0 to {len(lines) - 1}.")
    end = len(lines) - (skip_footer or 0)
    top = header_line
    if top is None:
        top = _find_header(place, rows, lines[: min(end, 100)], prefix)
    if top not in lines[:end]:
        raise ValueError(f"{place} {top}: {prefix}header-line points at nothing.")
    above, body = lines[: lines.index(top)], lines[lines.index(top) + 1 : end]
    if not body:
        raise ValueError(f"{place} {top}: there are no rows of data under this header.")
    if skip_footer is None:
        _check_footer(place, rows, body, rows[top], prefix)

    columns = _columns(table, place, rows, top, body)
    for part, side in ((above, "above the header"), (lines[end:], "at the bottom")):
        if part:
            first = quote(_filled(rows[part[0]])[0])
            table.notes.append(f"{place} {listing(part)}: skipped {side}, starting {first}.")
    blank = sorted(line for line in rows.keys() - lines if top < line < body[-1])
    found: Any = {"columns": columns, "lines": np.array(body), "blank_lines": blank}
    return dataclasses.replace(table, **found, footer_settled=skip_footer is not None)


def _columns(
    table: Table, place: str, rows: Rows, top: int, body: list[int]
) -> dict[str, np.ndarray]:
    width, prefix = _width(rows[top]), table.prefix
    grid = np.full((len(body), width), "", object)
    for k, line in enumerate(body):
        row = rows[line]
        # A sheet does not store the empty cells at the end of a row.
        count = max(_width(row), min(len(row), width) if table.separator else width)
        if row == rows[top]:
            raise ValueError(f"{place} {line}: the header is repeated here. Delete this row.")
        if count != width:
            raise ValueError(
                f"{place} {line}: the row has {count} cells, and the header {width}. Repair it, "
                "with quotes round any cell that holds the separator; or pass --separator, "
                f"{prefix}header-line or {prefix}skip-footer."
            )
        grid[k, : len(row)] = row[:width]
    columns, seen = dict[str, np.ndarray](), dict[str, int]()
    for k, (cell, cells) in enumerate(zip(rows[top], grid.T, strict=False), 1):
        name = " ".join(as_label(cell).split()) or f"Unnamed: {k - 1}"
        if seen.setdefault(fold(name), k) != k:
            raise ValueError(
                f"{place} {top}: columns {seen[fold(name)]} and {k} are both named {quote(name)}. "
                f"Rename one, or pass {prefix}header-line if the names are on another line."
            )
        columns |= {name: cells} if cell != "" or (cells != "").any() else {}
    return columns


def _filled(row: list[Any]) -> list[Any]:
    return [cell for cell in row if cell != ""]


def _width(row: list[Any]) -> int:
    return next(k for k in range(len(row), 0, -1) if row[k - 1] != "")


def _is_value(cell: Any) -> bool:
    return is_number(cell) or is_date(cell)


def _find_header(place: str, rows: Rows, lines: list[int], prefix: str) -> int:
    """The first line that spans the table; titles are narrower or sparser."""
    filled = {line: len(rows[line]) - rows[line].count("") for line in lines}
    widths = Counter(_width(rows[line]) for line in lines if filled[line] > 1)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    spanning = [line for line in lines if _width(rows[line]) >= width]
    fullest = max(filled[line] for line in spanning)
    k = lines.index(next(line for line in spanning if 2 * filled[line] >= fullest))
    if k + 1 == len(lines):
        return lines[0]
    # Names may be numbers (years, wavelengths), but not above every column of numbers.
    pairs = zip(rows[lines[k]], rows[lines[k + 1]], strict=False)
    above = (_is_value(name) for name, cell in pairs if _is_value(cell) and name not in ("", "NA"))
    if not (next(above, False) and all(above)):
        return lines[k]
    if k and 1 < _width(rows[lines[k - 1]]) < width:
        return lines[k - 1]  # A header that is too short, which the check of widths explains.
    raise ValueError(
        f"{place} {lines[k]}: {listing(_filled(rows[lines[k]]), 3)} look like data, not column "
        f"names. Add a header row, or pass {prefix}header-line {lines[k]} if they are the names."
    )


def _check_footer(place: str, rows: Rows, body: list[int], header: list[Any], prefix: str) -> None:
    width, margin = _width(header), header.index(_filled(header)[0])

    def label(line: int) -> str:
        return fold(str(next(cell for cell in rows[line] if cell != "")))

    def is_footer(line: int) -> bool:
        cells = _filled(rows[line])
        is_lone = width > 1 and cells == _filled(rows[line][: margin + 1])
        is_short = 2 * len(cells) <= width and len(rows[line]) < width
        if is_short or (is_lone and not _is_value(cells[0])):
            return True
        # A label that other rows carry too is a level of a category.
        return bool(_TOTAL.fullmatch(label(line))) and [*map(label, body)].count(label(line)) == 1

    if count := next((k for k, line in enumerate(body[:-100:-1]) if not is_footer(line)), 0):
        raise ValueError(
            f"{place} {body[-count]}: {quote(_filled(rows[body[-count]])[0])} looks like a totals "
            f"row or a footnote. Pass {prefix}skip-footer {count} to leave out the last {count} "
            f"non-blank row(s), or {prefix}skip-footer 0 if it is data."
        )
