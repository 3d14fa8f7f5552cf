import csv
import io
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeslasso_jax.report.spreadsheet import csv_bytes
from bayeslasso_jax.storage.atomic import check_outputs, write_outputs


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.rglob("*")}


def cells(frame):
    return list(csv.reader(io.StringIO(csv_bytes(frame).decode("utf-8-sig"), newline="")))


def test_text_bytes_and_writers_land_in_a_new_folder(tmp_path):
    out = tmp_path / "out"
    write_outputs({out / "a": "1", out / "b": b"2", out / "c.nc": lambda p: p.write_text(p.name)})
    assert contents(tmp_path) == {"out": False, "a": "1", "b": "2", "c.nc": "c.nc"}


def test_existing_files_are_replaced_only_on_request(tmp_path):
    (tmp_path / "old").write_text("before")
    files = {tmp_path / "new": "1", tmp_path / "old": "2"}
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_outputs(files)
    assert contents(tmp_path) == {"old": "before"}
    write_outputs(files, overwrite=True)
    assert contents(tmp_path) == {"new": "1", "old": "2"}


def test_an_interrupted_writer_leaves_nothing(tmp_path):
    def interrupted(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_outputs({tmp_path / "x/y/a": "1", tmp_path / "x/y/b": interrupted})
    assert contents(tmp_path) == {}


def test_a_failed_rename_restores_the_old_files(tmp_path, monkeypatch):
    def replace(source, destination, replace=os.replace):
        if destination == tmp_path / "c":
            raise PermissionError("open in a spreadsheet")
        replace(source, destination)

    (tmp_path / "a").write_text("before")
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError):
        write_outputs({tmp_path / name: "after" for name in "abc"}, overwrite=True)
    assert contents(tmp_path) == {"a": "before"}


def test_the_early_check_finds_what_would_fail_and_creates_nothing(tmp_path):
    data = tmp_path / "data"
    data.write_text("x")
    check_outputs([tmp_path / "out/a"])
    for paths, message in [
        ([data / "a"], "is not a folder"),
        ([tmp_path], "not a file"),
        ([data], "is an input"),
        ([tmp_path / "a", tmp_path / "b/../a"], "Two outputs"),
    ]:
        with pytest.raises((OSError, ValueError), match=message):
            check_outputs(paths, overwrite=True, inputs=[data])
    assert contents(tmp_path) == {"data": "x"}


def test_formulas_stay_text_and_negative_numbers_stay_numbers():
    frame = pd.DataFrame({"=1+1": ["+x", "@a", "-1+2", "-3", "é=b"], "b": [-1.5, None, 0, 1, 2]})
    assert cells(frame) == [
        ["'=1+1", "b"],
        ["'+x", "-1.5"],
        ["'@a", ""],
        ["'-1+2", "0.0"],
        ["-3", "1.0"],
        ["é=b", "2.0"],
    ]


@given(st.text('=+-@ \t\r\n",;aé'), st.floats(allow_nan=False))
def test_cells_survive_and_none_starts_a_formula(text, number):
    written, value = cells(pd.DataFrame({"a": [text], "b": [number]}))[1]
    assert written.removeprefix("'") == text
    assert not written.lstrip().startswith(("=", "+", "-", "@"))
    assert float(value) == number


def test_sigterm_during_a_write_leaves_nothing_and_still_ends_the_process(tmp_path):
    program = (
        "import signal, sys; from bayeslasso_jax.storage.atomic import write_outputs\n"
        "write_outputs({sys.argv[1] + '/a': 'a', sys.argv[1] + '/b': "
        "lambda path: signal.raise_signal(signal.SIGTERM)})"
    )
    done = subprocess.run([sys.executable, "-c", program, str(tmp_path)], check=False)
    assert done.returncode == -signal.SIGTERM and not list(tmp_path.iterdir())
