"""What is read from a table, whether to fit it or to predict its rows."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeslasso_jax import frames
from bayeslasso_jax.inputs.data import LARGEST_OFFSET
from bayeslasso_jax.tables.cells import read_numbers
from bayeslasso_jax.tables.table import MISSING_WORDS, Table, quote
from bayeslasso_jax.tables.target import COUNTS


class Schema(NamedTuple):
    """What is needed, beside an ``Encoding``, to read a second table. A saved model holds it."""

    family: str
    target: str = ""
    labels: tuple[str, ...] = ()
    offset: str | None = None
    is_exposure: bool = False
    na_values: tuple[str, ...] = MISSING_WORDS
    units: Mapping[str, str] = MappingProxyType({})
    has_decimal_commas: bool = False


class Dataset(NamedTuple):
    X: pd.DataFrame
    """Numbers and categories, indexed by the lines of the file."""
    y: np.ndarray
    """With events, two columns. In a second table, one, and NaN where the target is not given."""
    schema: Schema
    encoding: frames.Encoding
    offset: np.ndarray | None
    notes: list[str]
    weights: np.ndarray | None = None
    reading: Mapping[str, Any] = MappingProxyType({})
    """The options ``unshrunk`` and ``fill_missing``, as the fitting functions take them."""


def complete_rows(table: Table, present: dict[str, np.ndarray], drop_missing: bool) -> np.ndarray:
    rows = np.logical_and.reduce([np.ones(len(table.lines), bool), *present.values()])
    if rows.all():
        return rows
    # The emptiest columns come first, because dropping one of them saves the most rows.
    gappy = sorted((x for x in present if not present[x].all()), key=lambda x: present[x].sum())
    places = "; ".join(f"{quote(name)} on {table.where(~present[name])}" for name in gappy[:8])
    count = f"{(~rows).sum():,} of {len(rows):,} rows"
    if not (drop_missing and rows.any()):
        raise ValueError(
            f"{table.source} has missing cells in {count}: {places}. --drop-missing leaves those "
            "rows out, and a fit with --fill-missing fills the predictors. --na-values sets the "
            "words that mean missing."
        )
    table.notes.append(f"{table.source}: left out {count} with missing cells: {places}.")
    return rows


def read_offset(table: Table, schema: Schema, rows: np.ndarray) -> np.ndarray | None:
    if schema.offset is None:
        return None
    name, family = table.require(schema.offset, "The offset"), schema.family
    if family == "multinomial" or (schema.is_exposure and family not in COUNTS):
        raise ValueError(
            f"--exposure is for counts, and --offset for one outcome; this is {family}."
        )
    values = read_numbers(table, name, rows)[0][rows]
    if schema.is_exposure:
        table.check(name, rows, values > 0, "is not positive, as an exposure must be.")
        table.notes.append(f"Rates are per unit of {quote(name)}.")
        return np.log(values)
    fits = (family in ("gaussian", "student_t")) | (abs(values) <= LARGEST_OFFSET)
    table.check(
        name, rows, fits, "is too large for an offset, a logarithm. Did you mean --exposure?"
    )
    hint = " If it is an exposure, and not the log of one, use --exposure." * (family in COUNTS)
    table.notes.append(f"Column {quote(name)} is added to the linear predictor as it is.{hint}")
    return values
