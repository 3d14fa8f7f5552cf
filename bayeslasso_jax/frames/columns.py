"""What the training rows say of each column: its kind, its levels, and what fills its gaps."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayeslasso_jax.frames import levels
from bayeslasso_jax.frames.encoding import Column, Encoding, as_numbers
from bayeslasso_jax.inputs import labels

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_TIMES = ("date", "time", "period")
_FEW = 10


def learn(
    frame: Any, is_unshrunk: Callable[[Column], bool], fill_missing: bool, has_constant: bool
) -> Encoding:
    """``has_constant`` says whether the model has an intercept, or something in its place."""
    columns = []
    for name, (_, cells) in zip(labels.column_names(frame) or (), frame.items(), strict=True):
        if not _is_category(name, cells):
            column = Column(name)
            if fill_missing:
                values = as_numbers(cells.to_frame())[:, 0]
                column = _filled(column, np.isnan(values), np.nanmean, values[:, None])
        else:
            counts = _count_levels(cells)
            column = _coded(name, counts, is_unshrunk, has_constant)
            # Without an intercept, one unshrunk category keeps every level and so provides it.
            has_constant = has_constant or is_unshrunk(column)
            if fill_missing:
                shares = [[counts[x] / counts.total() for x in counts if x != column.reference]]
                column = _filled(column, cells.isna().to_numpy(), np.mean, np.array(shares))
        columns.append(column)
    encoding = Encoding(tuple(columns))
    for names in ([column.name for column in columns], encoding.names):
        if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise ValueError(f"{labels.listed(repeated)} would name two columns. Rename one.")
    return encoding


def _is_category(name: str, cells: Any) -> bool:
    """Text is refused where it is far likelier to be a mistake than a category."""
    if cells.dtype.kind in "biuf":
        return False
    if cells.isna().all():
        raise ValueError(f"Column {name!r} is empty. Leave it out.")
    kind = pd.api.types.infer_dtype(cells)
    if kind == "categorical" or kind in _NUMBERS:
        return kind == "categorical"
    if kind.startswith(_TIMES):
        raise ValueError(
            f"Column {name!r} holds dates or times. Turn it into numbers, such as days elapsed."
        )
    if kind == "mixed" and not cells.map(pd.api.types.is_hashable).all():
        raise ValueError(f"Column {name!r} holds lists or the like, and not numbers or labels")
    texts = cells.dropna().astype(str)
    distinct = texts.unique()
    numbers = pd.to_numeric(pd.Series(distinct).str.replace(",", "."), errors="coerce").dropna()
    if_labels = 'If they are labels, use astype("category").'
    if 2 * len(numbers) > len(distinct) and (len(numbers) > _FEW or (numbers % 1).any()):
        words = np.delete(np.asarray(distinct, object), numbers.index).tolist()
        beside = f", and {labels.listed(words)}" * bool(words)
        raise ValueError(
            f"Column {name!r} holds numbers as text{beside}. Convert it with pandas.to_numeric. "
            + if_labels
        )
    if len(distinct) > max(_FEW, 0.9 * len(texts)):
        raise ValueError(
            f"Column {name!r} has {len(distinct):,} different texts in {len(texts):,} rows, like "
            f"an ID. Leave it out. {if_labels}"
        )
    return True


def _count_levels(cells: Any) -> collections.Counter[str]:
    """The levels that occur, in a categorical's own order, or else sorted."""
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    found, counts = cells.value_counts(sort=False), collections.Counter[str]()
    for value, count in zip(found.index.tolist(), found.tolist(), strict=True):
        counts[levels.as_label(value)] += count
    order = counts if is_categorical else levels.in_order(counts)
    return collections.Counter({level: counts[level] for level in order if counts[level]})


def _coded(
    name: str, counts: collections.Counter[str], is_unshrunk: Callable, has_constant: bool
) -> Column:
    """A shrunk category keeps an indicator for every level.

    The prior identifies them, and the answer then depends on no arbitrary reference. Unshrunk, they
    would sum to the intercept, so the commonest level becomes the reference. Two levels need one
    indicator either way.
    """
    whole = Column(name, tuple(counts))
    if len(counts) == 1 or not has_constant:
        return whole
    if len(counts) == 2:
        return dataclasses.replace(whole, reference=whole.levels[0])
    reduced = dataclasses.replace(whole, reference=counts.most_common(1)[0][0])
    return reduced if is_unshrunk(reduced) else whole


def _filled(column: Column, gaps: np.ndarray, mean: Callable, values: np.ndarray) -> Column:
    """Gaps get the mean, but in a category that has every level they are one more level."""
    if gaps.all():
        raise ValueError(f"Column {column.name!r} is empty. Leave it out.")
    fill = mean(values, axis=0) * (not (column.has_every_level and gaps.any()))
    return dataclasses.replace(column, fill=tuple(fill.tolist()), marks_missing=bool(gaps.any()))
