"""The base of a model's parts, and what a stored program may assume about a pytree."""

import dataclasses
import functools
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

_TRUSTED = ("bayeslasso_jax", "jax", "numpyro")
"""The packages whose versions are part of a stored program's key."""
_CONTAINERS = (tuple, list, dict, type(None))


@dataclass_transform(frozen_default=True)
class Pytree:
    """Subclasses are frozen dataclasses, whose fields JAX traces and differentiates.

    A field made by ``static()`` is not traced, and each value of it is compiled anew.
    """

    def __init_subclass__(cls) -> None:
        register(dataclasses.dataclass(frozen=True)(cls))


def register(cls: type[T]) -> type[T]:
    """Make a dataclass a pytree.

    JAX's ``register_dataclass`` leaves the class out when it compares two structures. Whenever the
    hashes collided, ``jit`` would then run one family's program for another.
    """
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]
    keys, names = [jax.tree_util.GetAttrKey(name) for name in traced], traced + fixed

    def flatten(part: T) -> tuple[list, tuple]:
        return [getattr(part, k) for k in traced], tuple([getattr(part, k) for k in fixed])

    def flatten_with_keys(part: T) -> tuple[list, tuple]:
        children, settings = flatten(part)
        return list(zip(keys, children, strict=True)), settings

    def unflatten(settings: Any, children: Any) -> T:
        return cls(**dict(zip(names, (*children, *settings), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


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
