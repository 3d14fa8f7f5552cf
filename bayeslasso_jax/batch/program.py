"""A function compiled for one chunk of a batch, and the loop that feeds it."""

import collections
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayeslasso_jax.batch.arguments import Arguments, unwrap_keys, wrap_keys
from bayeslasso_jax.batch.checkpoints import Checkpoint
from bayeslasso_jax.batch.primitives import CALLBACKS, not_known_safe
from bayeslasso_jax.batch.splitting import one_matrix_at_a_time
from bayeslasso_jax.numerics import lapack, placement
from bayeslasso_jax.numerics.memory import available_bytes
from bayeslasso_jax.numerics.programs import GPU_OPTIONS
from bayeslasso_jax.numerics.progress import progress_bar

_SPLIT, _WHOLE = PartitionSpec("members"), PartitionSpec()
_MOST_ON_ACCELERATOR = 16384
_RANGE_ON_CPU, _CORE_CACHE_BYTES = (16, 256), 2**19
"""Enough members to share the cost of each kernel; more would only outgrow the cache."""
_WORKSPACE = 16
"""A first guess at the memory that a member needs, as a multiple of its inputs."""


class Program:
    """``fn`` compiled for one chunk, whose members run together or, with ``in_turn``, in a loop."""

    def __init__(
        self,
        fn: Any,
        arguments: Arguments,
        mesh: Mesh,
        per_device: int,
        most: int,
        in_turn: bool = False,
    ) -> None:
        self.mesh, self.per_device, self.most = mesh, per_device, most
        self.chunk = per_device * mesh.size
        self.structure: Any = None
        specs = [_SPLIT if mapped else _WHOLE for mapped in arguments.mapped]

        def member(*leaves: Any) -> list[Any]:
            with placement.tracing_for(mesh.local_devices[0]):
                out = fn(*arguments.structure.unflatten(wrap_keys(leaves, arguments.kinds)))
            out, self.structure = jax.tree.flatten(out)
            out, self.kinds = unwrap_keys([jnp.asarray(x) for x in out])
            return out

        self.member = member

        def loop(*leaves: Any) -> list[Any]:
            mapped = {k: x for k, x in enumerate(leaves) if arguments.mapped[k]}
            one = one_matrix_at_a_time(member)
            return jax.lax.map(
                lambda own: one(*(own.get(k, x) for k, x in enumerate(leaves))), mapped
            )

        axes = [0 if mapped else None for mapped in arguments.mapped]
        many: Any = loop if in_turn else jax.vmap(member, axes)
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
        self.traced = jax.jit(spread, out_shardings=gathered).trace(*shapes)

    @functools.cached_property
    def compiled(self) -> Any:
        return self.traced.lower().compile(compiler_options=GPU_OPTIONS)

    def suits(self, share: int) -> bool:
        return self.per_device / 2 <= min(share, self.most) <= 2 * self.per_device

    def bytes_per_device(self) -> int:
        """Two chunks are in flight, of which one is running."""
        use = self.compiled.memory_analysis()
        return use.temp_size_in_bytes + 2 * (use.argument_size_in_bytes + use.output_size_in_bytes)

    def run(self, arguments: Arguments, progress: bool | None, folder: Any = None) -> Any:
        size, shapes = arguments.size, self.compiled.out_info
        needed = size * sum(math.prod(s.shape[1:]) * s.dtype.itemsize for s in shapes)
        if needed > (available := available_bytes()):
            raise ValueError(
                f"The results need {needed / 1e9:.3g} GB of memory and {available / 1e9:.3g} GB is "
                "available. Have fn return only what is needed, such as means instead of draws."
            )
        results = [np.empty((size, *s.shape[1:]), s.dtype) for s in shapes]
        checkpoint, done = None, 0
        if folder is not None:
            checkpoint = Checkpoint(folder, self._trace_of_one(arguments), arguments)
            done = checkpoint.restore(results)
        if folder is not None and self.mesh.is_multi_process:
            done = int(np.min(multihost_utils.process_allgather(np.int32(done))))
        placed = list(zip(arguments.leaves, arguments.mapped, self.shardings, strict=True))
        shared = [None if mapped else _place(x, sharding) for x, mapped, sharding in placed]

        def launch(start: int) -> list[jax.Array]:
            chunk = [
                _place(_rows(x, start, self.chunk), s) if m else c
                for (x, m, s), c in zip(placed, shared, strict=True)
            ]
            outputs = self.compiled(*chunk)
            for output in outputs:
                output.copy_to_host_async()
            return outputs

        in_flight: collections.deque = collections.deque()
        with (
            lapack.blas_shared_by(len(self.mesh.local_devices)),
            progress_bar(size, "member", False if jax.process_index() else progress) as bar,
        ):
            bar.update(done)
            for start in range(done, size, self.chunk):
                in_flight.append((start, launch(start)))
                # The next chunk is under way while this one is copied to the host.
                while len(in_flight) > (start + self.chunk < size):
                    first, outputs = in_flight.popleft()
                    count = min(self.chunk, size - first)
                    for result, output in zip(results, outputs, strict=True):
                        result[first : first + count] = np.asarray(output)[:count]
                    if checkpoint:
                        checkpoint.save(first, [x[first : first + count] for x in results])
                    bar.update(count)
        return self.structure.unflatten(wrap_keys(results, self.kinds))

    def _trace_of_one(self, arguments: Arguments) -> Any:
        """It does not depend on the chunks, which may differ from run to run."""
        pairs = zip(arguments.leaves, arguments.mapped, strict=True)
        return jax.make_jaxpr(self.member)(*(x[0] if mapped else x for x, mapped in pairs))


def _rows(values: Any, start: int, count: int) -> Any:
    """The last chunk is filled with copies of the last member, which is sure to be valid."""
    if isinstance(values, np.ndarray) and start + count <= len(values):
        return values[start : start + count]
    rows = np.minimum(np.arange(start, start + count), len(values) - 1)
    return values[rows] if isinstance(values, np.ndarray) else _take(values, rows)


@jax.jit
def _take(values: jax.Array, rows: jax.Array) -> jax.Array:
    return values[rows]


def _place(values: Any, sharding: NamedSharding) -> jax.Array:
    """Each process hands its own devices their parts.

    ``jax.device_put`` takes 1.2 to 2.2 times as long on one host, and on several it gathers every
    host's copy of each chunk to compare them.
    """
    if isinstance(values, jax.Array):
        return jax.device_put(values, sharding)
    values = np.asarray(values, jax.dtypes.canonicalize_dtype(values.dtype))
    return jax.make_array_from_callback(values.shape, sharding, values.__getitem__)


def _safe_program(fn: Any, arguments: Arguments, mesh: Mesh, per_device: int, most: int) -> Program:
    """On CPUs, give an ``fn`` that might hang one device on each host, and its members in turn.

    One device is not enough, since it runs independent operations at once. Callbacks do not wait
    for XLA's threads, so they keep their batch.
    """
    program = Program(fn, arguments, mesh, per_device, most)
    if mesh.local_devices[0].platform != "cpu":
        return program
    if not (doubtful := not_known_safe(program.traced.jaxpr)):
        return program
    one_each = {device.process_index: device for device in mesh.devices.flat}
    mesh = Mesh(np.array(list(one_each.values())), mesh.axis_names)
    return Program(fn, arguments, mesh, per_device, most, in_turn=not doubtful <= CALLBACKS)


def fit_program(
    fn: Any, arguments: Arguments, mesh: Mesh, chunk_size: int | None, memory: float | None
) -> Program:
    """Compile for a guessed chunk, and again only if the compiler says that it will not fit."""
    if chunk_size is not None:
        return _safe_program(fn, arguments, mesh, chunk_size, chunk_size)
    device = mesh.local_devices[0]
    if memory is None:
        host_share = available_bytes() / len(mesh.local_devices)
        memory = 0.5 * (device.memory_stats() or {}).get("bytes_limit", host_share)
    if mesh.is_multi_process:
        memory = float(np.min(multihost_utils.process_allgather(np.float32(memory))))
    inputs = sum(x.nbytes // len(x) for x in arguments.own()) + 1
    useful = _MOST_ON_ACCELERATOR
    if device.platform == "cpu":
        useful = int(np.clip(_CORE_CACHE_BYTES / inputs, *_RANGE_ON_CPU))
    most = max(min(int(memory / (_WORKSPACE * inputs)), useful), 1)
    share = math.ceil(arguments.size / mesh.size)
    while True:
        per_device = math.ceil(share / math.ceil(share / most))
        program = _safe_program(fn, arguments, mesh, per_device, most)
        used = program.bytes_per_device()
        if used <= memory:
            return program
        if program.per_device == 1:
            raise ValueError(
                f"One member needs {used / 1e9:.3g} GB of memory, and memory allows "
                f"{memory / 1e9:.3g} GB. Make the members smaller, or raise memory."
            )
        most = max(int(0.9 * program.per_device * memory / used), 1)
