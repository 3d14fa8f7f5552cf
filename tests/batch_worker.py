"""One process of a run over several devices and hosts: FOLDER PORT PROCESSES INDEX."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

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


if __name__ == "__main__":
    results, devices = bl.batched(lambda key: (member(key), jax.lax.axis_index("members")))(KEYS)
    np.savez(f"{sys.argv[1]}/{sys.argv[4]}.npz", results=results, devices=jnp.asarray(devices))
