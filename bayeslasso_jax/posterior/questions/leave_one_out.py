"""How well each row would have been predicted, had it been left out."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.posterior.questions import diagnostics, pareto
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.held_out import HeldOut, total


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Loo(HeldOut):
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017).

    Attributes:
        elpd, se: the summed log predictive density, higher for a better model, and its error.
        p_loo: the effective number of parameters.
        pointwise: each row's term of ``elpd``.
        pareto_k, good_k: each row's diagnostic, and the level above which it is not to be trusted.
        mixed: whether the chains had mixed. If not, no row is to be trusted.
        y, discrete, units: the outcomes, whether they are counted, and the weights of their terms;
            ``difference`` compares them.
    """

    p_loo: float
    pareto_k: np.ndarray
    good_k: float

    @property
    def reliable(self) -> bool:
        """Whether the chains had mixed, and every Pareto k is good."""
        return self.mixed and bool(np.all(self.pareto_k <= self.good_k))

    def __repr__(self) -> str:
        text = f"elpd {self.elpd:.1f} ± {self.se:.1f}, effective parameters {self.p_loo:.1f}. "
        text += "The chains have NOT mixed. " * (not self.mixed)
        if not (high := np.sum(~(self.pareto_k <= self.good_k))):
            return text + f"Every Pareto k is at most {self.good_k:.2f}."
        return text + (
            f"NOT reliable: Pareto k is above {self.good_k:.2f} for {high} of {len(self.pareto_k)} "
            "rows, so the elpd is probably too high. Use kfold() instead."
        )


class LeftOut(NamedTuple):
    """For a block of rows: arrays of shape (rows, draws), and the diagnostic of each row."""

    rows: slice
    eta: np.ndarray
    log_likelihood: np.ndarray
    log_weights: np.ndarray
    pareto_k: np.ndarray


def require_enough(draws: Draws) -> None:
    if len(draws.intercept) < 100 or len(draws.intercept) < 8 * draws.num_chains:
        raise ValueError("This needs at least 100 draws, and 8 from each chain")


def leave_out(draws: Draws) -> Iterator[LeftOut]:
    """Normalised weights that turn the draws into draws given all the other rows."""
    require_enough(draws)
    for rows, eta, log_likelihood in draws.log_likelihoods():
        # A row with a weight above 1 loses one unit of it, as a repeated row would.
        removed = np.minimum(draws.units[rows, None], 1) * log_likelihood
        log_weights, pareto_k = np.full_like(eta, -np.log(eta.shape[1])), np.zeros(len(eta))
        # A row that every draw predicts alike has no tail to smooth.
        varied = np.ptp(removed, axis=1) > 1e-6
        if varied.any():
            some = removed[np.flatnonzero(varied)[:50]]
            relative = np.exp(some - some.max(1, keepdims=True))
            by_chain = relative.reshape(len(relative), draws.num_chains, -1)
            efficiency = float(np.mean(diagnostics.ess_mean(by_chain))) / eta.shape[1]
            log_weights[varied], pareto_k[varied] = pareto.smooth(-removed[varied], efficiency)
        yield LeftOut(rows, eta, log_likelihood, log_weights, pareto_k)


def good_k(draws: Draws) -> float:
    return min(1 - 1 / np.log10(len(draws.intercept)), 0.7)


def loo(draws: Draws, mixed: bool) -> Loo:
    pointwise, within, pareto_k = np.empty((3, len(draws.y)))
    for block in leave_out(draws):
        pointwise[block.rows] = scipy.special.logsumexp(block.log_likelihood + block.log_weights, 1)
        within[block.rows] = scipy.special.logsumexp(
            block.log_likelihood, 1, 1 / len(draws.intercept)
        )
        pareto_k[block.rows] = block.pareto_k
    p_loo, pointwise = float(draws.units @ (within - pointwise)), draws.units * pointwise
    held_out: Any = *total(pointwise, draws.units), pointwise, mixed, *draws.fitted_to()
    fields: Any = *held_out, draws.units, p_loo, pareto_k, good_k(draws)
    return Loo(*fields)
