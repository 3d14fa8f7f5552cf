"""A quadratic model plus any penalty, by semi-smooth Newton (Li, Sun and Toh 2018).

The model is ½‖A(β − origin)‖² − gradientᵀ(β − origin). The proximal point method solves it as a
series of problems that each add ‖β − last‖²/2τ, for growing τ. The dual of each is smooth, and has
one unknown for each row of A, so Newton's method finds it in a few steps however ill-conditioned A
is. A long τ magnifies rounding, which a last Newton step on β itself removes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.penalties import Penalty

Linear = Callable[[Array], Array]

_FIRST_TAU, _GROWTH = 10.0, 30.0
_MAX_ROUNDS, _MAX_NEWTON_STEPS, _BISECTIONS, _MAX_REFINEMENTS = 14, 60, 44, 30


class Regulariser(NamedTuple):
    """The penalty and the ridge at one λ."""

    penalty: Penalty
    thresholds: Array
    ridge: Array
    usable: Array
    metric: Array
    """Each column's step, when τ is 1."""

    @classmethod
    def at(cls, problem: Problem, lam: Array, l2: Array) -> "Regulariser":
        metric = problem.penalty.allowed_steps(jnp.ones_like(problem.ridge))
        ridge = l2 * problem.ridge
        return cls(problem.penalty, problem.thresholds(lam), ridge, problem.usable, metric)

    def step(self, coef: Array, gradient: Array, tau: Any = 1.0) -> Array:
        """One proximal gradient step. The solution is its fixed point, for any ``tau``."""
        steps = tau * self.metric
        shrink = 1 / (1 + steps * self.ridge)
        point = shrink * (coef + steps * gradient)
        return jnp.where(self.usable, self.penalty.prox(point, self.thresholds, shrink * steps), 0)

    def response(self, coef: Array, gradient: Array, tau: Any = 1.0) -> Linear:
        """The Jacobian of ``step`` in the gradient. It is symmetric, and 0 off the active set."""
        return jax.linearize(lambda at: self.step(coef, at, tau), gradient)[1]


def compress(root: Array) -> Array:
    """A matrix with the same AᵀA, and no more rows than columns."""
    return linalg.qr_triangle(root) if root.shape[0] > root.shape[1] else root


def _longest_tau(root: Array) -> Array:
    """Beyond this, rounding would spoil the factorisation of I + τAAᵀ."""
    eps = jnp.finfo(root.dtype).eps
    return jnp.minimum(eps**-0.5, 0.01 / (eps * (jnp.sum(root**2) + 1)))


def _factorise(root: Array, response: Linear) -> tuple[Array, Array]:
    moved = jax.vmap(response)(root)
    return moved, linalg.cholesky(linalg.add_diagonal(moved @ root.T, 1.0))


def inverse_hessian(root: Array, regulariser: Regulariser, coef: Array, gradient: Array) -> Linear:
    """Nearly the inverse of the objective's Hessian on the active set, and zero off it.

    It is the inverse once 1/τ is added to the diagonal, so it exists when columns repeat.
    """
    # The active set is the one that a unit step finds, and this is a subgradient there.
    stepped = regulariser.step(coef, gradient)
    subgradient = gradient + (coef - stepped) / regulariser.metric
    response = regulariser.response(stepped, subgradient, _longest_tau(root))
    moved, factor = _factorise(root, response)
    return lambda rhs: response(rhs) - linalg.cholesky_solve(factor, moved @ rhs) @ moved


def refine(operator: Linear, approximate_inverse: Linear, rhs: Array) -> tuple[Array, Array]:
    """Solve by iterative refinement. Also returns the length of what is left of ``rhs``."""

    def improve(state: tuple) -> tuple:
        x, left, count, _ = state
        new = x + approximate_inverse(left)
        new_left = rhs - operator(new)
        gain = jnp.linalg.norm(new_left) / jnp.linalg.norm(left)
        taken = (gain < 1) | (count == 0)
        x, left = jnp.where(taken, new, x), jnp.where(taken, new_left, left)
        return x, left, count + 1, ((gain < 0.9) | (count == 0)) & (count < _MAX_REFINEMENTS)

    start = (jnp.zeros_like(rhs), rhs, 0, jnp.bool_(True))
    x, left, _, _ = lax.while_loop(lambda state: state[-1], improve, start)
    return x, jnp.linalg.norm(left)


def minimise(
    root: Array, regulariser: Regulariser, origin: Array, gradient: Array, rounding: Array
) -> Array:
    """The minimiser, to within ``rounding`` in its gradient."""
    eps, size = jnp.finfo(root.dtype).eps, jnp.linalg.norm(root)

    def gradient_at(coef: Array) -> Array:
        return gradient - (root @ (coef - origin)) @ root

    def error(coef: Array) -> Array:
        change = regulariser.step(coef, gradient_at(coef)) - coef
        return jnp.max(jnp.abs(change) * (1 / regulariser.metric + regulariser.ridge))

    def proximal_point(centre: Array, tau: Array) -> Array:
        """The dual unknown is A(β − centre), whose downhill gradient is ``left``."""
        start = gradient_at(centre)
        floor = rounding + 4 * eps * size * tau * jnp.max(jnp.abs(start))

        def newton(state: tuple) -> tuple:
            dual, slope, left, count, _ = state
            _, factor = _factorise(root, regulariser.response(centre, slope, tau))
            direction = linalg.cholesky_solve(factor, left)
            turn = direction @ root

            def uphill(length: Array | float) -> Array:
                moved = regulariser.step(centre, slope - length * turn, tau) - centre
                return direction @ (dual + length * direction) - turn @ moved

            def bisect(k: Array, length: Array) -> Array:
                return length + jnp.where(uphill(length) > 0, -0.25, 0.25) * 0.5**k

            whole = uphill(1.0) <= 0.01 * direction @ left
            half = jnp.full((), 0.5, root.dtype)
            length = lax.fori_loop(0, jnp.where(whole, 0, _BISECTIONS), bisect, half)
            length = jnp.where(whole, 1, length)
            dual, slope = dual + length * direction, slope - length * turn
            moved = regulariser.step(centre, slope, tau) - centre
            left = root @ moved - dual
            enough = jnp.maximum(0.01 * jnp.linalg.norm(moved) / jnp.sqrt(tau), floor)
            going = (jnp.linalg.norm(left) > enough) & (count < _MAX_NEWTON_STEPS)
            return dual, slope, left, count + 1, going

        left = root @ (regulariser.step(centre, start, tau) - centre)
        state = (jnp.zeros_like(left), start, left, 0, jnp.bool_(True))
        return regulariser.step(centre, lax.while_loop(lambda s: s[-1], newton, state)[1], tau)

    def polish(coef: Array) -> Array:
        inverse = inverse_hessian(root, regulariser, coef, gradient_at(coef))

        def newton(_: Array, coef: Array) -> Array:
            change = regulariser.step(coef, gradient_at(coef)) - coef
            return coef + change + inverse(change / regulariser.metric - (root @ change) @ root)

        coef = lax.fori_loop(0, 3, newton, coef)
        # The prox makes the zeros exact and meets the constraints. A short step cannot overshoot.
        return regulariser.step(coef, gradient_at(coef), 1 / (1 + size**2))

    def advance(state: tuple) -> tuple:
        coef, tau, count, _ = state
        coef = proximal_point(coef, tau)
        polished = polish(coef)
        before, after = error(coef), error(polished)
        going = (jnp.fmin(before, after) > 8 * rounding) & (count < _MAX_ROUNDS)
        tau = jnp.minimum(_GROWTH * tau, _longest_tau(root))
        return jnp.where(after < before, polished, coef), tau, count + 1, going

    start = (origin, jnp.minimum(_FIRST_TAU, _longest_tau(root)), 0, jnp.bool_(True))
    return lax.while_loop(lambda state: state[-1], advance, start)[0]
