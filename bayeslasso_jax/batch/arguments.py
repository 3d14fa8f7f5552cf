"""The arguments of a batched call. One that is on a device stays there."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse

from bayeslasso_jax.inputs import blurring, labels
from bayeslasso_jax.numerics.keys import is_key


def unwrap_keys(leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    """NumPy cannot hold typed keys, so they travel as their bits, beside their kind."""
    kinds = [jax.random.key_impl(x) if is_key(x) else None for x in leaves]
    return [jax.random.key_data(x) if is_key(x) else x for x in leaves], kinds


def wrap_keys(leaves: Sequence[Any], kinds: list[Any]) -> list[Any]:
    pairs = zip(leaves, kinds, strict=True)
    return [x if kind is None else jax.random.wrap_key_data(x, impl=kind) for x, kind in pairs]


class Arguments:
    """The leaves of the arguments, with the batch axis of each mapped one first."""

    def __init__(self, args: tuple, in_axes: Any) -> None:
        self.structure: Any
        leaves, self.structure = jax.tree.flatten(args)
        prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        try:
            spread = jax.tree.broadcast(prefix, args, is_leaf=lambda axis: axis is None)
        except ValueError as error:
            raise ValueError(f"in_axes {in_axes} does not match {len(args)} arguments") from error
        axes = self.structure.flatten_up_to(spread)
        labels.require_same_order(leaves)
        if any(map(scipy.sparse.issparse, leaves)):
            raise ValueError(
                "A SciPy matrix cannot be an argument of a batched function. Close over it, as in "
                "batched(lambda y: lasso(X, y, 1.0))."
            )
        leaves = [x if _can_stay(x) else np.asarray(x) for x in leaves]
        for x, axis in zip(leaves, axes, strict=True):
            if axis is not None and not -x.ndim <= axis < x.ndim:
                raise ValueError(f"in_axes asks for axis {axis} of an argument of shape {x.shape}")
        axes = [
            axis if axis is None else axis % x.ndim for x, axis in zip(leaves, axes, strict=True)
        ]
        leaves, self.kinds = unwrap_keys(leaves)
        self.mapped = [axis is not None for axis in axes]
        # Each of several processes hands over its own parts, from the host.
        leaves = [np.asarray(x) for x in leaves] if jax.process_count() > 1 else leaves
        self.leaves = [
            x.__array_namespace__().moveaxis(x, axis, 0) if axis else x
            for x, axis in zip(leaves, axes, strict=True)
        ]
        sizes = sorted({len(x) for x in self.own()})
        if len(sizes) != 1 or sizes == [0]:
            raise ValueError(f"The mapped arguments must share one positive length, not {sizes}")
        self.size = sizes[0]
        for k, (x, mapped) in enumerate(zip(self.leaves, self.mapped, strict=True)):
            if (
                isinstance(x, np.ndarray)
                and x.dtype == np.float64
                and x.ndim - mapped in (1, 2)
                and x.size
            ):
                rows = np.moveaxis(x, int(mapped), 0)
                by_column = rows if x.ndim - mapped == 2 else rows[..., None]
                blurring.refuse_before_rounding(f"argument {k}", by_column)

    def own(self) -> list[Any]:
        return [x for x, mapped in zip(self.leaves, self.mapped, strict=True) if mapped]

    def signature(self) -> Any:
        pairs = zip(self.leaves, self.mapped, strict=True)
        shapes = tuple((x.shape[mapped:], x.dtype, mapped) for x, mapped in pairs)
        return self.structure, shapes, tuple(self.kinds)


def _can_stay(leaf: Any) -> bool:
    """An array that needs narrowing, or whose mesh has explicit axes, goes by way of the host."""
    if not isinstance(leaf, jax.Array) or is_key(leaf):
        return isinstance(leaf, jax.Array)
    narrows = jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype
    return not narrows and not jax.typeof(leaf).sharding.mesh.explicit_axes
