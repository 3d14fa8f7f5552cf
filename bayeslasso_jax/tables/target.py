"""The column to explain: a number, a count, a time, or one of two or more labels."""

from typing import Any

import numpy as np

from bayeslasso_jax.frames import levels
from bayeslasso_jax.tables.cells import holds_numbers, read_labels, read_numbers
from bayeslasso_jax.tables.table import Table, listing, quote

COUNTS, _CLASSES = ("poisson", "negative_binomial"), ("binomial", "multinomial")
_MOST_CLASSES = 50


def looks_like_counts(y: np.ndarray) -> bool:
    """Whole numbers that crowd against zero, where a normal law would put a twentieth below it.

    Prices do not have the small values, and scores do not have the long upper tail.
    """
    if y.min() not in (0, 1) or np.any(y != y.round()):
        return False
    small = np.mean(y[y > 0] <= 5) >= 0.05
    return bool(small and y.mean() < 1.645 * y.std() and np.median(y) <= y.max() / 3)


def read_target(
    table: Table, name: str, rows: np.ndarray, family: Any, positive: Any
) -> tuple[np.ndarray, str, tuple[str, ...]]:
    """Its values in ``rows``, its family, and any labels for 0, 1 and so on."""
    as_number = family not in (None, *_CLASSES)
    is_declared = name in table.categories and not as_number
    largest = None
    if not is_declared and holds_numbers(table.columns[name][rows]):
        values, unit = read_numbers(table, name, rows)
        distinct, largest = len(np.unique(values[rows])), table.columns[name][np.nanargmax(values)]
        if (as_number and distinct > 1) or (family is None and distinct > 2):
            if positive is not None:
                raise ValueError(
                    f"{quote(name)} is fitted as a number, so --positive does not apply."
                )
            return (
                values[rows],
                _family_of_numbers(table, name, rows, values[rows], unit, family),
                (),
            )
    y, labels = _read_classes(table, name, rows, largest if positive is None else positive)
    table.check(name, rows, len(labels) > 1, "is in every row used: there is nothing to explain.")
    table.check(name, rows, not as_number, f"is a label, and --family {family} needs numbers.")
    family = family or ("binomial" if len(labels) == 2 else "multinomial")
    _check_classes(table, name, rows, y, labels, family)
    if family == "binomial":
        zero, one = map(quote, labels)
        kind = f"is yes-or-no: {one} is 1 and {zero} is 0. --positive chooses which is 1"
    elif positive is None:
        kind = f"has {len(labels)} labels, so it gets the multinomial lasso: {listing(labels)}"
    else:
        raise ValueError(f"{quote(name)} has {listing(labels)}, so --positive does not apply.")
    other_way = "; --family gaussian fits it as a number" * (largest is not None)
    table.notes.append(f"The target {quote(name)} {kind}{other_way}.")
    return y, family, labels


def _family_of_numbers(
    table: Table, name: str, rows: np.ndarray, y: np.ndarray, unit: str, family: str | None
) -> str:
    if family is None and not unit and looks_like_counts(y):
        family = "negative_binomial"
        table.notes.append(
            f"The target {quote(name)} is fitted as counts (negative binomial), since it holds "
            "whole numbers that pile up near zero. --family gaussian fits it as a plain number."
        )
    if family in COUNTS:
        fault = f"is not a count. --family {family} needs whole numbers, 0 or more."
        table.check(name, rows, (y >= 0) & (y % 1 == 0), fault)
    if family == "cox":
        table.check(name, rows, y >= 0, "is negative, so it cannot be a time.")
    return family or "gaussian"


def _check_classes(
    table: Table, name: str, rows: np.ndarray, y: np.ndarray, labels: Any, family: str
) -> None:
    sizes = np.bincount(y.astype(int))
    if family == "binomial" and len(labels) > 2:
        fault = "--family binomial needs two values"
    elif len(labels) > _MOST_CLASSES:
        fault = f"A target may have at most {_MOST_CLASSES} labels"
    elif family == "multinomial" and sizes.min() < 2:
        fault = "A label that is in only one row cannot be learnt"
    else:
        return
    rarest = f"is the rarest of the target's {len(labels):,} values ({listing(labels, 5)})"
    table.check(name, rows, y != sizes.argmin(), f"{rarest}. {fault}.")


def read_events(table: Table, name: str, rows: np.ndarray, positive: str | None) -> np.ndarray:
    """1 for an event. Which label means that is never guessed."""
    codes, labels = _read_classes(table, name, rows, positive)
    keys = levels.keys(labels, labels)
    about = f"The event column {quote(name)} has {listing(labels)}"
    if len(keys) > 2:
        raise ValueError(f"{about}, and may have only two values.")
    if positive is None and not set(keys) <= {"0", "1"}:
        raise ValueError(f"{about}. Name the event's with --positive.")
    if positive is None and keys == ["0"]:
        raise ValueError(f"{about} in every row: there are no events.")
    events = 1.0 * (codes == len(labels) - 1)
    table.notes.append(
        f"{events.sum():,.0f} rows, where {quote(name)} is {quote(labels[-1])}, end in the event. "
        "The rest are censored."
    )
    return events


def _read_classes(
    table: Table, name: str, rows: np.ndarray, last: str | None
) -> tuple[np.ndarray, Any]:
    read = read_labels(table, name, rows)[rows]
    labels = list(read.categories)
    if last is not None:
        if (place := levels.find([levels.as_label(last)], labels)[0]) is None:
            raise ValueError(f"--positive must be one of {listing(labels)}, not {last!r}.")
        labels.append(labels.pop(place))
    return 1.0 * read.reorder_categories(labels).codes, tuple(labels)
