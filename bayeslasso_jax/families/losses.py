"""A likelihood together with its data: the summed loss as a function of eta, and its Hessian.

This is all that the solvers see, so the rows need not be independent. ``eta`` leaves the offset
out. The methods of a ``Loss`` also take stacks of eta along leading axes, but for ``hessian`` and
``recession``.
"""

import abc
from typing import Any

from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.designs.grams import Gram
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import pad_to, xp
from bayeslasso_jax.numerics.pytrees import Pytree


class Hessian(Pytree, abc.ABC):
    """The second derivative H of a ``Loss`` in eta."""

    diagonal: Array
    """That of H, or a bound on it."""

    @abc.abstractmethod
    def times(self, change: Array) -> Array: ...

    @abc.abstractmethod
    def root(self, columns: Array) -> Array:
        """A matrix A with AᵀA = columnsᵀ H columns. It is linear in ``columns``."""

    def gram(self, design: Design, mean: Array) -> Array:
        """ZᵀHZ, where Z is the design less ``mean``."""
        return linalg.gram(self.root(design.as_array() - mean))

    def stored_gram(self, design: Design, mean: Array) -> Gram | None:
        """The same for many products in NumPy, if it is worth forming."""
        return None

    def squared_distance(self, residual: Array, change: Array) -> Array:
        """rᵀH⁻¹r for r = residual + H change, or a bound on it."""
        return xp.where(xp.any(residual != 0), xp.inf, change @ self.times(change))


class Diagonal(Hessian):
    def times(self, change: Array) -> Array:
        return self.diagonal * change

    def root(self, columns: Array) -> Array:
        return xp.sqrt(self.diagonal)[:, None] * columns

    def gram(self, design: Design, mean: Array) -> Array:
        return design.gram(self.diagonal, mean)

    def stored_gram(self, design: Design, mean: Array) -> Gram | None:
        return design.stored_gram(self.diagonal, mean)

    def squared_distance(self, residual: Array, change: Array) -> Array:
        apart = residual + self.diagonal * change
        return xp.sum(xp.where(apart == 0, 0, apart * (apart / self.diagonal)))


class Loss(Pytree, abc.ABC):
    """``y``, ``weights`` and ``offset`` have one row for each row of X."""

    family: Any
    y: Array
    weights: Array
    offset: Array | None

    @abc.abstractmethod
    def value(self, eta: Array) -> Array:
        """Half the weighted deviance."""

    @abc.abstractmethod
    def residual(self, eta: Array) -> Array:
        """The downhill gradient of ``value``."""

    @abc.abstractmethod
    def hessian(self, eta: Array) -> Hessian: ...

    @abc.abstractmethod
    def recession(self, direction: Array) -> tuple[Array, Array]:
        """The most and the least that a term gains along a direction, for each unit moved.

        If the least is not negative and the most is positive, the loss falls for ever.
        """

    def null_intercept(self) -> Any:
        return 0.0

    def about_the_null(self, fit_intercept: Any) -> "Loss":
        """For a loss whose null model is more than one number: with that model at eta = 0."""
        return self

    def per_entry(self, by_row: Array) -> Array:
        """A value for each row, repeated for each of its entries in eta."""
        return by_row

    def held_out(self, eta: Array, mask: Array) -> Array:
        """The part of ``value`` that is due to the rows in ``mask``."""
        return self.reweighted(xp.where(mask, self.weights, 0)).value(eta)

    def reweighted(self, weights: Array) -> "Loss":
        return self.family.bind(self.y, weights, self.offset)

    def padded(self, rows: int) -> "Loss":
        """The same loss in NumPy, with rows of no weight added."""
        y, weights, offset = (
            None if x is None else pad_to(x, rows, *x.shape[1:])
            for x in (self.y, self.weights, self.offset)
        )
        return self.family.bind(y, weights, offset)

    def with_offset(self, eta: Array) -> Array:
        return eta if self.offset is None else eta + self.offset


class RowLoss(Loss):
    """The sum of a family's losses over independent rows."""

    def value(self, eta: Array) -> Array:
        return self.family.loss(self.y, self.with_offset(eta)) @ self.weights

    def residual(self, eta: Array) -> Array:
        return self.weights * self.family.residual(self.y, self.with_offset(eta))

    def hessian(self, eta: Array) -> Hessian:
        return Diagonal(self.weights * self.family.curvature(self.y, self.with_offset(eta)))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        gain = xp.where(self.weights > 0, self.family.recession(self.y, direction), 0)
        return xp.max(gain), xp.min(gain)

    def null_intercept(self) -> Any:
        return self.family.null_intercept(self.y, self.weights, self.offset)
