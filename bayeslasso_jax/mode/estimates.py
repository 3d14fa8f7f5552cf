"""The lasso and its relatives: the public face of the solver."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.problem import prepare, read_inputs, takes_options
from bayeslasso_jax.mode.results import Path, Solution
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.precision import direct_in_float64


@takes_options
@direct_in_float64
def lasso(X: Any, y: Any, lam: ArrayLike, *, init: Any = None, **options: Any) -> Solution:
    """Minimise ½ Σᵢ vᵢ(yᵢ − c − Xᵢβ)² + lam Σⱼ wⱼ|βⱼ| + ½ l2 ‖β‖², to rounding error.

    This is the posterior mode under βⱼ ~ Laplace(0, σ²/lam). scikit-learn's ``alpha`` and glmnet's
    ``lambda`` are lam/n. It works under ``jit`` and ``vmap``, and is differentiable to any order in
    X, y, lam, l2 and both kinds of weight. Outside a trace it computes in float64 and a failure
    raises; under one it follows JAX's precision, and a failure gives NaN and a ``status``.

    Args:
        X: the predictors, shape (n, p).
        y: the outcomes, shape (n,).
        lam: the L1 penalty, zero or more.
        init: coefficients to start from. They change the time taken, not the answer.

    Keyword Args:
        l2: the ridge penalty (0). It applies to every coefficient, whatever its penalty weight.
        penalty_weights: w (ones). 0 frees a column from the L1 penalty; infinity leaves it out.
        sample_weight: v (ones). Not normalised: a weight of 2 is a repeated row.
        fit_intercept: whether to fit the unpenalised c (True).
        standardize: penalise the coefficients of columns scaled to unit variance, or to unit mean
            square without an intercept (False). The result is in the units of X either way.
        positive: keep every coefficient at or above zero (False).
        family: "gaussian", or "binomial" for y in {0, 1} and the logistic negative log-likelihood.
        tol: the largest duality gap accepted, as a share of the null model's objective (1e-10,
            or 1e-5 under a trace in float32).

    Example:
        >>> lasso([[1.0], [-1.0]], [3.0, -3.0], lam=2.0).coef.round(4).tolist()
        [2.0]
    """
    inputs = read_inputs(X, y, **options)
    return path.publish(
        path.fit_one(inputs, path.read_lam(lam), path.read_init(init, X)), inputs, X
    )


@takes_options
@direct_in_float64
def lam_max(X: Any, y: Any, **options: Any) -> Array:
    """The least ``lam`` at which every penalised coefficient of ``lasso`` is exactly zero.

    Columns of penalty weight 0 are fitted first. The options are those of ``lasso``. It works under
    ``jit``, ``vmap`` and ``grad``, where a failure gives NaN.

    Example:
        >>> round(float(lam_max([[1.0], [-1.0]], [3.0, -3.0])), 4)
        6.0
    """
    inputs = read_inputs(X, y, **options)
    top, status = path.lam_max(inputs, prepare(inputs)[0])
    path.raise_for(status, X)
    return precision.round_up(top) * jnp.where(status == 0, 1, jnp.nan)


@takes_options
@direct_in_float64
def lasso_path(
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    num_lams: int = 100,
    min_ratio: ArrayLike | None = None,
    init: Any = None,
    **options: Any,
) -> Path:
    """``lasso`` at each of ``lams``, in the order given; from large to small is fastest.

    The default is glmnet's grid: ``num_lams`` values, evenly spaced in the log, from the smallest λ
    that zeroes every penalised coefficient down to ``min_ratio`` of it (1e-4, or 1e-2 if n < p).
    The options are those of ``lasso``, and ``l2`` may also have one value per λ.
    """
    inputs = read_inputs(X, y, **options)
    fit = path.fit_on_grid(inputs, lams, num_lams, min_ratio, path.read_init(init, X))
    return path.publish(fit, inputs, X)


@takes_options
@direct_in_float64
def ridge(X: Any, y: Any, l2: ArrayLike, **options: Any) -> Solution:
    """Minimise ½‖y − c − Xβ‖² + ½ l2 ‖β‖²: the posterior mode and mean under βⱼ ~ N(0, σ²/l2).

    The options are those of ``lasso``.
    """
    inputs = read_inputs(X, y, l2=l2, **options)
    n, p = inputs.data.X.shape
    if p > n:
        checks.require(
            "l2", inputs.l2, lambda v: v > 0, "positive when X has more columns than rows"
        )
    return path.publish(path.fit_one(inputs, path.read_lam(0.0), dense=True), inputs, X)


@takes_options
@direct_in_float64
def relaxed_lasso(
    X: Any, y: Any, lam: ArrayLike, *, gamma: ArrayLike = 0.0, **options: Any
) -> Solution:
    """Let the lasso choose the variables, then refit them with the penalty ``gamma * lam``.

    ``gamma=0`` is the unshrunk refit and ``gamma=1`` the lasso (Meinshausen 2007). The options are
    those of ``lasso``, and the certificate is the refit's.
    """
    inputs, lams = read_inputs(X, y, **options), path.read_lam(lam)
    gamma = checks.as_float("gamma", gamma, ())
    checks.require("gamma", gamma, lambda g: (g >= 0) & (g <= 1), "between 0 and 1")
    chosen = path.fit_one(inputs, lams)
    path.raise_for(chosen.status, X)
    weights = jnp.where(chosen.coef != 0, inputs.penalty_weights, jnp.inf)
    relaxed = jnp.where(chosen.converged, gamma * jnp.minimum(lams, jnp.finfo(lams.dtype).max), -1)
    refit = path.fit_one(inputs._replace(penalty_weights=weights), relaxed, chosen.coef)
    refit = refit._replace(status=jnp.where(chosen.converged, refit.status, chosen.status))
    return path.publish(refit, inputs, X)
