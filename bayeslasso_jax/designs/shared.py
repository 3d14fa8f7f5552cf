"""A dense X that the members of a batch can share, whatever their weights.

Each member has its own means and norms, which are applied implicitly. The matrix is first moved to
a median of its rows, which no weight affects, so a large offset costs no digits.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from bayeslasso_jax.designs.base import Affine, Standardised
from bayeslasso_jax.designs.dense import Dense, norms_from

_ROWS_SEEN, _BLOCKS, _LEAST_BLOCK = 31, 128, 8


class _Centred(Affine):
    growth: Array

    @property
    def error_growth(self) -> Any:
        return self.growth


class Shared(Dense):
    def standardised(self, weights: Array, centre: Any, wanted: Array) -> Standardised:
        """The sums are those of ``Dense``, over a few rows at a time."""
        X, total = self.matrix, jnp.sum(weights)
        origin = jnp.where(centre, X[jnp.argmax(weights)], 0)
        offset = jnp.where(centre, self._sum(weights, lambda rows: rows - origin) / total, 0)
        size = self._sum(weights, lambda rows: abs(lax.stop_gradient(rows - origin - offset)))
        unit = lax.stop_gradient(jnp.where(size == 0, 1, size / total))
        squares = self._sum(weights, lambda rows: ((rows - origin - offset) * (1 / unit)) ** 2)
        norms, varies = norms_from(unit, squares, origin + offset, weights)
        seen = jnp.sort(lax.stop_gradient(X[:: len(X) // _ROWS_SEEN + 1]), 0)
        shift, usable = jnp.where(centre, seen[len(seen) // 2], 0), varies & wanted
        left, factors = origin - shift + offset, jnp.where(usable, 1 / norms, 0)
        growth = lax.stop_gradient(jnp.maximum(jnp.max(abs(left) * factors) * total**0.5, 1))
        design = _Centred(Dense(X - shift), left, factors, growth)
        return Standardised(design, origin + offset, norms, usable)

    def _sum(self, weights: Array, terms: Callable[[Array], Array]) -> Array:
        n, p = self.shape
        size = min(max(-(-n // _BLOCKS), _LEAST_BLOCK), n)

        def add(total: Array, start: Array) -> tuple[Array, None]:
            # The last block overlaps the one before it.
            first = jnp.minimum(start, n - size)
            rows, own = (lax.dynamic_slice_in_dim(x, first, size) for x in (self.matrix, weights))
            own = jnp.where(first + jnp.arange(size) >= start, own, 0)[:, None]
            values = terms(rows)
            # A row of no weight may be too far out to square, but a NaN in it still counts.
            return total + jnp.sum(
                own * jnp.where((own == 0) & jnp.isinf(values), 0, values), 0
            ), None

        return lax.scan(add, jnp.zeros(p, weights.dtype), jnp.arange(0, n, size))[0]
