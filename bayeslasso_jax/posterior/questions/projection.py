"""The posterior's mean prediction, projected on ever more columns by a forward search.

A family with a link is fitted to the posterior's means. For any other, least squares is fitted to
the mean of eta (Catalina, Bürkner and Vehtari 2021).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.families import CanonicalFamily, Gaussian
from bayeslasso_jax.posterior.density.request import Layout
from bayeslasso_jax.posterior.questions.draws import Draws

_DRAWS_PROJECTED = 300


def working(draws: Draws) -> Draws:
    """The draws under the family that is projected with."""
    family = draws.typical()[0]
    return draws.tamed().replace(family=family if hasattr(family, "link") else Gaussian())


class Projection(NamedTuple):
    """The fit in an orthonormal ``basis``, which is the columns so far times ``to_columns``."""

    basis: np.ndarray
    to_columns: np.ndarray
    solution: np.ndarray
    inverse_hessian: np.ndarray

    @property
    def coef(self) -> np.ndarray:
        return self.to_columns @ self.solution


class Search(NamedTuple):
    """For ``working`` draws. ``X`` is centred on ``origin``, and has a last column of ones."""

    draws: Draws
    X: np.ndarray
    origin: np.ndarray
    fit: np.ndarray
    base: list[int]
    """The intercept and the unshrunk columns."""
    order: list[int]

    @classmethod
    def forward(cls, draws: Draws, layout: Layout, max_size: int | None) -> "Search":
        (n, p), origin = draws.X.shape, draws.X.mean(0) * layout.centred
        X, fit = np.column_stack([draws.X - origin, np.ones(n)]), draws.posterior_means()
        base = [p] * layout.centred + list(layout.unshrunk)
        # Near the fit, the loss of a projection is a weighted sum of squares in eta.
        eta = draws.X @ draws.coef.mean(0) + draws.intercept.mean()
        root = np.sqrt(draws.weights * draws.ask(draws.family.curvature, fit, eta + draws.offset))
        free = np.append(np.any(draws.coef != 0, axis=0), False)
        most = min(max_size or n, n - len(base), p)
        order = _forward_order(root[:, None] * X, root * eta, base, free, most)
        # The draws are large, and only their family is needed from here on.
        return cls(draws.replace(coef=np.zeros((0, p))), X, origin, fit, base, order)

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        """Weighted, as a column. ``eta`` has the offset in it."""
        draws = self.draws
        return (draws.weights * draws.ask(draws.family.curvature, self.fit, eta))[:, None]

    def projections(self) -> Iterator[Projection]:
        """On the base, and then with each further column of the order."""
        columns = self.base + self.order
        basis, to_columns = np.zeros((len(columns), len(self.X))), np.zeros((len(columns),) * 2)
        rank, solution = 0, np.zeros(0)
        for size in range(len(columns) + 1):
            if size:
                column = self.X[:, columns[size - 1]]
                left, recipe = column, np.eye(1, len(columns), size - 1)[0]
                # Gram–Schmidt, twice for the sake of rounding.
                for _ in range(2):
                    overlap = basis[:rank] @ left
                    left, recipe = (
                        left - overlap @ basis[:rank],
                        recipe - overlap @ to_columns[:rank],
                    )
                if (length := np.linalg.norm(left)) > 1e-8 * np.linalg.norm(column):
                    basis[rank], to_columns[rank] = left / length, recipe / length
                    rank, solution = rank + 1, np.append(solution, 0)
            if size >= len(self.base):
                solution, inverse = self._solve(basis[:rank].T, solution)
                yield Projection(basis[:rank].T, to_columns[:rank, :size].T, solution, inverse)

    def _solve(self, basis: np.ndarray, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws, family, inverse = self.draws, self.draws.family, np.eye(len(solution))
        if family.is_least_squares and np.all(draws.weights == 1):
            return (self.fit - draws.offset) @ basis, inverse
        for _ in range(100):
            eta = basis @ solution + draws.offset
            inverse = np.linalg.pinv(basis.T @ (self.curvature(eta) * basis), hermitian=True)
            step = inverse @ (draws.weights * self._residual(eta) @ basis)
            move = np.max(np.abs(basis @ step)) / family.step_bound
            # The damped Newton step that is sure to descend, given how fast the curvature changes.
            solution = solution + step / scipy.special.exprel(np.log1p(move))
            if move < 1e-9:
                break
        return solution, inverse

    def _residual(self, eta: np.ndarray) -> np.ndarray:
        """The family's own, which may be written for its outcomes only, at a mean."""
        draws = self.draws
        if isinstance(draws.family, CanonicalFamily):
            return self.fit - draws.mean(eta)
        return draws.ask(draws.family.residual, self.fit, eta)

    def predictions(self, draws: Draws, new: Draws) -> Iterator[np.ndarray]:
        """The mean prediction for other rows, by each projection. The last goes on for ever.

        Unless the mean is linear in eta, it depends on how uncertain eta is. So the draws are
        projected too, to first order, and with every column in this is the posterior's prediction.
        """
        part = np.column_stack([new.X - self.origin, np.ones(len(new.X))])[
            :, self.base + self.order
        ]
        search, scores = self, np.zeros((len(self.X), 1))
        if not draws.family.is_least_squares:
            some = slice(None, None, len(draws.intercept) // _DRAWS_PROJECTED + 1)
            eta = draws.X @ draws.coef[some].T + draws.intercept[some]
            centre = draws.X @ draws.coef.mean(0) + draws.intercept.mean() + draws.offset
            search = self._replace(fit=draws.mean(centre))
            scores = search.curvature(centre) * (eta - eta.mean(1, keepdims=True))
        return search._means(part, new.offset, scores)

    def _means(
        self, part: np.ndarray, offset: np.ndarray, scores: np.ndarray
    ) -> Iterator[np.ndarray]:
        for basis, to_columns, solution, inverse in self.projections():
            rows = part[:, : len(to_columns)] @ to_columns
            eta = rows @ (solution[:, None] + inverse @ (basis.T @ scores)) + offset[:, None]
            mean = self.draws.mean(eta).mean(1)
            yield mean
        while True:
            yield mean


def _forward_order(X: np.ndarray, eta: np.ndarray, base: list, free: np.ndarray, most: int) -> list:
    """Of the ``free`` columns, take in turn the one that explains most of what is left of eta."""
    whole = np.einsum("ij,ij->j", X, X)
    left, cross, order = whole.copy(), eta @ X, []
    basis = np.zeros((len(base) + most, len(X)))
    for rank in range(len(basis)):
        if rank < len(base):
            j = base[rank]
        elif (free := free & (left > 1e-10 * whole)).any():
            j = int(np.argmax(np.where(free, cross**2, -1) / np.where(free, left, 1)))
            order.append(j)
        else:
            break
        direction = X[:, j]
        for _ in range(2):
            direction = direction - basis[:rank] @ direction @ basis[:rank]
        basis[rank] = direction / np.linalg.norm(direction)
        overlap = basis[rank] @ X
        left, cross = left - overlap**2, cross - overlap * (basis[rank] @ eta)
    return order
