"""The linear systems of a direct call. NumPy can take the active set alone, whatever its size.

Conjugate gradients are tried for as long as a factorisation would take, and one is made if they
have not finished by then. So neither an ill-conditioned system nor a large one is slow.
"""

import functools
import math
from typing import Any

import numpy as np

from bayeslasso_jax.designs import Design
from bayeslasso_jax.designs.grams import FLOPS_PER_ENTRY, Gram
from bayeslasso_jax.designs.sparse import SMALL_SPARSE, Sparse
from bayeslasso_jax.families.losses import Diagonal, Hessian
from bayeslasso_jax.mode.newton import factors
from bayeslasso_jax.mode.newton.regulariser import Face
from bayeslasso_jax.mode.newton.systems import System, hessian_times
from bayeslasso_jax.numerics.conjugate_gradients import Linear, conjugate_gradients
from bayeslasso_jax.penalties.base import Curvature

_PER_ITERATION = 100_000
"""What Python adds to an iteration, in the units of ``Gram.costs``."""
_FEWEST_ITERATIONS = 20
_SHARPLY = 0.03


class Products(Gram):
    """A Gram matrix that is not stored."""

    def __init__(self, design: Design, hessian: Hessian, mean: Any) -> None:
        self.design, self.hessian, self.mean = design, hessian, mean

    def __rmatmul__(self, vector: Any) -> Any:
        return hessian_times(self.design, self.hessian, self.mean, vector)

    def subset(self, members: Any) -> Gram:
        return Products(self.design.subset(members), self.hessian, self.mean[members])

    def diagonal(self) -> Any:
        return self.design.squares(self.hessian.diagonal, self.mean)

    def as_array(self) -> Any:
        return self.hessian.gram(self.design, self.mean)

    def _can_be_dense(self) -> bool:
        largest = SMALL_SPARSE if self.design.is_sparse else factors.LARGEST_ARRAY
        return math.prod(self.design.shape) <= largest

    def root_rows(self) -> float:
        has_root = isinstance(self.hessian, Diagonal) and self._can_be_dense()
        return self.design.shape[0] if has_root else np.inf

    def root(self) -> Any:
        return self.hessian.root(self.design.as_array() - self.mean)

    def costs(self) -> tuple[float, float]:
        (n, p), product = self.design.shape, self.design.product_cost
        if isinstance(self.hessian, Diagonal) and isinstance(self.design, Sparse):
            return 2 * product, product * (10 + product / n)
        forming = n * p * (20 + p / FLOPS_PER_ENTRY) if self._can_be_dense() else np.inf
        return 2 * product + 20 * n, forming


class OnHost(System):
    def __init__(self, gram: Gram) -> None:
        self.gram, self.diagonal = gram, np.maximum(gram.diagonal(), 0)
        self.trace = self.diagonal.sum()
        self._active: _ActiveSet | None = None

    def times(self, vector: Any) -> Any:
        return vector @ self.gram

    def inverse(self, face: Face, tau: Any, tolerance: Any) -> Linear:
        return functools.partial(self._solve, face, tau, tolerance)

    def _solve(self, face: Face, tau: Any, tolerance: Any, rhs: Any) -> Any:
        regulariser, members, x = face.regulariser, np.flatnonzero(face.coef), np.zeros_like(rhs)
        if not members.size:
            return x
        if self._active is None or not np.array_equal(members, self._active.members):
            too_few = self._active.too_few if self._active else 0
            gram, diagonal = self.gram.subset(members), self.diagonal[members]
            self._active = _ActiveSet(members, gram, diagonal, too_few)
        added = (regulariser.ridge + 1 / (tau * regulariser.metric))[members]
        penalty, thresholds = regulariser.penalty.columns(members), regulariser.thresholds[members]
        curvature = penalty.curvature(face.coef[members], thresholds)
        x[members] = self._active.solve(curvature, added, rhs[members], tolerance)
        return x


class _ActiveSet:
    """It keeps its last factorisation, which serves again while the regulariser hardly changes."""

    def __init__(self, members: Any, gram: Gram, diagonal: Any, too_few: float) -> None:
        self.members, self.gram, self.diagonal = members, gram, diagonal
        self.too_few = too_few
        """The most iterations that have been tried in vain."""
        self._inverse: Linear | None = None

    def solve(self, curvature: Curvature | None, added: Any, rhs: Any, tolerance: Any) -> Any:
        def iterate(most_steps: int | None) -> tuple[Any, Any]:
            response = factors.without_gram(curvature, added + self.diagonal)
            return conjugate_gradients(
                response, lambda v: v @ self.gram - self.diagonal * v, rhs, tolerance, most_steps
            )

        if self._inverse and (x := self._refined(curvature, added, rhs, tolerance)) is not None:
            return x
        by_rows = factors.goes_by_rows(self.gram, len(rhs))
        iteration = self.gram.costs()[0] + 20 * len(rhs) + _PER_ITERATION
        if np.isfinite(budget := factors.cost(self.gram, len(rhs)) / iteration):
            if budget > max(_FEWEST_ITERATIONS, 1.5 * self.too_few):
                x, solved = iterate(int(budget))
                if solved:
                    return x
                self.too_few = budget
            self._inverse = factors.factorise(self.gram, curvature, added)
            if self._inverse:
                # Through the rows, a nearly singular system loses digits that refining restores.
                x = self._refined(curvature, added, rhs, tolerance) if by_rows else None
                return self._inverse(rhs) if x is None else x
        return iterate(None)[0]

    def _refined(self, curvature: Curvature | None, added: Any, rhs: Any, tolerance: Any) -> Any:
        """By the last factorisation, or None unless each use of it cuts the residual sharply."""
        assert self._inverse
        x, left, size = 0 * rhs, rhs, np.inf
        while (new := np.max(abs(left))) > tolerance or size == np.inf:
            if not new < _SHARPLY * size:
                return None
            x, size = x + self._inverse(left), new
            left = rhs - x @ self.gram - added * x - (curvature.times(x) if curvature else 0)
        return x
