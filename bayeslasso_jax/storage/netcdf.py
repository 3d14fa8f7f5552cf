"""A saved model's file: NetCDF groups, a description in JSON, and a checksum over both."""

import hashlib
import json
import os
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from bayeslasso_jax.storage.atomic import write_outputs

FORMAT_VERSION = 2
"""Version 1 is the command line's ``draws.nc``, which has no description."""
LIBRARY = "bayeslasso_jax"


def version() -> str:
    try:
        return metadata.version("bayeslasso-jax")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def provenance(format_version: int) -> dict[str, Any]:
    return {
        "format_version": format_version,
        "inference_library": LIBRARY,
        "inference_library_version": version(),
    }


def sealed(groups: dict[str, Any], description: dict[str, Any]) -> Any:
    """The ``DataTree`` of a file."""
    import xarray as xr

    tree = xr.DataTree.from_dict(groups)
    tree.attrs = provenance(FORMAT_VERSION) | {"model": json.dumps(description)}
    tree.attrs["sha256"] = _checksum(tree)
    return tree


def write(tree: Any, path: Path) -> None:
    tree.to_netcdf(path, engine="h5netcdf")


def save(tree: Any, path: str | os.PathLike[str]) -> None:
    path = Path(path)
    if path.is_file() and path.stat().st_size and not _is_model(path):
        raise FileExistsError(f"{path} exists, and is not a saved model. Choose another name.")
    write_outputs({path: lambda staged: write(tree, staged)}, overwrite=True)


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any] | None]:
    """The whole tree, in memory, and its description if its format has one."""
    import xarray as xr

    Path(path).open("rb").close()  # So that a missing file is reported as such.
    try:
        with xr.open_datatree(Path(path), engine="h5netcdf", decode_timedelta=False) as opened:
            tree = opened.load()
    except Exception as error:  # HDF5 reports damage as almost any exception.
        raise ValueError(f"{path} is damaged, or is not a saved model: {error}") from error
    found = tree.attrs.get("format_version")
    if tree.attrs.get("inference_library") != LIBRARY or not isinstance(found, int | np.integer):
        raise ValueError(f"{path} is not a model that {LIBRARY} saved")
    if found > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            f"Upgrade {LIBRARY}."
        )
    if found == 1 and "model" not in tree.attrs:
        return tree, None
    if tree.attrs.get("sha256") != _checksum(tree):
        raise ValueError(f"{path} is damaged, or was changed after it was saved")
    return tree, json.loads(tree.attrs["model"])


def _is_model(path: Path) -> bool:
    import h5netcdf

    try:
        with h5netcdf.File(path) as file:
            attributes = file.attrs.get("inference_library"), file.attrs.get("format_version")
    except OSError:
        return False
    return attributes == (LIBRARY, FORMAT_VERSION)


def _checksum(tree: Any) -> str:
    """HDF5 does not notice a changed byte in an array."""
    digest = hashlib.sha256(str(tree.attrs.get("model")).encode())
    for group in sorted(tree.children):
        for name, variable in sorted(tree[group].variables.items()):
            digest.update(f"{group}/{name}{variable.shape}".encode())
            if variable.dtype.kind not in "biuf":
                digest.update(json.dumps(variable.values.tolist(), default=str).encode())
                continue
            digest.update(np.ascontiguousarray(variable, variable.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
