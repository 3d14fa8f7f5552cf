"""The path driver: solve on a small set of columns, certify on all of them, and grow the set.

A round solves a run of λs on the working set, and checks them all against every column with one
matrix product. It keeps those that are certified. The rest show which columns to bring in next.
Array shapes are fixed under ``jit``, so the set grows by a short ladder of sizes.
"""

import abc
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.designs.grams import Gram
from bayeslasso_jax.families import Family
from bayeslasso_jax.mode import runs
from bayeslasso_jax.mode.certificate import violation_ratios
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.solver import CROWDED, Guess, Parameters, Rows, Run, Rung, Solver, Span
from bayeslasso_jax.numerics import arrays
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.programs import portable
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.numerics.tracing import is_traced, one_at_a_time_on_cpu

_PATIENCE = 200
"""Rounds allowed for one λ. One that finds no new column to blame counts as ``_STALL`` of them."""
_STALL = 40


class _Progress(NamedTuple):
    rows: Rows
    done: Array
    spent: Array
    coef: Array
    intercept: Array
    priority: Array


class OnWorkingSets(Solver, abc.ABC):
    """A solver that takes the λs in turn, each from the one before."""

    uses_gram: ClassVar[bool] = False
    """Whether it solves least squares from the working set's Gram matrix."""
    lams_per_round: ClassVar[int] = 20
    """How many λs are solved on a working set before they are checked against all the columns."""
    is_portable: ClassVar[bool] = False
    """Whether ``run`` is written for ``xp``, so that a direct call compiles nothing."""

    @abc.abstractmethod
    def ladder(self, problem: Problem) -> list[Rung]:
        """The sizes through which the working set grows. The last is p."""

    def padded_shape(self, n: int, p: int, family: Family, dual: bool) -> tuple[int, int]:
        """The program that serves a working set. With no rows, it is given the Gram matrix."""
        return n, p

    def first_guess(self, problem: Problem, lams: Array, l2: Array, start: Array) -> Guess | None:
        """A better start than ``start``, where one is cheap."""
        return None

    @abc.abstractmethod
    def run(
        self, parameters: Parameters, span: Span, coef: Array, intercept: Array, dual: bool
    ) -> Run:
        """Solve on a working set at a span of the λs, from this start."""

    def path(
        self, problem: Problem, lams: Array, l2: Array, init: Any, dense: bool = False
    ) -> Rows:
        """Outside a trace, only the rungs that are reached are compiled."""
        rungs, progress = self.ladder(problem), None
        for rung in rungs[-1:] if dense else rungs:
            progress = _climb(problem, lams, l2, init, progress, rung=rung)
            if not is_traced(progress) and int(progress.done) == len(lams):
                break
        assert progress is not None
        return progress.rows


@portable("rung")
def _climb(
    problem: Problem, lams: Array, l2: Array, init: Array, progress: _Progress | None, *, rung: Rung
) -> _Progress:
    problem, lams, l2, init, progress = arrays.stop_gradient((problem, lams, l2, init, progress))
    p = len(init)
    if problem.family.is_least_squares and rung == Rung(p) and problem.solver.uses_gram:
        problem = problem._replace(gram=problem.form_gram())
    if progress is None:
        progress = _begin(problem, lams, l2, init)
        if guess := problem.solver.first_guess(problem, lams, l2, progress.coef):
            progress = _adopt(guess, progress)

    @one_at_a_time_on_cpu
    def run(problem: Problem, lams: Array, l2: Array, start: _Progress) -> _Progress:
        def has_work(progress: _Progress) -> Array:
            has_room = xp.count_nonzero(progress.coef) <= CROWDED * rung.size
            return (progress.done < len(lams)) & (has_room | (rung.size == p))

        return arrays.while_loop(has_work, lambda s: _round(problem, lams, l2, s, rung), start)

    return run(problem, lams, l2, progress)


def starting_point(problem: Problem, lams: Array, l2: Array, init: Array) -> tuple[Array, Array]:
    """The status of the inputs, and the coefficients to start from."""
    in_range = xp.all(lams >= 0) & xp.all((l2 >= 0) & (l2 < xp.inf))
    status = xp.where(in_range, problem.status, Status.INVALID_INPUT.value)
    # No lasso solution needs more than n columns, and a start with more would overflow the ladder.
    allowed = problem.usable & xp.isfinite(init) & (xp.count_nonzero(init) <= len(problem.weights))
    return status, problem.penalty.project(xp.where(allowed, init, 0))


def _begin(problem: Problem, lams: Array, l2: Array, init: Array) -> _Progress:
    status, coef = starting_point(problem, lams, l2, init)
    valid = status == Status.OK.value
    status = xp.full(len(lams), xp.where(valid, Status.NOT_CONVERGED.value, status), np.int32)
    blank = xp.zeros((len(lams), len(coef)), coef.dtype)
    entry = problem.dual_norm(problem.null_gradient) / (problem.penalty_weights + 1e-30)
    entry = xp.where((problem.penalty_weights == 0) & problem.usable, xp.inf, entry)
    return _Progress(
        rows=Rows(blank, xp.zeros_like(lams), xp.zeros_like(lams), status),
        done=xp.where(valid, 0, len(lams)).astype(np.int32),
        spent=xp.int32(0),
        coef=coef,
        intercept=problem.null_intercept,
        priority=_as_priority(entry),
    )


def _as_priority(values: Array) -> Array:
    """A float32 in the same order, because only float32 has a fast ``top_k`` on a CPU."""
    return xp.minimum(xp.maximum(values, 0), 1e37).astype(np.float32)


def _adopt(guess: Guess, progress: _Progress) -> _Progress:
    exact = guess.exact & (progress.done == 0)
    status = xp.where(exact, Status.OK.value, progress.rows.status)
    rows = progress.rows._replace(coef=guess.coef[None], gap=guess.gap[None], status=status)
    return progress._replace(rows=rows, done=progress.done + exact, coef=guess.coef)


def _round(problem: Problem, lams: Array, l2: Array, progress: _Progress, rung: Rung) -> _Progress:
    p, total = problem.design.shape[1], len(lams)
    whole = rung.size == p
    most = runs.longest(total) if whole else problem.solver.lams_per_round
    # A tableau serves one value of l2, so a path along which l2 changes goes one λ at a time.
    offset, length = arrays.window(progress.done, 1 if l2.ndim else most, total)
    first, row = progress.done - offset, xp.arange(length, dtype=np.int32)
    lams, l2 = arrays.rows_at(lams, offset, length), l2[offset] if l2.ndim else l2

    if whole:
        part, start = problem, progress.coef
    else:
        priority = xp.where(progress.coef != 0, xp.inf, progress.priority)
        members = problem.penalty.with_companions(arrays.top_indices(priority, rung.size))
        part, start = problem.columns(members), progress.coef[members]
    own, intercept, unbounded, gap, holds, slack = runs.solve(
        (part, lams, l2), first, start, progress.intercept, rung.dual
    )
    coef, blamed = own, xp.zeros(length, bool)
    if not whole:
        coef = arrays.with_columns(xp.zeros((length, p), own.dtype), members, own)
        # The certificate extends to the other columns if none of them wants in.
        if isinstance(problem.gram, Gram):
            gradient = problem.null_gradient - coef @ problem.gram
        else:
            residual = problem.loss.residual(part.linear_predictor(own, intercept))
            gradient = problem.design.transpose_times(residual)
        ratios = violation_ratios(problem, lams, gradient, slack)
        outside = arrays.with_columns(xp.ones(p, bool), members, False)
        blamed = xp.any((ratios > 1) & outside, 1)
    # A gap that only rounding excuses is refused at first, so that the λ is solved once more.
    strictly = gap <= problem.tol * problem.null_objective
    holds = holds & ~blamed & (strictly | (progress.spent >= _STALL))

    reached = xp.min(xp.where((row >= first) & ~holds & ~unbounded, row, length))
    latest = xp.minimum(reached, length - 1)
    priority = progress.priority
    if not whole:
        # The further along the run, the less its solution on the wrong columns foretells.
        ratios *= xp.sqrt(xp.fmin(lams / lams[latest], 1))[:, None]
        ahead, urgent = arrays.max_from_row(ratios, latest), ratios[latest] > 1
        priority = _as_priority(xp.where(urgent, 1e3 * ratios[latest], xp.minimum(ahead, 1e3)))
    spent = xp.where(reached > first, 0, progress.spent + xp.where(blamed[latest], 1, _STALL))
    gives_up = spent >= _PATIENCE

    status = xp.where(holds, Status.OK.value, Status.NOT_CONVERGED.value)
    status = xp.where(unbounded, Status.NO_OPTIMUM.value, status).astype(np.int32)
    sound = xp.isfinite(gap[latest]) & ~unbounded[latest]
    found: Any = (coef, intercept, xp.where(blamed, xp.inf, gap), status)
    pairs = zip(progress.rows, found, strict=True)
    return _Progress(
        rows=Rows(*(arrays.with_rows(old, offset, new, first) for old, new in pairs)),
        done=offset + reached + gives_up,
        spent=xp.where(gives_up, 0, spent),
        coef=xp.where(sound, coef[latest], 0),
        intercept=xp.where(sound, intercept[latest], problem.null_intercept),
        priority=priority,
    )
