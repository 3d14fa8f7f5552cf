"""The update of the indicators on a CPU, whose work follows the number of changes."""

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.designs.projected import Projected
from bayeslasso_jax.numerics.arrays import first_true
from bayeslasso_jax.posterior.density.target import Length, Target
from bayeslasso_jax.posterior.gibbs import systems
from bayeslasso_jax.posterior.gibbs.randoms import Needs
from bayeslasso_jax.posterior.gibbs.tableau import CHUNK, Elimination, Moves, Tableau


def needs(target: Target, size: Length) -> Needs:
    """A column is added at most three times ``size``: to rebuild, in the scan, and by swaps."""
    return Needs((Length(3 * size.padded, 3 * size.true),), (target.columns, size, size))


class ScanningMoves(Moves):
    def run(self, cross: Array, included: Array, uniforms: list[Array]) -> tuple[Tableau, Array]:
        p, size, zero = len(cross), len(self.slab.odds) - 1, jnp.int32(0)
        blank = jnp.zeros((size, p)), jnp.full(size, -1, jnp.int32), zero, zero, jnp.zeros(p, bool)
        empty = Tableau(
            *blank, self.squares, cross, jnp.zeros(p), zero, self.slab.large, jnp.ones(())
        )
        return self.swap(self.scan(empty, included, uniforms[0]), *uniforms[1:])

    def fitted(self, now: Tableau, values: Array) -> Array:
        system = self.system

        def add(slot: Array, total: Array) -> Array:
            j = now.columns[slot]
            return total + jnp.where(j >= 0, values[j], 0) * systems.column(
                system, jnp.maximum(j, 0)
            )

        if isinstance(system.Z, Projected):
            return system.Z @ values
        return lax.fori_loop(jnp.int32(0), now.extent, add, jnp.zeros_like(system.y))

    def regressed(self, now: Tableau, j: Array, slot: Array, chunks: Array) -> Array:
        p, removing, used = len(now.cross), now.included[j], now.columns >= 0
        products = lax.cond(
            removing, lambda: jnp.zeros(p), lambda: systems.products_with(self.system, j, p)
        )
        overlap = jnp.where(used, products[now.columns], 0)
        overlap = jnp.where(removing, -1.0 * (now.columns == j), overlap)

        def regress_out(k: Array, row: Array) -> Array:
            # Row by row, which XLA fuses. A product would first copy the rows out.
            slots = [k * CHUNK + i for i in range(CHUNK)]
            return row - sum(overlap[i] * now.rows[i] for i in slots)

        first = jnp.where(removing, slot // CHUNK, 0)
        last = jnp.where(removing, first + 1, chunks)
        return lax.fori_loop(first, last, regress_out, jnp.where(now.included, 0, products))

    def each_chunk(self, now: Tableau, chunks: Array, eliminate: Elimination) -> Array:
        return lax.fori_loop(
            jnp.int32(0), chunks, lambda k, rows: eliminate(k * CHUNK, CHUNK, rows), now.rows
        )

    def scan(self, now: Tableau, included: Array, uniform: Array) -> Tableau:
        """Sweep on ``included``, then offer each column in turn a Metropolis flip.

        Between two flips nothing changes, so all the refusals up to the next flip are made at once.
        """
        p = len(uniform)
        places = jnp.arange(p)

        def next_flip(now: Tableau, position: Array) -> Array:
            """Positions up to p rebuild the model, and those from p on are the scan."""
            rebuilt = first_true(included & self.can_flip(now) & (places >= position))
            offered = lax.cond(
                rebuilt < p,
                lambda: jnp.int32(p),
                lambda: first_true((uniform < self.flip_ratios(now)) & (places >= position - p)),
            )
            return jnp.where(rebuilt < p, rebuilt, p + offered)

        def advance(state: tuple[Tableau, Array]) -> tuple[Tableau, Array]:
            now = self.flip(state[0], state[1] % p)
            return now, next_flip(now, state[1] + 1)

        start = now, next_flip(now, jnp.int32(0))
        return lax.while_loop(lambda state: state[1] < 2 * p, advance, start)[0]

    def swap(self, now: Tableau, shuffling: Array, choosing: Array) -> tuple[Tableau, Array]:
        """In a random order, draw the column of each effect given the columns of the others."""
        count, size = now.size, len(now.columns)

        def visit(k: Array, state: tuple[Tableau, Array, Array]) -> tuple[Tableau, Array, Array]:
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

            def exchange(step: Array, now: Tableau) -> Tableau:
                now = self.flip(now, jnp.where(step == 0, j, chosen))
                return now._replace(
                    large=jnp.where(step == 0, self.exchanged(now, j, chosen).large, now.large)
                )

            now = lax.fori_loop(0, jnp.where(chosen == j, 0, 2), exchange, now)
            return now, waiting & (jnp.arange(size) != slot), inclusion + weights / (total + none)

        start = now, now.columns >= 0, jnp.zeros_like(now.cross)
        now, _, inclusion = lax.fori_loop(jnp.int32(0), count + 1, visit, start)
        return now, inclusion
