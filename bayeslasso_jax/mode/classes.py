"""Several classes or outcomes, as one lasso with the columns of X and a constant for each."""

from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from bayeslasso_jax.designs.by_class import ByClass
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.penalties import L1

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
        (k, p), is_relative = self.coef_shape, parameters[0].family.is_relative
        whole = (coef / self.x_norm).reshape(len(coef), k, p + 1)
        coef = _levelled(parameters, whole[..., :p]) if is_relative else whole[..., :p]
        intercept = self.base + self.y_mean + whole[..., p] - coef @ self.x_mean[:p]
        return coef, intercept - is_relative * xp.mean(intercept, 1, keepdims=True)


def _levelled(parameters: Any, coef: Array) -> Array:
    """Adding one number to a column's coefficient in every class changes no probability.

    Where it leaves the penalty the same too, the choice is glmnet's: a mean of zero if the column
    is free, and under L1 a median of zero if it is not.
    """
    (problem, lams, l2), (_, k, p) = parameters, coef.shape
    free = problem.thresholds(lams)[:, None, :p] == 0
    # With an odd number of classes, the median at the optimum is zero already.
    tied = k % 2 == 0 and isinstance(problem.penalty, L1)
    middle = xp.median(coef, 1, keepdims=True) if tied else 0
    shift = xp.where(free, xp.mean(coef, 1, keepdims=True), middle)
    return coef - xp.where(l2[..., None, None] == 0, shift, 0)


def widen(problem: "Problem", units: "Units", fit_intercept: Any) -> tuple["Problem", Any]:
    """Least squares has been centred, and needs no constants. Nor does the last of several classes,
    since the others' can do all that it would."""
    base, family = problem.loss.base, problem.family  # type: ignore[attr-defined]
    k, norm = len(base), xp.sqrt(problem.mass)
    has_constant = fit_intercept & (
        xp.arange(k) < (k - family.is_relative) * (not family.is_least_squares)
    )

    def by_class(values: Array, for_constant: Any) -> Array:
        constants = xp.broadcast_to(for_constant, (k,)).astype(values.dtype)
        return xp.concatenate([xp.tile(values, (k, 1)), constants[:, None]], 1).ravel()

    problem = problem._replace(
        design=ByClass(problem.design, has_constant / norm),
        penalty=problem.penalty.by_class(k),
        penalty_weights=by_class(problem.penalty_weights, 0),
        ridge=by_class(problem.ridge, 0),
        usable=by_class(problem.usable, has_constant),
    )
    return problem, ClassUnits(
        by_class(units.x_mean, 0), by_class(units.x_norm, norm), units.y_mean, base
    )
