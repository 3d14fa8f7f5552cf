"""A second table, in the terms of the one that was fitted. Its other columns are ignored."""

import dataclasses
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from bayeslasso_jax.frames import Column, Encoding, levels
from bayeslasso_jax.tables.cells import read_numbers, same_unit
from bayeslasso_jax.tables.dataset import Dataset, Schema, complete_rows, read_offset
from bayeslasso_jax.tables.table import Table, listing, quote


def read_new_rows(
    table: Table,
    schema: Schema,
    encoding: Encoding,
    closed: Collection[str],
    drop_missing: bool = False,
) -> Dataset:
    """The categories that are ``closed`` refuse a level that was not fitted."""
    table = dataclasses.replace(table, follows_commas=schema.has_decimal_commas)
    own = {x.name: table.require(x.name, "The fit needs it") for x in encoding.columns}
    present = {
        own[x.name]: table.present(own[x.name], _missing_words(schema, x)) for x in encoding.columns
    }
    needed = {own[x.name]: present[own[x.name]] for x in encoding.columns if x.fill is None}
    if schema.offset is not None:
        name = table.require(schema.offset, "The fit needs it")
        needed[name] = table.present(name, schema.na_values)
    rows, columns = complete_rows(table, needed, drop_missing), {}
    for column in encoding.columns:
        name = own[column.name]
        used = rows & present[name]
        if (gaps := rows & ~used).any():
            table.notes.append(f"Column {quote(name)}: filled the gap on {table.where(gaps)}.")
        if column.levels:
            _check_levels(table, name, used, column, column.name in closed)
            columns[column.name] = np.where(used, table.columns[name], np.nan)
        else:
            columns[column.name] = _read_alike(table, name, used, schema.units.get(column.name, ""))
    if table.blank_lines and any(column.fill is not None for column in encoding.columns):
        table.notes.append(f"Skipped {listing(table.blank_lines)}: a wholly empty line is no row.")
    X, y = pd.DataFrame(columns, table.lines)[rows], _read_actual(table, schema)[rows]
    return Dataset(X, y, schema, encoding, read_offset(table, schema, rows), table.notes)


def _missing_words(schema: Schema, column: Column) -> list[str]:
    """A frame may have had a level such as NA."""
    known = set(map(levels.fold, column.levels))
    return [word for word in schema.na_values if levels.fold(word) not in known]


def _read_alike(table: Table, name: str, rows: np.ndarray, fitted_unit: str) -> np.ndarray:
    """A frame's column of booleans is fitted as numbers, and is saved as true and false."""
    if all(str(cell).casefold() in ("true", "false") for cell in table.columns[name][rows]):
        return np.where(rows, _places(table.columns[name], ("false", "true")), np.nan)
    values, unit = read_numbers(table, name, rows)
    table.check(name, rows, same_unit(unit, fitted_unit), "is not written as in the fitted file.")
    return values


def _check_levels(table: Table, name: str, rows: np.ndarray, column: Column, closed: bool) -> None:
    cells = table.columns[name][rows]
    new = np.isnan(_places(cells, column.levels))
    fault = f"did not occur in the fitted rows, whose levels are {listing(column.levels)}."
    table.check(name, rows, ~(new & closed), fault)
    if new.any():
        table.notes.append(
            f"Column {quote(name)} has {listing(pd.unique(cells[new]))}, which no fitted row had. "
            "Such a level is predicted from how much the others differ."
        )


def _read_actual(table: Table, schema: Schema) -> np.ndarray:
    """Predictions do not need the target, and it often holds a placeholder."""
    if name := table.find(schema.target):
        if schema.labels:
            return _places(table.columns[name], schema.labels)
        with suppress(ValueError):
            return read_numbers(table, name, table.present(name, schema.na_values))[0]
        table.notes.append(f"{table.source}: ignored {quote(name)}, which is unlike the target.")
    return np.full(len(table.lines), np.nan)


def _places(cells: np.ndarray, among: tuple[str, ...]) -> np.ndarray:
    """NaN for a cell that is none of them."""
    codes, distinct = pd.factorize(cells)
    return np.array(levels.find(list(map(levels.as_label, distinct)), among), float)[codes]
