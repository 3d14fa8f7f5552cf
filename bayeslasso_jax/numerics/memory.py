"""The memory that this process may still take, under Docker's or Slurm's limit if there is one."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_VERSION_2 = "memory.max", "memory.current", ""


def available_bytes() -> int:
    """The least of what the machine has available and what each enclosing control group has."""
    return min([psutil.virtual_memory().available, *_room_in_groups()])


def mappings_are_scarce() -> bool:
    """Whether this process has used half of the memory mappings that Linux allows it.

    That is usually 65,530. A compiled sampler takes hundreds, and XLA aborts if none is left.
    """
    try:
        return 2 * _MAPPINGS.read_bytes().count(b"\n") > int(_MOST_MAPPINGS.read_text())
    except OSError:
        return False


def _room_in_groups() -> Iterator[int]:
    try:
        lines = _MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        # Slurm limits an ancestor, and a container may have its own group mounted as the root.
        for folder in (group, *group.parents):
            names = _VERSION_1 if controllers else _VERSION_2
            if (room := _room(_MOUNT / controllers / folder, *names)) is not None:
                yield room


def _room(folder: Path, limit_file: str, usage_file: str, prefix: str) -> int | None:
    """What one group has left, or None if it has no limit that can be read."""
    try:
        limit, used = (int((folder / name).read_text()) for name in (limit_file, usage_file))
    except (OSError, ValueError):
        return None
    try:
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):
        counts = {}
    # The kernel drops cached files before it kills a process.
    cache = sum(int(counts.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
    return max(limit - max(used - cache, 0), 0)
