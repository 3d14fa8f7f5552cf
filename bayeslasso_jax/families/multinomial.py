"""One of several classes. eta holds all the rows of class 0, then those of class 1, and so on."""

import dataclasses
from typing import Any

import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families.base import Family
from bayeslasso_jax.families.losses import Hessian, Loss
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.arrays import stop_gradient, xp
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.numerics.tracing import is_traced


class Multinomial(Family):
    """y is a label from 0 to k − 1, with log-probabilities eta up to a constant for each row.

    ``family="multinomial"`` means this. It has a mode, but no posterior.

    Args:
        num_classes: k. By default it is read from y, which then cannot be traced.

    Example:
        >>> Multinomial().mean(np.zeros(4)).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    num_classes: int | None = static(default=None)  # type: ignore[misc]

    outcomes = 'a label 0, 1, 2, ... for family="multinomial"'
    degenerate_outcomes = "no rows of one of the classes"
    has_one_eta_per_row = False
    is_relative = True
    step_bound = 0.5

    def read(self, y: Any, n: int, index: Any, name: str) -> tuple[Any, Family]:
        if self.num_classes is not None:
            checks.require_count("num_classes", self.num_classes, 2)
            return super().read(y, n, index, name)
        if is_traced(y):
            raise ValueError(
                "The number of classes sets the shape of the result, so with a traced y pass "
                "family=families.Multinomial(num_classes)"
            )
        y, _ = super().read(y, n, index, name)
        labels = np.unique(np.asarray(y)).astype(int)
        if len(labels) < 2:
            raise ValueError(f"{name} holds only one class, so there is nothing to fit")
        if labels[-1] >= len(labels):
            raise ValueError(
                f"{name} must hold every label from 0 to its largest, {labels[-1]}, but no row has "
                f"{np.argmax(labels != np.arange(len(labels)))}. To number the classes, use "
                f"np.unique({name}, return_inverse=True)."
            )
        return y, Multinomial(len(labels))

    def bind(self, y: Any, weights: Any, offset: Any) -> Loss:
        return _SoftmaxLoss(self, y, weights, offset, xp.zeros(self.num_classes, weights.dtype))

    def loss(self, y: Array, eta: Array) -> Array:
        """Here and in ``mean`` the classes lie along the last axis."""
        chosen = y[..., None] == xp.arange(eta.shape[-1])
        return _cross_entropy(xp.swapaxes(chosen, -1, -2), xp.swapaxes(eta, -1, -2))

    def mean(self, eta: Array) -> Array:
        return _softmax(eta, -1)

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.CategoricalLogits(eta, validate_args=False)

    def admits(self, y: Any) -> Any:
        return (y >= 0) & (y < (self.num_classes or np.inf)) & (y == (1.0 * y).round())

    def stratify(self, y: Any) -> Any:
        return y

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return (((y == np.arange(self.num_classes or 0)[:, None]) * weights).sum(1) == 0).any()


def _softmax(eta: Array, axis: int) -> Array:
    odds = xp.exp(eta - stop_gradient(xp.max(eta, axis, keepdims=True)))
    return odds / xp.sum(odds, axis, keepdims=True)


def _cross_entropy(chosen: Array, eta: Array) -> Array:
    """Of each row, for arrays of shape (..., classes, rows). A small one keeps its digits."""
    margin = eta - xp.sum(xp.where(chosen, eta, 0), -2, keepdims=True)
    top = stop_gradient(xp.max(margin, -2))
    others = xp.sum(xp.where(chosen, 0, xp.exp(margin - top[..., None, :])), -2)
    return top + xp.log1p(xp.expm1(-top) + others)


def _of_the_others(chances: Array) -> Array:
    """1 − chances, which would round to zero on a row that is well classified."""
    likely = chances > 0.5
    return xp.where(likely, xp.sum(xp.where(likely, 0, chances), -2, keepdims=True), 1 - chances)


class _SoftmaxLoss(Loss):
    base: Array
    """Each class's eta in the null model."""

    def _chosen(self) -> Array:
        return self.y == xp.arange(len(self.base))[:, None]

    def _by_class(self, eta: Array) -> Array:
        eta = eta.reshape(*eta.shape[:-1], len(self.base), -1) + self.base[:, None]
        return eta if self.offset is None else eta + self.offset.T

    def value(self, eta: Array) -> Array:
        return _cross_entropy(self._chosen(), self._by_class(eta)) @ self.weights

    def residual(self, eta: Array) -> Array:
        chosen, chances = self._chosen(), _softmax(self._by_class(eta), -2)
        missed = xp.sum(xp.where(chosen, 0, chances), -2, keepdims=True)
        return (self.weights * xp.where(chosen, missed, -chances)).reshape(eta.shape)

    def hessian(self, eta: Array) -> Hessian:
        chances = _softmax(self._by_class(eta), -2)
        diagonal = self.weights * chances * _of_the_others(chances)
        return _SoftmaxHessian(diagonal.ravel(), chances, self.weights)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        direction = direction.reshape(len(self.base), -1)
        own = xp.sum(xp.where(self._chosen(), direction, 0), 0)
        gain = xp.where(self.weights > 0, own - direction, 0)
        return xp.max(gain), xp.min(gain)

    def about_the_null(self, fit_intercept: Any) -> Loss:
        """With an offset this is only near the null model, and the intercepts do the rest."""
        base = xp.log(self._chosen() @ self.weights)
        if self.offset is not None:
            base -= self.weights @ self.offset / xp.sum(self.weights)
        return dataclasses.replace(self, base=xp.where(fit_intercept, base - xp.mean(base), 0))

    def per_entry(self, by_row: Array) -> Array:
        return xp.tile(by_row, len(self.base))

    def padded(self, rows: int) -> Loss:
        padded: Any = super().padded(rows)
        return dataclasses.replace(padded, base=self.base)


class _SoftmaxHessian(Hessian):
    """For each row, its weight times diag(π) − ππᵀ."""

    chances: Array
    weights: Array

    def times(self, change: Array) -> Array:
        change = change.reshape(self.chances.shape)
        return (self.weights * self.chances * (change - xp.sum(self.chances * change, 0))).ravel()

    def root(self, columns: Array) -> Array:
        blocks, chances = columns.reshape(*self.chances.shape, -1), self.chances[..., None]
        centred = blocks - xp.sum(chances * blocks, 0)
        return (xp.sqrt(self.weights[:, None] * chances) * centred).reshape(columns.shape)

    def gram(self, design: Design, mean: Array) -> Array:
        """Each column acts on one class, so two products over the n rows are enough."""
        part = design.explicit()  # type: ignore[attr-defined]
        own = self.diagonal.reshape(self.chances.shape).T @ part.classes
        within = part.matrix.T @ (own * part.matrix)
        shared = xp.sqrt(self.weights)[:, None] * (self.chances.T @ part.classes) * part.matrix
        return xp.where(part.classes.T @ part.classes > 0, within, -linalg.gram(shared))

    def squared_distance(self, residual: Array, change: Array) -> Array:
        apart, expected = residual + self.times(change), (self.weights * self.chances).ravel()
        return xp.sum(xp.where(apart == 0, 0, apart * (apart / expected)))
