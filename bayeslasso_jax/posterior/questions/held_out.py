"""How well each row was predicted without it, and the comparison of two models on that."""

import dataclasses
from typing import NamedTuple

import numpy as np


class _Estimate(NamedTuple):
    elpd: float
    se: float


class Difference(_Estimate):
    """The pair (``elpd``, ``se``) of one model less another. ``reliable`` if both estimates are."""

    reliable = True

    def __repr__(self) -> str:
        text = f"elpd difference {self.elpd:.1f} ± {self.se:.1f}; above 0 favours the first model."
        return text + " NOT reliable: see each model's own result." * (not self.reliable)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class HeldOut:
    elpd: float
    se: float
    pointwise: np.ndarray
    mixed: bool
    y: np.ndarray
    discrete: bool
    units: np.ndarray

    @property
    def reliable(self) -> bool:
        """Whether the chains had mixed."""
        return self.mixed

    def difference(self, other: "HeldOut") -> Difference:
        """Compare two models of the same outcomes.

        Args:
            other: the other model's result, by the same method and folds.

        Returns:
            This model's elpd less the other's, and the standard error of that.
        """
        require_same_outcomes(self.y, self.discrete, other.y, other.discrete)
        if not np.allclose(self.units, other.units):
            raise ValueError("The two models must have been fitted with the same sample_weight")
        # A fit to fewer rows predicts worse, which would pass for a difference between the models.
        if not np.array_equal(getattr(self, "folds", -1), getattr(other, "folds", -1)):
            raise ValueError("Both results must be from loo(), or from kfold() with the same folds")
        difference = Difference(*total(self.pointwise - other.pointwise, self.units))
        difference.reliable = self.reliable and other.reliable
        return difference


def require_same_outcomes(y: np.ndarray, discrete: bool, other: np.ndarray, also: bool) -> None:
    if discrete != also:
        raise ValueError(
            "The two models must have one kind of family: a density is not a probability"
        )
    if len(y) != len(other):
        raise ValueError("The two models must have been fitted to the same rows")
    # One of them may have seen y rounded to float32.
    allowed = min(2e-7 * np.abs(y).max(), 1e-3 * y.std()) + 1e-6 * y.std()
    if (differs := np.abs(y - other) > allowed).any():
        row = np.argmax(differs)
        raise ValueError(
            "The two models must have been fitted to the same y, in the same units and order, "
            f"but row {row} has {y[row]:g} in one and {other[row]:g} in the other"
        )


def total(pointwise: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The sum of terms that each stand for so many ``units``, and its standard error."""
    terms, units = pointwise[units > 0], units[units > 0]
    squares = units @ (terms / units - terms.sum() / units.sum()) ** 2
    return float(terms.sum()), float(np.sqrt(squares))
