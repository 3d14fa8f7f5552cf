"""A quadratic model plus any penalty, by semi-smooth Newton.

The model is ½(β − origin)ᵀG(β − origin) − gradientᵀ(β − origin). From a good start, as along a
path, Newton steps on β finish in a few turns: a proximal gradient step picks the active set, and a
linear system is solved on it.

Where those wander, the proximal point method takes over (Li, Sun and Toh 2018). It solves a series
of problems that each add ‖β − last‖²/2τ, for growing τ. The dual of each is smooth, so Newton's
method with a line search finds it however ill-conditioned G is. A long τ magnifies rounding, which
the steps on β then remove.
"""

from typing import Any, NamedTuple

from jax import Array

from bayeslasso_jax.mode.newton.regulariser import Face, Regulariser
from bayeslasso_jax.mode.newton.systems import System
from bayeslasso_jax.numerics.arrays import select, while_loop, xp

_FIRST_TAU, _GROWTH = 10.0, 30.0
_MAX_ROUNDS, _MAX_NEWTON_STEPS, _BISECTIONS, _MAX_SETBACKS = 14, 60, 44, 3
_WILD = 1e3
"""A step that multiplies the error by this has met a singular system."""
_LOOSEST = 0.01
"""A linear system is solved to at least this share of the error."""


class _Point(NamedTuple):
    coef: Array
    gradient: Array
    stepped: Array
    """Where a proximal gradient step leads."""
    error: Array
    """The length of that step, in the units of the gradient."""
    objective: Array


def minimise(
    system: System, regulariser: Regulariser, origin: Array, gradient: Array, rounding: Array
) -> Array:
    """The minimiser, to within ``rounding`` in its gradient."""
    metric, longest, enough = regulariser.metric, system.longest_tau(), 8 * rounding

    def point_at(coef: Array, own: Array | None = None) -> _Point:
        own = gradient - system.times(coef - origin) if own is None else own
        stepped = regulariser.step(coef, own)
        error = xp.max(abs(stepped - coef) * (1 / metric + regulariser.ridge))
        penalty = regulariser.penalty.value(coef, regulariser.thresholds)
        rest = regulariser.ridge @ coef**2 - (gradient + own) @ (coef - origin)
        return _Point(coef, own, stepped, error, penalty + rest / 2)

    def beats(new: _Point, old: _Point) -> Array:
        """The objective decides, until rounding hides the difference."""
        gain, noise = old.objective - new.objective, enough * xp.sum(abs(old.coef))
        return (gain > noise) | ((gain >= -noise) & (new.error < 0.9 * old.error))

    def newton_step(state: tuple) -> tuple:
        best, now, progress, setbacks, count = state
        change = now.stepped - now.coef
        face = Face(regulariser, now.stepped, now.gradient - change / metric)
        tolerance = xp.maximum(xp.minimum(progress**2, _LOOSEST) * now.error, rounding)
        inverse = system.inverse(face, longest, tolerance)
        move = inverse(change / metric - system.times(change))
        new = point_at(regulariser.penalty.project(now.stepped + move))
        better, wild = beats(new, best), ~(new.error < _WILD * best.error)
        setbacks += xp.where(better, 0, xp.where(wild, _MAX_SETBACKS, 1))
        return select(better, new, best), new, new.error / now.error, setbacks, count + 1

    def wants_step(state: tuple) -> Array:
        best, _, _, setbacks, count = state
        return (best.error > enough) & (setbacks < _MAX_SETBACKS) & (count < _MAX_NEWTON_STEPS)

    def advance(state: tuple) -> tuple:
        best, now, tau, count = state

        def recover(state: tuple[_Point, Array]) -> tuple[_Point, Array]:
            coef = _proximal_point(system, regulariser, state[0], tau, rounding)
            return point_at(coef), xp.bool_(False)

        # A loop that runs at most once, because under vmap a branch would always be taken.
        now = while_loop(lambda state: state[1], recover, (now, count > 0))[0]
        steps = (now, now, xp.ones_like(now.error), xp.int32(0), xp.int32(0))
        now = while_loop(wants_step, newton_step, steps)[0]
        tau = xp.where(count > 0, xp.minimum(_GROWTH * tau, longest), tau)
        return select(beats(now, best), now, best), now, tau, count + 1

    first, tau = point_at(origin, gradient), xp.minimum(_FIRST_TAU, longest).astype(origin.dtype)
    best = while_loop(
        lambda state: (state[0].error > enough) & (state[-1] <= _MAX_ROUNDS),
        advance,
        (first, first, tau, xp.int32(0)),
    )[0]
    # The prox makes the zeros exact and meets the constraints. A short step cannot overshoot.
    return regulariser.step(best.coef, best.gradient, 1 / (1 + system.trace))


def _proximal_point(
    system: System, regulariser: Regulariser, start: _Point, tau: Any, rounding: Array
) -> Array:
    """The dual unknown is a guess at the move from ``start``. Only its image under G counts."""
    centre, eps = start.coef, xp.finfo(start.coef.dtype).eps
    floor = rounding + 4 * eps * xp.sqrt(system.trace) * tau * xp.max(abs(start.gradient))

    def move_for(gradient: Array) -> Array:
        return regulariser.step(centre, gradient, tau) - centre

    def newton_step(state: tuple) -> tuple:
        guess, gradient, move, count, _ = state
        subgradient = gradient - move / (tau * regulariser.metric)
        direction = system.resolve(Face(regulariser, centre + move, subgradient), tau, move - guess)
        turn = system.times(direction)
        flat = 0.05 * abs(turn @ (guess - move))

        def bisect(search: tuple) -> tuple:
            length, _, uphill, count = search
            length -= xp.where(count > 0, xp.sign(uphill) * 0.5**count, 0).astype(length.dtype)
            move = move_for(gradient - length * turn)
            return length, move, turn @ (guess + length * direction - move), count + 1

        def unsettled(search: tuple) -> Array:
            _, _, uphill, count = search
            steep = (uphill > flat) | ((uphill < -flat) & (count > 1))
            return (count == 0) | (steep & (count < _BISECTIONS))

        search = (xp.ones_like(flat), move, flat, xp.int32(0))
        length, move, _, _ = while_loop(unsettled, bisect, search)
        guess, gradient = guess + length * direction, gradient - length * turn
        left = (move - guess) @ system.times(move - guess)
        going = left > xp.maximum(1e-4 * (move @ move) / tau, floor**2)
        return guess, gradient, move, count + 1, going & (count < _MAX_NEWTON_STEPS)

    state = (xp.zeros_like(centre), start.gradient, move_for(start.gradient), 0, xp.bool_(True))
    return centre + while_loop(lambda state: state[-1], newton_step, state)[2]
