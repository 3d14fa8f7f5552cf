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
from tests.batch_worker import KEYS, member
from tests.precision import tol
from tests.problems import TALL, regression


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.vmap(member))(KEYS)


def test_any_chunk_size_gives_the_results_of_vmap(expected):
    assert_allclose(bl.batched(member, chunk_size=4)(KEYS), expected, atol=tol(1e-9, 1e-3))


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
    if processes == 1:
        assert_allclose(found["chains"][0], 1, atol=0.05)
        assert set(found["chains"][1]) == set(range(devices))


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
