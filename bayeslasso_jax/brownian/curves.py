"""Exit densities on a grid: their error, their values between the nodes, and their integrals."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian import volterra
from bayeslasso_jax.brownian.special import gauss_legendre
from bayeslasso_jax.brownian.tabulation import Table
from bayeslasso_jax.brownian.time_grid import Grid

STENCIL = 6


class Curves(NamedTuple):
    """log f(t) + onset/t + 1.5 log t, which is smooth down to t = 0, for [..., side, node]."""

    grid: Grid
    onset: Array  # for each side, the square of its first distance over twice the variance rate
    logs: Array  # −inf where the density cannot be told from 0


def _at(table: Array, batch_shape: tuple[int, ...], *indexes: Array) -> Array:
    """``table[member, *indexes]``, for indexes that broadcast against the batch."""
    size = math.prod(batch_shape)
    flat = table.reshape((size, *table.shape[len(batch_shape) :]))
    return flat[np.arange(size).reshape(batch_shape), *indexes]


def log_density(curves: Curves, time: Array, side: Array) -> Array:
    """Interpolate a polynomial through the nearest nodes. ``side`` is 1 for the upper barrier."""
    grid, size = curves.grid, curves.logs.shape[-1]
    time, side, _ = jnp.broadcast_arrays(time, side, grid.end)
    inside = (time > 0) & (time <= grid.end)
    time = jnp.where(inside, time, grid.end)
    first, sixth = (grid.time(jnp.asarray(k, time.dtype)) for k in (0, STENCIL - 1))
    position = grid.position(jnp.where(time < first, first, time))
    base = jnp.clip(position.astype(jnp.int32) - (STENCIL // 2 - 1), 0, size - STENCIL)
    nodes = np.arange(STENCIL, dtype=np.int32).reshape((-1,) + (1,) * time.ndim)
    values = _at(curves.logs, grid.end.shape, side, base + nodes)
    known = inside & (values != -jnp.inf).all(0)
    values = jnp.where(known, values, 0)

    # Newton's form of the polynomial, from forward differences.
    differences = [jnp.diff(values, order, axis=0)[0] for order in range(STENCIL)]
    smooth = differences[-1]
    for order in range(STENCIL - 1, 0, -1):
        smooth = differences[order - 1] + (position - base - (order - 1)) / order * smooth
    smooth += jnp.where(
        time < first, (values[-1] - values[0]) * (time - first) / (sixth - first), 0
    )
    log = smooth - _at(curves.onset, grid.end.shape, side) / time - 1.5 * jnp.log(time)
    return jnp.where(known, log, -jnp.inf)


def _mass(curves: Curves, begin: Array, end: Array, side: Array) -> Array:
    """The integral of the density over at most one step. The three arrays have one rank."""
    rule = gauss_legendre(5, begin.dtype)
    nodes, weights = (x.reshape((-1,) + (1,) * begin.ndim) for x in rule)
    densities = jnp.exp(log_density(curves, begin + (end - begin) * nodes, side))
    return (end - begin) * jnp.sum(weights * densities, axis=0)


def step_of(curves: Curves, time: Array) -> Array:
    """The number of the first node after ``time``, or of the last node."""
    position = curves.grid.position(jnp.clip(time, 0, curves.grid.end))
    return jnp.clip(jnp.floor(position) + 1, 0, curves.logs.shape[-1] - 1).astype(jnp.int32)


def cdf(curves: Curves, time: Array, side: Array) -> Array:
    """P(T ≤ time and this side)."""
    grid, batch_shape = curves.grid, curves.grid.end.shape
    time, side, _ = jnp.broadcast_arrays(time, side, grid.end)
    time = jnp.where(time > grid.end, grid.end, jnp.where(time > 0, time, 0))

    def beginning(step: Array) -> Array:
        return jnp.where(step > 0, grid.time((step - 1).astype(time.dtype)), 0)

    axes = (1,) * len(batch_shape)
    edges = beginning(jnp.arange(curves.logs.shape[-1]).reshape(1, -1, *axes))
    masses = _mass(curves, edges[:, :-1], edges[:, 1:], jnp.arange(2).reshape(2, 1, *axes))
    before = jnp.cumsum(jnp.concatenate([jnp.zeros_like(masses[:, :1]), masses], axis=1), axis=1)
    step = step_of(curves, lax.stop_gradient(time))
    whole_steps = _at(jnp.moveaxis(before, (0, 1), (-2, -1)), batch_shape, side, step)
    return whole_steps + _mass(curves, beginning(step), time, side)


def error_near(curves: Curves, errors: Array, time: Array, side: Array) -> Array:
    """The larger of the errors at the nodes on either side of ``time``."""
    step, shape = step_of(curves, time), curves.grid.end.shape
    return jnp.maximum(*(_at(errors, shape, side, jnp.maximum(k, 0)) for k in (step - 1, step)))


def _solve_one(grid: Grid, table: Table, horizon: Array) -> tuple[Curves, Array, Array]:
    entries, units, beyond = volterra.kernel(table)
    time, units = table.time[1:], units[:, 1:]
    spacing = grid.spacing(jnp.arange(time.size, dtype=time.dtype))
    onset = table.barriers[:, 0] ** 2 / (2 * table.variance_rate[0])
    offset = units + onset[:, None] / time + 1.5 * jnp.log(time)
    fine, terms = volterra.solve(entries, spacing, 1)

    # The same equation on every second node shows how far each value can be trusted.
    coarse, _ = volterra.solve(lax.stop_gradient(entries), spacing, 2)
    fixed, terms, fixed_onset, fixed_offset = lax.stop_gradient((fine, terms, onset, offset))
    rounding = 8 * float(jnp.finfo(time.dtype).eps) * terms
    agreed = jnp.repeat(jnp.abs(coarse - fixed[:, ::2]) < fixed[:, ::2] / 2, 2, axis=1)
    resolved = agreed[:, :-1] & agreed[:, 1:] & (fixed > 2 * rounding)

    def logs(density: Array, resolved: Array, offset: Array) -> Array:
        return jnp.where(resolved, jnp.log(jnp.where(resolved, density, 1)) + offset, -jnp.inf)

    halved = Curves(
        grid._replace(step=2 * grid.step),
        fixed_onset,
        logs(coarse, resolved[:, ::2], fixed_offset[:, ::2]),
    )
    rough = jnp.exp(log_density(halved, jnp.minimum(time, grid.end), jnp.arange(2)[:, None]))
    density = fixed * jnp.exp(units)
    errors = jnp.abs(density - rough) + rounding * jnp.exp(units)
    # Both grids miss the paths that leave before the first node, and may miss a narrow peak. But
    # at least as many paths have left as free ones are ever outside, and all by an early end.
    total, ended = jnp.sum(density * spacing), grid.end < horizon
    missed = jnp.where(
        ended, jnp.abs(1 - total), jnp.maximum(beyond[:, 1:].sum(0).max() - total, 0)
    )
    missed += time[0] * jnp.abs(density[:, 0]).sum()
    error = jnp.sum(errors * spacing) + missed
    return Curves(grid, onset, logs(fine, resolved, offset)), errors, error


@jax.jit
def solve(
    grid: Grid, table: Table, refused: Array, horizon: Array, tolerance: Array
) -> tuple[Curves, Array, Array]:
    """The curves, NaN for a member that failed; the error at each node; and its integral."""
    solver, horizon = _solve_one, jnp.broadcast_to(horizon, grid.end.shape).astype(grid.end.dtype)
    for _ in grid.end.shape:
        solver = jax.vmap(solver)
    curves, errors, error = solver(grid, table, horizon)
    error = jnp.where(refused.any(-1) | jnp.isnan(error), jnp.inf, error)
    # A product, not a selection, so that the derivative of a failure is NaN too.
    spoil = jnp.where(error <= tolerance, 1, jnp.nan)[..., None, None]
    return curves._replace(logs=curves.logs * spoil), errors * spoil, error
