"""What keeps a sweep in lockstep free of loops whose length depends on the data.

On an accelerator each turn of such a loop waits for the host. So a short loop always runs to its
bound. Work that is seldom needed is deferred: the sweep marks its chain as failed instead, and the
driver then runs that block of sweeps again, from the same random numbers, with nothing deferred.
"""

import contextvars
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.arrays import select

S = TypeVar("S")

_deferring = contextvars.ContextVar("deferring", default=False)


def repeat(count: Any, most: int, step: Callable[[Array, S], S], state: S) -> S:
    """``step`` for each k below ``count``, which is at most ``most``."""
    if not runs_in_lockstep():
        return lax.fori_loop(0 * count, count, step, state)
    return lax.fori_loop(0, most, lambda k, now: select(k < count, step(k, now), now), state)


@contextmanager
def deferring() -> Iterator[None]:
    """For the sweeps that are traced inside it."""
    token = _deferring.set(True)
    try:
        yield
    finally:
        _deferring.reset(token)


def is_deferring() -> bool:
    return _deferring.get()
