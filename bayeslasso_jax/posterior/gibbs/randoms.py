"""The random numbers of a sweep, from one call to the generator."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.posterior.density.target import Length
from bayeslasso_jax.posterior.gibbs.moves import Variates


class Needs(NamedTuple):
    """The lengths of the vectors that an update needs, and its number of one-dimensional moves."""

    normals: tuple[Length, ...] = ()
    uniforms: tuple[Length, ...] = ()
    moves: int = 0
    key: bool = False


class Randoms(NamedTuple):
    normals: list[Array]
    uniforms: list[Array]
    moves: Any
    """``Variates``, if there are any moves."""
    key: Any


def draw(key: Array, needs: Any) -> Any:
    """``Randoms`` in the place of each ``Needs`` in a tree of them."""
    flat, structure = jax.tree.flatten(needs, lambda part: isinstance(part, Needs))
    return jax.tree.unflatten(structure, _draw(key, flat))


def _draw(key: Array, needs: Sequence[Needs]) -> list[Randoms]:
    """Each vector starts where the true length of the last one ends, so padding changes no draw."""
    moves = [(Length(n.moves, n.moves),) * (n.moves > 0) for n in needs]
    normals = [size for n, own in zip(needs, moves, strict=True) for size in (*n.normals, *own)]
    uniforms = [size for n, own in zip(needs, moves, strict=True) for size in n.uniforms + 2 * own]
    count = sum(size.padded for size in normals)
    numbers = jax.random.uniform(key, (count + sum(size.padded for size in uniforms),))
    # Moved to the midpoints of the generator's grid, to exclude 0 and 1.
    numbers += jnp.finfo(numbers.dtype).eps / 2
    normal = _vectors(math.sqrt(2) * lax.erf_inv(2 * numbers[:count] - 1), normals, 0)
    uniform = _vectors(numbers, uniforms, sum(size.true for size in normals))
    return [
        Randoms(
            [next(normal) for _ in n.normals],
            [next(uniform) for _ in n.uniforms],
            Variates(next(normal), next(uniform), jnp.log(next(uniform))) if n.moves else None,
            jax.random.fold_in(key, k + 1) if n.key else None,
        )
        for k, n in enumerate(needs)
    ]


def _vectors(numbers: Array, lengths: list[Length], offset: Any) -> Iterator[Array]:
    for length in lengths:
        yield lax.dynamic_slice_in_dim(numbers, offset, length.padded, allow_negative_indices=False)
        offset = offset + length.true
