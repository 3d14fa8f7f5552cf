"""The penalty and the ridge at one λ."""

from typing import Any, NamedTuple

import jax
from jax import Array

from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.conjugate_gradients import Linear


class Regulariser(NamedTuple):
    penalty: Any
    thresholds: Array
    ridge: Array
    usable: Array
    metric: Array
    """Each column's step, when τ is 1."""

    @classmethod
    def at(cls, problem: Problem, lam: Array, l2: Array) -> "Regulariser":
        metric = problem.penalty.allowed_steps(xp.ones_like(problem.ridge))
        ridge = l2 * problem.ridge
        return cls(problem.penalty, problem.thresholds(lam), ridge, problem.usable, metric)

    def step(self, coef: Array, gradient: Array, tau: Any = 1.0) -> Array:
        """One proximal gradient step. The solution is its fixed point, for any ``tau``."""
        steps = tau * self.metric
        shrink = 1 / (1 + steps * self.ridge)
        point = shrink * (coef + steps * gradient)
        return xp.where(self.usable, self.penalty.prox(point, self.thresholds, shrink * steps), 0)

    def response(self, coef: Array, gradient: Array, tau: Any = 1.0) -> Linear:
        """The Jacobian of ``step`` in the gradient. It is symmetric, and 0 off the active set."""
        return jax.linearize(lambda at: self.step(coef, at, tau), gradient)[1]


class Face(NamedTuple):
    """A point and a subgradient of the regulariser there. They say which columns are active."""

    regulariser: Regulariser
    coef: Array
    subgradient: Array
