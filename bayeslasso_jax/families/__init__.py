"""Likelihoods. Each is one file, and the solvers and samplers see only ``Family``."""

from bayeslasso_jax.families.base import CanonicalFamily, Family
from bayeslasso_jax.families.binomial import Binomial
from bayeslasso_jax.families.cox import Cox
from bayeslasso_jax.families.gaussian import Gaussian
from bayeslasso_jax.families.multinomial import Multinomial
from bayeslasso_jax.families.negative_binomial import NegativeBinomial
from bayeslasso_jax.families.poisson import Poisson
from bayeslasso_jax.families.student_t import StudentT

__all__ = [
    "Binomial",
    "CanonicalFamily",
    "Cox",
    "Family",
    "Gaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
]

_NAMED: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "student_t": StudentT(),
    "multinomial": Multinomial(),
    "cox": Cox(),
}


def name_of(family: Family) -> str:
    """The word that ``get_family`` takes, or for a family of the user's, the name of its class."""
    kind = type(getattr(family, "each", family))
    return next((name for name, own in _NAMED.items() if type(own) is kind), kind.__name__)


def get_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in _NAMED:
        raise ValueError(
            f"family must be one of {list(_NAMED)} or an instance of Family, but it is {family!r}"
        )
    return _NAMED[family]
