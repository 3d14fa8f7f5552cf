"""The table of a posterior, and the verdict on whether its chains have mixed."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayeslasso_jax.posterior.questions import diagnostics, nested
from bayeslasso_jax.posterior.questions.draws import interval_ends

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
_DRAW_MORE = "Draw more samples."
_COLUMNS = ("mean", "sd", "lower", "upper", "r_hat", "ess_bulk", "ess_tail")
_ROWS_SHOWN = 40
_SCREENED = 200


class Trouble(NamedTuple):
    """What the sampler knows that the draws do not show. ``modes`` holds the σ of each."""

    divergences: int
    modes: list[float]
    mode_missed: bool
    most_effects: int | None = None
    """How many columns can stand out beside a sparse X, if a draw has had that many."""


def not_mixed(problems: tuple[str, ...]) -> str:
    return " ".join(["The chains have NOT mixed, so do not rely on these numbers.", *problems])


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The table that ``Posterior.summary`` returns, with a verdict on the chains.

    Each column has one entry per name, and ``summary["mean"]`` is ``summary.mean``. R-hat and the
    effective sample sizes are the rank-normalised ones of Vehtari et al. (2021); they are NaN for
    a coefficient that is held at zero.

    Attributes:
        names: the p coefficients, then those of intercept, sigma and scale that vary.
        mean, sd: of the posterior.
        lower, upper: the ends of the central interval.
        r_hat: split R-hat, which is close to 1 if the chains agree.
        ess_bulk, ess_tail: effective sample sizes for the centre, and for the 5% and 95% quantiles.
        prob: the probability in the interval.
        mixing_problems: the reasons for distrust that more draws may remove.
        sampler_problems: those that need another prior or sampler.
        prior: the name of the prior's class.

    Example:
        >>> import bayeslasso_jax as bl, jax, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> summary = bl.sample(jax.random.key(0), X, y).summary()
        >>> summary.names[0], round(summary.mean[0]), summary.mixed
        ('x0', 3, True)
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
    mixing_problems: tuple[str, ...]
    sampler_problems: tuple[str, ...]
    prior: str = ""

    @property
    def problems(self) -> tuple[str, ...]:
        """Sentences that say why the draws should not be trusted, and what to do."""
        return self._problems(_DRAW_MORE)

    def _problems(self, advice: str) -> tuple[str, ...]:
        remedy = (advice,) if self.mixing_problems else ()
        return self.mixing_problems + remedy + self.sampler_problems

    @property
    def mixed(self) -> bool:
        """Whether no problem was found."""
        return not self.problems

    @property
    def verdict(self) -> str:
        """Whether the chains have mixed, in words."""
        return self.verdict_advising(_DRAW_MORE)

    def verdict_advising(self, advice: str) -> str:
        """The verdict, for a program that has its own way to ask for more draws.

        Args:
            advice: the sentence that asks for them, if they would help.

        Returns:
            One paragraph.
        """
        if not self.mixed:
            return not_mixed(self._problems(advice))
        return (
            f"The chains have mixed: R-hat is at most {np.nanmax(self.r_hat):.3f}, and every "
            f"effective sample size at least {np.nanmin([self.ess_bulk, self.ess_tail]):.0f}."
        )

    def __getitem__(self, column: str) -> np.ndarray:
        return {name: getattr(self, name) for name in _COLUMNS}[column]

    def to_frame(self) -> Any:
        """The table for pandas.

        Returns:
            A DataFrame, indexed by name.
        """
        import pandas as pd

        return pd.DataFrame({name: self[name] for name in _COLUMNS}, index=list(self.names))

    def __repr__(self) -> str:
        formats = {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}
        table = self.to_frame().to_string(
            formatters={name: formats.get(name, "{:.4g}").format for name in _COLUMNS},
            max_rows=_ROWS_SHOWN,
        )
        level = f"Intervals hold {100 * self.prob:g}% of the posterior."
        return f"{table}\n\nThe prior is {self.prior}. {level} {self.verdict}"


def screen(names: tuple[str, ...], draws: np.ndarray, trouble: Trouble) -> tuple[str, ...]:
    """The problems that ``summarise`` finds among the quantities that look slowest to mix.

    Those are the ones whose means vary most between stretches of the chains, beside their sd.
    """
    if len(names) > _SCREENED and draws.shape[2] >= diagnostics.MIN_DRAWS:
        slowness = diagnostics.in_blocks(_slowness, draws)
        # The last three may be the intercept, σ and the scale.
        kept = np.union1d(np.argsort(-slowness)[:_SCREENED], np.arange(len(names))[-3:])
        names, draws = tuple(names[k] for k in kept), draws[kept]
    return summarise(names, draws, trouble, 0.5).problems


def _slowness(block: np.ndarray) -> np.ndarray:
    means = np.hstack([part.mean(2) for part in np.array_split(block, 4, axis=2)])
    return means.var(1) / np.maximum(block.var((1, 2)), np.finfo(float).tiny)


def summarise(names: tuple[str, ...], draws: np.ndarray, trouble: Trouble, prob: float) -> Summary:
    """``draws`` has axes [name, chain, draw]. It may be any view, and is read in blocks."""
    ends = interval_ends(prob)

    def columns(block: np.ndarray) -> np.ndarray:
        moments = block.mean((1, 2)), block.std((1, 2), ddof=int(block[0].size > 1))
        return np.array([*moments, *diagnostics.quantiles(block, ends), *diagnostics.mixing(block)])

    mean, sd, lower, upper, r_hat, bulk, tail = diagnostics.in_blocks(columns, draws)
    slow = tuple(
        _mixing_problems(names, r_hat, np.fmin(bulk, tail), nested.count_starts(draws.shape[1]))
    )
    other = tuple(_sampler_problems(trouble, bool(slow)))
    return Summary(names, mean, sd, lower, upper, r_hat, bulk, tail, prob, slow, other)


def _mixing_problems(
    names: tuple[str, ...], r_hat: np.ndarray, ess: np.ndarray, chains: int
) -> Iterator[str]:
    if np.isnan(ess).all():
        yield "There are too few distinct draws to tell."
        return
    if (high := np.sum(r_hat > MAX_R_HAT)) > 0:
        worst = np.nanargmax(r_hat)
        yield (
            f"R-hat is above {MAX_R_HAT} for {high} of {len(names)} quantities, "
            f"and {r_hat[worst]:.3f} for {names[worst]}."
        )
    worst, wanted = np.nanargmin(ess), MIN_ESS_PER_CHAIN * chains
    if ess[worst] < wanted:
        yield (
            f"The effective sample size of {names[worst]} is {ess[worst]:.0f}, "
            f"and {wanted} is wanted."
        )


def _sampler_problems(trouble: Trouble, mixes_slowly: bool) -> Iterator[str]:
    if len(trouble.modes) > 1 and (mixes_slowly or trouble.mode_missed):
        places = " and ".join(f"{sigma:.3g}" for sigma in trouble.modes)
        yield (
            f"The posterior may have modes at sigma = {places}, which the chains seldom or never "
            "move between. The prior conflicts with the data: widen its scale, or use "
            "noise_scaled=True."
        )
    if trouble.most_effects:
        yield (
            f"More columns would stand out than the {trouble.most_effects} that there is room for "
            "beside this sparse X. Use priors.Laplace or priors.Horseshoe."
        )
    if trouble.divergences:
        yield (
            f"NUTS diverged {trouble.divergences} times, so it may have missed part of the "
            "posterior. Use the Gibbs sampler, which cannot diverge."
        )
