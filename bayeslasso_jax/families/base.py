"""What a likelihood must say about itself. ``eta`` is the linear predictor c + Xβ."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from bayeslasso_jax.families.losses import Loss, RowLoss
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics.arrays import stop_gradient, while_loop, xp
from bayeslasso_jax.numerics.pytrees import Pytree

_FAR = 1e30
_NEWTON_STEPS = 100


class Family(Pytree, abc.ABC):
    """A likelihood. Unless it has its own ``bind``, its rows are independent given eta.

    A subclass gives ``loss``, ``mean`` and ``distribution`` in JAX, entry by entry. The rest has
    defaults that follow from those. Annotated attributes are its parameters: they are set by the
    constructor, traced, and can be differentiated.

    Attributes:
        outcomes: the values that y may take, in words.
        degenerate_outcomes: in words, the outcomes that ``is_degenerate`` refuses.
        has_noise: whether ``distribution`` uses a noise level σ.
        is_location: whether the loss depends only on y − eta, so that y may be centred.
        is_least_squares: whether the loss is ½(y − eta)², so that a Gram matrix holds all of X.
        is_convex: whether the loss is convex in eta, as the mode needs.
        has_intercept, has_independent_rows, has_one_eta_per_row, num_classes, is_relative: what
            sets apart Cox's model, the multinomial and several outcomes.
        positive_parameters: the names of the parameters that must be positive.
        augments_weights: whether ``augment`` also takes ``weights``, the powers of the densities.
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
    is_convex: ClassVar[bool] = True
    has_intercept: ClassVar[bool] = True
    has_independent_rows: ClassVar[bool] = True
    has_one_eta_per_row: ClassVar[bool] = True
    num_classes: ClassVar[int | None] = None
    is_relative: ClassVar[bool] = False
    positive_parameters: ClassVar[tuple[str, ...]] = ()
    augments_weights: ClassVar[bool] = False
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

    def hyperpriors(self) -> dict[str, Distribution]:
        """The priors of the parameters that are None, by name. ``sample`` learns those."""
        return {}

    def spread(self) -> Any:
        """A width of the noise over σ, which the data tell apart from the learned parameters."""
        return 1.0

    def fixed_numbers(self) -> list[Any]:
        """The least entry of each parameter that is given and must be positive."""
        values = (getattr(self, name) for name in self.positive_parameters)
        return [xp.min(xp.asarray(value)) for value in values if value is not None]

    def replace(self, **parameters: Any) -> "Family":
        return dataclasses.replace(self, **parameters)

    def at_draws(self, chosen: Any) -> "Family":
        """For a family whose learned parameters hold one value for each draw."""
        return jax.tree.map(lambda x: x[chosen] if np.ndim(x) else x, self)

    def read(self, y: Any, n: int, index: Any, name: str) -> tuple[Any, "Family"]:
        """The outcomes of n rows, checked, and the family with whatever it learns from them."""
        y = checks.as_numeric(name, y)
        if y.shape not in ((n,), (n, 1)):
            hint = ". For several outcomes, see penalties.MultiTask" * (y.ndim == 2 and len(y) == n)
            raise ValueError(
                f"{name} must have shape ({n},), one value per row, but has {y.shape}{hint}"
            )
        y = y.reshape(n)
        checks.require(name, y, self.admits, self.outcomes)
        for parameter in self.positive_parameters:
            if (value := getattr(self, parameter)) is not None:
                checks.require_positive(parameter, checks.as_numeric(parameter, value))
        return y, self

    def bind(self, y: Any, weights: Any, offset: Any) -> Loss:
        """The summed loss of these data. A likelihood that couples its rows has its own."""
        return RowLoss(self, y, weights, offset)

    def admits(self, y: Any) -> Any:
        """Which entries of a NumPy or JAX array are possible outcomes."""
        return abs(y) < np.inf

    def stratify(self, y: Any) -> Any:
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

    def describe_degenerate(self, y: Any, weights: Any) -> str:
        return self.degenerate_outcomes

    def null_intercept(self, y: Array, weights: Array, offset: Array | None) -> Array:
        """The best constant to add to the offset, by Newton steps inside a bracket."""

        def newton_step(loss: Loss, at: Array) -> Array:
            eta = xp.zeros_like(weights) + at
            return xp.sum(loss.residual(eta)) / xp.maximum(
                xp.sum(loss.hessian(eta).diagonal), 1e-30
            )

        def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
            at, low, high, count, _ = state
            step = newton_step(stop_gradient(loss), at)
            low, high = xp.where(step > 0, at, low), xp.where(step > 0, high, at)
            new = at + xp.clip(step, -1 - abs(at), 1 + abs(at))
            new = xp.where((new >= low) & (new <= high), new, (low + high) / 2)
            moving = abs(new - at) > xp.finfo(at.dtype).eps ** 0.5 * (1 + abs(at))
            return new, low, high, count + 1, moving & (count < _NEWTON_STEPS)

        loss, zero = self.bind(y, weights, offset), xp.zeros((), weights.dtype)
        start = (zero, zero - xp.inf, zero + xp.inf, 0, xp.bool_(True))
        at = while_loop(lambda state: state[-1], advance, start)[0]
        # Each step from the optimum doubles the number of its derivatives that are right.
        at = at + xp.clip(newton_step(loss, at), -1, 1)
        return at + xp.clip(newton_step(loss, at), -1, 1)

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

        Without it, the Gibbs sampler corrects a Gaussian approximation. That needs a convex loss
        and no σ; any other family is left to NUTS.
        """
        raise NotImplementedError

    def is_discrete(self) -> bool:
        """Whether ``log_density`` is the log of a probability."""
        support: Any = self.distribution(np.zeros(()), np.ones(())).support  # type: ignore[arg-type]
        return support.is_discrete

    def can_augment(self, weighted: bool = False) -> bool:
        """Whether the likelihood is Gaussian, or becomes so given latent variables."""
        has_method = type(self).augment is not Family.augment
        return self.is_least_squares or (has_method and (self.augments_weights or not weighted))

    def suits_gibbs(self, weighted: bool = False) -> bool:
        return self.can_augment(weighted) or (self.is_convex and not self.has_noise)

    def unread(self, y: Any) -> tuple[Any, "Family"]:
        """What a caller would pass, for outcomes that have been through ``read``."""
        return y, self


class CanonicalFamily(Family):
    """A family whose residual is y − mean(eta)."""

    @abc.abstractmethod
    def link(self, mean: Array) -> Array:
        """The eta that gives this mean."""

    def null_intercept(self, y: Array, weights: Array, offset: Array | None) -> Array:
        if offset is not None:
            return super().null_intercept(y, weights, offset)
        return self.link(weights @ y / weights.sum())


def _slope(fn: Callable[[Array, Array], Array], y: Array, eta: Array) -> Array:
    eta = jnp.broadcast_arrays(y, eta)[1].astype(float)
    return jax.jvp(lambda at: fn(y, at), (eta,), (jnp.ones_like(eta),))[1]
