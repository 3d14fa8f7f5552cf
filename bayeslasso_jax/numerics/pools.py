"""A loop for the members of a batch, in which those that have finished take up no room.

Under ``vmap`` an ordinary loop steps every member until the slowest is done. Here each turn
gathers a pool of those that still want one. What the members share is never copied.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from bayeslasso_jax.numerics.tracing import precise

S = TypeVar("S")

_FEW = 16
"""So few members move as one, and are pooled along a further axis if there is one."""


class Stage(NamedTuple):
    """One loop. Both functions take what is given, and then the state, of one member."""

    wants: Callable[[Any, Any], Array]
    step: Callable[[Any, Any], Any]
    most: int
    """The largest pool that there is memory for."""
    share: float = 1.0
    """Of the batch, the most that a pool holds."""
    leaves: float = 0.0
    """The loop ends once no more than this share of the batch wants another step."""


def run(stages: Sequence[Stage], given: Any, state: S) -> S:
    """Take the stages in order. The result is not for differentiating."""
    traced_once = {stage.step: jax.jit(precise(stage.step)) for stage in stages}
    return _pooled([stage._replace(step=traced_once[stage.step]) for stage in stages])(given, state)


def _pooled(stages: list[Stage]) -> Callable[[Any, S], S]:
    @custom_vmap
    def alone(given: Any, state: S) -> S:
        for stage in {stage.step: stage for stage in stages}.values():
            state = _loop(stage, given, state)
        return state

    @alone.def_vmap
    def together(size: int, batched: list, given: Any, state: S) -> tuple[S, Any]:
        def spread(x: Array, own: bool) -> Array:
            return x if own else jnp.broadcast_to(x, (size, *x.shape))

        state = jax.tree.map(spread, state, batched[1])
        if size < _FEW and size <= min(stage.most for stage in stages):
            as_one = {stage.step: _as_one(stage, batched[0], size) for stage in stages}
            merged = [as_one[x.step]._replace(share=x.share, leaves=x.leaves) for x in stages]
            state = _pooled(merged)(given, state)
        else:
            for stage in stages:
                state = _in_pools(stage, batched[0], size, given, state)
        return state, jax.tree.map(lambda _: True, state)

    return alone


def _loop(stage: Stage, given: Any, state: S) -> S:
    return lax.while_loop(lambda s: stage.wants(given, s), lambda s: stage.step(given, s), state)


def _mapped(fn: Callable, batched: Any) -> Callable:
    """``fn`` of each member. ``batched`` says which leaves of what is given are their own."""

    def each(given: Any, state: Any) -> Any:
        leaves, structure = jax.tree.flatten(given)
        axes = [0 if own else None for own in jax.tree.leaves(batched)]
        return jax.vmap(lambda x, s: fn(jax.tree.unflatten(structure, x), s), (axes, 0))(
            leaves, state
        )

    return each


def _as_one(stage: Stage, batched: Any, size: int) -> Stage:
    def step(given: Any, state: Any) -> Any:
        wanted, new = stage.wants(given, state), stage.step(given, state)
        return jax.tree.map(lambda a, b: jnp.where(wanted, a, b), new, state)

    def wants(given: Any, state: Any) -> Array:
        return jnp.any(_mapped(stage.wants, batched)(given, state))

    return stage._replace(wants=wants, step=_mapped(step, batched), most=stage.most // size)


def _in_pools(stage: Stage, batched: Any, size: int, given: Any, state: S) -> S:
    # A pool is a copy of its members' own data, so where those are large it is smaller.
    own = sum(jax.tree.leaves(jax.tree.map(lambda x, is_own: jnp.size(x) * is_own, given, batched)))
    is_bulky = stage.share < 1 and own > 4 * sum(x.size for x in jax.tree.leaves(state))
    pool = max(min(max(int(stage.share * size) >> is_bulky, _FEW // 2), size, stage.most), 1)
    wants, step = _mapped(stage.wants, batched), _as_one(stage, batched, 1).step

    def turn(state: S) -> S:
        if pool == size:
            return step(given, state)
        # Those that have finished come last, and a step leaves them as they are.
        chosen = jnp.argsort(~wants(given, state))[:pool]
        own = jax.tree.map(lambda x, is_own: x[chosen] if is_own else x, given, batched)
        new = step(own, jax.tree.map(lambda x: x[chosen], state))
        return jax.tree.map(lambda x, rows: x.at[chosen].set(rows, unique_indices=True), state, new)

    return lax.while_loop(
        lambda s: jnp.sum(wants(given, s)) > int(stage.leaves * size), turn, state
    )
