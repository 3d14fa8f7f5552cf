"""The result of ``sample``, and the questions that can be asked of it."""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax.inputs import blurring, checks, labels
from bayeslasso_jax.inputs.data import Data, as_matrix
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.programs import portable
from bayeslasso_jax.numerics.status import NotMixedWarning, Status, raise_on_failure
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.target import Coordinates
from bayeslasso_jax.posterior.questions import export, leave_one_out, prediction, selection
from bayeslasso_jax.posterior.questions.draws import Draws, Quantities
from bayeslasso_jax.posterior.questions.summary import (
    Summary,
    Trouble,
    not_mixed,
    screen,
    summarise,
)
from bayeslasso_jax.posterior.sampling import driver
from bayeslasso_jax.priors import Prior

_DRAWS = ("coef", "intercept", "sigma", "scale", "local_scales")
_FLAGS = ("diverging", "status")


class Model(NamedTuple):
    """What a posterior was fitted to, with the prior's defaults filled in."""

    data: Data
    prior: Prior
    coordinates: Coordinates


@jax.tree_util.register_dataclass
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
        latent: by name, any extra draws that the prior reports.
        names: the columns' names, or None.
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

    @property
    def prior(self) -> Prior:
        """The prior, with its defaults filled in."""
        return self.model.prior.replace(names=self.names)

    @property
    def data(self) -> Data:
        """X and y, in the precision of the fit."""
        return self.model.data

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

    def scalars(self) -> dict[str, np.ndarray]:
        """Those of the intercept, sigma and the scale that were sampled."""
        sampled = {
            "intercept": self.model.coordinates.layout.fit_intercept,
            "sigma": self.chains.sampler.target.noise.known is None,
            "scale": self.prior.learns_scale,
        }
        return {name: self.unrounded(name) for name, wanted in sampled.items() if wanted}

    def summary(self, prob: float = 0.95) -> Summary:
        """Mean, sd, central interval, R-hat and ESS of everything, and whether the chains mixed.

        Args:
            prob: the probability in each interval.

        Returns:
            A ``Summary``.
        """
        return summarise(*self._evidence(), prob)

    def predict(self, X: Any = None, prob: float = 0.95) -> prediction.Prediction:
        """The posterior mean for each row, with intervals.

        Args:
            X: the rows; by default, those fitted. A frame's columns are matched by name.
            prob: the probability in each interval.

        Returns:
            A ``Prediction``.
        """
        draws = self.host_draws()
        rows = draws.X
        if X is not None:
            X = labels.match_columns("X", X, self.names)
            rows = as_matrix(X, "X", draws.X.shape[1])
            blurring.in_prediction("X", rows, draws.coef.mean(0), self.names)
            rows = np.asarray(rows, np.float64)
            checks.require_finite_columns(rows, labels.column_names(X))
            rows = rows - draws.x_shift
        result = prediction.predict(draws, rows, prob)
        self.warn_unless_mixed()
        return result

    def loo(self) -> leave_one_out.Loo:
        """Leave-one-out predictive density by PSIS, with its diagnostic.

        Returns:
            A ``Loo``.
        """
        result = leave_one_out.loo(self.host_draws(), not self._problems)
        self.warn_unless_mixed()
        return result

    def select(self, max_size: int | None = None) -> selection.Selection:
        """The smallest set of variables that predicts about as well as the full posterior.

        Variables are ranked by a lasso path through the posterior's own fit, the posterior is
        projected on the first k, and k grows until the leave-one-out loss is within one standard
        error of the full posterior's. Unshrunk columns are always kept.

        Args:
            max_size: the most variables to try.

        Returns:
            A ``Selection``.
        """
        if max_size is not None:
            checks.require_count("max_size", max_size, 1)
        draws, layout, mixed = self.host_draws(), self.model.coordinates.layout, not self._problems
        result = selection.select(draws, self.feature_names, layout, max_size, mixed)
        self.warn_unless_mixed()
        return result

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """The draws for ArviZ.

        Args:
            log_likelihood: whether to include it. It has draws × n entries.

        Returns:
            A ``DataTree``, or ``InferenceData`` if ArviZ 0.x is installed.
        """
        return export.for_installed_arviz(export.to_datatree(self, log_likelihood))

    def resume(self, num_samples: int, *, progress: bool | None = False) -> "Posterior":
        """Run the chains on.

        Args:
            num_samples: how many more draws to keep from each chain.
            progress: as for ``sample``.

        Returns:
            A ``Posterior`` with the old draws followed by the new.
        """
        checks.require_count("num_samples", num_samples, 1)
        if self.coef.ndim != 3:
            self._require_single()
        count, length, p = self.coef.shape
        kept, model = self.chains.recording.keep_local_scales, self.model
        # The chains go on in the precision in which they began.
        float64 = self.shifted_intercept.dtype == np.float64
        direct = float64 and precision.is_direct(self)
        with precision.direct_call() if direct else jax.enable_x64(float64):
            driver.require_room(count * (length + num_samples), (1 + kept) * p + 4, 0)
            chains, new = driver.run(
                self.chains, model.coordinates, 0, num_samples, self.thin, progress
            )
            whole: dict[str, Any] = {name: self.unrounded(name) for name in self.remainders}
            old = driver.Record(*(whole.get(name, getattr(self, name)) for name in new._fields))
            join = jnp.concatenate if is_traced(new) else np.concatenate
            record = jax.tree.map(lambda a, b: join([a, b], 1), old, new)
            longer = collect(model, chains, record, self.names, self.thin)
            if not self.remainders:
                return longer.on_device()
        return longer.rounded()

    def warn_unless_mixed(self) -> None:
        """Warn the caller of a public function, if ``summary`` would say "not mixed"."""
        if self._problems:
            warnings.warn(not_mixed(self._problems), NotMixedWarning, stacklevel=3)

    @functools.cached_property
    def _problems(self) -> tuple[str, ...]:
        return screen(*self._evidence())

    def _evidence(self) -> tuple[tuple[str, ...], Any, Trouble]:
        """The names, their draws with axes [name, chain, draw], and what else the verdict needs."""
        self._require_single()
        scalars, survey = self.scalars(), self.chains.survey
        table = Quantities(np.asarray(self.coef), self.remainders.get("coef"), [*scalars.values()])
        modes, sigma = [] if survey is None else survey.modes(), np.asarray(self.sigma)
        trouble = Trouble(
            divergences=int(np.sum(np.asarray(self.diverging))),
            modes=[peak for _, peak, _ in modes],
            mode_missed=any(not np.any((sigma > low) & (sigma < high)) for low, _, high in modes),
        )
        return self.feature_names + tuple(scalars), table, trouble

    def _require_single(self) -> None:
        if is_traced(self.coef) or self.coef.ndim != 3:
            raise ValueError(
                "This method needs one finished posterior. Call it outside jit and vmap, and take "
                "member k of a batch with jax.tree.map(lambda x: x[k], batch)."
            )
        raise_on_failure(self.status)

    def host_draws(self) -> Draws:
        self._require_single()
        if any(np.ndim(leaf) for leaf in jax.tree.leaves(self.chains.sampler.target.family)):
            raise ValueError("This method needs a family whose parameters are single numbers")
        coef, intercept, sigma = map(self.unrounded, ("coef", "shifted_intercept", "sigma"))
        flat = coef.reshape(sigma.size, -1), intercept.ravel(), sigma.ravel()
        data = (np.asarray(x, np.float64) for x in self.data[:4])
        return Draws(*flat, len(sigma), self.chains.sampler.target.family, *data)


def collect(
    model: Model, chains: driver.Chains, record: driver.Record, names: Any, thin: int
) -> Posterior:
    """Assemble the result. A failure raises, or under a trace turns every draw into NaN."""
    data = model.data
    status, intercept = _conclude(
        data.x_shift, data.y_shift, chains, record.coef, record.shifted_intercept
    )
    raise_on_failure(status)
    if is_traced(status):
        record, intercept = jax.tree.map(
            lambda x: x if x.dtype == bool else jnp.where(status == 0, x, jnp.nan),
            (record, intercept),
        )
    return Posterior(
        **record._asdict(),
        intercept=intercept,
        status=status,
        # A copy, so that the result does not change if the caller's arrays do.
        model=jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, model),
        chains=chains,
        names=names,
        thin=thin,
    )


@portable()
def _conclude(
    x_shift: Array, y_shift: Array, chains: driver.Chains, coef: Array, shifted: Array
) -> tuple[Array, Array]:
    intercept = shifted + y_shift - coef @ x_shift
    failed = xp.any(chains.sampler.failed(chains.states)) | ~xp.all(xp.isfinite(intercept))
    status = xp.where(failed, Status.FACTORISATION_FAILED.value, Status.OK.value)
    status = xp.where(chains.sampler.target.status == 0, status, chains.sampler.target.status)
    return status.astype(xp.int32), intercept
