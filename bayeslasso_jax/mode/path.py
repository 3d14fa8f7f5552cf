"""A whole solve on checked inputs: the default grid, the path, and the way back to user units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.mode import working_set
from bayeslasso_jax.mode.certificate import MOST_EXCUSED, allowance
from bayeslasso_jax.mode.problem import Inputs, Problem, Units, default_tol, prepare
from bayeslasso_jax.mode.results import Fit, Path, Remainder, Solution
from bayeslasso_jax.mode.sequential.audit import audit
from bayeslasso_jax.mode.sequential.implicit import with_derivative
from bayeslasso_jax.numerics import compensated, precision
from bayeslasso_jax.numerics.status import Status, raise_on_failure
from bayeslasso_jax.numerics.tracing import compiled, is_traced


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
        checks.require_finite_columns(checks.as_numeric("X", X), labels.column_names(X))
        raise_on_failure(status)


def publish(fit: Fit, inputs: Inputs, X: Any) -> Fit:
    """A fit to ``inputs`` as the caller gets it: checked, named, and for X as it was given."""
    raise_for(fit.status, X)
    data, remainder = inputs.data, None
    if fit.coef.dtype == np.float32:
        lost = jnp.zeros_like(fit.intercept)
        if np.any(data.x_shift) or np.any(data.y_shift):
            intercept, lost, gap = _unshift(fit.coef, fit.intercept, fit.gap, inputs)
            fit = fit._replace(intercept=intercept, gap=gap)
        remainder = Remainder(jnp.zeros_like(fit.coef), lost)
    return fit.with_details(labels.column_names(X), remainder)


@compiled()
def _unshift(coef: Array, level: Array, gap: Array, inputs: Inputs) -> tuple[Array, Array, Array]:
    """The intercept at X = 0, what rounding leaves out of it, and the gap with what that costs."""
    data = inputs.data
    intercept, lost = compensated.dot(coef, -data.x_shift, level, data.y_shift + 0 * level)
    cost = jnp.sqrt(gap) + jnp.abs(lost) * jnp.sqrt(jnp.sum(inputs.sample_weight))
    return intercept, lost, jax.lax.stop_gradient(cost**2)


def read_init(init: Any, X: Any) -> Any:
    return labels.match_entries("init", init, labels.column_names(X))


def fit_path(inputs: Inputs, lams: Array, init: Any = None) -> Path:
    return Path(lams, *_fit(_prepare(inputs), lams, inputs.l2, init, single=False))


def fit_on_grid(inputs: Inputs, lams: Any, num_lams: int, min_ratio: Any, init: Any = None) -> Path:
    """The path along the caller's ``lams``, or along the default grid if they are None."""
    if lams is not None:
        return fit_path(inputs, read_lams(lams), init)
    prepared = _prepare(inputs)
    lams = _default_lams(inputs, prepared[0], num_lams, min_ratio)
    return Path(lams, *_fit(prepared, lams, inputs.l2, init, single=False))


def fit_one(inputs: Inputs, lams: Array, init: Any = None, dense: bool = False) -> Solution:
    return _fit(_prepare(inputs), lams, inputs.l2, init, single=True, dense=dense)


def _prepare(inputs: Inputs) -> tuple[Problem, Units]:
    n, p = inputs.data.X.shape
    return prepare(inputs, keep_gram=working_set.needs_one_gram(n, p, inputs.family.quadratic))


def _fit(
    prepared: tuple[Problem, Units],
    lams: Array,
    l2: Array,
    init: Any,
    single: bool,
    dense: bool = False,
) -> Solution:
    if l2.shape not in ((), () if single else lams.shape):
        wanted = "a single number" + ("" if single else ", or one per value of lam")
        raise ValueError(f"l2 must be {wanted}, but has shape {l2.shape}")
    problem, units = prepared
    if init is None:
        init = np.zeros(units.x_norm.shape, lams.dtype)
    else:
        init = checks.as_float("init", init, units.x_norm.shape) * units.x_norm
    rows = working_set.solve(problem, lams, l2, init, dense)
    return _restore(problem, units, lams, l2, rows, single=single)


@compiled("single")
def _restore(
    problem: Problem, units: Units, lams: Array, l2: Array, rows: working_set.Rows, single: bool
) -> Solution:
    if lams.dtype == np.float32:
        rows = audit(problem, units, lams, l2, rows)
    # A gap that the default would accept shows that the tolerance is at fault, not the data.
    fine = (rows.gap <= MOST_EXCUSED * default_tol() * problem.null_objective) & (
        problem.tol < default_tol()
    )
    stalled = fine & (rows.status == Status.NOT_CONVERGED.value)
    rows = rows._replace(status=jnp.where(stalled, Status.TOLERANCE_TOO_SMALL.value, rows.status))
    coef, intercept = units.restore(
        *with_derivative((problem, lams, l2), rows.coef, rows.intercept)
    )
    converged = rows.status == Status.OK.value
    # A product, not a selection, so that the derivative of a failure is NaN too.
    poison = jnp.where(converged, 1, jnp.nan)
    solved = (problem.status == Status.OK.value) & (rows.status != Status.INVALID_INPUT.value)
    gap = jnp.where(solved, rows.gap, jnp.nan)
    solution = Solution(coef * poison[:, None], intercept * poison, gap, converged, rows.status)
    return jax.tree.map(lambda field: field[0], solution) if single else solution


def default_lams(inputs: Inputs, num_lams: int = 100, min_ratio: Any = None) -> Any:
    """glmnet's grid: geometric, from λ_max down to 1e-4 of it, or 1e-2 if n < p."""
    return _default_lams(inputs, _prepare(inputs)[0], num_lams, min_ratio)


def _default_lams(inputs: Inputs, problem: Problem, num_lams: int, min_ratio: Any) -> Any:
    checks.require_count("num_lams", num_lams, 1)
    if min_ratio is not None:
        min_ratio = checks.as_float("min_ratio", min_ratio, ())
        checks.require("min_ratio", min_ratio, lambda r: (r > 0) & (r <= 1), "in (0, 1]")
    top, _ = lam_max(inputs, problem)
    lams = _grid(top, inputs.sample_weight, min_ratio, p=inputs.data.X.shape[1], num_lams=num_lams)
    if not precision.will_round():
        return lams
    return np.append(precision.round_up(top), np.asarray(lams)[1:])


@compiled("p", "num_lams")
def _grid(top: Array, weights: Array, min_ratio: Array | None, p: int, num_lams: int) -> Array:
    if min_ratio is None:
        n = jnp.maximum(jnp.sum(weights), jnp.count_nonzero(weights))
        min_ratio = jnp.where(n < p, 1e-2, 1e-4)
    return top * min_ratio ** jnp.linspace(0, 1, num_lams)


def lam_max(inputs: Inputs, problem: Problem) -> tuple[Array, Array]:
    """The least λ that zeroes every penalised coefficient, and the status of finding it."""
    unpenalised = None
    if is_traced(inputs.penalty_weights) or not np.asarray(inputs.penalty_weights).all():
        lams, l2 = read_lam(np.inf), inputs.l2.ravel()[0]
        rows = working_set.solve(problem, lams, l2, jnp.zeros_like(problem.l1))
        unpenalised = (lams, l2, rows)
    return _first_entry(problem, unpenalised)


@compiled()
def _first_entry(problem: Problem, unpenalised: Any) -> tuple[Array, Array]:
    pull, status = problem.pull(problem.null_gradient), problem.status
    if unpenalised is not None:
        lams, l2, rows = unpenalised
        coef, intercept = with_derivative((problem, lams, l2), rows.coef, rows.intercept)
        gradient = problem.residual(problem.Z @ coef[0] + intercept[0]) @ problem.Z
        # The free columns are fitted only to rounding, which must not decide that another enters.
        margin = 2 * allowance(problem, rows.coef[0], rows.intercept[0]) * jnp.any(rows.coef != 0)
        pull = problem.pull(gradient) + jax.lax.stop_gradient(margin) * problem.usable
        status = rows.status[0]
    penalised = problem.l1 > 0
    entry = jnp.where(penalised, pull, 0) / jnp.where(penalised, problem.l1, 1)
    return jnp.maximum(jnp.max(entry), 0), status
