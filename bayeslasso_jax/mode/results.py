"""What a fit returns, and how it predicts."""

from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import blurring, labels
from bayeslasso_jax.inputs.data import as_matrix, narrow
from bayeslasso_jax.numerics import compensated, precision
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.numerics.tracing import is_traced


class Remainder(NamedTuple):
    """What rounding to float32 has left out of a fit. Beside a large offset, it matters."""

    coef: Any
    intercept: Any


class _Linear:
    """A tuple of arrays that also knows its columns' names, and how to predict without loss.

    Every published fit in float32 has a remainder, so that direct and traced ones are pytrees of
    one structure.
    """

    names: labels.Names | None = None
    remainder: Remainder | None = None
    coef: Any
    intercept: Any
    _fields: Any

    def __init_subclass__(cls) -> None:
        def flatten(fit: Any) -> tuple[list, Any]:
            keys = map(jax.tree_util.GetAttrKey, (*cls._fields, "remainder"))
            return list(zip(keys, (*fit, fit.remainder), strict=True)), fit.names

        def unflatten(names: Any, parts: Any) -> Any:
            return cls(*parts[:-1]).with_details(names, parts[-1])

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def with_details(self, names: labels.Names | None, remainder: Remainder | None) -> Self:
        fit = type(self)(*(getattr(self, name) for name in self._fields))
        fit.names, fit.remainder = names, remainder
        return fit

    def _replace(self, **changes: Any) -> Any:
        fields, remainder = {name: getattr(self, name) for name in self._fields}, self.remainder
        if remainder is not None:
            stale = changes.keys() & set(remainder._fields)
            remainder = remainder._replace(**{k: np.zeros(np.shape(changes[k])) for k in stale})
        return type(self)(**(fields | changes)).with_details(self.names, remainder)

    def rounded(self) -> Self:
        fit = type(self)(*precision.rounded([getattr(self, name) for name in self._fields]))
        coef = np.asarray(self.coef) - np.asarray(fit.coef)
        intercept = np.asarray(self.intercept) - np.asarray(fit.intercept)
        return fit.with_details(self.names, Remainder(coef, intercept))

    def predict(self, X: Any) -> Any:
        """The linear predictor c + Xβ: the mean, or for a binomial outcome the log-odds.

        Args:
            X: new rows. A frame's columns are matched by name.

        Returns:
            One value per row, and for a path one such row per λ. Unless the fit or X is traced, the
            sum is taken in float64, and is returned as NumPy if JAX would round it.
        """
        X = as_matrix(labels.match_columns("X", X, self.names), "X", self.coef.shape[-1])
        blurred = blurring.in_prediction("X", X, self.coef, self.names)
        own, lost = Remainder(self.coef, self.intercept), self.remainder or Remainder(0, 0)
        if not is_traced((self, X)):
            coef, intercept = (
                np.asarray(a, float) + np.asarray(b) for a, b in zip(own, lost, strict=True)
            )
            eta = coef @ np.asarray(X, float).T + intercept[..., None]
            return eta if float_dtype() == np.float32 else jax.device_put(eta)
        rows, origin = narrow("X", X, may_shift=True)
        return _predict(rows, origin if origin.any() else None, own, lost, blurred)


@compiled()
def _predict(rows: Array, origin: Any, fit: Remainder, lost: Remainder, blurred: Array) -> Array:
    """``rows`` are measured from ``origin``, if there is one."""
    lost = jax.lax.stop_gradient(lost)
    coef, intercept = fit.coef + lost.coef, fit.intercept + lost.intercept
    if origin is not None:
        small = lost.intercept + jnp.broadcast_to(lost.coef, coef.shape) @ origin
        intercept, _ = compensated.dot(fit.coef, origin, fit.intercept, small)
    return jnp.where(blurred, jnp.nan, coef @ rows.T + intercept[..., None])


class _SolutionFields(NamedTuple):
    coef: Array
    intercept: Array
    gap: Array
    converged: Array
    status: Array


class _PathFields(NamedTuple):
    lams: Array
    coef: Array
    intercept: Array
    gap: Array
    converged: Array
    status: Array


class Solution(_Linear, _SolutionFields):
    """A minimiser and its certificate.

    Attributes:
        coef, intercept: in the units of X and y. The zeros are exact.
        gap: the duality gap, which bounds the objective's distance from its minimum.
        converged: whether the gap is within ``tol``.
        status: a ``Status``. Under a trace, anything but OK comes with NaN.
    """


class Path(_Linear, _PathFields):
    """Solutions along a path of penalties.

    Attributes:
        lams: the penalties.
        coef, intercept, gap, converged, status: those of ``Solution``, with one row per λ.
    """

    def at(self, index: Any) -> Solution:
        """The solution at one λ.

        Args:
            index: its place in ``lams``. A traced one that is out of range gives NaN.

        Returns:
            A ``Solution``.
        """
        count = len(self.lams)
        if is_traced(index):
            inside = (index >= -count) & (index < count)

            def take(rows: Any) -> Any:
                fill = {"f": jnp.nan, "b": False}.get(rows.dtype.kind, Status.INVALID_INPUT.value)
                return jnp.where(inside, jnp.asarray(rows)[index].T, fill).T
        else:
            index = np.arange(count)[index]

            def take(rows: Any) -> Any:
                # Indexing in JAX would compile for each shape of path.
                if is_traced(rows) or not isinstance(rows, jax.Array):
                    return rows[index]
                return jax.device_put(np.asarray(rows)[index])

        remainder = jax.tree.map(take, self.remainder)
        return Solution(*map(take, self[1:])).with_details(self.names, remainder)


Fit = TypeVar("Fit", Solution, Path)
