"""Projection-predictive selection (Piironen, Paasiniemi and Vehtari 2020) along the lasso path."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.special

from bayeslasso_jax import mode
from bayeslasso_jax.families import CanonicalFamily
from bayeslasso_jax.posterior.density.target import Layout
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.leave_one_out import good_k, leave_out

_NEGLIGIBLE = 0.01
"""An excess loss is accepted, however certain, if it is under this share both of the full
posterior's loss and of what all the variables gain."""
_FAR = 700.0
"""Stands for the infinite linear predictor of a probability that has rounded to 0 or 1."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The variables kept, and the posterior's mean prediction projected on them.

    Attributes:
        indices, names: the variables kept.
        coef, intercept: the projection, with zeros for the other variables.
        order: the candidates, best first.
        loss: entry k is the leave-one-out mean deviance with k candidates and the unshrunk columns.
        se: the standard error of each loss's difference from the reference.
        reference_loss: that of the full posterior.
        matches: False if no set on the path predicted as well; the best of them is then returned.
        reliable: False if a Pareto k is too high. The losses are then optimistic.
        mixed: False if the chains had not mixed.
    """

    indices: np.ndarray
    names: tuple[str, ...]
    coef: np.ndarray
    intercept: float
    order: np.ndarray
    loss: np.ndarray
    se: np.ndarray
    reference_loss: float
    matches: bool
    reliable: bool
    mixed: bool

    def __repr__(self) -> str:
        verb = "predict about as well as" if self.matches else "come closest to"
        listed = ", ".join(self.names) or "none"
        text = (
            f"{len(self.names)} of {len(self.coef)} variables {verb} the full posterior: {listed}."
        )
        caveat = " Leave-one-out is not reliable here (high Pareto k), so the size is uncertain."
        return (
            text + caveat * (not self.reliable) + " The chains have NOT mixed." * (not self.mixed)
        )


def select(
    draws: Draws, names: tuple[str, ...], layout: Layout, max_size: int | None, mixed: bool
) -> Selection:
    if not isinstance(draws.family, CanonicalFamily):
        raise ValueError(
            "select needs a family with its canonical link, a families.CanonicalFamily, and "
            f"{type(draws.family).__name__} is not one"
        )
    n, p = draws.X.shape
    origin = draws.X.mean(0) * layout.fit_intercept
    X = draws.X - origin
    fit, left_out, pareto_k = np.empty((3, n))
    # Row i of the drift is how the mean coefficients and intercept change when row i is left out.
    parameters = np.column_stack([draws.coef, draws.intercept + draws.coef @ origin])
    drift = np.empty((n, p + 1))
    for block in leave_out(draws):
        mean, weights = draws.mean(block.eta), np.exp(block.log_weights)
        fit[block.rows], left_out[block.rows] = mean.mean(1), np.sum(weights * mean, 1)
        drift[block.rows] = weights @ parameters - parameters.mean(0)
        pareto_k[block.rows] = block.pareto_k

    reference = _deviance(draws, left_out)
    forced, with_ones = list(layout.unshrunk), np.column_stack([X, np.ones(n)])
    order = _entry_order(draws, X, fit, layout)[: min(max_size or n, n - layout.size)]
    base = [p] * layout.fit_intercept + forced
    projections, loss, se, matches = [], [], [], False
    for solution, predicted in _project(draws, with_ones, base, order, fit, drift):
        excess = _deviance(draws, predicted) - reference
        projections.append(solution)
        loss.append(excess.mean() + reference.mean())
        se.append(excess.std() / np.sqrt(n))
        negligible = _NEGLIGIBLE * min(loss[0] - reference.mean(), reference.mean())
        if excess.mean() <= max(se[-1], negligible):
            matches = True
            break

    size = len(loss) - 1 if matches else int(np.argmin(loss))
    indices = np.array(forced + order[:size], int)
    coef = np.zeros(p + 1)
    coef[base + order[:size]] = projections[size]
    return Selection(
        indices=indices,
        names=tuple(names[j] for j in indices),
        coef=coef[:p],
        intercept=float(coef[p] + draws.y_shift - coef[:p] @ (origin + draws.x_shift)),
        order=np.array(order, int),
        loss=np.array(loss),
        se=np.array(se),
        reference_loss=float(reference.mean()),
        matches=matches,
        reliable=bool(np.all(pareto_k <= good_k(draws))),
        mixed=mixed,
    )


def _deviance(draws: Draws, mean: np.ndarray) -> np.ndarray:
    family: Any = draws.family
    return 2 * draws.ask(
        family.loss, draws.y, np.nan_to_num(draws.ask(family.link, mean), posinf=_FAR, neginf=-_FAR)
    )


def _entry_order(draws: Draws, X: np.ndarray, fit: np.ndarray, layout: Layout) -> list[int]:
    """The order in which the shrunk columns enter a lasso path through the posterior's fit."""
    weights = np.where(np.any(draws.coef != 0, axis=0), 1.0, np.inf)
    weights[list(layout.unshrunk)] = 0
    family: Any = draws.family
    outcomes, shares = family.as_outcomes(fit)
    X = np.tile(X, (len(outcomes), 1))
    with jax.enable_x64(True):
        path = mode.lasso_path(
            X,
            outcomes.ravel(),
            min_ratio=1e-3,
            penalty_weights=weights,
            sample_weight=shares.ravel(),
            standardize=True,
            fit_intercept=layout.fit_intercept,
            family=family,
        )
    size = np.abs(np.asarray(path.coef)) * X.std(0)
    entered = np.flatnonzero(np.any(size > 0, axis=0) & (weights > 0))
    first = np.argmax(size[:, entered] > 0, axis=0)
    return entered[np.lexsort((-size[first, entered], first))].tolist()


def _project(
    draws: Draws, X: np.ndarray, base: list, order: list, fit: np.ndarray, drift: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each size, the projection of ``fit``, and each row's prediction had it been left out.

    That prediction is linear in the drift: exactly for least squares, and else to first order.
    """
    family: Any = draws.family

    def curvature(eta: np.ndarray) -> np.ndarray:
        return draws.ask(family.curvature, draws.y, eta)[:, None]

    columns = base + order
    gradients = drift @ (X.T @ (curvature(draws.ask(family.link, fit)) * X[:, columns]))
    solution = np.zeros(0)
    for size in range(len(base), len(columns) + 1):
        part = X[:, columns[:size]]
        solution = np.pad(solution, (0, size - len(solution)))
        norms = np.linalg.norm(part, axis=0)
        for _ in range(100):
            eta = part @ solution
            hessian = (part / norms).T @ (curvature(eta) * part / norms)
            inverse = np.linalg.pinv(hessian, hermitian=True) / np.outer(norms, norms)
            step = inverse @ ((fit - draws.mean(eta)) @ part)
            move = np.max(np.abs(part @ step)) / family.step_bound
            # The damped Newton step that is sure to descend, given how fast the curvature changes.
            solution += step / scipy.special.exprel(np.log1p(move))
            if move < 1e-9:
                break
        eta = part @ solution + np.sum((part @ inverse) * gradients[:, :size], 1)
        yield solution.copy(), draws.mean(eta)
