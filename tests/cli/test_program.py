import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_diabetes

import bayeslasso_jax
from bayeslasso_jax import NumericalError, Status
from bayeslasso_jax.cli import demo, main

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


def python(*arguments, **options):
    root = Path(bayeslasso_jax.__file__).parents[1]
    return subprocess.run(
        [sys.executable, *arguments], cwd=root, stderr=subprocess.PIPE, text=True, **options
    )


def test_demo_finds_the_known_effects(command):
    code, out, err = command("demo")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    clear = {k for k in list(rows)[2:12] if float(rows[k][3]) * float(rows[k][4]) > 0}
    assert (code, err) == (0, "")
    assert clear == {"sex", "bmi", "bp", "s5"}
    assert rows["age"][0] == "0"
    assert "The chains have mixed" in out


@pytest.mark.parametrize("files", [demo._FILES, ("moved", "away")])
def test_the_demo_reads_what_scikit_learn_loads(files, monkeypatch):
    monkeypatch.setattr(demo, "_FILES", files)
    (X, y), data = demo.read_diabetes(), load_diabetes(scaled=False)
    assert (X.tolist(), y.tolist()) == (data.data.tolist(), data.target.tolist())
    assert list(demo._NAMES) == data.feature_names


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"bayeslasso \d+\.\d+\S*\n", capsys.readouterr().out)


def test_a_numerical_failure_is_exit_code_one(command, monkeypatch):
    def fail(_):
        raise NumericalError(Status.NO_OPTIMUM)

    monkeypatch.setattr(demo, "run", fail)
    assert command("demo") == (1, "", f"bayeslasso: error: {Status.NO_OPTIMUM.message}\n")


def test_an_ascii_terminal_gets_escapes(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.setattr(demo, "run", lambda _: print("築", end=""))
    assert main(["demo"]) == 0
    assert sys.stdout.buffer.getvalue() == rb"\u7bc9"


@pytest.mark.slow
@posix
def test_a_closed_pipe_is_quiet():
    read, write = os.pipe()
    os.close(read)
    done = python("-m", "bayeslasso_jax", "exit-time", "--paths", "10", stdout=write)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, "")


@posix
def test_startup_is_light_and_ctrl_c_is_clean():
    script = """
import signal, sys
from bayeslasso_jax.cli import demo
from bayeslasso_jax.cli import main
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
signal.signal(signal.SIGINT, signal.default_int_handler)
demo.run = lambda _: signal.raise_signal(signal.SIGINT)
main(["demo"])
"""
    done = python("-c", script)
    assert (done.returncode, done.stderr.strip()) == (-signal.SIGINT, "bayeslasso: interrupted")
