"""The suite runs in float64; ``JAX_ENABLE_X64=0`` runs it in float32."""

import os

os.environ.setdefault("JAX_ENABLE_X64", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("float64") and not jax.config.jax_enable_x64:
        pytest.skip("needs float64")
