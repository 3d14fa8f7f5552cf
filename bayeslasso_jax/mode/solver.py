"""What the path driver needs of an inner solver."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax import Array

from bayeslasso_jax.designs import Design
from bayeslasso_jax.families import Family
from bayeslasso_jax.mode.problem import Problem, Units
from bayeslasso_jax.numerics.pytrees import Pytree
from bayeslasso_jax.penalties import Penalty

CROWDED = 0.7
"""A working set is outgrown once this share of it is in use."""

Parameters = tuple[Problem, Array, Array]
"""A problem, its λs and its l2."""
Span = tuple[Any, Any]
"""The first λ to solve at, and the one after the last."""


class Rung(NamedTuple):
    """A size of working set. A ``dual`` one is solved through its n rows, not its columns."""

    size: int
    dual: bool = False


class Run(NamedTuple):
    """One row per λ, not yet certified. The rows that were not asked for are zero."""

    coef: Array
    intercept: Array
    unbounded: Array


class Rows(NamedTuple):
    """Solutions in the units of the ``Problem``, one row per λ."""

    coef: Array
    intercept: Array
    gap: Array
    status: Array


class Guess(NamedTuple):
    coef: Array
    gap: Array
    exact: Array
    """Whether the guess is certified, with nothing left of the gap but rounding error."""


class Solver(Pytree, abc.ABC):
    uses_gram: ClassVar[bool] = False
    """Whether it solves least squares from the working set's Gram matrix."""
    lams_per_round: ClassVar[int] = 20
    """How many λs are solved on a working set before they are checked against all the columns."""
    is_portable: ClassVar[bool] = False
    """Whether ``run`` is written for ``xp``, so that a direct call compiles nothing."""

    @abc.abstractmethod
    def takes(self, penalty: Penalty, design: Design) -> bool: ...

    @abc.abstractmethod
    def ladder(self, problem: Problem) -> list[Rung]:
        """The sizes through which the working set grows. The last is p."""

    @abc.abstractmethod
    def gram_to_keep(self, problem: Problem) -> Any:
        """The Gram matrix of all the columns, if least squares is best solved from that."""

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

    @abc.abstractmethod
    def float32_gaps(self, parameters: Parameters, units: Units, rows: Rows) -> Array:
        """Duality gaps with every rounding error counted against the solution."""

    @abc.abstractmethod
    def tangents(
        self, parameters: Parameters, changes: Parameters, coef: Array, intercept: Array
    ) -> tuple[Array, Array]:
        """How the solutions move with the parameters. It must itself be differentiable."""

    @abc.abstractmethod
    def variances(self, parameters: Parameters, coef: Array, eta: Array) -> Array:
        """zᵀH⁻¹z for each centred row z at one solution, with H the Hessian on the active set."""
