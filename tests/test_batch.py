import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from bayeslasso_jax.batch.arguments import Arguments
from bayeslasso_jax.batch.checkpoints import Checkpoint
from bayeslasso_jax.batch.primitives import not_known_safe
from bayeslasso_jax.batch.program import Program, fit_program
from tests.batch_worker import KEYS, member
from tests.precision import tol
from tests.problems import TALL, regression


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.vmap(member))(KEYS)


@pytest.mark.slow
def test_any_chunk_size_gives_the_results_of_vmap(expected):
    assert_allclose(bl.batched(member, chunk_size=4)(KEYS), expected, atol=tol(1e-9, 1e-3))


@pytest.mark.very_slow
@pytest.mark.parametrize(("processes", "devices"), [(1, 3), (2, 2)])
def test_devices_and_hosts_give_the_results_of_vmap(expected, tmp_path, processes, devices):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.batch_worker", str(tmp_path), str(port), str(processes)]
    root = Path(__file__).parents[1]
    workers = [
        subprocess.Popen([*command, str(k)], env=environment, cwd=root) for k in range(processes)
    ]
    try:
        assert [worker.wait(240) for worker in workers] == [0] * processes
    finally:
        for worker in workers:
            worker.kill()
    for k in range(processes):
        found = pickle.loads((tmp_path / str(k)).read_bytes())
        assert_allclose(found["modes"][0], expected, atol=tol(1e-9, 1e-3))
        assert set(found["modes"][1]) == set(range(processes * devices))
        # The user's own factorisations get one device on each host, and ours get them all.
        assert_allclose(found["own"][0], 120)
        assert set(found["own"][1]) == set(range(processes))
        assert_allclose(found["tridiagonal"][0], 1 / 6, rtol=1e-5)
        assert set(found["tridiagonal"][1]) == set(range(processes))
    if processes == 1:
        assert_allclose(found["chains"][0], 1, atol=0.05)
        assert set(found["chains"][1]) == set(range(devices))
        assert_allclose(found["in_a_mesh"], [np.arange(6) ** 2 + 15] * 2)


@pytest.mark.slow
def test_independent_factorisations_do_not_hang_one_device():
    program = """
import os
if hasattr(os, "sched_setaffinity"):  # so that six batches are enough to occupy every thread
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax.numpy as jnp, numpy as np, bayeslasso_jax as bl
def roots(x, size):
    return sum(jnp.linalg.cholesky(k * k * x * jnp.eye(60)).sum() for k in range(1, 7)) / size
run, x = bl.batched(roots, (0, None)), np.arange(1.0, 601)
for _ in range(20):
    np.testing.assert_allclose(run(x, 60), 21 * np.sqrt(x), rtol=1e-5)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU can hang")
def test_batches_within_a_member_are_split_and_give_what_numpy_does():
    def solve(matrices, rhs):
        solution = jax.lax.cond(
            rhs[0] > 0, jnp.linalg.solve, lambda a, b: -jnp.linalg.solve(a, -b), matrices, rhs
        )
        slope = jax.grad(lambda a: jnp.linalg.slogdet(a)[1].sum())(matrices)
        return solution, slope, jnp.linalg.svd(matrices, compute_uv=False)

    rng = np.random.default_rng(0)
    matrices, rhs = rng.normal(size=(3, 2, 5, 30, 30)) + 20 * np.eye(30), rng.normal(size=30)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("members",))
    arguments = Arguments((matrices, rhs), (0, None))
    program = fit_program(solve, arguments, mesh, 3, None)
    assert not not_known_safe(program.traced.jaxpr)
    inverses = np.linalg.inv(matrices)
    expected = inverses @ rhs, inverses.mT, np.linalg.svd(matrices, compute_uv=False)
    for found, value in zip(program.run(arguments, False), expected, strict=True):
        assert_allclose(found, value, atol=tol(1e-12, 1e-4))


SHORT = {"num_chains": 2, "num_warmup": 5, "num_samples": 5}
OURS = {
    "lasso": lambda key, X, y: jax.grad(lambda y: bl.lasso(X, y, 1.0).coef.sum())(y),
    "path": lambda key, X, y: bl.lasso_path(X, y > 0, family="binomial").coef,
    "folds": lambda key, X, y: bl.cross_validate(X, y, folds=np.arange(40) % 4).loss,
    "sample": lambda key, X, y: bl.sample(key, X, y, **SHORT).coef,
    "wide": lambda key, X, y: bl.sample(key, X[:8], y[:8] > 0, family="binomial", **SHORT).coef,
    "exits": lambda key, X, y: bl.BrownianExit(-1.0, 1.0, y).sample(key),
    "steps": lambda key, X, y: bl.simulate_exit(key, -1.0, 1.0, y, dt=0.1, horizon=1.0),
    "random": lambda key, X, y: (
        jax.random.permutation(key, y) + jax.random.gamma(key, y) + jax.random.poisson(key, y)
    ),
}


def doubts(fn):
    keys = jax.random.split(jax.random.key(0), 200)
    arguments = Arguments((keys, np.ones((200, 40, 20)), np.ones((200, 40))), 0)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("members",))
    return not_known_safe(Program(fn, arguments, mesh, 200, 200).traced.jaxpr)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU can hang")
@pytest.mark.parametrize("name", OURS)
def test_our_functions_may_use_every_cpu_device(name):
    assert not doubts(OURS[name])


@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("fft", lambda y: jnp.fft.fft(y).real),
        ("lu", lambda y: jnp.linalg.solve(jnp.diag(y), y)),
        (
            "tridiagonal_solve",
            lambda y: jax.lax.linalg.tridiagonal_solve(y, y, y, y[:, None])[:, 0],
        ),
        ("pure_callback", lambda y: jax.pure_callback(np.sin, y, y, vmap_method="expand_dims")),
        ("ffi_call", lambda y: jax.ffi.ffi_call("unknown", y, vmap_method="expand_dims")(y)),
    ],
)
def test_other_operations_are_found_inside_loops_and_branches(name, fn):
    def nested(key, X, y):
        return jax.lax.fori_loop(0, 2, lambda k, y: jax.lax.cond(k > 0, jax.jit(fn), abs, y), y)

    assert name in doubts(nested)


@pytest.mark.slow
def test_a_failed_member_is_flagged_and_it_compiles_once(compilations):
    X, y = regression(TALL)
    ys = y[:, None] * np.arange(1.0, 8)
    ys[0, 2] = np.nan
    fit = bl.batched(bl.lasso, in_axes=(None, 1, None), chunk_size=3)
    compilations.clear()
    fits, again = fit(X, ys, 5.0), fit(X, ys[:, :5], 9.0)
    assert len(compilations) == 1 and len(again.coef) == 5
    assert fits.converged.tolist() == [k != 2 for k in range(7)]
    assert isinstance(fits.coef, np.ndarray)
    assert_allclose(fits.coef[6], bl.lasso(X, ys[:, 6], 5.0).coef, atol=tol(1e-10, 1e-3))


def test_pytrees_and_keys_pass_through():
    def split(parts):
        return {"key": jax.random.fold_in(parts["key"], 1), "sum": parts["a"] + parts["b"]}

    out = bl.batched(split, ({"key": 0, "a": 0, "b": None},), chunk_size=4)(
        {"key": KEYS, "a": np.arange(11), "b": 5}
    )
    assert out["sum"].tolist() == list(range(5, 16))
    assert out["key"][9] == jax.random.fold_in(KEYS[9], 1)


def test_chunks_shrink_to_fit_memory_and_device_memory_stays_flat(capsys):
    seen = []

    def greedy(x):
        jax.debug.callback(lambda: seen.append(sum(a.nbytes for a in jax.live_arrays())))
        matrix = jnp.sin(x + jnp.arange(10_000.0).reshape(100, 100))
        return jnp.trace(matrix @ matrix @ matrix)

    peaks = []
    for size in (100, 1000):
        seen.clear()
        bl.batched(greedy, memory=2e6, progress=True)(np.arange(float(size)))
        assert size / len(seen) < 2e6 / 80_000
        peaks.append(max(seen))
    assert peaks[1] <= peaks[0] + 1000 and "/1000" in capsys.readouterr().err
    with pytest.raises(ValueError, match="One member needs"):
        bl.batched(greedy, memory=1e3)(np.arange(3.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.batched(jnp.add)(np.ones(2), np.ones(3)), "share one positive length"),
        (lambda: bl.batched(jnp.add)(np.ones(2), 1.0), "axis 0 of an argument of shape"),
        (lambda: bl.batched(jnp.add, (0,))(np.ones(2), np.ones(2)), "does not match 2 arguments"),
        (lambda: bl.batched(jnp.sin, chunk_size=0), "chunk_size must be"),
        (lambda: jax.jit(bl.batched(jnp.sin))(np.ones(2)), "use jax.vmap"),
        (
            lambda: bl.batched(lambda x: jnp.full(10**6, x))(np.zeros(10**7)),
            "The results need",
        ),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_arrays_on_a_device_stay_there():
    def study(X, scale):
        return (X * scale).sum(0)

    X, scale = jnp.arange(42.0).reshape(3, 7, 2), jnp.ones(2)
    leaves = Arguments((X, scale), (1, None)).leaves
    assert all(isinstance(leaf, jax.Array) for leaf in leaves) and leaves[1] is scale
    assert_allclose(bl.batched(study, (1, None), chunk_size=3)(X, scale), X.sum(0))


@pytest.mark.slow
def test_a_study_that_is_cut_off_loses_one_chunk(tmp_path, monkeypatch):
    def study(factor=2.0, **options):
        def member(key, x):
            return {"draw": factor * jax.random.normal(key, (3,)), "flag": x > 4}

        run = bl.batched(member, checkpoint=tmp_path, devices=jax.devices()[:1], **options)
        return run(keys, np.arange(10))

    def save_until_killed(self, first, rows):
        if saved.append(first) or saved == [0, 3, 6]:
            raise KeyboardInterrupt
        save(self, first, rows)

    keys, saved, save = jax.random.split(jax.random.key(0), 10), [], Checkpoint.save
    monkeypatch.setattr(Checkpoint, "save", save_until_killed)
    with pytest.raises(KeyboardInterrupt):
        study(chunk_size=3)
    found = study(chunk_size=2)
    assert saved == [0, 3, 6, 6, 8] and found["flag"].tolist() == [False] * 5 + [True] * 5
    assert_allclose(found["draw"], jax.vmap(lambda key: 2 * jax.random.normal(key, (3,)))(keys))
    (tmp_path / f"{8:012}.npz").write_bytes(b"PK")
    assert_allclose(study(chunk_size=2)["draw"], found["draw"])
    assert saved[5:] == [8]
    with pytest.raises(ValueError, match="results of another function"):
        study(factor=3.0)
    with pytest.raises(ValueError, match="cannot tell if a callback"):
        bl.batched(
            lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"), checkpoint=tmp_path
        )(np.ones(2))
    keys = keys[::-1]
    with pytest.raises(ValueError, match="other arguments"):
        study()
