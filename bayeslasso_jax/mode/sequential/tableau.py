"""Exact minimisation of a quadratic plus an L1 penalty, by Newton steps on a changing support.

The Hessian G is kept *swept* on the support A (Goodnight 1979): with N the other variables,

    T[A, A] = −G[A, A]⁻¹,   T[N, A] = G[N, A] G[A, A]⁻¹,   T[N, N] = the Schur complement.

Column j of T then says how the support must move, and how every other gradient changes, when
variable j moves and the support stays optimal. So a Newton step costs one column, and a change of
support one rank-one update; nothing is factorised again, within a λ or from one λ to the next.
The objective never rises, and a column that depends on the support replaces a member of it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.numerics import linalg


class Tableau(NamedTuple):
    """T = base − Σₖ inverse_pivotsₖ updatesₖ updatesₖᵀ − 2 diag(swept), on a unit diagonal.

    The rank-one updates wait until there are enough of them to apply as one matrix product.
    """

    base: Array
    updates: Array
    inverse_pivots: Array
    pending: Array
    swept: Array
    scale: Array

    def column(self, j: Array) -> Array:
        own = (jnp.arange(len(self.swept)) == j) & self.swept
        return self.base[j] - (self.updates[:, j] * self.inverse_pivots) @ self.updates - 2 * own

    def times(self, vector: Array) -> Array:
        waiting = (self.updates @ vector * self.inverse_pivots) @ self.updates
        return self.base @ vector - waiting - 2 * self.swept * vector

    def pivot(
        self, j: Array, column: Array, leaving: Array | bool, wanted: Array, extra: Array
    ) -> tuple["Tableau", Array]:
        """If ``wanted``, sweep variable j in or out, and with it an ``extra`` column of T."""
        here = jnp.arange(len(column)) == j
        update = column - jnp.where(leaving, -1, 1) * here
        inverse = jnp.where(wanted, 1 / column[j], 0)
        slot = jnp.arange(len(self.updates)) == self.pending
        pivoted = self._replace(
            updates=lax.dynamic_update_index_in_dim(self.updates, update, self.pending, 0),
            inverse_pivots=jnp.where(slot, inverse, self.inverse_pivots),
            pending=self.pending + wanted,
            swept=self.swept ^ (here & wanted),
        )
        return pivoted, extra - update * (extra[j] * inverse)

    def inverse(self) -> Array:
        """G[A, A]⁻¹ in G's own units, and zero off the support."""
        unit = jnp.where(self.swept, 1 / self.scale, 0)
        return -linalg.add_diagonal(self.flush().base, -2.0) * unit * unit[:, None]

    def is_full(self) -> Array:
        return self.pending == len(self.updates)

    def flush(self) -> "Tableau":
        return self._replace(
            base=self.base - (self.updates.T * self.inverse_pivots) @ self.updates,
            inverse_pivots=jnp.zeros_like(self.inverse_pivots),
            pending=jnp.zeros_like(self.pending),
        )


def unswept(hessian: Array) -> Tableau:
    """The tableau of an empty support."""
    size = len(hessian)
    capacity = 16 if size <= 128 else 32 if size <= 512 else 64
    diagonal = jnp.diagonal(hessian)
    scale = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    return Tableau(
        base=hessian * (1 / scale) * (1 / scale)[:, None],
        updates=jnp.zeros((capacity, size), hessian.dtype),
        inverse_pivots=jnp.zeros(capacity, hessian.dtype),
        pending=jnp.int32(0),
        swept=jnp.zeros(size, bool),
        scale=scale,
    )


class _Walk(NamedTuple):
    tableau: Tableau
    coef: Array
    gradient: Array
    newton: Array
    """T times the gradient left on the support: minus the Newton step there."""
    remaining: Array
    """The share of that step still to be taken."""
    waiting: Array
    """Non-zero variables of the start that have yet to be swept in."""
    chosen: Array
    busy: Array
    steps: Array


def minimise(
    tableau: Tableau, coef: Array, gradient: Array, thresholds: Array, positive: Array, slack: Array
) -> tuple[Tableau, Array]:
    """Minimise ½δᵀGδ − gradientᵀδ + Σ thresholdsⱼ|coefⱼ + δⱼ|, and return coef + δ.

    A variable is let in only if its gradient passes its threshold by more than ``slack``.
    """
    size, scale, limits = len(coef), tableau.scale, jnp.finfo(coef.dtype)
    coef, gradient, slack = coef * scale, gradient / scale, slack / scale
    thresholds = jnp.minimum(thresholds / scale, limits.max)
    kinked = (thresholds > 0) | positive
    index = jnp.arange(size)

    def choose(swept: Array, coef: Array, gradient: Array) -> tuple[Array, Array]:
        """A member at zero leaves first, then non-zero outsiders enter, then the worst violator."""
        violation = jnp.where(positive, gradient, jnp.abs(gradient)) - thresholds - slack
        inside = jnp.where(kinked & (coef == 0), jnp.inf, 0)
        urgency = jnp.where(swept, inside, jnp.where(coef != 0, limits.max, violation))
        chosen = lax.argmax(urgency, 0, jnp.int32)
        return chosen, urgency[chosen] > 0

    def step(walk: _Walk) -> _Walk:
        tableau, coef, gradient, j = walk.tableau, walk.coef, walk.gradient, walk.chosen
        swept, here, column = tableau.swept, index == j, tableau.column(j)
        leaving = swept[j] & kinked[j] & (coef[j] == 0)
        finishing = ~leaving & (walk.remaining > 0)
        entering = ~leaving & ~finishing

        side = jnp.sign(jnp.where(coef[j] != 0, coef[j], gradient[j]))
        slope = gradient[j] - side * thresholds[j]
        noise = 8 * limits.eps * (1 + jnp.sum(jnp.where(swept, column**2, 0)))
        flat = column[j] <= noise
        redundant = flat & (jnp.abs(slope) <= slack[j])
        heading = jnp.where(redundant, -side, jnp.where(slope < 0, -1, 1))
        full = jnp.where(redundant, jnp.inf, jnp.abs(slope) / jnp.maximum(column[j], noise))
        full = jnp.where(finishing, walk.remaining, full)

        # Go as far as the full step, or until a coefficient would change sign.
        response = jnp.where(finishing, walk.newton, heading * column)
        velocity = jnp.where(swept, -response, jnp.where(here & entering, heading, 0))
        closing = (kinked | ~swept) & (jnp.sign(coef) * velocity < 0)
        room = jnp.where(closing, -coef / velocity, jnp.inf)
        nearest = jnp.min(room)
        arrives = entering & (full < nearest)
        length = jnp.where(leaving | (arrives & flat), 0, jnp.minimum(nearest, full))
        coef = jnp.where(room <= length, 0, coef + length * velocity)
        gradient = jnp.where(swept, gradient, gradient - length * response)
        # A flat direction with nothing to stop it is rounding error: the certificate will judge.
        gradient = jnp.where(here & arrives, side * thresholds, gradient)

        pivots = leaving | (arrives & ~flat)
        tableau, newton = tableau.pivot(j, column, leaving, pivots, walk.newton)
        remaining = walk.remaining - jnp.where(finishing, length, 0)
        chosen, busy = choose(tableau.swept, coef, gradient)
        busy |= remaining > 0
        steps = walk.steps + 1
        return _Walk(tableau, coef, gradient, newton, remaining, walk.waiting, chosen, busy, steps)

    def admit(walk: _Walk) -> _Walk:
        """Sweep in a variable of the start. One that is nearly dependent is left to ``step``."""
        j = lax.argmax(walk.waiting, 0, jnp.int32)
        column = walk.tableau.column(j)
        tableau, newton = walk.tableau.pivot(
            j, column, False, column[j] > limits.eps**0.4, walk.newton
        )
        return walk._replace(tableau=tableau, newton=newton, waiting=walk.waiting & (index != j))

    def unfinished(walk: _Walk) -> Array:
        return walk.busy & (walk.steps < 100 + 30 * size)

    def steps_until_full(walk: _Walk) -> _Walk:
        # A loop that runs at most once, because XLA updates a loop's arrays in place.
        walk = walk._replace(tableau=lax.while_loop(Tableau.is_full, Tableau.flush, walk.tableau))
        walk = lax.while_loop(lambda w: w.waiting.any() & ~w.tableau.is_full(), admit, walk)
        return lax.while_loop(lambda w: unfinished(w) & ~w.tableau.is_full(), step, walk)

    # The support starts as if it were optimal, and the Newton step brings in the difference.
    waiting = ~tableau.swept & (coef != 0)
    excess = jnp.where(tableau.swept | waiting, gradient - jnp.sign(coef) * thresholds, 0)
    walk = _Walk(
        tableau=tableau,
        coef=coef,
        gradient=gradient - excess,
        newton=tableau.times(excess * tableau.swept) - excess * waiting,
        waiting=waiting,
        remaining=jnp.ones((), coef.dtype),
        chosen=lax.argmax(tableau.swept & kinked & (coef == 0), 0, jnp.int32),
        busy=jnp.bool_(True),
        steps=jnp.int32(0),
    )
    walk = lax.while_loop(unfinished, steps_until_full, walk)
    return walk.tableau, walk.coef / scale
