"""Likelihoods. Each is one file, and the solvers and samplers see only ``Family``."""

from bayeslasso_jax.families.base import CanonicalFamily, Family
from bayeslasso_jax.families.binomial import Binomial
from bayeslasso_jax.families.gaussian import Gaussian
from bayeslasso_jax.numerics.precision import in_working_precision

__all__ = ["Binomial", "CanonicalFamily", "Family", "Gaussian"]

_NAMED: dict[str, Family] = {"gaussian": Gaussian(), "binomial": Binomial()}


def get_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return in_working_precision(family)
    if not isinstance(family, str) or family not in _NAMED:
        raise ValueError(
            f"family must be one of {list(_NAMED)} or an instance of Family, but it is {family!r}"
        )
    return _NAMED[family]
