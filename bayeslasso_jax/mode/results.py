"""What a fit returns, and how it predicts."""

from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import checks, labels, precision
from bayeslasso_jax.data import as_matrix
from bayeslasso_jax.status import Status
from bayeslasso_jax.tracing import compiled, is_traced


class Predictor(NamedTuple):
    """level + (X − origin) coef: the linear predictor, with digits that float32 fields lack."""

    coef: Any
    level: Any
    origin: Any = None


class _Linear:
    """A tuple of arrays that also knows its columns' names, and how to predict without loss."""

    names: labels.Names | None = None
    predictor: Predictor | None = None
    coef: Any
    intercept: Any
    _fields: Any

    def __init_subclass__(cls) -> None:
        def flatten(fit: Any) -> tuple[list, Any]:
            keys = map(jax.tree_util.GetAttrKey, (*cls._fields, "predictor"))
            return list(zip(keys, (*fit, fit.predictor), strict=True)), fit.names

        def unflatten(names: Any, parts: Any) -> Any:
            return cls(*parts[:-1]).with_details(names, parts[-1])

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def with_details(self, names: labels.Names | None, predictor: Predictor | None) -> Self:
        fit = type(self)(*self)  # type: ignore[misc]
        fit.names, fit.predictor = names, predictor
        return fit

    def rounded(self) -> Self:
        exact = Predictor(*precision.on_host((self.coef, self.intercept)))
        fields = precision.rounded([getattr(self, name) for name in self._fields])
        return type(self)(*fields).with_details(self.names, exact)

    def predict(self, X: Any) -> Any:
        """The linear predictor c + Xβ: the mean, or for a binomial outcome the log-odds.

        A path gives one row per λ. A frame's columns are matched by name. Outside a trace the sum
        is taken in float64, and is returned as NumPy if JAX would round it.
        """
        X = as_matrix(labels.match_columns("X", X, self.names), "X", self.coef.shape[-1])
        coef, level, origin = self.predictor or Predictor(self.coef, self.intercept)
        if precision.is_direct((self, X)) and checks.float_dtype() == np.float32:
            X, coef, level = (np.asarray(part, np.float64) for part in (X, coef, level))
            rows = X if origin is None else X - np.asarray(origin)[..., None, :]
            return _linear_predictor(rows, coef, level)
        rows = X if origin is None else X - origin[..., None, :]
        return _compiled_predictor(checks.as_float("X", rows), coef, level)


def _linear_predictor(rows: Any, coef: Any, level: Any) -> Any:
    """``rows`` has leading axes if the members of a batch each have their own origin."""
    if rows.ndim > 2 and coef.ndim < rows.ndim:
        return (rows @ coef[..., None])[..., 0] + level[..., None]
    return coef @ rows.mT + level[..., None]


_compiled_predictor = compiled()(_linear_predictor)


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


class Solution(_SolutionFields, _Linear):
    """A minimiser, with the duality gap that bounds its objective's distance from the minimum.

    The fields are ``coef``, ``intercept``, ``gap``, ``converged`` and ``status``.
    """


class Path(_PathFields, _Linear):
    """``lams``, and the fields of ``Solution`` with one row per λ."""

    def at(self, index: Any) -> Solution:
        """The solution at ``lams[index]``. A traced index that is out of range gives NaN."""
        count, predictor = len(self.lams), self.predictor
        if is_traced(index):
            inside = (index >= -count) & (index < count)

            def take(rows: Any) -> Any:
                fill = {"f": jnp.nan, "b": False}.get(rows.dtype.kind, Status.INVALID_INPUT.value)
                return jnp.where(inside, jnp.asarray(rows)[index].T, fill).T
        else:
            index = np.arange(count)[index]

            def take(rows: Any) -> Any:
                return rows[index]

        if predictor is not None:
            predictor = predictor._replace(coef=take(predictor.coef), level=take(predictor.level))
        return Solution(*map(take, self[1:])).with_details(self.names, predictor)


Fit = TypeVar("Fit", Solution, Path)
