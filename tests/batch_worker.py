"""One process of a run over several devices and hosts: FOLDER PORT PROCESSES INDEX."""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, PartitionSpec

import bayeslasso_jax as bl

if __name__ == "__main__" and int(sys.argv[3]) > 1:
    jax.distributed.initialize(
        coordinator_address=f"127.0.0.1:{sys.argv[2]}",
        coordinator_bind_address=f"127.0.0.1:{sys.argv[2]}",
        num_processes=int(sys.argv[3]),
        process_id=int(sys.argv[4]),
        cluster_detection_method="deactivate",
    )

KEYS = jax.random.split(jax.random.key(0), 11)


def member(key):
    data = jax.random.normal(key, (20, 4))
    return bl.lasso(data[:, 1:], data[:, 0] + data[:, 1], 2.0).coef


def posterior_mean(key):
    """A hundred of these are a batch of factorisations large enough to hang several devices."""
    X = jax.random.normal(key, (400, 12))
    y = X[:, 0] + 0.1 * jax.random.normal(jax.random.fold_in(key, 1), (400,))
    return bl.sample(key, X, y, num_chains=2, num_warmup=20, num_samples=20).coef[..., 0].mean()


def own_factorisation(key):
    return jnp.linalg.cholesky(4 * jnp.eye(60) + 0 * jax.random.normal(key)).trace()


def own_tridiagonal(key):
    """Far from the ends, the solution of x + 4x + x = 1."""
    ones = 1 + 0 * jax.random.normal(key, (2000,))
    bands = ones.at[0].set(0), 4 * ones, ones.at[-1].set(0)
    return jax.lax.linalg.tridiagonal_solve(*bands, jnp.ones((2000, 4)))[1000, 0]


def in_a_mesh(axis_type):
    with jax.set_mesh(jax.make_mesh((jax.device_count(),), ("rows",), (axis_type,))):
        x = jax.device_put(jnp.arange(6.0), PartitionSpec("rows"))
        run = bl.batched(lambda key, own, shared: (key, own**2 + shared.sum()), (0, 0, None))
        keys, values = run(jax.random.split(jax.random.key(0), 6), x, x)
        assert jax.vmap(jax.random.normal)(keys).shape == (6,)
        assert jax.sharding.get_mesh().axis_names == ("rows",)
        return values


def on_devices(fn, keys):
    return bl.batched(lambda key: (fn(key), jax.lax.axis_index("members")))(keys)


if __name__ == "__main__":
    many = jax.random.split(jax.random.key(1), 300)
    found = {"modes": on_devices(member, KEYS), "own": on_devices(own_factorisation, many)}
    found["tridiagonal"] = on_devices(own_tridiagonal, many)
    if int(sys.argv[3]) == 1:
        found["in_a_mesh"] = [in_a_mesh(kind) for kind in (AxisType.Auto, AxisType.Explicit)]
        found["chains"] = on_devices(posterior_mean, many)
    Path(sys.argv[1], sys.argv[4]).write_bytes(pickle.dumps(found))
