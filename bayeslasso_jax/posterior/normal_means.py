"""One observation y ~ N(θ, σ²), in closed form."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics import normal_tail


def soft_threshold(z: ArrayLike, lam: ArrayLike) -> Array:
    """sign(z)(|z| − lam)₊: the mode of θ under a Laplace(0, σ²/lam) prior.

    Args:
        z: the observations.
        lam: the threshold, zero or more.

    Returns:
        ``z`` moved towards zero by ``lam``, and exactly zero where it is within ``lam`` of that.

    Example:
        >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
        [-2.0, 0.0, 1.0]
    """
    z, lam = checks.as_float("z", z), checks.as_float("lam", lam)
    checks.require_non_negative("lam", lam)
    return jnp.where(lam >= 0, z - jnp.clip(z, -lam, lam), jnp.nan)


def ridge_shrink(y: ArrayLike, sigma: ArrayLike, tau: ArrayLike) -> Array:
    """τ²y/(τ² + σ²): the mode and mean of θ under a N(0, τ²) prior. Only y = 0 gives zero.

    Args:
        y: the observations.
        sigma: the noise standard deviation.
        tau: the prior standard deviation.

    Returns:
        The estimate of θ, broadcast over the arguments.

    Example:
        >>> ridge_shrink(jnp.array([-3.0, 0.5]), sigma=1.0, tau=1.0).tolist()
        [-1.5, 0.25]
    """
    y, sigma, tau = _read(y=y, sigma=sigma, tau=tau)
    return y / (1 + (sigma / tau) ** 2)


def _read(y: Any, **scales: Any) -> tuple[Array, ...]:
    """Check and broadcast. Under a trace a scale that is not positive becomes NaN."""
    arrays = {name: checks.as_float(name, value) for name, value in {"y": y, **scales}.items()}
    checks.require_finite("y", arrays["y"])
    for name in scales:
        checks.require_positive(name, arrays[name])
        arrays[name] = jnp.where(arrays[name] > 0, arrays[name], jnp.nan)
    try:
        return tuple(jnp.broadcast_arrays(*arrays.values()))
    except ValueError as error:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The shapes do not broadcast: {shapes}") from error


class _Side(NamedTuple):
    """On one side of zero, |θ|/σ is a standard normal's excess over ``cut``."""

    cut: Array
    log_weight: Array


class LaplacePosterior(Distribution):
    """The posterior of θ given y ~ N(θ, sigma²) and θ ~ Laplace(0, scale).

    It is a mixture of two truncated normals, one on each side of zero. Its mode is the soft
    threshold, while its mean is smooth in y and zero only at y = 0. Everything broadcasts and is
    differentiable, the draws included.

    Args:
        y: the observations.
        sigma: the noise standard deviation.
        scale: of the Laplace prior.
        validate_args: as for any NumPyro distribution.

    Example:
        >>> posterior = LaplacePosterior(y=1.0, sigma=1.0, scale=0.5)
        >>> float(posterior.mode), round(float(posterior.mean), 4)
        (0.0, 0.2688)
    """

    arg_constraints: ClassVar = {
        "y": constraints.real,
        "sigma": constraints.positive,
        "scale": constraints.positive,
    }
    reparametrized_params: ClassVar = ["y", "sigma", "scale"]
    support = constraints.real

    def __init__(
        self, y: ArrayLike, sigma: ArrayLike, scale: ArrayLike, *, validate_args: bool | None = None
    ) -> None:
        self.y, self.sigma, self.scale = _read(y=y, sigma=sigma, scale=scale)
        super().__init__(self.y.shape, validate_args=validate_args)

    def _sides(self) -> tuple[_Side, _Side]:
        rate, z = self.sigma / self.scale, self.y / self.sigma
        odds = normal_tail.log_mills(rate - z) - normal_tail.log_mills(rate + z)
        return _Side(rate + z, jax.nn.log_sigmoid(-odds)), _Side(rate - z, jax.nn.log_sigmoid(odds))

    def _side(self, negative: Array) -> _Side:
        return jax.tree.map(lambda a, b: jnp.where(negative, a, b), *self._sides())

    @property
    def mode(self) -> Array:
        """The soft threshold of y at sigma²/scale."""
        lam = self.sigma * (self.sigma / self.scale)
        return self.y - jnp.clip(self.y, -lam, lam)

    @property
    @jax.jit
    def mean(self) -> Array:
        """E[θ | y]."""
        below, above = (
            jnp.exp(side.log_weight) * normal_tail.moments(side.cut)[0] for side in self._sides()
        )
        return self.sigma * (above - below)

    @property
    @jax.jit
    def variance(self) -> Array:
        """Var[θ | y]."""
        sides = self._sides()
        weights = [jnp.exp(side.log_weight) for side in sides]
        means, variances = zip(*(normal_tail.moments(side.cut) for side in sides), strict=True)
        within = weights[0] * variances[0] + weights[1] * variances[1]
        return self.sigma**2 * (within + weights[0] * weights[1] * (means[0] + means[1]) ** 2)

    @property
    @jax.jit
    def log_evidence(self) -> Array:
        """log p(y), with θ integrated out."""
        rate, z = self.sigma / self.scale, jnp.where(self.y < 0, -self.y, self.y) / self.sigma
        cut, log_weight = self._side(self.y < 0)
        # φ(z) times Mills' ratio at the cut, in the form whose exponents do not cancel.
        heavier = jnp.where(
            cut > 0,
            normal_tail.log_mills(cut) - 0.5 * (z**2 + math.log(2 * math.pi)),
            normal_tail.log_tail(cut) - rate * (z - 0.5 * rate),
        )
        return heavier - log_weight - jnp.log(2 * self.scale)

    @jax.jit
    def log_prob(self, value: ArrayLike) -> Array:
        """The log-density.

        Args:
            value: of θ.

        Returns:
            log p(θ = value | y).

        Example:
            >>> round(float(LaplacePosterior(y=1.0, sigma=1.0, scale=0.5).log_prob(0.0)), 2)
            0.04
        """
        x = jnp.asarray(value) / self.sigma
        # At zero both sides agree; the heavier one gives the value without cancellation.
        cut, log_weight = self._side((x < 0) | ((x == 0) & (self.y < 0)))
        return log_weight + normal_tail.log_density(cut, jnp.abs(x)) - jnp.log(self.sigma)

    @jax.jit
    def cdf(self, value: ArrayLike) -> Array:
        """The distribution function.

        Args:
            value: of θ.

        Returns:
            P(θ ≤ value | y).

        Example:
            >>> round(float(LaplacePosterior(y=1.0, sigma=1.0, scale=0.5).cdf(0.0)), 2)
            0.32
        """
        x = jnp.asarray(value) / self.sigma
        cut, log_weight = self._side(x < 0)
        beyond = log_weight + normal_tail.log_survival(cut, jnp.where(x < 0, -x, x))
        return jnp.where(x < 0, jnp.exp(beyond), -jnp.expm1(beyond))

    def icdf(self, q: ArrayLike) -> Array:
        """The quantile function.

        Args:
            q: from 0 to 1.

        Returns:
            The θ at which ``cdf`` is ``q``.

        Example:
            >>> round(float(LaplacePosterior(y=1.0, sigma=1.0, scale=0.5).icdf(0.5)), 2)
            0.19
        """
        q = checks.as_float("q", q)
        checks.require("q", q, lambda v: (v >= 0) & (v <= 1), "between 0 and 1")
        return self._icdf(q)

    @jax.jit
    def _icdf(self, q: Array) -> Array:
        edge = (q == 0) | (q == 1)
        inner = jnp.where(edge, 0.5, q)
        negative = jnp.log(inner) < self._sides()[0].log_weight
        cut, log_weight = self._side(negative)
        log_share = jnp.where(negative, jnp.log(inner), jnp.log1p(-inner)) - log_weight
        x = normal_tail.inverse_survival(cut, jnp.minimum(log_share, 0))
        end = jnp.where(q == 0, -jnp.inf, jnp.inf)
        return jnp.where(edge, end, self.sigma * jnp.where(negative, -x, x))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws, by inverting the distribution function.

        Args:
            key: a JAX random key.
            sample_shape: the number of draws for each member of the batch.

        Returns:
            Draws of θ, of shape ``sample_shape + batch_shape``.

        Example:
            >>> LaplacePosterior(y=1.0, sigma=1.0, scale=0.5).sample(jax.random.key(0)).shape
            ()
        """
        uniform = jax.random.uniform(key, (*sample_shape, *self.batch_shape))
        return self._icdf(jnp.maximum(uniform, jnp.finfo(uniform.dtype).eps / 2))
