"""What a likelihood must say about itself. ``eta`` is the linear predictor c + Xβ."""

import abc
import dataclasses
from typing import Any, ClassVar

from jax import Array
from numpyro.distributions import Distribution


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    outcomes: ClassVar[str]
    """The values that y may take, in words."""
    quadratic: ClassVar[bool]
    """Whether the loss is ½(y − eta)², with a noise level σ."""
    latent_variance: ClassVar[float]
    """The noise variance on the scale of eta, in units of σ² where there is a σ."""

    @abc.abstractmethod
    def admits(self, y: Any) -> Any:
        """Which entries of a NumPy or JAX array are possible outcomes."""

    @abc.abstractmethod
    def is_degenerate(self, y: Any, weights: Any) -> Any:
        """Whether the outcomes leave nothing to fit, not even an intercept."""

    @abc.abstractmethod
    def link(self, mean: Array) -> Array:
        """The eta that gives this mean."""

    @abc.abstractmethod
    def mean(self, eta: Any) -> Any:
        """E y; NumPy in gives NumPy out."""

    @abc.abstractmethod
    def loss(self, y: Array, eta: Array) -> Array:
        """Half the deviance of each row: the negative log-likelihood, with infimum zero."""

    @abc.abstractmethod
    def residual(self, y: Array, eta: Array) -> Array:
        """Minus the derivative of the loss in eta."""

    @abc.abstractmethod
    def curvature(self, eta: Array) -> Array:
        """The second derivative of the loss in eta."""

    @abc.abstractmethod
    def recession(self, y: Array, direction: Array) -> Array:
        """Per row, positive where the loss falls for ever as eta moves along ``direction``."""

    @abc.abstractmethod
    def distribution(self, eta: Array, sigma: Any) -> Distribution:
        """The law of y."""

    @abc.abstractmethod
    def augment(self, key: Array, y: Array, eta: Array) -> tuple[Array, Array]:
        """Draw precisions, and the outcomes that are Gaussian about eta given them."""
