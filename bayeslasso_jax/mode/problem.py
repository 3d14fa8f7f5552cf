"""From the caller's arguments to a problem on centred columns of unit norm, and back."""

import functools
import inspect
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.data import Data, as_data, centre, column_norms
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.status import input_status
from bayeslasso_jax.numerics.tracing import compiled, is_traced

P = ParamSpec("P")
R = TypeVar("R")


class Inputs(NamedTuple):
    """The caller's data and options as arrays. The flags are traced, so they never recompile."""

    data: Data
    family: Family
    l2: Array
    penalty_weights: Array
    sample_weight: Array
    fit_intercept: Array
    standardize: Array
    positive: Array
    tol: Array


class Problem(NamedTuple):
    """Minimise Σ weightsᵢ loss(yᵢ, c + Zᵢβ) + λ Σ l1ⱼ|βⱼ| + ½ l2 Σ ridgeⱼ βⱼ²."""

    Z: Array
    y: Array
    weights: Array
    l1: Array
    ridge: Array
    usable: Array
    """False for a column that is constant or left out; it is zero in Z."""
    family: Family
    fit_intercept: Array
    positive: Array
    null_intercept: Array
    null_objective: Array
    null_gradient: Array
    """Zᵀr at the null model. Throughout, a "gradient" points downhill."""
    tol: Array
    status: Array
    """OK, or what is wrong with the inputs."""
    gram: Array | None = None
    """The Hessian of a quadratic loss, if it is kept. It has no derivative of its own."""

    def form_gram(self) -> Array:
        if self.gram is not None:
            return self.gram
        return linalg.gram(jax.lax.stop_gradient(jnp.sqrt(self.weights)[:, None] * self.Z))

    def thresholds(self, lam: Array) -> Array:
        """λ l1ⱼ for each λ, kept finite so that it may be multiplied by a zero coefficient."""
        largest = jnp.finfo(self.Z.dtype).max
        return jnp.minimum(jnp.minimum(lam, largest)[..., None] * self.l1, largest)

    def residual(self, eta: Array) -> Array:
        """The downhill gradient of the weighted loss in eta."""
        return self.weights * self.family.residual(self.y, eta)

    def pull(self, gradient: Array) -> Array:
        """How hard the gradient pulls a zero coefficient in a direction that it may go."""
        return jnp.where(self.positive, gradient, jnp.abs(gradient))

    def rounding(self, coef: Array, intercept: Array) -> Array:
        """The size of the rounding error in one entry of the gradient at this point."""
        fitted = jnp.sum(jnp.abs(coef), -1) + jnp.abs(intercept) * jnp.sqrt(jnp.sum(self.weights))
        return jnp.finfo(coef.dtype).eps * (jnp.sqrt(2 * self.null_objective) + fitted)

    def damping(self, curvature: Array) -> Array:
        """The share of ``rounding`` that is left where the loss is nearly flat."""
        return jnp.minimum(jnp.sqrt(4 * jnp.sum(curvature) / jnp.sum(self.weights)), 1)

    def columns(self, members: Array) -> "Problem":
        """The problem with every other coefficient held at zero."""
        return self._replace(
            Z=self.Z[:, members],
            l1=self.l1[members],
            ridge=self.ridge[members],
            usable=self.usable[members],
            null_gradient=self.null_gradient[members],
            gram=None,
        )


class Units(NamedTuple):
    """What was taken out of the X and y of ``Data``."""

    x_mean: Array
    x_norm: Array
    y_mean: Array

    def restore(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        coef = coef / self.x_norm
        return coef, intercept + self.y_mean - coef @ self.x_mean


def default_tol() -> float:
    return 1e-10 if float_dtype() == np.float64 else 1e-5


def read_inputs(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    penalty_weights: Any = None,
    sample_weight: Any = None,
    fit_intercept: Any = True,
    standardize: Any = False,
    positive: Any = False,
    family: str = "gaussian",
    tol: Any = None,
) -> Inputs:
    """Check the arguments that ``lasso`` documents. X is searched for NaN only after a failure."""
    likelihood = get_family(family)
    sample_weight = labels.match_rows("sample_weight", sample_weight, labels.row_index(X, y))
    penalty_weights = labels.match_entries(
        "penalty_weights", penalty_weights, labels.column_names(X)
    )
    if penalty_weights is not None:
        penalty_weights = checks.as_numeric("penalty_weights", penalty_weights)
    data = as_data(X, y, likelihood, fit_intercept, penalty_weights)
    n, p = data.X.shape
    inputs = Inputs(
        data,
        likelihood,
        checks.as_float("l2", l2),
        _weights("penalty_weights", penalty_weights, p),
        _weights("sample_weight", sample_weight, n),
        *(checks.as_numeric("flag", flag) != 0 for flag in (fit_intercept, standardize, positive)),
        checks.as_float("tol", default_tol() if tol is None else tol, ()),  # type: ignore[call-arg]
    )
    checks.require_non_negative("l2", inputs.l2)
    checks.require_finite("l2", inputs.l2)
    checks.require("l2", inputs.l2, lambda v: (v > 0) | ~v.any(), "all zero or all positive")
    checks.require_finite("sample_weight", inputs.sample_weight)
    checks.require_positive("tol", inputs.tol)
    if not is_traced(inputs.sample_weight):
        weights = np.asarray(inputs.sample_weight)
        if not weights.any():
            raise ValueError("sample_weight is zero for every row")
        if not is_traced(data.y) and likelihood.is_degenerate(np.asarray(data.y), weights):
            raise ValueError("y holds only one class; both 0 and 1 are needed")
    return inputs


def takes_options(fn: Callable[P, R]) -> Callable[P, R]:
    """Show the keywords of ``read_inputs`` in place of ``**options``, and refuse any others."""
    signature = inspect.signature(fn)
    parameters = {k: v for k, v in signature.parameters.items() if v.kind != v.VAR_KEYWORD}
    for name, parameter in inspect.signature(read_inputs).parameters.items():
        parameters.setdefault(name, parameter)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs.keys() - parameters.keys():
            hint = "".join(f". Did you mean {s!r}?" for s in get_close_matches(name, parameters, 1))
            raise TypeError(f"{fn.__name__}() got an unexpected keyword argument {name!r}{hint}")
        return fn(*args, **kwargs)

    vars(call)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return call


def _weights(name: str, weights: Any, size: int) -> Array:
    weights = checks.as_float(name, np.ones(size) if weights is None else weights, (size,))
    checks.require_non_negative(name, weights)
    return weights


@compiled("keep_gram")
def prepare(inputs: Inputs, keep_gram: bool = False) -> tuple[Problem, Units]:
    """Centre and normalise, always. ``standardize`` changes only what the penalty measures."""
    data, family, weights = inputs.data, inputs.family, inputs.sample_weight
    total = jnp.sum(weights)
    centred, x_mean = centre(data.X, weights, inputs.fit_intercept)
    x_norm, varies = column_norms(centred, x_mean, weights)
    usable = varies & (inputs.penalty_weights < jnp.inf)
    Z = centred * jnp.where(usable, 1 / x_norm, 0)
    per_unit = jnp.where(inputs.standardize, jax.lax.rsqrt(total), 1 / x_norm)

    y, y_mean = centre(data.y, weights, inputs.fit_intercept & family.quadratic)
    fits_level = inputs.fit_intercept & (not family.quadratic)
    null_intercept = jnp.where(fits_level, family.link(weights @ y / total), 0)
    null_objective = weights @ family.loss(y, null_intercept)
    limits = jnp.finfo(Z.dtype)
    valid = (
        jnp.isfinite(null_objective + jnp.sum(x_norm))
        & ((null_objective > limits.tiny / limits.eps**2) | ~jnp.any(weights * y != 0))
        & jnp.all(family.admits(data.y) & (weights >= 0))
        & jnp.all(inputs.penalty_weights >= 0)
        & (total > 0)
        & ~family.is_degenerate(data.y, weights)
    )
    problem = Problem(
        Z=Z,
        y=y,
        weights=weights,
        l1=jnp.where(usable, inputs.penalty_weights, 1) * per_unit,
        ridge=jnp.minimum(per_unit, limits.max**0.5 / 2) ** 2,
        usable=usable,
        family=family,
        fit_intercept=inputs.fit_intercept,
        positive=inputs.positive,
        null_intercept=null_intercept,
        null_objective=null_objective,
        null_gradient=(weights * family.residual(y, null_intercept)) @ Z,
        tol=inputs.tol,
        status=input_status(valid, data.blurred),
    )
    if keep_gram:
        problem = problem._replace(gram=problem.form_gram())
    return problem, Units(x_mean, x_norm, y_mean)
