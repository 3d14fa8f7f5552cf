"""The group lasso and the multi-task lasso, as a caller writes them. Each is a ``GroupNorm``."""

import abc
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.groups import Groups
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.penalties.base import Penalty
from bayeslasso_jax.penalties.group_norm import GroupNorm


class _Grouped(Penalty, abc.ABC):
    @abc.abstractmethod
    def _on(self, values: Array) -> tuple[GroupNorm, Array]:
        """The norm of an array of this shape once it is flat, and the weight of each entry."""

    def value(self, coef: Array, thresholds: Array) -> Array:
        norm, weights = self._on(coef)
        return norm.value(coef.ravel(), _flat(thresholds, coef) * weights)

    def prox(self, point: Array, thresholds: Array, steps: Array) -> Array:
        norm, weights = self._on(point)
        flat = norm.prox(point.ravel(), _flat(thresholds, point) * weights, _flat(steps, point))
        return flat.reshape(point.shape)

    def dual_norm(self, gradient: Array) -> Array:
        norm, weights = self._on(gradient)
        return (norm.dual_norm(gradient.ravel()) / weights).reshape(gradient.shape)


def _flat(values: Array, like: Array) -> Array:
    return jnp.broadcast_to(values, like.shape).ravel()


class GroupLasso(_Grouped):
    """lam Σ_g ((1 − ρ) w_g ‖β_g‖₂ + ρ ‖β_g‖₁): the columns of a group enter and leave together.

    With ρ > 0 this is the sparse-group lasso, which has zeros within a group too. A penalty weight
    multiplies its coefficient inside both norms. With several classes, a group spans them all.

    Args:
        groups: a label for each column. A Series or a dict is matched to a frame's columns by name.
        weights: w, in the order of the sorted labels; a Series or a dict by label; or one number.
            By default the root of each group's size. 0 frees a group from its norm, and infinity
            leaves it out.
        l1_ratio: ρ, from 0 to 1.

    Example:
        >>> penalty = GroupLasso(["a", "b", "a"], weights=[1.0, 1.0])
        >>> penalty.prox(np.array([6.0, 2.0, 8.0]), 5.0, 1.0).round(4).tolist()
        [3.0, 0.0, 4.0]
    """

    groups: Any = static()
    weights: Any = None
    l1_ratio: Any = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", Groups.read(self.groups))

    def read(self, names: labels.Names | None, p: int) -> GroupNorm:
        groups = self.groups.for_columns(names, p)
        index = np.array(groups.index)
        given = np.sqrt(np.bincount(index)) if self.weights is None else self.weights
        name = "the groups' weights"
        given = [given] * len(groups.labels) if isinstance(given, int | float) else given
        weights = checks.as_float(name, groups.in_order(name, given), (len(groups.labels),))
        ratio = checks.as_float("l1_ratio", self.l1_ratio, ())
        checks.require_non_negative(name, weights)
        checks.require("l1_ratio", ratio, lambda r: (r >= 0) & (r <= 1), "between 0 and 1")
        library: Any = jnp if is_traced((weights, ratio)) else np
        weights, ratio = library.asarray(weights), library.asarray(ratio)
        finite = weights < np.inf
        total = ratio + (1 - ratio) * library.where(finite, weights, 1)
        share = ratio / library.where(total > 0, total, 1)
        # A negative weight is what marks traced input as invalid.
        valid = (weights >= 0) & (ratio >= 0) & (ratio <= 1)
        factors = library.where(valid, library.where(finite, total, np.inf), -1)
        return GroupNorm(index, share, factors[index])

    def _on(self, values: Array) -> tuple[GroupNorm, Array]:
        norm = self.read(None, len(values))
        return norm, jnp.minimum(norm.factors, jnp.finfo(float).max ** 0.5)


class MultiTask(_Grouped):
    """lam Σⱼ wⱼ ‖β_·ⱼ‖₂: a column is used for all of the outcomes, or for none.

    y has shape (n, k), the loss is summed over its columns, and ``coef`` has shape (k, p). With
    ``family="multinomial"``, y holds labels as usual and the classes take the outcomes' place.

    Example:
        >>> MultiTask().prox(np.array([[6.0, 1.0], [8.0, 1.0]]), 5.0, 1.0).round(4).tolist()
        [[3.0, 0.0], [4.0, 0.0]]
    """

    ties_outcomes = True

    def read(self, names: labels.Names | None, p: int) -> GroupNorm:
        ones = checks.as_float("weights", np.ones(p))
        return GroupNorm(np.arange(p), 0 * ones, ones)

    def _on(self, values: Array) -> tuple[GroupNorm, Array]:
        norm = self.read(None, values.shape[-1]).columns(np.arange(values.size) % values.shape[-1])
        return norm, norm.factors
