"""A run of λs on one working set, solved and certified there: all that a direct call compiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.designs.grams import Gram
from bayeslasso_jax.mode.certificate import certify, fit_from_gram, fit_from_rows
from bayeslasso_jax.mode.problem import Problem
from bayeslasso_jax.mode.solver import Parameters, Run, Span
from bayeslasso_jax.numerics.arrays import pad_to, rows_at, uses_numpy, xp
from bayeslasso_jax.numerics.programs import compiled

_LAMS_AT_ONCE = 120
_CERTIFIED_AT_ONCE = 12
_RESIDUALS_AT_ONCE = 2**21


class Certified(NamedTuple):
    """One row per λ. The fields after ``unbounded`` are those of a ``Certificate``."""

    coef: Array
    intercept: Array
    unbounded: Array
    gap: Array
    holds: Array
    slack: Array


def longest(total: int) -> int:
    """How many of a path's λs can go in one run."""
    return _LAMS_AT_ONCE if uses_numpy() else total


def solve(
    parameters: Parameters, first: Any, coef: Array, intercept: Array, dual: bool
) -> Certified:
    """Solve at lams[first:] from this start. NumPy's problem is padded to a size of program."""
    part, lams, l2 = parameters
    count, n, p = len(lams), len(part.loss.y), len(coef)
    span = first, np.int32(count)
    if not uses_numpy():
        return certify_run(part, lams, l2, part.solver.run(parameters, span, coef, intercept, dual))
    if part.solver.is_portable:
        return _certify_in_pieces(
            part, lams, l2, part.solver.run(parameters, span, coef, intercept, dual)
        )
    rows, size = part.solver.padded_shape(n, p, part.family, dual)
    part = (part if rows else part.without_rows()).padded(rows, size)
    lams, span = pad_to(lams, _LAMS_AT_ONCE), (np.int32(first), span[1])
    found = _solve_padded(part, lams, l2, span, pad_to(coef, size), intercept, dual=dual)
    return Certified(found.coef[:count, :p], *(field[:count] for field in found[1:]))


@compiled("dual")
def _solve_padded(
    part: Problem, lams: Array, l2: Array, span: Span, coef: Array, intercept: Array, *, dual: bool
) -> Certified:
    """Most of ``lams`` may be padding, so the rows are certified a few at a time."""
    run = part.solver.run((part, lams, l2), span, coef, intercept, dual)

    def certify_from(start: Any) -> Certified:
        own = jax.tree.map(lambda x: rows_at(x, start, _CERTIFIED_AT_ONCE), (lams, run))
        return certify_run(part, own[0], l2, own[1])

    def fill(k: Array, rows: Certified) -> Certified:
        start = k * _CERTIFIED_AT_ONCE
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0),
            rows,
            certify_from(start),
        )

    zeros = jnp.zeros_like(lams)
    blank = Certified(run.coef, run.intercept, run.unbounded, zeros, zeros != 0, zeros)
    return lax.fori_loop(0, -(-span[1] // _CERTIFIED_AT_ONCE), fill, blank)


def _certify_in_pieces(part: Problem, lams: Array, l2: Array, run: Run) -> Certified:
    """In NumPy. Each λ needs a residual, and those of a whole path may be far larger than X."""
    size = lams_at_once(part.design.shape[0 if part.gram is None else 1])
    pieces = [
        certify_run(part, lams[k : k + size], l2, Run(*(x[k : k + size] for x in run)))
        for k in range(0, len(lams), size)
    ]
    return jax.tree.map(lambda *fields: np.concatenate(fields), *pieces)


def lams_at_once(n: int) -> int:
    return max(_RESIDUALS_AT_ONCE // n, 1)


def certify_run(part: Problem, lams: Array, l2: Array, run: Run) -> Certified:
    coef, intercept, unbounded = run
    # At a λ where a variable is just entering, rounding must not decide that it has.
    effect = abs(coef) * (1 + l2 * part.ridge)
    negligible = effect <= 4 * part.rounding(coef, intercept)[:, None]
    coef = xp.where(negligible & (part.thresholds(lams) > 0), 0, coef)
    n, p = part.design.shape
    if isinstance(part.gram, Gram) or (part.gram is not None and not 0 < n < p):
        fit = fit_from_gram(part, part.gram, coef)
    else:
        fit = fit_from_rows(part, part.linear_predictor(coef, intercept))
    return Certified(coef, intercept, unbounded, *certify(part, lams, l2, coef, intercept, fit))
