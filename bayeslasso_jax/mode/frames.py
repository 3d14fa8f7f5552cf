"""Lets a function of the mode take a frame with categories or gaps, and options by column name."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax

from bayeslasso_jax import frames
from bayeslasso_jax.families import get_family
from bayeslasso_jax.mode.results import Path, Solution
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.penalties import GroupLasso, Penalty


def on_frames(
    fn: Callable, call: inspect.BoundArguments, *, unshrunk: Any = None, fill_missing: bool = False
) -> Any:
    """Call ``fn`` on the design, and give each fit that it returns the encoding."""
    given, options = call.arguments, call.arguments.setdefault("options", {})
    intercept, family = options.get("fit_intercept", True), options.get("family", "gaussian")
    has_constant = is_traced(intercept) or intercept or not get_family(family).has_intercept
    weights = options.get("penalty_weights")
    encoded = frames.encode(given["X"], given["y"], weights, unshrunk, fill_missing, has_constant)
    given["X"], options["penalty_weights"] = encoded.X, encoded.weights
    if (encoding := encoded.encoding) is None:
        return fn(*call.args, **call.kwargs)

    options["penalty"] = penalty_for(encoded, options.get("penalty"))
    if "groups" in given:
        given["groups"] = encoded.groups(given["groups"])
    if "X_test" in given:
        given["X_test"] = encoding.as_frame(given["X_test"], given["y_test"])

    def is_fit(part: Any) -> bool:
        return isinstance(part, Solution | Path)

    def with_encoding(part: Any) -> Any:
        if not is_fit(part):
            return part
        return part.with_extras(details=part.details._replace(encoding=encoding))

    return jax.tree.map(with_encoding, fn(*call.args, **call.kwargs), is_leaf=is_fit)


def penalty_for(encoded: frames.Encoded, penalty: Penalty | None) -> Penalty | None:
    """A category's indicators all join the group that was given for the category."""
    if not isinstance(penalty, GroupLasso):
        return penalty
    return dataclasses.replace(penalty, groups=encoded.groups(penalty.groups))
