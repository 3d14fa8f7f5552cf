"""Output files that appear together or not at all."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

AnyPath = TypeVar("AnyPath", bound=str | os.PathLike[str])
Content = str | bytes | Callable[[Path], object]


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
    with _tidying_on_sigterm(), ExitStack() as created, ExitStack() as scratch:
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


@contextmanager
def _tidying_on_sigterm() -> Iterator[None]:
    """SIGTERM would end the process on the spot. Here it unwinds the stack first."""
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    received = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGTERM)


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
