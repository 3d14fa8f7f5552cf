"""Draws of Cox's model, whose rows are not independent.

A row's log-likelihood is taken to be what it adds to the partial likelihood of all the others
(Verweij and van Houwelingen 1993), so dividing by it gives the posterior without that row.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from bayeslasso_jax.families.risk_sets import EVENT, STRATUM, TIME, Risks
from bayeslasso_jax.mode.survival import Baseline
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.numerics.running import running_sum
from bayeslasso_jax.posterior.questions.draws import Draws, interval_ends
from bayeslasso_jax.posterior.sampling import driver

_NUMBERS_AT_ONCE = 2**18
_SMALL_SHARE, _TERMS = 0.05, 8
"""A row's share of a risk set below which a series of this many terms is accurate to 1e-11."""
_DRAWS_OF_CURVES = 1000


class SurvivalCurves(NamedTuple):
    """The probability of no event up to each time. Each field has shape (rows, times).

    Attributes:
        mean, lower, upper: its posterior mean, and an interval at each time.
    """

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class SurvivalDraws(Draws):
    """``intercept`` puts the average fitted row at eta = 0."""

    def _loss(self) -> Any:
        with in_numpy():
            return self.family.bind(self.y, self.weights, None)

    def _etas(self, some: slice) -> np.ndarray:
        return self.coef[some] @ self.X.T + self.intercept[some, None] + self.offset

    def log_likelihoods(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        n, count, loss = len(self.y), len(self.intercept), self._loss()
        driver.require_room(count, n // 2, 0)
        added, step = np.empty((n, count)), max(_NUMBERS_AT_ONCE // n, 1)
        for start in range(0, count, step):
            some = slice(start, start + step)
            added[:, some] = _added(loss, self._etas(some)).T
        for rows, eta in self.linear_predictors():
            yield rows, eta, added[rows]

    def log_predictive(self, rows: np.ndarray) -> np.ndarray:
        blocks = (x[rows[block]] for block, _, x in self.log_likelihoods())
        return np.concatenate([scipy.special.logsumexp(x, 1) - np.log(x.shape[1]) for x in blocks])

    @property
    def units(self) -> np.ndarray:
        """A row is left out whole, and its term has its weight in it."""
        return 1.0 * (self.weights > 0)

    def deviance(self, eta: np.ndarray) -> np.ndarray:
        return -2 * _added(self._loss(), eta[None])[0]

    def outcomes(self) -> dict[str, np.ndarray]:
        return {"time": self.y[:, TIME], "event": self.y[:, EVENT]}

    def fitted_to(self) -> tuple[np.ndarray, bool]:
        """A censored time has its sign changed."""
        return self.y[:, TIME] * (2 * self.y[:, EVENT] - 1), True

    def interval(self, eta: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.quantile(self.mean(eta), ends, axis=1)

    def _thinned(self) -> slice:
        return slice(None, None, len(self.intercept) // _DRAWS_OF_CURVES + 1)

    def baseline(self) -> Baseline:
        """One for each of up to 1,000 draws. Given β, each of its jumps has a gamma posterior."""
        loss, some = self._loss(), self._thinned()
        driver.require_room(len(self.intercept[some]), 5 * len(self.y), 0)
        fitted = self._etas(some)
        counts = np.random.default_rng(0).gamma(loss.sets.counts, size=fitted.shape)
        family: Any = self.family
        time, stratum, event = (self.y[:, column] for column in (TIME, STRATUM, EVENT))
        log_hazard = self.ask(loss.log_baseline, fitted, counts)
        return Baseline(family, time, stratum, event, log_hazard).at_events()

    def curves(self, baseline: Baseline, times: Any, strata: Any, prob: float) -> SurvivalCurves:
        ends, some, n = interval_ends(prob), self._thinned(), self.X.shape[0]
        baseline.family.codes_of(strata, n)
        numbers_per_row = len(baseline.log_hazard) * max(np.size(times), 1)
        table, step = [], max(16 * _NUMBERS_AT_ONCE // numbers_per_row, 1)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            eta = self.coef[some] @ self.X[rows].T + self.intercept[some, None] + self.offset[rows]
            drawn = baseline.survival(
                eta, times, None if strata is None else np.asarray(strata)[rows]
            )
            table.append([drawn.mean(0), *np.quantile(drawn, ends, axis=0)])
        return SurvivalCurves(*np.concatenate(table, 1))


def _added(loss: Any, eta: np.ndarray) -> np.ndarray:
    """The log partial likelihood less that without each row, for ``eta`` of shape (draws, rows)."""
    with in_numpy():
        risks = loss.risks(eta)
        sums = running_sum(risks.decay, risks.own)
        before, denominators = risks.before(sums)[:, loss.sets.first], risks.denominators()
        added = _at_own_time(risks, before, denominators) + _at_earlier_times(
            risks, before, denominators
        )
    return np.where(loss.sets.weights > 0, added, 0)[:, loss.sets.places]


def _at_own_time(risks: Risks, before: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """An event's own term, and the change in the denominators of those that are tied with it."""
    sets: Any = risks.sets
    continues = 1.0 * (sets.first < np.arange(len(sets.first)))

    def over_block(values: Any) -> Any:
        return running_sum(continues, values)[..., sets.last]

    others = np.round(over_block(1.0 * (sets.events > 0))) - 1
    rest = np.maximum(over_block(risks.own) - risks.own, 1e-300)
    mean_log = np.log(before + rest)
    if sets.gone is not None:
        # The mean of log(before + m · step) for m from 1 to count is a ratio of gamma functions.
        count = np.maximum(others, 1)
        step = np.maximum(rest / count, 1e-30 * before)
        rising = scipy.special.gammaln(count) - scipy.special.betaln(before / step + 1, count)
        mean_log = np.log(step) + rising / count
    remaining = np.where(others > 0, (over_block(sets.events) - sets.events) * mean_log, 0)
    own = sets.events * (risks.eta - risks.level) - over_block(sets.counts * np.log(denominators))
    return np.where(sets.events > 0, own + remaining, 0)


def _at_earlier_times(risks: Risks, before: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Σ count · log(1 − the row's share), over the later-sorted events whose risk sets hold it.

    The shares fall along the events. The few large ones are summed as they are, and a power series
    turns the rest into running sums that all the rows share.
    """
    sets: Any = risks.sets
    events, stratum = np.flatnonzero(sets.counts > 0), np.cumsum(sets.starts)
    log_own, total = np.log(risks.own) + risks.level, np.zeros_like(risks.own)
    log_before, log_denominator = (
        (np.log(x) + risks.level)[:, events] for x in (before, denominators)
    )
    counts, strata = sets.counts[events], np.append(stratum[events], -1)
    place = np.searchsorted(events, sets.last, "right")
    rows = np.flatnonzero((strata[place] == stratum) & (sets.weights > 0))
    while (
        rows := rows[
            np.any(log_own[:, rows] - log_before[:, place[rows]] > np.log(_SMALL_SHARE), 0)
        ]
    ).size:
        share = np.exp(log_own[:, rows] - log_denominator[:, place[rows]])
        total[:, rows] += counts[place[rows]] * np.log1p(-np.minimum(share, 1 - 1e-16))
        place[rows] += 1
        rows = rows[strata[place[rows]] == stratum[rows]]

    rows = np.flatnonzero((strata[place] == stratum) & (sets.weights > 0))
    growth = np.nan_to_num(np.exp(np.minimum(np.roll(log_before, 1, 1) - log_before, 0)))
    bases = (
        np.where(strata[:-1] == np.roll(strata, 1)[:-1], growth, 0),
        np.exp(log_before - log_denominator),
        np.exp(log_own[:, rows] - log_before[:, place[rows]]),
    )
    decay, ratio, share = bases
    for power in range(1, _TERMS + 1):
        total[:, rows] -= (
            share / power * running_sum(decay, counts * ratio, reverse=True)[:, place[rows]]
        )
        decay, ratio, share = decay * bases[0], ratio * bases[1], share * bases[2]
    return total
