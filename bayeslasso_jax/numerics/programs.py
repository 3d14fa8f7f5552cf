"""What gets compiled. Under a trace everything does; a direct call compiles as little as it can.

Work whose cost follows the data's shape is ``portable``, and a direct call does it in NumPy. The
loops are ``compiled``, for inputs that are padded to one of a few sizes, and are kept on disk.
"""

import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import jax

from bayeslasso_jax.brownian.device import current_device, runs_in_lockstep
from bayeslasso_jax.numerics import arrays, keys, memory, precision, store
from bayeslasso_jax.numerics.progress import notice
from bayeslasso_jax.numerics.pytrees import describe
from bayeslasso_jax.numerics.tracing import is_traced, precise

R = TypeVar("R")

_WAITING = "Compiling a program for data of about this size..."
_OLD_GENERATOR = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version__.startswith("0.10.") else {}
)
"""JAX 0.10 still has an older code generator, which takes little more than half as long."""
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
"""On an H100, trying out kernels took a quarter of a first call, and made no later call faster."""
ALWAYS_KEPT = 16
"""When memory mappings are scarce, only this many programs stay loaded. No call needs as many."""
_loaded: dict[Any, "_Entry"] = {}
_lock = threading.Lock()


def padded_size(size: int, least: int, doubling_until: int, steps: int) -> int:
    """The next of: ``least``, its doublings up to a point, and then ``steps`` sizes to a doubling.

    Padding costs a small problem less than a compilation would, and a large one more.
    """
    if size <= least:
        return least
    power = 1 << (size - 1).bit_length()
    step = power if power <= doubling_until else power // 2 // steps
    return -(-size // step) * step


class _Entry:
    """A program that may still be compiling. Its keys travel as bits."""

    def __init__(self, program: Future, leaves: list, shapes: Any) -> None:
        self.program, self._keys = program, [k for k, x in enumerate(leaves) if keys.is_key(x)]
        self._gives_keys = any(map(keys.is_bits, jax.tree.leaves(shapes, is_leaf=keys.is_bits)))
        self.shapes = jax.eval_shape(keys.from_bits, shapes) if self._gives_keys else shapes
        self.last_used = time.monotonic()

    def wait(self) -> None:
        if not self.program.done():
            with notice(_WAITING):
                self.program.exception()

    def run(self, leaves: list) -> Any:
        self.wait()
        for k in self._keys:
            leaves[k] = keys.to_bits(leaves[k])
        result = self.program.result()(*leaves)
        return keys.from_bits(result) if self._gives_keys else result


class Program(Generic[R]):
    """``jax.jit`` with full-precision matrix products, whose direct calls go through the store.

    Static arguments are passed by keyword. ``suits_old_generator`` is given the positional ones,
    and may look only at their types.
    """

    def __init__(
        self,
        fn: Callable[..., R],
        static_argnames: tuple[str, ...],
        suits_old_generator: Callable[..., bool] = lambda *_: True,
    ) -> None:
        @functools.wraps(fn)
        def traced(*args: Any, **kwargs: Any) -> R:
            with arrays.in_numpy(False), precision.tracing():
                return precise(fn)(*args, **kwargs)

        functools.update_wrapper(self, fn)
        self._name, self._static = f"{fn.__module__}.{fn.__qualname__}", static_argnames
        self._traced, self._jitted = traced, jax.jit(traced, static_argnames=static_argnames)
        self._suits_old_generator = suits_old_generator

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        entry, leaves = self._find(args, kwargs)
        result = self._jitted(*args, **kwargs) if entry is None else entry.run(leaves)
        return precision.on_host(result) if arrays.uses_numpy() else result

    def prepare(self, *args: Any, **kwargs: Any) -> R | None:
        """Begin to compile for such a call, whose arrays may be given by their shapes alone.

        Returns the shapes of the result if there is a wait, so that the next program can begin too.
        """
        entry, _ = self._find(args, kwargs)
        return None if entry is None or entry.program.done() else entry.shapes

    def ready(self, *args: Any) -> tuple[Callable[..., R], R]:
        """A function that any thread may call on such arguments, and the shapes of its result."""
        entry, _ = self._find(args, {})
        if entry is None:
            program = self._jitted.lower(*args).compile()
            return program, program.out_info
        entry.wait()
        return lambda *args: entry.run(jax.tree.leaves(args)), entry.shapes

    def _find(self, args: tuple, kwargs: dict[str, Any]) -> tuple[_Entry | None, list]:
        """The stored program and its arguments, or None where ``jit`` must do the job."""
        if not precision.in_direct_call() or not _is_plain_context():
            return None, []
        static = {name: kwargs[name] for name in self._static if name in kwargs}
        rest = {name: value for name, value in kwargs.items() if name not in static}
        leaves, structure = jax.tree.flatten((args, rest))
        if not all(map(_is_on_default_device, leaves)):
            return None, []
        shapes = tuple([(getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves])
        settings = current_device(), jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
        key = (self, structure, *static.items(), shapes, settings, runs_in_lockstep())
        if (entry := _loaded.get(key)) is None:
            if (words := describe((structure, *static.items()))) is None:
                return None, []
            # Two threads that need one program must not both compile it.
            with _lock:
                if (entry := _loaded.get(key)) is None:
                    _make_room()
                    name = store.key_for(f"{self._name} {words} {shapes} {key[-1]}")
                    entry = _loaded[key] = self._obtain(name, structure, leaves, static)
        entry.last_used = time.monotonic()
        return entry, leaves

    def _obtain(self, name: str, structure: Any, leaves: list, static: dict[str, Any]) -> _Entry:
        if (stored := store.load(name)) is not None:
            done: Future = Future()
            done.set_result(stored)
            return _Entry(done, leaves, stored.out_info)

        def flat(*leaves: Any) -> R:
            args, kwargs = jax.tree.unflatten(structure, keys.from_bits(leaves))
            return jax.tree.map(keys.to_bits, self._traced(*args, **kwargs, **static))

        flat.__name__ = self._traced.__name__
        bits = [jax.eval_shape(keys.to_bits, x) if keys.is_key(x) else x for x in leaves]
        # JAX's settings belong to a thread, so only XLA's part goes to another.
        lowered, worker = jax.jit(flat).lower(*bits), ThreadPoolExecutor(1)
        old = self._suits_old_generator(*jax.tree.unflatten(structure, leaves)[0])
        options = GPU_OPTIONS if runs_in_lockstep() else _OLD_GENERATOR if old else {}
        pending = worker.submit(_compile, lowered, name, options)
        worker.shutdown(wait=False)
        return _Entry(pending, leaves, lowered.out_info)


def _make_room() -> None:
    """Unload the programs that have gone unused for longest. The store still has them."""
    if len(_loaded) > ALWAYS_KEPT and memory.mappings_are_scarce():
        by_age = sorted(_loaded.items(), key=lambda item: item[1].last_used)
        for key, _ in by_age[:-ALWAYS_KEPT]:
            del _loaded[key]


def _compile(lowered: Any, name: str, options: dict[str, Any]) -> Any:
    """A program that JAX's own cache supplied would be stored without its machine code."""
    events: list[str] = []

    def listen(event: str, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_listener(listen)
    try:
        program = lowered.compile(compiler_options=options)
    finally:
        jax.monitoring.unregister_event_listener(listen)
    if not any(event.endswith("/cache_hits") for event in events):
        store.save(name, program)
    return program


def _is_plain_context() -> bool:
    """Whether the caller has left JAX to place and run programs in its usual way."""
    config: Any = jax.config
    debugging = config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    return not debugging and jax.sharding.get_abstract_mesh().empty


def _is_on_default_device(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array):
        return True
    return not isinstance(leaf, jax.core.Tracer) and leaf.devices() == {current_device()}


def compiled(*static_argnames: str, **options: Any) -> Callable[[Callable[..., R]], Program[R]]:
    """For a function in JAX. Called from NumPy code, it returns NumPy."""
    return lambda fn: Program(fn, static_argnames, **options)


def runs_in_numpy(tree: Any) -> bool:
    """Whether this is a direct call on a CPU, with parts that are all written for ``xp``."""
    if not precision.in_direct_call() or runs_in_lockstep():
        return False
    return describe(jax.tree.structure(tree)) is not None and not is_traced(tree)


def portable(*static_argnames: str) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """For a function written with ``arrays.xp``: NumPy if ``runs_in_numpy``, and else compiled."""

    def decorate(fn: Callable[..., R]) -> Callable[..., R]:
        program = Program(fn, static_argnames)

        @functools.wraps(fn)
        def call(*args: Any, **kwargs: Any) -> R:
            if arrays.uses_numpy():
                return fn(*args, **kwargs)
            if not runs_in_numpy(args):
                return program(*args, **kwargs)
            with arrays.in_numpy():
                return fn(*precision.on_host(args), **kwargs)

        return call

    return decorate
