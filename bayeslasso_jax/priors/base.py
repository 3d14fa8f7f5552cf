"""What every prior shares: βⱼ = scale · [σ] · uⱼ / weightⱼ, for independent uⱼ of a standard law.

Each standard law is a scale mixture of normals, uⱼ ~ N(0, vⱼ). A prior supplies that law, and the
draw of the local variances vⱼ given the uⱼ.
"""

import abc
import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.groups import Groups
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.programs import compiled
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.priors.hyperpriors import ShareExplained, group_factor, log_density_of_log
from bayeslasso_jax.priors.sorted_fields import restore_fields, sort_fields


@dataclasses.dataclass(frozen=True, eq=False)
class Prior(abc.ABC):
    """A prior on the coefficients. The intercept is never shrunk.

    Args:
        scale: a positive number, or a positive NumPyro distribution as its hyperprior; either
            refers to the columns as given. None gives a default that is free of units: a
            noise-scaled prior on standardised columns, with a learned scale.
        noise_scaled: whether ``scale`` is in units of the noise sd σ.
        weights: one per column, dividing its scale as a penalty weight does. 0 gives a flat prior,
            for a covariate that must not be shrunk, and infinity leaves the column out. A pandas
            Series is matched to a frame's columns by name, and so is a dict of some of them.
        names: the column that each weight is for, if the weights are not a Series.
        groups: a label for each column, or a Series or a dict by name. Each group's scale is then
            ``scale`` times a learned factor, which is half-t with a median of 1. A factor's levels
            as one group are random intercepts.
    """

    scale: Any = None
    noise_scaled: bool = False
    weights: Any = None
    unshrunk: tuple[int, ...] = dataclasses.field(default=(), init=False, repr=False)
    """The columns of weight 0. They set array shapes, so they stay concrete under ``jit``."""
    names: labels.Names | None = dataclasses.field(default=None, kw_only=True, repr=False)
    groups: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    group_index: Any = dataclasses.field(default=None, init=False, repr=False)
    """The group of each column. ``for_columns`` sets it."""

    normals: ClassVar[int] = 0
    uniforms: ClassVar[int] = 0
    """How many random numbers of each kind ``draw_variances`` needs per coefficient."""
    sweeps_per_draw: ClassVar[int] = 1
    """By default, for a prior whose Gibbs chains move slowly."""
    has_density: ClassVar[bool] = True
    """False if there is a point mass, which no sampler that follows gradients can find."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __post_init__(self) -> None:
        check_scale("scale", self.scale)
        given = labels.read_entries("weights", self.weights)
        object.__setattr__(self, "names", self.names if given.names is None else given.names)
        if self.groups is not None:
            object.__setattr__(self, "groups", Groups.read(self.groups))
        if self.weights is not None:
            # Not narrowed yet: the prior may be used under another precision than it is made in.
            object.__setattr__(self, "weights", 1.0 * given.values)
            checks.require_non_negative("weights", self.weights)
        concrete = self.weights is not None and not is_traced(self.weights)
        zeros = np.flatnonzero(np.asarray(self.weights) == 0).tolist() if concrete else []
        object.__setattr__(self, "unshrunk", tuple(zeros))

    def tree_flatten(self) -> tuple[tuple, tuple]:
        fields = tuple(sorted(vars(self).keys() - {"noise_scaled", "unshrunk", "names", "groups"}))
        static = (fields, bool(self.noise_scaled), self.unshrunk, self.names, self.groups)
        return tuple(sort_fields(vars(self)[field]) for field in fields), static

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: tuple) -> Self:
        prior = object.__new__(cls)
        fields, noise_scaled, unshrunk, names, groups = static
        vars(prior).update(zip(fields, map(restore_fields, leaves), strict=True))
        vars(prior).update(noise_scaled=noise_scaled, unshrunk=unshrunk, names=names, groups=groups)
        return prior

    def for_columns(self, names: labels.Names | None) -> Self:
        """The prior with its weights and groups in the order of these columns."""
        prior = self.replace(names=None)
        if self.groups is not None:
            groups = Groups.read(self.groups).for_columns(names)
            prior = prior.replace(groups=groups, group_index=np.array(groups.index, np.int32))
        if self.names is None or self.weights is None:
            return prior
        if isinstance(self.names, labels.Some):
            raise ValueError("Here the prior's weights must be an array or a Series, not a dict")
        subject, places = "the prior's weights", np.arange(len(self.names))
        order = labels.match_entries(subject, places, names, self.names)
        unshrunk = tuple(np.flatnonzero(np.isin(order, self.unshrunk)).tolist())
        return prior.replace(weights=self.weights[order], unshrunk=unshrunk)

    def labelled(self, names: labels.Names | None) -> Self:
        """The inverse of ``for_columns``."""
        groups = self.groups and dataclasses.replace(self.groups, names=names)
        return self.replace(names=names, groups=groups)

    def require_columns(self, p: int) -> None:
        if self.weights is not None:
            checks.as_float("The prior's weights", self.weights, (p,))
        if self.groups is not None:
            self.groups.for_columns(None, p)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked unless the weights come with labels."""
        if labels.entry_names(weights := changes.get("weights")) or isinstance(weights, Mapping):
            return dataclasses.replace(self, **changes)
        prior = copy.copy(self)
        vars(prior).update(changes)
        return prior

    @property
    def learns_scale(self) -> bool:
        return self.scale is None or isinstance(self.scale, dist.Distribution)

    @property
    def follows_noise(self) -> bool:
        """Whether the prior widens with σ, so that a large effect cannot be put down to noise."""
        return self.noise_scaled

    def fixed_numbers(self) -> list[Any]:
        """The scales that are not learned. Each must be positive."""
        return [self.scale] * (not self.learns_scale)

    def resolve(self, column_sd: Array, n: int, family: Family) -> Self:
        """Fill in the defaults. ``column_sd`` is infinite for a constant column."""
        weights = xp.ones_like(column_sd) * (1 if self.weights is None else self.weights)
        if self.scale is not None:
            scale = self.scale if self.learns_scale else xp.asarray(self.scale, column_sd.dtype)
            return self.replace(scale=scale, weights=weights)
        shrunk = (weights > 0) & (weights < xp.inf) & (column_sd < xp.inf)
        count = xp.maximum(xp.sum(shrunk / xp.where(shrunk, weights, 1) ** 2), 1e-30)
        scaled = weights * xp.where(shrunk, column_sd, 1)
        return self.replace(
            scale=_with_default_hyperprior(self.exchangeable(), count, n, family).scale,
            noise_scaled=True,
            weights=xp.where((column_sd == xp.inf) & (weights > 0), xp.inf, scaled),
        )

    def exchangeable(self) -> Self:
        """The prior of columns that have been divided by their weights."""
        groups = self.groups and self.groups.counted()
        return self.replace(weights=None, unshrunk=(), names=None, groups=groups)

    def padded(self, columns: int) -> Self:
        """For more columns, which have no effect."""
        if self.groups is None:
            return self
        return self.replace(
            group_index=(jnp if is_traced(self.group_index) else np).pad(
                self.group_index, (0, columns - len(self.group_index))
            )
        )

    def by_column(self, factors: Any) -> Any:
        """Each column's factor, from one for each group. Without groups they are None."""
        return 1.0 if factors is None else factors[self.group_index]

    def gibbs_updates(self, standard: list[Any]) -> list[Any]:
        """The updates of a Gibbs sweep. A prior that has latent state of its own adds to them."""
        return standard

    def default_hyperprior(self, p: Array, n: int, family: Family) -> dist.Distribution:
        even = jnp.sqrt(family.latent_variance / (p * self.unit().variance))
        return ShareExplained(even)

    def log_hyperprior(self, log_scale: Array) -> Array:
        """The log-density of log(scale)."""
        return log_density_of_log(self.scale, log_scale)

    def hyperpriors(self) -> dict[str, dist.Distribution]:
        """By name, the laws of any other numbers that are learned. They are NumPyro sites too."""
        if self.groups is None:
            return {}
        return {"group_factors": group_factor().expand([len(self.groups.labels)]).to_event(1)}

    def unit_given(self, latent: dict[str, Array], over_sigma: Array) -> dist.Distribution:
        """The law of uⱼ given those numbers, and the scale in units of σ."""
        return self.unit()

    def inclusion_given(self, u: Array, latent: dict[str, Array], over_sigma: Array) -> Any:
        """If the prior has indicators that ``unit_given`` sums out, their probabilities given u."""
        return None

    @abc.abstractmethod
    def unit(self) -> dist.Distribution:
        """The law of uⱼ, or of uⱼ over its local scale if ``local_scale`` gives one."""

    def local_scale(self) -> dist.Distribution | None:
        """The law of √vⱼ, for a prior whose density with vⱼ integrated out has no closed form."""
        return None

    @abc.abstractmethod
    def energy(self, u: Array, variances: Array) -> tuple[Array, Array]:
        """A and B such that the density of k·u is proportional to exp(−Ak − ½Bk²), for k > 0."""

    @abc.abstractmethod
    def draw_variances(self, u: Array, previous: Array, normal: Array, uniform: Array) -> Array:
        """Draw v given u, from random numbers of shape (normals, p) and (uniforms, p)."""


@compiled()
def _with_default_hyperprior(prior: Prior, count: Array, n: Any, family: Family) -> Prior:
    return prior.replace(scale=prior.default_hyperprior(count, n, family))


def check_scale(name: str, scale: Any) -> None:
    if isinstance(scale, dist.Distribution):
        _check_hyperprior(name, scale)
    elif scale is not None:
        checks.require_positive(name, checks.as_float(name, scale, ()))


def _check_hyperprior(name: str, law: dist.Distribution) -> None:
    if law.shape() != ():
        raise ValueError(
            f"{name} must be a distribution of one number, but has shape {law.shape()}; "
            "use weights to vary it by column"
        )
    support: Any = law.support
    lower = getattr(support, "lower_bound", -np.inf)
    if support.is_discrete or (not is_traced(lower) and lower < 0):
        raise ValueError(
            f"{name} must be a continuous distribution on positive numbers, "
            f"but this {type(law).__name__} has support {support}"
        )
