"""The column to explain: a number, a count, a time, or one of two or more labels."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeslasso_jax.tables.cells import listing, quote
from bayeslasso_jax.tables.columns import Column, fit_category, indicators, level_key
from bayeslasso_jax.tables.kinds import kind_of
from bayeslasso_jax.tables.numeric import Cells, Numbers, read_numbers
from bayeslasso_jax.tables.table import Table

FAMILIES = (
    "gaussian",
    "student_t",
    "poisson",
    "negative_binomial",
    "cox",
    "binomial",
    "multinomial",
)
_COUNTS, _LABELS = FAMILIES[2:4], FAMILIES[5:]
_MOST_CLASSES = 50


class Target(NamedTuple):
    column: Column
    family: str
    y: np.ndarray
    notes: list[str]


def read_target(table: Table, name: str, cells: Cells) -> Numbers | None:
    """The target's numbers, or None if it holds labels."""
    if not cells.text:
        raise ValueError(f"{table.source}: the target {quote(name)} is empty.")
    if kind_of(cells) != "number":
        return None
    fix = "Correct the cell, or declare it missing with --na-values."
    return read_numbers(table, name, cells, fix)


def looks_like_counts(y: np.ndarray) -> bool:
    """Whole numbers that crowd against zero, where a normal law would put a twentieth below it.

    Prices do not have the small values, and scores do not have the long upper tail.
    """
    if y.min() not in (0, 1) or np.any(y != y.round()):
        return False
    small = np.mean(y[y > 0] <= 5) >= 0.05
    return bool(small and y.mean() < 1.645 * y.std() and np.median(y) <= y.max() / 3)


def fit_target(
    table: Table,
    name: str,
    numbers: Numbers | None,
    rows: np.ndarray,
    family: str | None,
    positive: str | None,
) -> Target:
    """The target's encoding and family, and its values in the chosen rows."""
    if family not in (None, *FAMILIES):
        raise ValueError(f"--family must be one of {listing(FAMILIES, 7)}, not {family!r}.")
    about = f"{table.source}: the target {quote(name)}"
    cells = table.columns[name][rows].tolist()
    count = len(np.unique(numbers.values[rows])) if numbers else None
    if numbers and count != 1 and family not in _LABELS and (family or count != 2):
        if positive is not None:
            raise ValueError(f"{about} is fitted as a number, so --positive does not apply.")
        return _as_numbers(table, name, numbers, rows, family)
    column, notes = fit_category(name, cells)
    if len(column.levels) == 1 or count == 1:
        raise ValueError(f"{about} is {quote(cells[0])} in every row used: nothing to explain.")
    if family not in (None, *_LABELS):
        raise ValueError(f"{about} holds labels, and --family {family} needs numbers.")
    if len(column.levels) > 2 or family == "multinomial":
        if positive is not None and family != "binomial":
            raise ValueError(f"{about} has {listing(column.levels)}, so --positive does not apply.")
        return _as_classes(table, replace(column, reference=None), rows, family, notes)

    column = with_positive(column, positive)
    zero, one = map(quote, column.levels)
    as_number = "; --family gaussian fits it as a number" if numbers else ""
    notes.append(
        f"The target {quote(name)} is yes-or-no: {one} is 1 and {zero} is 0. "
        f"--positive chooses which is 1{as_number}."
    )
    return Target(column, "binomial", 1.0 * indicators(column, table, name, rows)[:, 0], notes)


def with_positive(column: Column, positive: str | None) -> Column:
    """A column of two labels, with this one second."""
    if positive is None:
        return column
    keys = [level_key(level, column.yes_no) for level in column.levels]
    key = level_key(positive, column.yes_no)
    if key not in keys:
        raise ValueError(f"--positive must be one of {listing(column.levels)}, not {positive!r}.")
    if key == keys[1]:
        return column
    return replace(column, levels=column.levels[::-1], reference=column.levels[1])


def require_cells(table: Table, name: str, rows: np.ndarray, good: np.ndarray, fault: str) -> None:
    if not good.all():
        raise table.error(name, table.columns[name][rows][np.argmin(good)], fault)


def _as_numbers(
    table: Table, name: str, numbers: Numbers, rows: np.ndarray, family: str | None
) -> Target:
    y, notes = numbers.values[rows], list(numbers.notes)
    if family is None and not numbers.unit and looks_like_counts(y):
        family = "negative_binomial"
        notes.append(
            f"The target {quote(name)} is fitted as counts (negative binomial), since it holds "
            "whole numbers that pile up near zero. --family gaussian fits it as a plain number."
        )
    if family in _COUNTS:
        fault = f"is not a count. --family {family} needs whole numbers, 0 or more."
        require_cells(table, name, rows, (y >= 0) & (y == y.round()), fault)
    if family == "cox":
        require_cells(table, name, rows, y >= 0, "is negative, so it cannot be a time to an event.")
    return Target(Column(name, unit=numbers.unit), family or "gaussian", y, notes)


def _as_classes(
    table: Table, column: Column, rows: np.ndarray, family: str | None, notes: list[str]
) -> Target:
    name, count = column.name, len(column.levels)
    fault = None
    if family == "binomial":
        fault = "--family binomial needs two values"
    elif count > _MOST_CLASSES:
        fault = f"A target may have at most {_MOST_CLASSES} labels"
    else:
        codes = indicators(column, table, name, rows).argmax(1)
        if np.bincount(codes).min() < 2:
            fault = "A label that is in only one row cannot be learnt"
    if fault:
        keys = Counter(level_key(cell) for cell in table.columns[name][rows].tolist())
        raise table.error(
            name,
            min(
                reversed(table.columns[name][rows].tolist()), key=lambda cell: keys[level_key(cell)]
            ),
            f"is the rarest of the target's {count:,} values ({listing(column.levels, 5)}). "
            f"{fault}: correct the cells or choose another --target.",
        )
    sizes = ", ".join(
        f"{quote(level)} ({n:,})"
        for level, n in zip(column.levels, np.bincount(codes), strict=True)
    )
    notes.append(
        f"The target {quote(name)} has {count} labels, so it gets the multinomial lasso: {sizes}."
    )
    return Target(column, "multinomial", 1.0 * codes, notes)
