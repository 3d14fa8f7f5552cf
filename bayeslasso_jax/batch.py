"""``batched``: ``vmap`` for a batch of any size, over every device of every host."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm.auto import tqdm

from bayeslasso_jax import checks
from bayeslasso_jax.tracing import is_traced

_SPLIT, _WHOLE = PartitionSpec("members"), PartitionSpec()
_MOST_PER_DEVICE = {"cpu": 256, "other": 16384}
"""Larger chunks gain nothing: on a CPU they only outgrow the cache."""
_WORKSPACE = 16
"""A first guess at the memory that a member needs, as a multiple of its inputs."""


def batched(
    fn: Callable[..., Any],
    in_axes: Any = 0,
    *,
    chunk_size: int | None = None,
    memory: float | None = None,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> Callable[..., Any]:
    """Like ``jax.vmap(fn, in_axes)``, but in chunks that fit memory, spread over the devices.

    The results are gathered on the host as NumPy arrays, so the devices' memory does not grow with
    the batch. ``fn`` is traced, so a member that fails is flagged by its ``status`` and the rest
    are kept. Give each member its own random key, and the results will not depend on the chunks or
    the devices beyond rounding. Under ``jax.distributed``, every process makes the same call with
    the same arguments, and every process gets the whole result.

    Args:
        fn: a function of arrays, or pytrees of them, for one member.
        in_axes: as for ``vmap``; None marks an argument that all members share.
        chunk_size: members per device at a time. By default it is chosen to fit ``memory``.
        memory: bytes that a chunk may use on each device; by default half of what there is.
        devices: the devices to use; by default all.
        progress: show a progress bar; None shows one only on a terminal.

    Example:
        >>> batched(jnp.dot, in_axes=(0, None), chunk_size=2)(jnp.eye(3), jnp.arange(3.0)).tolist()
        [0.0, 1.0, 2.0]
    """
    if chunk_size is not None:
        checks.require_count("chunk_size", chunk_size, 1)
    if memory is not None:
        checks.require_positive("memory", memory)
    programs: dict[Any, _Program] = {}

    def run(*args: Any) -> Any:
        if is_traced(args):
            raise ValueError("batched runs a loop on the host, so inside a trace use jax.vmap")
        mesh = Mesh(np.array(jax.devices() if devices is None else devices), ("members",))
        arguments = _Arguments(args, in_axes)
        share = math.ceil(arguments.size / mesh.size)
        signature = (arguments.signature(), mesh, checks.float_dtype())
        program = programs.get(signature)
        if program is None or not (chunk_size or program.suits(share)):
            program = programs[signature] = _fit_program(fn, arguments, mesh, chunk_size, memory)
        return program.run(arguments, None if progress is None else not progress)

    return run


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap(leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    """NumPy cannot hold typed keys, so they travel as their bits, beside their kind."""
    kinds = [jax.random.key_impl(x) if _is_key(x) else None for x in leaves]
    return [jax.random.key_data(x) if _is_key(x) else x for x in leaves], kinds


def _wrap(leaves: Sequence[Any], kinds: list[Any]) -> list[Any]:
    pairs = zip(leaves, kinds, strict=True)
    return [x if kind is None else jax.random.wrap_key_data(x, impl=kind) for x, kind in pairs]


class _Arguments:
    """The leaves of the arguments on the host, with the batch axis of each mapped one first."""

    def __init__(self, args: tuple, in_axes: Any) -> None:
        self.structure: Any
        leaves, self.structure = jax.tree.flatten(args)
        prefix = tuple(in_axes) if isinstance(in_axes, list) else in_axes
        try:
            spread = jax.tree.broadcast(prefix, args, is_leaf=lambda axis: axis is None)
        except ValueError as error:
            raise ValueError(f"in_axes {in_axes} does not match {len(args)} arguments") from error
        axes = self.structure.flatten_up_to(spread)
        leaves = [x if isinstance(x, jax.Array) else np.asarray(x) for x in leaves]
        for x, axis in zip(leaves, axes, strict=True):
            if axis is not None and not -x.ndim <= axis < x.ndim:
                raise ValueError(f"in_axes asks for axis {axis} of an argument of shape {x.shape}")
        axes = [
            axis if axis is None else axis % x.ndim for x, axis in zip(leaves, axes, strict=True)
        ]
        leaves, self.kinds = _unwrap(leaves)
        self.mapped = [axis is not None for axis in axes]
        self.leaves = [
            np.asarray(x) if axis is None else np.moveaxis(np.asarray(x), axis, 0)
            for x, axis in zip(leaves, axes, strict=True)
        ]
        sizes = sorted({len(x) for x in self.own()})
        if len(sizes) != 1 or sizes == [0]:
            raise ValueError(f"The mapped arguments must share one positive length, not {sizes}")
        self.size = sizes[0]

    def own(self) -> list[np.ndarray]:
        return [x for x, mapped in zip(self.leaves, self.mapped, strict=True) if mapped]

    def signature(self) -> Any:
        pairs = zip(self.leaves, self.mapped, strict=True)
        shapes = tuple((x.shape[mapped:], x.dtype, mapped) for x, mapped in pairs)
        return self.structure, shapes, tuple(self.kinds)


class _Program:
    """``fn`` compiled for one chunk."""

    def __init__(
        self, fn: Any, arguments: _Arguments, mesh: Mesh, per_device: int, most: int
    ) -> None:
        self.mesh, self.per_device, self.most = mesh, per_device, most
        self.chunk = per_device * mesh.size
        self.structure: Any = None
        specs = [_SPLIT if mapped else _WHOLE for mapped in arguments.mapped]

        def member(*leaves: Any) -> list[Any]:
            out = fn(*arguments.structure.unflatten(_wrap(leaves, arguments.kinds)))
            out, self.structure = jax.tree.flatten(out)
            out, self.kinds = _unwrap([jnp.asarray(x) for x in out])
            return out

        many = jax.vmap(member, [0 if mapped else None for mapped in arguments.mapped])
        # The members never interact, so there is nothing for shard_map's variance check to protect.
        spread = jax.shard_map(
            many, mesh=mesh, in_specs=tuple(specs), out_specs=_SPLIT, check_vma=False
        )
        gathered = NamedSharding(mesh, _WHOLE if mesh.is_multi_process else _SPLIT)
        self.shardings = [NamedSharding(mesh, spec) for spec in specs]
        shapes = [
            jax.ShapeDtypeStruct(
                (self.chunk, *x.shape[1:]) if mapped else x.shape,
                jax.dtypes.canonicalize_dtype(x.dtype),
                sharding=sharding,
            )
            for x, mapped, sharding in zip(
                arguments.leaves, arguments.mapped, self.shardings, strict=True
            )
        ]
        self.compiled = jax.jit(spread, out_shardings=gathered).lower(*shapes).compile()

    def suits(self, share: int) -> bool:
        return self.per_device / 2 <= min(share, self.most) <= 2 * self.per_device

    def bytes_per_device(self) -> int:
        """Two chunks are in flight, of which one is running."""
        use: Any = self.compiled.memory_analysis()
        return use.temp_size_in_bytes + 2 * (use.argument_size_in_bytes + use.output_size_in_bytes)

    def run(self, arguments: _Arguments, hide_progress: bool | None) -> Any:
        size, shapes = arguments.size, self.compiled.out_info
        needed = size * sum(math.prod(s.shape[1:]) * s.dtype.itemsize for s in shapes)
        if needed > (available := psutil.virtual_memory().available):
            raise ValueError(
                f"The results need {needed / 1e9:.3g} GB of memory and {available / 1e9:.3g} GB is "
                "available. Have fn return only what is needed, such as means instead of draws."
            )
        results = [np.empty((size, *s.shape[1:]), s.dtype) for s in shapes]
        placed = list(zip(arguments.leaves, arguments.mapped, self.shardings, strict=True))
        shared = [None if mapped else _place(x, sharding) for x, mapped, sharding in placed]

        def launch(start: int) -> list[jax.Array]:
            # The last chunk is filled with copies of the last member, which is sure to be valid.
            rows: Any = slice(start, start + self.chunk)
            if rows.stop > size:
                rows = np.minimum(np.arange(start, rows.stop), size - 1)
            pairs = zip(placed, shared, strict=True)
            return self.compiled(*(_place(x[rows], s) if m else c for (x, m, s), c in pairs))

        in_flight: collections.deque = collections.deque()
        hidden = True if jax.process_index() else hide_progress
        with tqdm(total=size, unit="member", disable=hidden, leave=False) as bar:
            for start in range(0, size, self.chunk):
                in_flight.append((start, launch(start)))
                # The next chunk is under way while this one is copied to the host.
                while len(in_flight) > (start + self.chunk < size):
                    first, outputs = in_flight.popleft()
                    count = min(self.chunk, size - first)
                    for result, output in zip(results, outputs, strict=True):
                        result[first : first + count] = np.asarray(output)[:count]
                    bar.update(count)
        return self.structure.unflatten(_wrap(results, self.kinds))


def _place(values: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """Each process hands its own devices their parts."""
    values = np.asarray(values, jax.dtypes.canonicalize_dtype(values.dtype))
    return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)


def _fit_program(
    fn: Any, arguments: _Arguments, mesh: Mesh, chunk_size: int | None, memory: float | None
) -> _Program:
    """Compile for a guessed chunk, and again only if the compiler says that it will not fit."""
    if chunk_size is not None:
        return _Program(fn, arguments, mesh, chunk_size, chunk_size)
    device = mesh.local_devices[0]
    if memory is None:
        host_share = psutil.virtual_memory().available / len(mesh.local_devices)
        memory = 0.5 * (device.memory_stats() or {}).get("bytes_limit", host_share)
    if mesh.is_multi_process:
        memory = float(np.min(multihost_utils.process_allgather(np.float32(memory))))
    guess = memory / (_WORKSPACE * sum(x[:1].nbytes for x in arguments.own()) + 1)
    most = max(min(int(guess), _MOST_PER_DEVICE.get(device.platform, _MOST_PER_DEVICE["other"])), 1)
    share = math.ceil(arguments.size / mesh.size)
    while True:
        program = _Program(fn, arguments, mesh, math.ceil(share / math.ceil(share / most)), most)
        used = program.bytes_per_device()
        if used <= memory:
            return program
        if program.per_device == 1:
            raise ValueError(
                f"One member needs {used / 1e9:.3g} GB of memory, and memory allows "
                f"{memory / 1e9:.3g} GB. Make the members smaller, or raise memory."
            )
        most = max(int(0.9 * program.per_device * memory / used), 1)
