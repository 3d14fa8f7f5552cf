"""What sets the lockstep solver apart. ``pytest --lockstep`` runs the other files on it too."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeslasso_jax as bl
from bayeslasso_jax.designs.dense import Dense
from bayeslasso_jax.designs.shared import Shared
from bayeslasso_jax.numerics import pools
from scripts.counting import with_turns
from tests.mode import certificates
from tests.precision import tol
from tests.problems import TALL, WIDE, optimality_error, regression


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "family", "l2"),
    [
        (WIDE, "gaussian", 0.0),
        pytest.param(
            (70, 400), "binomial", 0.3, marks=[pytest.mark.very_slow, pytest.mark.float32]
        ),
    ],
)
def test_a_whole_path_takes_few_turns(shape, family, l2):
    X, y = regression(shape, family=family)
    fit = functools.partial(bl.lasso_path, family=family, l2=l2)
    path, turns = with_turns(functools.partial(fit, solver="lockstep"))(X, y)
    assert 5 < turns <= 75 and path.converged.all()
    assert optimality_error(X, y, path.lams[80], path.at(80), family=family, l2=l2) < tol(
        1e-12, 1e-4
    )
    if jax.config.jax_enable_x64:
        assert_array_equal(path.coef[1:] != 0, fit(X, y).coef[1:] != 0)


def test_the_count_sees_loops_within_loops():
    def count_down(x):
        return jax.lax.while_loop(lambda x: x > 0, lambda x: x - 1, x)

    twice = jax.jit(lambda x: jax.lax.map(jax.vmap(count_down), jnp.stack([x, x + 1])))
    assert with_turns(twice)(np.array([3, 7]))[1] == 7 + 8


@pytest.mark.slow
def test_one_slow_member_holds_up_only_a_small_pool():
    steps_taken = []

    def step(by, left):
        jax.debug.callback(lambda _: steps_taken.append(1), left)
        return left - by

    wide = pools.Stage(lambda _, left: left > 0, step, most=10**6, leaves=1 / 16)
    stages, left = [wide, wide._replace(share=1 / 16, leaves=0)], np.r_[100, np.full(255, 3)]
    for shape in ((256,), (64, 4)):
        run = functools.partial(pools.run, stages, 1)
        for _ in shape:
            run = jax.vmap(run)
        steps_taken.clear()
        assert not np.asarray(run(left.reshape(shape))).any()
        jax.effects_barrier()
        assert len(steps_taken) <= 3 * 256 + 97 * 32


def test_a_shared_design_is_the_dense_one():
    X, y = regression(TALL)
    weights = np.r_[np.zeros(20), np.arange(40) % 3]
    X[:, 0], X[20:, 1], X[0, 2] = X[:, 0] + tol(1.7e9, 1e3), 5.0, 1e30
    arguments = jnp.asarray(weights), True, jnp.arange(12) != 3
    ours, dense = (kind(jnp.asarray(X)).standardised(*arguments) for kind in (Shared, Dense))
    assert_array_equal(ours.usable, dense.usable)
    assert_allclose(ours[1:3], dense[1:3], tol(1e-13, 1e-5))
    gradients = (x.design.transpose_times(weights * y) for x in (ours, dense))
    assert_allclose(*gradients, atol=tol(1e-12, 1e-4))


@pytest.mark.very_slow
@pytest.mark.float64
@pytest.mark.every_case
@pytest.mark.parametrize(
    ("seed", "shape", "family", "kind"),
    [(2649, WIDE, "gaussian", "plain"), (183316, TALL, "binomial", "rare")],
)
def test_a_tiny_lam_does_not_send_the_iteration_round_in_circles(seed, shape, family, kind):
    X, y, options = certificates.problem(seed, shape, family, kind)
    lam = 1e-6 * bl.lam_max(X, y, family=family, **options)
    found, expected = (
        bl.lasso(X, y, lam, family=family, solver=solver, **options).predict(X)
        for solver in ("lockstep", "sequential")
    )
    assert_allclose(found, expected, atol=1e-6 * y.std())


@pytest.mark.very_slow
@pytest.mark.float64
@pytest.mark.every_case
@pytest.mark.parametrize(("shares_x", "most"), [(True, 0.5), (False, 3)])
def test_workspace_beside_the_inputs(shares_x, most):
    def fit(X, y, weights):
        return bl.lasso(X, y, 1.0, sample_weight=weights, solver="lockstep").coef

    # Enough members to dwarf the fixed scratch space of a GPU's libraries.
    size, n, p = (128, 200, 4000) if shares_x else (4096, 100, 200)
    X, y = (jax.ShapeDtypeStruct(x, float) for x in ((size,) * (not shares_x) + (n, p), (size, n)))
    program = jax.jit(jax.vmap(fit, (None if shares_x else 0, 0, 0))).lower(X, y, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < most * size * 8 * n * p


@pytest.mark.very_slow
def test_a_call_goes_to_the_device_that_suits_it(monkeypatch):
    """The first of two CPU devices plays the accelerator."""
    program = """
import jax, numpy as np, bayeslasso_jax as bl
from bayeslasso_jax.brownian import device
from bayeslasso_jax.mode import options
from bayeslasso_jax.numerics import placement

device.is_accelerator = lambda x: x.id == 0
chosen, choose = [], options._read_solver

def read_solver(*args):
    chosen.append((type(choose(*args)).__name__, device.current_device().id))
    return choose(*args)

options._read_solver = read_solver
X, (gpu, cpu) = np.random.default_rng(0).normal(size=(20, 3)), jax.devices()
fit = lambda X: bl.lasso(X, X[:, 0] + X[:, 1] ** 2, 1.0).coef
found = [fit(jax.device_put(X, gpu)), jax.jit(fit)(X)]
bl.sample(jax.random.key(0), X, X[:, 0] ** 2, num_samples=5).resume(5)
placement._LEAST_ENTRIES = 1
found += [fit(X), fit(jax.device_put(X, cpu))]
np.testing.assert_allclose(found, [found[0]] * 4, atol=1e-5)
assert chosen == [("Sequential", 1), ("ByPlatform", 0), ("Lockstep", 0), ("Sequential", 1)], chosen
# A batch knows its devices, so it traces one solver.
for target, name in ((gpu, "Lockstep"), (cpu, "Sequential")):
    np.testing.assert_allclose(bl.batched(fit, devices=[target])(X[None])[0], found[0], atol=1e-5)
    assert chosen[-1] == (name, target.id), chosen
"""
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    subprocess.run([sys.executable, "-c", program], check=True)
