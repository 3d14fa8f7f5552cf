"""The table of a posterior, and the verdict on whether its chains have mixed."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bayeslasso_jax.posterior.questions.draws import array_stats, interval_ends

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
DRAW_MORE = "Draw more samples."
_COLUMNS = ("mean", "sd", "lower", "upper", "r_hat", "ess_bulk", "ess_tail")
_ROWS_SHOWN = 40
_SCREENED = 200


class Trouble(NamedTuple):
    """What the sampler knows that the draws do not show. ``modes`` holds the σ of each."""

    divergences: int
    modes: list[float]
    mode_missed: bool


def not_mixed(problems: tuple[str, ...]) -> str:
    return " ".join(["The chains have NOT mixed, so do not rely on these numbers.", *problems])


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """One entry per name: the p coefficients, then those of intercept, sigma and scale that vary.

    ``lower`` and ``upper`` bound the central interval of probability ``prob``. R-hat and the
    effective sample sizes are the rank-normalised ones of Vehtari et al. (2021); they are NaN for
    a coefficient that is held at zero. ``problems`` says why the draws should not be trusted.
    """

    names: tuple[str, ...]
    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    prob: float
    problems: tuple[str, ...]

    @property
    def mixed(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.problems:
            return not_mixed(self.problems)
        return (
            f"The chains have mixed: R-hat is at most {np.nanmax(self.r_hat):.3f}, and every "
            f"effective sample size at least {np.nanmin([self.ess_bulk, self.ess_tail]):.0f}."
        )

    def __getitem__(self, column: str) -> np.ndarray:
        return {name: getattr(self, name) for name in _COLUMNS}[column]

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by name."""
        import pandas as pd

        return pd.DataFrame({name: self[name] for name in _COLUMNS}, index=list(self.names))

    def __repr__(self) -> str:
        formats = {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}
        table = self.to_frame().to_string(
            formatters={name: formats.get(name, "{:.4g}").format for name in _COLUMNS},
            max_rows=_ROWS_SHOWN,
        )
        return f"{table}\n\nIntervals hold {100 * self.prob:g}% of the posterior. {self.verdict}"


def screen(names: tuple[str, ...], draws: np.ndarray, trouble: Trouble) -> tuple[str, ...]:
    """The problems that ``summarise`` finds among the quantities that look slowest to mix.

    Those are the ones whose means vary most between stretches of the chains, beside their sd.
    """
    if len(names) > _SCREENED and draws.shape[2] >= 8:
        means = np.hstack([part.mean(2) for part in np.array_split(draws, 4, axis=2)])
        slowness = means.var(1) / np.maximum(draws.var((1, 2)), np.finfo(float).tiny)
        # The last three may be the intercept, σ and the scale.
        kept = np.union1d(np.argsort(-slowness)[:_SCREENED], np.arange(len(names))[-3:])
        names, draws = tuple(names[k] for k in kept), draws[kept]
    return summarise(names, draws, trouble, 0.5).problems


def summarise(names: tuple[str, ...], draws: np.ndarray, trouble: Trouble, prob: float) -> Summary:
    """``draws`` has axes [name, chain, draw]."""
    lower, upper = np.quantile(draws, interval_ends(prob), axis=(1, 2))
    _, chains, length = draws.shape
    r_hat, bulk, tail = np.full((3, len(names)), np.nan)
    moving = np.ptp(draws, axis=(1, 2)) > 0
    problems = []
    if length >= 8 and moving.any():
        stats, varied = array_stats(), draws[moving]
        # R-hat needs two chains, so a single one is compared with itself by halves.
        halves = varied[..., length % 2 :].reshape(len(varied), 2, -1) if chains == 1 else varied
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[moving] = stats.rhat(halves)
            bulk[moving] = stats.ess(varied, method="bulk")
            tail[moving] = stats.ess(varied, method="tail", prob=(0.05, 0.95))
        ess, wanted = np.fmin(bulk, tail), MIN_ESS_PER_CHAIN * chains
        if (high := np.sum(r_hat > MAX_R_HAT)) > 0:
            worst = np.nanargmax(r_hat)
            problems.append(
                f"R-hat is above {MAX_R_HAT} for {high} of {len(names)} quantities, "
                f"and {r_hat[worst]:.3f} for {names[worst]}."
            )
        if np.nanmin(ess) < wanted:
            worst = np.nanargmin(ess)
            problems.append(
                f"The effective sample size of {names[worst]} is {ess[worst]:.0f}, "
                f"and {wanted} is wanted."
            )
    else:
        problems.append("There are too few distinct draws to tell.")
    if problems:
        problems.append(DRAW_MORE)
    if len(trouble.modes) > 1 and (problems or trouble.mode_missed):
        places = " and ".join(f"{sigma:.3g}" for sigma in trouble.modes)
        problems.append(
            f"The posterior may have modes at sigma = {places}, which the chains seldom or never "
            "move between. The prior conflicts with the data: widen its scale, or use "
            "noise_scaled=True."
        )
    if trouble.divergences:
        problems.append(
            f"NUTS diverged {trouble.divergences} times, so it may have missed part of the "
            "posterior. Use the Gibbs sampler, which cannot diverge."
        )
    mean, sd = draws.mean((1, 2)), draws.std((1, 2), ddof=int(chains * length > 1))
    return Summary(names, mean, sd, lower, upper, r_hat, bulk, tail, prob, tuple(problems))
