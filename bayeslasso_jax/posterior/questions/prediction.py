"""What a new row will be, and how well rows would have been predicted had they been left out."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.families import Family
from bayeslasso_jax.posterior.questions.draws import Draws, array_stats, interval_ends


class Prediction(NamedTuple):
    """One entry per row. For a binomial outcome the mean is the probability of a 1.

    ``mean_lower`` and ``mean_upper`` bound the mean. ``lower`` and ``upper`` bound a new
    observation, noise included; for a binomial outcome they too bound the probability.
    """

    mean: np.ndarray
    mean_lower: np.ndarray
    mean_upper: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def predict(draws: Draws, X: np.ndarray, prob: float) -> Prediction:
    """X is shifted like ``draws.X``."""
    ends, table = interval_ends(prob), np.empty((5, len(X)))
    for rows, eta in draws.linear_predictors(X):
        mean = draws.family.mean(eta)
        table[0, rows] = mean.mean(1)
        table[1:3, rows] = table[3:, rows] = np.quantile(mean, ends, axis=1)
        if draws.family.quadratic:
            table[3, rows] = _lower_quantile(eta, draws.sigma, ends[0])
            table[4, rows] = -_lower_quantile(-eta, draws.sigma, ends[0])
    return Prediction(*(table + draws.y_shift))


def _lower_quantile(means: np.ndarray, sds: np.ndarray, q: float) -> np.ndarray:
    """The quantile of each row's mixture of normals, by Newton's method inside a bracket."""
    z = scipy.special.ndtri(q)
    each = means + z * sds
    low, high = each.min(1), each.max(1)
    spread = np.sqrt(means.var(1) + np.mean(sds**2))
    x = np.clip(means.mean(1) + z * spread, low, high)
    open_ = np.arange(len(x))
    for _ in range(100):
        at = x[open_]
        scores = (at[:, None] - means[open_]) / sds
        excess = scipy.special.ndtr(scores).mean(1) - q
        density = np.mean(np.exp(-0.5 * scores**2) / sds, 1) / np.sqrt(2 * np.pi)
        low[open_[excess < 0]], high[open_[excess > 0]] = at[excess < 0], at[excess > 0]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            newton = at - excess / density
        inside = (newton >= low[open_]) & (newton <= high[open_])
        x[open_] = np.where(inside, newton, (low[open_] + high[open_]) / 2)
        open_ = open_[np.abs(x[open_] - at) > 1e-5 * spread[open_]]
        if not len(open_):
            break
    return x


class _Estimate(NamedTuple):
    elpd: float
    se: float


class Difference(_Estimate):
    """The pair (``elpd``, ``se``) of one model less another. ``reliable`` if both estimates are."""

    reliable = True

    def __repr__(self) -> str:
        text = f"elpd difference {self.elpd:.1f} ± {self.se:.1f}; above 0 favours the first model."
        return text + " NOT reliable: see each model's loo()." * (not self.reliable)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Loo:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017).

    ``elpd`` is the summed log predictive density; higher is better. ``p_loo`` is the effective
    number of parameters. A row whose ``pareto_k`` is above ``good_k`` is not to be trusted, and
    none is unless the chains had ``mixed``.
    """

    elpd: float
    se: float
    p_loo: float
    pointwise: np.ndarray
    pareto_k: np.ndarray
    good_k: float
    mixed: bool
    y: np.ndarray
    family: Family

    @property
    def reliable(self) -> bool:
        return self.mixed and bool(np.all(self.pareto_k <= self.good_k))

    def difference(self, other: "Loo") -> Difference:
        """This model's elpd less the other's, and the standard error of that."""
        if self.family != other.family:
            raise ValueError("The two models must have one family: a density is not a probability")
        if len(self.y) != len(other.y):
            raise ValueError("The two models must have been fitted to the same rows")
        # One of them may have seen y rounded to float32.
        allowed = min(2e-7 * np.abs(self.y).max(), 1e-3 * self.y.std()) + 1e-6 * self.y.std()
        if (differs := np.abs(self.y - other.y) > allowed).any():
            row = np.argmax(differs)
            raise ValueError(
                "The two models must have been fitted to the same y, in the same units and order, "
                f"but row {row} has {self.y[row]:g} in one and {other.y[row]:g} in the other"
            )
        difference = Difference(*_total(self.pointwise - other.pointwise))
        difference.reliable = self.reliable and other.reliable
        return difference

    def __repr__(self) -> str:
        text = f"elpd {self.elpd:.1f} ± {self.se:.1f}, effective parameters {self.p_loo:.1f}. "
        text += "The chains have NOT mixed. " * (not self.mixed)
        if not (high := np.sum(~(self.pareto_k <= self.good_k))):
            return text + f"Every Pareto k is at most {self.good_k:.2f}."
        return text + (
            f"NOT reliable: Pareto k is above {self.good_k:.2f} for {high} of {len(self.pareto_k)} "
            "rows, so the elpd is probably too high. Refit by K-fold cross-validation instead."
        )


def _total(pointwise: np.ndarray) -> tuple[float, float]:
    return float(pointwise.sum()), float(np.sqrt(len(pointwise) * pointwise.var()))


class LeftOut(NamedTuple):
    """For a block of rows: arrays of shape (rows, draws), and the diagnostic of each row."""

    rows: slice
    eta: np.ndarray
    log_likelihood: np.ndarray
    log_weights: np.ndarray
    pareto_k: np.ndarray


def leave_out(draws: Draws) -> Iterator[LeftOut]:
    """Normalised weights that turn the draws into draws given all the other rows."""
    if len(draws.level) < 100 or len(draws.level) < 8 * draws.num_chains:
        raise ValueError("Leaving rows out needs at least 100 draws, and 8 from each chain")
    stats = array_stats()
    for rows, eta in draws.linear_predictors(draws.X):
        log_likelihood = draws.log_likelihood(rows, eta)
        log_weights, pareto_k = np.full_like(eta, -np.log(eta.shape[1])), np.zeros(len(eta))
        # A row that every draw predicts alike has no tail to smooth.
        varied = np.ptp(log_likelihood, axis=1) > 1e-6
        if varied.any():
            relative = np.exp(log_likelihood - log_likelihood.max(1, keepdims=True))[varied]
            by_chain = relative.reshape(len(relative), draws.num_chains, -1)
            efficiency = np.mean(stats.ess(by_chain[:50], method="mean", relative=True))
            log_weights[varied], pareto_k[varied] = stats.psislw(log_likelihood[varied], efficiency)
        yield LeftOut(rows, eta, log_likelihood, log_weights, pareto_k)


def good_k(draws: Draws) -> float:
    return min(1 - 1 / np.log10(len(draws.level)), 0.7)


def loo(draws: Draws, mixed: bool) -> Loo:
    pointwise, within, pareto_k = np.empty((3, len(draws.y)))
    for block in leave_out(draws):
        pointwise[block.rows] = scipy.special.logsumexp(block.log_likelihood + block.log_weights, 1)
        within[block.rows] = scipy.special.logsumexp(block.log_likelihood, 1, 1 / len(draws.level))
        pareto_k[block.rows] = block.pareto_k
    p_loo = float(np.sum(within - pointwise))
    fitted_to = draws.y + draws.y_shift, draws.family
    return Loo(*_total(pointwise), p_loo, pointwise, pareto_k, good_k(draws), mixed, *fitted_to)
