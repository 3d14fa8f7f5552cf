"""Runs chains in blocks of sweeps: side by side on a CPU's cores, or in lockstep under ``vmap``.

The random numbers of a sweep depend only on the chain's key and the sweep's number, so thinning,
resuming and the size of the blocks do not change a chain.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian.device import current_device, runs_in_lockstep
from bayeslasso_jax.numerics import arrays, cores, memory, precision
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.progress import progress_bar
from bayeslasso_jax.numerics.pytrees import Pytree, static
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.target import Coordinates
from bayeslasso_jax.posterior.gibbs import fixed_work
from bayeslasso_jax.posterior.sampling.chain import Draw, Sampler
from bayeslasso_jax.posterior.sampling.starts import Survey

K = TypeVar("K")


class Record(NamedTuple):
    """Draws in the caller's units. The intercept is for the shifted data; see ``Data``."""

    coef: Array
    shifted_intercept: Array
    sigma: Array
    scale: Array
    local_scales: Array | None
    diverging: Array
    latent: dict[str, Array]


class Recording(Pytree):
    block: int = static()
    """Sweeps that one call of the program runs."""
    keep_local_scales: bool = static()


class Chains(NamedTuple):
    """All that is needed to go on sampling. ``keys`` and ``states`` have one row per chain."""

    sampler: Sampler
    recording: Recording
    keys: Array
    states: Any
    iteration: Any
    survey: Survey | None


def require_room(draws: int, width: int, working: int) -> None:
    """Refuse a run whose ``draws`` of ``width`` numbers, plus ``working`` numbers, cannot fit."""
    stats = current_device().memory_stats() if runs_in_lockstep() else None
    available = min(memory.available_bytes(), (stats or {}).get("bytes_limit", np.inf))
    itemsize = precision.float_dtype().itemsize
    # The draws exist twice while they move from the host's buffer to JAX's; rounding adds a copy.
    if (needed := itemsize * ((2 + precision.will_round()) * draws * width + working)) > available:
        remedy = (
            "Keep fewer draws or run fewer chains; in Python, raise thin to run as many sweeps"
            if 2 * draws * width > working
            else 'Run fewer chains, or sample with strategy="coordinate"'
        )
        raise ValueError(
            f"This run needs {needed / 1e9:.3g} GB of memory and {available / 1e9:.3g} GB is "
            f"available. {remedy}."
        )


def _advance(
    sampler: Sampler, recording: Recording, key: Array, state: Any, first: Array, stop: Array
) -> tuple[Any, Draw, Array]:
    """Run one chain from sweep ``first`` to the block's end or ``stop``, recording each."""
    sweeps = first + jnp.arange(recording.block, dtype=first.dtype)
    randoms = jax.vmap(lambda sweep: sampler.draw_randoms(jax.random.fold_in(key, sweep)))(sweeps)
    transition = sampler.transition(state)

    def report(state: Any) -> Any:
        draw = sampler.report(state)
        return draw if recording.keep_local_scales else draw._replace(local_scales=None)

    def step(k: Array, carry: tuple) -> tuple:
        own = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, k, keepdims=False), randoms)
        state = transition(carry[0], own, first + k)
        return state, jax.tree.map(
            lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, k, 0),
            carry[1],
            report(state),
        )

    shapes = jax.eval_shape(report, state)
    blank = jax.tree.map(lambda s: jnp.zeros((recording.block, *s.shape), s.dtype), shapes)
    count = jnp.minimum(stop - first, recording.block)
    state, draws = fixed_work.repeat(count, recording.block, step, (state, blank))
    return state, draws, sampler.failed(state)


def _suits_old_generator(sampler: Sampler, *_: Any) -> bool:
    """It draws the rows' latent variables a third more slowly, and is slower still to scatter."""
    return sampler.target.family.is_least_squares and not sampler.target.is_sparse


@compiled(suits_old_generator=_suits_old_generator)
def _advance_one(
    sampler: Sampler, recording: Recording, keys: Array, chain: Array, *rest: Any
) -> tuple[Any, Draw, Array]:
    return _advance(sampler, recording, keys[chain], *rest)


@compiled()
def _advance_all(*args: Any) -> tuple[Any, Draw, Array]:
    each: Callable = jax.vmap(_advance, (None, None, 0, 0, None, None))
    sampler = args[0]
    if not (runs_in_lockstep() and sampler.can_defer):
        return each(*args)
    with fixed_work.deferring():
        result = each(*args)

    def again(state: tuple[Any, Array]) -> tuple[Any, Array]:
        # The first sweep's number depends on the loop's state, so that XLA cannot hoist the block.
        return each(*args[:4], jnp.where(state[1], args[4], 0), args[5]), jnp.bool_(False)

    due = jnp.any(result[2] & ~sampler.failed(args[3]))
    # A loop that runs at most once, because under vmap a branch would always be taken.
    return lax.while_loop(lambda state: state[1], again, (result, due))[0]


def _restore(coordinates: Coordinates, draws: Draw) -> Record:
    """The last axis of a per-column array may be padded."""
    p, axes = len(coordinates.widths), draws.sigma.ndim
    theta, local, latent = jax.tree.map(
        lambda x: x[..., :p] if x.ndim > axes else x,
        (draws.theta, draws.local_scales, draws.latent),
    )
    coef, intercept = coordinates.restore(theta, draws.gamma)
    return Record(coef, intercept, draws.sigma, draws.scale, local, draws.diverging, latent)


def prepare(shapes: Chains) -> None:
    """Begin to compile for chains of these shapes."""
    if not runs_in_lockstep():
        state = jax.tree.map(lambda s: jax.ShapeDtypeStruct(s.shape[1:], s.dtype), shapes.states)
        _advance_one.prepare(*shapes[:3], np.int32(0), state, np.int32(0), np.int32(0))


def run(
    chains: Chains,
    coordinates: Coordinates,
    skip: int,
    num_samples: int,
    thin: int,
    progress: bool | None,
) -> tuple[Chains, Record]:
    """Drop ``skip`` sweeps, then keep every ``thin``-th. The record's axes are [chain, draw]."""
    total = skip + num_samples * thin
    if is_traced((chains, coordinates)):
        sizes = {"skip": skip, "num_samples": num_samples, "thin": thin}
        states, record = _run_traced(chains, coordinates, **sizes)
        return chains._replace(states=states, iteration=chains.iteration + total), record
    with progress_bar(total * len(chains.keys), "sweep", progress) as bar:
        eager = _run_on_device if runs_in_lockstep() else _run_in_threads
        states, record = eager(chains, coordinates, skip, num_samples, thin, bar.update)
    return chains._replace(states=states, iteration=np.int32(int(chains.iteration) + total)), record


def _slots(sweeps: Any, skip: int, num_samples: int, thin: int) -> tuple[Any, Any]:
    """Where each sweep of a run is stored, and whether it is."""
    slot, phase = divmod(sweeps - skip, thin)
    return slot, (slot >= 0) & (slot < num_samples) & (phase == thin - 1)


def _block(
    chains: Chains, coordinates: Coordinates, offset: Any, skip: int, num_samples: int, thin: int
) -> tuple[Any, Record, Array, Array]:
    """The states after one block, its draws, and their ``_slots``."""
    first, stop = chains.iteration + offset, chains.iteration + skip + num_samples * thin
    states, draws, _ = _advance_all(*chains[:4], first, stop)
    sweeps = offset + jnp.arange(chains.recording.block)
    return states, _restore(coordinates, draws), *_slots(sweeps, skip, num_samples, thin)


def fold_blocks(
    chains: Chains, coordinates: Coordinates, add: Callable[..., K], kept: K, **sizes: Any
) -> tuple[Any, K]:
    """Under a trace, ``add`` each block's draws and their ``_slots`` to what is ``kept``."""

    def step(carry: tuple, offset: Array) -> tuple[tuple, None]:
        states, *found = _block(chains._replace(states=carry[0]), coordinates, offset, **sizes)
        return (states, add(carry[1], *found)), None

    total = sizes["skip"] + sizes["num_samples"] * sizes["thin"]
    offsets = jnp.arange(0, total, chains.recording.block, dtype=jnp.int32)
    return lax.scan(step, (chains.states, kept), offsets)[0]


def _store(record: Record, rows: Record, slot: Array, kept: Array) -> Record:
    slot = jnp.where(kept, slot, record.sigma.shape[1])
    return jax.tree.map(lambda a, b: a.at[:, slot].set(b, mode="drop"), record, rows)


@compiled("skip", "num_samples", "thin")
def _blank(chains: Chains, coordinates: Coordinates, **sizes: Any) -> Record:
    shapes = jax.eval_shape(functools.partial(_block, **sizes), chains, coordinates, jnp.int32(0))[
        1
    ]
    length = sizes["num_samples"]
    return jax.tree.map(lambda s: jnp.zeros((len(s), length, *s.shape[2:]), s.dtype), shapes)


@compiled("skip", "num_samples", "thin")
def _run_traced(chains: Chains, coordinates: Coordinates, **sizes: Any) -> tuple[Any, Record]:
    return fold_blocks(chains, coordinates, _store, _blank(chains, coordinates, **sizes), **sizes)


@compiled("skip", "num_samples", "thin")
def _run_block(
    chains: Chains, coordinates: Coordinates, record: Record, offset: Array, **sizes: Any
) -> tuple[Any, Record]:
    states, rows, slot, kept = _block(chains, coordinates, offset, **sizes)
    return states, _store(record, rows, slot, kept)


def _run_on_device(
    chains: Chains,
    coordinates: Coordinates,
    skip: int,
    num_samples: int,
    thin: int,
    tick: Callable[[int], Any],
) -> tuple[Any, Record]:
    """The host only counts the blocks. No draw leaves the device."""
    sizes = {"skip": skip, "num_samples": num_samples, "thin": thin}
    chains, coordinates = jax.device_put((chains, coordinates))
    record, total = _blank(chains, coordinates, **sizes), skip + num_samples * thin
    for offset in range(0, total, block := chains.recording.block):
        states, record = _run_block(chains, coordinates, record, np.int32(offset), **sizes)
        chains = chains._replace(states=jax.block_until_ready(states))
        tick(min(block, total - offset) * len(chains.keys))
    return chains.states, record


def _run_in_threads(
    chains: Chains,
    coordinates: Coordinates,
    skip: int,
    num_samples: int,
    thin: int,
    tick: Callable[[int], Any],
) -> tuple[Any, Record]:
    count, block, origin = len(chains.keys), chains.recording.block, int(chains.iteration)
    total, (coordinates, states) = (
        skip + num_samples * thin,
        precision.on_host((coordinates, chains.states)),
    )
    shared, stop = jax.device_put(chains[:3]), np.int32(origin + total)
    # Compiled here, once, so that the threads neither race to compile nor need JAX's settings.
    program, shapes = _advance_one.ready(*shared, stop, _member(states, 0), stop, stop)
    no_draws = jax.tree.map(lambda s: np.zeros((0, *s.shape[1:]), s.dtype), shapes[1])
    with arrays.in_numpy():
        like = _restore(coordinates, no_draws)
    record = jax.tree.map(lambda x: _aligned((count, num_samples, *x.shape[1:]), x.dtype), like)
    cancelled = threading.Event()

    def work(job: tuple[np.int32, Any]) -> Any:
        chain, state = job
        for offset in range(0, total, block):
            if cancelled.is_set():
                break
            state, draws, failed = program(*shared, chain, state, np.int32(origin + offset), stop)
            if np.asarray(failed).any():
                cancelled.set()
            slot, kept = _slots(offset + np.arange(block), skip, num_samples, thin)
            if kept.any():
                with arrays.in_numpy():
                    rows = _restore(coordinates, jax.tree.map(np.asarray, draws))
                for store, new in zip(*map(jax.tree.leaves, (record, rows)), strict=True):
                    store[chain, slot[kept]] = new[kept]
            tick(min(block, total - offset))
        return state

    jobs = [(np.int32(k), _member(states, k)) for k in range(count)]
    ends = cores.side_by_side(work, jobs, stop=cancelled.set)
    return jax.tree.map(_stack, *precision.on_host(ends)), record


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array at a multiple of 64 bytes, which JAX on a CPU takes over without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _member(tree: Any, k: int) -> Any:
    return jax.tree.map(lambda x: x[k], tree)


def _stack(*leaves: Any) -> Any:
    """NumPy cannot hold a random key."""
    return (jnp if isinstance(leaves[0], jax.Array) else np).stack(leaves)
