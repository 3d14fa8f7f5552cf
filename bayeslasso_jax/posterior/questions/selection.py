"""Projection-predictive selection (Piironen, Paasiniemi and Vehtari 2020).

A search that has seen every row finds columns that fit those rows by chance. With many rows to a
column that matters little, and each row is left out by importance weights. Otherwise the fit and
the search are both done again without each of five folds.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayeslasso_jax.numerics.status import NumericalError
from bayeslasso_jax.posterior.density.request import Layout
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.held_out import total
from bayeslasso_jax.posterior.questions.k_fold import Refit, refit_folds
from bayeslasso_jax.posterior.questions.leave_one_out import good_k, leave_out, require_enough
from bayeslasso_jax.posterior.questions.projection import Search, working

_FOLDS = 5
_ROWS_PER_COLUMN = 20
"""With fewer, the search is cross-validated."""
_NEGLIGIBLE = 0.01
"""An excess loss is accepted, however certain, if it is under this share both of the full
posterior's loss and of what all the variables gain."""
_CONSIDERABLE = 0.05
"""It is refused, however uncertain, if it is over this share of what they gain."""
_FAR = 700.0
"""Stands for the infinite linear predictor of a probability that has rounded to 0 or 1."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The variables kept, and the posterior's mean prediction projected on them.

    Attributes:
        indices, names: the variables kept.
        coef, intercept: the projection, with zeros for the other variables.
        order: the candidates, best first.
        loss: entry k is the held-out mean deviance with k candidates and the unshrunk columns.
        se: the standard error of each loss's difference from the reference.
        reference_loss: that of the full posterior.
        matches: whether the set was shown to predict about as well. If no set was, the best of
            them is returned.
        reliable: whether the losses could be checked. If not, they are optimistic.
        mixed: False if the chains had not mixed.
        method: how rows were held out: "loo", or "kfold" with the search done anew in each fold.
        rows, held_out: the rows that were judged, and the full posterior's held-out mean for each.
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
    method: str
    rows: np.ndarray
    held_out: np.ndarray

    def __repr__(self) -> str:
        count, listed = f"{len(self.names)} of {len(self.coef)}", ", ".join(self.names) or "none"
        verb = "predict about as well as" if self.matches else "come closest to"
        text = f"{count} variables {verb} the full posterior: {listed}."
        if not self.reliable:
            text = f"{count} variables were chosen, but could NOT be checked on new rows: {listed}."
        return text + " The chains have NOT mixed." * (not self.mixed)


class _Validation(NamedTuple):
    """Held-out means by the full posterior, and linear predictors by each size of projection."""

    method: str
    reference: np.ndarray
    by_size: Iterator[np.ndarray]
    reliable: bool


def select(
    whole: Draws,
    refit: Refit,
    names: tuple[str, ...],
    layout: Layout,
    max_size: int | None,
    max_rows: int | None,
    mixed: bool,
) -> Selection:
    require_enough(whole)
    whole, (n, p) = whole.tamed(), whole.X.shape
    rows = _some_rows(whole, layout, max_rows and max(max_rows, _ROWS_PER_COLUMN * p))
    draws = whole if len(rows) == n else whole.on(whole, rows)
    search = Search.forward(working(draws), layout, max_size)
    check = _leave_one_out(draws, search) if n >= _ROWS_PER_COLUMN * p else None
    if check is None or not check.reliable:
        try:
            check, rows = _k_fold(whole, refit, layout, max_size), np.arange(n)
        except (ValueError, NumericalError):
            # A fold may take with it all of a class, or of an unshrunk level.
            check = (check or _leave_one_out(draws, search))._replace(reliable=False)

    judged = whole if len(rows) == n else draws
    held_out, units = _link(search.draws, check.reference), judged.units
    reference = judged.deviance(held_out)
    reference_loss = float(np.average(reference, weights=units))
    loss, se, matches = [], [], False
    for size, eta in zip(range(len(search.order) + 1), check.by_size, strict=False):
        excess, error = np.divide(
            total(units * (judged.deviance(eta) - reference), units), units.sum()
        )
        loss.append(excess + reference_loss)
        se.append(error)
        gain = loss[0] - reference_loss
        allowed = min(se[-1], _CONSIDERABLE * gain) if size else se[0]
        if matches := excess <= max(allowed, _NEGLIGIBLE * min(gain, reference_loss)):
            break

    size = len(loss) - 1 if matches else int(np.argmin(loss))
    indices = np.array([*layout.unshrunk, *search.order[:size]], int)
    coef = np.zeros(p + 1)
    projection = next(itertools.islice(search.projections(), size, None))
    coef[search.base + search.order[:size]] = projection.coef
    intercept = coef[p] + whole.y_shift - coef[:p] @ (search.origin + whole.x_shift)
    return Selection(
        indices=indices,
        names=tuple(names[j] for j in indices),
        coef=coef[:p],
        intercept=float(intercept) if whole.family.has_intercept else 0.0,
        order=np.array(search.order, int),
        loss=np.array(loss),
        se=np.array(se),
        reference_loss=reference_loss,
        matches=bool(matches) and check.reliable,
        reliable=check.reliable,
        mixed=mixed,
        method=check.method,
        rows=rows,
        held_out=whole.mean(held_out) + whole.y_shift,
    )


def _some_rows(draws: Draws, layout: Layout, count: int | None) -> np.ndarray:
    """Leaving a row out only reweights the draws, so any sample of the rows can judge a subset."""
    if count is None or count >= len(draws.y) or not draws.family.has_independent_rows:
        return np.arange(len(draws.y))
    rows = np.random.default_rng(0).choice(len(draws.y), count, replace=False)
    # A rare class or unshrunk level must not vanish from the sample.
    needed = np.column_stack([draws.y, draws.X[:, list(layout.unshrunk)]])
    return np.union1d(rows, [needed.argmin(0), needed.argmax(0)])


def _link(draws: Draws, mean: np.ndarray) -> np.ndarray:
    family: Any = draws.family
    return np.nan_to_num(draws.ask(family.link, mean), posinf=_FAR, neginf=-_FAR)


def _k_fold(whole: Draws, refit: Refit, layout: Layout, max_size: int | None) -> _Validation:
    reference, folds, mixed = np.empty(len(whole.y)), [], True
    for held_out, draws, agrees in refit_folds(whole, refit, min(_FOLDS, len(whole.y)), 0):
        draws = working(draws)
        unseen = draws.on(whole, held_out)
        reference[held_out] = unseen.posterior_means()
        folds.append((held_out, Search.forward(draws, layout, max_size).predictions(draws, unseen)))
        mixed &= agrees

    def by_size() -> Iterator[np.ndarray]:
        while True:
            mean = np.empty(len(whole.y))
            for held_out, predictions in folds:
                mean[held_out] = next(predictions)
            yield _link(working(whole), mean)

    return _Validation("kfold", reference, by_size(), mixed)


def _leave_one_out(draws: Draws, search: Search) -> _Validation:
    """A prediction is linear in the drift: exactly for least squares, and else to first order."""
    n, X = len(draws.y), search.X
    left_out, pareto_k = np.empty((2, n))
    # Row i of the drift is how the mean coefficients and intercept change when row i is left out.
    parameters = np.column_stack([draws.coef, draws.intercept + draws.coef @ search.origin])
    drift = np.empty(X.shape)
    for block in leave_out(draws):
        weights = np.exp(block.log_weights)
        left_out[block.rows] = np.sum(weights * search.draws.mean(block.eta), 1)
        drift[block.rows] = weights @ parameters - parameters.mean(0)
        pareto_k[block.rows] = block.pareto_k
    fitted = _link(search.draws, search.fit)
    if not search.draws.family.is_least_squares:
        # A mean prediction moves less than the mean of eta does, where eta is uncertain.
        moved = np.sum(X * drift, 1)
        shares = (_link(search.draws, left_out) - fitted) / np.where(moved == 0, 1, moved)
        drift *= np.clip(shares, 0, 1)[:, None]
    gradients = drift @ (X.T @ (search.curvature(fitted) * X[:, search.base + search.order]))

    def by_size() -> Iterator[np.ndarray]:
        for basis, to_columns, solution, inverse in search.projections():
            along = gradients[:, : len(to_columns)] @ to_columns
            yield basis @ solution + draws.offset + np.sum((basis @ inverse) * along, 1)

    return _Validation("loo", left_out, by_size(), bool(np.all(pareto_k <= good_k(draws))))
