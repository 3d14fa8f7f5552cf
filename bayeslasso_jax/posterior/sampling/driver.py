"""Runs chains in blocks of sweeps: side by side on a CPU's cores, or in lockstep under ``vmap``.

The random numbers of a sweep depend only on the chain's key and the sweep's number, so thinning,
resuming and the size of the blocks do not change a chain.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.numerics import arrays, cores, memory, placement, precision
from bayeslasso_jax.numerics.placement import runs_in_lockstep
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.progress import progress_bar
from bayeslasso_jax.numerics.pytrees import Pytree, static
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.target import Coordinates
from bayeslasso_jax.posterior.sampling.chain import Draw, Sampler
from bayeslasso_jax.posterior.sampling.starts import Survey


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
    stats = placement.current().memory_stats() if runs_in_lockstep() else None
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
    state, draws = lax.fori_loop(jnp.zeros_like(count), count, step, (state, blank))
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
    return jax.vmap(_advance, (None, None, 0, 0, None, None))(*args)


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
        host = precision.on_host(coordinates)
        states, record = _run_eager(chains, host, skip, num_samples, thin, bar.update)
    return chains._replace(states=states, iteration=np.int32(int(chains.iteration) + total)), record


def _slots(sweeps: Any, skip: int, num_samples: int, thin: int) -> tuple[Any, Any]:
    """Where each sweep of a run is stored, and whether it is."""
    slot, phase = divmod(sweeps - skip, thin)
    return slot, (slot >= 0) & (slot < num_samples) & (phase == thin - 1)


@compiled("skip", "num_samples", "thin")
def _run_traced(
    chains: Chains, coordinates: Coordinates, *, skip: int, num_samples: int, thin: int
) -> tuple[Any, Record]:
    total, block, origin = skip + num_samples * thin, chains.recording.block, chains.iteration

    def advance(states: Any, offset: Array) -> tuple[Any, Record]:
        states, draws, _ = _advance_all(*chains[:3], states, origin + offset, origin + total)
        return states, _restore(coordinates, draws)

    def step(carry: tuple, offset: Array) -> tuple[tuple, None]:
        states, rows = advance(carry[0], offset)
        slot, kept = _slots(offset + jnp.arange(block), skip, num_samples, thin)
        slot = jnp.where(kept, slot, num_samples)
        record = jax.tree.map(lambda a, b: a.at[:, slot].set(b, mode="drop"), carry[1], rows)
        return (states, record), None

    offsets = jnp.arange(0, total, block, dtype=jnp.int32)
    shapes = jax.eval_shape(advance, chains.states, offsets[0])[1]
    blank = jax.tree.map(lambda s: jnp.zeros((len(s), num_samples, *s.shape[2:]), s.dtype), shapes)
    return lax.scan(step, (chains.states, blank), offsets)[0]


def _run_eager(
    chains: Chains,
    coordinates: Coordinates,
    skip: int,
    num_samples: int,
    thin: int,
    tick: Callable[[int], Any],
) -> tuple[Any, Record]:
    count, block, origin = len(chains.keys), chains.recording.block, int(chains.iteration)
    total, lockstep = skip + num_samples * thin, runs_in_lockstep()
    shared, stop = jax.device_put(chains[:3]), np.int32(origin + total)
    if lockstep:
        jobs: list[tuple] = [(slice(None), (), chains.states)]
    else:
        states = precision.on_host(chains.states)
        jobs = [(k, (np.int32(k),), _member(states, k)) for k in range(count)]
    # Compiled here, once, so that the threads neither race to compile nor need JAX's settings.
    advance: Any = _advance_all if lockstep else _advance_one
    program, shapes = advance.ready(*shared, *jobs[0][1], jobs[0][2], stop, stop)
    no_draws = jax.tree.map(lambda s: np.zeros((0, *s.shape[1 + lockstep :]), s.dtype), shapes[1])
    with arrays.in_numpy():
        like = _restore(coordinates, no_draws)
    record = jax.tree.map(lambda x: _aligned((count, num_samples, *x.shape[1:]), x.dtype), like)
    cancelled = threading.Event()

    def work(job: tuple) -> Any:
        place, chain, state = job
        for offset in range(0, total, block):
            if cancelled.is_set():
                break
            state, draws, failed = program(*shared, *chain, state, np.int32(origin + offset), stop)
            if np.asarray(failed).any():
                cancelled.set()
            slot, kept = _slots(offset + np.arange(block), skip, num_samples, thin)
            if kept.any():
                with arrays.in_numpy():
                    rows = _restore(coordinates, jax.tree.map(np.asarray, draws))
                for store, new in zip(*map(jax.tree.leaves, (record, rows)), strict=True):
                    store[place, slot[kept]] = new[:, kept] if lockstep else new[kept]
            tick(min(block, total - offset) * (count if lockstep else 1))
        return state

    ends = cores.side_by_side(work, jobs, stop=cancelled.set)
    return ends[0] if lockstep else jax.tree.map(_stack, *precision.on_host(ends)), record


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
