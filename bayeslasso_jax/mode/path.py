"""A whole solve on checked inputs: the default grid, the path, and the way back to user units."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import checks
from bayeslasso_jax.data import as_matrix, column_names
from bayeslasso_jax.mode import working_set
from bayeslasso_jax.mode.implicit import with_derivative
from bayeslasso_jax.mode.problem import Inputs, Problem, Units, prepare
from bayeslasso_jax.status import Status, raise_on_failure
from bayeslasso_jax.tracing import compiled, is_traced


class Solution(NamedTuple):
    """A minimiser, with the duality gap that bounds its objective's distance from the minimum."""

    coef: Array
    intercept: Array
    gap: Array
    converged: Array
    status: Array

    def predict(self, X: Any) -> Array:
        """The linear predictor c + Xβ: the mean, or for a binomial outcome the log-odds."""
        return _linear_predictor(_read_rows(X, self.coef), self.coef, self.intercept)


class Path(NamedTuple):
    """The fields of ``Solution`` with one row per λ."""

    lams: Array
    coef: Array
    intercept: Array
    gap: Array
    converged: Array
    status: Array

    def predict(self, X: Any) -> Array:
        """The linear predictor, one row per λ."""
        return _linear_predictor(_read_rows(X, self.coef), self.coef, self.intercept)

    def at(self, index: Any) -> Solution:
        """The solution at ``lams[index]``."""
        return Solution(*(field[index] for field in self[1:]))


def _read_rows(X: Any, coef: Array) -> Array:
    return checks.as_float("X", as_matrix(X, "X", coef.shape[-1]))


@compiled()
def _linear_predictor(X: Array, coef: Array, intercept: Array) -> Array:
    return coef @ X.T + intercept[..., None]


def read_lams(lams: Any) -> Array:
    lams = checks.as_float("lams", lams)
    if lams.ndim != 1 or not lams.size:
        raise ValueError(f"lams must be a non-empty vector, but has shape {lams.shape}")
    checks.require_non_negative("lams", lams)
    return lams


def read_lam(lam: Any) -> Array:
    """One λ, as a path of length one."""
    lam = checks.as_float("lam", lam, ())
    checks.require_non_negative("lam", lam)
    return lam[None]


def raise_for(status: Array, X: Any) -> None:
    """Outside a trace, raise if anything failed, naming the column of X if one is at fault."""
    if not is_traced(status) and np.asarray(status).any():
        checks.require_finite_columns(checks.as_numeric("X", X), column_names(X))
        raise_on_failure(status)


def fit_path(inputs: Inputs, lams: Array, init: Any = None) -> Path:
    return Path(lams, *_fit(inputs, lams, init, single=False))


def fit_one(inputs: Inputs, lams: Array, init: Any = None, dense: bool = False) -> Solution:
    return _fit(inputs, lams, init, single=True, dense=dense)


def _fit(inputs: Inputs, lams: Array, init: Any, single: bool, dense: bool = False) -> Solution:
    if inputs.l2.shape not in ((), () if single else lams.shape):
        wanted = "a single number" + ("" if single else ", or one per value of lam")
        raise ValueError(f"l2 must be {wanted}, but has shape {inputs.l2.shape}")
    n, p = inputs.data.X.shape
    keep_gram = working_set.needs_one_gram(n, p, inputs.family.quadratic)
    problem, units = prepare(inputs, keep_gram=keep_gram)
    if init is None:
        init = np.zeros(units.x_norm.shape, lams.dtype)
    else:
        init = checks.as_float("init", init, units.x_norm.shape) * units.x_norm
    rows = working_set.solve(problem, lams, inputs.l2, init, dense)
    return _restore(problem, units, lams, inputs.l2, rows, single=single)


@compiled("single")
def _restore(
    problem: Problem, units: Units, lams: Array, l2: Array, rows: working_set.Rows, single: bool
) -> Solution:
    coef, intercept = units.restore(
        *with_derivative((problem, lams, l2), rows.coef, rows.intercept)
    )
    converged = rows.status == Status.OK.value
    # A product, not a selection, so that the derivative of a failure is NaN too.
    poison = jnp.where(converged, 1, jnp.nan)
    gap = jnp.where(rows.status == Status.INVALID_INPUT.value, jnp.nan, rows.gap)
    solution = Solution(coef * poison[:, None], intercept * poison, gap, converged, rows.status)
    return jax.tree.map(lambda field: field[0], solution) if single else solution


def default_lams(inputs: Inputs, num_lams: int = 100, min_ratio: Any = None) -> Array:
    """glmnet's grid: geometric, from λ_max down to 1e-4 of it, or 1e-2 if n < p."""
    checks.require_count("num_lams", num_lams, 1)
    if min_ratio is not None:
        min_ratio = checks.as_float("min_ratio", min_ratio, ())
        checks.require("min_ratio", min_ratio, lambda r: (r > 0) & (r <= 1), "in (0, 1]")
    problem, _ = prepare(inputs)
    unpenalised = None
    if is_traced(inputs.penalty_weights) or not np.asarray(inputs.penalty_weights).all():
        lams, l2 = read_lam(np.inf), inputs.l2.ravel()[0]
        rows = working_set.solve(problem, lams, l2, jnp.zeros_like(problem.l1))
        unpenalised = (lams, l2, rows)
    return _grid(problem, unpenalised, min_ratio, num_lams=num_lams)


@compiled("num_lams")
def _grid(problem: Problem, unpenalised: Any, min_ratio: Array | None, num_lams: int) -> Array:
    gradient = problem.null_gradient
    if unpenalised is not None:
        lams, l2, rows = unpenalised
        coef, intercept = with_derivative((problem, lams, l2), rows.coef, rows.intercept)
        gradient = problem.residual(problem.Z @ coef[0] + intercept[0]) @ problem.Z
    penalised = problem.l1 > 0
    entry = jnp.where(penalised, problem.pull(gradient), 0) / jnp.where(penalised, problem.l1, 1)
    if min_ratio is None:
        n = jnp.maximum(jnp.sum(problem.weights), jnp.count_nonzero(problem.weights))
        min_ratio = jnp.where(n < len(gradient), 1e-2, 1e-4)
    return jnp.maximum(jnp.max(entry), 0) * min_ratio ** jnp.linspace(0, 1, num_lams)
