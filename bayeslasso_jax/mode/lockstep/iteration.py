"""One problem at one λ, from cold, in turns that each do a fixed amount of work.

This is semi-smooth Newton on the augmented Lagrangian (Li, Sun and Toh 2018), with its loops made
one. A subproblem adds ‖β − centre‖²/2τ to the objective. Its dual point is the residual at a
``guess``, which proposes the β that minimises the subproblem with the loss linearised there. A turn
is one Newton step towards a guess that is its own proposal. Once the two are close, the proposal
becomes the centre and τ grows. With a long τ the turn is Newton's step on the active set, so the
guess ends exact to rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode import steps
from bayeslasso_jax.mode.lockstep.systems import Curvature, longest_tau
from bayeslasso_jax.mode.newton.regulariser import Face, Regulariser
from bayeslasso_jax.mode.newton.systems import System
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics.arrays import select

_FIRST_TAU, _GROWTH, _CLOSE = 30.0, 10.0, 1.0
_LONGEST_FIRST_PASS, _BISECTIONS = 400, 10
_SHORTEST_STEP, _MOST_TURNS, _FULL_SETBACK = 1e-7, 200, 4
_LEAST_DAMPING, _MOST_WAIT = 1e-3, 20


class Member(NamedTuple):
    problem: Problem
    gram: Array | None
    lam: Array
    l2: Array

    @property
    def regulariser(self) -> Regulariser:
        return Regulariser.at(self.problem, self.lam, self.l2)

    def gradient(self, coef: Array) -> Array:
        design = self.problem.design
        return design.transpose_times(self.problem.loss.residual(design.times(coef)))

    def error(self, coef: Array, gradient: Array) -> Array:
        """The length of a proximal gradient step, in the units of the gradient."""
        own = self.regulariser
        return jnp.max(abs(own.step(coef, gradient) - coef) * (1 / own.metric + own.ridge))

    def tolerance(self, coef: Array, hessian: Hessian) -> Array:
        """An ``error`` that counts as none.

        ``rounding`` is a bound, and in float32 the digits that it gives away matter.
        """
        roundings = 4 if coef.dtype == jnp.float64 else 0.1
        return roundings * self.rounding(coef) * self.problem.damping(hessian)

    def rounding(self, coef: Array) -> Array:
        return self.problem.rounding(coef, jnp.zeros_like(self.lam))


class State(NamedTuple):
    guess: Array
    gradient: Array
    centre: Array
    tau: Array
    best: Array
    """The guess of least ``error`` so far."""
    error: Array
    active: Array
    """How many columns the next step will find active."""
    turns: Array
    waited: Array
    """Turns since the centre last moved."""
    setbacks: Array
    unbounded: Array
    going: Array


def start(member: Member, coef: Array, valid: Array) -> State:
    coef = _first_pass(member, coef)
    gradient, zero = member.gradient(coef), jnp.int32(0)
    error, tau = member.error(coef, gradient), jnp.full_like(member.lam, _FIRST_TAU)
    active = _count_active(member, coef, gradient, tau)
    hessian = member.problem.loss.hessian(member.problem.design.times(coef))
    going = valid & ~(error <= member.tolerance(coef, hessian))
    return State(
        coef, gradient, coef, tau, coef, error, active, zero, zero, zero, jnp.bool_(False), going
    )


def _count_active(member: Member, centre: Array, gradient: Array, tau: Array) -> Array:
    own = member.regulariser
    moving = (own.step(centre, gradient, tau) != 0) | (own.usable & (own.thresholds == 0))
    return jnp.sum(moving, dtype=jnp.int32)


def _first_pass(member: Member, coef: Array) -> Array:
    """Accelerated proximal gradient steps. Each learns from the curvature that it met."""
    own, loss, design = member.regulariser, member.problem.loss, member.problem.design

    def advance(state: tuple, _: None) -> tuple[tuple, None]:
        (now, eta), before, count, length = state
        push = count / (count + 3)
        ahead, at = now + push * (now - before[0]), eta + push * (eta - before[1])
        residual = loss.residual(at)
        new = own.step(ahead, design.transpose_times(residual), length)
        reached = design.times(new)
        bend = (residual - loss.residual(reached)) @ (reached - at)
        safe = jnp.sum((new - ahead) ** 2 / own.metric) / bend
        taken, uphill = ~(safe < length) & jnp.isfinite(bend), (ahead - new) @ (new - now) > 0
        length = jnp.where(
            taken, 1.1 * length, jnp.clip(jnp.nan_to_num(safe), length / 1e3, length) / 2
        )
        moved = (new, reached), (now, eta), jnp.where(uphill, 0, count + 1)
        return (*select(taken, moved, state[:3]), length), None

    point, one = (coef, design.times(coef)), jnp.ones_like(member.lam)
    n, p = design.shape
    # The more columns there are to rule out, and the dearer a factorisation, the more this pays.
    count = min(20 + 8 * p // n + min(n, p) // 8, _LONGEST_FIRST_PASS)
    return lax.scan(advance, (point, point, 0 * one, one), length=count)[0][0][0]


def turn(system_of: Callable[[Curvature], System], member: Member, state: State) -> State:
    problem, own, (guess, gradient, centre, tau) = member.problem, member.regulariser, state[:4]
    design, eta = problem.design, problem.design.times(guess)
    hessian = problem.loss.hessian(eta)
    system = system_of(Curvature(design, hessian, jnp.zeros_like(guess), member.gram))
    proposal = own.step(centre, gradient, tau)
    face = Face(own, proposal, gradient - (proposal - centre) / (tau * own.metric))
    direction = system.resolve(face, tau, proposal - guess)
    # A factorisation that failed is tried again with a shorter τ.
    sound = jnp.all(jnp.isfinite(direction))
    direction = jnp.where(sound, direction, 0)
    step = steps.Step(direction, jnp.zeros_like(tau), design.times(direction))
    guess = guess + _step_length(member, state, eta, step) * direction
    # Where the curvature changes, a subproblem with too long a τ may never be solved.
    is_lost = (state.waited >= _MOST_WAIT) & (not problem.family.is_least_squares)
    guess = jnp.where(is_lost, state.best, guess)

    gradient, eps = member.gradient(guess), jnp.finfo(tau.dtype).eps
    rounding, error = member.rounding(guess), member.error(guess, gradient)
    proposal = own.step(centre, gradient, tau)
    apart, moved = design.times(proposal - guess), jnp.sum((proposal - centre) ** 2 / own.metric)
    miss, tolerance = jnp.max(abs(proposal - guess)) / tau, member.tolerance(guess, hessian)
    close = (apart @ hessian.times(apart) <= _CLOSE * moved / tau) | (miss <= tolerance)
    centre = jnp.where(close, proposal, centre)
    longer = jnp.minimum(_GROWTH * tau, _longest_tau(problem, hessian, tau.dtype))
    tau = jnp.where(sound, jnp.where(close, longer, tau), tau / _GROWTH)
    centre, tau = select(is_lost, (guess, state.tau / _GROWTH), (centre, tau))
    waited = jnp.where(close | is_lost, 0, state.waited + 1)

    unbounded = state.unbounded
    if not problem.family.is_least_squares:
        flat = step.eta @ hessian.times(step.eta) < eps**0.45 * problem.null_objective
        unbounded = flat & steps.is_unbounded(problem, own.thresholds, own.ridge, step)
    may_be_noise = (close | (miss <= 4 * rounding)) & (state.error <= 16 * rounding)
    stalled = may_be_noise & ~(error < 0.9 * state.error)
    # Least squares has stalled for good. Where the curvature changes, progress can come in fits.
    settled = problem.family.is_least_squares | (state.error <= 4 * tolerance)
    setbacks = state.setbacks + stalled * jnp.where(settled, _FULL_SETBACK, 1).astype(jnp.int32)
    turns = state.turns + 1
    exact = error <= tolerance
    going = ~exact & ~unbounded & (setbacks < 3 * _FULL_SETBACK) & (turns < _MOST_TURNS)
    best = select(error < state.error, (guess, error), (state.best, state.error))
    active = _count_active(member, centre, gradient, tau)
    return State(
        guess, gradient, centre, tau, *best, active, turns, waited, setbacks, unbounded, going
    )


def _longest_tau(problem: Problem, hessian: Hessian, dtype: Any) -> Any:
    """Where the loss is nearly flat, as on classes that separate, a step needs a longer τ."""
    if problem.family.is_least_squares:
        return longest_tau(problem.design, dtype)
    flatness = jnp.maximum(problem.damping(hessian), _LEAST_DAMPING) ** 2
    return longest_tau(problem.design, dtype, may_fail=True) / flatness


def _step_length(member: Member, state: State, eta: Array, step: steps.Step) -> Array:
    """Where the dual stops rising, by a fixed number of bisections of the length's logarithm."""
    problem, own = member.problem, member.regulariser

    def gradient_at(length: Array) -> Array:
        return problem.design.transpose_times(problem.loss.residual(eta + length * step.eta))

    longest = jnp.ones_like(state.tau)
    if problem.family.is_least_squares:
        change = -problem.design.transpose_times(problem.loss.hessian(eta).times(step.eta))
    else:
        # Far out, the curvature would vanish or overflow.
        reach = 4 + steps.distance(problem, eta) / 2
        longest = jnp.minimum(reach / steps.distance(problem, step.eta), 1)

    def slope(length: Array) -> Array:
        if problem.family.is_least_squares:
            gradient, turning = state.gradient + length * change, change
        else:
            gradient, turning = jax.jvp(gradient_at, (length,), (jnp.ones_like(length),))
        guess = state.guess + length * step.coef
        return turning @ (guess - own.step(state.centre, gradient, state.tau))

    def bisect(search: tuple, k: Array) -> tuple[tuple, None]:
        """The first two trials are of no step, and of the longest."""
        low, high, first = search
        trial = jnp.where(k == 0, 0, jnp.where(k == 1, high, jnp.sqrt(low * high)))
        rise = slope(trial)
        first = jnp.where(k == 0, rise, first)
        rising = rise >= jnp.where(k == 1, -0.1 * abs(first), 0)
        low = jnp.where((k > 0) & rising, trial, low)
        high = jnp.where((k > 0) & ~rising, trial, high)
        return (low, high, first), None

    # A column that enters can make the dual τ times as curved.
    search = jnp.minimum(_SHORTEST_STEP, 1e-3 / state.tau) * longest, longest, longest
    return lax.scan(bisect, search, jnp.arange(_BISECTIONS + 2))[0][1]


def finish(member: Member, state: State) -> Array:
    """The prox makes the zeros exact and meets the constraints. A short step cannot overshoot."""
    length = 1 / (1 + len(state.best))
    return member.regulariser.step(state.best, member.gradient(state.best), length)
