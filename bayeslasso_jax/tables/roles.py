"""Columns that describe the rows without being predictors: offsets, weights and events."""

from typing import NamedTuple

import numpy as np

from bayeslasso_jax.inputs.data import LARGEST_OFFSET
from bayeslasso_jax.tables.cells import listing, quote
from bayeslasso_jax.tables.columns import Column, encode, fit_category, indicators, level_key
from bayeslasso_jax.tables.numeric import cells_in, read_numbers
from bayeslasso_jax.tables.table import Table
from bayeslasso_jax.tables.target import require_cells, with_positive

_LOG_LINK = ("poisson", "negative_binomial")


class Offset(NamedTuple):
    column: Column
    is_exposure: bool
    """Whether it is the log of the column that is added."""

    def read(self, table: Table, name: str, rows: np.ndarray, family: str) -> np.ndarray:
        values = encode(self.column, table, name, rows)[0][:, 0]
        if self.is_exposure:
            require_cells(table, name, rows, values > 0, "is not positive, as an exposure must be.")
            return np.log(values)
        if family not in ("gaussian", "student_t"):
            fault = (
                "is too large for an offset, which is on the log scale. Did you mean --exposure?"
            )
            require_cells(table, name, rows, np.abs(values) <= LARGEST_OFFSET, fault)
        return values


def resolve(table: Table, given: dict[str, str | None], taken: set[str]) -> dict[str, str]:
    """The table's own name for the column that each option was given."""
    if given["--offset"] is not None and given["--exposure"] is not None:
        raise ValueError("Give --offset or --exposure, not both.")
    named: dict[str, str] = {}
    for option, name in given.items():
        if name is not None:
            if (name := table.require(name, option)) in {*taken, *named.values()}:
                raise ValueError(f"{quote(name)} is in {option}, so it can have no other part.")
            named[option] = name
    return named


def family_for(family: str | None, event: str | None, exposure: str | None) -> str | None:
    if event is None and family == "cox":
        raise ValueError("--family cox needs --event, the column that tells events from censoring.")
    if event is not None and family not in (None, "cox"):
        raise ValueError(f"--event is for --family cox, not {family}.")
    if event is not None:
        return "cox"
    return family or (None if exposure is None else "negative_binomial")


def read(
    table: Table,
    named: dict[str, str],
    rows: np.ndarray,
    y: np.ndarray,
    family: str,
    positive: str | None,
    notes: list[str],
) -> tuple[np.ndarray, Offset | None, np.ndarray | None]:
    """y with any events beside it, the offset, and the weights. ``notes`` is added to."""
    offset = weights = None
    for option, name in named.items():
        if option == "--event":
            events, remarks = _read_events(table, name, rows, positive)
            y = np.column_stack([y, events])
        elif option == "--weights":
            weights, remarks = _read_weights(table, name, rows)
        else:
            offset, remarks = _fit_offset(table, name, rows, family, option == "--exposure")
        notes += remarks
    return y, offset, weights


def _fit_offset(
    table: Table, name: str, rows: np.ndarray, family: str, is_exposure: bool
) -> tuple[Offset, list[str]]:
    if family == "multinomial":
        raise ValueError(
            "One column cannot be an offset for several classes; leave the option out."
        )
    if is_exposure and family not in _LOG_LINK:
        raise ValueError(f"--exposure is for counts, and the target is fitted as {family}.")
    _, unit, notes = read_numbers(
        table, name, cells_in(table.columns[name], rows), "Correct the cell."
    )
    note = f"Rates are per unit of {quote(name)}."
    if not is_exposure:
        note = f"Column {quote(name)} is added to the linear predictor as it is."
        note += " If it is an exposure, and not the log of one, use --exposure." * (
            family in _LOG_LINK
        )
    return Offset(Column(name, unit=unit), is_exposure), [*notes, note]


def _read_weights(table: Table, name: str, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    values, _, notes = read_numbers(
        table, name, cells_in(table.columns[name], rows), "Correct the cell."
    )
    weights = values[rows]
    require_cells(table, name, rows, weights >= 0, "is negative, so it cannot be a weight.")
    note = (
        f"Each row has the weight of {quote(name)} rows, which makes {weights.sum():,.6g} in all. "
        "The larger the weights, the narrower the intervals."
    )
    return weights, [*notes, note]


def _read_events(
    table: Table, name: str, rows: np.ndarray, positive: str | None
) -> tuple[np.ndarray, list[str]]:
    """1 for an event. Which label means that is never guessed."""
    column, notes = fit_category(name, table.columns[name][rows].tolist())
    about = f"{table.source}: the event column {quote(name)}"
    keys = [level_key(level, column.yes_no) for level in column.levels]
    if len(keys) > 2:
        raise ValueError(f"{about} has {listing(column.levels)}, and may have only two values.")
    if positive is None and not set(keys) <= {"0", "1"}:
        raise ValueError(f"{about} has {listing(column.levels)}. Name the event's with --positive.")
    if len(keys) == 1:
        if keys[0] != level_key("1" if positive is None else positive, column.yes_no):
            raise ValueError(
                f"{about} is {quote(column.levels[0])} in every row: there are no events."
            )
        return np.ones(rows.sum()), notes
    column = with_positive(column, positive)
    events = 1.0 * indicators(column, table, name, rows)[:, 0]
    note = (
        f"{events.sum():,.0f} rows, where {quote(name)} is {quote(column.levels[1])}, end in the "
        "event. The rest are censored."
    )
    return events, [*notes, note]
