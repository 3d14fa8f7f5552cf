"""Newton's linear systems, formed without a copy of X.

G is the Hessian of the loss and M the regulariser's response to a step. A member holds a few
vectors and matrices the size of the one that it factorises, and no more.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families.losses import Hessian
from bayeslasso_jax.mode.newton.regulariser import Face
from bayeslasso_jax.mode.newton.systems import Factorised, Iterative, System, hessian_times
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.conjugate_gradients import Linear

_LEAST_BLOCK = 4


class Curvature(NamedTuple):
    """G = AᵀA, where A is a root of the loss's ``hessian`` times the design less its ``mean``."""

    design: Design
    hessian: Hessian
    mean: Array
    stored: Array | None = None
    """G itself, where it never changes."""

    @property
    def is_tall(self) -> bool:
        return self.design.shape[1] <= self.design.shape[0]

    def times(self, vector: Array) -> Array:
        return hessian_times(*self[:3], vector)

    def root_times(self, vector: Array) -> Array:
        return self.hessian.root((self.design.times(vector) - self.mean @ vector)[:, None])[:, 0]

    def root_columns(self, members: Array) -> Array:
        return self.hessian.root(self.design.columns(members) - self.mean[members])

    def whole(self) -> Array:
        if self.stored is not None:
            return self.stored
        return _matrix_of(self.times, *self.design.shape[::-1], self.mean.dtype)

    def on(self, members: Array) -> Array:
        if self.is_tall:
            return self.whole()[members][:, members]
        columns = self.root_columns(members)
        return columns.T @ columns


def _matrix_of(operator: Linear, size: int, passing: int, dtype: Any) -> Array:
    """A symmetric operator's matrix, if it works through vectors of length ``passing``."""
    block = min(max(size * size // (4 * passing), _LEAST_BLOCK), size)

    def rows(start: Array) -> Array:
        return jax.vmap(operator)(jax.nn.one_hot(start + jnp.arange(block), size, dtype=dtype))

    return lax.map(rows, jnp.arange(0, size, block)).reshape(-1, size)[:size]


class _Direct(System, abc.ABC):
    def __init__(self, curvature: Curvature) -> None:
        self.curvature = curvature
        # No column is longer than 1, and no more than n of them are independent.
        self.trace = jnp.asarray(min(curvature.design.shape), curvature.mean.dtype)

    def times(self, vector: Array) -> Array:
        return self.curvature.times(vector)

    def longest_tau(self) -> Any:
        return longest_tau(self.curvature.design, self.trace.dtype)

    @abc.abstractmethod
    def resolver(self, response: Linear) -> Linear:
        """(I + MG)⁻¹."""

    def inverse(self, face: Face, tau: Any, tolerance: Any) -> Linear:
        response = face.regulariser.response(face.coef, face.subgradient, tau)
        resolver = self.resolver(response)
        return lambda rhs: resolver(response(rhs))

    def resolve(self, face: Face, tau: Any, vector: Array) -> Array:
        return self.resolver(face.regulariser.response(face.coef, face.subgradient, tau))(vector)


def longest_tau(design: Design, dtype: Any, may_fail: bool = False) -> float:
    """Beyond this, rounding would spoil the factorisation of I + τG.

    A caller that can try again with a shorter one ``may_fail``, and gets a less cautious bound.
    """
    eps = float(jnp.finfo(dtype).eps)
    return min((0.1 if may_fail else 0.01) / (eps * min(design.shape)), 100 * eps**-0.5)


class OnActiveColumns(_Direct):
    """For a diagonal M, with at most ``size`` columns active. It factorises their Gram matrix."""

    def __init__(self, curvature: Curvature, size: int) -> None:
        super().__init__(curvature)
        self.size = size

    def resolver(self, response: Linear) -> Linear:
        steps = response(jnp.ones_like(self.curvature.mean))
        members = _active_first(steps, self.size)
        active, root = steps > 0, jnp.sqrt(steps[members])
        gram = self.curvature.whole() if self.size == len(steps) else self.curvature.on(members)
        factor = linalg.cholesky(linalg.add_diagonal(root[:, None] * gram * root, 1.0))

        def resolve(vector: Array) -> Array:
            idle = jnp.where(active, 0, vector)
            rhs = (vector - idle) / jnp.where(active, steps, 1) - self.times(idle)
            return idle.at[members].add(root * linalg.cholesky_solve(factor, root * rhs[members]))

        return resolve


def _active_first(steps: Array, size: int) -> Array:
    if size >= len(steps):
        return jnp.arange(len(steps))
    return lax.top_k((steps > 0).astype(jnp.float32), size)[1]


class ThroughRows(_Direct):
    """For p > n. It factorises I + AMAᵀ."""

    def resolver(self, response: Linear) -> Linear:
        forward, zeros = self.curvature.root_times, jnp.zeros_like(self.curvature.mean)
        image, transposed = jax.vjp(forward, zeros)

        def back(vector: Array) -> Array:
            return response(transposed(vector)[0])

        matrix = self.matrix(response, lambda x: forward(back(x)), len(image))
        factor = linalg.cholesky(linalg.add_diagonal(matrix, 1.0))
        return lambda vector: vector - back(linalg.cholesky_solve(factor, forward(vector)))

    def matrix(self, response: Linear, operator: Linear, size: int) -> Array:
        return _matrix_of(operator, size, len(self.curvature.mean), self.trace.dtype)


class ThroughRowsOfActive(ThroughRows):
    """The same for a diagonal M. A lasso seldom has more active columns than the first piece."""

    def matrix(self, response: Linear, operator: Linear, size: int) -> Array:
        steps = response(jnp.ones_like(self.curvature.mean))
        piece = min(3 * self.curvature.design.shape[0] // 2, len(steps))

        def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
            total, waiting = state
            members = _active_first(waiting, piece)
            columns = self.curvature.root_columns(members) * jnp.sqrt(waiting[members])
            return total + columns @ columns.T, waiting.at[members].set(0)

        first = add((jnp.zeros((), steps.dtype), steps))
        if piece == len(steps):
            return first[0]
        return lax.while_loop(lambda state: jnp.any(state[1] > 0), add, first)[0]


def for_any_face(curvature: Curvature, is_diagonal: bool) -> System:
    """The system that is exact however many columns are active."""
    if curvature.design.is_sparse:
        return Iterative(*curvature[:3])
    if not curvature.is_tall:
        return (ThroughRowsOfActive if is_diagonal else ThroughRows)(curvature)
    if is_diagonal:
        return OnActiveColumns(curvature, len(curvature.mean))
    gram = curvature.whole()
    # G may be singular. What is added is no more than its own rounding error.
    added = 4 * jnp.finfo(gram.dtype).eps * jnp.trace(gram) + jnp.finfo(gram.dtype).tiny ** 0.5
    return Factorised(linalg.cholesky(linalg.add_diagonal(gram, added)).T)
