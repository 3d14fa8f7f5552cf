"""Likelihoods. Each is one file, and the solvers and samplers see only ``Family``."""

from bayeslasso_jax.families.base import Family
from bayeslasso_jax.families.binomial import Binomial
from bayeslasso_jax.families.gaussian import Gaussian

__all__ = ["Family", "get_family"]

_FAMILIES: dict[str, Family] = {"gaussian": Gaussian(), "binomial": Binomial()}


def get_family(name: str) -> Family:
    if name not in _FAMILIES:
        raise ValueError(f"family must be one of {list(_FAMILIES)}, but it is {name!r}")
    return _FAMILIES[name]
