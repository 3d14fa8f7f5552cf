"""Real outcomes with outliers."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special
from jax import Array, lax

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.families.base import Family
from bayeslasso_jax.numerics.arrays import gammaln, xp

_DRAWS_IN_A_MIXTURE = 500


class StudentT(Family):
    """y is eta plus σ times a Student-t variable. ``family="student_t"`` means this.

    Its loss is not convex, so it has a posterior but no mode.

    Args:
        df: the degrees of freedom, or None to learn them; df − 1 then has a Gamma(2, 0.1) prior.

    Example:
        >>> float(StudentT(4.0).variance(0.0, 1.0))
        2.0
    """

    df: Any = None

    has_noise = is_location = augments_weights = True
    is_convex = False
    positive_parameters = ("df",)

    def hyperpriors(self) -> dict[str, dist.Distribution]:
        if self.df is not None:
            return {}
        above_one = dist.transforms.AffineTransform(1.0, 1.0, dist.constraints.positive)
        gamma = dist.Gamma(2.0, 0.1, validate_args=False)
        return {"df": dist.TransformedDistribution(gamma, above_one, validate_args=False)}

    def spread(self) -> Any:
        """With σ scaled by this, the Fisher information has no cross term."""
        return 1 + 1 / self.df

    def loss(self, y: Array, eta: Array) -> Array:
        return (self.df + 1) / 2 * xp.log1p((y - eta) ** 2 / self.df)

    def mean(self, eta: Array) -> Array:
        return eta

    def distribution(self, eta: Array, sigma: Any) -> dist.Distribution:
        return dist.StudentT(self.df, eta, sigma, validate_args=False)

    def is_degenerate(self, y: Any, weights: Any) -> Any:
        return np.False_

    def is_discrete(self) -> bool:
        return False

    def log_density(self, y: Array, eta: Array, sigma: Any) -> Array:
        constant = gammaln((self.df + 1) / 2) - gammaln(self.df / 2)
        constant -= xp.log(sigma * xp.sqrt(math.pi * self.df))
        return constant - self.loss((y - eta) / sigma, 0.0 * sigma)

    def variance(self, eta: Array, sigma: Any) -> Any:
        return sigma**2 * self.df / xp.maximum(self.df - 2, 0)

    def predictive_interval(self, eta: Any, sigma: Any, ends: Any) -> Any:
        some = slice(None, None, eta.shape[1] // _DRAWS_IN_A_MIXTURE + 1)
        family: Any = self.at_draws(some)
        return [family._quantile(eta[:, some], sigma[some], end) for end in ends]

    def _quantile(self, eta: Any, sigma: Any, q: float) -> np.ndarray:
        """Of each row's mixture, by Newton's method inside a bracket."""
        each = eta + sigma * scipy.special.stdtrit(self.df, q)
        low, high, x, open_ = each.min(1), each.max(1), np.median(each, 1), np.arange(len(eta))
        while open_.size:
            at: Any = x[open_]
            centres = eta[open_]
            excess = scipy.special.stdtr(self.df, (at[:, None] - centres) / sigma).mean(1) - q
            newton = at - excess / np.exp(self.log_density(at[:, None], centres, sigma)).mean(1)
            low[open_[excess < 0]], high[open_[excess > 0]] = at[excess < 0], at[excess > 0]
            inside = (newton > low[open_]) & (newton < high[open_]) | (excess == 0)
            x[open_] = np.where(inside, newton, (low[open_] + high[open_]) / 2)
            open_ = open_[np.abs(x[open_] - at) > 1e-3 * np.median(sigma)]
        return x

    def augment(
        self, key: Array, y: Array, eta: Array, sigma: Array, weights: Any = 1.0
    ) -> tuple[Array, Array]:
        """Any power of the density is a gamma mixture of normal ones."""
        shape = jnp.broadcast_to(weights * (self.df + 1) / 2, y.shape)
        return _gamma(key, shape) * 2 / (self.df + ((y - eta) / sigma) ** 2), y


def _gamma(key: Array, shape: Array) -> Array:
    """Marsaglia and Tsang (2000) on whole arrays. JAX's own loops over the entries one by one."""
    centre = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(state: tuple[Any, ...], size: int) -> tuple[Any, ...]:
        """The first ``size`` entries that are waiting get a try."""
        count, drawn, waiting = state
        uniform = jax.random.uniform(jax.random.fold_in(key, count), (2, size))
        uniform += jnp.finfo(uniform.dtype).eps / 2
        normal, level = math.sqrt(2) * lax.erf_inv(2 * uniform[0] - 1), jnp.log(uniform[1])
        if size < len(shape):
            rank = jnp.cumsum(waiting) - 1
            normal, level = normal[rank], jnp.where(rank < size, level[rank], jnp.inf)
        root = 1 + normal / jnp.sqrt(9 * centre)
        taken = waiting & (level < normal**2 / 2 + centre * (1 - root**3 + 3 * jnp.log(root)))
        return count + 1, jnp.where(taken, centre * root**3, drawn), waiting & ~taken

    def shrunk() -> Array:
        uniform = jax.random.uniform(jax.random.fold_in(key, 0), shape.shape)
        return jnp.where(shape < 1, uniform ** (1 / shape), 1) * drawn

    # Under a twentieth are refused, so the later rounds need few random numbers.
    first = attempt(
        (jnp.int32(1), jnp.zeros_like(centre), jnp.isfinite(shape) & (shape >= 0)), len(shape)
    )
    if runs_in_lockstep():
        # An entry is left waiting with a chance under 1e-18, and is then NaN.
        _, drawn, waiting = lax.fori_loop(0, 13, lambda _, state: attempt(state, len(shape)), first)
        return jnp.where(waiting, jnp.nan, shrunk())
    again = functools.partial(attempt, size=min(len(shape) // 16 + 4, len(shape)))
    drawn = lax.while_loop(lambda state: jnp.any(state[2]), again, first)[1]
    return lax.cond(jnp.any(shape < 1), shrunk, lambda: drawn)
