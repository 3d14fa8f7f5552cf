"""Small tools for code that must behave well both eagerly and under JAX's transformations."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.custom_batching import sequential_vmap

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.arrays import uses_numpy

P = ParamSpec("P")
R = TypeVar("R")


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def precise(fn: Callable[P, R]) -> Callable[P, R]:
    """Trace ``fn`` with full-precision matrix products; GPUs otherwise round float32 to TF32."""

    @functools.wraps(fn)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.default_matmul_precision("highest"):
            return fn(*args, **kwargs)

    return wrapped


def one_at_a_time_on_cpu(fn: Callable[..., R]) -> Callable[..., R]:
    """Make ``vmap`` of ``fn`` a loop over the members on a CPU. ``fn`` is not differentiated.

    Under an ordinary ``vmap`` every member runs for as long as the slowest, takes both sides of
    each branch and holds its own work arrays. That suits a GPU, and wastes a CPU's time and cache.
    """
    return fn if runs_in_lockstep() or uses_numpy() else sequential_vmap(precise(fn))
