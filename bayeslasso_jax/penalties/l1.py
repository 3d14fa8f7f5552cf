"""The lasso's penalty."""

from typing import Any

from jax import Array

from bayeslasso_jax.numerics.arrays import uses_numpy, xp
from bayeslasso_jax.penalties.base import BuiltIn, Penalty


class L1(BuiltIn):
    """lam Σⱼ wⱼ|βⱼ|, the default.

    Args:
        positive: keep every coefficient at or above zero.

    Example:
        >>> L1().prox(np.array([3.0, 0.5]), np.ones(2), np.ones(2)).tolist()
        [2.0, 0.0]
    """

    positive: Any = False

    def value(self, coef: Array, thresholds: Array) -> Array:
        return xp.sum(thresholds * abs(coef), -1)

    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        cut = steps * thresholds
        return xp.where(self.dual_norm(point) >= cut, point - xp.sign(point) * cut, 0)

    def dual_norm(self, gradient: Array) -> Array:
        if uses_numpy() and not self.positive:
            return abs(gradient)
        return xp.where(self.positive, gradient, abs(gradient))

    def duality_gap(
        self, coef: Array, gradient: Array, thresholds: Array, slack: Array
    ) -> tuple[Array, Array]:
        """Summed column by column, so that no error cancels another."""
        shrink = 1 / xp.maximum(xp.max(self.dual_norm(gradient) / (thresholds + slack), -1), 1)
        return shrink, xp.sum(abs(thresholds * abs(coef) - shrink[..., None] * gradient * coef), -1)

    def project(self, coef: Array) -> Array:
        if type(self) is not L1:
            return super().project(coef)
        return xp.where(self.positive & (coef < 0), 0, coef)

    def columns(self, members: Any) -> BuiltIn:
        return self

    def in_units(self, units: Array) -> Penalty:
        """The thresholds carry the units, unless a subclass has added something that does not."""
        return self if type(self) is L1 else super().in_units(units)
