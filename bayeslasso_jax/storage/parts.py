"""A prior, a family or an encoding as JSON: the name of its class, and its constructor's arguments.

Only the classes that are listed here can be built again, so a file can run no code of its own.
"""

import inspect
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bayeslasso_jax import families, frames, priors
from bayeslasso_jax.inputs.groups import Groups
from bayeslasso_jax.priors.hyperpriors import ShareExplained


def _classes(prefix: str, module: Any, base: type) -> dict[str, type]:
    found = {name: x for name, x in vars(module).items() if isinstance(x, type)}
    return {f"{prefix}.{name}": x for name, x in found.items() if issubclass(x, base)}


# Saved files hold these names, and those of the constructors' arguments.
_CLASSES: dict[str, type] = {
    "Encoding": frames.Encoding,
    "Column": frames.Column,
    "Groups": Groups,
    "ShareExplained": ShareExplained,
    **_classes("priors", priors, priors.Prior),
    **_classes("families", families, families.Family),
    **_classes("numpyro", dist, dist.Distribution),
    **_classes("numpyro.transforms", dist.transforms, dist.transforms.Transform),
}
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_ATTRIBUTES = {"base_distribution": "base_dist"}
"""Where a constructor keeps an argument under another name."""


def describe(part: Any) -> Any:
    """A class that cannot be built again leaves only its name."""
    if isinstance(part, np.ndarray | np.generic | jax.Array):
        return np.asarray(part).tolist()
    if part is None or isinstance(part, int | float | str):
        return part
    if isinstance(part, tuple | list):
        return [describe(entry) for entry in part]
    kind = type(part)
    if not isinstance(part, (*_NAMES, dist.Distribution)):
        return str(part)  # A label, such as a date.
    wanted = [
        name
        for name in inspect.signature(kind.__init__).parameters
        if name not in ("self", "validate_args", "args", "kwargs")
    ]
    if kind not in _NAMES or not all(hasattr(part, _ATTRIBUTES.get(k, k)) for k in wanted):
        return {"class": kind.__name__}
    arguments = {name: describe(getattr(part, _ATTRIBUTES.get(name, name))) for name in wanted}
    return {"class": _NAMES[kind], "arguments": arguments}


def can_build(description: Any) -> bool:
    return "arguments" in description


def class_name(description: dict[str, Any]) -> str:
    return description["class"].rpartition(".")[2]


def build(description: Any) -> Any:
    if isinstance(description, list):
        return tuple(map(build, description))
    if not isinstance(description, dict):
        return description
    if not can_build(description) or description["class"] not in _CLASSES:
        raise ValueError(
            f"The saved model has only the name of {description['class']}, which is not a class "
            "that a file can describe"
        )
    arguments = {name: build(value) for name, value in description["arguments"].items()}
    if "transforms" in arguments:
        arguments["transforms"] = list(arguments["transforms"])
    return _CLASSES[description["class"]](**arguments)
