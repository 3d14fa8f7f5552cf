"""What a penalty must say about itself."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.precision import in_working_precision
from bayeslasso_jax.numerics.pytrees import Pytree
from bayeslasso_jax.numerics.tracing import is_traced


class Penalty(Pytree, abc.ABC):
    """A convex penalty that is least at zero, where it is zero. It may include constraints.

    A subclass gives ``value``, ``prox`` and ``dual_norm`` in JAX, for one vector of coefficients.
    ``thresholds`` is lam times the penalty weights, one per column. The prox's Jacobian, and with
    it the set of active coefficients, comes from differentiating ``prox``. Annotated attributes are
    parameters: they are set by the constructor, traced, and can be differentiated.
    """

    ties_outcomes: ClassVar[bool] = False
    """Whether y has a column for each of several outcomes."""

    @abc.abstractmethod
    def value(self, coef: Array, thresholds: Array) -> Array:
        """The penalty, a single number. ``coef`` meets the constraints, so leave those out."""

    @abc.abstractmethod
    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        """The coef that minimises value + Σ (coefⱼ − pointⱼ)²/(2 stepsⱼ) within the constraints."""

    @abc.abstractmethod
    def dual_norm(self, gradient: Array) -> Array:
        """For each column, the least threshold that holds it at zero against this gradient.

        The gradient points downhill.
        """

    def weighted_dual_norm(self, gradient: Array, weights: Array) -> Array:
        """The same, where the thresholds keep the proportions of the penalty weights."""
        return self.dual_norm(gradient)

    def conjugate(self, gradient: Array, thresholds: Array) -> Array:
        """The greatest gradient · coef − value within the constraints; it may be infinite.

        A norm can leave this as it is. A penalty with bounds or curvature must give it.
        """
        return jnp.asarray(jnp.inf)

    def allowed_steps(self, steps: Array) -> Array:
        """Steps no longer than these that ``prox`` can take, such as the least of each group."""
        return steps

    def project(self, coef: Array) -> Array:
        """The nearest point within the constraints."""
        steps = xp.full_like(coef, xp.finfo(coef.dtype).tiny)
        nearest = self.prox(coef, xp.zeros_like(coef), steps)
        # With no threshold, the usual prox of a norm is 0/0 at zero.
        return xp.where(xp.isnan(nearest), coef, nearest)

    def duality_gap(
        self, coef: Array, gradient: Array, thresholds: Array, slack: Array
    ) -> tuple[Array, Array]:
        """The factor that makes the gradient feasible, and the penalty's share of the gap there.

        Feasibility is judged with the thresholds raised by ``slack``.
        """
        loose = xp.maximum(thresholds + slack, 0)
        conjugate, size = self.conjugate(gradient, loose), self.dual_norm(gradient)
        feasible = xp.isfinite(conjugate)
        # Once it is shrunk into the dual ball, a gradient has a conjugate of zero.
        shrink = xp.where(feasible, 1, xp.min(xp.where(size > loose, loose / size, 1)))
        total = self.value(coef, thresholds) + xp.where(feasible, conjugate, 0)
        return shrink, abs(total - shrink * gradient @ coef)

    def within_bounds(self, coef: Array, norms: Array) -> Array:
        """``coef`` is a solution over its columns' ``norms``. Undo any overshoot from rounding."""
        return coef

    def read(self, names: labels.Names | None, p: int) -> "Penalty":
        """The penalty that is solved for these columns, checked and in the working precision."""

        def read(part: Any) -> Any:
            """A list or a Series of parameters becomes an array, in the order of the columns."""
            if not isinstance(part, list) and labels.entry_names(part) is None:
                return part
            name = "the penalty's parameters"
            return checks.as_numeric(name, labels.match_entries(name, part, names))

        penalty = jax.tree.map(read, self, is_leaf=lambda part: isinstance(part, list))
        penalty = in_working_precision(penalty)
        moved = penalty.project(jnp.zeros(p))
        if not is_traced(moved) and np.asarray(moved).any():
            raise ValueError(
                f"The constraints of {type(self).__name__} must allow coefficients of 0"
            )
        return penalty

    def without_loops(self) -> "Penalty":
        """The same, with a ``prox`` that does a fixed amount of work."""
        return self

    def column_weights(self, penalty_weights: Any) -> Any:
        """The caller's weights, times any of the penalty's own."""
        return penalty_weights

    def in_units(self, units: Array) -> "Penalty":
        """The penalty of ``units * coef``, for thresholds that are multiplied by ``units`` too.

        The result also takes stacks of vectors.
        """
        return _Rescaled(self, units)


class Curvature(NamedTuple):
    """The Hessian of a sum of norms: D^½ (I − Σ_g u_g u_gᵀ) D^½, each u_g being of length 1."""

    diagonal: np.ndarray
    direction: np.ndarray
    group: np.ndarray

    def times(self, vector: np.ndarray) -> np.ndarray:
        radial = np.sqrt(self.diagonal) * self.direction
        return (
            self.diagonal * vector - radial * np.bincount(self.group, radial * vector)[self.group]
        )


class BuiltIn(Penalty, abc.ABC):
    """One of ours. It is written for ``xp`` and for stacks, and can be solved on some columns."""

    @abc.abstractmethod
    def columns(self, members: Any) -> "BuiltIn":
        """The penalty with every other coefficient held at zero."""

    def with_companions(self, members: Any) -> Any:
        """These columns, and all that enter together with them."""
        return members

    def curvature(self, coef: Any, thresholds: Any) -> Curvature | None:
        """In NumPy, where no coefficient is zero. None stands for a Hessian of zero."""
        return None

    def by_class(self, k: int) -> "BuiltIn":
        """For the columns of ``designs.ByClass``."""
        return self


class _Rescaled(Penalty):
    penalty: Penalty
    units: Array

    def _own(self, thresholds: Array) -> Array:
        """Kept finite, so that they may be multiplied by a step or by a zero coefficient."""
        return jnp.minimum(thresholds / self.units, jnp.finfo(self.units.dtype).max ** 0.7)

    def value(self, coef: Array, thresholds: Array) -> Array:
        value = _stacked(self.penalty.value, "(p),(p)->()")
        return value(coef * self.units, self._own(thresholds))

    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        prox = _stacked(self.penalty.prox, "(p),(p),(p)->(p)")
        return prox(point * self.units, self._own(thresholds), steps * self.units**2) / self.units

    def dual_norm(self, gradient: Array) -> Array:
        return _stacked(self.penalty.dual_norm, "(p)->(p)")(gradient / self.units) * self.units

    def conjugate(self, gradient: Array, thresholds: Array) -> Array:
        conjugate = _stacked(self.penalty.conjugate, "(p),(p)->()")
        return conjugate(gradient / self.units, self._own(thresholds))

    def project(self, coef: Array) -> Array:
        return _stacked(self.penalty.project, "(p)->(p)")(coef * self.units) / self.units

    def within_bounds(self, coef: Array, norms: Array) -> Array:
        # Only a penalty on the columns as given has bounds that a caller can compare with.
        as_given = jnp.abs(self.units * norms - 1) < 4 * jnp.finfo(coef.dtype).eps
        scaled = coef * jnp.where(as_given, 1, self.units * norms)
        projected = _stacked(self.penalty.project, "(p)->(p)")(scaled)
        return coef + jax.lax.stop_gradient(jnp.where(as_given, projected - coef, 0))

    def allowed_steps(self, steps: Array) -> Array:
        return self.penalty.allowed_steps(steps * self.units**2) / self.units**2

    def duality_gap(
        self, coef: Array, gradient: Array, thresholds: Array, slack: Array
    ) -> tuple[Array, Array]:
        gap = _stacked(super().duality_gap, "(p),(p),(p),(p)->(),()")
        return gap(coef, gradient, thresholds, jnp.broadcast_to(slack, coef.shape))


def _stacked(fn: Callable, signature: str) -> Callable:
    return jnp.vectorize(fn, signature=signature)
