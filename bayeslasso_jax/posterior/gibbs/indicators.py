"""Which columns are in a regression with normal priors, and their effects."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import informed, scanning, systems
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import System
from bayeslasso_jax.posterior.gibbs.tableau import CHUNK, Slab

_LEAST_CAPACITY, _LARGEST_TABLEAU = 64, 2**21


class Effects(NamedTuple):
    """``inclusion`` is an unbiased estimate of each column's posterior probability of being in."""

    included: Array
    values: Array
    fitted: Array
    large: Array
    inclusion: Array
    sound: Array


def capacity(target: Target) -> Length:
    """The most columns that can be in at once. More than n could fit any y."""
    room = room_beside_sparse(*target.Z.shape) if target.is_sparse else target.rows.padded
    padded = min(target.columns.padded, max(room, _LEAST_CAPACITY))
    true = jnp.minimum(target.columns.true, jnp.maximum(target.rows.true, _LEAST_CAPACITY))
    return Length(padded + -padded % CHUNK, jnp.minimum(true, padded).astype(jnp.int32))


def room_beside_sparse(n: int, p: int) -> int:
    """Each effect has a dense row in the tableau."""
    return max(min(n, _LARGEST_TABLEAU // p), _LEAST_CAPACITY)


def needs(target: Target, size: Length) -> Needs:
    return informed.needs(size) if runs_in_lockstep() else scanning.needs(target, size)


def update(
    system: System, cross: Array, included: Array, slab: Slab, sigma: Array, randoms: Randoms
) -> Effects:
    """Offer columns a flip, let effects choose their columns anew, and draw the effects.

    ``cross`` is Zᵀy for the outcome that the effects are to explain.
    """
    return one_at_a_time_on_cpu(_update)(system, cross, included, slab, sigma, *randoms[:2])


def _update(
    system: System,
    cross: Array,
    included: Array,
    slab: Slab,
    sigma: Array,
    normals: list[Array],
    uniforms: list[Array],
) -> Effects:
    kind = informed.InformedMoves if runs_in_lockstep() else scanning.ScanningMoves
    moves = kind(
        system, systems.column_squares(system, len(cross)), slab, 0.5 / sigma**2, normals[0]
    )
    now, inclusion = moves.run(cross, included, uniforms)
    values = jnp.where(now.included, now.cross + sigma * now.noise, 0)
    fitted = moves.fitted(now, values)
    return Effects(now.included, values, fitted, now.large, inclusion, moves.is_sound(now))
