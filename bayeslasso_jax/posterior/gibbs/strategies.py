"""Four ways to draw θ, and the sweep that goes with each.

Where θ can be integrated out, the scales are updated both with and without it. Interweaving the
two views helps wherever either is slow.
"""

import abc
from typing import ClassVar

import jax.numpy as jnp

from bayeslasso_jax import priors
from bayeslasso_jax.designs import projected
from bayeslasso_jax.families import Family
from bayeslasso_jax.numerics import linalg
from bayeslasso_jax.numerics.programs import padded_size
from bayeslasso_jax.numerics.pytrees import Pytree
from bayeslasso_jax.posterior.density.request import Request
from bayeslasso_jax.posterior.density.target import Target
from bayeslasso_jax.posterior.gibbs import (
    coefficients,
    groups,
    horseshoe,
    plus_sparse,
    scales,
    spike_and_slab,
    systems,
)
from bayeslasso_jax.posterior.gibbs.corrected import Corrected
from bayeslasso_jax.posterior.gibbs.parameters import FamilyParameters
from bayeslasso_jax.posterior.gibbs.systems import Form, System
from bayeslasso_jax.posterior.gibbs.update import Update

_BLOCK = 64
_ARRANGEMENTS = {
    priors.Horseshoe: horseshoe.arrange,
    priors.LaplacePlusSparse: plus_sparse.arrange,
    priors.SpikeAndSlab: spike_and_slab.arrange,
}
"""How some of our priors change the standard sweep. A user's does so in ``gibbs_updates``."""


class Strategy(Pytree, abc.ABC):
    form: ClassVar[type[Form] | None] = None
    """How θ is integrated out, if it can be."""

    @abc.abstractmethod
    def side(self, n: int, p: int) -> int:
        """The size of the matrix that each chain factorises."""

    def default_thin(self, family: Family) -> int:
        return 1

    def precompute(self, system: System) -> System:
        return system

    def padded_shape(self, rows: int, columns: int) -> tuple[int, int]:
        """The program that serves this shape. The longer the run, the less padding it can bear."""
        # A square matrix is the usual one, and its few sizes are soon all in the store.
        steps = 16 if rows * columns > 300_000 else 4 if rows == columns else 8
        return padded_size(rows, 12, 64, steps), padded_size(columns, 12, 64, steps)

    def updates(self, target: Target) -> list[Update]:
        prior, augments = target.prior, not target.family.is_least_squares
        collapses = self.form is not None
        sweep: list[Update] = [FamilyParameters()] * bool(target.family.hyperpriors())
        sweep += self._given_variances(target)
        sweep += [scales.Stretch()] * (prior.learns_scale and (augments or not collapses))
        sweep += [groups.GroupScales()] * (prior.groups is not None)
        sweep += [scales.ScaleGivenCoefficients(cautious=not collapses)] * prior.learns_scale
        sweep.append(coefficients.LocalVariances())
        for kind, arrange in _ARRANGEMENTS.items():
            sweep = arrange(sweep) if isinstance(prior, kind) else sweep
        return prior.gibbs_updates(sweep)

    def _given_variances(self, target: Target) -> list[Update]:
        """The updates of θ, σ and γ."""
        if target.loss is not None and self.form:
            return [Corrected(self.form)]
        sweep: list[Update] = [] if target.family.is_least_squares else [coefficients.Augment(self)]
        sweep.append(self.coefficient_update())
        if target.noise.known is None and not (self.form and target.prior.noise_scaled):
            sweep.append(scales.NoiseGivenCoefficients())
        sweep += [groups.GroupStretch()] * (target.prior.groups is not None)
        return [*sweep, coefficients.Unshrunk()]

    def coefficient_update(self) -> Update:
        assert self.form
        return coefficients.Block(self.form)


class Gram(Strategy):
    form = systems.GramForm

    def side(self, n: int, p: int) -> int:
        return p

    def precompute(self, system: System) -> System:
        return system._replace(gram=linalg.gram(system.Z), cross=system.y @ system.Z)


class Kernel(Strategy):
    form = systems.KernelForm

    def side(self, n: int, p: int) -> int:
        return n

    def default_thin(self, family: Family) -> int:
        """With so many columns classes are separable, and an augmented chain moves slowly."""
        return 1 if family.is_least_squares else 2


class Coordinate(Strategy):
    def side(self, n: int, p: int) -> int:
        return 0

    def default_thin(self, family: Family) -> int:
        return 4

    def precompute(self, system: System) -> System:
        n, p = system.Z.shape
        size = min(p, _BLOCK)
        blocks = jnp.pad(system.Z.T, ((0, -p % size), (0, 0))).reshape(-1, size, n)
        return system._replace(Z=blocks, gram=blocks @ blocks.mT)

    def coefficient_update(self) -> Update:
        return coefficients.Coordinates()


class Iterative(Strategy):
    """It needs only products with X, so it alone can keep a sparse one sparse."""

    def side(self, n: int, p: int) -> int:
        return 0

    def precompute(self, system: System) -> System:
        products = system.Z.gram if isinstance(system.Z, projected.Projected) else None
        return system._replace(squares=projected.column_squares(system.Z), products=products)

    def coefficient_update(self) -> Update:
        return coefficients.ByConjugateGradients()


_NAMED: dict[str, Strategy] = {
    "gram": Gram(),
    "kernel": Kernel(),
    "coordinate": Coordinate(),
    "iterative": Iterative(),
}


def default_strategy(n: int, p: int, must_factorise: bool = False) -> Strategy:
    """Factorise the smaller side, unless both are so large that single-site sweeps win.

    Those mix more slowly the further p exceeds n, and on tall data the more the columns are
    correlated, so they must save a great deal to be chosen.
    """
    if p <= n:
        return Gram() if p <= 1000 or must_factorise else Coordinate()
    return Coordinate() if n >= 400 and p / n <= n / 100 and not must_factorise else Kernel()


def read_strategy(name: str | None, n: int, p: int, request: Request) -> Strategy:
    family, weighted = request.family, request.weighted
    if name is not None and name not in tuple(_NAMED):
        raise ValueError(f"strategy must be one of {tuple(_NAMED)}, but it is {name!r}")
    if not family.suits_gibbs(weighted):
        raise ValueError(
            "The Gibbs sampler needs a convex loss with no noise level, or else an augment method"
            f"{' that takes weights' * weighted}, and {type(family).__name__} has neither. Use "
            'sample(method="nuts").'
        )
    must_factorise, outcomes = (
        not family.can_augment(weighted),
        "weighted " * weighted + type(family).__name__,
    )
    if must_factorise and name in ("coordinate", "iterative"):
        raise ValueError(
            f'strategy="{name}" is not for {outcomes} outcomes; use "gram" or "kernel"'
        )
    if request.is_sparse:
        if must_factorise or name not in (None, "iterative"):
            remedy = 'method="nuts"' if must_factorise else 'strategy="iterative"'
            raise ValueError(f"For {outcomes} outcomes on a large sparse X, use {remedy}")
        return Iterative()
    return default_strategy(n, p, must_factorise) if name is None else _NAMED[name]
