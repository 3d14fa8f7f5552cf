"""Every λ at once, in stages: small systems for all, exact ones for the rest, then the last few."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.designs import Design
from bayeslasso_jax.designs.dense import Dense
from bayeslasso_jax.designs.shared import Shared
from bayeslasso_jax.mode import runs, steps, working_set
from bayeslasso_jax.mode.lockstep import constant, iteration, systems
from bayeslasso_jax.mode.lockstep.iteration import Member, State
from bayeslasso_jax.mode.newton.solver import Newton
from bayeslasso_jax.mode.newton.systems import System
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.mode.sequential import audit
from bayeslasso_jax.mode.sequential.solver import Sequential
from bayeslasso_jax.mode.solver import Parameters, Rows, Run, Solver
from bayeslasso_jax.numerics import placement, pools
from bayeslasso_jax.numerics.arrays import uses_numpy
from bayeslasso_jax.numerics.programs import compiled, runs_in_numpy
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.numerics.status import Status
from bayeslasso_jax.penalties import L1

_MOST_NUMBERS = 2**28
"""In the matrices of one pool."""
_LEAST_SYSTEM, _FIRST_OF_MANY = 32, 256
_PATIENCE = 50
"""A member that has had this many turns waits for the last stage."""


class Lockstep(Newton):
    """It differentiates a solution as ``Newton`` does, but with its own systems."""

    takes_batches = True

    def lay_out(self, design: Design) -> Design:
        return Shared(design.matrix) if type(design) is Dense and not uses_numpy() else design

    def gram_to_keep(self, problem: Problem) -> None:
        return None

    def path(
        self, problem: Problem, lams: Array, l2: Array, init: Any, dense: bool = False
    ) -> Rows:
        rows = _solve(problem, lams, l2, init)
        # NumPy goes on to write in them.
        return jax.tree.map(np.array, rows) if runs_in_numpy(problem) else rows

    def float32_gaps(self, parameters: Parameters, units: Units, rows: Rows) -> Array:
        problem = parameters[0]
        if not Sequential().takes(problem.penalty, problem.design):
            return super().float32_gaps(parameters, units, rows)
        return audit.gaps(parameters, units, rows, _for_those_that_need_it)

    def system(self, problem: Problem, eta: Array) -> System:
        hessian = problem.loss.hessian(eta)
        curvature = systems.Curvature(problem.design, hessian, steps.profile(problem, hessian)[0])
        return systems.for_any_face(curvature, type(problem.penalty) is L1)


class ByPlatform(Lockstep):
    """A trace cannot tell where its data will be, so the compiler picks one of two solvers."""

    on_cpu: Solver = static()

    def path(
        self, problem: Problem, lams: Array, l2: Array, init: Any, dense: bool = False
    ) -> Rows:
        return _solve_where_compiled(problem, lams, l2, init, dense=dense)


@compiled("dense")
def _solve_where_compiled(problem: Problem, *rest: Array, dense: bool) -> Rows:
    def on_cpu(problem: Problem, *rest: Array) -> Rows:
        solver = problem.solver.on_cpu
        with placement.on_cpu():
            return solver.path(problem._replace(solver=solver), *rest, dense)

    return lax.platform_dependent(*lax.stop_gradient((problem, *rest)), cpu=on_cpu, default=_solve)


@compiled()
def _solve(problem: Problem, lams: Array, l2: Array, init: Array) -> Rows:
    problem, lams, l2, init = lax.stop_gradient((problem, lams, l2, init))
    status, coef = working_set.starting_point(problem, lams, l2, init)
    valid, has_intercept = status == Status.OK.value, constant.has_own_intercept(problem)
    solved = problem._replace(penalty=problem.penalty.without_loops())
    if has_intercept:
        solved = constant.with_constant(solved)
        coef = jnp.append(coef, problem.null_intercept * problem.mass**0.5)
    gram, stages = _constant_gram(solved), _stages(solved.design, type(problem.penalty) is L1)

    def at(lam: Array, l2: Array) -> runs.Certified:
        member = Member(solved, gram, lam, l2)
        state = pools.run(stages, member, iteration.start(member, coef, valid))
        found = iteration.finish(member, state)
        # Not a constant: JAX cannot transpose a tangent that is batched where its value is not.
        intercept = 0 * found[0]
        if has_intercept:
            found, intercept = found[:-1], found[-1] * problem.mass**-0.5
        run = Run(found[None], intercept[None], state.unbounded[None])
        return jax.tree.map(lambda x: x[0], runs.certify_run(problem, lam[None], l2, run))

    rows = jax.vmap(at, (0, 0 if l2.ndim else None))(lams, l2)
    verdict = jnp.where(rows.holds, Status.OK.value, Status.NOT_CONVERGED.value)
    verdict = jnp.where(rows.unbounded, Status.NO_OPTIMUM.value, verdict)
    return Rows(
        rows.coef, rows.intercept, rows.gap, jnp.where(valid, verdict, status).astype(jnp.int32)
    )


def _for_those_that_need_it(tighten: Callable[..., Array]) -> Callable[..., Array]:
    """The last two arguments of ``tighten`` are a gap, and whether it is loose."""

    def step(given: tuple, state: tuple[Array, Array]) -> tuple[Array, Array]:
        return tighten(*given, *state), jnp.bool_(False)

    def run(problem: Problem, *rest: Any) -> Array:
        most = max(_MOST_NUMBERS // (4 * math.prod(problem.design.shape)), 1)
        stage = pools.Stage(lambda _, state: state[1], step, most, share=1 / 4)
        return pools.run([stage], (problem, *rest[:-2]), rest[-2:])[0]

    return run


def _constant_gram(problem: Problem) -> Array | None:
    design, zeros = problem.design, jnp.zeros_like(problem.ridge)
    curvature = systems.Curvature(design, problem.loss.hessian(problem.weights), zeros)
    is_kept = problem.family.is_least_squares and curvature.is_tall and not design.is_sparse
    return curvature.whole() if is_kept else None


def _stages(design: Design, is_diagonal: bool) -> list[pools.Stage]:
    (n, p), stages = design.shape, []
    side, sizes = min(n, p), []
    if is_diagonal and not design.is_sparse and side >= 2 * _LEAST_SYSTEM:
        sizes = [size for k in range(4) if (size := _FIRST_OF_MANY << 2 * k) <= side // 6]
        sizes.append(side // 2)

    def stage(size: int, system_of: Any, numbers: int) -> pools.Stage:
        def wants(_: Member, state: State) -> Array:
            return state.going & (state.active <= size) & (state.turns < _PATIENCE)

        step = functools.partial(iteration.turn, system_of)
        return pools.Stage(wants, step, max(_MOST_NUMBERS // numbers, 1))

    for size in sizes:
        system_of = functools.partial(systems.OnActiveColumns, size=size)
        stages.append(
            stage(size, system_of, (side + 2 * size) * size + 8 * p)._replace(leaves=1 / 8)
        )
    any_face = functools.partial(systems.for_any_face, is_diagonal=is_diagonal)
    exact = stage(p, any_face, 4 * side**2 * (not design.is_sparse) + 8 * (n + p))
    last = exact._replace(wants=lambda _, state: state.going, share=1 / 16)
    return [*stages, exact._replace(share=1 / 2 if stages else 1, leaves=1 / 16), last]
