"""The cost and accuracy of hypergradients beside jaxopt, and what tuning achieves, in float64."""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import header, load, parser_with_data, row, timed, timed_in_turn
from jax.test_util import check_grads

import bayeslasso_jax as bl


def jaxopt_loss(X: Any, y: Any, X_test: Any, y_test: Any, tol: Any) -> Callable:
    """FISTA with a fixed step, and a direct solve in the backward pass."""
    with warnings.catch_warnings(action="ignore"):
        import jaxopt

    solver = jaxopt.ProximalGradient(
        lambda coef: 0.5 * jnp.sum((y - X @ coef) ** 2),
        jaxopt.prox.prox_lasso,
        stepsize=1 / np.linalg.norm(X, 2) ** 2,
        tol=tol,
        maxiter=10**6,
        implicit_diff_solve=jaxopt.linear_solve.solve_lu,
    )

    def loss(lam: jax.Array) -> jax.Array:
        return jnp.mean((y_test - X_test @ solver.run(jnp.zeros(X.shape[1]), lam).params) ** 2)

    return loss


def gradients(name: str, X: np.ndarray, y: np.ndarray) -> None:
    """It stops with an error if finite differences disagree with the first two derivatives."""
    test = np.arange(len(y)) % 3 == 0
    X, y = X - X[~test].mean(0), y - y[~test].mean()
    data = X[~test], y[~test], X[test], y[test]
    X, y, X_test, y_test = data
    lam, ones = 0.02 * np.abs(y @ X).max(), jnp.ones(X.shape[1])
    coef = np.asarray(bl.lasso(X, y, lam).coef)
    used = coef != 0
    slope = -np.linalg.solve(X[:, used].T @ X[:, used], np.sign(coef[used]))
    exact = -2 * np.mean((y_test - X_test @ coef) * (X_test[:, used] @ slope))

    def loss(lam: jax.Array, weights: jax.Array, data: tuple) -> jax.Array:
        return bl.holdout_loss(*data[:2], lam, *data[2:], penalty_weights=weights)

    on_device = jax.device_put(data)
    programs = [jax.jit(loss), *(jax.jit(jax.value_and_grad(loss, k)) for k in (0, 1))]
    fit, one, many = timed_in_turn([lambda f=f: f(lam, ones, on_device) for f in programs], 300)
    cells = [1e3 * fit.seconds, one.seconds / fit.seconds, many.seconds / fit.seconds]
    cells += [one.first - one.seconds, f"{abs(one.result[1] / exact - 1):.0e}"]
    options = {"order": 2, "eps": 1e-6, "atol": 0, "rtol": 1e-5}
    check_grads(
        jax.jit(lambda log_lam: loss(jnp.exp(log_lam), ones, data)), (np.log(lam),), **options
    )
    if importlib.util.find_spec("jaxopt"):
        # Its loosest tolerance that gives the gradient to 1e-8, or the first that takes too long.
        program = jax.jit(jax.value_and_grad(lambda lam, tol: jaxopt_loss(*data, tol)(lam)))
        program(lam, np.float64(1))
        for tol in 10.0 ** -np.arange(4, 12):
            rival = timed(lambda tol=tol: program(lam, tol), warm=False)
            if (error := abs(rival.result[1] / exact - 1)) < 1e-8 or rival.seconds > 3:
                break
        cells += [rival.seconds / one.seconds, f"{error:.0e}"]
    row(name, *cells)


def two_penalties(name: str, X: np.ndarray, y: np.ndarray) -> None:
    tuned = bl.tune(X, y, tune_l2=True)
    lams = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 1e-3, 30)
    penalties = len(y) * np.geomspace(1e-4, 1e2, 30)
    grid = np.min([bl.cross_validate(X, y, lams, l2=l2).loss for l2 in penalties])
    row(name, len(tuned.history.loss), f"{tuned.loss / grid:.4f}")


def weights_on_fresh_rows(name: str, X: np.ndarray, y: np.ndarray) -> None:
    """Five outer folds. The groups are up to 20 runs of neighbouring columns."""
    p, outer = X.shape[1], np.random.default_rng(0).permutation(len(y)) % 5
    settings: list[dict[str, Any]] = [{}, {"groups": np.arange(p) * 20 // p}]
    settings += [{"groups": "features", "guard": guard} for guard in (True, False)]
    errors = np.zeros(len(settings))
    for fold in range(5):
        weights = 1.0 * (outer != fold)
        for k, options in enumerate(settings):
            fit = bl.tune(X, y, sample_weight=weights, **options).solution
            errors[k] += (1 - weights) @ (np.asarray(fit.predict(X)) - y) ** 2
    row(name, *(f"{ratio:.2f}" for ratio in errors[1:] / errors[0]))


def twenty_groups() -> tuple[np.ndarray, np.ndarray]:
    """20 groups of 10 columns, each with 0.6 of the signal of the one before."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 200))
    return X, X @ (0.6 ** (np.arange(200) // 10) * rng.normal(size=200) / 2) + rng.normal(size=200)


def main() -> None:
    parser = parser_with_data(__doc__, ("diabetes64", "eyedata", "gasoline"))
    parts = ["gradients", "grid", "weights"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    sets = {name: load(args.data, name) for name in args.sets}

    if "gradients" in args.parts:
        costs = "fit, ms", "with d/dλ, × fit", "with p derivatives, × fit", "compilation, s"
        header("held-out error", *costs, "our error", "jaxopt / ours", "its error")
        for name, data in sets.items():
            gradients(name, *data)
    if "grid" in args.parts:
        header("tuning λ and l2", "points tried", "loss over the best of a 30 × 30 grid")
        for name, data in sets.items():
            two_penalties(name, *data)
    if "weights" in args.parts:
        header("test error over the tuned lasso's", "20 groups", "per feature", "and unguarded")
        for name, data in ({"unequal groups": twenty_groups()} | sets).items():
            weights_on_fresh_rows(name, *data)


if __name__ == "__main__":
    main()
