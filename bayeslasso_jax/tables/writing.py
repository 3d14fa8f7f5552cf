"""Output files that appear together or not at all, and CSV that a spreadsheet will not execute."""

import csv
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import pandas as pd

AnyPath = TypeVar("AnyPath", bound=str | os.PathLike[str])
Content = str | bytes | Callable[[Path], object]

_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The frame, without its index, as CSV in which text that would be a formula gets a ``'``."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return "" if pd.isna(value) else value
        risky = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if risky else value

    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, frame.columns))
    writer.writerows(map(cell, row) for row in frame.itertuples(index=False, name=None))
    text = buffer.getvalue()
    # Excel needs a byte-order mark to read UTF-8; other readers are spared it where they can be.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def check_outputs(
    paths: Iterable[str | os.PathLike[str]],
    *,
    overwrite: bool = False,
    inputs: Iterable[str | os.PathLike[str]] = (),
) -> None:
    """Raise now what writing these files would raise later. Leaves nothing behind.

    Files among ``inputs`` are refused even with ``overwrite``.
    """
    sources = [source for source in inputs if os.path.exists(source)]
    seen = set()
    for path in map(Path, paths):
        real = os.path.realpath(path)
        if real in seen:
            raise ValueError(f"Two outputs would both be written to {path}. Rename one.")
        seen.add(real)
        if path.exists() and not path.is_file():
            raise OSError(f"{path} is a folder or a device, not a file. Choose another name.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise ValueError(f"{path} is an input of this run. Choose another place to write.")
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(f"{path} exists. Pass --overwrite, or write somewhere else.")
        folder = next(each for each in path.absolute().parents if os.path.lexists(each))
        if not folder.is_dir():
            raise NotADirectoryError(f"Cannot write {path}: {folder} is not a folder.")
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(f"Cannot write {path} in {folder}: {error.strerror}.") from error


def write_outputs(files: Mapping[AnyPath, Content], *, overwrite: bool = False) -> None:
    """Write all the files, or leave everything as it was. Missing folders are created.

    A file's content is text (written as UTF-8), bytes, or a function that writes to the path it
    is given. That path is temporary, and has the final file's name.
    """
    check_outputs(files, overwrite=overwrite)
    with ExitStack() as created, ExitStack() as scratch:
        staged = {}
        for name, content in files.items():
            path = Path(name)
            for folder in reversed(path.parents):
                if not folder.exists():
                    folder.mkdir()
                    created.callback(_remove_if_empty, folder)
            # Beside the destination, because a rename is atomic only within one file system.
            stage = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
            staged[path] = Path(scratch.enter_context(stage), path.name)
            _write(staged[path], content)

        check_outputs(files, overwrite=overwrite)  # Another run may have finished meanwhile.
        with ExitStack() as undo:
            for path, new in staged.items():
                if os.path.lexists(path):
                    old = new.with_name("old" if new.name.lower() != "old" else "older")
                    os.replace(path, old)
                    undo.callback(os.replace, old, path)
                os.replace(new, path)
                undo.callback(path.unlink)
            undo.pop_all()
        created.pop_all()


def _write(path: Path, content: Content) -> None:
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
