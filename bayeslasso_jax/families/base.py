"""What a likelihood must say about itself. ``eta`` is the linear predictor c + Xβ."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import Distribution

from bayeslasso_jax.numerics.pytrees import Pytree

_FAR = 1e30
_NEWTON_STEPS = 100


class Family(Pytree, abc.ABC):
    """A likelihood whose rows are independent given eta.

    A subclass gives ``loss``, ``mean`` and ``distribution`` in JAX, entry by entry. The rest has
    defaults that follow from those. Annotated attributes are its parameters: they are set by the
    constructor, traced, and can be differentiated.

    Attributes:
        outcomes: the values that y may take, in words.
        degenerate_outcomes: in words, the outcomes that ``is_degenerate`` refuses.
        has_noise: whether ``distribution`` uses a noise level σ.
        is_location: whether the loss depends only on y − eta, so that y may be centred.
        is_least_squares: whether the loss is ½(y − eta)², so that a Gram matrix holds all of X.
        augments_means: whether ``augment`` and ``log_density`` also take a y between the outcomes,
            the latter being linear in it. The evidence needs that, or least squares.
        latent_variance: the variance of the noise on the scale of eta, over σ² if there is a σ. It
            sets the default prior's scale.
        step_bound: a distance in eta over which the curvature changes by at most a factor of e.
    """

    outcomes: ClassVar[str] = "finite"
    degenerate_outcomes: ClassVar[str] = "only outcomes that an infinite intercept would fit best"
    has_noise: ClassVar[bool] = False
    is_location: ClassVar[bool] = False
    is_least_squares: ClassVar[bool] = False
    augments_means: ClassVar[bool] = False
    latent_variance: ClassVar[float] = 1.0
    step_bound: ClassVar[float] = 0.25

    def __init_subclass__(cls) -> None:
        changed = sorted(vars(cls).keys() & {"loss", "mean", "distribution"})
        for base in cls.__mro__[1:]:
            built_in = base.__module__.startswith("bayeslasso_jax.") and "residual" in vars(base)
            if changed and built_in and base is not Family:
                raise TypeError(
                    f"{cls.__name__} changes {changed[0]}, but would inherit formulas that hold "
                    f"only for {base.__name__}. Derive it from families.Family."
                )
        super().__init_subclass__()

    @abc.abstractmethod
    def loss(self, y: Array, eta: Array) -> Array:
        """Half the deviance: the negative log-likelihood less its infimum, so never negative.

        The mode needs it to be smooth in eta, with a positive curvature.
        """

    @abc.abstractmethod
    def mean(self, eta: Array) -> Array:
        """E y."""

    @abc.abstractmethod
    def distribution(self, eta: Array, sigma: Any) -> Distribution:
        """The law of y. ``sigma`` is 1 unless the family has noise."""

    def admits(self, y: Any) -> Any:
        """Which entries of a NumPy or JAX array are possible outcomes."""
        return abs(y) < np.inf

    def strata(self, y: Any) -> Any:
        """A number for each row. Folds share out evenly the rows that have the same one."""
        return 0 * y

    def residual(self, y: Array, eta: Array) -> Array:
        """Minus the derivative of the loss in eta."""
        return -_slope(self.loss, y, eta)

    def curvature(self, y: Array, eta: Array) -> Array:
        """The second derivative of the loss in eta."""
        return jnp.maximum(-_slope(self.residual, y, eta), 0)

    def recession(self, y: Array, direction: Array) -> Array:
        """|direction| in the rows whose loss falls for ever along it, and minus that elsewhere."""
        falls = self.loss(y, _FAR * jnp.sign(direction)) <= self.loss(y, 0 * direction)
        return jnp.where(falls, 1, -1) * jnp.abs(direction)

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        """Whether the rows of positive weight leave nothing to fit, not even an intercept."""
        falls = self.recession(y, jnp.array([[-1.0], [1.0]])) > 0
        return jnp.any(jnp.all(falls | (weights == 0), 1))

    def null_intercept(self, y: Array, weights: Array) -> Array:
        """The best constant eta, by Newton steps inside a bracket."""

        def newton_step(at: Array) -> Array:
            curvature = jnp.maximum(weights @ self.curvature(y, at), 1e-30)
            return weights @ self.residual(y, at) / curvature

        def advance(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            at, low, high = state
            step = newton_step(at)
            low, high = jnp.where(step > 0, at, low), jnp.where(step > 0, high, at)
            new = at + jnp.clip(step, -1 - jnp.abs(at), 1 + jnp.abs(at))
            return jnp.where((new >= low) & (new <= high), new, (low + high) / 2), low, high

        zero = jnp.zeros((), weights.dtype)
        start = (zero, zero - jnp.inf, zero + jnp.inf)
        at = lax.stop_gradient(lax.fori_loop(0, _NEWTON_STEPS, advance, start)[0])
        # Each step from the optimum doubles the number of its derivatives that are right.
        at += jnp.clip(newton_step(at), -1, 1)
        return at + jnp.clip(newton_step(at), -1, 1)

    def duality_gap(self, loss: Array, shrink: Array) -> Array:
        """A bound on the loss's share of the gap, if the dual point is ``shrink`` × the residual.

        That share is the loss plus its conjugate there, less their pairing. It is convex in
        ``shrink``, zero at 1, and at most the ``loss`` at 0.
        """
        return (1 - shrink) * loss

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Any:
        """The log-likelihood of each entry, normalised."""
        return self.distribution(eta, sigma).log_prob(y)

    def variance(self, eta: Array, sigma: Any) -> Any:
        """Var y."""
        return self.distribution(eta, sigma).variance

    def predictive_interval(self, eta: Any, sigma: Any, ends: Any) -> Any:
        """Two quantiles of a new outcome, shape (2, rows), from draws of shape (rows, draws)."""
        outcomes = self.distribution(eta, sigma).sample(jax.random.key(0))
        return np.quantile(np.asarray(outcomes, float), ends, axis=1, method="inverted_cdf")

    def augment(self, key: Array, y: Array, eta: Array, sigma: Array) -> tuple[Array, Array]:
        """Optional: draw precisions ω, and outcomes that given them are N(eta, σ²/ω).

        With this the Gibbs sampler can be used. Without it ``sample`` uses NUTS.
        """
        raise NotImplementedError

    def is_discrete(self) -> bool:
        """Whether ``log_density`` is the log of a probability."""
        support: Any = self.distribution(np.zeros(()), np.ones(())).support  # type: ignore[arg-type]
        return support.is_discrete

    def can_augment(self) -> bool:
        """Whether the likelihood is Gaussian, or becomes so given latent variables."""
        return self.is_least_squares or type(self).augment is not Family.augment


class CanonicalFamily(Family):
    """A family whose residual is y − mean(eta). ``Posterior.select`` needs one."""

    @abc.abstractmethod
    def link(self, mean: Array) -> Array:
        """The eta that gives this mean."""

    def null_intercept(self, y: Array, weights: Array) -> Array:
        return self.link(weights @ y / weights.sum())


def _slope(fn: Callable[[Array, Array], Array], y: Array, eta: Array) -> Array:
    eta = jnp.broadcast_arrays(y, eta)[1].astype(float)
    return jax.jvp(lambda at: fn(y, at), (eta,), (jnp.ones_like(eta),))[1]
