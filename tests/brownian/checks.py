"""Statistical assertions, and a jit for tests that compile for longer than they run."""

import functools

import jax
import numpy as np
from scipy import stats

KEY = jax.random.key(0)


def quick_options():
    """No LLVM optimisation, and XLA's older and quicker code generator where it still exists."""
    plain = {"xla_backend_optimization_level": 0}
    older = {**plain, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs).lower(1.0).compile(older)
    except jax.errors.JaxRuntimeError:
        return plain
    return older


quick_jit = functools.partial(jax.jit, compiler_options=quick_options())


def assert_mean(draws, expected):
    """The mean of the draws is within four standard errors."""
    draws = np.asarray(draws, float)
    error = draws.std(axis=0) / np.sqrt(len(draws))
    np.testing.assert_array_less(abs(draws.mean(axis=0) - expected), 4 * error)


def assert_uniform(levels):
    assert stats.kstest(np.asarray(levels, float), "uniform").pvalue > 1e-3
