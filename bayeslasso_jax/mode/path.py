"""A whole solve on checked inputs: the default grid, the path, and the way back to user units."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import families
from bayeslasso_jax.designs import Design
from bayeslasso_jax.families import Cox
from bayeslasso_jax.inputs import checks, labels, sparse
from bayeslasso_jax.mode import survival
from bayeslasso_jax.mode.certificate import MOST_EXCUSED, allowance
from bayeslasso_jax.mode.implicit import with_derivative
from bayeslasso_jax.mode.options import default_tol
from bayeslasso_jax.mode.problem import Inputs, Problem, Units, prepare
from bayeslasso_jax.mode.results import Details, Fit, Path, Remainder, Solution
from bayeslasso_jax.mode.solver import Rows
from bayeslasso_jax.numerics import compensated, precision
from bayeslasso_jax.numerics.arrays import stop_gradient, xp
from bayeslasso_jax.numerics.programs import compiled, portable
from bayeslasso_jax.numerics.status import Status, raise_on_failure
from bayeslasso_jax.numerics.tracing import is_traced


def read_lams(lams: Any) -> Any:
    lams = checks.as_float("lams", lams)
    if lams.ndim != 1 or not lams.size:
        raise ValueError(f"lams must be a non-empty vector, but has shape {lams.shape}")
    checks.require_non_negative("lams", lams)
    # They become part of the result, which must not change if the caller's array does.
    return lams.copy() if isinstance(lams, np.ndarray) else lams


def read_lam(lam: Any) -> Array:
    """One λ, as a path of length one."""
    lam = checks.as_float("lam", lam, ())
    checks.require_non_negative("lam", lam)
    return lam[None]


def raise_for(status: Array, X: Any) -> None:
    """Outside a trace, raise if anything failed, naming the column of X if one is at fault."""
    if not is_traced(status) and np.asarray(status).any():
        if not (isinstance(X, Design) or sparse.is_sparse(X)):
            checks.require_finite_columns(checks.as_numeric("X", X), labels.column_names(X))
        raise_on_failure(status)


def publish(fit: Fit, inputs: Inputs, X: Any) -> Fit:
    """A fit to ``inputs`` as the caller gets it: checked, named, and for X as it was given."""
    raise_for(fit.status, X)
    data, remainder, baseline = inputs.data, None, None
    if fit.coef.dtype == np.float32:
        lost = jnp.zeros_like(fit.intercept)
        if inputs.family.has_intercept and (np.any(data.x_shift) or np.any(data.y_shift)):
            intercept, lost, gap = _unshift(fit.coef, fit.intercept, fit.gap, inputs)
            fit = fit._replace(intercept=intercept, gap=gap)
        remainder = Remainder(jnp.zeros_like(fit.coef), lost)
    if isinstance(inputs.family, Cox):
        baseline = survival.fit_baseline(inputs.family, data, inputs.sample_weight, fit.coef)
    model = families.name_of(inputs.family), type(inputs.penalty).__name__
    details = Details(labels.column_names(X), data.offset is not None, *model)
    return fit.with_extras(details=details, remainder=remainder, baseline=baseline)


@compiled()
def _unshift(coef: Array, shifted: Array, gap: Array, inputs: Inputs) -> tuple[Array, Array, Array]:
    """The intercept at X = 0, what rounding leaves out of it, and the gap with what that costs."""
    data = inputs.data
    intercept, lost = compensated.dot(coef, -data.x_shift, shifted, data.y_shift + 0 * shifted)
    most_lost = jnp.abs(lost).reshape(*gap.shape, -1).max(-1)
    cost = jnp.sqrt(gap) + most_lost * jnp.sqrt(jnp.sum(inputs.sample_weight))
    return intercept, lost, jax.lax.stop_gradient(cost**2)


def read_init(init: Any, X: Any) -> Any:
    if labels.column_names(init) is not None:
        return labels.match_columns("init", init, labels.column_names(X))
    return labels.match_entries("init", init, labels.column_names(X))


def fit_path(inputs: Inputs, lams: Array, init: Any = None) -> Path:
    return Path(lams, *_fit(_prepare(inputs), lams, inputs.l2, init, single=False))


def fit_on_grid(inputs: Inputs, lams: Any, num_lams: int, min_ratio: Any, init: Any = None) -> Path:
    """The path along the caller's ``lams``, or along the default grid if they are None."""
    lams, prepared = None if lams is None else read_lams(lams), _prepare(inputs)
    lams = _default_lams(inputs, prepared[0], num_lams, min_ratio) if lams is None else lams
    fit = Path(lams, *_fit(prepared, lams, inputs.l2, init, single=False))
    sizes = _column_sd(prepared[0].mass, prepared[1].x_norm, p=inputs.data.X.shape[1])
    return fit.with_extras(column_sd=sizes)


@portable("p")
def _column_sd(mass: Array, x_norm: Array, *, p: int) -> Array:
    return stop_gradient(x_norm[:p] / xp.sqrt(mass))


def fit_one(inputs: Inputs, lams: Array, init: Any = None, dense: bool = False) -> Solution:
    fit = _fit(_prepare(inputs), lams, inputs.l2, init, single=True, dense=dense)
    return fit.with_extras(lam=lams.reshape(()))


def _prepare(inputs: Inputs) -> tuple[Problem, Units]:
    problem, units = prepare(inputs, keep_gram=True)
    if not is_traced(problem.null_objective) and float(problem.null_objective) < 0:
        raise ValueError(
            f"The loss of {type(inputs.family).__name__} is negative; subtract its least value"
        )
    return problem, units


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
        init = checks.as_float("init", init, units.coef_shape)
        init = units.scale(init if is_traced(init) else np.asarray(init))
    rows = problem.solver.path(problem, lams, l2, init, dense)
    return _restore(problem, units, lams, l2, rows, single=single)


@portable("single")
def _restore(
    problem: Problem, units: Units, lams: Array, l2: Array, rows: Rows, *, single: bool
) -> Solution:
    if lams.dtype == np.float32:
        rows = _audit(problem, units, lams, l2, rows)
    # A gap that the default would accept shows that the tolerance is at fault, not the data.
    fine = (rows.gap <= MOST_EXCUSED * default_tol() * problem.null_objective) & (
        problem.tol < default_tol()
    )
    stalled = fine & (rows.status == Status.NOT_CONVERGED.value)
    rows = rows._replace(status=xp.where(stalled, Status.TOLERANCE_TOO_SMALL.value, rows.status))
    parameters = problem, lams, l2
    solved_at = with_derivative(parameters, rows.coef, rows.intercept)
    coef, intercept = units.restore(parameters, *solved_at)
    coef = problem.penalty.within_bounds(coef, units.x_norm)
    converged = rows.status == Status.OK.value
    # A product, not a selection, so that the derivative of a failure is NaN too.
    poison = xp.where(converged, 1, xp.nan)
    solved = (problem.status == Status.OK.value) & (rows.status != Status.INVALID_INPUT.value)
    gap = xp.where(solved, rows.gap, xp.nan)
    coef *= poison.reshape(-1, *[1] * (coef.ndim - 1))
    solution = Solution(coef, (intercept.T * poison).T, gap, converged, rows.status)
    return Solution(*(field[0] for field in solution)) if single else solution


def _audit(problem: Problem, units: Units, lams: Array, l2: Array, rows: Rows) -> Rows:
    """``rows`` with gaps that hold in float32. One whose gap is too large is no longer OK."""
    parameters, units = stop_gradient(((problem, lams, l2), units))
    gap = problem.solver.float32_gaps(parameters, units, rows)
    accepted = gap <= MOST_EXCUSED * problem.tol * problem.null_objective
    refuted = (rows.status == Status.OK.value) & ~accepted
    return rows._replace(gap=gap, status=xp.where(refuted, Status.NOT_CONVERGED.value, rows.status))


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


@portable("p", "num_lams")
def _grid(top: Array, weights: Array, min_ratio: Array | None, *, p: int, num_lams: int) -> Array:
    if min_ratio is None:
        n = xp.maximum(xp.sum(weights), xp.count_nonzero(weights))
        min_ratio = xp.where(n < p, 1e-2, 1e-4)
    return top * min_ratio ** xp.linspace(0, 1, num_lams)


def lam_max(inputs: Inputs, problem: Problem) -> tuple[Array, Array]:
    """The least λ that zeroes every penalised coefficient, and the status of finding it."""
    unpenalised = None
    # With several classes and an offset, the intercepts have yet to be fitted.
    unfitted = inputs.family.num_classes and inputs.data.offset is not None
    weights = inputs.penalty.column_weights(inputs.penalty_weights)
    if unfitted or is_traced(weights) or not np.asarray(weights).all():
        lams, l2 = read_lam(np.inf), inputs.l2.ravel()[0]
        rows = problem.solver.path(problem, lams, l2, np.zeros(problem.usable.shape, lams.dtype))
        unpenalised = (lams, l2, rows)
    return _first_entry(problem, unpenalised)


@portable()
def _first_entry(problem: Problem, unpenalised: Any) -> tuple[Array, Array]:
    size, status = problem.dual_norm(problem.null_gradient), problem.status
    if unpenalised is not None:
        lams, l2, rows = unpenalised
        coef, intercept = with_derivative((problem, lams, l2), rows.coef, rows.intercept)
        gradient = problem.design.transpose_times(
            problem.loss.residual(problem.linear_predictor(coef[0], intercept[0]))
        )
        # The free columns are fitted only to rounding, which must not decide that another enters.
        margin = 2 * allowance(problem, rows.coef[0], rows.intercept[0]) * xp.any(rows.coef != 0)
        size = problem.dual_norm(gradient) + stop_gradient(margin) * problem.usable
        status = rows.status[0]
    penalised = problem.penalty_weights > 0
    entry = xp.where(penalised, size, 0) / xp.where(penalised, problem.penalty_weights, 1)
    return xp.maximum(xp.max(entry), 0), status
