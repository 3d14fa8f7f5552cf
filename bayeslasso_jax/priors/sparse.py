"""What the priors share under which a few effects stand out from the rest."""

import dataclasses
import math
from typing import Any, Self

import numpyro.distributions as dist
from jax import Array

from bayeslasso_jax.families import Family
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.priors.base import Prior
from bayeslasso_jax.priors.hyperpriors import ShareExplained


def default_slab(column_sd: Any, family: Family) -> dist.Distribution:
    """The share of the variance that one effect explains, beside the noise, is uniform.

    Without a noise level the likelihood may not bound an effect: a few of many columns often
    separate two classes by chance. A lighter tail keeps such a set from taking all the mass.
    """
    even = math.sqrt(family.latent_variance) / column_sd
    return ShareExplained(even, large=None if family.has_noise else 3.0)


@dataclasses.dataclass(frozen=True, eq=False)
class SparsePrior(Prior):
    """Each column is included with probability π ~ Beta(1, p/``expected_effects``).

    With p large, the number included is then geometric, with that mean. The learned π is what
    corrects for the number of columns that were tried (Scott and Berger 2010).
    """

    expected_effects: Any = dataclasses.field(default=None, kw_only=True)
    candidates: Any = dataclasses.field(default=None, init=False, repr=False)
    """How many columns are shrunk. ``resolve`` counts them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.expected_effects is not None:
            expected = checks.as_float("expected_effects", self.expected_effects, ())
            checks.require_positive("expected_effects", expected)

    def default_expected_effects(self, n: int, candidates: Array) -> Any:
        return 1.0

    def resolve(self, column_sd: Array, n: int, family: Family) -> Self:
        prior = super().resolve(column_sd, n, family)
        shrunk = (prior.weights > 0) & (prior.weights < xp.inf) & (column_sd < xp.inf)
        candidates, expected = xp.maximum(xp.sum(shrunk), 1), self.expected_effects
        expected = self.default_expected_effects(n, candidates) if expected is None else expected
        candidates, expected = (xp.asarray(x, column_sd.dtype) for x in (candidates, expected))
        return prior.replace(candidates=candidates, expected_effects=expected)

    @property
    def null_weight(self) -> Array:
        """The second parameter of the beta law of π."""
        return self.candidates / self.expected_effects

    def hyperpriors(self) -> dict[str, dist.Distribution]:
        share = dist.Beta(1.0, self.null_weight, validate_args=False)
        return super().hyperpriors() | {"share": share}
