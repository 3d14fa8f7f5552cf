"""The lasso and its relatives: the public face of the solver."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.mode import path
from bayeslasso_jax.mode.options import read_inputs, takes_options
from bayeslasso_jax.mode.problem import prepare
from bayeslasso_jax.mode.results import Path, Solution
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.precision import direct_in_float64
from bayeslasso_jax.numerics.programs import portable


@takes_options
@direct_in_float64
def lasso(X: Any, y: Any, lam: ArrayLike, *, init: Any = None, **options: Any) -> Solution:
    """Minimise ½ Σᵢ vᵢ(yᵢ − c − Xᵢβ)² + lam Σⱼ wⱼ|βⱼ| + ½ l2 ‖β‖², to rounding error.

    This is the posterior mode under βⱼ ~ Laplace(0, σ²/lam). scikit-learn's ``alpha`` and glmnet's
    ``lambda`` are lam/n. It works under ``jit`` and ``vmap``, and is differentiable to any order in
    X, y, lam, l2 and both kinds of weight. Outside a trace it computes in float64 and a failure
    raises; under one it follows JAX's precision, and a failure gives NaN and a ``status``.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
        lam: the penalty, zero or more.
        init: coefficients to start from. They change the time taken, not the answer.

    Returns:
        A ``Solution``.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> lasso(X, y, lam=2.0).coef.round(4).tolist()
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

    Columns of penalty weight 0 are fitted first. It works under ``jit``, ``vmap`` and ``grad``,
    where a failure gives NaN.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.

    Returns:
        A number.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> round(float(lam_max(X, y)), 4)
        6.0
    """
    inputs = read_inputs(X, y, **options)
    top, status = path.lam_max(inputs, prepare(inputs)[0])
    path.raise_for(status, X)
    return _unless_failed(precision.round_up(top), status)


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

    ``l2`` may have one value per λ.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
        lams: the penalties. By default glmnet's grid: geometric, down from ``lam_max``.
        num_lams: the length of the default grid.
        min_ratio: its last value over its first: 1e-4, or 1e-2 if n < p.
        init: coefficients to start from.

    Returns:
        A ``Path``.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> lasso_path(X, y, [4.0, 2.0]).coef.round(4).tolist()
        [[1.0], [2.0]]
    """
    inputs = read_inputs(X, y, **options)
    fit = path.fit_on_grid(inputs, lams, num_lams, min_ratio, path.read_init(init, X))
    return path.publish(fit, inputs, X)


@takes_options
@direct_in_float64
def ridge(X: Any, y: Any, l2: ArrayLike, **options: Any) -> Solution:
    """Minimise ½‖y − c − Xβ‖² + ½ l2 ‖β‖²: the posterior mode and mean under βⱼ ~ N(0, σ²/l2).

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
        l2: the ridge penalty; it must be positive if p > n.

    Returns:
        A ``Solution``.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> ridge(X, y, l2=2.0).coef.round(4).tolist()
        [1.5]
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

    This is Meinshausen's (2007) relaxed lasso.

    Args:
        X: the predictors, shape (n, p): an array, a frame, a sparse matrix or a ``designs.Design``.
        y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
        lam: the penalty that chooses.
        gamma: from 0, the unshrunk refit, to 1, the lasso.

    Returns:
        A ``Solution``, whose certificate is the refit's.

    Example:
        >>> X, y = [[1.0], [-1.0]], [3.0, -3.0]
        >>> relaxed_lasso(X, y, lam=2.0).coef.round(4).tolist()
        [3.0]
    """
    inputs, lams = read_inputs(X, y, **options), path.read_lam(lam)
    gamma = checks.as_float("gamma", gamma, ())
    checks.require("gamma", gamma, lambda g: (g >= 0) & (g <= 1), "between 0 and 1")
    chosen = path.fit_one(inputs, lams)
    path.raise_for(chosen.status, X)
    weights, relaxed = _relax(chosen, inputs.penalty_weights, gamma, lams)
    refit = path.fit_one(inputs._replace(penalty_weights=weights), relaxed, chosen.coef)
    refit = refit._replace(status=chosen.status + chosen.converged * refit.status)
    return path.publish(refit, inputs, X)


@portable()
def _relax(chosen: Solution, weights: Array, gamma: Array, lams: Array) -> tuple[Array, Array]:
    """The refit's penalty weights and λ. A negative λ passes a failure on."""
    relaxed = gamma * xp.minimum(lams, xp.finfo(lams.dtype).max)
    used = xp.any(xp.atleast_2d(chosen.coef) != 0, 0)
    return xp.where(used, weights, xp.inf), xp.where(chosen.converged, relaxed, -1)


@portable()
def _unless_failed(value: Array, status: Array) -> Array:
    return value * xp.where(status == 0, 1, xp.nan)
