"""What a fit returns, and how it predicts."""

import os
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.designs import Design, as_design
from bayeslasso_jax.designs.dense import Dense
from bayeslasso_jax.frames import Encoding
from bayeslasso_jax.inputs import blurring, labels
from bayeslasso_jax.inputs.data import as_matrix, as_offset, narrow, require_offset_if
from bayeslasso_jax.mode.survival import Baseline
from bayeslasso_jax.numerics import compensated, precision
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.numerics.tracing import is_traced


class Remainder(NamedTuple):
    """What rounding to float32 has left out of a fit. Beside a large offset, it matters."""

    coef: Any
    intercept: Any


class Details(NamedTuple):
    names: labels.Names | None = None
    has_offset: bool = False
    family: str = "gaussian"
    penalty: str = "L1"
    encoding: Encoding | None = None


_EXTRAS = ("remainder", "baseline", "lam", "column_sd")
"""The arrays that a fit holds beside the fields of its tuple."""


class _Linear:
    """A tuple of arrays that also knows its columns' names, and how to predict without loss.

    Every published fit in float32 has a remainder, so that direct and traced ones are pytrees of
    one structure.
    """

    details: Details = Details()
    remainder: Remainder | None = None
    baseline: Baseline | None = None
    lam: Any = None
    column_sd: Any = None
    gap: Any
    coef: Any
    intercept: Any
    _fields: Any

    def __init_subclass__(cls) -> None:
        def flatten(fit: Any) -> tuple[list, Any]:
            names = (*cls._fields, *_EXTRAS)
            return [(jax.tree_util.GetAttrKey(k), getattr(fit, k)) for k in names], fit.details

        def unflatten(details: Details, parts: Any) -> Any:
            fields, extras = parts[: len(cls._fields)], parts[len(cls._fields) :]
            return cls(*fields).with_extras(
                details=details, **dict(zip(_EXTRAS, extras, strict=True))
            )

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    @property
    def names(self) -> labels.Names | None:
        """The name of each coefficient, if X was a frame."""
        return self.details.names

    @property
    def encoding(self) -> Encoding | None:
        """How the frame became a design, if it had categories or its gaps were to be filled."""
        return self.details.encoding

    def with_extras(self, **extras: Any) -> Self:
        fit = type(self)(*(getattr(self, name) for name in self._fields))
        vars(fit).update(vars(self) | extras)
        return fit

    def _replace(self, **changes: Any) -> Any:
        fields, remainder = {name: getattr(self, name) for name in self._fields}, self.remainder
        if remainder is not None:
            stale = changes.keys() & set(remainder._fields)
            remainder = remainder._replace(**{k: np.zeros(np.shape(changes[k])) for k in stale})
        return type(self)(**(fields | changes)).with_extras(**vars(self) | {"remainder": remainder})

    def rounded(self) -> Self:
        fit = type(self)(*precision.rounded([getattr(self, name) for name in self._fields]))
        coef = np.asarray(self.coef) - np.asarray(fit.coef)
        intercept = np.asarray(self.intercept) - np.asarray(fit.intercept)
        extras = precision.on_host({name: getattr(self, name) for name in _EXTRAS})
        extras["remainder"] = Remainder(coef, intercept)
        return fit.with_extras(details=self.details, **extras)

    def unrounded(self) -> Remainder:
        """The coefficients and the intercept in float64, with every digit that was computed."""
        pairs = zip((self.coef, self.intercept), self.remainder or (0, 0), strict=True)
        return Remainder(*(np.asarray(own, float) + np.asarray(lost) for own, lost in pairs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NetCDF file for ``load``. It holds no training rows.

        Args:
            path: where. A model that was saved there is replaced, and any other file is left alone.
        """
        # Imported late, because it makes this class.
        from bayeslasso_jax.mode import saving

        saving.save(self, path)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The linear predictor c + Xβ + offset: a mean, a log-odds, a log rate or a log risk.

        Args:
            X: new rows. A frame's columns are matched by name.
            offset: theirs. A fit that was made with one needs it.

        Returns:
            One value per row, or per row and class, and for a path one such array per λ. Unless the
            fit or X is traced, the sum is taken in float64, and is returned as NumPy if JAX would
            round it.
        """
        require_offset_if(self.details.has_offset, offset)
        eta, width = self._without_offset(X), None
        if np.ndim(self.intercept) > np.ndim(self.gap):
            eta, width = eta.swapaxes(-1, -2), eta.shape[-2]
        offset = as_offset(offset, np.shape(X)[0], labels.row_index(X), width)
        if offset is not None:
            eta = eta + (offset if is_traced(offset) else np.asarray(offset))
        return eta if float_dtype() == np.float32 or is_traced(eta) else jax.device_put(eta)

    def survival(self, X: Any, times: Any, strata: Any = None, offset: Any = None) -> np.ndarray:
        """For Cox's model, each row's probability of having no event up to each time.

        Args:
            X, offset: as for ``predict``.
            times: where to read the curves. They stay level after the last time that was fitted.
            strata: the rows' labels, if the fit had strata.

        Returns:
            An array of shape (rows, times), and for a path one such array per λ.
        """
        if self.baseline is None:
            raise ValueError('Only a fit with family="cox" has survival curves')
        eta = self.predict(X, offset)
        if is_traced(eta):
            raise ValueError("survival runs on the host; call it outside jit and vmap")
        strata = labels.match_rows("strata", strata, labels.row_index(X))
        return self.baseline.survival(np.asarray(eta), times, strata)

    def _without_offset(self, X: Any) -> Any:
        X = (
            self.encoding.transform(X)
            if self.encoding
            else labels.select_columns("X", X, self.names)
        )
        X = as_matrix(X, "X", self.coef.shape[-1])
        blurred = blurring.in_prediction("X", X, self.coef, self.names)
        own, lost = Remainder(self.coef, self.intercept), self.remainder or Remainder(0, 0)
        if not is_traced((self, X)):
            coef, intercept = self.unrounded()
            with in_numpy():
                rows = X if isinstance(X, Design) else Dense(np.asarray(X, float))
                return rows.times(coef) + intercept[..., None]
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
    return jnp.where(blurred, jnp.nan, as_design(rows).times(coef) + intercept[..., None])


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
        coef, intercept: in the units of X and y. The zeros are exact. With k classes or
            outcomes their shapes are (k, p) and (k,).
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
        baseline = self.baseline and self.baseline._replace(
            log_hazard=take(self.baseline.log_hazard)
        )
        return Solution(*map(take, self[1:])).with_extras(
            details=self.details, remainder=remainder, baseline=baseline, lam=take(self.lams)
        )


Fit = TypeVar("Fit", Solution, Path)
