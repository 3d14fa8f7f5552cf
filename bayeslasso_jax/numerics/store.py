"""Compiled programs on disk, in the user's cache folder. A failure here costs only time."""

import contextlib
import functools
import gzip
import hashlib
import os
import pickle
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable

from bayeslasso_jax.brownian.device import current_device
from bayeslasso_jax.numerics import cores

MOST_BYTES = 100_000_000
"""Beyond this, the programs that have gone unused for longest are deleted."""

_LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "optax")
_SETTINGS = (
    "jax_default_prng_impl",
    "jax_disable_most_optimizations",
    "jax_enable_x64",
    "jax_optimization_level",
    "jax_threefry_partitionable",
)
_PROCESSOR_FACTS = ("model name", "flags", "Features", "CPU implementer", "CPU part")


def key_for(description: str) -> str:
    """The name of a program, for this source, these libraries and settings, and this processor."""
    device, settings = current_device(), jax.config.values
    facts = (
        description,
        _installation(),
        processor(),
        cores.available(),
        (device.id, device.device_kind, device.client.platform_version),
        [settings.get(name) for name in _SETTINGS],
        os.environ.get("XLA_FLAGS"),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def load(key: str) -> Any:
    """The program of this name, or None if it is missing or damaged."""
    # Whatever damage can make gzip, pickle or XLA raise, the answer is to compile again.
    with contextlib.suppress(Exception):
        # gzip checks its checksum, before anything reads the program.
        name, code, in_tree, out_tree = pickle.loads(
            gzip.decompress(_open().load_item([key], verbose=0))
        )
        if name == key:
            if b"lapack_" in code:
                _load_lapack()
            device = current_device()
            return serialize_executable.deserialize_and_load(
                code, in_tree, out_tree, backend=device.client, execution_devices=[device]
            )
    return None


def save(key: str, program: Any) -> None:
    with contextlib.suppress(OSError, ValueError, NotImplementedError, Warning):
        store, entry = _open(), (key, *serialize_executable.serialize(program))
        store.dump_item([key], gzip.compress(pickle.dumps(entry), 1), verbose=0)
        store.enforce_store_limits(MOST_BYTES)


def folder() -> Path:
    moved = jax.config.values["jax_compilation_cache_dir"]
    if moved and "://" not in moved:
        return Path(moved, "bayeslasso_jax")
    return platformdirs.user_cache_path("bayeslasso_jax", appauthor=False)


def _open() -> Any:
    """The store holds code that will be run, so nobody else may be able to write to it."""
    from joblib import Memory

    if (
        not jax.config.values["jax_enable_compilation_cache"]
        or not (path := folder()).is_absolute()
    ):
        raise PermissionError("the store is turned off, or there is no home folder")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid"):
        status = path.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError("others can write to the store")
        if status.st_mode & 0o077:
            path.chmod(0o700)
    if not os.access(path, os.W_OK):
        raise PermissionError("the store is read-only")
    return Memory(path / "programs", verbose=0).store_backend


@functools.cache
def _installation() -> tuple:
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    return source.hexdigest(), sys.version, [metadata.version(name) for name in _LIBRARIES]


@functools.cache
def processor() -> tuple:
    """Where the system does not list the instruction set, each machine has its own programs."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        if facts := sorted({line for line in lines if line.startswith(_PROCESSOR_FACTS)}):
            return platform.machine(), *facts
    return platform.machine(), platform.node()


@functools.cache
def _load_lapack() -> None:
    """jaxlib finds LAPACK when it first lowers a call to it, which loading does not do."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
