"""Small tools for code that must behave well both eagerly and under JAX's transformations."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.custom_batching import custom_vmap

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


def compiled(*static_argnames: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """``jax.jit`` with full-precision matrix products."""
    return lambda fn: jax.jit(precise(fn), static_argnames=static_argnames)


def runs_in_lockstep() -> bool:
    """Whether the device gains from advancing all members of a batch together."""
    return jax.default_backend() != "cpu"


def one_at_a_time_on_cpu(fn: Callable[..., R]) -> Callable[..., R]:
    """Make ``vmap`` of ``fn`` a loop over the members on a CPU. ``fn`` is not differentiated.

    Under an ordinary ``vmap`` every member runs for as long as the slowest, takes both sides of
    each branch and holds its own work arrays. That suits a GPU, and wastes a CPU's time and cache.
    """
    if runs_in_lockstep():
        return fn
    wrapped = custom_vmap(precise(fn))

    @wrapped.def_vmap
    def loop(_: int, in_batched: list[Any], *args: Any) -> tuple[R, Any]:
        leaves, structure = jax.tree.flatten(args)
        batched = jax.tree.leaves(in_batched)

        def member(own: list[Any]) -> R:
            merged = [a if b else leaf for a, b, leaf in zip(own, batched, leaves, strict=True)]
            return wrapped(*jax.tree.unflatten(structure, merged))

        out = jax.lax.map(member, [a if b else None for a, b in zip(leaves, batched, strict=True)])
        return out, jax.tree.map(lambda _: True, out)

    return wrapped
