"""The result of ``sample``, and the questions that can be asked of it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeslasso_jax import checks
from bayeslasso_jax.data import Data, as_matrix, column_names
from bayeslasso_jax.posterior import driver, prediction, selection
from bayeslasso_jax.posterior.draws import Draws
from bayeslasso_jax.posterior.summary import Summary, summarise
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.status import Status, raise_on_failure
from bayeslasso_jax.tracing import compiled, is_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """Draws with axes [chain, draw], and p more for ``coef`` and ``local_scales``.

    It is a pytree, so it can leave ``jit`` and ``vmap``. The methods run on the host in float64,
    on one posterior: take member k of a batch with ``jax.tree.map(lambda x: x[k], batch)``.
    """

    coef: Array
    intercept: Array
    sigma: Array
    """The noise sd; 1 for a binomial outcome."""
    scale: Array
    """The scale of ``prior``: in units of σ if that is noise-scaled."""
    local_scales: Array | None
    """If asked for, the prior sd of each coefficient given its latent variable, over its scale."""
    diverging: Array
    status: Array
    data: Data
    level: Array
    chains: driver.Chains
    names: tuple[str, ...] | None = dataclasses.field(metadata={"static": True})
    thin: int = dataclasses.field(metadata={"static": True})

    @property
    def prior(self) -> Prior:
        """The prior, with its defaults filled in."""
        return self.chains.sampler.target.prior

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{j}" for j in range(self.coef.shape[-1]))

    def __repr__(self) -> str:
        return f"Posterior(coef of shape {self.coef.shape}; see .summary())"

    def scalars(self) -> dict[str, Array]:
        """Those of the intercept, sigma and the scale that were sampled."""
        sampled = {
            "intercept": self.chains.frame.layout.fit_intercept,
            "sigma": self.chains.sampler.target.noise.known is None,
            "scale": self.prior.learns_scale,
        }
        return {name: getattr(self, name) for name, wanted in sampled.items() if wanted}

    def summary(self, prob: float = 0.95) -> Summary:
        """Mean, sd, central interval, R-hat and ESS of everything, and whether the chains mixed."""
        self._require_single()
        scalars = self.scalars()
        table = np.concatenate(
            [
                np.moveaxis(np.asarray(self.coef), -1, 0),
                *(np.asarray(v)[None] for v in scalars.values()),
            ],
            dtype=np.float64,
        )
        divergences = int(np.sum(np.asarray(self.diverging)))
        return summarise(self.feature_names + tuple(scalars), table, divergences, prob)

    def predict(self, X: Any = None, prob: float = 0.95) -> prediction.Prediction:
        """The posterior mean for each row of X (by default, those fitted), with intervals."""
        draws = self._draws()
        if X is None:
            return prediction.predict(draws, draws.X, prob)
        names, X = column_names(X), np.asarray(as_matrix(X, "X", draws.X.shape[1]), np.float64)
        if names and self.names and names != self.names:
            found, wanted = next(p for p in zip(names, self.names, strict=True) if p[0] != p[1])
            raise ValueError(f"X has column {found!r} where the fitted data had {wanted!r}")
        checks.require_finite_columns(X, names)
        return prediction.predict(draws, X - draws.x_shift, prob)

    def loo(self) -> prediction.Loo:
        """Leave-one-out predictive density by PSIS, with its diagnostic."""
        return prediction.loo(self._draws())

    def select(self, max_size: int | None = None) -> selection.Selection:
        """The smallest set of variables that predicts about as well as the full posterior.

        Variables are ranked by a lasso path through the posterior's own fit, the posterior is
        projected on the first k, and k grows until the leave-one-out loss is within one standard
        error of the full posterior's. Unshrunk columns are always kept.
        """
        if max_size is not None:
            checks.require_count("max_size", max_size, 1)
        layout = self.chains.frame.layout
        return selection.select(self._draws(), self.feature_names, layout, max_size)

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        """An xarray ``DataTree`` in ArviZ's layout; the log-likelihood has draws × n entries."""
        import xarray as xr

        draws, axes = self._draws(), ("chain", "draw")
        shape = self.sigma.shape
        coords = {axis: np.arange(size) for axis, size in zip(axes, shape, strict=True)}
        vectors = {"coef": self.coef, "local_scales": self.local_scales}
        variables = {name: (axes, np.asarray(value)) for name, value in self.scalars().items()} | {
            name: ((*axes, "feature"), np.asarray(value))
            for name, value in vectors.items()
            if value is not None
        }
        groups = {
            "posterior": xr.Dataset(variables, coords | {"feature": list(self.feature_names)}),
            "sample_stats": xr.Dataset({"diverging": (axes, np.asarray(self.diverging))}, coords),
            "observed_data": xr.Dataset({"y": ("row", draws.y + draws.y_shift)}),
        }
        if log_likelihood:
            driver.require_room(len(draws.level), len(draws.y), 0)
            values = np.empty((len(draws.level), len(draws.y)))
            for rows, eta in draws.linear_predictors(draws.X):
                values[:, rows] = draws.log_likelihood(rows, eta).T
            by_chain = values.reshape(*shape, -1)
            groups["log_likelihood"] = xr.Dataset({"y": ((*axes, "row"), by_chain)}, coords)
        return xr.DataTree.from_dict(groups)

    def resume(self, num_samples: int, *, progress: bool | None = False) -> "Posterior":
        """Run the chains on; the result has the old draws followed by ``num_samples`` new ones."""
        checks.require_count("num_samples", num_samples, 1)
        if self.coef.ndim != 3:
            self._require_single()
        count, length, p = self.coef.shape
        kept = self.chains.plan.keep_local_scales
        driver.require_room(count * (length + num_samples), (1 + kept) * p + 4, 0)
        with jax.enable_x64(self.coef.dtype == np.float64):
            chains, new = driver.run(self.chains, 0, num_samples, self.thin, progress)
            old = driver.Record(*(getattr(self, field) for field in new._fields))
            record = jax.tree.map(lambda a, b: jnp.concatenate([a, b], 1), old, new)
            return collect(self.data, chains, record, self.names, self.thin)

    def _require_single(self) -> None:
        if is_traced(self.coef) or self.coef.ndim != 3:
            raise ValueError(
                "This method needs one finished posterior. Call it outside jit and vmap, and take "
                "member k of a batch with jax.tree.map(lambda x: x[k], batch)."
            )
        raise_on_failure(self.status)

    def _draws(self) -> Draws:
        self._require_single()
        coef, level, sigma, *data = (
            np.asarray(x, np.float64) for x in (self.coef, self.level, self.sigma, *self.data)
        )
        family = self.chains.sampler.target.family
        flat = coef.reshape(level.size, -1), level.ravel(), sigma.ravel()
        return Draws(*flat, len(level), family, *data)


def collect(
    data: Data, chains: driver.Chains, record: driver.Record, names: Any, thin: int
) -> Posterior:
    """Assemble the result. A failure raises, or under a trace turns every draw into NaN."""
    status, intercept = _conclude(data.x_shift, data.y_shift, chains, record.coef, record.level)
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
        data=jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, data),
        chains=chains,
        names=names,
        thin=thin,
    )


@compiled()
def _conclude(
    x_shift: Array, y_shift: Array, chains: driver.Chains, coef: Array, level: Array
) -> tuple[Array, Array]:
    intercept = level + y_shift - coef @ x_shift
    failed = jnp.any(chains.sampler.failed(chains.states)) | ~jnp.all(jnp.isfinite(intercept))
    status = jnp.where(failed, Status.FACTORISATION_FAILED.value, Status.OK.value)
    status = jnp.where(chains.sampler.target.valid, status, Status.INVALID_INPUT.value)
    return status.astype(jnp.int32), intercept
