"""The linear systems of Newton's method, in JAX: by a factorisation, or by products alone.

G is the Hessian of the loss, R that of the regulariser on its active set, and D the metric.
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.newton.regulariser import Face
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.conjugate_gradients import Linear, conjugate_gradients


class System(abc.ABC):
    trace: Array
    """Of G."""

    @abc.abstractmethod
    def times(self, vector: Array) -> Array:
        """G vector."""

    @abc.abstractmethod
    def inverse(self, face: Face, tau: Any, tolerance: Any) -> Linear:
        """(G + R + 1/τD)⁻¹ on the active set and zero off it, to a residual of ``tolerance``.

        The last term makes it exist when columns repeat.
        """

    def longest_tau(self) -> Any:
        return jnp.finfo(self.trace.dtype).eps ** -0.5

    def resolve(self, face: Face, tau: Any, vector: Array) -> Array:
        """(I + MG)⁻¹ vector, where M is the regulariser's response to a step of τ."""
        inverse = self.inverse(face, tau, 0.03 * abs(vector).max() / tau)
        return vector - inverse(self.times(vector))


class Factorised(System):
    """G = AᵀA. Its factorisations are of the smaller side of A."""

    def __init__(self, root: Array) -> None:
        self.root = linalg.qr_triangle(root) if root.shape[0] > root.shape[1] else root
        self.trace = jnp.sum(self.root**2)

    def times(self, vector: Array) -> Array:
        return (self.root @ vector) @ self.root

    def longest_tau(self) -> Any:
        """Beyond this, rounding would spoil the factorisation of I + τAAᵀ."""
        eps = jnp.finfo(self.root.dtype).eps
        return jnp.minimum(eps**-0.5, 0.01 / (eps * (self.trace + 1)))

    def _factorise(self, face: Face, tau: Any) -> tuple[Linear, Array, Array]:
        response = face.regulariser.response(face.coef, face.subgradient, tau)
        moved = jax.vmap(response)(self.root)
        return response, moved, linalg.cholesky(linalg.add_diagonal(moved @ self.root.T, 1.0))

    def inverse(self, face: Face, tau: Any, tolerance: Any) -> Linear:
        response, moved, factor = self._factorise(face, tau)
        return lambda rhs: response(rhs) - linalg.cholesky_solve(factor, moved @ rhs) @ moved

    def resolve(self, face: Face, tau: Any, vector: Array) -> Array:
        _, moved, factor = self._factorise(face, tau)
        return vector - linalg.cholesky_solve(factor, self.root @ vector) @ moved


def hessian_times(design: Design, hessian: Hessian, mean: Array, vector: Array) -> Array:
    """G vector. The columns less ``mean`` are orthogonal to a constant, so one side is enough."""
    return design.transpose_times(hessian.times(design.times(vector) - mean @ vector))


class Iterative(System):
    """For a design that must not be formed."""

    def __init__(self, design: Design, hessian: Hessian, mean: Array) -> None:
        self.parts, self.diagonal = (design, hessian, mean), design.squares(hessian.diagonal, mean)
        self.trace = jnp.sum(self.diagonal)

    def times(self, vector: Array) -> Array:
        return hessian_times(*self.parts, vector)

    def inverse(self, face: Face, tau: Any, tolerance: Any) -> Linear:
        """The preconditioner is the response to a step of one over the diagonal."""
        regulariser = face.regulariser
        damping = 1 / (tau * regulariser.metric)
        steps = regulariser.penalty.allowed_steps(1 / (self.diagonal + damping))
        response = regulariser._replace(metric=steps).response(face.coef, face.subgradient)

        def excess(vector: Array) -> Array:
            return self.times(vector) + (damping - 1 / steps) * vector

        return lambda rhs: conjugate_gradients(response, excess, rhs, tolerance)[0]
