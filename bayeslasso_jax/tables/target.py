"""The column to explain: a number, or a yes-or-no outcome."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bayeslasso_jax.tables.cells import listing, quote
from bayeslasso_jax.tables.columns import Column, fit_category, indicators, level_key
from bayeslasso_jax.tables.kinds import kind_of
from bayeslasso_jax.tables.numeric import Cells, Numbers, read_numbers
from bayeslasso_jax.tables.table import Table


def read_target(table: Table, name: str, cells: Cells) -> Numbers | None:
    """The target's numbers, or None if it holds labels."""
    if not cells.text:
        raise ValueError(f"{table.source}: the target {quote(name)} is empty.")
    if kind_of(cells) != "number":
        return None
    fix = "Correct the cell, or declare it missing with --na-values."
    return read_numbers(table, name, cells, fix)


def fit_target(
    table: Table,
    name: str,
    numbers: Numbers | None,
    rows: np.ndarray,
    family: str | None,
    positive: str | None,
) -> tuple[Column, np.ndarray, list[str]]:
    """The target's encoding, its values in the chosen rows, and notes."""
    if family not in (None, "gaussian", "binomial"):
        raise ValueError(f"--family must be 'gaussian' or 'binomial', not {family!r}.")
    about = f"{table.source}: the target {quote(name)}"
    cells = table.columns[name][rows].tolist()
    if numbers:
        y = numbers.values[rows]
        count = len(np.unique(y))
        if count > 1 and (family == "gaussian" or (count > 2 and family is None)):
            if positive is not None:
                raise ValueError(f"{about} is fitted as a number, so --positive does not apply.")
            return Column(name, unit=numbers.unit), y, list(numbers.notes)
    column, notes = fit_category(name, cells)
    if len(column.levels) == 1 or (numbers and count == 1):
        raise ValueError(f"{about} is {quote(cells[0])} in every row used: nothing to explain.")
    if len(column.levels) > 2:
        raise table.error(
            name,
            Counter(cells).most_common()[-1][0],
            f"is the rarest of the target's {len(column.levels):,} values "
            f"({listing(column.levels, 5)}). A target must hold numbers or exactly two labels, "
            "and --family binomial needs two values: correct the cells or choose another --target.",
        )
    if family == "gaussian":
        raise ValueError(f"{about} holds labels, and --family gaussian needs numbers.")

    if positive is not None:
        keys = [level_key(level, column.yes_no) for level in column.levels]
        key = level_key(positive, column.yes_no)
        if key not in keys:
            raise ValueError(
                f"--positive must be one of {listing(column.levels)}, not {positive!r}."
            )
        if key == keys[0]:
            column = replace(column, levels=column.levels[::-1], reference=column.levels[1])
    zero, one = map(quote, column.levels)
    as_number = "; --family gaussian fits it as a number" if numbers else ""
    notes.append(
        f"The target {quote(name)} is yes-or-no: {one} is 1 and {zero} is 0. "
        f"--positive chooses which is 1{as_number}."
    )
    return column, indicators(column, table, name, rows)[:, 0].astype(np.float64), notes
