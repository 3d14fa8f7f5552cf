"""A Gaussian stand-in for a likelihood: its second-order expansion about one linear predictor.

In place of γ it uses coordinates g that are standard normal and independent of θ under the
expansion, so that what is left for θ is a ``System``.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeslasso_jax.families.losses import Hessian, Loss
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs.systems import System


class Point(NamedTuple):
    """A position, a velocity or a force."""

    theta: Array
    g: Array

    def plus(self, factor: Array | float, other: "Point") -> "Point":
        return Point(self.theta + factor * other.theta, self.g + factor * other.g)

    def dot(self, other: "Point") -> Array:
        return self.theta @ other.theta + self.g @ other.g


def loss_of(target: Target) -> Loss:
    assert target.loss is not None
    return target.loss


class Approximation(NamedTuple):
    """The log-likelihood is about linear · x − ½‖system.Z θ‖² − ½‖g‖², for x = (θ, g)."""

    centre: Array
    residual: Array
    hessian: Hessian
    lower: Array
    overlap: Array
    system: System
    linear: Point

    @classmethod
    def about(cls, target: Target, centre: Array, with_gram: bool) -> "Approximation":
        loss, (n, p) = loss_of(target), target.Z.shape
        hessian, residual = loss.hessian(centre), loss.residual(centre)
        root = hessian.root(jnp.hstack([target.Z, target.basis]))
        if len(root) > n and p >= n:
            # This root has more rows than its rank, and a kernel matrix would be that much larger.
            root = linalg.qr_triangle(hessian.root(jnp.eye(n))) @ jnp.hstack(
                [target.Z, target.basis]
            )
        lower = linalg.cholesky(linalg.gram(root[:, p:]))
        across = linalg.solve_lower(lower, root[:, p:].T)
        overlap = across @ root[:, :p]
        root = root[:, :p] - across.T @ overlap
        root = linalg.qr_triangle(root) if len(root) > p else root
        system = System(root, jnp.zeros(len(root)), jnp.zeros(()))
        if with_gram:
            system = system._replace(gram=linalg.gram(root), cross=jnp.zeros(p))
        unfinished = cls(centre, residual, hessian, lower, overlap, system, Point(centre, centre))
        return unfinished._replace(
            linear=unfinished._pull(target, residual + hessian.times(centre))
        )

    def point(self, theta: Array, gamma: Array) -> Point:
        return Point(theta, gamma @ self.lower + self.overlap @ theta)

    def gamma(self, at: Point) -> Array:
        return linalg.solve_upper(self.lower, at.g - self.overlap @ at.theta)

    def eta(self, target: Target, at: Point) -> Array:
        return target.Z @ at.theta + target.basis @ self.gamma(at)

    def error(self, target: Target, eta: Array) -> Array:
        """The log-likelihood less the expansion, up to a constant."""
        away = eta - self.centre
        return away @ (0.5 * self.hessian.times(away) - self.residual) - loss_of(target).value(eta)

    def force(self, target: Target, eta: Array) -> Point:
        """The gradient of ``error``."""
        expected = self.residual - self.hessian.times(eta - self.centre)
        return self._pull(target, loss_of(target).residual(eta) - expected)

    def _pull(self, target: Target, by_row: Array) -> Point:
        on_g = linalg.solve_lower(self.lower, by_row @ target.basis)
        return Point(by_row @ target.Z - on_g @ self.overlap, on_g)
