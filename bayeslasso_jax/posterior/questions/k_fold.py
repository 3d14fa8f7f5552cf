"""Cross-validation by refitting, for when importance weights cannot stand in for it."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayeslasso_jax.mode.cross_validation import make_folds
from bayeslasso_jax.posterior.questions import diagnostics, prediction
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.held_out import HeldOut, total

_MAX_R_HAT = 1.05
"""On average over a fold's predictions. Their means need far fewer draws than an interval does."""
_ROWS_CHECKED = 50

Refit = Callable[[np.ndarray], Draws]
"""From a mask of the rows to keep, to draws given only those."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class KFold(HeldOut):
    """Each row as predicted by a fit to the other folds.

    Attributes:
        elpd, se: the summed log predictive density, higher for a better model, and its error.
        pointwise: each row's term of ``elpd``.
        prediction: the held-out ``Prediction`` of each row.
        folds: the fold that each row was in.
        mixed: whether the chains of every fit agree about its predictions.
        y, discrete, units: the outcomes, whether they are counted, and the weights of their terms;
            ``difference`` compares them.
    """

    prediction: prediction.Prediction
    folds: np.ndarray

    def __repr__(self) -> str:
        text = f"elpd {self.elpd:.1f} ± {self.se:.1f}, from {self.folds.max() + 1} folds."
        return text + " NOT reliable: the chains disagree. Raise num_samples." * (not self.mixed)


class Fold(NamedTuple):
    held_out: np.ndarray
    draws: Draws
    mixed: bool


def refit_folds(whole: Draws, refit: Refit, folds: Any, seed: int) -> Iterator[Fold]:
    masks = np.asarray(make_folds(whole.y, whole.weights, whole.typical()[0], folds, seed))
    if len(masks) < 2 or np.any(masks.sum(0) != 1) or not masks.any(1).all():
        raise ValueError("folds must put every row in exactly one of two or more folds")
    for k, mask in enumerate(masks):
        try:
            draws = refit(~mask)
        except ValueError as error:
            raise ValueError(f"The fit without fold {k} was refused. {error}") from error
        eta = whole.X[mask][:_ROWS_CHECKED] @ draws.coef.T + draws.intercept
        r_hat = diagnostics.mixing(eta.reshape(len(eta), draws.num_chains, -1)).r_hat
        # A prediction that never varies has no R-hat.
        yield Fold(mask, draws, bool(np.mean(np.nan_to_num(r_hat, nan=1)) <= _MAX_R_HAT))


def kfold(whole: Draws, fits: Iterator[Fold], prob: float) -> KFold:
    n, mixed = len(whole.y), True
    pointwise, table, folds = np.empty(n), np.empty((5, n)), np.empty(n, int)
    for k, (mask, draws, agrees) in enumerate(fits):
        pointwise[mask] = whole.units[mask] * draws.on(whole).log_predictive(mask)
        table[:, mask], folds[mask] = prediction.predict(draws.on(whole, mask), prob), k
        mixed &= agrees
    held_out: Any = *total(pointwise, whole.units), pointwise, mixed, *whole.fitted_to()
    fields: Any = *held_out, whole.units, prediction.Prediction(*table), folds
    return KFold(*fields)
