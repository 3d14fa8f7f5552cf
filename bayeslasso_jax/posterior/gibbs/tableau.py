"""A regression with normal priors on some columns, whose coefficients are integrated out.

The state is the matrix ZᵀZ + diag(precision), swept on the included columns (Goodnight 1979). Only
their rows are kept. The Bayes factor for flipping any one column can be read from its diagonal, and
a flip changes it by rank one, so the work follows the number of changes rather than of columns.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics.arrays import first_true, rows_at
from bayeslasso_jax.posterior.gibbs.systems import System

CHUNK = 4
"""Rows of the tableau that a CPU updates at once. Those past the last in use are never touched."""
_ROUNDING, _CLEAR_GAIN = 3000, 25
"""In units of the last place, and in nats."""

Elimination = Callable[[Any, int, Array], Array]
"""From the first row of a chunk, its length and all the rows, to the rows with it updated."""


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


class Tableau(NamedTuple):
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


@dataclasses.dataclass(frozen=True)
class Moves(abc.ABC):
    system: System
    squares: Array
    slab: Slab
    half_precision: Array
    normals: Array

    @abc.abstractmethod
    def run(self, cross: Array, included: Array, uniforms: list[Array]) -> tuple[Tableau, Array]:
        """The tableau after the moves, and an unbiased estimate of each column's inclusion."""

    @abc.abstractmethod
    def fitted(self, now: Tableau, values: Array) -> Array: ...

    @abc.abstractmethod
    def regressed(self, now: Tableau, j: Array, slot: Array, chunks: Array) -> Array:
        """Column j's row: its own if it is in, and else its products with the others taken out."""

    @abc.abstractmethod
    def each_chunk(self, now: Tableau, chunks: Array, eliminate: Elimination) -> Array: ...

    def exchanged(self, now: Tableau, j: Array, other: Array) -> Tableau:
        if not now.large.ndim:
            return now
        pair = jnp.stack([j, other])
        return now._replace(large=now.large.at[pair].set(now.large[pair[::-1]]))

    @property
    def rounding(self) -> Array:
        """A pivot is what is left of a column's square, and has that square's rounding error."""
        return _ROUNDING * jnp.finfo(self.squares.dtype).eps * self.squares

    def pivots(self, now: Tableau) -> Array:
        precision = self.slab.precision(now.large)
        return jnp.where(now.included, now.diagonal, jnp.maximum(now.diagonal, 0) + precision)

    def can_flip(self, now: Tableau) -> Array:
        """A column whose pivot is lost in rounding is a combination of those that are in, such as
        the last level of a category. It could not change the fit, and it stays out."""
        return (self.squares > 0) & (now.included | (self.pivots(now) > self.rounding))

    def is_sound(self, now: Tableau) -> Array:
        """False if such a column would clearly improve the fit after all."""
        eps, y = jnp.finfo(now.cross.dtype).eps, self.system.y
        error = 20 * eps * (10 + now.growth) * jnp.sqrt(self.squares * (y @ y))
        clear = jnp.abs(now.cross) - error
        wanted = (clear > 0) & (self.half_precision * clear**2 > _CLEAR_GAIN * self.rounding)
        return ~jnp.any(wanted & ~self.can_flip(now)) & jnp.isfinite(jnp.sum(now.cross))

    def flip(self, now: Tableau, j: Array) -> Tableau:
        """Sweep on column j, or undo that."""
        p, removing = len(now.cross), now.included[j]
        at_j, sign = jnp.arange(p) == j, jnp.where(removing, -1, 1)
        slot = first_true(now.columns == jnp.where(removing, j, -1))
        extent, used = jnp.maximum(now.extent, slot + 1), now.columns >= 0
        chunks = -(-extent // CHUNK)
        row = self.regressed(now, j, slot, chunks)

        precision = jnp.broadcast_to(self.slab.precision(now.large), (p,))[j]
        pivot = jnp.where(removing, now.diagonal[j], jnp.maximum(now.diagonal[j], 0) + precision)
        ratios = jnp.where(used, row[now.columns] / pivot, 0)
        # The column's own row is written by the same rank-one update, from a row of zeros.
        own = jnp.arange(len(used)) == slot
        at_pivot = jnp.where(own, -1 / pivot, sign * ratios)
        ratios = jnp.where(own, -1 / pivot, ratios)

        def eliminate(first: Any, count: int, rows: Array) -> Array:
            fresh, ratio, entry = (rows_at(x, first, count) for x in (own, ratios, at_pivot))
            chunk = jnp.where(fresh[:, None], 0, rows_at(rows, first, count))
            chunk = jnp.where(at_j, entry[:, None], chunk - ratio[:, None] * row)
            return lax.dynamic_update_slice_in_dim(rows, chunk, first, 0)

        mean = now.cross[j] / pivot
        kick = jnp.where(removing, now.noise[j] / pivot, self.normals[now.additions] / pivot**0.5)
        return Tableau(
            rows=self.each_chunk(now, chunks, eliminate),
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

    def flip_ratios(self, now: Tableau) -> Array:
        """For each column, the posterior odds of the model with it flipped against this one."""
        precision, odds = self.slab.precision(now.large), self.slab.odds
        pivot = self.pivots(now)
        fit = jnp.exp(self.half_precision * now.cross * (now.cross / pivot))
        volume = jnp.sqrt(jnp.where(now.included, -1 / precision, precision) / pivot)
        prior = jnp.where(now.included, 1 / odds[jnp.maximum(now.size - 1, 0)], odds[now.size])
        return jnp.where(self.can_flip(now) & (prior > 0), fit * volume * prior, 0)

    def neighbours(self, now: Tableau, j: Array, row: Array) -> tuple[Array, Array]:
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
