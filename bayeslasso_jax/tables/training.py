"""A table as the X and y of a regression."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from bayeslasso_jax import frames
from bayeslasso_jax.frames.columns import learn
from bayeslasso_jax.frames.encoding import MOST_DENSE
from bayeslasso_jax.tables.cells import read_numbers
from bayeslasso_jax.tables.dataset import Dataset, Schema, complete_rows, read_offset
from bayeslasso_jax.tables.predictors import LeftOutError, read_predictor
from bayeslasso_jax.tables.table import MISSING_WORDS, Table, listing, quote
from bayeslasso_jax.tables.target import COUNTS, read_events, read_target


def read_training_rows(
    table: Table,
    target: str,
    *,
    drop_missing: bool = False,
    fill_missing: bool = False,
    na_values: Collection[str] | None = None,
    family: str | None = None,
    positive: str | None = None,
    **named: Any,
) -> Dataset:
    """The options are the command's. Those that name columns are in ``named``."""
    lists, roles = _resolve(table, named | {"target": target})
    target, words = roles["target"], tuple(MISSING_WORDS if na_values is None else na_values)
    family = family or ("cox" if "event" in roles else COUNTS[1] if "exposure" in roles else None)
    if (family == "cox") != ("event" in roles):
        raise ValueError("--family cox needs --event, and --event is for --family cox.")
    needed, present = {name: table.present(name, words) for name in roles.values()}, {}
    columns, units = {}, {}
    for name in [x for x in table.columns if x not in needed and x not in lists["drop"]]:
        kept, filled = name in lists["keep"] | lists["unshrunk"], table.present(name, words)
        try:
            columns[name], units[name] = read_predictor(
                table, name, filled, kept, name in lists["categorical"]
            )
            present[name] = filled
        except LeftOutError as reason:
            table.notes.append(f"Left out column {quote(name)}: it {reason}.")
    rows = complete_rows(table, needed | ({} if fill_missing else present), drop_missing)
    y, family, labels = read_target(
        table, target, rows, family, None if "event" in roles else positive
    )
    _check_totals(table, [x for x in (*columns.values(), y) if isinstance(x, np.ndarray)])
    if "event" in roles:
        y = np.column_stack([y, read_events(table, roles["event"], rows, positive)])

    constant = [name for name, cells in columns.items() if len(pd.unique(cells[rows])) < 2]
    table.notes.extend(f"Left out column {quote(name)}: it is constant." for name in constant)
    for name in constant:
        del columns[name]
    used = {name: cells[rows] for name, cells in columns.items()}
    if (X := pd.DataFrame(used, table.lines[rows])).empty:
        raise ValueError(
            " ".join([f"{table.source} has no columns to fit with.", *table.notes[-8:]])
        )
    reading: Any = {
        "unshrunk": [x for x in X if x in lists["unshrunk"]],
        "fill_missing": fill_missing,
    }
    encoding = _learn_encoding(table, X, **reading)
    shift = roles.get("offset") or roles.get("exposure")
    units, commas = {k: x for k, x in units.items() if x}, "," in table.marks_used
    schema = Schema(family, target, labels, shift, "exposure" in roles, words, units, commas)
    weights = None if "weights" not in roles else _read_weights(table, roles["weights"], rows)
    return Dataset(
        X, y, schema, encoding, read_offset(table, schema, rows), table.notes, weights, reading
    )


def _resolve(table: Table, named: dict[str, Any]) -> tuple[dict[str, set[str]], dict[str, str]]:
    """The table's own names: for each option that takes several, and for each that takes one."""
    lists = {
        key: {table.require(x, f"--{key}") for x in named.pop(key, ())}
        for key in ("drop", "keep", "categorical", "unshrunk")
    }
    roles = {key: table.require(x, f"--{key}") for key, x in named.items() if x is not None}
    if "offset" in roles and "exposure" in roles:
        raise ValueError("Give --offset or --exposure, not both.")
    chosen = lists | {key: {name} for key, name in roles.items()}
    for first in ("drop", *roles):
        for second, names in chosen.items():
            if first != second and (both := sorted(chosen[first] & names)):
                raise ValueError(f"{listing(both)} cannot be in both --{first} and --{second}.")
    return lists, roles


def _learn_encoding(
    table: Table, X: pd.DataFrame, unshrunk: list[str], fill_missing: bool
) -> frames.Encoding:
    encoding = learn(X, lambda column: column.name in unshrunk, fill_missing, True)
    if len(X) * len(encoding.names) > MOST_DENSE:
        widest = max(encoding.columns, key=lambda column: len(column.levels))
        raise ValueError(
            f"{table.source} would become over {MOST_DENSE:,} numbers: {quote(widest.name)} has "
            f"{len(widest.levels):,} levels. Merge some, or use the Python API."
        )
    for column in encoding.columns:
        against = f", measured against {quote(column.reference)}" * (column.reference is not None)
        if column.levels:
            table.notes.append(
                f"Column {quote(column.name)} is a category: {listing(column.levels)}{against}."
            )
        if column.marks_missing:
            table.notes.append(
                f"Column {quote(column.name)}: filled {X[column.name].isna().sum():,} missing "
                f"cell(s), and added the indicator {quote(column.names[-1])}."
            )
    return encoding


def _check_totals(table: Table, numbers: list[np.ndarray]) -> None:
    """A totals row needs no label to ruin a fit."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = sum(abs(x[-1] - np.nansum(x[:-1])) < 1e-4 * abs(x[-1]) for x in numbers)
    if not table.footer_settled and len(table.lines) > 4 and sums >= 2 and 2 * sums > len(numbers):
        raise ValueError(
            f"{table.source}, {table.where([-1])}: this row holds the sums of those above. Pass "
            f"{table.prefix}skip-footer 1 to leave it out, or 0 if it is data."
        )


def _read_weights(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    weights = read_numbers(table, name, rows)[0][rows]
    table.check(name, rows, weights >= 0, "is negative, so it cannot be a weight.")
    table.notes.append(
        f"Each row has the weight of {quote(name)} rows, which makes {weights.sum():,.6g} in all. "
        "The larger the weights, the narrower the intervals."
    )
    return weights
