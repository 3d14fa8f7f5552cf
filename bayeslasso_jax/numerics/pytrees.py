"""The base of a model's parts, and what a stored program may assume about a pytree."""

import dataclasses
import functools
from typing import Any, dataclass_transform

import jax

_TRUSTED = ("bayeslasso_jax", "jax", "numpyro")
"""The packages whose versions are part of a stored program's key."""
_CONTAINERS = (tuple, list, dict, type(None))


@dataclass_transform(frozen_default=True)
class Pytree:
    """Subclasses are frozen dataclasses, whose fields JAX traces and differentiates.

    A field made by ``static()`` is not traced, and each value of it is compiled anew.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def static(**options: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **options)


class _ForeignError(Exception):
    pass


@functools.lru_cache(maxsize=1024)
def describe(structure: Any) -> str | None:
    """A tree's structure in words that mean the same in every process, or None if there are none.

    There are none for a class of the user's, whose code may change while its name stays.
    """
    try:
        return _describe(structure)
    except _ForeignError:
        return None


def _describe(value: Any) -> str:
    if isinstance(value, jax.tree_util.PyTreeDef):
        node = value.node_data()
        if node and hasattr(node[0], "gather_pytree_data_fields"):
            # NumPyro orders a distribution's fields by hash, which differs between processes.
            raise _ForeignError
        return _describe((node, value.children()))
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, type):
        if value not in _CONTAINERS and value.__module__.partition(".")[0] not in _TRUSTED:
            raise _ForeignError
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, dict):
        parts: Any = sorted(value.items())
    elif isinstance(value, tuple | list):
        parts = value
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        raise _ForeignError
    return f"{_describe(type(value))}({','.join(map(_describe, parts))})"
