"""Reads times and sides that belong together, one of each to a trial."""

from typing import Any

import numpy as np

from bayeslasso_jax.brownian.interval import as_array, is_concrete, is_side, require

SIGNED_TIMES = "for times t whose sign is the side, pass abs(t) and t > 0"


def require_same_index(**values: Any) -> None:
    """Refuse two pandas objects whose rows are labelled differently: arrays pair by position."""
    indexes: list[Any] = [getattr(value, "index", None) for value in values.values()]
    first, second = indexes
    if not all(hasattr(index, "equals") for index in indexes) or first.equals(second):
        return
    rows = enumerate(zip(first, second, strict=False))
    unequal = (f"row {k} is labelled {a!r} and {b!r}" for k, (a, b) in rows if a != b)
    difference = next(unequal, f"{len(first)} and {len(second)} rows")
    raise ValueError(
        f"{' and '.join(values)} have different indexes: {difference}. Align them, or pass "
        ".to_numpy() to pair them by position"
    )


def one_to_one(time: Any, side: Any) -> tuple[Any, Any]:
    """Pair a column of n values with a vector of n, which would otherwise broadcast to n × n."""
    if np.ndim(side) == 1 and np.shape(time) == (len(side), 1):
        return time[:, 0], side
    if np.ndim(time) == 1 and np.shape(side) == (len(time), 1):
        return time, side[:, 0]
    return time, side


def require_unsigned(time: Any, side: Any) -> None:
    """Refuse times whose sign is their side. Any other negative time merely has no density."""
    if not is_concrete((time, side)):
        return
    negative, at_upper = np.asarray(time) < 0, np.asarray(side) > 0
    if negative.shape != at_upper.shape or negative.all() or not negative.any():
        return
    if (negative != at_upper).all():
        raise ValueError(f"every time at the lower barrier is negative; {SIGNED_TIMES}")


def as_side(at_upper: Any) -> Any:
    """True for the upper barrier and False for the lower, from either of the usual codings."""
    at_upper = as_array(at_upper)
    require(is_side, "at_upper must be 1 for upper, and 0 or −1 for lower", at_upper=at_upper)
    return at_upper > 0


def read(time: Any, at_upper: Any, batch_shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The arguments of a joint density or CDF, for a law of this batch shape."""
    require_same_index(time=time, at_upper=at_upper)
    time, side = as_array(time), as_side(at_upper)
    # Two sides against a column of times ask for both sides at each time.
    if np.size(side) > 2 and np.shape(time) != np.shape(side):
        time, side = one_to_one(time, side)
        if np.ndim(time) == np.ndim(side) == 1 and batch_shape == (len(side), 1):
            time, side = time[:, None], side[:, None]
    require_unsigned(time, side)
    return time, side
