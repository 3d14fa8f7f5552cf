"""JAX's persistent compilation cache, which makes a second run start sooner."""

import os
import warnings
from pathlib import Path

import jax


def private_folder() -> Path | None:
    """The cache holds code that will be run, so nobody else may be able to write to it."""
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "bayeslasso_jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid"):
            status = folder.lstat()
            if status.st_uid != os.getuid() or status.st_mode & 0o022:
                return None
            if status.st_mode & 0o077:
                folder.chmod(0o700)
    except (OSError, RuntimeError):  # The second: there is no home folder.
        return None
    return folder if os.access(folder, os.W_OK) else None


def enable() -> None:
    """Turn the cache on, unless the user has set it up or turned it off through JAX."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    if folder := private_folder():
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        # A damaged entry or a full disk only costs a compilation.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
