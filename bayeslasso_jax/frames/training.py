"""A training frame as a design, with the options that were given by its columns."""

import dataclasses
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayeslasso_jax.frames.encoding import Column, Encoding, as_pandas
from bayeslasso_jax.inputs import labels, sparse
from bayeslasso_jax.inputs.groups import Groups
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.priors import Prior

OTHER_COLUMNS = "other columns"
"""The label of the group of all that is not a category's level."""


class Encoded(NamedTuple):
    X: Any
    """A frame of numbers, or the caller's own X if that needed no encoding."""
    encoding: Encoding | None
    weights: Any
    """The columns' penalty weights, or prior weights, for that X."""
    unshrunk: tuple[int, ...] = ()
    """The columns of X that the caller named as unshrunk."""

    def groups(self, given: Any) -> Any:
        """A label for each of the frame's columns, as one for each of the design's."""
        if self.encoding is None or given is None or isinstance(given, str):
            return given
        read = Groups.read(given)
        places = _places("groups", read.names, len(read.index), self.encoding)
        return Groups.read([read.labels[read.index[k]] for k in places])


def encode(
    X: Any,
    y: Any,
    weights: Any,
    unshrunk: Any,
    fill_missing: bool,
    has_constant: bool,
    names: labels.Names | None = None,
) -> Encoded:
    """``names`` are for an X that has none. ``weights`` may be a ``labels.Entries``."""
    unshrunk = [unshrunk] if isinstance(unshrunk, str | Integral) else unshrunk
    unshrunk = [] if unshrunk is None else list(unshrunk)
    encodes = fill_missing or not holds_numbers(X)
    given = labels.read_entries("The weights", weights)
    if not (encodes or unshrunk or given.is_partial):
        return Encoded(X, None, weights)
    if np.ndim(X) != 2:
        raise ValueError(f"X must be a matrix (n, p), but has shape {np.shape(X)}")
    if not (names := labels.column_names(X) or names):
        names = tuple(f"x{j}" for j in range(np.shape(X)[1]))
        given = given.by_number()
        unshrunk = [f"x{j}" if isinstance(j, Integral) else j for j in unshrunk]
    free = set(map(str, unshrunk))
    if unknown := sorted(free - set(names)):
        raise ValueError(f"unshrunk has {labels.listed(unknown)}, but X has no such column")
    encoding = Encoding.of_numbers(names)
    if encodes:
        zeros = free | given.zeros(names)
        X, encoding = _learn(X, y, names, zeros, fill_missing, has_constant)
    forced = np.isin(encoding.sources, [names.index(name) for name in free]) & ~_marks(encoding)
    spread = _spread_weights(given, encoding, forced) if free or weights is not None else None
    has_more = any(column.levels or column.fill for column in encoding.columns)
    return Encoded(
        X, encoding if has_more else None, spread, tuple(np.flatnonzero(forced).tolist())
    )


def encode_with_prior(X: Any, y: Any, prior: Prior, *options: Any) -> tuple[Encoded, Prior]:
    """The options are those of ``encode``. Under a default scale each category is a group."""
    weights = labels.Entries(prior.weights, prior.names) if prior.weights is not None else None
    encoded = encode(X, y, weights, *options)
    if encoded.weights is not weights:
        zeros = encoded.unshrunk
        if not is_traced(encoded.weights):
            zeros = tuple(np.flatnonzero(encoded.weights == 0).tolist())
        prior = prior.replace(weights=encoded.weights, unshrunk=zeros, names=None)
    if prior.groups is not None:
        return encoded, prior.replace(groups=encoded.groups(prior.groups))
    if encoded.encoding and prior.scale is None:
        prior = prior.replace(groups=_by_category(encoded.encoding, prior.unshrunk))
    return encoded, prior


def holds_numbers(X: Any) -> bool:
    if labels.column_names(X) is None or sparse.is_sparse(X):
        return True
    if labels.row_index(X) is None:
        return all(dtype.is_float() or dtype.is_integer() for dtype in X.dtypes)
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(X.dtypes))


def _learn(
    X: Any, y: Any, names: labels.Names, zeros: set[str], fill_missing: bool, has_constant: bool
) -> tuple[Any, Encoding]:
    # Imported late, because it needs pandas.
    from bayeslasso_jax.frames.columns import learn

    def is_unshrunk(column: Column) -> bool:
        return column.name in zeros or zeros.issuperset(column.terms)

    if is_traced(X) or sparse.is_sparse(X):
        raise ValueError("fill_missing needs a frame or a dense array, which is not traced")
    frame = as_pandas(X, names)
    if not frame.size:
        raise ValueError(f"X must be a non-empty matrix (n, p), but has shape {frame.shape}")
    encoding = learn(frame, is_unshrunk, fill_missing, has_constant)
    return encoding.as_frame(X, y), encoding


def _places(name: str, own: labels.Names | None, count: int, encoding: Encoding) -> np.ndarray:
    """For each column of the design, which of the caller's entries is its own, or −1 for none.

    An entry may be for a column of the frame, or for one of the design.
    """
    sources = tuple(column.name for column in encoding.columns)
    if own is None or labels.only_counts(own, sources):
        if count not in (len(encoding.names), len(sources)):
            raise ValueError(
                f"{name} must have an entry for each of the {len(sources)} columns of X, but has "
                f"{count}"
            )
        return np.arange(count) if count == len(encoding.names) else encoding.sources
    place = {label: k for k, label in enumerate(own)}
    chosen = [
        term if term in place else sources[k]
        for term, k in zip(encoding.names, encoding.sources, strict=True)
    ]
    wanted = [x for x in dict.fromkeys(chosen) if x in place or not isinstance(own, labels.Some)]
    labels.order(f"The labels of {name}", own, wanted)
    return np.array([place.get(label, -1) for label in chosen])


def _marks(encoding: Encoding) -> np.ndarray:
    """Which columns of the design indicate a missing cell."""
    last = np.append(np.diff(encoding.sources) > 0, True)
    return last & np.array([column.marks_missing for column in encoding.columns])[encoding.sources]


def _spread_weights(given: labels.Entries, encoding: Encoding, forced: np.ndarray) -> Any:
    """The indicator of a missing cell is always shrunk: it may be 1 in a single row."""
    if given.values is None:
        return 1.0 * ~forced
    if given.values.ndim != 1:
        raise ValueError(f"The weights must be a vector, but have shape {given.values.shape}")
    library: Any = jnp if is_traced(given.values) else np
    places = _places("the weights", given.names, len(given.values), encoding)
    weights = library.append(given.values, 1.0)[places]
    return library.where(forced, 0, library.where(_marks(encoding) & (weights == 0), 1, weights))


def count_variables(groups: Groups) -> int:
    """For groups that ``encode_with_prior`` has made: the categories, and the other columns."""
    others = sum(groups.labels[k] == OTHER_COLUMNS for k in groups.index)
    return others + len(groups.labels) - bool(others)


def _by_category(encoding: Encoding, unshrunk: Iterable[int]) -> Groups | None:
    columns = list(encoding.columns)
    for k in encoding.sources[list(unshrunk)]:
        columns[k] = dataclasses.replace(columns[k], levels=())
    if not any(column.has_every_level for column in columns):
        return None
    own = [column.name if column.has_every_level else OTHER_COLUMNS for column in columns]
    return Groups.read([own[k] for k in encoding.sources])
