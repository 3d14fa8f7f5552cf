"""The path driver: solve on a small set of columns, certify on all of them, and grow the set.

A round solves a run of λs on the working set, and checks them all against every column with one
matrix product. It keeps those that are certified. The rest show which columns to bring in next.
Array shapes are fixed under ``jit``, so the set grows by a short ladder of sizes.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.mode.certificate import certify, fit_from_gram, fit_from_rows, pressure
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.sequential import newton, runs
from bayeslasso_jax.mode.sequential.proximal import first_guess
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.numerics.tracing import compiled, is_traced, one_at_a_time_on_cpu

_LAMS_PER_ROUND = 20
_CROWDED = 0.7
_PATIENCE = 200
"""Rounds allowed for one λ. One that finds no new column to blame counts as ``_STALL`` of them."""
_STALL = 40


class Rows(NamedTuple):
    """Solutions in the units of the ``Problem``, one row per λ."""

    coef: Array
    intercept: Array
    gap: Array
    status: Array


class _Progress(NamedTuple):
    rows: Rows
    done: Array
    spent: Array
    coef: Array
    intercept: Array
    priority: Array


class Rung(NamedTuple):
    size: int
    dual: bool = False


def needs_one_gram(n: int, p: int, quadratic: bool) -> bool:
    """Whether all the columns go in one Gram matrix, which the derivatives can use too."""
    return quadratic and p <= min(512, max(n, 128))


def ladder(n: int, p: int, quadratic: bool) -> list[Rung]:
    """Working-set sizes. A lasso needs at most n columns; an elastic net may need them all."""
    if needs_one_gram(n, p, quadratic):
        return [Rung(p)]
    rungs, size, enough = [], 64 if quadratic else 48, 16 * math.ceil(n / _CROWDED / 16)
    while p > 1.3 * size:
        rungs.append(Rung(size))
        if size >= enough:
            return [*rungs, Rung(p, dual=True)]
        size = size * 4 if size * 6 < enough else enough
    return [*rungs, Rung(p)]


def solve(problem: Problem, lams: Array, l2: Array, init: Array, dense: bool = False) -> Rows:
    """Solve at every λ. Outside a trace, only the rungs that are reached are compiled."""
    rungs = ladder(len(problem.y), len(init), problem.family.quadratic)
    progress = None
    for rung in rungs[-1:] if dense else rungs:
        progress = _climb(problem, lams, l2, init, progress, rung=rung)
        if not is_traced(progress) and int(progress.done) == len(lams):
            break
    assert progress is not None
    return progress.rows


@compiled("rung")
def _climb(
    problem: Problem, lams: Array, l2: Array, init: Array, progress: _Progress | None, rung: Rung
) -> _Progress:
    problem, lams, l2, init, progress = lax.stop_gradient((problem, lams, l2, init, progress))
    n, p = problem.Z.shape
    if problem.family.quadratic and rung == Rung(p):
        problem = problem._replace(gram=problem.form_gram())
    if progress is None:
        progress = _begin(problem, lams, l2, init)
        if problem.gram is not None and len(lams) == 1 and n >= p:
            progress = _find_support(problem, lams, l2, progress)

    @one_at_a_time_on_cpu
    def run(problem: Problem, lams: Array, l2: Array, start: _Progress) -> _Progress:
        def has_work(progress: _Progress) -> Array:
            has_room = jnp.count_nonzero(progress.coef) <= _CROWDED * rung.size
            return (progress.done < len(lams)) & (has_room | (rung.size == p))

        return lax.while_loop(has_work, lambda s: _round(problem, lams, l2, s, rung), start)

    return run(problem, lams, l2, progress)


def _begin(problem: Problem, lams: Array, l2: Array, init: Array) -> _Progress:
    in_range = jnp.all(lams >= 0) & jnp.all((l2 >= 0) & (l2 < jnp.inf))
    status = jnp.where(in_range, problem.status, Status.INVALID_INPUT.value)
    valid, zeros = status == Status.OK.value, jnp.zeros_like(lams)
    status = jnp.full(len(lams), jnp.where(valid, Status.NOT_CONVERGED.value, status), jnp.int32)
    allowed = problem.usable & jnp.isfinite(init) & ((init > 0) | ~problem.positive)
    # No lasso solution needs more than n columns, and a start with more would overflow the ladder.
    coef = jnp.where(allowed & (jnp.count_nonzero(init) <= len(problem.y)), init, 0)
    return _Progress(
        rows=Rows(jnp.zeros((len(lams), len(coef)), coef.dtype), zeros, zeros, status),
        done=jnp.where(valid, 0, len(lams)).astype(jnp.int32),
        spent=jnp.int32(0),
        coef=coef,
        intercept=problem.null_intercept,
        priority=_rank(problem.pull(problem.null_gradient) / (problem.l1 + 1e-30)),
    )


def _rank(urge: Array) -> Array:
    """A float32 in the same order, because only float32 has a fast ``top_k`` on a CPU."""
    return jnp.clip(urge, 0, 1e37).astype(jnp.float32)


def _find_support(problem: Problem, lams: Array, l2: Array, progress: _Progress) -> _Progress:
    coef, gap, exact = first_guess(
        problem, problem.form_gram(), lams[0], l2.reshape(()), progress.coef
    )
    exact &= progress.done == 0
    status = jnp.where(exact, Status.OK.value, progress.rows.status)
    rows = progress.rows._replace(coef=coef[None], gap=gap[None], status=status)
    return progress._replace(rows=rows, done=progress.done + exact, coef=coef)


def _run(
    part: Problem, lams: Array, l2: Array, first: Array, start: Array, intercept: Array, rung: Rung
) -> runs.Run:
    if part.family.quadratic and not rung.dual:
        run = runs.quadratic_run(part, lams, l2, first, start)
    else:
        cold = newton.cold_start(part, start, intercept, rung.dual)
        run = runs.newton_run(part, lams, l2, first, cold)
    # At a λ where a variable is just entering, rounding must not decide that it has.
    effect = jnp.abs(run.coef) * (1 + l2 * part.ridge)
    dust = effect <= 4 * part.rounding(run.coef, run.intercept)[:, None]
    return run._replace(coef=jnp.where(dust & (part.thresholds(lams) > 0), 0, run.coef))


def _round(problem: Problem, lams: Array, l2: Array, progress: _Progress, rung: Rung) -> _Progress:
    (n, p), total = problem.Z.shape, len(lams)
    whole = rung.size == p
    # A tableau serves one value of l2, so a path along which l2 changes goes one λ at a time.
    length = 1 if l2.ndim else total if whole else min(total, _LAMS_PER_ROUND)
    offset = jnp.minimum(progress.done, total - length)
    first, row = progress.done - offset, jnp.arange(length, dtype=jnp.int32)
    lams = lax.dynamic_slice_in_dim(lams, offset, length)
    l2 = l2[offset] if l2.ndim else l2

    if whole:
        part, start = problem, progress.coef
    else:
        _, members = lax.top_k(jnp.where(progress.coef != 0, jnp.inf, progress.priority), rung.size)
        part, start = problem.columns(members), progress.coef[members]
    own, intercept, unbounded = _run(part, lams, l2, first, start, progress.intercept, rung)
    eta = own @ part.Z.T + intercept[:, None]
    by_gram = part.gram is not None and n >= p
    fit = fit_from_gram(part, part.form_gram(), own) if by_gram else fit_from_rows(part, eta)
    gap, holds, slack = certify(part, lams, l2, own, intercept, fit)
    coef, blamed = own, jnp.zeros(length, bool)
    if not whole:
        coef = jnp.zeros((length, p), own.dtype).at[:, members].set(own)
        # The certificate extends to the other columns if none of them wants in.
        wish = pressure(problem, lams, problem.residual(eta) @ problem.Z, slack)
        blamed = jnp.max(jnp.where(jnp.ones(p, bool).at[members].set(False), wish, 0), 1) > 1
    # Rounding is accepted as an excuse only after a fresh start has failed to do better.
    holds &= ~blamed & ((gap <= problem.tol * problem.null_objective) | (progress.spent >= _STALL))

    reached = jnp.min(jnp.where((row >= first) & ~holds & ~unbounded, row, length))
    latest = jnp.minimum(reached, length - 1)
    priority = progress.priority
    if not whole:
        ahead = jnp.max(jnp.where((row >= latest)[:, None], wish, 0), 0)
        urgent = wish[latest] > 1
        priority = _rank(jnp.where(urgent, 1e3 * wish[latest], jnp.minimum(ahead, 1e3)))
    spent = jnp.where(reached > first, 0, progress.spent + jnp.where(blamed[latest], 1, _STALL))
    gives_up = spent >= _PATIENCE

    status = jnp.where(holds, Status.OK.value, Status.NOT_CONVERGED.value)
    status = jnp.where(unbounded, Status.NO_OPTIMUM.value, status).astype(jnp.int32)

    def store(old: Array, new: Array) -> Array:
        kept = lax.dynamic_slice_in_dim(old, offset, length)
        fresh = (row >= first).reshape((length,) + (1,) * (new.ndim - 1))
        return lax.dynamic_update_slice_in_dim(old, jnp.where(fresh, new, kept), offset, 0)

    sound = jnp.isfinite(gap[latest]) & ~unbounded[latest]
    found = Rows(coef, intercept, jnp.where(blamed, jnp.inf, gap), status)
    return _Progress(
        rows=jax.tree.map(store, progress.rows, found),
        done=offset + reached + gives_up,
        spent=jnp.where(gives_up, 0, spent),
        coef=jnp.where(sound, coef[latest], 0),
        intercept=jnp.where(sound, intercept[latest], problem.null_intercept),
        priority=priority,
    )
