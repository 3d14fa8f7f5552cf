"""Differentiable estimates of the lasso's error on new rows.

Each is a mean deviance, such as the squared error, or twice the log loss for a binomial outcome.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.designs import Design, as_design
from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.inputs.data import as_matrix, as_offset, require_offset_if
from bayeslasso_jax.mode import path, steps
from bayeslasso_jax.mode.cross_validation import fold_losses, fold_masks, match_folds
from bayeslasso_jax.mode.options import read_inputs, takes_options
from bayeslasso_jax.mode.problem import Inputs, prepare
from bayeslasso_jax.mode.results import Solution
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import compiled


@takes_options
@direct_in_float64
def cv_loss(
    X: Any, y: Any, lam: ArrayLike, folds: Any = 10, *, seed: int = 0, **options: Any
) -> Array:
    """The loss of ``cross_validate`` at one λ, differentiable in all that ``lasso`` is.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,).
        lam: the penalty.
        folds: a count, for folds that are shuffled and, for classes, stratified; one fold id per
            row; or a boolean matrix (folds, n) that marks the rows held out.
        seed: of the shuffle.

    Returns:
        The mean deviance, such as the squared error or twice the log loss.

    Example:
        >>> X, y = np.arange(6.0)[:, None], [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        >>> bool(cv_loss(X, y, 1.0, folds=3) < cv_loss(X, y, 10.0, folds=3))
        True
    """
    inputs = read_inputs(X, y, **options)
    held_out = fold_masks(inputs, match_folds(folds, X, y), seed)
    losses = fold_losses(inputs, path.read_lam(lam), held_out, together=True)
    path.raise_for(losses.status, X)
    return losses.mean()[0]


@takes_options
@direct_in_float64
def holdout_loss(
    X: Any,
    y: Any,
    lam: ArrayLike,
    X_test: Any,
    y_test: Any,
    *,
    offset_test: Any = None,
    **options: Any,
) -> Array:
    """The loss of ``lasso`` on other rows, differentiable in all that ``lasso`` is.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,).
        lam: the penalty.
        X_test, y_test: the other rows. A frame's columns are matched by name.
        offset_test: their offset, if the fit has one.

    Returns:
        The mean deviance, such as the squared error or twice the log loss.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> round(float(holdout_loss(X, y, 2.0, [[1.0]], [3.0])), 4)
        1.0
    """
    inputs = read_inputs(X, y, **options)
    data, family, index = inputs.data, inputs.family, labels.row_index(X_test, y_test)
    require_offset_if(data.offset is not None, offset_test)
    X_test = labels.select_columns("X_test", X_test, labels.column_names(X))
    X_test = as_matrix(X_test, "X_test", data.X.shape[1])
    y_test, n = labels.match_rows("y_test", y_test, index), X_test.shape[0]
    y_test, _ = family.read(y_test, n, index, "y_test")
    offset = as_offset(offset_test, n, index, family.num_classes)
    if not isinstance(X_test, Design):
        checks.require_finite("X_test", X_test)
    solution = path.fit_one(inputs, path.read_lam(lam))
    path.raise_for(solution.status, X)
    blurred = blurring.in_prediction("X_test", X_test, solution.coef)
    if family.is_location:
        blurred |= blurring.in_prediction(
            "y_test", y_test.reshape(n, -1), np.ones(y_test.size // n)
        )
        y_test, offset = y_test - (0 if offset is None else offset) - data.y_shift, None
    y_test = checks.as_float("y_test", y_test)
    if isinstance(X_test, Design):
        eta = solution.predict(X_test) - solution.coef @ data.x_shift
    else:
        eta = solution.predict(X_test - data.x_shift)
    eta = jnp.asarray(eta).T.ravel()
    loss = family.bind(y_test, jnp.ones(n), offset).value(eta)
    return 2 * loss / n * jnp.where(blurred, jnp.nan, 1)


@takes_options
@direct_in_float64
def alo_loss(X: Any, y: Any, lam: ArrayLike, **options: Any) -> Array:
    """Approximate leave-one-out loss from one fit (Rad and Maleki 2020).

    Each row is taken out by one Newton step on the support, at the same lam and l2. That is exact
    for ridge regression, and for a Gaussian lasso whenever the signs do not change. A row with a
    weight above 1 loses one unit of it, as a repeated row would.

    The value jumps whenever a variable enters, and its derivative does not see those jumps. So
    compare values across lam, and follow the gradient only in l2; ``cv_loss`` has no jumps.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,).
        lam: the penalty.

    Returns:
        The mean deviance, such as the squared error or twice the log loss.

    Example:
        >>> X, y = np.arange(6.0)[:, None], [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
        >>> bool(alo_loss(X, y, 1.0) < 0.1)
        True
    """
    inputs, lams = read_inputs(X, y, **options), path.read_lam(lam)
    if not (inputs.family.has_independent_rows and inputs.family.has_one_eta_per_row):
        raise ValueError(f"alo_loss is not for {type(inputs.family).__name__}; use cv_loss")
    if as_design(inputs.data.X).is_sparse:
        raise ValueError("alo_loss would make a sparse X dense; use cv_loss")
    solution = path.fit_one(inputs, lams)
    path.raise_for(solution.status, X)
    return _leave_each_out(inputs, lams[0], solution)


@compiled()
def _leave_each_out(inputs: Inputs, lam: Array, solution: Solution) -> Array:
    problem, units = prepare(inputs)
    family, weights, coef = problem.family, problem.weights, solution.coef * units.x_norm
    y, hessian_at = problem.loss.y, problem.loss.hessian
    eta = problem.design.times(coef)
    # Centring has already solved for the intercept of least squares.
    if not family.is_least_squares:
        eta += solution.intercept + solution.coef @ units.x_mean - units.y_mean
    variance = problem.solver.variances((problem, lam, inputs.l2), coef, eta)
    variance += problem.fit_intercept / steps.profile(problem, hessian_at(eta))[1]
    eta = problem.loss.with_offset(eta)
    curvature = family.curvature(y, eta)
    influence = jnp.minimum(weights, 1) * variance
    leverage = influence * curvature
    left_out = eta - influence * family.residual(y, eta) / (1 - leverage)
    loss = 2 * weights @ family.loss(y, left_out) / jnp.sum(weights)
    # A row that the fit passes through whatever its outcome has no leave-one-out prediction.
    interpolated = jnp.max(leverage) > 1 - 1000 * jnp.finfo(eta.dtype).eps
    return jnp.where(interpolated & solution.converged, jnp.inf, loss)
