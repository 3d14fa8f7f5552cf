"""What a model and its effects are called, for each family."""

from typing import NamedTuple


class Wording(NamedTuple):
    model: str
    scale: str
    """What a coefficient is a change in."""
    ratio: str | None = None
    """What its exponential is called, if that is the number to report."""
    quantity: str = ""
    """What that ratio multiplies."""
    lasso: str | None = None
    """The family that the lasso beside the posterior is fitted with."""


WORDING = {
    "gaussian": Wording("linear", "target", lasso="gaussian"),
    "student_t": Wording("robust (Student-t)", "target"),
    "binomial": Wording("logistic", "log-odds", "odds ratio", "odds", "binomial"),
    "poisson": Wording("Poisson", "log rate", "rate ratio", "rate", "poisson"),
    "negative_binomial": Wording("negative binomial", "log rate", "rate ratio", "rate", "poisson"),
    "cox": Wording("Cox", "log hazard", "hazard ratio", "hazard", "cox"),
}
_PARAMETERS = {
    "intercept": ("intercept", "Intercept"),
    "sigma": ("noise sd (sigma)", "Typical unexplained error (sigma)"),
    "scale": ("prior scale", ""),
    "dispersion": ("dispersion", "Dispersion (0 would be Poisson)"),
    "df": ("degrees of freedom", "Degrees of freedom (the fewer, the more outliers)"),
}


def parameter_words(name: str) -> tuple[str, str]:
    """Its name in the table, and on the page if it is shown there."""
    group = name.removeprefix("scale[").removesuffix("]")
    return _PARAMETERS.get(name, (f"prior scale of {group}", ""))
