"""The law of the exit between barriers that move, under a drift that moves or leaks."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.brownian import curves, pairs, tabulation
from bayeslasso_jax.brownian.curves import Curves
from bayeslasso_jax.brownian.interval import (
    as_array,
    check,
    common_shape,
    is_concrete,
    is_positive,
    require,
)
from bayeslasso_jax.brownian.process import (
    Barrier,
    Coefficient,
    as_process,
    at_time_zero,
    common_dtype,
    known_distances,
)

STEPS = (128, 512, 1024)
"""What a direct call tries in turn. A traced one has only the first."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class FirstPassage:
    """The law of the time and the side of an exit, up to a horizon. It is a pytree.

    A time beyond the horizon raises ValueError, or gives NaN under a trace.

    Attributes:
        horizon: the latest time that can be asked about.
        error: an estimate of ∫|error of the density| dt over both sides, and so of the largest
            error of any probability. It is the change from half as many steps, which for smooth
            functions is far more than the true error. Infinite if the problem was refused.
    """

    horizon: Array
    error: Array
    _curves: Curves = dataclasses.field(repr=False)
    _errors: Array = dataclasses.field(repr=False)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the parameters broadcast to."""
        return self.error.shape

    @property
    def prob_upper(self) -> Array:
        """The probability of leaving by the upper barrier, by the horizon."""
        return _cdf(self, self.horizon, True)

    @property
    def prob_lower(self) -> Array:
        """The probability of leaving by the lower barrier, by the horizon."""
        return _cdf(self, self.horizon, False)

    def _within_horizon(self, time: Any) -> Any:
        if is_concrete((time, self.horizon)):
            rounded = np.asarray(time, self.horizon.dtype)
            beyond = "time must not be beyond the horizon"
            require(lambda t, last: ~(t > last), beyond, time=rounded, horizon=self.horizon)
        return time

    def _pair(self, time: Any, at_upper: Any) -> tuple[Any, Any]:
        time, side = pairs.read(time, at_upper, self.batch_shape)
        return self._within_horizon(time), side

    def log_prob(self, time: ArrayLike, at_upper: ArrayLike) -> Array:
        """The joint log-density of the time and the side.

        It is −inf, with zero gradient, at a time of 0 or less, once the barriers have met, and
        where the density is too small to be told from its own error.

        Args:
            time: of the exit.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The log-density, broadcast over the arguments and the parameters.
        """
        return _log_prob(self, *self._pair(time, at_upper))

    def density_error(self, time: ArrayLike, at_upper: ArrayLike) -> Array:
        """An estimate of the absolute error of exp(``log_prob``), as cautious as ``error``.

        Args:
            time: of the exit.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The error, broadcast over the arguments and the parameters.
        """
        return _density_error(self, *self._pair(time, at_upper))

    def cdf(self, time: ArrayLike, at_upper: ArrayLike | None = None) -> Array:
        """P(T ≤ time), or P(T ≤ time and this side) if a side is given.

        Args:
            time: counted from the start.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower; None for
                either.

        Returns:
            The probability, broadcast over the arguments and the parameters.
        """
        if at_upper is None:
            return _cdf(self, self._within_horizon(as_array(time)), None)
        return _cdf(self, *self._pair(time, at_upper))

    def survival(self, time: ArrayLike) -> Array:
        """P(T > time), as 1 − ``cdf``: its error is absolute, not relative.

        Args:
            time: counted from the start.

        Returns:
            The probability, broadcast over the time and the parameters.
        """
        return 1 - self.cdf(time)


def _query(law: FirstPassage, time: Any, at_upper: Any) -> tuple[Array, Array, Array]:
    """The time, the side as an index, and a factor that is NaN where there is no answer."""
    time = jnp.asarray(time, law.horizon.dtype)
    answerable = (time <= law.horizon) & ~jnp.isnan(law._errors[..., 0, 0])
    return time, jnp.asarray(at_upper, jnp.int32), jnp.where(answerable, 1, jnp.nan)


@jax.jit
def _log_prob(law: FirstPassage, time: Array, at_upper: Array) -> Array:
    time, side, spoil = _query(law, time, at_upper)
    return curves.log_density(law._curves, time, side) * spoil


@jax.jit
def _density_error(law: FirstPassage, time: Array, at_upper: Array) -> Array:
    time, side, spoil = _query(law, time, at_upper)
    return curves.error_near(law._curves, law._errors, time, side) * spoil


@jax.jit
def _cdf(law: FirstPassage, time: Array, at_upper: Array | None) -> Array:
    both = np.arange(2).reshape((2,) + (1,) * max(time.ndim, law.error.ndim))
    time, side, spoil = _query(law, time, both if at_upper is None else at_upper)
    chance = curves.cdf(law._curves, time, side)
    return jnp.minimum(chance.sum(0) if at_upper is None else chance, 1) * spoil


def first_passage(
    lower: Barrier,
    upper: Barrier,
    drift: Coefficient = 0.0,
    volatility: Coefficient = 1.0,
    start: ArrayLike = 0.0,
    *,
    horizon: ArrayLike,
    steps: int | None = None,
    tolerance: float = 1e-3,
) -> FirstPassage:
    """The law of when and where dX = drift dt + volatility dW leaves [lower(t), upper(t)].

    It solves an integral equation for the two densities, on a grid that it chooses, and estimates
    the error. The result can be differentiated in every number, and in whatever the functions
    close over. The functions must be smooth, and written with ``jax.numpy``. A new function
    compiles anew; the arguments of a ``jax.tree_util.Partial`` do not.

    Args:
        lower, upper: numbers, arrays, or elementwise functions of the time. One may be infinite,
            and they may meet.
        drift: a number, an array, or an elementwise function of the state and the time that is
            linear in the state.
        volatility: the same, but it must not depend on the state.
        start: the state at time 0, strictly between the barriers.
        horizon: the latest time of interest.
        steps: the size of the grid, an even number from 16 on. The cost grows with its square. By
            default 128, which a direct call raises as far as 1,024 to get within a tenth of
            ``tolerance``.
        tolerance: the largest ``error`` of the result that is accepted.

    Returns:
        A ``FirstPassage``.

    Raises:
        ValueError: for bad values, a drift or a volatility of another form, a barrier that jumps,
            or an error above ``tolerance``. Under a trace, such a member's law is NaN instead.

    Example:
        >>> law = first_passage(lambda t: t - 1, lambda t: 1 - t, lambda x, t: 1 - x, horizon=1.0)
        >>> round(float(law.prob_upper), 3), round(float(law.survival(0.5)), 3)
        (0.781, 0.273)
    """
    process, horizon = as_process(lower, upper, drift, volatility, start), as_array(horizon)
    require(is_positive, "horizon must be positive and finite", horizon=horizon)
    require(lambda x: x > 0, "tolerance must be positive", tolerance=tolerance)
    if steps is not None and not (
        isinstance(steps, int | np.integer) and steps in range(16, 2**14, 2)
    ):
        raise ValueError(f"steps must be an even number from 16 to 16,382; got {steps!r}")
    initial = at_time_zero(process)
    check(initial)
    shape = common_shape(initial._asdict() | {"horizon": horizon})
    dtype, distances = common_dtype(*process, horizon), known_distances(process)
    sizes = STEPS if steps is None else (int(steps),)
    for size in sizes:
        grid, table, refused = tabulation.tabulate(process, distances, horizon, shape, size, dtype)
        if is_concrete(refused) and np.any(refused):
            reasons = np.asarray(refused).reshape(-1, len(tabulation.REFUSALS)).any(0)
            raise ValueError(tabulation.REFUSALS[np.argmax(reasons)])
        solved, errors, error = curves.solve(grid, table, refused, horizon, tolerance)
        # Under a derivative that is not compiled, this makes the error a plain number again.
        error = jax.lax.stop_gradient(error)
        aim = tolerance if size == sizes[-1] else tolerance / 10
        if not is_concrete(error) or np.all(np.asarray(error) <= aim):
            return FirstPassage(jnp.full(shape, horizon, dtype), error, solved, errors)
    raise ValueError(
        f"the error is estimated at {np.max(error):.2g} with {size} steps, above the tolerance of "
        f"{tolerance:g}: a barrier, the drift or the volatility has a jump or a kink, or changes "
        "too fast for this horizon. Smooth it, shorten the horizon, or raise steps or tolerance"
    )
