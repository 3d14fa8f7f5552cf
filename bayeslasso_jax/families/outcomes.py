"""Several outcomes of one family. eta holds all the rows of the first, then the next, and so on."""

import dataclasses
import operator
from typing import Any

import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from bayeslasso_jax.families.base import Family
from bayeslasso_jax.families.losses import Hessian, Loss
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics.arrays import for_each, xp
from bayeslasso_jax.numerics.pytrees import static


def _as_for_each(name: str) -> Any:
    return property(operator.attrgetter(f"each.{name}"))


class Outcomes(Family):
    """y has a column for each outcome, and the loss is the sum over them."""

    each: Family = dataclasses.field(kw_only=True)
    num_classes: int | None = static(default=None)  # type: ignore[misc]

    has_one_eta_per_row = False
    outcomes = _as_for_each("outcomes")
    is_location = _as_for_each("is_location")
    is_least_squares = _as_for_each("is_least_squares")
    step_bound = _as_for_each("step_bound")

    def read(self, y: Any, n: int, index: Any, name: str) -> tuple[Any, Family]:
        y = checks.as_numeric(name, y)
        if y.ndim != 2 or not y.size or y.shape != (n, self.num_classes or y.shape[1]):
            raise ValueError(
                f"With MultiTask, {name} must have shape ({n}, {self.num_classes or 'k'}), a "
                f"column for each outcome, but has {y.shape}"
            )
        checks.require(name, y, self.admits, self.outcomes)
        return y, Outcomes(num_classes=y.shape[1], each=self.each.read(y[:, 0], n, index, name)[1])

    def bind(self, y: Any, weights: Any, offset: Any) -> Loss:
        return _SummedLoss(self, y, weights, offset, xp.zeros(self.num_classes, weights.dtype))

    def loss(self, y: Array, eta: Array) -> Array:
        return xp.sum(self.each.loss(y, eta), -1)

    def mean(self, eta: Array) -> Array:
        return self.each.mean(eta)

    def distribution(self, eta: Array, sigma: Any) -> Distribution:
        return self.each.distribution(eta, sigma).to_event(1)

    def fixed_numbers(self) -> list[Any]:
        return self.each.fixed_numbers()

    def admits(self, y: Any) -> Any:
        return self.each.admits(y)

    def stratify(self, y: Any) -> Any:
        return self.each.stratify(y[:, 0])

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        if self.is_least_squares:
            return np.False_
        return sum(self.each.is_degenerate(column, weights) for column in y.T) > 0

    def describe_degenerate(self, y: Any, weights: Any) -> str:
        first = np.argmax([self.each.is_degenerate(column, weights) for column in y.T])
        return f"{self.each.degenerate_outcomes} in its column {first}"

    def duality_gap(self, loss: Array, shrink: Array) -> Array:
        return self.each.duality_gap(loss, shrink)


class _SummedLoss(Loss):
    base: Array
    """Each outcome's eta in the null model."""

    def _offsets(self) -> Array:
        offsets = xp.broadcast_to(self.base[:, None], self.y.T.shape)
        return offsets if self.offset is None else offsets + self.offset.T

    def _stacked(self) -> Loss:
        weights = self.per_entry(self.weights)
        return self.family.each.bind(self.y.T.ravel(), weights, self._offsets().ravel())

    def value(self, eta: Array) -> Array:
        return self._stacked().value(eta)

    def residual(self, eta: Array) -> Array:
        return self._stacked().residual(eta)

    def hessian(self, eta: Array) -> Hessian:
        return self._stacked().hessian(eta)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return self._stacked().recession(direction)

    def about_the_null(self, fit_intercept: Any) -> Loss:
        if self.family.is_least_squares:
            return self

        def intercept(y: Array, offset: Array) -> Array:
            return self.family.each.null_intercept(y, self.weights, offset)

        base = for_each(intercept, self.y.T, self._offsets())
        return dataclasses.replace(self, base=xp.where(fit_intercept, base, 0))

    def per_entry(self, by_row: Array) -> Array:
        return xp.tile(by_row, len(self.base))
