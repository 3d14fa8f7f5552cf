import jax
import numpy as np
import pytest


@pytest.fixture(autouse=True)
def single_precision():
    """The estimators must reach float64 by themselves, and put the setting back."""
    with jax.enable_x64(False):
        yield
        assert not jax.config.jax_enable_x64


@pytest.fixture(scope="session")
def data():
    """One shape for every test, because each new one compiles."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 5)) + 0.5 * rng.normal(size=(60, 1))) * [3, 1, 1, 0.5, 1] + 1
    return X, X @ [1, -2, 0.5, 0, 0] + 4 + rng.normal(size=60)


@pytest.fixture(scope="session")
def labels(data):
    noise = np.random.default_rng(1).logistic(size=60)
    return np.where(data[1] + 2 * noise > 3.5, "sick", "healthy")
