"""Which columns are in a regression with normal priors, with their coefficients integrated out.

The state is the matrix ZᵀZ + diag(precision), swept on the included columns (Goodnight 1979). Only
their rows are kept. The Bayes factor for flipping any one column can be read from its diagonal, and
a flip changes it by rank one, so the work follows the number of changes rather than of columns.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.designs.projected import Projected
from bayeslasso_jax.numerics.arrays import first_true, rows_at
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.randoms import Needs, Randoms
from bayeslasso_jax.posterior.gibbs.systems import System

_CHUNK = 4
"""Rows of the tableau that are updated at once. Those past the last in use are never touched."""
_LEAST_CAPACITY, _LARGEST_TABLEAU = 64, 2**21
_ROUNDING, _CLEAR_GAIN = 3000, 25
"""In units of the last place, and in nats."""


class Slab(NamedTuple):
    """The prior of the included columns.

    Column j has variance σ² · factorⱼ · (largeⱼ − smallⱼ). When an effect moves to another column,
    the two exchange their ``large``. ``odds[k]`` is the prior odds of one more, when k are in.
    """

    factor: Array
    large: Array
    small: Array
    odds: Array

    def precision(self, large: Array) -> Array:
        return 1 / (self.factor * (large - self.small))


class Effects(NamedTuple):
    """``inclusion`` is an unbiased estimate of each column's posterior probability of being in."""

    included: Array
    values: Array
    fitted: Array
    large: Array
    inclusion: Array
    sound: Array


class _Tableau(NamedTuple):
    """With C the covariance of the included coefficients over σ², and the others left out:

    for an included column, ``diagonal`` is −Cⱼⱼ and ``cross`` its posterior mean; for another, they
    are its products with itself and with y, once the included columns are regressed out.
    """

    rows: Array
    columns: Array
    """The column that each row is for, or −1 if the row is free."""
    extent: Array
    size: Array
    included: Array
    diagonal: Array
    cross: Array
    noise: Array
    """A draw from N(0, C). No flip depends on it."""
    additions: Array
    large: Array
    growth: Array
    """The largest ratio so far of a square to its pivot, by which rounding errors have grown."""


def capacity(target: Target) -> Length:
    """The most columns that can be in at once. More than n could fit any y."""
    room = room_beside_sparse(*target.Z.shape) if target.is_sparse else target.rows.padded
    padded = min(target.columns.padded, max(room, _LEAST_CAPACITY))
    true = jnp.minimum(target.columns.true, jnp.maximum(target.rows.true, _LEAST_CAPACITY))
    return Length(padded + -padded % _CHUNK, jnp.minimum(true, padded).astype(jnp.int32))


def room_beside_sparse(n: int, p: int) -> int:
    """Each effect has a dense row in the tableau."""
    return max(min(n, _LARGEST_TABLEAU // p), _LEAST_CAPACITY)


def needs(target: Target, size: Length) -> Needs:
    """A column is added at most three times ``size``: to rebuild, in the scan, and by swaps."""
    return Needs((Length(3 * size.padded, 3 * size.true),), (target.columns, size, size))


def update(
    system: System, cross: Array, included: Array, slab: Slab, sigma: Array, randoms: Randoms
) -> Effects:
    """Offer every column a flip, let each effect choose its column anew, and draw the effects.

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
    p, size = len(cross), len(slab.odds) - 1
    squares, zero = systems.column_squares(system, p), jnp.int32(0)
    moves = _Moves(system, squares, slab, 0.5 / sigma**2, normals[0])
    blank = jnp.zeros((size, p)), jnp.full(size, -1, jnp.int32), zero, zero, jnp.zeros(p, bool)
    tableau = _Tableau(*blank, squares, cross, jnp.zeros(p), zero, slab.large, jnp.ones(()))
    tableau = moves.scan(tableau, included, uniforms[0])
    tableau, inclusion = moves.swap(tableau, *uniforms[1:])
    values = jnp.where(tableau.included, tableau.cross + sigma * tableau.noise, 0)

    def add(slot: Array, total: Array) -> Array:
        j = tableau.columns[slot]
        return total + jnp.where(j >= 0, values[j], 0) * systems.column(system, jnp.maximum(j, 0))

    if isinstance(system.Z, Projected):
        fitted = system.Z @ values
    else:
        fitted = lax.fori_loop(zero, tableau.extent, add, jnp.zeros_like(system.y))
    return Effects(
        tableau.included, values, fitted, tableau.large, inclusion, moves.is_sound(tableau)
    )


class _Moves(NamedTuple):
    system: System
    squares: Array
    slab: Slab
    half_precision: Array
    normals: Array

    @property
    def rounding(self) -> Array:
        """A pivot is what is left of a column's square, and has that square's rounding error."""
        return _ROUNDING * jnp.finfo(self.squares.dtype).eps * self.squares

    def pivots(self, now: _Tableau) -> Array:
        precision = self.slab.precision(now.large)
        return jnp.where(now.included, now.diagonal, jnp.maximum(now.diagonal, 0) + precision)

    def can_flip(self, now: _Tableau) -> Array:
        """A column whose pivot is lost in rounding is a combination of those that are in, such as
        the last level of a category. It could not change the fit, and it stays out."""
        return (self.squares > 0) & (now.included | (self.pivots(now) > self.rounding))

    def is_sound(self, now: _Tableau) -> Array:
        """False if such a column would clearly improve the fit after all."""
        eps, y = jnp.finfo(now.cross.dtype).eps, self.system.y
        error = 20 * eps * (10 + now.growth) * jnp.sqrt(self.squares * (y @ y))
        clear = jnp.abs(now.cross) - error
        wanted = (clear > 0) & (self.half_precision * clear**2 > _CLEAR_GAIN * self.rounding)
        return ~jnp.any(wanted & ~self.can_flip(now)) & jnp.isfinite(jnp.sum(now.cross))

    def flip(self, now: _Tableau, j: Array) -> _Tableau:
        """Sweep on column j, or undo that."""
        p, removing = len(now.cross), now.included[j]
        at_j, sign = jnp.arange(p) == j, jnp.where(removing, -1, 1)
        slot = first_true(now.columns == jnp.where(removing, j, -1))
        extent, used = jnp.maximum(now.extent, slot + 1), now.columns >= 0
        chunks = -(-extent // _CHUNK)

        products = lax.cond(
            removing, lambda: jnp.zeros(p), lambda: systems.products_with(self.system, j, p)
        )
        overlap = jnp.where(used, products[now.columns], 0)
        overlap = jnp.where(removing, -1.0 * (now.columns == j), overlap)

        def regress_out(k: Array, row: Array) -> Array:
            # Row by row, which XLA fuses. A product would first copy the rows out.
            slots = [k * _CHUNK + i for i in range(_CHUNK)]
            return row - sum(overlap[i] * now.rows[i] for i in slots)

        first = jnp.where(removing, slot // _CHUNK, 0)
        last = jnp.where(removing, first + 1, chunks)
        row = lax.fori_loop(first, last, regress_out, jnp.where(now.included, 0, products))

        precision = jnp.broadcast_to(self.slab.precision(now.large), (p,))[j]
        pivot = jnp.where(removing, now.diagonal[j], jnp.maximum(now.diagonal[j], 0) + precision)
        ratios = jnp.where(used, row[now.columns] / pivot, 0)
        # The column's own row is written by the same rank-one update, from a row of zeros.
        own = jnp.arange(len(used)) == slot
        at_pivot = jnp.where(own, -1 / pivot, sign * ratios)
        ratios = jnp.where(own, -1 / pivot, ratios)

        def eliminate(k: Array, rows: Array) -> Array:
            fresh, ratio, entry = (rows_at(x, k * _CHUNK, _CHUNK) for x in (own, ratios, at_pivot))
            chunk = jnp.where(fresh[:, None], 0, rows_at(rows, k * _CHUNK, _CHUNK))
            chunk = jnp.where(at_j, entry[:, None], chunk - ratio[:, None] * row)
            return lax.dynamic_update_slice_in_dim(rows, chunk, k * _CHUNK, 0)

        mean = now.cross[j] / pivot
        kick = jnp.where(removing, now.noise[j] / pivot, self.normals[now.additions] / pivot**0.5)
        return _Tableau(
            rows=lax.fori_loop(jnp.int32(0), chunks, eliminate, now.rows),
            columns=jnp.where(own, jnp.where(removing, -1, j), now.columns),
            extent=extent,
            size=now.size + sign.astype(jnp.int32),
            included=now.included ^ at_j,
            diagonal=jnp.where(
                at_j, -1 / pivot - removing * precision, now.diagonal - row * (row / pivot)
            ),
            cross=jnp.where(at_j, sign * mean, now.cross - row * mean),
            noise=jnp.where(at_j, kick, now.noise - row * kick),
            additions=now.additions + ~removing,
            large=now.large,
            growth=jnp.maximum(now.growth, self.squares[j] / pivot),
        )

    def flip_ratios(self, now: _Tableau) -> Array:
        """For each column, the posterior odds of the model with it flipped against this one."""
        precision, odds = self.slab.precision(now.large), self.slab.odds
        pivot = self.pivots(now)
        fit = jnp.exp(self.half_precision * now.cross * (now.cross / pivot))
        volume = jnp.sqrt(jnp.where(now.included, -1 / precision, precision) / pivot)
        prior = jnp.where(now.included, 1 / odds[jnp.maximum(now.size - 1, 0)], odds[now.size])
        return jnp.where(self.can_flip(now) & (prior > 0), fit * volume * prior, 0)

    def scan(self, now: _Tableau, included: Array, uniform: Array) -> _Tableau:
        """Sweep on ``included``, then offer each column in turn a Metropolis flip.

        Between two flips nothing changes, so all the refusals up to the next flip are made at once.
        """
        p = len(uniform)
        places = jnp.arange(p)

        def next_flip(now: _Tableau, position: Array) -> Array:
            """Positions up to p rebuild the model, and those from p on are the scan."""
            rebuilt = first_true(included & self.can_flip(now) & (places >= position))
            offered = lax.cond(
                rebuilt < p,
                lambda: jnp.int32(p),
                lambda: first_true((uniform < self.flip_ratios(now)) & (places >= position - p)),
            )
            return jnp.where(rebuilt < p, rebuilt, p + offered)

        def advance(state: tuple[_Tableau, Array]) -> tuple[_Tableau, Array]:
            now = self.flip(state[0], state[1] % p)
            return now, next_flip(now, state[1] + 1)

        start = now, next_flip(now, jnp.int32(0))
        return lax.while_loop(lambda state: state[1] < 2 * p, advance, start)[0]

    def neighbours(self, now: _Tableau, j: Array, row: Array) -> tuple[Array, Array]:
        """Take column j out, if j ≥ 0. Returns weights for adding each column, and for adding none.

        Every model lies in one such neighbourhood for each of its columns, and in one of its own.
        So a column's probabilities within them sum to an estimate of its inclusion probability,
        which is smooth both in which of two similar columns is in, and in whether either is.
        """
        at_j, taken = jnp.arange(len(row)) == j, j >= 0
        pivot = jnp.where(taken, now.diagonal[j], 1)
        row = jnp.where(taken, row, 0)
        precision = self.slab.precision(now.large[j] if now.large.ndim else now.large)
        square = jnp.maximum(now.diagonal - row * (row / pivot), 0) + precision
        square = jnp.where(at_j, -1 / pivot, square)
        cross = jnp.where(at_j, -now.cross[j] / pivot, now.cross - row * (now.cross[j] / pivot))
        allowed = at_j | (~now.included & (self.squares > 0) & (square > self.rounding))
        fit = jnp.where(allowed, self.half_precision * cross * (cross / square), -jnp.inf)
        best = jnp.maximum(jnp.max(fit), 0)
        weights = jnp.where(allowed, jnp.exp(fit - best) * jnp.sqrt(precision / square), 0)
        odds = self.slab.odds[now.size - taken]
        return weights, jnp.where(odds > 0, jnp.exp(-best) / odds, jnp.inf)

    def swap(self, now: _Tableau, shuffling: Array, choosing: Array) -> tuple[_Tableau, Array]:
        """In a random order, draw the column of each effect given the columns of the others."""
        count, size = now.size, len(now.columns)

        def visit(k: Array, state: tuple[_Tableau, Array, Array]) -> tuple[_Tableau, Array, Array]:
            now, waiting, inclusion = state
            # The last visit takes no column out, and only adds to the estimate.
            rank = jnp.minimum(jnp.floor(shuffling[k] * (count - k)), count - k - 1)
            slot = first_true(jnp.cumsum(waiting) > rank)
            j = jnp.where(k < count, now.columns[slot], -1)
            weights, none = self.neighbours(now, j, now.rows[slot])
            total = jnp.sum(weights)
            excess = jnp.where(k < count, choosing[k] * total - weights[j], -1)

            def elsewhere() -> Array:
                others = jnp.where(jnp.arange(len(weights)) == j, 0, weights)
                found = first_true((jnp.cumsum(others) > excess) & (others > 0))
                return jnp.where(found < len(weights), found, j)

            chosen = lax.cond(excess > 0, elsewhere, lambda: j)

            def exchange(step: Array, now: _Tableau) -> _Tableau:
                now = self.flip(now, jnp.where(step == 0, j, chosen))
                if not now.large.ndim:
                    return now
                pair = jnp.stack([j, chosen])
                large = now.large.at[pair].set(now.large[pair[::-1]])
                return now._replace(large=jnp.where(step == 0, large, now.large))

            now = lax.fori_loop(0, jnp.where(chosen == j, 0, 2), exchange, now)
            return now, waiting & (jnp.arange(size) != slot), inclusion + weights / (total + none)

        start = now, now.columns >= 0, jnp.zeros_like(now.cross)
        now, _, inclusion = lax.fori_loop(jnp.int32(0), count + 1, visit, start)
        return now, inclusion
