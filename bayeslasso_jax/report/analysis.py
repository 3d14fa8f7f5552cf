"""The cross-validated lasso and the posterior of one data set, computed side by side."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from bayeslasso_jax import priors
from bayeslasso_jax.mode.cross_validation import CrossValidation, cross_validate
from bayeslasso_jax.numerics.status import NotMixedWarning, NumericalError
from bayeslasso_jax.posterior import Posterior, sample
from bayeslasso_jax.posterior.questions.nested import count_starts
from bayeslasso_jax.posterior.questions.selection import Selection
from bayeslasso_jax.posterior.questions.summary import MAX_R_HAT, MIN_ESS_PER_CHAIN, Summary
from bayeslasso_jax.report.performance import Performance, held_out_performance
from bayeslasso_jax.report.wording import WORDING, Wording

PRIORS: dict[str, type[priors.Prior]] = {
    "laplace": priors.Laplace,
    "laplace-plus-sparse": priors.LaplacePlusSparse,
    "spike-and-slab": priors.SpikeAndSlab,
    "horseshoe": priors.Horseshoe,
    "elastic-net": priors.ElasticNet,
    "gaussian": priors.Gaussian,
}
DEFAULT_DRAWS = 1000
_DOUBLINGS = 2
_MOST_BYTES_UNASKED = 700_000_000
_FOLDS = 10
_LEAST_ROWS = 3
_SELECTION_ROWS = 5000
_SELECTION_SIZE = 100


@dataclasses.dataclass(frozen=True)
class Settings:
    prior: str | None = None
    """None is what ``sample`` would choose. An ``Analysis`` holds the name of that."""
    sampler: str = "gibbs"
    seed: int = 0
    chains: int = 4
    warmup: int = 500
    draws: int | None = None
    """Per chain. None starts at ``DEFAULT_DRAWS``, and goes on if the chains have not mixed."""
    prob: float = 0.95


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """Rows of ``summary`` are told apart by position: the variables, then the parameters."""

    X: np.ndarray
    y: np.ndarray
    family: str
    settings: Settings
    posterior: Posterior
    summary: Summary
    cv: CrossValidation | None
    """None if the family has no lasso, or if cross-validation failed; a note then says why."""
    selection: Selection | None
    notes: tuple[str, ...]
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None

    @property
    def wording(self) -> Wording:
        return WORDING[self.family]

    @property
    def names(self) -> tuple[str, ...]:
        return self.posterior.feature_names

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.posterior.scalars())

    @property
    def lasso(self) -> np.ndarray:
        """The lasso's estimate for each row of ``summary``, or NaN where it has none."""
        p, estimates = len(self.names), np.full(len(self.summary.mean), np.nan)
        if self.cv is not None:
            fit = self.cv.path.at(self.cv.index_min)
            estimates[:p] = fit.coef
            estimates[p:][np.equal(self.parameters, "intercept")] = fit.intercept
        return estimates

    @property
    def selected(self) -> np.ndarray:
        chosen = () if self.selection is None else self.selection.indices
        return np.isin(np.arange(len(self.names)), chosen)

    @property
    def forced(self) -> np.ndarray:
        return np.isin(np.arange(len(self.names)), self.posterior.prior.unshrunk)

    @functools.cached_property
    def performance(self) -> Performance | None:
        return held_out_performance(self.family, self.y, self.offset, self.weights, self.selection)

    @functools.cached_property
    def inclusion(self) -> np.ndarray | None:
        # The output gives the verdict on mixing in its own words.
        with warnings.catch_warnings(action="ignore", category=NotMixedWarning):
            return self.posterior.inclusion if "included" in self.posterior.latent else None

    @functools.cached_property
    def credible_sets(self) -> list[list[str]] | None:
        """By name, with the likeliest variable of each first."""
        if (inclusion := self.inclusion) is None:
            return None
        with warnings.catch_warnings(action="ignore", category=NotMixedWarning):
            sets = self.posterior.credible_sets(self.settings.prob)
        return [[self.names[j] for j in found[np.argsort(-inclusion[found])]] for found in sets]

    @property
    def direction(self) -> np.ndarray:
        """For each variable, 1 or −1 if its interval lies on one side of zero, and otherwise 0."""
        return (1 * (self.summary.lower > 0) - (self.summary.upper < 0))[: len(self.names)]

    def ranking(self) -> np.ndarray:
        """Selected variables, then those of clear direction; each by effect per standard deviation.

        The effect is the larger of the two estimates, because with many variables the posterior
        mean spreads thinly what the lasso gives to a few.
        """
        size = np.fmax(np.abs(self.summary.mean), np.abs(self.lasso))[: len(self.names)]
        return np.lexsort((-size * self.X.std(0), self.direction == 0, ~self.selected))


def analyse(
    X: Any,
    y: np.ndarray,
    settings: Settings,
    *,
    names: Sequence[str] | None = None,
    family: str = "gaussian",
    reading: Mapping[str, Any] | None = None,
    offset: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    select: bool = True,
) -> Analysis:
    """Fit in float64, with a progress bar on a terminal. ``reading`` has a frame's options."""
    if len(y) < _LEAST_ROWS:
        raise ValueError(f"A fit needs at least {_LEAST_ROWS} rows, but there are {len(y)}.")
    options: dict[str, Any] = {"offset": offset, "sample_weight": weights}
    options |= reading or {}
    prior = None if settings.prior is None else PRIORS[settings.prior]()
    notes: list[str] = []
    # Compilation releases the GIL, so the lasso's overlaps the sampler's.
    pool = ThreadPoolExecutor(1)
    pending = pool.submit(_cross_validate, X, y, WORDING[family].lasso, options, settings.seed)
    pool.shutdown(wait=False)
    with jax.enable_x64(True):
        posterior = sample(
            jax.random.key(settings.seed),
            X,
            y,
            prior,
            method=settings.sampler,
            family=family,
            num_chains=settings.chains,
            num_warmup=settings.warmup,
            num_samples=settings.draws or DEFAULT_DRAWS,
            progress=None,
            feature_names=names,
            **options,
        )
        posterior, summary = _run_until_mixed(posterior, settings, notes)
        selection = _select(posterior, notes) if select else None
    name = next(name for name, kind in PRIORS.items() if kind is type(posterior.prior))
    settings, cv = dataclasses.replace(settings, prior=name), None
    try:
        cv = pending.result()
    except (ValueError, NumericalError) as error:
        notes.append(f"There is no lasso estimate, because cross-validation failed. {error}")
    return Analysis(
        np.asarray(posterior.data.X),
        y,
        family,
        settings,
        posterior,
        summary,
        cv,
        selection,
        tuple(notes),
        offset,
        weights,
    )


def _cross_validate(
    X: Any, y: np.ndarray, family: str | None, options: dict[str, Any], seed: int
) -> CrossValidation | None:
    if family is None:
        return None
    if family == "binomial" and min(y.sum(), len(y) - y.sum()) < 2:
        raise ValueError("One of the target's two values occurs in only one row.")
    options = options | {"family": family, "standardize": True}
    with jax.enable_x64(True):
        return jax.device_get(cross_validate(X, y, folds=min(_FOLDS, len(y)), seed=seed, **options))


def _run_until_mixed(
    posterior: Posterior, settings: Settings, notes: list[str]
) -> tuple[Posterior, Summary]:
    summary = _summarise(posterior, settings.prob)
    for _ in range(_DOUBLINGS if settings.draws is None else 0):
        ess = np.fmin(summary.ess_bulk, summary.ess_tail)
        # Not ``mixed``, which also counts divergences: more draws would not cure those.
        if not np.any(
            (summary.r_hat > MAX_R_HAT) | (ess < MIN_ESS_PER_CHAIN * count_starts(settings.chains))
        ):
            break
        if 2 * posterior.coef.nbytes > _MOST_BYTES_UNASKED:
            notes.append("The chains were not run for longer, since the draws are already large.")
            break
        try:
            posterior = posterior.resume(posterior.coef.shape[1], progress=None)
        except ValueError as error:
            notes.append(f"The chains could not be run for longer. {error}")
            break
        summary = _summarise(posterior, settings.prob)
    if settings.draws is None and (length := posterior.coef.shape[1]) > DEFAULT_DRAWS:
        notes.append(f"The chains were slow to mix, so each was run on to {length:,} draws.")
    return posterior, summary


def _summarise(posterior: Posterior, prob: float) -> Summary:
    """The verdict may name a quantity, and a column called sigma must not pass for the noise."""
    names = tuple(f"variable {name!r}" for name in posterior.feature_names)
    return dataclasses.replace(posterior, names=names).summary(prob)


def _select(posterior: Posterior, notes: list[str]) -> Selection | None:
    try:
        selection = posterior.select(_SELECTION_SIZE, max_rows=_SELECTION_ROWS)
    except (ValueError, NumericalError) as error:
        notes.append(f"No selection of variables was made. {error}")
        return None
    if len(selection.rows) < (n := len(posterior.data.y)):
        notes.append(
            f"The predictions and the selection were judged on a sample of {len(selection.rows):,} "
            f"rows. The estimates use all {n:,}."
        )
    return selection
