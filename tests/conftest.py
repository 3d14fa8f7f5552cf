"""The suite runs in float64; ``JAX_ENABLE_X64=0`` runs it in float32."""

import atexit
import collections
import gc
import importlib
import os
import tempfile
import warnings
from pathlib import Path

os.environ.setdefault("JAX_ENABLE_X64", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# The workers already fill the cores, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# On a GPU, the first worker would take three quarters of the memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The workers share one store of programs, apart from the user's. Unless one is named, it is new.
if "BAYESLASSO_TEST_STORE" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["BAYESLASSO_TEST_STORE"] = _cache.name
    atexit.register(_cache.cleanup)
os.environ["XDG_CACHE_HOME"] = os.environ["BAYESLASSO_TEST_STORE"]

import jax
import pytest
from hypothesis import settings

from bayeslasso_jax.brownian import device
from bayeslasso_jax.mode import options

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Tracing makes millions of small objects, and by default Python searches them for cycles often.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most this many cases of each test")
    parser.addoption("--very-slow-cases", type=int, help="the same, for the very slow tests alone")
    parser.addoption("--lockstep", action="store_true", help="take an accelerator's branches")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """ArviZ writes a note of the day when imported, and fails if two workers do so at once."""
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module("arviz")


def pytest_itemcollected(item):
    if item.get_closest_marker("very_slow"):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    very_slow = [item for item in items if item.get_closest_marker("very_slow")]
    dropped = beyond(config.getoption("--cases"), items)
    dropped |= beyond(config.getoption("--very-slow-cases"), very_slow)
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]


def beyond(most, items):
    """Each case of a slow test compiles its own programs. Those kept are spread over its list."""
    if not most:
        return set()
    by_test = collections.defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    kept = {
        cases[k * (len(cases) - 1) // max(most - 1, 1)]
        for cases in by_test.values()
        for k in range(most)
    }
    return {item for item in items if not item.get_closest_marker("every_case")} - kept


def pytest_collection_finish():
    """The libraries live as long as the process, so the collector need not search them again."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("float64") and not jax.config.jax_enable_x64:
        pytest.skip("needs float64")


def pytest_runtest_teardown():
    """Linux allows a process 65,530 mappings. Each program takes dozens, and XLA aborts without."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(0)
    assert events, "the listener must see a compilation"
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Take the branches that an accelerator takes, with its solver."""
    monkeypatch.setattr(device, "is_accelerator", lambda _: True)
    monkeypatch.setattr(options, "ByPlatform", lambda _: options.Lockstep())
    # JAX keys its caches on this setting, so no trace made for the CPU is reused.
    with jax.default_device(jax.devices()[0]):
        yield


@pytest.fixture(autouse=True)
def _on_the_device_asked_for(request):
    if request.config.getoption("--lockstep") and not request.node.get_closest_marker("cpu_solver"):
        request.getfixturevalue("as_on_a_gpu")


@pytest.fixture(params=["cpu", pytest.param("lockstep", marks=pytest.mark.very_slow)])
def either_device(request):
    if request.param == "lockstep":
        request.getfixturevalue("as_on_a_gpu")
