"""Matches column names and row indexes, wherever two labelled inputs meet.

The first labelled input of a call sets the order, and the others are put in that order or refused.
An input without labels, such as a NumPy array, is taken in the order given. Neither pandas nor
polars is imported.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Names = tuple[str, ...]

_SHOWN = 5
_BY_POSITION = "To match by position, pass a NumPy array."


def column_names(X: Any) -> Names | None:
    """The column names of a pandas or polars frame."""
    return tuple(map(str, X.columns)) if hasattr(X, "columns") and hasattr(X, "dtypes") else None


def row_index(*inputs: Any) -> Any:
    """The index of the first input that is a pandas frame or Series, or None."""
    return next((x.index for x in inputs if hasattr(x, "iloc")), None)


def entry_names(values: Any) -> Names | None:
    """The labels of a Series with one entry per column."""
    index = row_index(values)
    return None if index is None else tuple(map(str, index))


def match_rows(name: str, values: Any, index: Any) -> Any:
    """``values`` with its rows in the order of ``index``, if both have labels."""
    own = row_index(values)
    if own is None or index is None or own.equals(index):
        return values
    order = _order(f"The row labels of {name}", list(own), list(index))
    if _counts_rows(own) or _counts_rows(index):
        # Such an index may be what reset_index left, in which case the positions are what agree.
        raise ValueError(
            f"The rows of {name} are labelled {_listed(own)}, and the other rows {_listed(index)}. "
            "One index only counts the rows, so it is unclear whether labels or positions "
            f"correspond. To match by label, pass {name}.loc[X.index]. {_BY_POSITION}"
        )
    return values.iloc[order]


def match_columns(name: str, X: Any, names: Names | None) -> Any:
    """``X`` with its columns in the order of ``names``, if both have them."""
    own = column_names(X)
    if own is None or names is None or own == names:
        return X
    order = _order(f"The columns of {name}", own, names)
    return X.iloc[:, order] if hasattr(X, "iloc") else X[:, order]


def match_entries(name: str, values: Any, names: Names | None, own: Names | None = None) -> Any:
    """One value per column, in the order of ``names``. ``own`` labels ``values``, if it is bare."""
    own = own or entry_names(values)
    if own is None or names is None or own == names:
        return values
    if own == tuple(map(str, range(len(own)))) and set(own).isdisjoint(names):
        return values  # A Series that was never given labels.
    bare = values.to_numpy() if hasattr(values, "iloc") else values
    return bare[np.array(_order(f"The labels of {name}", own, names))]


def read_names(name: str, given: Any, own: Names | None) -> Names | None:
    """New names for columns that may have their ``own``. Those in another order are a mistake."""
    names = own if given is None else tuple(map(str, given))
    if own and names and _is_reordering(own, names):
        raise ValueError(f"{name} has the columns' own names, {_listed(own)}, in another order")
    return names


def require_same_order(inputs: Iterable[Any]) -> None:
    """For inputs whose roles are unknown: no two may have the same labels in different orders."""
    axes = []
    for x in inputs:
        axes += [labels for labels in (entry_names(x), column_names(x)) if labels]
    for first, second in itertools.combinations(axes, 2):
        if _is_reordering(first, second):
            raise ValueError(
                f"Two arguments have the same labels in different orders, {_listed(first)} and "
                f"{_listed(second)}. Put them in one order. {_BY_POSITION}"
            )


def _order(subject: str, own: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """Where each wanted label stands among ``own``."""
    place, known = {label: k for k, label in enumerate(own)}, set(wanted)
    missing = [label for label in wanted if label not in place]
    extra = [label for label in own if label not in known]
    faults = [f"missing {_listed(missing)}"] * bool(missing)
    faults += [f"unexpected {_listed(extra)}"] * bool(extra)
    if not faults and not len(own) == len(place) == len(wanted):
        seen = own if len(own) > len(place) else wanted
        repeated = [label for label, count in collections.Counter(seen).items() if count > 1]
        faults = [f"the order differs, and {_listed(repeated)} occur more than once"]
    if faults:
        raise ValueError(f"{subject} do not match the data's: {'; '.join(faults)}. {_BY_POSITION}")
    return [place[label] for label in wanted]


def _is_reordering(first: Names, second: Names) -> bool:
    return first != second and sorted(first) == sorted(second)


def _counts_rows(index: Any) -> bool:
    return list(index) == list(range(len(index)))


def _listed(labels: Sequence[Any]) -> str:
    more = f" and {len(labels) - _SHOWN:,} more" * (len(labels) > _SHOWN)
    return ", ".join(map(repr, labels[:_SHOWN])) + more
