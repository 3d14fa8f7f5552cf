"""Differentiable estimates of the lasso's error on new rows.

Each is a mean deviance: the squared error, or twice the log loss for a binomial outcome.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.inputs.data import as_matrix, as_outcome
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.cross_validation import fold_losses, fold_masks, match_folds
from bayeslasso_jax.mode.problem import Inputs, prepare, read_inputs, takes_options
from bayeslasso_jax.mode.results import Solution
from bayeslasso_jax.mode.sequential.hessian import independent_factor, support_rank
from bayeslasso_jax.mode.sequential.newton import weighted_design
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.tracing import compiled


@takes_options
@direct_in_float64
def cv_loss(
    X: Any, y: Any, lam: ArrayLike, folds: Any = 10, *, seed: int = 0, **options: Any
) -> Array:
    """The loss of ``cross_validate`` at one λ, differentiable in all that ``lasso`` is."""
    inputs = read_inputs(X, y, **options)
    held_out = fold_masks(inputs, match_folds(folds, X, y), seed)
    losses = fold_losses(inputs, path.read_lam(lam), held_out)
    path.raise_for(losses.status, X)
    return losses.mean()[0]


@takes_options
@direct_in_float64
def holdout_loss(X: Any, y: Any, lam: ArrayLike, X_test: Any, y_test: Any, **options: Any) -> Array:
    """The loss on (X_test, y_test) of ``lasso(X, y, lam, **options)``."""
    inputs = read_inputs(X, y, **options)
    y_test = labels.match_rows("y_test", y_test, labels.row_index(X_test))
    X_test = labels.match_columns("X_test", X_test, labels.column_names(X))
    X_test = as_matrix(X_test, "X_test", inputs.data.X.shape[1])
    y_test = as_outcome(y_test, len(X_test), inputs.family, "y_test")
    checks.require_finite("X_test", X_test)
    data, solution = inputs.data, path.fit_one(inputs, path.read_lam(lam))
    path.raise_for(solution.status, X)
    blurred = blurring.in_prediction("X_test", X_test, solution.coef)
    blurred |= blurring.in_prediction("y_test", y_test[:, None], np.ones(1))
    y_test = checks.as_float("y_test", y_test - data.y_shift)
    loss = inputs.family.loss(y_test, solution.predict(X_test - data.x_shift))
    return 2 * jnp.mean(loss) * jnp.where(blurred, jnp.nan, 1)


@takes_options
@direct_in_float64
def alo_loss(X: Any, y: Any, lam: ArrayLike, **options: Any) -> Array:
    """Approximate leave-one-out loss from one fit (Rad and Maleki 2020).

    Each row is taken out by one Newton step on the support, at the same lam and l2. That is exact
    for ridge regression, and for a Gaussian lasso whenever the signs do not change. A row with a
    weight above 1 loses one unit of it, as a repeated row would.

    The value jumps whenever a variable enters, and its derivative does not see those jumps. So
    compare values across lam, and follow the gradient only in l2; ``cv_loss`` has no jumps.
    """
    inputs, lams = read_inputs(X, y, **options), path.read_lam(lam)
    solution = path.fit_one(inputs, lams)
    path.raise_for(solution.status, X)
    return _leave_each_out(inputs, lams[0], solution)


def _quadratic_forms(matrix: Array, columns: Array) -> Array:
    """cᵀ matrix⁻¹ c for each column c, by JAX's own routines, which can be differentiated."""
    return jnp.sum(solve_triangular(jnp.linalg.cholesky(matrix), columns, lower=True) ** 2, 0)


@compiled()
def _leave_each_out(inputs: Inputs, lam: Array, solution: Solution) -> Array:
    problem, units = prepare(inputs)
    (n, p), family, weights = problem.Z.shape, problem.family, problem.weights
    coef = solution.coef * units.x_norm
    eta = problem.Z @ coef
    if not family.quadratic:
        eta += solution.intercept + solution.coef @ units.x_mean
    curvature, ridge = family.curvature(eta), inputs.l2 * problem.ridge
    design, mean, mass = weighted_design(problem.Z, weights * curvature, problem.fit_intercept)
    rank = support_rank(*lax.stop_gradient((problem, lam, coef)))
    rows = problem.Z - mean

    def by_columns() -> Array:
        kind, members = lax.top_k(rank, min(p, 2 * n))
        hessian = linalg.add_diagonal(linalg.gram(design[:, members]), ridge[members])
        kept, _ = independent_factor(lax.stop_gradient(hessian), kind > 0)
        hessian = jnp.where(kept & kept[:, None], hessian, jnp.eye(len(kept)))
        return _quadratic_forms(hessian, (rows[:, members] * kept).T)

    def by_rows() -> Array:
        inverse = jnp.where(rank > 0, 1 / jnp.where(ridge > 0, ridge, 1), 0)
        kernel = linalg.add_diagonal((design * inverse) @ design.T, 1.0)
        return rows**2 @ inverse - _quadratic_forms(kernel, (design * inverse) @ rows.T)

    overflows = (jnp.count_nonzero(rank) > 2 * n) & (inputs.l2 > 0)
    variance = lax.cond(overflows, by_rows, by_columns) if p > 2 * n else by_columns()
    pull = jnp.minimum(weights, 1) * (variance + problem.fit_intercept / mass)
    left_out = eta - pull * family.residual(problem.y, eta) / (1 - pull * curvature)
    loss = 2 * weights @ family.loss(problem.y, left_out) / jnp.sum(weights)
    # A row that the fit passes through whatever its outcome has no leave-one-out prediction.
    interpolated = jnp.max(pull * curvature) > 1 - 1000 * jnp.finfo(eta.dtype).eps
    return jnp.where(interpolated & solution.converged, jnp.inf, loss)
