"""``batched`` itself: it keeps a compiled program for each kind of batch."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bayeslasso_jax.batch.arguments import Arguments
from bayeslasso_jax.batch.program import Program, fit_program
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.tracing import is_traced


def batched(
    fn: Callable[..., Any],
    in_axes: Any = 0,
    *,
    chunk_size: int | None = None,
    memory: float | None = None,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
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
        checkpoint: a folder in which each finished chunk is saved. The same call then goes on from
            there. One with another ``fn`` or other arguments is refused.

    Returns:
        A function that takes the batched arguments by position, and returns ``fn``'s results with
        the batch as their first axis.

    Example:
        >>> products = batched(jax.numpy.dot, in_axes=(0, None), chunk_size=2)
        >>> products(np.eye(3), np.arange(3.0)).tolist()
        [0.0, 1.0, 2.0]
    """
    if chunk_size is not None:
        checks.require_count("chunk_size", chunk_size, 1)
    if memory is not None:
        checks.require_positive("memory", memory)
    programs: dict[Any, Program] = {}

    def run(*args: Any) -> Any:
        if is_traced(args):
            raise ValueError("batched runs a loop on the host, so inside a trace use jax.vmap")
        # The program has a mesh of its own, which JAX would refuse beside the caller's.
        with jax.set_mesh(None):
            mesh = Mesh(np.array(jax.devices() if devices is None else devices), ("members",))
            arguments = Arguments(args, in_axes)
            share = math.ceil(arguments.size / mesh.size)
            signature = (arguments.signature(), mesh, float_dtype())
            program = programs.get(signature)
            if program is None or not (chunk_size or program.suits(share)):
                program = programs[signature] = fit_program(fn, arguments, mesh, chunk_size, memory)
            return program.run(arguments, progress, checkpoint)

    return run
