"""The law of Brownian motion's first exit from an interval."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.brownian import law, moments, origin, pairs, sampling
from bayeslasso_jax.brownian.interval import (
    Parameters,
    as_array,
    as_shape,
    check,
    common_shape,
    require,
)
from bayeslasso_jax.brownian.sampling import ExitSample


@jax.tree_util.register_pytree_node_class
class BrownianExit:
    """When and where X = start + drift t + volatility W(t) first leaves [lower, upper].

    The parameters broadcast together, and every method can be differentiated in all of them. The
    object is a pytree. One barrier may be infinite: the time is then inverse Gaussian, and a path
    that never arrives has infinite time and counts for the infinite side.

    Args:
        lower, upper: the barriers.
        drift: the mean change per unit of time.
        volatility: the standard deviation of the change over a unit of time.
        start: the position at time 0.

    Raises:
        ValueError: if the barriers are in the wrong order or both infinite, the start is outside
            them, or the volatility is not positive. Under a trace such a member gives NaN instead.

    Example:
        >>> law = BrownianExit(-0.5, 2.0)
        >>> round(float(law.prob_upper), 6), round(float(law.mean), 6)
        (0.2, 1.0)
    """

    def __init__(
        self,
        lower: ArrayLike,
        upper: ArrayLike,
        drift: ArrayLike = 0.0,
        volatility: ArrayLike = 1.0,
        start: ArrayLike = 0.0,
    ) -> None:
        self.parameters = Parameters(*map(as_array, (lower, upper, drift, volatility, start)))
        check(self.parameters)
        require(
            lambda lower, upper: np.isfinite(lower) | np.isfinite(upper),
            "one of lower and upper must be finite",
            lower=self.parameters.lower,
            upper=self.parameters.upper,
        )
        # These are leaves too, so that the digits survive being passed into jit in float32.
        self._remainders = origin.remainders(self.parameters)

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (*self.parameters, *self._remainders), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Sequence[Any]) -> "BrownianExit":
        # Gradients and vmap axes take this form too, and need not be valid parameters.
        restored = object.__new__(cls)
        restored.parameters, restored._remainders = Parameters(*leaves[:5]), tuple(leaves[5:])
        return restored

    def __repr__(self) -> str:
        fields = (f"{name}={value}" for name, value in self.parameters._asdict().items())
        return f"BrownianExit({', '.join(fields)})"

    @property
    def _relative(self) -> Parameters:
        return origin.from_start(self.parameters, self._remainders)

    def _pair(self, time: Any, at_upper: Any) -> tuple[Array, Array]:
        return pairs.read(time, at_upper, self.batch_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the parameters broadcast to."""
        return common_shape(self.parameters._asdict())

    @property
    def prob_upper(self) -> Array:
        """(1 − e^(−2μb))/(1 − e^(−2μ(a+b))) at unit volatility on [−b, a]; b/(a+b) at μ = 0."""
        return moments.probabilities(self._relative)[0]

    @property
    def prob_lower(self) -> Array:
        """1 − ``prob_upper``, with all its digits when it is tiny."""
        return moments.probabilities(self._relative)[1]

    @property
    def mean(self) -> Array:
        """E T; infinite with one barrier unless the drift points at it."""
        return moments.overall(self._relative)[0]

    @property
    def variance(self) -> Array:
        """Var T; infinite when the mean is."""
        return moments.overall(self._relative)[1]

    def mean_given(self, at_upper: ArrayLike) -> Array:
        """E[T | side].

        Args:
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The mean time of the paths that leave by that side.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).mean_given(True)), 3)
            1.0
        """
        return moments.given_side(self._relative, pairs.as_side(at_upper))[0]

    def variance_given(self, at_upper: ArrayLike) -> Array:
        """Var[T | side].

        Args:
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The variance of the time of the paths that leave by that side.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).variance_given(True)), 3)
            0.667
        """
        return moments.given_side(self._relative, pairs.as_side(at_upper))[1]

    def log_prob(self, time: ArrayLike, at_upper: ArrayLike) -> Array:
        """The joint log-density of the time and the side.

        Where the law has an atom (time 0 from a barrier, infinite time for a path that never
        arrives) this is the log of its mass.

        Args:
            time: of the exit.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower.

        Returns:
            The log-density, broadcast over the arguments and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).log_prob(1.0, True)), 3)
            -1.475
        """
        return law.log_prob(self._relative, *self._pair(time, at_upper))

    def cdf(self, time: ArrayLike, at_upper: ArrayLike | None = None) -> Array:
        """P(T ≤ time), or P(T ≤ time and this side) if a side is given.

        Args:
            time: counted from the start.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower; None for
                either.

        Returns:
            The probability, broadcast over the arguments and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).cdf(1.0)), 3)
            0.629
        """
        if at_upper is None:
            return jnp.exp(law.log_tails(self._relative, as_array(time))[0])
        return law.joint_tails(self._relative, *self._pair(time, at_upper))[0]

    def survival(self, time: ArrayLike, at_upper: ArrayLike | None = None) -> Array:
        """P(T > time), or P(T > time and this side) if a side is given.

        Args:
            time: counted from the start.
            at_upper: 1 or True for the upper barrier; 0, −1 or False for the lower; None for
                either.

        Returns:
            The probability, broadcast over the arguments and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).survival(1.0)), 3)
            0.371
        """
        if at_upper is None:
            return jnp.exp(self.log_survival(time))
        return law.joint_tails(self._relative, *self._pair(time, at_upper))[1]

    def log_survival(self, time: ArrayLike) -> Array:
        """log P(T > time), the log-likelihood of a censored path. It does not underflow.

        Args:
            time: counted from the start.

        Returns:
            The log-probability, broadcast over the time and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).log_survival(100.0)), 1)
            -123.1
        """
        return law.log_tails(self._relative, as_array(time))[1]

    def quantile(self, q: ArrayLike) -> Array:
        """The time by which a share ``q`` of paths have left; infinite if so many never do.

        Args:
            q: from 0 to 1.

        Returns:
            The time, broadcast over ``q`` and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).quantile(0.5)), 2)
            0.76
        """
        q = as_array(q)
        require(lambda q: (q >= 0) & (q <= 1), "q must be between 0 and 1", q=q)
        return law.quantile(self._relative, q)

    def prob_upper_given(self, time: ArrayLike) -> Array:
        """P(upper | T = time): the differentiable stand-in for a drawn side.

        With p this at the drawn times, the mean of p h(T, upper) + (1 − p) h(T, lower) and its
        gradient are unbiased for E h(T, side) and its gradient.

        Args:
            time: of the exit.

        Returns:
            The probability, broadcast over the time and the parameters.

        Example:
            >>> round(float(BrownianExit(-1.0, 1.0).prob_upper_given(1.0)), 3)
            0.5
        """
        return law.prob_upper_given(self._relative, as_array(time))

    def sample(self, key: Array, shape: int | Sequence[int] = ()) -> ExitSample:
        """Exact draws of the time and the side, of shape ``shape + batch_shape``.

        The gradient of the mean of a continuous function of ``time`` is unbiased. For a function
        of the side use ``prob_upper_given``.

        Args:
            key: a JAX random key.
            shape: the number of draws for each member of the batch.

        Returns:
            An ``ExitSample``.

        Example:
            >>> time, at_upper = BrownianExit(-1.0, 1.0).sample(jax.random.key(0), 1000)
            >>> time.shape, round(float(time.mean()))
            ((1000,), 1)
        """
        return sampling.sample(key, self._relative, as_shape(shape) + self.batch_shape)
