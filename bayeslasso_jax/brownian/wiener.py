"""The drift-diffusion model of choices and response times, as a NumPyro distribution."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from bayeslasso_jax.brownian import law, moments, pairs, responses, sampling
from bayeslasso_jax.brownian.interval import (
    Parameters,
    as_array,
    common_shape,
    is_concrete,
    is_side,
    require,
)

_PLAIN = ("drift", "width", "bias", "non_decision", "volatility")
_UNUSED = {
    "drift_sd": 0.0,
    "bias_range": 0.0,
    "non_decision_range": 0.0,
    "lapse": 0.0,
    "lapse_max": np.inf,
    "deadline": np.inf,
}
"""The value at which each further parameter does nothing."""


def _option(name: str) -> Any:
    return property(lambda self: self._options.get(name, _UNUSED[name]))


def _is_number(value: Any, number: float) -> bool:
    if isinstance(value, float):
        return value == number
    return not np.ndim(value) and is_concrete(value) and float(value) == number


def _in_use(values: dict[str, Any]) -> dict[str, Any]:
    """The further parameters, without the single numbers that are known to do nothing."""
    arrays = {name: as_array(value) for name, value in values.items() if value is not None}
    options = {name: x for name, x in arrays.items() if not _is_number(x, _UNUSED[name])}
    if "lapse" in options and "lapse_max" not in options:
        if "deadline" not in options:
            raise ValueError("lapse needs a finite lapse_max, the longest time that a lapse takes")
        options["lapse_max"] = options["deadline"]
    return options


def _computed(result: Array, given: Any = 0.0) -> Array:
    """Raise, where that is possible, if an integral was given up."""
    if is_concrete(result) and np.isnan(result).any() and not np.isnan(given).any():
        raise ValueError(
            "the law cannot be computed: a parameter is invalid, or drift × width / volatility² "
            "is in the thousands; check the units"
        )
    return result


class _Trials(constraints.ParameterFreeConstraint):
    """Pairs of a response time and a choice. Too fast a response is improbable, not malformed."""

    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return (value[..., 0] > -jnp.inf) & is_side(value[..., 1])

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.ones_like(prototype)


class Wiener(Distribution):
    """Evidence starts at ``bias`` × ``width`` and drifts until it reaches 0 or ``width``.

    A value has a last axis of two: the response time, which is the exit time plus
    ``non_decision``, and the choice, 1 for the upper barrier and 0 (or −1) for the lower.
    ``Wiener.trials`` builds one. Every parameter may differ by trial, and the density, the CDF
    and the quantiles can be differentiated in all of them.

    Args:
        drift: the mean rate of evidence, positive towards the upper barrier.
        width: the distance between the barriers.
        bias: the start as a share of the width, strictly between 0 and 1.
        non_decision: the time taken by everything but the decision.
        volatility: the noise in the evidence, which only sets its unit.
        drift_sd: each trial's drift is normal about ``drift``, with this standard deviation.
        bias_range: each trial's start is uniform over ``bias`` ± ``bias_range``/2.
        non_decision_range: each trial's non-decision time is uniform from ``non_decision`` to
            ``non_decision`` + ``non_decision_range``.
        lapse: the share of trials whose choice is a coin toss and whose time is uniform.
        lapse_max: the longest time of a lapse; by default the deadline.
        deadline: a trial that takes this long or longer is unanswered. It is drawn as (inf, 0).
        validate_args: as for any NumPyro distribution; False also skips the checks of the
            parameters.

    Example:
        >>> time, chance_of_upper = Wiener(drift=0.0, width=2.0, non_decision=0.3).mean.tolist()
        >>> round(time, 3), round(chance_of_upper, 3)
        (1.3, 0.5)
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "drift": constraints.real,
        "width": constraints.positive,
        "bias": constraints.open_interval(0.0, 1.0),
        "non_decision": constraints.nonnegative,
        "volatility": constraints.positive,
        "drift_sd": constraints.nonnegative,
        "bias_range": constraints.unit_interval,
        "non_decision_range": constraints.nonnegative,
        "lapse": constraints.unit_interval,
        "lapse_max": constraints.positive,
        "deadline": constraints.positive,
    }
    support = _Trials()
    # Which options are in use is part of the pytree's structure, so the others stay free in jit.
    pytree_data_fields = (*_PLAIN, "_options")
    drift_sd, bias_range, non_decision_range, lapse, lapse_max, deadline = map(_option, _UNUSED)

    def __init__(
        self,
        drift: ArrayLike,
        width: ArrayLike,
        bias: ArrayLike = 0.5,
        non_decision: ArrayLike = 0.0,
        volatility: ArrayLike = 1.0,
        drift_sd: ArrayLike = 0.0,
        bias_range: ArrayLike = 0.0,
        non_decision_range: ArrayLike = 0.0,
        lapse: ArrayLike = 0.0,
        lapse_max: ArrayLike | None = None,
        deadline: ArrayLike = np.inf,
        *,
        validate_args: bool | None = None,
    ) -> None:
        values = [as_array(x) for x in (drift, width, bias, non_decision, volatility)]
        further = drift_sd, bias_range, non_decision_range, lapse, lapse_max, deadline
        self.drift, self.width, self.bias, self.non_decision, self.volatility = values
        self._options = _in_use(dict(zip(_UNUSED, further, strict=True)))
        batch_shape = common_shape(self.get_args())
        if validate_args is not False:
            responses.check(self.get_args())
        super().__init__(batch_shape, (2,), validate_args=validate_args)

    def get_args(self) -> dict[str, Any]:
        # NumPyro validates these on each construction, so options that are not in use are left out.
        return {name: getattr(self, name) for name in (*_PLAIN, *self._options)}

    @staticmethod
    def trials(response_time: ArrayLike, choice: ArrayLike) -> Array:
        """Pair response times with choices (1 or True for upper), to pass as ``obs``.

        A column of n values and a vector of n make n trials. Negative times are refused, and so
        are two pandas Series whose indexes differ.

        Args:
            response_time: of each trial, the non-decision time included; inf if unanswered.
            choice: 1 or True for the upper barrier; 0, −1 or False for the lower. That of an
                unanswered trial is ignored, and may be NaN.

        Returns:
            An array with a last axis of (response time, choice).

        Example:
            >>> Wiener.trials([0.5, 0.75], [True, False]).tolist()
            [[0.5, 1.0], [0.75, 0.0]]
        """
        pairs.require_same_index(response_time=response_time, choice=choice)
        times, choices = pairs.one_to_one(as_array(response_time), as_array(choice))
        common_shape({"response_time": times, "choice": choices})
        missing = "response_time must be finite, or inf for a trial that missed the deadline"
        require(lambda time: time > -np.inf, missing, response_time=times)
        negative = f"response_time must not be negative; {pairs.SIGNED_TIMES}"
        require(lambda time: time >= 0, negative, response_time=times)
        choices = (np if is_concrete((times, choices)) else jnp).where(times == np.inf, 0, choices)
        require(is_side, "choice must be 1 for upper, and 0 or −1 for lower", choice=choices)
        return jnp.stack(jnp.broadcast_arrays(times, choices), axis=-1)

    def _exit_parameters(self) -> Parameters:
        valid = (self.bias > 0) & (self.bias < 1) & (self.non_decision >= 0)
        lower, upper = -self.bias * self.width, (1 - self.bias) * self.width
        return Parameters(lower, upper, self.drift, self.volatility, jnp.where(valid, 0.0, jnp.nan))

    def _model(self) -> responses.Model:
        plain = {name: getattr(self, name) for name in _PLAIN}
        return responses.Model(headroom=1 - self.bias, **plain, **self._options)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws of the response time and the choice.

        Args:
            key: a JAX random key.
            sample_shape: the number of draws for each member of the batch.

        Returns:
            Trials of shape ``sample_shape + batch_shape + (2,)``.

        Example:
            >>> Wiener(1.0, 2.0).sample(jax.random.key(0), (1000,)).shape
            (1000, 2)
        """
        shape = tuple(sample_shape) + self.batch_shape
        if self._options:
            return responses.sample(key, self._model(), shape)
        time, at_upper = sampling.sample(key, self._exit_parameters(), shape)
        return jnp.stack([time + self.non_decision, at_upper.astype(time.dtype)], axis=-1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The joint log-density, or for an unanswered trial the log of the chance of one.

        Without lapses it is −inf, with zero gradient, at or below the non-decision time.

        Args:
            value: trials, as from ``Wiener.trials``.
            intermediates: part of NumPyro's interface, and not used.

        Returns:
            One log-density for each trial.

        Example:
            >>> round(float(Wiener(0.0, 2.0).log_prob(Wiener.trials(1.0, True))), 3)
            -1.475
        """
        value = _as_trials(value)
        if is_concrete(value) and "deadline" not in self._options:
            unanswered = "an infinite response time marks an unanswered trial, and needs a deadline"
            require(lambda time: time != np.inf, unanswered, time=np.asarray(value)[..., 0])
        if self._options:
            return _computed(responses.log_prob(self._model(), value), value)
        return _log_prob(self._exit_parameters(), self.non_decision, value)

    def cdf(self, value: Any, at_upper: ArrayLike | None = None) -> Array:
        """The probability of this choice by this time, and before the deadline.

        Args:
            value: trials, as from ``Wiener.trials``; or times, if ``at_upper`` is given.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The joint probability. At an infinite time it is that of the choice.

        Example:
            >>> round(float(Wiener(1.0, 2.0, drift_sd=1.0).cdf(np.inf, True)), 3)
            0.775
        """
        if at_upper is None:
            value = _as_trials(value)
            value, at_upper = value[..., 0], value[..., 1]
        time, side = pairs.read(value, at_upper, self.batch_shape)
        return _computed(responses.cdf(self._model(), time, side), time)

    def survival(self, time: ArrayLike) -> Array:
        """The probability of no response by this time.

        Args:
            time: the non-decision time included.

        Returns:
            The probability. From the deadline on, it is the share of unanswered trials.

        Example:
            >>> round(float(Wiener(0.0, 2.0, deadline=1.0).survival(np.inf)), 3)
            0.371
        """
        time = as_array(time)
        return _computed(responses.survival(self._model(), time), time)

    def quantile(self, q: ArrayLike, at_upper: ArrayLike) -> Array:
        """The time by which a share ``q`` of the responses with this choice have been made.

        Lapses count as responses, and unanswered trials do not.

        Args:
            q: from 0 to 1.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The response time, broadcast over the arguments and the parameters; NaN if the
            deadline leaves no time to respond.

        Example:
            >>> round(float(Wiener(0.0, 2.0, non_decision=0.3).quantile(0.5, True)), 2)
            1.06
        """
        q = as_array(q)
        require(lambda q: (q >= 0) & (q <= 1), "q must be between 0 and 1", q=q)
        return responses.quantile(self._model(), q, pairs.as_side(at_upper))

    @property
    def mean(self) -> Array:
        """The mean response time (infinite under a deadline) and the chance of the upper choice."""
        if self._options:
            return _computed(responses.mean_and_variance(self._model())[0])
        parameters = self._exit_parameters()
        time, upper = moments.overall(parameters)[0], moments.probabilities(parameters)[0]
        return jnp.stack([time + self.non_decision, upper], axis=-1)

    @property
    def variance(self) -> Array:
        """The variances of the response time (infinite under a deadline) and of the choice."""
        if self._options:
            return _computed(responses.mean_and_variance(self._model())[1])
        parameters = self._exit_parameters()
        upper, lower = moments.probabilities(parameters)
        return jnp.stack([moments.overall(parameters)[1], upper * lower], axis=-1)


def _as_trials(value: Any) -> Any:
    value = as_array(value)
    if np.shape(value)[-1:] != (2,):
        raise ValueError(
            "value must have a last axis of (response time, choice), as from Wiener.trials; "
            f"got shape {np.shape(value)}"
        )
    if is_concrete(value):
        pairs.require_unsigned(*np.moveaxis(np.asarray(value), -1, 0))
    return value


@jax.jit
def _log_prob(parameters: Parameters, non_decision: Array, value: Array) -> Array:
    time, choice = value[..., 0] - non_decision, value[..., 1]
    return jnp.where(is_side(choice), law.log_prob(parameters, time, choice > 0), -jnp.inf)
