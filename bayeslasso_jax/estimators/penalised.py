"""The lasso and the elastic net at one penalty, in scikit-learn's convention."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.utils import Tags, check_array

from bayeslasso_jax import frames, mode
from bayeslasso_jax.estimators.base import Classifier, LinearModel, Regressor
from bayeslasso_jax.families import get_family
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.mode.frames import penalty_for
from bayeslasso_jax.penalties import MultiTask, Penalty


class Penalised(LinearModel):
    """The translation from scikit-learn's mean loss to the solver's summed one."""

    fit_intercept: bool
    positive: bool
    penalty_weights: Any
    standardize: bool
    penalty: Any

    @property
    def _has_several_outcomes(self) -> bool:
        return isinstance(self, Regressor) and isinstance(self.penalty, MultiTask)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._has_several_outcomes:
            tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags

    def _read_problem(
        self, X: Any, y: np.ndarray, sample_weight: Any, offset: Any
    ) -> tuple[Any, dict[str, Any]]:
        """The design as an array, and the solver's options for it."""
        has_constant = self.fit_intercept or not get_family(self._family).has_intercept
        reading = self.penalty_weights, self.unshrunk, self.fill_missing, has_constant, self._names
        encoded = frames.encode(X, None, *reading)
        self.encoding_, penalty = encoded.encoding, penalty_for(encoded, self.penalty)
        names = self.encoding_.names if self.encoding_ else self._names
        X = X if encoded.X is X else check_array(encoded.X, "csr")
        if isinstance(penalty, MultiTask):
            # Two classes have one vector of coefficients, on which it is the lasso.
            penalty = None if self._family == "binomial" else penalty
        elif isinstance(penalty, Penalty):
            penalty = penalty.read(names, X.shape[1])
        return X, {
            "penalty": penalty,
            "family": self._family,
            "fit_intercept": self.fit_intercept,
            "positive": self.positive,
            "penalty_weights": labels.match_entries("penalty_weights", encoded.weights, names),
            "standardize": self.standardize,
            "sample_weight": read_sample_weight(sample_weight, len(y)),
            "offset": offset,
        }

    def _solve(
        self, X: np.ndarray, y: np.ndarray, options: dict[str, Any], alpha: float, l1_ratio: float
    ) -> None:
        total = options["sample_weight"].sum()
        lam, l2 = total * alpha * l1_ratio, total * alpha * (1 - l1_ratio)
        solution = jax.device_get(mode.lasso(X, y, lam, l2=l2, **options))
        self._store(solution.coef, solution.intercept)
        self.dual_gap_ = float(solution.gap / total)


def read_sample_weight(sample_weight: Any, n: int) -> np.ndarray:
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    weights = checks.as_float(
        "sample_weight", weights if weights.ndim else np.full(n, weights), (n,)
    )
    checks.require_finite("sample_weight", weights)
    checks.require_non_negative("sample_weight", weights)
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def read_alpha(name: str, alpha: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    alpha = np.asarray(checks.as_float(name, alpha, shape))
    checks.require(name, alpha, lambda a: (a >= 0) & (a < np.inf), "finite, and zero or positive")
    return alpha


def read_l1_ratio(l1_ratio: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    l1_ratio = np.asarray(checks.as_float("l1_ratio", l1_ratio, shape))
    checks.require("l1_ratio", l1_ratio, lambda r: (r >= 0) & (r <= 1), "between 0 and 1")
    return l1_ratio


class _FixedPenalty(Penalised):
    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 1.0,
        fit_intercept: bool = True,
        positive: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        penalty: Penalty | None = None,
        unshrunk: Any = None,
        fill_missing: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.penalty_weights = penalty_weights
        self.standardize = standardize
        self.penalty = penalty
        self.unshrunk = unshrunk
        self.fill_missing = fill_missing

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Solve to rounding error. Only the ratios between the sample weights matter.

        Args:
            X: the predictors, shape (n, p), dense or sparse. A frame's column names are kept.
            y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
            sample_weight: one for each row, zero or more; by default equal.
            offset: a known term of each row's linear predictor.

        Returns:
            The estimator, fitted.
        """
        X, y, sample_weight, offset = self._read_fit(
            X, y, sample_weight=sample_weight, offset=offset
        )
        with jax.enable_x64(True):
            alpha, ratio = read_alpha("alpha", self.alpha, ()), read_l1_ratio(self.l1_ratio, ())
            X, options = self._read_problem(X, y, sample_weight, offset)
            self._solve(X, y, options, float(alpha), float(ratio))
        return self


class Lasso(Regressor, _FixedPenalty):
    """Minimise ‖y − c − Xβ‖²/2n + alpha (ρ Σ wⱼ|βⱼ| + ½(1 − ρ)‖β‖²), with ρ = ``l1_ratio``.

    This is scikit-learn's ``Lasso``, or its ``ElasticNet`` when ρ < 1.

    Args:
        alpha: the penalty, zero or more.
        l1_ratio: the share of the penalty that is L1.
        fit_intercept: whether to fit the unpenalised c.
        positive: keep every coefficient at or above zero.
        penalty_weights: w. 0 frees a column from the L1 penalty; infinity leaves it out.
        standardize: penalise columns scaled to unit variance. ``coef_`` stays in the units of X.
        penalty: ``penalties.GroupLasso``, ``MultiTask`` or another, in place of Σ wⱼ|βⱼ|.
            ``MultiTask`` takes y of shape (n, k), and is scikit-learn's ``MultiTaskLasso``.
        unshrunk, fill_missing: as for ``lasso``.
        family: "gaussian", "poisson", "cox" or a ``families.Family``, whose mean loss is then used.

    Attributes:
        coef_, intercept_: the solution.
        encoding_: None, or for a frame with categories or gaps, the ``names`` of ``coef_``.
        dual_gap_: a bound on the objective's distance from its minimum.

    Example:
        >>> Lasso(alpha=1.0).fit([[1.0], [-1.0]], [3.0, -3.0]).coef_.round(6).tolist()
        [2.0]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 1.0,
        fit_intercept: bool = True,
        positive: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        penalty: Penalty | None = None,
        unshrunk: Any = None,
        fill_missing: bool = False,
        family: Any = "gaussian",
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=l1_ratio,
            fit_intercept=fit_intercept,
            positive=positive,
            penalty_weights=penalty_weights,
            standardize=standardize,
            penalty=penalty,
            unshrunk=unshrunk,
            fill_missing=fill_missing,
        )
        self.family = family


class LassoClassifier(Classifier, _FixedPenalty):
    """``Lasso`` with the mean log loss. ``alpha`` is 1/(nC) for ``LogisticRegression``'s C.

    The default is smaller than ``Lasso``'s, as 0.5 already zeroes every standardised column.

    Args:
        alpha: the penalty, zero or more.
        l1_ratio, fit_intercept, positive, penalty_weights, standardize, penalty, unshrunk,
            fill_missing: as for ``Lasso``.

    Attributes:
        classes_: the labels, sorted. With two, the coefficients raise the odds of the second.
        coef_, intercept_: the solution, of shapes (1, p) and (1,), or (k, p) and (k,) for k > 2.
        dual_gap_: a bound on the objective's distance from its minimum.

    Example:
        >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["no", "no", "yes", "yes"]
        >>> LassoClassifier(alpha=0.1).fit(X, y).predict([[-3.0], [3.0]]).tolist()
        ['no', 'yes']
    """

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        l1_ratio: float = 1.0,
        fit_intercept: bool = True,
        positive: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        penalty: Penalty | None = None,
        unshrunk: Any = None,
        fill_missing: bool = False,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=l1_ratio,
            fit_intercept=fit_intercept,
            positive=positive,
            penalty_weights=penalty_weights,
            standardize=standardize,
            penalty=penalty,
            unshrunk=unshrunk,
            fill_missing=fill_missing,
        )
