"""A label for each column, which puts the columns in groups."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeslasso_jax.inputs import labels
from bayeslasso_jax.numerics.tracing import is_traced


@dataclasses.dataclass(frozen=True)
class Groups:
    """It sets the shapes of arrays, so it is hashable and is never traced."""

    labels: tuple
    """The distinct labels, sorted."""
    index: tuple[int, ...] = dataclasses.field(repr=False)
    """Each column's place among them."""
    names: tuple[str, ...] | None = dataclasses.field(default=None, repr=False)
    """The columns' names, if the labels came as a Series or a dict."""
    is_ordered: bool = dataclasses.field(default=True, repr=False)
    """False for a dict, whose order need not be that of the columns."""

    @classmethod
    def read(cls, given: Any) -> "Groups":
        if isinstance(given, Groups):
            return given
        if is_traced(given):
            raise ValueError("groups sets the shapes of arrays, so it cannot be traced")
        names, is_ordered = labels.entry_names(given), not isinstance(given, Mapping)
        if not is_ordered:
            names, given = tuple(map(str, given)), list(given.values())
        each = np.asarray(given, object)
        if each.ndim != 1 or not each.size or any(np.ndim(label) for label in each):
            raise ValueError("groups must have one label for each column, such as [0, 0, 1, 2, 2]")
        try:
            if not np.all((each == each) & np.not_equal(each, None)):  # type: ignore[call-overload]
                raise TypeError
            distinct, index = np.unique(each, return_inverse=True)
        except TypeError as error:
            raise ValueError("groups must be labels of one kind, with none missing") from error
        return cls(
            tuple(np.array(distinct.tolist()).tolist()), tuple(index.tolist()), names, is_ordered
        )

    def for_columns(self, names: tuple[str, ...] | None, p: int | None = None) -> "Groups":
        """In the order of these columns. Those without names answer to their numbers."""
        numbers = tuple(map(str, range(len(self.index))))
        if names is None and self.names and set(self.names) == set(numbers):
            names = numbers
        if names is None and not self.is_ordered:
            raise ValueError(
                "groups is a dict, but X has no column names to match it by. Key it by the "
                "columns' numbers, or give a list with a label for each column."
            )
        index = labels.match_entries("groups", np.array(self.index), names, self.names)
        if p not in (None, len(index)):
            raise ValueError(
                f"groups must have one label for each of {p} columns, but has {len(index)}"
            )
        return Groups(self.labels, tuple(index.tolist()))

    def counted(self) -> "Groups":
        """Only their number, so that other groups of as many share a compiled program."""
        return Groups(tuple(range(len(self.labels))), ())

    def in_order(self, name: str, values: Any) -> Any:
        """One value for each group. A Series or a dict is matched by label."""
        own = labels.entry_names(values)
        if isinstance(values, Mapping):
            own, values = tuple(map(str, values)), list(values.values())
        if own is None:
            return values
        order = labels.match_entries(name, np.arange(len(own)), tuple(map(str, self.labels)), own)
        return [list(values)[k] for k in order]
