"""The sequential solver, as the path driver sees it."""

import math

from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families import Family
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.mode.sequential import audit, derivatives, proximal, runs
from bayeslasso_jax.mode.solver import (
    CROWDED,
    Guess,
    Parameters,
    Rows,
    Run,
    Rung,
    Span,
)
from bayeslasso_jax.mode.working_set import OnWorkingSets
from bayeslasso_jax.numerics.arrays import uses_numpy
from bayeslasso_jax.numerics.programs import padded_size
from bayeslasso_jax.numerics.tracing import one_at_a_time_on_cpu
from bayeslasso_jax.penalties import L1, Penalty


def _is_small(problem: Problem) -> bool:
    n, p = problem.design.shape
    return problem.family.is_least_squares and p <= min(512, max(n, 128))


class Sequential(OnWorkingSets):
    uses_gram = True

    def takes(self, penalty: Penalty, design: Design) -> bool:
        return type(penalty) is L1 and not design.is_sparse

    def gram_to_keep(self, problem: Problem) -> Array | None:
        return problem.form_gram() if _is_small(problem) else None

    def ladder(self, problem: Problem) -> list[Rung]:
        """A lasso needs at most n columns; an elastic net may need them all."""
        (n, p), family = problem.design.shape, problem.family
        if _is_small(problem):
            return [Rung(p)]
        size = 64 if family.is_least_squares else 48
        rungs, enough = [], 16 * math.ceil(n / CROWDED / 16)
        while p > 1.3 * size:
            rungs.append(Rung(size))
            if size >= enough:
                return [*rungs, Rung(p, dual=True)]
            size = size * 4 if size * 6 < enough else enough
        return [*rungs, Rung(p)]

    def first_guess(self, problem: Problem, lams: Array, l2: Array, start: Array) -> Guess | None:
        """A direct call goes without, since the guess would save less than it takes to load."""
        n, p = problem.design.shape
        if problem.gram is None or len(lams) > 1 or n < p or uses_numpy():
            return None
        return proximal.first_guess(problem, problem.gram, lams[0], l2.reshape(()), start)

    def padded_shape(self, n: int, p: int, family: Family, dual: bool) -> tuple[int, int]:
        """The tableau's program depends on one size, and Newton's on two."""
        if family.is_least_squares and not dual:
            return 0, padded_size(p, 64, 128, 2)
        # Its time goes into products with the columns, so a large problem can bear little padding.
        steps = 8 if n * p > 200_000 else 2
        return padded_size(n, 64, 512, steps), padded_size(p, 12, 0, steps)

    def run(
        self, parameters: Parameters, span: Span, coef: Array, intercept: Array, dual: bool
    ) -> Run:
        if parameters[0].family.is_least_squares and not dual:
            return runs.quadratic_run(*parameters, span, coef)
        return runs.newton_run(*parameters, span, coef, intercept, use_dual=dual)

    def float32_gaps(self, parameters: Parameters, units: Units, rows: Rows) -> Array:
        return audit.gaps(parameters, units, rows, one_at_a_time_on_cpu)

    def tangents(
        self, parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        return derivatives.tangents(parameters, changes, coef, intercept)

    def variances(self, parameters: Parameters, coef: Array, eta: Array) -> Array:
        return derivatives.variances(parameters, coef, eta)
