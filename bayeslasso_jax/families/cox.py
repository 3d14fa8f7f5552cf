"""Times to an event, some of them censored, under proportional hazards."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families.base import Family
from bayeslasso_jax.families.losses import Loss
from bayeslasso_jax.families.risk_sets import EVENT, RANK, STRATUM, TIME, PartialLikelihood
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.numerics.tracing import is_traced

_NO_ROWS = "Cox's partial likelihood gives no law to a single row's outcome"


class Cox(Family):
    """y has two columns: the time, and 1 for an event or 0 if censored. The hazard is ∝ exp(eta).

    ``family="cox"`` means this. There is no intercept, since the baseline hazard absorbs one.

    Args:
        ties: "efron" or "breslow". Under Efron's rule tied events share their mean weight, so a
            weight is not quite a repeated row.
        strata: a label for each row. Rows that share one share a baseline hazard.
        levels: internal; the labels of the strata, once they have been read.

    Example:
        >>> from bayeslasso_jax import lasso
        >>> X, y = [[1.0], [0.0], [1.0]], [[1.0, 1], [2.0, 1], [3.0, 0]]
        >>> round(float(lasso(X, y, 0.0, family=Cox()).coef[0]), 3)
        -0.347
    """

    ties: str = static(default="efron")
    strata: Any = None
    levels: tuple | None = static(default=None)

    outcomes = 'a time of 0 or more, then 0 or 1, for family="cox"'
    degenerate_outcomes = "no events"
    has_intercept = has_independent_rows = False
    latent_variance = math.pi**2 / 6
    step_bound = 0.5

    def read(self, y: Any, n: int, index: Any, name: str) -> tuple[Any, Family]:
        """Adds two columns to y: the stratum, and the time's rank, which no rounding can tie."""
        if self.ties not in ("efron", "breslow"):
            raise ValueError(f'ties must be "efron" or "breslow", but it is {self.ties!r}')
        y = checks.as_numeric(name, y)
        if y.shape != (n, 2):
            raise ValueError(
                f'{name} must have shape ({n}, 2) for family="cox": the time, then 1 for an event '
                f"or 0 if censored. It has shape {y.shape}."
            )
        time, event = y[:, TIME], y[:, EVENT]
        checks.require(f"{name}'s time", time, _is_time, "finite, and zero or more")
        checks.require(f"{name}'s event", event, _is_flag, "0 or 1, and in the second column")
        codes, levels = self._read_strata(n, index)
        rank = time if is_traced(y) else np.unique(np.asarray(time), return_inverse=True)[1]
        library: Any = jnp if is_traced((y, codes)) else np
        columns = [library.asarray(x, float) for x in (time, event, codes, rank)]
        return library.stack(columns, 1), Cox(self.ties, None, levels)

    def _read_strata(self, n: int, index: Any) -> tuple[Any, tuple | None]:
        if self.strata is None:
            if self.levels is not None:
                raise ValueError("These rows have no strata, and the rows that were fitted do")
            return np.zeros(n), None
        strata = labels.match_rows("strata", self.strata, index)
        strata = strata if is_traced(strata) else np.asarray(strata)
        if strata.shape != (n,):
            raise ValueError(f"strata must have one label per row, {n}, but has {strata.shape}")
        if is_traced(strata):
            return strata, ()
        try:
            checks.require("strata", strata, lambda s: s == s, "free of missing labels")
            levels, codes = np.unique(strata, return_inverse=True)
        except TypeError as error:
            raise ValueError("strata must be labels of one kind, with none missing") from error
        return codes, tuple(levels.tolist())

    def unread(self, y: Any) -> tuple[Any, Family]:
        return y[:, np.array([RANK, EVENT])], Cox(self.ties, y[:, STRATUM])

    def codes_of(self, strata: Any, n: int) -> np.ndarray:
        """The strata of new rows, numbered as the fitted ones were."""
        if (strata is None) != (self.levels is None):
            fitted = "without" if self.levels is None else "with"
            raise ValueError(f"The fit was made {fitted} strata, so predict {fitted} strata=")
        strata = np.zeros(n) if strata is None else np.asarray(strata)
        if strata.shape != (n,):
            raise ValueError(f"strata must have one label per row, {n}, but has {strata.shape}")
        if not self.levels:
            return strata
        places = {level: k for k, level in enumerate(self.levels)}
        if unseen := [label for label in strata.tolist() if label not in places]:
            raise ValueError(f"No fitted row was in the stratum {unseen[0]!r}")
        return np.array([places[label] for label in strata.tolist()])

    def bind(self, y: Any, weights: Any, offset: Any) -> Loss:
        # The labels would make each set of strata a program of its own.
        return PartialLikelihood.of(dataclasses.replace(self, levels=None), y, weights, offset)

    def loss(self, y: Array, eta: Array) -> Array:
        raise TypeError(_NO_ROWS)

    def mean(self, eta: Array) -> Array:
        """The relative risk."""
        return xp.exp(eta)

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        raise TypeError(_NO_ROWS)

    def admits(self, y: Any) -> Any:
        return _is_time(y[:, TIME]) & _is_flag(y[:, EVENT]) & (y == y).all(1)

    def stratify(self, y: Any) -> Any:
        return y[:, EVENT]

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return (weights * y[:, EVENT]).sum() == 0

    def is_discrete(self) -> bool:
        return True


def _is_time(values: Any) -> Any:
    return (values >= 0) & (values < np.inf)


def _is_flag(values: Any) -> Any:
    return (values == 0) | (values == 1)
