"""Matches column names and row indexes, wherever two labelled inputs meet.

The first labelled input of a call sets the order, and the others are put in that order or refused.
An input without labels, such as a NumPy array, is taken in the order given. Neither pandas nor
polars is imported.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics.tracing import is_traced

Names = tuple[str, ...]

_SHOWN = 5
_BY_POSITION = "To match by position, pass a NumPy array."


class Some(Names):
    """The keys of a dict of weights, which need not name every column. The others get 1."""


class Entries(NamedTuple):
    """Weights as the caller gave them: an array or None, and any names."""

    values: Any
    names: Names | None

    @property
    def is_partial(self) -> bool:
        return isinstance(self.names, Some)

    def by_number(self) -> "Entries":
        """For columns without names, which a dict calls 0, 1, … or x0, x1, …."""
        if not isinstance(self.names, Some):
            return self._replace(names=None)
        return self._replace(names=Some("x" * name.isdigit() + name for name in self.names))

    def zeros(self, columns: Names) -> set[str]:
        """The names that have a weight of 0, as far as that can be known."""
        names = columns if self.names is None or only_counts(self.names, columns) else self.names
        if is_traced(self.values) or np.shape(self.values) != (len(names),):
            return set()
        return {names[k] for k in np.flatnonzero(np.asarray(self.values) == 0)}


def read_entries(name: str, weights: Any) -> Entries:
    if isinstance(weights, Entries):
        return weights
    if isinstance(weights, Mapping):
        return Entries(checks.as_numeric(name, list(weights.values())), Some(map(str, weights)))
    return Entries(
        None if weights is None else checks.as_numeric(name, weights), entry_names(weights)
    )


def only_counts(own: Names, names: Names) -> bool:
    """Whether these are the labels of a Series that was never given any."""
    counts = own == tuple(map(str, range(len(own)))) and not isinstance(own, Some)
    return counts and set(own).isdisjoint(names)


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
    places = order(f"The row labels of {name}", list(own), list(index))
    if _counts_rows(own) or _counts_rows(index):
        # Such an index may be what reset_index left, in which case the positions are what agree.
        raise ValueError(
            f"The rows of {name} are labelled {listed(own)}, and the other rows {listed(index)}. "
            "One index only counts the rows, so it is unclear whether labels or positions "
            f"correspond. To match by label, pass {name}.loc[X.index]. {_BY_POSITION}"
        )
    return values.iloc[places]


def match_columns(name: str, X: Any, names: Names | None) -> Any:
    """``X`` with its columns in the order of ``names``, if both have them."""
    own = column_names(X)
    if own is None or names is None or own == names:
        return X
    places = order(f"The columns of {name}", own, names)
    return X.iloc[:, places] if hasattr(X, "iloc") else X[:, places]


def select_columns(name: str, X: Any, names: Names | None) -> Any:
    """The same for new rows, which may have other columns too."""
    own, wanted = column_names(X), set(names or ())
    if own is not None and wanted and wanted < set(own):
        kept = [k for k, label in enumerate(own) if label in wanted]
        X = X.iloc[:, kept] if hasattr(X, "iloc") else X[:, kept]
    return match_columns(name, X, names)


def match_entries(name: str, values: Any, names: Names | None, own: Names | None = None) -> Any:
    """One value per column, in the order of ``names``. ``own`` labels ``values``, if it is bare."""
    own = own or entry_names(values)
    if own is None or names is None or own == names:
        return values
    if only_counts(own, names):
        return values
    bare = values.to_numpy() if hasattr(values, "iloc") else values
    return bare[np.array(order(f"The labels of {name}", own, names))]


def read_names(name: str, given: Any, own: Names | None) -> Names | None:
    """New names for columns that may have their ``own``. Those in another order are a mistake."""
    names = own if given is None else tuple(map(str, given))
    if own and names and _is_reordering(own, names):
        raise ValueError(f"{name} has the columns' own names, {listed(own)}, in another order")
    return names


def require_same_order(inputs: Iterable[Any]) -> None:
    """For inputs whose roles are unknown: no two may have the same labels in different orders."""
    axes = []
    for x in inputs:
        axes += [labels for labels in (entry_names(x), column_names(x)) if labels]
    for first, second in itertools.combinations(axes, 2):
        if _is_reordering(first, second):
            raise ValueError(
                f"Two arguments have the same labels in different orders, {listed(first)} and "
                f"{listed(second)}. Put them in one order. {_BY_POSITION}"
            )


def order(subject: str, own: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """Where each wanted label stands among ``own``."""
    place, known = {label: k for k, label in enumerate(own)}, set(wanted)
    missing = [label for label in wanted if label not in place]
    extra = [label for label in own if label not in known]
    faults = [f"missing {listed(missing)}"] * bool(missing)
    faults += [f"unexpected {listed(extra)}"] * bool(extra)
    if not faults and not len(own) == len(place) == len(wanted):
        seen = own if len(own) > len(place) else wanted
        repeated = [label for label, count in collections.Counter(seen).items() if count > 1]
        faults = [f"the order differs, and {listed(repeated)} occur more than once"]
    if faults:
        raise ValueError(f"{subject} do not match the data's: {'; '.join(faults)}. {_BY_POSITION}")
    return [place[label] for label in wanted]


def _is_reordering(first: Names, second: Names) -> bool:
    return first != second and sorted(first) == sorted(second)


def _counts_rows(index: Any) -> bool:
    return list(index) == list(range(len(index)))


def listed(labels: Sequence[Any]) -> str:
    more = f" and {len(labels) - _SHOWN:,} more" * (len(labels) > _SHOWN)
    return ", ".join(map(repr, labels[:_SHOWN])) + more
