"""The two kinds of outcome: how an estimator reads its data, and how it predicts."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayeslasso_jax.inputs import labels

_FLOATS = [np.float64, np.float32]
"""Data in float32 are left so, for the fit to see whether that has blurred a column."""


class LinearModel(BaseEstimator):
    _family: ClassVar[str]
    coef_: np.ndarray
    intercept_: Any
    _names: labels.Names | None

    def _read_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _read_fit(self, X: Any, y: Any, **by_row: Any) -> tuple:
        """X and y as arrays, then whatever else has an entry for each row, all in one order."""
        index, self._names = labels.row_index(X, y), labels.column_names(X)
        matched = [labels.match_rows(name, value, index) for name, value in by_row.items()]
        return *self._read_training(X, labels.match_rows("y", y, index)), *matched

    def _read_training(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _store(self, coef: Any, intercept: Any) -> None:
        raise NotImplementedError


class _ScoresByLabel:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for a regressor and accuracy for a classifier, with the rows matched by label.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            y: their outcomes.
            sample_weight: one for each row; by default equal.

        Returns:
            The score, of which 1 is the best.
        """
        index = labels.row_index(X, y)
        weights = labels.match_rows("sample_weight", sample_weight, index)
        return super().score(X, labels.match_rows("y", y, index), weights)  # type: ignore[misc]


class Regressor(_ScoresByLabel, RegressorMixin, LinearModel):
    _family = "gaussian"

    def _read_training(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=_FLOATS, y_numeric=True)
        return X, y.astype(np.float64)

    def _store(self, coef: Any, intercept: Any) -> None:
        self.coef_, self.intercept_ = np.array(coef), float(intercept)

    def predict(self, X: Any) -> np.ndarray:
        """The expected outcome for each row.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.

        Returns:
            An array of shape (n,).
        """
        return self._read_rows(X) @ self.coef_ + self.intercept_


class Classifier(_ScoresByLabel, ClassifierMixin, LinearModel):
    """Any two labels; the coefficients raise the odds of ``classes_[1]``."""

    _family = "binomial"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _read_training(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) != 2:
            found = "one class" if len(classes) == 1 else f"{len(classes)} classes"
            raise ValueError(f"Only binary classification is supported. y holds {found}.")
        self.classes_ = classes
        return X, codes.astype(np.float64)

    def _store(self, coef: Any, intercept: Any) -> None:
        self.coef_, self.intercept_ = np.array(coef)[None], np.array(intercept)[None]

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of ``classes_[1]``.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.

        Returns:
            An array of shape (n,).
        """
        return self._read_rows(X) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.

        Returns:
            An array of shape (n, 2).
        """
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> np.ndarray:
        """The likelier label for each row.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.

        Returns:
            An array of shape (n,), of members of ``classes_``.
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]
