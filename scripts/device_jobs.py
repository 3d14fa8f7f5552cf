"""The jobs of bench_device.py. Each gives a call to time, whose first few answers are compared."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import plain_numpyro
from common import peak_megabytes, synthetic, timed
from sklearn.linear_model import Lasso

import bayeslasso_jax as bl

LAM, CHECKED = 20.0, 16
Call = Callable[[], Any]
jax.config.update("jax_enable_x64", True)


def keys(count: int) -> jax.Array:
    """Member k is the same whatever the count."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(count))


def regression(key: jax.Array, n: int, p: int) -> tuple[jax.Array, jax.Array]:
    data = jax.random.normal(key, (n, p + 1))
    return data[:, 1:], data[:, :6].sum(1)


def regressions(count: int, n: int, p: int) -> tuple[jax.Array, jax.Array]:
    return jax.jit(jax.vmap(lambda key: regression(key, n, p)))(keys(count))


def lassos(count: int) -> Call:
    data, run = regressions(count, 100, 200), bl.batched(lambda X, y: bl.lasso(X, y, LAM).coef)
    return lambda: run(*data)


def outcomes(count: int) -> Call:
    X, y = regression(jax.random.key(0), 71, 4000)
    ys = y + jax.vmap(lambda key: jax.random.normal(key, y.shape))(keys(count))
    run = bl.batched(lambda X, y: bl.lasso(X, y, LAM).coef[:10], (None, 0))
    return lambda: run(X, ys)


def posteriors(count: int) -> Call:
    arguments = keys(count), *regressions(count, 442, 10)
    run = bl.batched(lambda key, X, y: bl.sample(key, X, y, num_chains=1).coef.mean((0, 1)))
    return lambda: run(*arguments)


def chains(count: int) -> Call:
    X, y = regression(jax.random.key(0), 442, 10)
    options = {"num_chains": count, "num_warmup": 100, "num_samples": 50}
    return lambda: np.mean(np.asarray(bl.sample(jax.random.key(0), X, y, **options).coef), (0, 1))


def exits(count: int) -> Call:
    draw = jax.jit(lambda key: bl.BrownianExit(-0.5, 2.0, 0.7).sample(key, (count,)).time)
    return lambda: draw(jax.random.key(0))


def one_cv(_: int) -> Call:
    X, y = synthetic(442, 64)
    return lambda: bl.cross_validate(X, y).loss


def one_posterior(_: int) -> Call:
    X, y = synthetic(442, 10)
    return lambda: np.mean(np.asarray(bl.sample(jax.random.key(0), X, y).coef), (0, 1))


def large_path(rows: int) -> Call:
    X, y = synthetic(rows, 4 * rows)
    return lambda: np.asarray(bl.lasso_path(X, y).predict(X[:CHECKED]))[-1]


def scikit_learn(count: int) -> Call:
    X, y = map(np.asarray, regressions(count, 100, 200))
    lasso = Lasso(LAM / 100, tol=5e-9, max_iter=10**6)
    return lambda: np.array([lasso.fit(*data).coef_ for data in zip(X, y, strict=True)])


def plain_nuts(_: int) -> Call:
    (X, y), run = regressions(1, 442, 10), jax.jit(plain_numpyro.run, static_argnums=3)
    return lambda: run(jax.random.key(0), X[0], y[0], "gaussian")["coef"]


def polyagamma(count: int) -> Call:
    module = importlib.import_module("polyagamma")
    return lambda: module.random_polyagamma(1, 1.4, size=count)


def measure(job: str, count: int) -> tuple[float, float, np.ndarray, str]:
    """The warm seconds, the first call's, the first answers, and the default device."""
    run = timed(globals()[job](count), budget=1.0)
    return run.seconds, run.first, np.asarray(run.result[:CHECKED]), jax.devices()[0].device_kind


def peak_memory(count: int) -> list[float]:
    """The device's peak so far in MB, after ``count`` simulated lassos, then ten times as many."""
    run, peaks = bl.batched(lambda key: bl.lasso(*regression(key, 100, 200), LAM).coef[0]), []
    for size in (count, 10 * count):
        run(keys(size))
        stats = jax.devices()[0].memory_stats()
        peaks.append(stats["peak_bytes_in_use"] / 2**20 if stats else peak_megabytes())
    return peaks
