import numpy as np
import pandas as pd
import pytest

from bayeslasso_jax.cli import main


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run in a scratch folder; return the exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    return lambda line, *more: (main([*line.split(), *more]), *capsys.readouterr())


@pytest.fixture
def frame(tmp_path):
    """Saved as data.csv. Tests keep its shape where they can, because each new one compiles."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5)) * [100, 1, 1, 1, 1]
    table = pd.DataFrame(X, columns=["sigma", "=1+1", "<b>築", "intercept", r"$\x$"])
    table["y"] = X @ [0.05, -3, 1, 0, 0] + 10 + rng.normal(size=60)
    table.to_csv(tmp_path / "data.csv", index=False)
    return table
