"""Means, variances and quantiles of the draws so far, in memory that does not grow with them.

Each quantity keeps its quantiles on a grid that is dense in the tails. A new block of draws is
merged with those, and the grid is read off again.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.scipy.special import ndtr, ndtri

_LEVELS = np.sin(np.pi / 2 * (np.arange(128) + 0.5) / 128) ** 2
_SCORES = scipy.special.ndtri(_LEVELS)
"""Between levels a law is taken to be normal. Straight lines would widen it at every merge."""


class Stream(NamedTuple):
    """The moments have axes [half of the run, chain, quantity], and ``grid`` [level, quantity]."""

    counts: Array
    """Of the draws in each half of a chain."""
    mean: Array
    squares: Array
    grid: Array

    @classmethod
    def empty(cls, chains: int, quantities: int) -> "Stream":
        zeros = jnp.zeros((2, chains, quantities))
        return cls(jnp.zeros((2, 1, 1)), zeros, zeros, jnp.zeros((len(_LEVELS), quantities)))

    def add(self, draws: Array, kept: Array, late: Array) -> "Stream":
        """``draws`` has axes [chain, draw, quantity]. The flags are for each draw."""
        chosen = jnp.stack([kept & ~late, kept & late])[:, None, :, None]
        count = jnp.sum(chosen, 2, draws.dtype)
        mean = jnp.sum(jnp.where(chosen, draws, 0), 2) / jnp.maximum(count, 1)
        squares = jnp.sum(jnp.where(chosen, draws - mean[:, :, None], 0) ** 2, 2)
        share, apart = count / jnp.maximum(self.counts + count, 1), mean - self.mean
        seen, weights = (
            jnp.sum(self.counts) * len(draws),
            jnp.tile(kept, len(draws)).astype(draws.dtype),
        )
        merge = jax.vmap(_merge, (1, None, 1, None), 1)
        return Stream(
            self.counts + count,
            self.mean + share * apart,
            self.squares + squares + self.counts * share * apart**2,
            merge(self.grid, seen, draws.reshape(-1, draws.shape[2]), weights),
        )

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean, the sd, and the R-hat between the halves of the chains."""
        total = jnp.sum(self.counts) * self.mean.shape[1]
        mean = jnp.sum(self.counts * self.mean, (0, 1)) / total
        squares = jnp.sum(self.squares + self.counts * (self.mean - mean) ** 2, (0, 1))
        within = jnp.mean(self.squares / (self.counts - 1), (0, 1))
        between = jnp.var(self.mean, (0, 1), ddof=1)
        r_hat = jnp.sqrt(1 - 1 / jnp.mean(self.counts) + between / within)
        return mean, jnp.sqrt(squares / (total - 1)), r_hat

    def quantiles(self, probs: Array) -> Array:
        return jax.vmap(lambda grid: jnp.interp(ndtri(probs), _SCORES, grid), 1, 1)(self.grid)


def _merge(grid: Array, seen: Array, draws: Array, weights: Array) -> Array:
    """Add the draws' distribution function to that of the grid, and invert the sum."""
    # What has no weight is put on top of a value that has some.
    draws = jnp.where(
        weights > 0, draws, jnp.where(weights.any(), draws[jnp.argmax(weights)], grid[0])
    )
    grid = jnp.where(seen > 0, grid, draws[0])
    levels = jnp.concatenate(
        [_LEVELS, ndtr(jnp.interp(draws, grid, _SCORES, left=-np.inf, right=np.inf))]
    )
    merged = jnp.concatenate([grid, draws]), levels, jnp.pad(weights, (len(grid), 0))
    values, levels, weights = jax.lax.sort(merged, num_keys=2)
    below = seen * levels + jnp.cumsum(weights) - weights / 2
    return jnp.interp(
        _SCORES, ndtri(jnp.clip(below / (seen + jnp.sum(weights) + 1e-9), 1e-6, 1 - 1e-6)), values
    )
