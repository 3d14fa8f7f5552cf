"""Several classes, as one lasso with the columns of X and a constant for each class."""

from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from bayeslasso_jax.designs.by_class import ByClass
from bayeslasso_jax.numerics.arrays import xp

if TYPE_CHECKING:
    from bayeslasso_jax.mode.problem import Problem, Units


class ClassUnits(NamedTuple):
    """The ``Units`` of such a problem."""

    x_mean: Array
    x_norm: Array
    y_mean: Array
    base: Array
    """The intercepts of the null model."""

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return len(self.base), len(self.x_norm) // len(self.base) - 1

    def scale(self, coef: Any) -> Array:
        library = coef.__array_namespace__()
        return library.pad(coef, ((0, 0), (0, 1))).ravel() * self.x_norm

    def restore(self, parameters: Any, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Adding one number to a column's coefficient in every class changes no probability.

        Where it leaves the penalty the same too, the choice is glmnet's: a mean of zero if the
        column is free, and a median of zero if it is not.
        """
        problem, lams, l2 = parameters
        k, p = self.coef_shape
        whole = (coef / self.x_norm).reshape(len(coef), k, p + 1)
        coef, free = whole[..., :p], problem.thresholds(lams)[:, None, :p] == 0
        # With an odd number of classes, the median at the optimum is zero already.
        middle = 0 if k % 2 else xp.median(coef, 1, keepdims=True)
        shift = xp.where(free, xp.mean(coef, 1, keepdims=True), middle)
        coef = coef - xp.where(l2[..., None, None] == 0, shift, 0)
        intercept = self.base + whole[..., p] - coef @ self.x_mean[:p]
        return coef, intercept - xp.mean(intercept, 1, keepdims=True)


def widen(problem: "Problem", units: "Units", fit_intercept: Any) -> tuple["Problem", Any]:
    """The last class has no constant, since the others' can do all that it would."""
    base = problem.loss.base  # type: ignore[attr-defined]
    k, norm = len(base), xp.sqrt(problem.mass)
    has_constant = fit_intercept & (xp.arange(k) < k - 1)

    def by_class(values: Array, for_constant: Any) -> Array:
        constants = xp.broadcast_to(for_constant, (k,)).astype(values.dtype)
        return xp.concatenate([xp.tile(values, (k, 1)), constants[:, None]], 1).ravel()

    problem = problem._replace(
        design=ByClass(problem.design, has_constant / norm),
        penalty_weights=by_class(problem.penalty_weights, 0),
        ridge=by_class(problem.ridge, 0),
        usable=by_class(problem.usable, has_constant),
    )
    return problem, ClassUnits(
        by_class(units.x_mean, 0), by_class(units.x_norm, norm), units.y_mean, base
    )
