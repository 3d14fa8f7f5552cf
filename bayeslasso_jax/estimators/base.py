"""The two kinds of outcome: how an estimator reads its data, and how it predicts."""

from typing import Any

import jax
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from bayeslasso_jax import frames
from bayeslasso_jax.families import Binomial, get_family
from bayeslasso_jax.families.outcomes import Outcomes
from bayeslasso_jax.inputs import labels
from bayeslasso_jax.inputs.data import as_offset, as_weights, require_offset_if
from bayeslasso_jax.numerics.arrays import in_numpy

_FLOATS = [np.float64, np.float32]
"""Data in float32 are left so, for the fit to see whether that has blurred a column."""


class LinearModel(BaseEstimator):
    coef_: np.ndarray
    intercept_: Any
    encoding_: frames.Encoding | None
    fill_missing: bool
    unshrunk: Any
    _names: labels.Names | None
    _had_offset: bool

    @property
    def _family(self) -> Any:
        raise NotImplementedError

    @property
    def _has_several_outcomes(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = not self.fill_missing, self.fill_missing
        return tags

    def _linear_predictor(self, X: Any, offset: Any) -> np.ndarray:
        index, rows = labels.row_index(X), self._read_rows(X)
        require_offset_if(self._had_offset, offset)
        eta = rows @ self.coef_.T + self.intercept_
        eta = eta[:, 0] if eta.shape[1:] == (1,) and not self._has_several_outcomes else eta
        offset = as_offset(offset, len(eta), index, *eta.shape[1:])
        return eta if offset is None else eta + np.asarray(offset)

    def _read_rows(self, X: Any) -> Any:
        """New rows as a design."""
        X = self._check_rows(X)
        return X if self.encoding_ is None else check_array(self.encoding_.transform(X), "csr")

    def _check_rows(self, X: Any) -> Any:
        """An encoding matches a frame by name. Anything else is checked as by scikit-learn."""
        check_is_fitted(self, "coef_")
        if self.encoding_ is not None and labels.column_names(X) is not None:
            return X
        return validate_data(self, X, dtype=np.float64, reset=False, **self._checks())

    def _checks(self) -> dict[str, Any]:
        return {
            "accept_sparse": "csr",
            "ensure_all_finite": "allow-nan" if self.fill_missing else True,
        }

    def _read_fit(self, X: Any, y: Any, **by_row: Any) -> tuple:
        """X and y as arrays, then whatever else has an entry for each row, all in one order.

        A frame that is not all numbers stays a frame, and its shape and names are recorded.
        """
        index, self._names = labels.row_index(X, y), labels.column_names(X)
        self._had_offset = by_row["offset"] is not None
        matched = [labels.match_rows(name, value, index) for name, value in by_row.items()]
        y = labels.match_rows("y", y, index)
        if frames.holds_numbers(X):
            X, y = validate_data(self, X, y, dtype=_FLOATS, **self._checks(), **self._checks_of_y())
        else:
            validate_data(self, X, y, skip_check_array=True)
            _, y = check_X_y(np.zeros((len(X), 1)), y, estimator=self, **self._checks_of_y())
        return X, self._read_outcomes(y), *matched

    def _checks_of_y(self) -> dict[str, Any]:
        return {}

    def _read_outcomes(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _store(self, coef: Any, intercept: Any) -> None:
        raise NotImplementedError


class _ScoresByLabel:
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², or for counts and survival the share of the deviance explained, or the accuracy.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            y: their outcomes. Rows are matched by label.
            sample_weight: one for each row; by default equal.
            offset: as for ``predict``.

        Returns:
            The score, of which 1 is the best.
        """
        index, given = (
            labels.row_index(X, y),
            {"y": y, "sample_weight": sample_weight, "offset": offset},
        )
        return float(self._score(X, *(labels.match_rows(k, v, index) for k, v in given.items())))

    def _score(self, X: Any, y: Any, weights: Any, offset: Any) -> Any:
        raise NotImplementedError


class Regressor(_ScoresByLabel, RegressorMixin, LinearModel):
    family: Any

    @property
    def _family(self) -> Any:
        family = get_family(self.family)
        if isinstance(family, Binomial) or not family.has_one_eta_per_row:
            raise ValueError(f"family={self.family!r} is for a classifier, such as LassoClassifier")
        if getattr(family, "strata", None) is not None:
            raise ValueError(
                "An estimator's parameters cannot follow the rows through a split, so it takes no "
                "strata. Use lasso, cross_validate or sample."
            )
        return family

    def _checks_of_y(self) -> dict[str, Any]:
        columns = self._has_several_outcomes or not self._family.has_independent_rows
        return {"y_numeric": True, "multi_output": columns}

    def _read_outcomes(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float64)

    def _store(self, coef: Any, intercept: Any) -> None:
        self.coef_ = np.array(coef)
        self.intercept_ = np.array(intercept) if np.ndim(intercept) else float(intercept)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The expected outcome for each row, or for Cox's model its relative risk.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            offset: theirs. A fit that was made with one needs it.

        Returns:
            An array of shape (n,), or (n, k) for several outcomes.
        """
        eta = self._linear_predictor(X, offset)
        with jax.enable_x64(True), in_numpy():
            return np.asarray(self._family.mean(eta))

    def _score(self, X: Any, y: Any, weights: Any, offset: Any) -> Any:
        if self._family.is_location:
            return r2_score(y, self.predict(X, offset), sample_weight=weights)
        eta = self._linear_predictor(X, offset)
        # A dispersion that was learned is taken to be none, so that all models share a scale.
        family = get_family("poisson") if self._family.hyperpriors() else self._family
        family = Outcomes(each=family) if self._has_several_outcomes else family
        with jax.enable_x64(True), in_numpy():
            (y, family), weights = (
                family.read(y, len(eta), None, "y"),
                as_weights(weights, len(eta), None),
            )
            offset = as_offset(offset, len(eta), None, family.num_classes)
            null, fitted = (family.bind(1.0 * y, weights, part) for part in (offset, eta))
            zeros: Any = np.zeros(eta.size)
            null = null.about_the_null(True)
            return 1 - fitted.value(zeros) / null.value(zeros + null.null_intercept())


class Classifier(_ScoresByLabel, ClassifierMixin, LinearModel):
    """With two labels, the coefficients raise the odds of ``classes_[1]``."""

    @property
    def _family(self) -> Any:
        return "binomial" if len(self.classes_) == 2 else "multinomial"

    def _read_outcomes(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) == 1:
            raise ValueError("y holds one class, so there is nothing to fit")
        if len(classes) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise ValueError(
                f"Only binary classification is supported. y holds {len(classes)} classes, which "
                "LassoClassifier can fit."
            )
        self.classes_ = classes
        return codes.astype(np.float64)

    def _store(self, coef: Any, intercept: Any) -> None:
        self.coef_, self.intercept_ = np.array(coef, ndmin=2), np.array(intercept, ndmin=1)

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-odds of ``classes_[1]``, or with more classes the linear predictor of each.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            offset: theirs, in the shape of the result. A fit that was made with one needs it.

        Returns:
            An array of shape (n,), or (n, classes).
        """
        return self._linear_predictor(X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The probability of each of ``classes_``.

        Args:
            X, offset: as for ``decision_function``.

        Returns:
            An array of shape (n, classes).
        """
        eta = self.decision_function(X, offset)
        return expit(np.outer(eta, [-1, 1])) if eta.ndim == 1 else softmax(eta, 1)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest label for each row.

        Args:
            X, offset: as for ``decision_function``.

        Returns:
            An array of shape (n,), of members of ``classes_``.
        """
        eta = self.decision_function(X, offset)
        return self.classes_[(eta > 0).astype(int) if eta.ndim == 1 else eta.argmax(1)]

    def _score(self, X: Any, y: Any, weights: Any, offset: Any) -> Any:
        return accuracy_score(y, self.predict(X, offset), sample_weight=weights)
