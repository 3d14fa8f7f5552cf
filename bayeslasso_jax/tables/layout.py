"""Where the table lies among a file's rows: its header, its width and its end."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayeslasso_jax.tables.cells import MISSING_WORDS, decimal_marks, fold, is_date, listing, quote
from bayeslasso_jax.tables.table import Table

_TOTAL = re.compile(
    r"(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|gesamt|average|avg|mean|median"
    r"|sd|std|stdev|std\.? dev\.?|standard deviation|min|minimum|max|maximum|count)"
    r"(?: ?[:(].*)?|total .*"
)
_PANDAS_INDEX = re.compile(r"Unnamed: \d+(?:\.\d+)?|__index_level_\d+__")
_FOOTER_ROWS = 10


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """The number of cells up to the last that holds something."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width


def lay_out(
    source: str,
    rows: list[Row],
    separator: str | None,
    decimal: str | None,
    header_line: int | None,
    skip_footer: int | None,
    prefix: str,
) -> Table:
    """Arrange a file's non-blank rows as named columns."""
    word = "line" if separator else "row"
    place = f"{source}, {word}"
    if not rows:
        raise ValueError(f"{source} is empty.")
    if skip_footer is not None and not 0 <= skip_footer < len(rows):
        raise ValueError(
            f"{prefix}skip-footer must be from 0 to {len(rows) - 1}, not {skip_footer}."
        )
    end = len(rows) - (skip_footer or 0)
    start = _find_header(place, rows[:end], header_line, prefix)
    header, body = rows[start], rows[start + 1 : end]
    if not body:
        raise ValueError(f"{source} has no rows of data under the header on {word} {header.line}.")
    width = header.width
    if skip_footer is None:
        _check_footer(place, body, width, prefix)
    _check_widths(place, header, body, prefix, short_allowed=separator is None)

    grid = np.full((len(body), width), "", dtype=object)
    for position, row in enumerate(body):
        grid[position, : len(row.cells)] = row.cells[:width]
    columns: dict[str, np.ndarray] = {}
    positions: dict[str, int] = {}
    unnamed = set()
    for position, (cell, cells) in enumerate(zip(header.cells[:width], grid.T, strict=True), 1):
        if not cell and not any(cells):
            continue
        name = " ".join(cell.split()) or f"column {position}"
        if not cell or _PANDAS_INDEX.fullmatch(cell):
            unnamed.add(name)
        first = positions.setdefault(fold(name), position)
        if first != position:
            raise ValueError(
                f"{place} {header.line}: columns {first} and {position} are both named "
                f"{quote(name)} (case and spaces do not count). Rename one, or pass "
                f"{prefix}header-line if the names are on another line."
            )
        columns[name] = cells

    notes = tuple(
        f"{source}: skipped {word}{'s' * (len(part) > 1)} {listing([row.line for row in part])} "
        f"{side}, starting {quote(part[0].filled[0] if part[0].filled else '')}."
        for part, side in ((rows[:start], "above the header"), (rows[end:], "at the bottom"))
        if part
    )
    lines = np.array([row.line for row in body])
    settled = skip_footer is not None
    return Table(
        source, columns, lines, separator, decimal, frozenset(unnamed), settled, notes, prefix
    )


def _is_value(cell: str) -> bool:
    return bool(decimal_marks(cell)) or is_date(cell)


def _find_header(place: str, rows: list[Row], header_line: int | None, prefix: str) -> int:
    """The position of the first row that spans the table; titles are narrower or sparser."""
    if header_line is not None:
        lines = [row.line for row in rows]
        if header_line not in lines:
            raise ValueError(f"{place} {header_line}: {prefix}header-line points at nothing.")
        return lines.index(header_line)

    sample = rows[:100]
    widths = Counter(row.width for row in sample if len(row.filled) > 1)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    spanning = [(i, len(row.filled)) for i, row in enumerate(sample) if row.width >= width]
    fullest = max(filled for _, filled in spanning)
    start = next(i for i, filled in spanning if 2 * filled >= fullest)
    if start + 1 == len(rows):
        return 0

    # Names may be numbers (years, wavelengths), but not above every column of numbers.
    pairs = zip(rows[start].cells, rows[start + 1].cells, strict=False)
    above = [name for name, cell in pairs if _is_value(cell) and name not in ("", *MISSING_WORDS)]
    if not above or not all(map(_is_value, above)):
        return start
    if start and 1 < rows[start - 1].width < width:
        return start - 1  # A header that is too short, which the check of widths explains.
    raise ValueError(
        f"{place} {rows[start].line}: {listing(rows[start].filled, 3)} look like data, not column "
        f"names. Add a header row, or pass {prefix}header-line {rows[start].line} if they are the "
        "names."
    )


def _check_footer(place: str, body: list[Row], width: int, prefix: str) -> None:
    def label(row: Row) -> str:
        return fold(row.filled[0])

    def lone_text(row: Row) -> bool:
        return width > 1 and len(row.filled) == 1 and not _is_value(row.filled[0])

    def is_total(row: Row) -> bool:
        # A label that other rows carry too is a level of a category.
        return bool(_TOTAL.fullmatch(label(row))) and sum(label(r) == label(row) for r in body) == 1

    def is_note(row: Row) -> bool:
        return 2 * len(row.filled) <= width and len(row.cells) < width and row.line > gap

    tail = body[-_FOOTER_ROWS:]
    gaps = [b.line for a, b in pairwise(tail) if b.line > a.line + 1]
    gap = gaps[-1] - 1 if gaps else body[-1].line
    count = 0
    for row in reversed(tail):
        if not (lone_text(row) or is_total(row) or is_note(row)):
            break
        count += 1
    if count:
        row = body[-count]
        raise ValueError(
            f"{place} {row.line}: {quote(row.filled[0])} looks like a totals row or a footnote, "
            f"not data. Delete it, or pass {prefix}skip-footer {count} to leave out the last "
            f"{count} non-blank row(s), or {prefix}skip-footer 0 if it is data."
        )


def _check_widths(
    place: str, header: Row, body: list[Row], prefix: str, *, short_allowed: bool
) -> None:
    width, names = header.width, header.filled
    first = names[0] if names else ""
    for row in body:
        if row.width > width:
            raise ValueError(
                f"{place} {row.line}: {quote(row.cells[row.width - 1])} is in column {row.width}, "
                f"but the header names only {width}. Name that column, put quotes round cells "
                f"that contain the separator, or pass --separator or {prefix}header-line."
            )
        if len(row.cells) < width and not short_allowed:
            raise ValueError(
                f"{place} {row.line}: the row starting {quote(row.filled[0])} has "
                f"{len(row.cells)} of the header's {width} cells. Complete or delete it, or pass "
                f"{prefix}skip-footer if it is a note at the bottom."
            )
        if next(filter(None, row.cells), "") == first and row.filled == names:
            raise ValueError(f"{place} {row.line}: the header is repeated here. Delete this row.")
