"""The result of ``sample``, and the questions that can be asked of it."""

import dataclasses
import functools
import os
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.frames import Encoding
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.data import Data
from bayeslasso_jax.numerics import precision, pytrees
from bayeslasso_jax.numerics.status import NotMixedWarning
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior import saving
from bayeslasso_jax.posterior.density.request import Request
from bayeslasso_jax.posterior.density.target import Coordinates
from bayeslasso_jax.posterior.questions import (
    evidence,
    explained,
    export,
    inclusion,
    k_fold,
    leave_one_out,
    new_levels,
    on_host,
    prediction,
    refusals,
    selection,
    verdict,
)
from bayeslasso_jax.posterior.questions.draws import Draws, interval_ends
from bayeslasso_jax.posterior.questions.group_scales import group_scales
from bayeslasso_jax.posterior.questions.summary import (
    Summary,
    Trouble,
    not_mixed,
    screen,
    summarise,
)
from bayeslasso_jax.posterior.questions.survival import SurvivalCurves
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.storage import netcdf

_DRAWS = ("coef", "intercept", "sigma", "scale", "local_scales")
_FLAGS = ("diverging", "status")
_DRAWS_TO_SELECT = 150


class Model(NamedTuple):
    """What a posterior was fitted to. ``prior`` has its defaults filled in."""

    request: Request
    prior: Prior
    coordinates: Coordinates

    @property
    def data(self) -> Data:
        return self.request.data


@pytrees.register
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """Draws with axes [chain, draw], and p more for ``coef`` and ``local_scales``.

    It is a pytree, so it can leave ``jit`` and ``vmap``. The methods run on the host in float64,
    on one posterior: take member k of a batch with ``jax.tree.map(lambda x: x[k], batch)``.

    Attributes:
        coef, intercept: in the units of X and y.
        sigma: the noise sd; 1 for a family without noise.
        scale: the scale of ``prior``: in units of σ if that is noise-scaled.
        local_scales: if asked for, each coefficient's prior sd given its latent variable, over the
            scale.
        diverging: whether NUTS diverged on the way to each draw.
        status: a ``Status``. Under a trace, anything but OK comes with NaN.
        latent: by name, any extra draws. The sparse priors give
            ``included`` and ``share``, and ``LaplacePlusSparse`` also ``slab_scale``. A family's
            learned ``dispersion`` or ``df`` is here too, and so are a prior's ``group_factors``.
        names: the columns' names, or None.
        encoding: how a frame became the design, if it had categories or its gaps were to be filled.
        thin: sweeps per draw.
        model, shifted_intercept, chains, remainders: internal; what the methods work from.
    """

    coef: Array
    intercept: Array
    sigma: Array
    scale: Array
    local_scales: Array | None
    diverging: Array
    status: Array
    latent: dict[str, Array]
    model: Model
    shifted_intercept: Array
    chains: driver.Chains
    names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})
    thin: int = dataclasses.field(metadata={"static": True})
    # What rounding the draws to float32 has left out. The methods add it back.
    remainders: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    encoding: Encoding | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def prior(self) -> Prior:
        """The prior, with its defaults filled in."""
        return self.model.prior.labelled(self.names)

    @property
    def data(self) -> Data:
        """X and y, in the precision of the fit."""
        return self.model.data

    @property
    def prior_name(self) -> str:
        return type(self.model.prior).__name__

    @property
    def family(self) -> Family:
        return self.model.request.family

    @property
    def has_offset(self) -> bool:
        return self.data.offset is not None

    @property
    def trouble(self) -> Trouble:
        return verdict.trouble(self)

    @property
    def column_sd(self) -> np.ndarray:
        return self.host_draws().column_sd()

    @functools.cached_property
    def new_level_effects(self) -> dict[int, np.ndarray]:
        return new_levels.draw(self)

    @property
    def baseline(self) -> Any:
        return self.host_draws().baseline()  # type: ignore[attr-defined]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{j}" for j in range(self.coef.shape[-1]))

    def __repr__(self) -> str:
        return f"Posterior(coef of shape {self.coef.shape}; see .summary())"

    def rounded(self) -> "Posterior":
        """With its draws in float32, and all that the methods need still in float64."""
        exact = precision.on_host(self)
        draws = {name: x for name in _DRAWS if (x := getattr(exact, name)) is not None}
        fields = precision.rounded(draws | {name: getattr(self, name) for name in _FLAGS})
        remainders = {name: x - np.asarray(fields[name]) for name, x in draws.items()}
        return dataclasses.replace(exact, **fields, remainders=remainders)

    def on_device(self) -> "Posterior":
        """With its draws as JAX arrays. The data stay where they are."""
        fields = {name: getattr(self, name) for name in (*_DRAWS, *_FLAGS, "latent")}
        return dataclasses.replace(self, **jax.device_put(fields))

    def unrounded(self, name: str) -> np.ndarray:
        """The draws of one field in float64, with every digit that was computed."""
        draws = np.asarray(getattr(self, name), np.float64)
        return draws + np.asarray(self.remainders[name]) if name in self.remainders else draws

    def scalars(self, groups: bool = True) -> dict[str, np.ndarray]:
        """The intercept, sigma, the scales and the family's parameters, where they were sampled."""
        sampled = {
            "intercept": self.model.coordinates.layout.fit_intercept,
            "sigma": self.chains.sampler.target.noise.known is None,
            "scale": self.prior.learns_scale,
        }
        own = {name: self.unrounded(name) for name, wanted in sampled.items() if wanted}
        if groups and self.prior.groups is not None:
            own |= {f"scale[{label}]": x for label, x in self.group_scales().items()}
        return own | self.family_parameters()

    def group_scales(self) -> dict[Any, np.ndarray]:
        """For a prior with groups, the scale of each group's coefficients in the units of X and y.

        Under ``priors.Gaussian``, that of a factor's levels is the sd of its random intercepts.
        Where a group's columns have different weights, it is for their geometric mean.

        Returns:
            By label, draws with axes [chain, draw].
        """
        refusals.require_single(self)
        return group_scales(
            self.prior, self.unrounded("scale"), self.unrounded("sigma"), self.latent
        )

    def family_parameters(self) -> dict[str, np.ndarray]:
        names = self.family.hyperpriors()
        return {name: np.asarray(self.latent[name], np.float64) for name in names}

    def summary(self, prob: float = 0.95) -> Summary:
        """Mean, sd, central interval, R-hat and ESS of everything, and whether the chains mixed.

        Args:
            prob: the probability in each interval.

        Returns:
            A ``Summary``.
        """
        summary = summarise(*verdict.grounds(self), prob)
        return dataclasses.replace(summary, prior=self.prior_name)

    def predict(
        self, X: Any = None, prob: float = 0.95, *, offset: Any = None
    ) -> prediction.Prediction:
        """The posterior mean for each row, with intervals.

        Args:
            X: the rows; by default, those fitted. A frame's columns are matched by name. A level
                that was not fitted is drawn from its category's prior.
            prob: the probability in each interval.
            offset: that of the rows. If the fit had one, new rows need it.

        Returns:
            A ``Prediction``.
        """
        result = prediction.predict(prediction.for_new_rows(self, X, offset), prob)
        self.warn_unless_mixed()
        return result

    def survival(
        self, X: Any, times: Any, strata: Any = None, offset: Any = None, prob: float = 0.95
    ) -> SurvivalCurves:
        """For Cox's model, each row's probability of having no event up to each time.

        Args:
            X, offset, prob: as for ``predict``.
            times: where to read the curves. They stay level after the last time that was fitted.
            strata: the rows' labels, if the fit had strata.

        Returns:
            ``SurvivalCurves``, whose intervals allow for the uncertain baseline hazard.
        """
        if self.family.has_independent_rows:
            raise ValueError('Only a fit with family="cox" has survival curves')
        strata = labels.match_rows("strata", strata, labels.row_index(X))
        draws: Any = prediction.for_new_rows(self, X, offset)
        result = draws.curves(self.baseline, times, strata, prob)
        self.warn_unless_mixed()
        return result

    def loo(self) -> leave_one_out.Loo:
        """Leave-one-out predictive density by PSIS, with its diagnostic.

        Returns:
            A ``Loo``.
        """
        result = leave_one_out.loo(self.fitted_draws("loo"), not self._problems)
        self.warn_unless_mixed()
        return result

    def kfold(
        self, folds: Any = 10, *, seed: int = 0, num_samples: int = 500, prob: float = 0.95
    ) -> k_fold.KFold:
        """Like ``loo``, but by fitting again without each fold. It holds where ``loo`` does not.

        Args:
            folds: a count, for folds that are shuffled and, for classes, stratified; or one fold
                id for each row, in the order of the fitted rows.
            seed: of the shuffle.
            num_samples: half the number of draws for each fold.
            prob: the probability in the intervals of the held-out predictions.

        Returns:
            A ``KFold``.
        """
        self._require_chains("kfold")
        checks.require_count("num_samples", num_samples, 50)
        interval_ends(prob)
        if labels.row_index(folds) is not None:
            raise ValueError(
                "A posterior keeps no row labels to match folds by. Pass folds.to_numpy(), in the "
                "order of the rows that were fitted."
            )
        draws, refit = self.host_draws(), functools.partial(self._refit, num_samples)
        return k_fold.kfold(draws, k_fold.refit_folds(draws, refit, folds, seed), prob)

    def select(
        self, max_size: int | None = None, *, max_rows: int | None = None
    ) -> selection.Selection:
        """The smallest set of variables that predicts about as well as the full posterior.

        Variables are ranked by a forward search on the posterior's own fit, the posterior is
        projected on the first k, and k grows until the held-out loss is within one standard error
        of the full posterior's. Unshrunk columns are always kept. With under 20 rows to a column,
        or where ``loo`` is not reliable, the fit and the ranking are cross-validated in five folds.

        Args:
            max_size: the most variables to try.
            max_rows: with many rows to a column, judge on a sample of about this many.

        Returns:
            A ``Selection``.
        """
        for name, value in (("max_size", max_size), ("max_rows", max_rows)):
            if value is not None:
                checks.require_count(name, value, 1)
        self._require_chains("select")
        refusals.require_dense(self, "select")
        draws, layout, mixed = self.host_draws(), self.model.coordinates.layout, not self._problems
        refit, names = functools.partial(self._refit, _DRAWS_TO_SELECT), self.feature_names
        result = selection.select(draws, refit, names, layout, max_size, max_rows, mixed)
        self.warn_unless_mixed()
        return result

    def _refit(self, num_samples: int, kept: np.ndarray) -> Draws:
        # Imported late, because it makes this class.
        from bayeslasso_jax.posterior.running import refit

        return refit(self, num_samples, kept).host_draws()

    @property
    def inclusion(self) -> Any:
        """Each column's probability of standing out, shape (p,), under the two sparse priors.

        It is Rao-Blackwellised, so it is more accurate than the mean of ``latent["included"]``.
        An unshrunk column has 1. It also works under a trace, and on a batch.
        """
        refusals.require_indicators(self)
        if not is_traced(self.coef) and self.coef.ndim == 3 and self.status == 0:
            self.warn_unless_mixed()
        return inclusion.probabilities(self)

    def credible_sets(self, prob: float = 0.95, min_correlation: float = 0.5) -> list[np.ndarray]:
        """Disjoint sets of columns, each of which very probably holds a real effect.

        Similar columns share an effect's probability, so each may have a low ``inclusion``.

        Args:
            prob: the probability that at least one column of a set stands out.
            min_correlation: the least absolute correlation between two columns of a set. Without
                it, enough unrelated columns would always make one.

        Returns:
            Arrays of column numbers. The set with the likeliest column comes first.
        """
        refusals.require_indicators(self)
        self._require_chains("credible_sets")
        refusals.require_single(self)
        result = inclusion.sets(self, prob, min_correlation)
        self.warn_unless_mixed()
        return result

    def _require_chains(self, method: str) -> None:
        """A saved posterior refuses here."""

    def r2(self) -> np.ndarray:
        """The share of the variance of the fitted rows that the model explains.

        It is the variance of the rows' means, over that plus the variance about them.

        Returns:
            Draws with axes [chain, draw].
        """
        result = explained.r2(self.fitted_draws("r2").tamed())
        self.warn_unless_mixed()
        return result

    def log_evidence(self, num_sweeps: int = 2000) -> evidence.Evidence:
        """The log marginal likelihood, for a Bayes factor between priors or sets of columns.

        It is refused with unshrunk columns or an improper prior on σ².

        Args:
            num_sweeps: of each of 16 passes between the prior and the posterior. The error falls as
                its square root.

        Returns:
            An ``Evidence``.
        """
        checks.require_count("num_sweeps", num_sweeps, 10)
        self._require_chains("log_evidence")
        refusals.require_dense(self, "log_evidence")
        result = evidence.of_posterior(self, num_sweeps)
        self.warn_unless_mixed()
        return result

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """The draws for ArviZ.

        Args:
            log_likelihood: whether to include it. It has draws × n entries.

        Returns:
            A ``DataTree``, or ``InferenceData`` if ArviZ 0.x is installed.
        """
        return export.for_installed_arviz(export.all_groups(self, log_likelihood))

    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write a NetCDF file for ``load``, which ArviZ opens too.

        Args:
            path: where. A model that was saved there is replaced, and any other file is left alone.
            rows: also keep the training rows, for ``loo``, ``r2`` and ``predict()``.
        """
        netcdf.save(netcdf.sealed(*saving.contents(self, rows)), path)

    def resume(self, num_samples: int, *, progress: bool | None = False) -> "Posterior":
        """Run the chains on.

        Args:
            num_samples: how many more draws to keep from each chain.
            progress: as for ``sample``.

        Returns:
            A ``Posterior`` with the old draws followed by the new.
        """
        self._require_chains("resume")
        checks.require_count("num_samples", num_samples, 1)
        if self.coef.ndim != 3:
            refusals.require_single(self)
        # Imported late, because it makes this class.
        from bayeslasso_jax.posterior.running import resume

        return resume(self, num_samples, progress)

    def warn_unless_mixed(self) -> None:
        """Warn the caller of a public function, if ``summary`` would say "not mixed"."""
        if self._problems:
            warnings.warn(not_mixed(self._problems), NotMixedWarning, stacklevel=3)

    @functools.cached_property
    def _problems(self) -> tuple[str, ...]:
        return screen(*verdict.grounds(self))

    def host_draws(self) -> Draws:
        refusals.require_single(self)
        return on_host.host_draws(self)

    def fitted_draws(self, method: str) -> Draws:
        """For a method that needs the training rows, which a saved posterior may lack."""
        return self.host_draws()
