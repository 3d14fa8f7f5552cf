"""Many sums of positive terms, each with its own number of terms.

A batch of integrals is cut into tiles, few for an easy one and many for a hard one. The tiles of
the whole batch then form one queue, which is worked off in blocks that stay in the CPU's cache.
So a hard member costs the others nothing, a member with no tiles costs nothing, and the memory of
a gradient does not grow with the number of quadrature nodes.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Term = Callable[[Any, Array], Array]


def _accumulate(
    term: Term, block: int, members: Any, counts: Array, differentiate: bool
) -> tuple[Array, Array]:
    """The log-sums, and their derivatives in each leaf of ``members`` as the columns of a table."""
    leaves = jax.tree.leaves(members)
    dtype = leaves[0].dtype
    ends = jnp.cumsum(counts, dtype=counts.dtype)

    def add_block(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        offset, peaks, sums = state
        place = offset + jnp.arange(block, dtype=counts.dtype)
        beyond = place >= ends[-1]
        place = jnp.minimum(place, ends[-1] - 1)
        owner = jnp.searchsorted(ends, place, side="right")
        index = place - ends[owner] + counts[owner]

        # Leaves are gathered one by one: kernels that read columns of a table are not vectorised.
        gathered = jax.tree.map(lambda leaf: leaf[owner], members)
        if differentiate:
            logs, pull_back = jax.vjp(lambda member: term(member, index), gathered)
            slopes = jax.tree.leaves(pull_back(jnp.ones_like(logs)))
        else:
            logs, slopes = term(gathered, index), []
        columns = jnp.stack([jnp.ones_like(logs), *slopes], axis=-1)
        # Each sum is kept in units of its largest term so far.
        before = peaks[owner[0]]
        peaks = peaks.at[owner].max(lax.stop_gradient(logs))
        after = peaks[owner]
        # Only an owner whose tiles began in the block before has anything to rescale.
        sums = sums.at[owner[0]].set(sums[owner[0]] * jnp.exp(before - after[0]))
        shares = jnp.where(beyond, 0, jnp.exp(jnp.minimum(logs - after, 1)))
        sums = sums.at[owner].add(shares[:, None] * columns)
        return offset + block, peaks, sums

    peaks = jnp.full(counts.shape, jnp.finfo(dtype).min, dtype)
    sums = jnp.zeros((counts.size, 1 + differentiate * len(leaves)), dtype)
    _, peaks, sums = lax.while_loop(
        lambda state: state[0] < ends[-1], add_block, (jnp.zeros((), counts.dtype), peaks, sums)
    )
    total = jnp.where(counts > 0, sums[:, 0], 1)
    return jnp.where(counts > 0, peaks + jnp.log(total), -jnp.inf), sums[:, 1:] / total[:, None]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _log_sums(term: Term, block: int, members: Any, counts: Array) -> Array:
    return _accumulate(term, block, members, counts, differentiate=False)[0]


@_log_sums.defjvp
def _log_sums_jvp(term: Term, block: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    logs, slopes = _accumulate(term, block, primals[0], primals[1], differentiate=True)
    return logs, jnp.sum(slopes * jnp.stack(jax.tree.leaves(tangents[0]), axis=-1), axis=-1)


def log_sums(term: Term, members: Any, counts: Array, block: int) -> Array:
    """For each member, log Σₖ exp(term(member, k)) over 0 ≤ k < its count.

    Args:
        term: an elementwise function with finite values.
        members: a pytree of arrays of one floating type, which broadcast to ``counts``.
        counts: the numbers of terms. A count of 0 gives −inf.
        block: how many terms to evaluate at once.
    """
    flat = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, counts.shape).ravel(), members)
    if not counts.size:
        return jax.tree.leaves(flat)[0].reshape(counts.shape)
    return _log_sums(term, block, flat, counts.astype(jnp.int32).ravel()).reshape(counts.shape)
