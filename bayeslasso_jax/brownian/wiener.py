"""The drift-diffusion model of choices and response times, as a NumPyro distribution."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from bayeslasso_jax.brownian import law, moments, pairs, sampling
from bayeslasso_jax.brownian.interval import (
    Parameters,
    as_array,
    common_shape,
    is_concrete,
    is_positive,
    is_side,
    require,
)


class _Trials(constraints.ParameterFreeConstraint):
    """Pairs of a response time and a choice. Too fast a response is improbable, not malformed."""

    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value[..., 0]) & is_side(value[..., 1])

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.ones_like(prototype)


class Wiener(Distribution):
    """Evidence starts at ``bias`` × ``width`` and drifts until it reaches 0 or ``width``.

    A value has a last axis of two: the response time, which is the exit time plus
    ``non_decision``, and the choice, 1 for the upper barrier and 0 (or −1) for the lower.
    ``Wiener.trials`` builds one. Every parameter may differ by trial.

    Args:
        drift: the mean rate of evidence, positive towards the upper barrier.
        width: the distance between the barriers.
        bias: the start as a share of the width, strictly between 0 and 1.
        non_decision: the time taken by everything but the decision.
        volatility: the noise in the evidence, which only sets its unit.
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
    }
    support = _Trials()

    def __init__(
        self,
        drift: ArrayLike,
        width: ArrayLike,
        bias: ArrayLike = 0.5,
        non_decision: ArrayLike = 0.0,
        volatility: ArrayLike = 1.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        values = [as_array(x) for x in (drift, width, bias, non_decision, volatility)]
        batch_shape = common_shape(dict(zip(self.arg_constraints, values, strict=True)))
        self.drift, self.width, self.bias, self.non_decision, self.volatility = values
        if validate_args is not False:
            self._check()
        super().__init__(batch_shape, (2,), validate_args=validate_args)

    def _check(self) -> None:
        require(np.isfinite, "drift must be finite", drift=self.drift)
        require(is_positive, "width must be positive and finite", width=self.width)
        require(lambda x: (x > 0) & (x < 1), "bias must be between 0 and 1", bias=self.bias)
        require(
            lambda x: (x >= 0) & (x < np.inf),
            "non_decision must be finite and not negative",
            non_decision=self.non_decision,
        )
        require(is_positive, "volatility must be positive and finite", volatility=self.volatility)

    @staticmethod
    def trials(response_time: ArrayLike, choice: ArrayLike) -> Array:
        """Pair response times with choices (1 or True for upper), to pass as ``obs``.

        A column of n values and a vector of n make n trials. Negative times are refused, and so
        are two pandas Series whose indexes differ.

        Args:
            response_time: of each trial, the non-decision time included.
            choice: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            An array with a last axis of (response time, choice).

        Example:
            >>> Wiener.trials([0.5, 0.75], [True, False]).tolist()
            [[0.5, 1.0], [0.75, 0.0]]
        """
        pairs.require_same_index(response_time=response_time, choice=choice)
        times, choices = pairs.one_to_one(as_array(response_time), as_array(choice))
        common_shape({"response_time": times, "choice": choices})
        require(np.isfinite, "response_time must be finite", response_time=times)
        negative = f"response_time must not be negative; {pairs.SIGNED_TIMES}"
        require(lambda time: time >= 0, negative, response_time=times)
        require(is_side, "choice must be 1 for upper, and 0 or −1 for lower", choice=choices)
        return jnp.stack(jnp.broadcast_arrays(times, choices), axis=-1)

    def _exit_parameters(self) -> Parameters:
        valid = (self.bias > 0) & (self.bias < 1) & (self.non_decision >= 0)
        lower, upper = -self.bias * self.width, (1 - self.bias) * self.width
        return Parameters(lower, upper, self.drift, self.volatility, jnp.where(valid, 0.0, jnp.nan))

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
        time, at_upper = sampling.sample(key, self._exit_parameters(), shape)
        return jnp.stack([time + self.non_decision, at_upper.astype(time.dtype)], axis=-1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The joint log-density; −inf, with zero gradient, at or below the non-decision time.

        Args:
            value: trials, as from ``Wiener.trials``.
            intermediates: part of NumPyro's interface, and not used.

        Returns:
            One log-density for each trial.

        Example:
            >>> round(float(Wiener(0.0, 2.0).log_prob(Wiener.trials(1.0, True))), 3)
            -1.475
        """
        value = as_array(value)
        if np.shape(value)[-1:] != (2,):
            raise ValueError(
                "value must have a last axis of (response time, choice), as from Wiener.trials; "
                f"got shape {np.shape(value)}"
            )
        if is_concrete(value):
            pairs.require_unsigned(*np.moveaxis(np.asarray(value), -1, 0))
        return _log_prob(self._exit_parameters(), self.non_decision, value)

    @property
    def mean(self) -> Array:
        """The mean response time and the probability of the upper choice."""
        parameters = self._exit_parameters()
        time, upper = moments.overall(parameters)[0], moments.probabilities(parameters)[0]
        return jnp.stack([time + self.non_decision, upper], axis=-1)

    @property
    def variance(self) -> Array:
        """The variances of the response time and of the choice."""
        parameters = self._exit_parameters()
        upper, lower = moments.probabilities(parameters)
        return jnp.stack([moments.overall(parameters)[1], upper * lower], axis=-1)


@jax.jit
def _log_prob(parameters: Parameters, non_decision: Array, value: Array) -> Array:
    time, choice = value[..., 0] - non_decision, value[..., 1]
    return jnp.where(is_side(choice), law.log_prob(parameters, time, choice > 0), -jnp.inf)
