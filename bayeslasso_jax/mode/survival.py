"""The baseline hazard of a Cox fit, and survival curves from it."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax.designs import as_design
from bayeslasso_jax.families import Cox
from bayeslasso_jax.families.risk_sets import EVENT, STRATUM, TIME
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.data import Data
from bayeslasso_jax.numerics.arrays import stop_gradient, xp
from bayeslasso_jax.numerics.programs import portable


class Baseline(NamedTuple):
    """The log of the cumulative hazard of a row with eta = 0, at the time of each fitted row.

    It is Breslow's estimate, with Efron's denominators if the fit has those.
    """

    family: Cox
    time: Any
    stratum: Any
    event: Any
    log_hazard: Any

    def at_events(self) -> "Baseline":
        """Sorted, and only where the hazard jumps. A stratum without events keeps the time 0."""
        time, stratum, event, log_hazard = map(np.asarray, self[1:])
        order = np.lexsort((event, time, stratum))
        time, stratum, event = time[order], stratum[order], event[order] > 0
        ends_stratum = np.diff(stratum, append=np.inf) > 0
        jumps = event & (ends_stratum | (np.diff(time, append=0) > 0))
        kept = jumps | (ends_stratum & ~np.isin(stratum, stratum[event]))
        steps = (time * event)[kept], stratum[kept], event[kept], log_hazard[..., order[kept]]
        return Baseline(self.family, *steps)

    def survival(self, eta: np.ndarray, times: Any, strata: Any) -> np.ndarray:
        """``eta`` has the leading axes of ``log_hazard``, and then one entry for each new row."""
        times = np.atleast_1d(np.asarray(checks.as_numeric("times", times), float))
        if times.ndim != 1:
            raise ValueError(f"times must be a vector, but has shape {times.shape}")
        checks.require_non_negative("times", times)
        codes, curves = (
            self.family.codes_of(strata, eta.shape[-1]),
            np.empty((*eta.shape, len(times))),
        )
        _, time, stratum, _, log_hazard = self.at_events()
        # A time that was fitted must count as reached, however it was rounded.
        times = times.astype(time.dtype)
        for code in np.unique(codes):
            first, stop = (np.searchsorted(stratum, code, side) for side in ("left", "right"))
            if first == stop:
                raise ValueError(f"No fitted row was in the stratum {code:g}")
            passed = np.searchsorted(time[first:stop], times, "right")
            reached = np.where(passed > 0, log_hazard[..., first + passed - 1], -np.inf)
            with np.errstate(over="ignore"):
                hazard = np.exp(eta[..., codes == code, None] + reached[..., None, :])
            curves[..., codes == code, :] = np.exp(-hazard)
        return curves


@portable()
def fit_baseline(family: Cox, data: Data, weights: Array, coef: Array) -> Baseline:
    data, weights, coef = stop_gradient((data, weights, coef))
    design, mean = as_design(data.X).centred(weights, True)
    loss: Any = family.bind(data.y, weights, data.offset)
    level = (coef @ (mean + data.x_shift))[..., None]
    time, stratum, event = (xp.array(data.y[:, column]) for column in (TIME, STRATUM, EVENT))
    return Baseline(family, time, stratum, event, loss.log_baseline(design.times(coef)) - level)
