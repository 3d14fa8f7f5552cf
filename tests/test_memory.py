from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import bayeslasso_jax as bl
from bayeslasso_jax.numerics import memory
from bayeslasso_jax.posterior.sampling import driver

MB = 10**6


def version_2(limit, used=0, cache=0):
    stat = f"anon 1\nfile {used}\nactive_file {cache // 4}\ninactive_file {3 * cache // 4}\n"
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


def version_1(limit, used=0, cache=0):
    stat = f"inactive_file 0\ntotal_active_file 0\ntotal_inactive_file {cache}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up control groups on a machine with 1,000 MB available."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000 * MB))
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)

    def set_up(membership, groups):
        if membership:
            (tmp_path / "membership").write_text(membership)
        for folder, files in groups.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            for name, value in files.items():
                (tmp_path / folder / name).write_text(f"{value}".strip() + "\n")

    return set_up


@pytest.mark.parametrize(
    ("membership", "groups", "megabytes"),
    [
        (None, {}, 1000),
        ("0::/", {".": version_2("max", 5 * MB)}, 1000),
        ("0::/", {".": version_2(5000 * MB)}, 1000),
        ("0::/", {".": version_2(100 * MB, 70 * MB, 40 * MB)}, 70),
        ("0::/", {".": version_2(100 * MB, 101 * MB)}, 0),
        ("0::/", {".": {"memory.max": 100 * MB, "memory.current": 10 * MB}}, 90),
        ("0::/job/step", {"job": version_2(90 * MB, 50 * MB), "job/step": version_2(60 * MB)}, 40),
        ("5:cpu:/other\n4:memory:/docker/a\n0::/", {"memory": version_1(90 * MB, 50 * MB, MB)}, 41),
        ("4:memory:/a/b", {"memory/a": version_1(30 * MB), "memory/a/b": version_1(2**63)}, 30),
    ],
)
def test_the_tightest_limit_counts_and_cached_files_do_not(machine, membership, groups, megabytes):
    machine(membership, groups)
    assert memory.available_bytes() == megabytes * MB


def test_runs_too_large_for_the_group_are_refused(machine):
    machine("0::/", {".": version_2(MB)})
    with pytest.raises(ValueError, match=r"0\.001 GB is available"):
        bl.sample(jax.random.key(0), np.eye(20), np.arange(20.0), num_samples=10_000)
    with pytest.raises(ValueError, match=r"0\.001 GB is available"):
        bl.batched(lambda x: jnp.full(100, x))(np.zeros(10_000))


def test_the_accelerator_that_is_asked_is_one_of_this_process(monkeypatch):
    local = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": MB})
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(), local])
    monkeypatch.setattr(jax, "local_devices", lambda backend: [local])
    with pytest.raises(ValueError, match=r"0\.001 GB is available"):
        driver.require_room(1000, 1000, 0)
