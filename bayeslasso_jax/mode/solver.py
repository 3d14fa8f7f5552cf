"""What a fit needs of a solver."""

import abc
from typing import Any, ClassVar, NamedTuple

from jax import Array

from bayeslasso_jax.designs import Design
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
    takes_batches: ClassVar[bool] = False
    """Whether folds should be given to it together."""

    @abc.abstractmethod
    def takes(self, penalty: Penalty, design: Design) -> bool: ...

    def lay_out(self, design: Design) -> Design:
        """The same X, in the form in which it is best standardised."""
        return design

    @abc.abstractmethod
    def gram_to_keep(self, problem: Problem) -> Any:
        """The Gram matrix of all the columns, if least squares is best solved from that."""

    @abc.abstractmethod
    def path(
        self, problem: Problem, lams: Array, l2: Array, init: Any, dense: bool = False
    ) -> Rows:
        """Solve and certify at every λ. ``dense`` says that no coefficient will be zero."""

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
