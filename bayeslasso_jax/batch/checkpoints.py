"""The finished chunks of a batch, in a folder, so that a run that is cut off can go on."""

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from bayeslasso_jax.batch.arguments import Arguments, unwrap_keys
from bayeslasso_jax.storage.atomic import write_outputs

_STUDY = "study.sha256"
_PLAIN = (bool, int, float, str, np.generic, np.dtype)


class Checkpoint:
    """It belongs to one function and its arguments. A chunk is named for its first member."""

    def __init__(
        self, folder: str | os.PathLike[str], jaxpr: ClosedJaxpr, arguments: Arguments
    ) -> None:
        self.folder, digest = Path(folder), hashlib.sha256()
        for part in (*_describe(jaxpr), *arguments.leaves):
            _digest(digest, part)
        mark = self.folder / _STUDY
        if mark.exists() and mark.read_text() != digest.hexdigest():
            raise ValueError(
                f"{self.folder} has the results of another function, other arguments or another "
                "release. Choose another checkpoint, or delete this one."
            )
        if not mark.exists() and any(self.folder.glob("*.npz")):
            raise ValueError(f"{self.folder} has .npz files, and is not a checkpoint")
        self._write(mark, digest.hexdigest().encode())

    def restore(self, results: list[np.ndarray]) -> int:
        """Fill in the members up to the first chunk that is missing or damaged, and count them."""
        done = 0
        while done < len(results[0]):
            try:
                with self._path(done).open("rb") as file, np.load(file) as chunk:
                    stored = [chunk[f"arr_{k}"].view(x.dtype) for k, x in enumerate(results)]
                count = len(stored[0])
                for result, rows in zip(results, stored, strict=True):
                    result[done : done + count] = rows.reshape(count, *result.shape[1:])
            except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
                break
            done += count
        return done

    def save(self, first: int, rows: list[np.ndarray]) -> None:
        """As bytes, since NumPy's format lacks some of JAX's types."""
        buffer = io.BytesIO()
        np.savez(buffer, *(x.reshape(len(x), -1).view(np.uint8) for x in rows))
        self._write(self._path(first), buffer.getvalue())

    def _path(self, first: int) -> Path:
        return self.folder / f"{first:012}.npz"

    @staticmethod
    def _write(path: Path, content: bytes) -> None:
        if jax.process_index() == 0:
            write_outputs({path: content}, overwrite=True)


def _digest(digest: Any, part: Any) -> None:
    if isinstance(part, str):
        digest.update(part.encode())
    else:
        array = np.ascontiguousarray(unwrap_keys([part])[0][0])
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)


def _describe(value: Any) -> Iterator[Any]:
    """The operations, wiring and constants of a trace. Its text has addresses, which vary."""
    if isinstance(value, ClosedJaxpr):
        yield from value.consts
        value = value.jaxpr
    if isinstance(value, _PLAIN):
        yield repr(value)
    if not isinstance(value, Jaxpr):
        return
    numbers = {variable: k for k, variable in enumerate((*value.constvars, *value.invars))}

    def wired(variables: Any) -> Iterator[Any]:
        return (
            x.val if isinstance(x, Literal) else f"{numbers[x]}{x.aval.shape}" for x in variables
        )

    for equation in value.eqns:
        if equation.primitive.name in ("pure_callback", "io_callback"):
            raise ValueError(
                "A checkpoint cannot tell if a callback has changed, so fn may have none"
            )
        yield equation.primitive.name
        yield from wired(equation.invars)
        for parameter in jax.tree.leaves({k: x for k, x in equation.params.items() if k != "name"}):
            yield from _describe(parameter)
        numbers |= {variable: len(numbers) + k for k, variable in enumerate(equation.outvars)}
    yield from wired(value.outvars)
