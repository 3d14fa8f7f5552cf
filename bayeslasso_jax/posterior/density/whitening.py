"""Distributions whose support tells NumPyro in which coordinates to sample them.

NUTS works on the inverse image of a site under ``biject_to(support)``. Giving the support
an affine map of our own lets a site hold the coefficients themselves, with their plain density,
while the sampler moves in coordinates where the posterior is close to a standard normal. The map
depends on other sites, which NumPyro's automatic guides do not allow for, so only NUTS gets it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import Transform

NEEDS_GIBBS = (
    "This prior has a point mass at zero, which only the Gibbs sampler can draw from. For NUTS or "
    "SVI, use priors.LaplacePlusSparse or priors.Horseshoe."
)


class Geometry(NamedTuple):
    """The singular value decomposition Z = U D Vᵀ of the shrunk columns, as Vᵀ, D and Uᵀy."""

    directions: Array
    singular_values: Array
    projections: Array


class Affine(NamedTuple):
    """x = spread · (z + Vᵀ((shrink − 1) V z + offset)), for orthonormal rows V."""

    spread: Array
    directions: Array
    shrink: Array
    offset: Array

    @classmethod
    def diagonal(cls, spread: Array) -> "Affine":
        return cls(spread, jnp.zeros((0, len(spread))), jnp.zeros(0), jnp.zeros(0))

    @classmethod
    def ridge_posterior(cls, spread: Array, geometry: Geometry, sd: Array, sigma: Any) -> "Affine":
        """Takes a standard normal to the posterior under a N(0, sd²) prior on the shrunk columns.

        This is non-centred where the prior dominates and centred where the data do, direction by
        direction, so neither σ nor the scale can open a funnel.
        """
        signal = geometry.singular_values * sd / sigma
        shrink = jax.lax.rsqrt(1 + signal**2)
        offset = signal * shrink**2 * geometry.projections / sigma
        return cls(spread, geometry.directions, shrink, offset)


class _AffineTransform(Transform):
    domain = constraints.real_vector
    codomain = constraints.real_vector

    def __init__(self, affine: Affine) -> None:
        self.affine = affine

    def __call__(self, z: Any) -> Array:
        spread, directions, shrink, offset = self.affine
        return spread * (z + ((shrink - 1) * (z @ directions.T) + offset) @ directions)

    def _inverse(self, x: Any) -> Array:
        spread, directions, shrink, offset = self.affine
        along = (x / spread) @ directions.T
        return x / spread + ((along - offset) / shrink - along) @ directions

    def log_abs_det_jacobian(self, z: Any, x: Any, intermediates: Any = None) -> Array:
        total = jnp.sum(jnp.log(self.affine.spread)) + jnp.sum(jnp.log(self.affine.shrink))
        return jnp.broadcast_to(total, jnp.shape(z)[:-1])

    def tree_flatten(self) -> tuple:
        return (self.affine,), (("affine",), {})


class _Whitened(constraints.Constraint):
    """All real vectors, to be reached through ``transform``."""

    event_dim = 1

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def __call__(self, x: Any) -> Array:
        return jnp.all(jnp.isfinite(x), -1)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple:
        return (self.transform,), (("transform",), {})


biject_to.register(_Whitened, lambda constraint: constraint.transform)


class Coefficients(Distribution):
    """Independent ``widths * unit``, but flat where ``flat``. A flat entry is drawn as the rest."""

    pytree_data_fields = ("unit", "widths", "flat", "affine")

    def __init__(
        self, unit: Distribution, widths: Array, flat: Array, affine: Affine | None
    ) -> None:
        self.unit, self.widths, self.flat, self.affine = unit, widths, flat, affine
        super().__init__(event_shape=widths.shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        if self.affine is None:
            return constraints.real_vector
        return _Whitened(_AffineTransform(self.affine))

    def log_prob(self, value: Any) -> Array:
        each = self.unit.log_prob(value / self.widths) - jnp.log(self.widths)
        return jnp.sum(jnp.where(self.flat, 0, each), -1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.widths * self.unit.sample(key, self.shape(sample_shape))


class _WithPointMass(constraints.ParameterFreeConstraint):
    event_dim = 1

    def __call__(self, x: Any) -> Array:
        return jnp.all(jnp.isfinite(x), -1)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)


@biject_to.register(_WithPointMass)
def _(constraint: Any) -> Transform:
    raise ValueError(NEEDS_GIBBS)


class CoefficientsWithZeros(Coefficients):
    """NUTS and SVI would never visit zero, and give the slab's posterior without a word."""

    support = _WithPointMass()

    def log_prob(self, value: Any) -> Array:
        """A point mass is not thinned by a wider scale, as a density is."""
        zeros = jnp.where((value == 0) & ~self.flat, jnp.log(self.widths), 0)
        return super().log_prob(value) + jnp.sum(zeros, -1)


class Flat(Distribution):
    """A flat density on the real line. Its stand-in draws are standard normal."""

    support = constraints.real

    def __init__(self) -> None:
        super().__init__(validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return jnp.zeros_like(value, float)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return jax.random.normal(key, sample_shape)
