"""The suite runs in float64; ``JAX_ENABLE_X64=0`` runs it in float32."""

import atexit
import os
import tempfile

os.environ.setdefault("JAX_ENABLE_X64", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# The workers already fill the cores, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The workers share one store of programs, apart from the user's, and it starts empty.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = _cache.name
    atexit.register(_cache.cleanup)

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("float64") and not jax.config.jax_enable_x64:
        pytest.skip("needs float64")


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


@pytest.fixture(
    params=["cpu", pytest.param("lockstep", marks=[pytest.mark.slow, pytest.mark.float32])]
)
def either_device(request, monkeypatch):
    """Run as on a CPU, and along the branches that an accelerator takes."""
    if request.param == "cpu":
        yield
        return
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # JAX keys its caches on this setting, so no trace made for the CPU is reused.
    with jax.default_device(jax.devices()[0]):
        yield
