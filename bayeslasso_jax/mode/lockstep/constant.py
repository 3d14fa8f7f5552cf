"""The intercept as one more coefficient, so that the iteration needs no special case for it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.mode.problem import Problem


class _WithConstant(Design):
    inner: Design
    value: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape[0], self.inner.shape[1] + 1

    @property
    def is_sparse(self) -> bool:
        return self.inner.is_sparse

    def times(self, coef: Array) -> Array:
        return self.inner.times(coef[..., :-1]) + self.value * coef[..., -1:]

    def transpose_times(self, residual: Array) -> Array:
        total = self.value * jnp.sum(residual, -1, keepdims=True)
        return jnp.concatenate([self.inner.transpose_times(residual), total], -1)

    def columns(self, members: Array) -> Array:
        p = self.inner.shape[1]
        return jnp.where(members < p, self.inner.columns(jnp.minimum(members, p - 1)), self.value)

    def squares(self, weights: Array, about: Array) -> Array:
        own = jnp.sum(weights) * (self.value - about[-1]) ** 2
        return jnp.append(self.inner.squares(weights, about[:-1]), own)


class _LastIsFree(NamedTuple):
    """As much of a ``Penalty`` as the iteration uses."""

    inner: Any

    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        return jnp.append(self.inner.prox(point[:-1], thresholds[:-1], steps[:-1]), point[-1])

    def allowed_steps(self, steps: Array) -> Array:
        return jnp.append(self.inner.allowed_steps(steps[:-1]), steps[-1])


def has_own_intercept(problem: Problem) -> bool:
    """Centring solves for that of least squares, and several classes have their own constants."""
    family = problem.family
    return family.has_intercept and family.has_one_eta_per_row and not family.is_least_squares


def with_constant(problem: Problem) -> Problem:
    """The last coefficient is the intercept times the root of the problem's mass."""
    return problem._replace(
        design=_WithConstant(problem.design, problem.mass**-0.5),
        penalty=_LastIsFree(problem.penalty),
        penalty_weights=jnp.pad(problem.penalty_weights, (0, 1)),
        ridge=jnp.pad(problem.ridge, (0, 1)),
        usable=jnp.append(problem.usable, problem.fit_intercept),
    )
