"""The update of the indicators in lockstep: a fixed number of moves, each informed by all columns.

A flip is proposed in proportion to its chance of being accepted on its own (Zanella 2020), and a
swap draws one effect's column given the others. Each kind of move is reversible.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import first_true, select
from bayeslasso_jax.posterior.density.target import Length
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.randoms import Needs
from bayeslasso_jax.posterior.gibbs.tableau import Elimination, Moves, Tableau

_FLIPS, _SWAPS = 8, 3


def needs(size: Length) -> Needs:
    lengths = size.padded + _FLIPS + _SWAPS, 2 * _FLIPS, _SWAPS, _SWAPS
    normals, *uniforms = (Length(count, count) for count in lengths)
    return Needs((normals,), tuple(uniforms))


class InformedMoves(Moves):
    def run(self, cross: Array, included: Array, uniforms: list[Array]) -> tuple[Tableau, Array]:
        now = self._swept_on(cross, included)
        now = lax.scan(self._offer_flip, now, uniforms[0].reshape(_FLIPS, 2))[0]
        now = lax.scan(self._swap, now, (uniforms[1], uniforms[2]))[0]
        odds = self.flip_ratios(now)
        return now, 1 / (1 + jnp.where(now.included, odds, 1 / odds))

    def fitted(self, now: Tableau, values: Array) -> Array:
        return systems.fitted(self.system, values)

    def regressed(self, now: Tableau, j: Array, slot: Array, chunks: Array) -> Array:
        products = systems.products_with(self.system, j, len(now.cross))
        overlap = jnp.where(now.columns >= 0, products[now.columns], 0)
        added = jnp.where(now.included, 0, products) - overlap @ now.rows
        return jnp.where(now.included[j], now.rows[slot], added)

    def each_chunk(self, now: Tableau, chunks: Array, eliminate: Elimination) -> Array:
        return eliminate(0, len(now.rows), now.rows)

    def _swept_on(self, cross: Array, included: Array) -> Tableau:
        """The tableau that flipping those columns in, one after another, would give."""
        p, size = len(cross), len(self.slab.odds) - 1
        wanted = included & (self.squares > 0)
        members = lax.top_k(jnp.pad(wanted, (0, size)).astype(jnp.float32), size)[1]
        used, members = jnp.pad(wanted, (0, size))[members], jnp.minimum(members, p - 1)
        products = jax.vmap(lambda j: systems.products_with(self.system, j, p))(members)
        precision = jnp.broadcast_to(self.slab.precision(self.slab.large), (p,))[members]

        def factorise(used: Array, added: Array) -> Array:
            gram = jnp.where(used[:, None] & used, products[:, members], 0)
            return linalg.cholesky(linalg.add_diagonal(gram, jnp.where(used, precision + added, 1)))

        # A column whose pivot is lost in rounding stays out, as it does in ``can_flip``.
        rounding = self.rounding[members]
        used &= jnp.diagonal(factorise(used, rounding / 100)) ** 2 > rounding
        factor, products = factorise(used, 0 * rounding), jnp.where(used[:, None], products, 0)
        covariance = linalg.cholesky_solve(factor, jnp.diag(used.astype(factor.dtype)))
        rows, mean = covariance @ products, covariance @ cross[members]
        noise, places = linalg.solve_upper(factor, self.normals[:size]), jnp.where(used, members, p)

        def with_own(others: Array, own: Array) -> Array:
            return others.at[..., places].set(own, mode="drop")

        return Tableau(
            rows=with_own(rows, -covariance),
            columns=jnp.where(used, members, -1),
            extent=jnp.int32(size),
            size=jnp.sum(used, dtype=jnp.int32),
            included=with_own(jnp.zeros(p, bool), used),
            diagonal=with_own(self.squares - jnp.sum(products * rows, 0), -jnp.diag(covariance)),
            cross=with_own(cross - mean @ products, mean),
            noise=with_own(jnp.zeros(p), noise),
            additions=jnp.int32(size),
            large=self.slab.large,
            growth=jnp.max(jnp.where(used, self.squares[members] / jnp.diagonal(factor) ** 2, 1)),
        )

    def _offer_flip(self, now: Tableau, uniform: Array) -> tuple[Tableau, None]:
        weights = jnp.minimum(self.flip_ratios(now), 1)
        j = _draw(weights, uniform[0])
        new = self.flip(now, j)
        back = jnp.sum(jnp.minimum(self.flip_ratios(new), 1))
        return select((weights[j] > 0) & (uniform[1] * back < jnp.sum(weights)), new, now), None

    def _swap(self, now: Tableau, uniforms: tuple[Array, Array]) -> tuple[Tableau, None]:
        """A second uniform of 0 leaves the effect where it is."""
        slot = _draw(1.0 * (now.columns >= 0), uniforms[0])
        j = now.columns[slot]
        weights, _ = self.neighbours(now, j, now.rows[slot])
        others = weights.at[j].set(0)
        excess = uniforms[1] * jnp.sum(weights) - weights[j]
        chosen = _draw(others, excess / jnp.sum(others))
        new = self.flip(self.exchanged(self.flip(now, j), j, chosen), chosen)
        return select((j >= 0) & (excess > 0) & (others[chosen] > 0), new, now), None


def _draw(weights: Array, uniform: Array) -> Array:
    totals = jnp.cumsum(weights)
    found = first_true((totals > uniform * totals[-1]) & (weights > 0))
    return jnp.minimum(found, len(weights) - 1)
