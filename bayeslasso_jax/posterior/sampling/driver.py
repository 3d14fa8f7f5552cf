"""Runs chains in blocks of sweeps: side by side on a CPU's cores, or in lockstep under ``vmap``.

The random numbers of a sweep depend only on the chain's key and the sweep's number, so thinning,
resuming and the size of the blocks do not change a chain.
"""

import dataclasses
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.numerics import lapack, memory, precision
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.progress import progress_bar
from bayeslasso_jax.numerics.tracing import compiled, is_traced, runs_in_lockstep
from bayeslasso_jax.posterior.density.target import Frame
from bayeslasso_jax.posterior.sampling.chain import Sampler
from bayeslasso_jax.posterior.sampling.starts import Survey


class Record(NamedTuple):
    """Draws in the caller's units. ``level`` is the intercept for the shifted data."""

    coef: Array
    level: Array
    sigma: Array
    scale: Array
    local_scales: Array | None
    diverging: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    block: int
    keep_local_scales: bool


class Chains(NamedTuple):
    """All that is needed to go on sampling. ``keys`` and ``states`` have one row per chain."""

    sampler: Sampler
    frame: Frame
    plan: Plan
    keys: Array
    states: Any
    iteration: Any
    survey: Survey | None


def require_room(draws: int, width: int, working: int) -> None:
    """Refuse a run whose ``draws`` of ``width`` numbers, plus ``working`` numbers, cannot fit."""
    stats = jax.local_devices()[0].memory_stats() if runs_in_lockstep() else None
    available = min(memory.available_bytes(), (stats or {}).get("bytes_limit", np.inf))
    itemsize = float_dtype().itemsize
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
    sampler: Sampler, frame: Frame, plan: Plan, key: Array, state: Any, first: Array, stop: Array
) -> tuple[Any, Record]:
    """Run one chain from sweep ``first`` to the block's end or ``stop``, recording each."""
    sweeps = first + jnp.arange(plan.block, dtype=first.dtype)
    randoms = jax.vmap(lambda sweep: sampler.roll(jax.random.fold_in(key, sweep)))(sweeps)

    def report(state: Any) -> Any:
        draw = sampler.report(state)
        return draw if plan.keep_local_scales else draw._replace(local_scales=None)

    def step(k: Array, carry: tuple) -> tuple:
        own = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, k, keepdims=False), randoms)
        state = sampler.sweep(carry[0], own, first + k)
        return state, jax.tree.map(
            lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, k, 0),
            carry[1],
            report(state),
        )

    shapes = jax.eval_shape(report, state)
    blank = jax.tree.map(lambda s: jnp.zeros((plan.block, *s.shape), s.dtype), shapes)
    count = jnp.minimum(stop - first, plan.block)
    state, draws = lax.fori_loop(jnp.zeros_like(count), count, step, (state, blank))
    return state, Record(*frame.restore(draws.theta, draws.gamma), *draws[2:])


@compiled()
def _advance_one(*args: Any) -> tuple[Any, Record]:
    return _advance(*args)


@compiled()
def _advance_all(*args: Any) -> tuple[Any, Record]:
    return jax.vmap(_advance, (None, None, None, 0, 0, None, None))(*args)


def run(
    chains: Chains, skip: int, num_samples: int, thin: int, progress: bool | None
) -> tuple[Chains, Record]:
    """Drop ``skip`` sweeps, then keep every ``thin``-th. The record's axes are [chain, draw]."""
    total = skip + num_samples * thin
    if is_traced(chains):
        states, record = _run_traced(chains, skip=skip, num_samples=num_samples, thin=thin)
    else:
        with progress_bar(total * len(chains.keys), "sweep", progress) as bar:
            states, record = _run_eager(chains, skip, num_samples, thin, bar.update)
    return chains._replace(states=states, iteration=chains.iteration + total), record


def _slots(sweeps: Any, skip: int, num_samples: int, thin: int) -> tuple[Any, Any]:
    """Where each sweep of a run is stored, and whether it is."""
    slot, phase = divmod(sweeps - skip, thin)
    return slot, (slot >= 0) & (slot < num_samples) & (phase == thin - 1)


@compiled("skip", "num_samples", "thin")
def _run_traced(chains: Chains, skip: int, num_samples: int, thin: int) -> tuple[Any, Record]:
    total, block, origin = skip + num_samples * thin, chains.plan.block, chains.iteration

    def advance(states: Any, offset: Array) -> tuple[Any, Record]:
        return _advance_all(*chains[:4], states, origin + offset, origin + total)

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
    chains: Chains, skip: int, num_samples: int, thin: int, tick: Callable[[int], Any]
) -> tuple[Any, Record]:
    count, block, origin = len(chains.keys), chains.plan.block, int(chains.iteration)
    total, lockstep = skip + num_samples * thin, runs_in_lockstep()
    starts = [(chains.keys, chains.states)] if lockstep else _unstack((chains.keys, chains.states))
    stop = np.int32(origin + total)
    # Compiled here, once, so that the threads neither race to compile nor need JAX's settings.
    advance: Any = _advance_all if lockstep else _advance_one
    program = advance.lower(*chains[:3], *starts[0], stop, stop).compile()
    record = jax.tree.map(
        lambda s: np.empty((count, num_samples, *s.shape[1 + lockstep :]), s.dtype),
        program.out_info[1],
    )
    cancelled, float64 = threading.Event(), float_dtype() == np.float64

    def work(index: int) -> Any:
        key, state = starts[index]
        for offset in range(0, total, block):
            if cancelled.is_set():
                break
            with jax.enable_x64(float64):
                state, rows = program(*chains[:3], key, state, np.int32(origin + offset), stop)
                failed = np.asarray(chains.sampler.failed(state)).any()
            slot, kept = _slots(offset + np.arange(block), skip, num_samples, thin)
            for store, new in zip(*map(jax.tree.leaves, (record, rows)), strict=True):
                if lockstep:
                    store[:, slot[kept]] = np.asarray(new)[:, kept]
                else:
                    store[index, slot[kept]] = np.asarray(new)[kept]
            tick(min(block, total - offset) * (count if lockstep else 1))
            if failed:
                cancelled.set()
        return state

    workers = min(len(starts), _cores())
    with lapack.blas_shared_by(workers), ThreadPoolExecutor(workers) as pool:
        try:
            states = list(pool.map(work, range(len(starts))))
        finally:
            cancelled.set()
    return states[0] if lockstep else _stack(states), jax.device_put(record)


@compiled()
def _unstack(tree: Any) -> list[Any]:
    count = len(jax.tree.leaves(tree)[0])
    return [jax.tree.map(lambda x, k=k: x[k], tree) for k in range(count)]


@compiled()
def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
