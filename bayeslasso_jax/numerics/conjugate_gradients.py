"""Preconditioned conjugate gradients, for NumPy and JAX."""

from collections.abc import Callable
from typing import Any

from jax import Array

from bayeslasso_jax.numerics.arrays import while_loop, xp

Linear = Callable[[Array], Array]


def conjugate_gradients(
    preconditioner: Linear, excess: Linear, rhs: Array, tolerance: Any, most_steps: Any = None
) -> tuple[Array, Array]:
    """Solve (P⁻¹ + E) x = rhs, and say if the residual's P-norm came within ``tolerance``.

    P⁻¹ is never applied, so P may be singular; x then stays in its range. That is what the routines
    of SciPy and JAX cannot do.
    """
    most_steps = 100 + min(20 * len(rhs), 5000) if most_steps is None else most_steps

    def advance(state: tuple) -> tuple:
        x, left, direction, unconditioned, energy, count = state
        image = unconditioned + excess(direction)
        bend = direction @ image
        length = xp.where(bend > 0, energy / bend, 0)
        left = left - length * image
        steepest = preconditioner(left)
        new = left @ steepest
        carried = new / energy
        # Only rounding can make the curvature negative, and then no step will help.
        count = xp.where(bend > 0, count + 1, most_steps)
        following = steepest + carried * direction, left + carried * unconditioned
        return x + length * direction, left, *following, new, count

    def unfinished(state: tuple) -> Array:
        return (state[-2] > tolerance**2) & (state[-1] < most_steps)

    steepest = preconditioner(rhs)
    start = (xp.zeros_like(rhs), rhs, steepest, rhs, rhs @ steepest, xp.int32(0))
    x, *_, energy, _ = while_loop(unfinished, advance, start)
    return x, energy <= tolerance**2
