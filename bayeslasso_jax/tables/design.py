"""A table as the X and y of a regression, and a second table in the same terms."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from bayeslasso_jax.tables import roles
from bayeslasso_jax.tables.cells import MISSING_WORDS, listing, quote
from bayeslasso_jax.tables.columns import Column, encode, fit_category, indicators, level_key
from bayeslasso_jax.tables.kinds import (
    caution_about_numbers,
    doubt_about_labels,
    doubt_about_numbers,
    kind_of,
    shared_suffix,
)
from bayeslasso_jax.tables.numeric import Cells, Numbers, filled_cells, present_cells, read_numbers
from bayeslasso_jax.tables.table import Table
from bayeslasso_jax.tables.target import fit_target, read_target

MAX_ENTRIES = 50_000_000

_STRAY_FIX = (
    "Correct the cell, declare it missing with --na-values, or name the column in --categorical "
    "or --drop."
)


@dataclass(frozen=True)
class Encoding:
    """All that was learnt from the fitted table, and is needed to read another."""

    target: Column
    columns: tuple[Column, ...]
    na_values: tuple[str, ...]
    family: str
    offset: roles.Offset | None

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def shrunk(self) -> np.ndarray:
        """For each column of X, whether the prior applies to it."""
        return np.array([column.shrunk for column in self.columns for _ in column.names])

    @property
    def labels(self) -> tuple[str, ...]:
        """The target's labels for 0, 1 and so on; empty if it is a number."""
        return self.target.levels


@dataclass(frozen=True, eq=False)
class Design:
    """Float64 arrays, neither centred nor scaled, with no column for the intercept."""

    X: np.ndarray
    y: np.ndarray
    """With events, two columns. In a second table, one, and NaN where the target is not given."""
    encoding: Encoding
    rows: np.ndarray
    """For each row of X, its position among the table's rows, from 0."""
    lines: np.ndarray
    """For each row of X, its line or row in the file, from 1."""
    notes: tuple[str, ...]
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None


def build_design(
    table: Table,
    target: str,
    *,
    drop: Iterable[str] = (),
    keep: Iterable[str] = (),
    categorical: Iterable[str] = (),
    unshrunk: Iterable[str] = (),
    drop_missing: bool = False,
    na_values: Collection[str] | None = None,
    family: str | None = None,
    positive: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    weights: str | None = None,
    event: str | None = None,
) -> Design:
    """Type and encode a table's columns. Names are matched without case or extra spaces.

    Args:
        table: From ``read_table``.
        target: The column to explain.
        drop: Columns to leave out.
        keep: Columns to use although they look like an ID, a numeric date or free text.
        categorical: Columns whose values are labels, whatever they look like.
        unshrunk: Columns that the prior does not apply to; implies ``keep``.
        drop_missing: Leave out rows with a missing cell, instead of raising.
        na_values: The words that mean missing, in place of the usual. An empty cell always does.
        family: One of ``target.FAMILIES``; by default it is chosen from the target's values.
        positive: The label of a yes-or-no target, or of ``event``, that counts as 1.
        offset: A column that is added to the linear predictor.
        exposure: A column whose log is.
        weights: A column that says how many times each row counts.
        event: A column that says whether the target is the time of an event, or of censoring.
    """
    target = table.require(target, "--target")
    options = {"--drop": drop, "--keep": keep, "--categorical": categorical, "--unshrunk": unshrunk}
    dropped, kept, labelled, free = chosen = _resolve(table, target, options)
    given = {"--offset": offset, "--exposure": exposure, "--weights": weights, "--event": event}
    named = roles.resolve(table, given, {target}.union(*chosen))
    family = roles.family_for(family, event, exposure)
    words = tuple(MISSING_WORDS if na_values is None else na_values)
    notes = list(table.notes)

    target_cells = filled_cells(table.columns[target], words)
    present = {target: target_cells.rows}
    numbers: dict[str, Numbers] = {}
    for name in table.columns:
        if name == target or name in dropped or name in named.values():
            continue
        cells = filled_cells(table.columns[name], words)
        is_number, reason = _screen(
            table, name, cells, name in kept or name in free, name in labelled
        )
        if reason:
            notes.append(f"Left out column {quote(name)}: it {reason}.")
            continue
        present[name] = cells.rows
        if is_number:
            numbers[name] = read_numbers(table, name, cells, _STRAY_FIX)
    response = read_target(table, target, target_cells)
    _check_totals(table, [each.values for each in (*numbers.values(), response) if each])
    needed = {name: present_cells(table.columns[name], words) for name in named.values()}
    rows = _complete_rows(table, present | needed, drop_missing, notes)
    label = positive if event is None else None
    outcome, family, y, remarks = fit_target(table, target, response, rows, family, label)
    notes += remarks
    y, shift, counts = roles.read(table, named, rows, y, family, positive, notes)

    columns = []
    for name in list(present)[1:]:
        column, remarks = _fit_column(table, name, numbers.get(name), rows, name not in free)
        notes += remarks
        if column:
            columns.append(column)
    if not columns:
        raise ValueError(" ".join([f"{table.source} has no columns to fit with.", *notes[-8:]]))
    encoding = Encoding(outcome, tuple(columns), words, family, shift)
    _check_design(table, encoding, len(y))
    blocks = [
        indicators(c, table, c.name, rows) if c.levels else numbers[c.name].values[rows, None]
        for c in columns
    ]
    X = np.concatenate(blocks, axis=1, dtype=np.float64)
    added = None if shift is None else shift.read(table, shift.column.name, rows, family)
    return Design(
        X, y, encoding, np.flatnonzero(rows), table.lines[rows], tuple(notes), added, counts
    )


def apply_encoding(encoding: Encoding, table: Table, *, drop_missing: bool = False) -> Design:
    """Encode a second table as the fitted one was. Its other columns are ignored."""
    offset = encoding.offset
    found = [(c, table.find(c.name)) for c in (*encoding.columns, *(offset or ())[:1])]
    absent = [column.name for column, name in found if name is None]
    if absent:
        raise ValueError(f"The fit needs {listing(absent)}, but {table.no_such_column(absent[0])}")
    used = {name: column for column, name in found if name is not None}
    notes = list(table.notes)
    present = {name: present_cells(table.columns[name], encoding.na_values) for name in used}
    rows = _complete_rows(table, present, drop_missing, notes)
    _check_design(table, encoding, int(rows.sum()))
    blocks, added = [], None
    for name, column in used.items():
        if offset and column is offset.column:
            added = offset.read(table, name, rows, encoding.family)
            continue
        block, remarks = encode(column, table, name, rows)
        blocks.append(block)
        notes += remarks

    y = np.full(len(rows), np.nan)
    if target := table.find(encoding.target.name):
        known = rows & present_cells(table.columns[target], encoding.na_values)
        try:
            block = encode(encoding.target, table, target, known)[0]
            y[known] = block.argmax(1) if encoding.family == "multinomial" else block[:, 0]
        except ValueError:  # Predictions do not need it, and it often holds a placeholder.
            notes.append(f"{table.source}: ignored {quote(target)}, which is unlike the target.")
    X = np.concatenate(blocks, axis=1, dtype=np.float64)
    return Design(
        X, y[rows], encoding, np.flatnonzero(rows), table.lines[rows], tuple(notes), added
    )


def _resolve(table: Table, target: str, options: dict[str, Iterable[str]]) -> list[set[str]]:
    chosen = {}
    for option, names in options.items():
        names = [names] if isinstance(names, str) else names
        chosen[option] = {table.require(name, option) for name in names}
        if target in chosen[option]:
            raise ValueError(f"{quote(target)} is the target, so it cannot be in {option}.")
        if option != "--drop" and (both := sorted(chosen[option] & chosen["--drop"])):
            raise ValueError(f"{listing(both)} cannot be in both --drop and {option}.")
    return list(chosen.values())


def _screen(
    table: Table, name: str, filled: Cells, kept: bool, labelled: bool
) -> tuple[bool, str | None]:
    """Whether the column holds numbers, and the reason to leave it out, if there is one."""
    cells = filled.text
    if not cells:
        return False, "is empty"
    if labelled:
        return False, None
    kind = kind_of(filled)
    if kind == "date" and kept:
        fix = "Turn the column into numbers such as days elapsed, or name it in --categorical."
        raise table.error(name, cells[0], f"is in a column of dates or times. {fix}")
    if kind == "date":
        return False, f"holds dates or times ({quote(cells[0])}); --categorical makes them levels"
    if name in table.unnamed and not kept:
        return False, "has no name, like a saved row index; --keep uses it"
    if kind == "number":
        doubt = None if kept else doubt_about_numbers(name, filled)
        return True, doubt and f"{doubt}; --keep uses it as a number, --categorical as labels"
    distinct = list(set(cells))
    if suffix := shared_suffix(distinct):
        fix = (
            f"Remove {quote(suffix)} from the cells, or name the column in --categorical or --drop."
        )
        raise table.error(name, cells[0], f"is a number followed by text. {fix}")
    doubt = None if kept else doubt_about_labels(len(cells), len(set(map(level_key, distinct))))
    return False, doubt and f"{doubt}; --categorical uses it"


def _fit_column(
    table: Table, name: str, numbers: Numbers | None, rows: np.ndarray, shrunk: bool
) -> tuple[Column | None, list[str]]:
    # A view if possible: a copy of an array of strings has to visit every one of them.
    cells = table.columns[name] if rows.all() else table.columns[name][rows]
    if numbers:
        column, notes = Column(name, unit=numbers.unit, shrunk=shrunk), [*numbers.notes]
        values = numbers.values[rows]
        constant = values.min() == values.max()
        if caution := caution_about_numbers(cells, values):
            notes.append(f"Column {quote(name)} is read as numbers, but {caution}.")
    else:
        column, notes = fit_category(name, cells.tolist(), shrunk=shrunk)
        constant = len(column.levels) == 1
        against = f", measured against {quote(column.reference)}" if column.reference else ""
        notes.append(f"Column {quote(name)} is a category: {listing(column.levels)}{against}.")
    if constant:
        return None, [f"Left out column {quote(name)}: it is constant ({quote(cells[0])})."]
    return column, notes


def _complete_rows(
    table: Table, present: dict[str, np.ndarray], drop_missing: bool, notes: list[str]
) -> np.ndarray:
    rows = np.logical_and.reduce(list(present.values()))
    if rows.all():
        return rows
    # The emptiest columns come first, because dropping one of them saves the most rows.
    gappy = sorted((n for n in present if not present[n].all()), key=lambda n: present[n].sum())
    parts = []
    for name in gappy[:8]:
        gaps = np.flatnonzero(~present[name])
        words = sorted(set(table.columns[name][gaps]) - {""})
        written = f" (written {listing(words)})" if words else ""
        parts.append(f"{quote(name)} on {table.where(gaps)}{written}")
    detail = "; ".join(parts) + (f"; and {len(gappy) - 8:,} more columns" * (len(gappy) > 8))
    count = f"{(~rows).sum():,} of {len(rows):,} rows"
    if not drop_missing or not rows.any():
        omit = "pass --drop-missing to leave those rows out, " * bool(rows.any())
        raise ValueError(
            f"{table.source} has missing cells in {count}: {detail}. Fill them in, {omit}or leave "
            "a column out with --drop. --na-values sets the words that mean missing."
        )
    notes.append(f"{table.source}: left out {count} with missing cells: {detail}.")
    return rows


def _check_totals(table: Table, numbers: list[np.ndarray]) -> None:
    """A totals row needs no label to ruin a fit."""
    if table.footer_settled or len(table.lines) < 5:
        return
    with np.errstate(over="ignore", invalid="ignore"):
        sums = sum(abs(v[-1] - np.nansum(v[:-1])) < 1e-4 * abs(v[-1]) for v in numbers)
    if sums >= 2 and 2 * sums > len(numbers):
        option = f"{table.prefix}skip-footer"
        raise ValueError(
            f"{table.source}, {table.where([-1])}: this row holds the sums of those above. Delete "
            f"it, or pass {option} 1 to leave it out, or {option} 0 if it is data."
        )


def _check_design(table: Table, encoding: Encoding, n: int) -> None:
    names = encoding.names
    if n * len(names) > MAX_ENTRIES:
        widest = max(encoding.columns, key=lambda column: len(column.levels))
        raise ValueError(
            f"{table.source} would become {n:,} rows by {len(names):,} columns, over the limit of "
            f"{MAX_ENTRIES:,} numbers. {quote(widest.name)} has {len(widest.levels):,} levels: "
            "merge some, or leave it out with --drop."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{table.source}: {listing(repeated)} would name both a column and a level of a "
            "category. Rename the column, or leave one out with --drop."
        )
