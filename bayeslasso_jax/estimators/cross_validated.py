"""The lasso with its penalty chosen by any of scikit-learn's splitters."""

from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from bayeslasso_jax import mode
from bayeslasso_jax.estimators.base import Regressor
from bayeslasso_jax.estimators.penalised import (
    Penalised,
    read_alpha,
    read_l1_ratio,
)
from bayeslasso_jax.families.outcomes import Outcomes
from bayeslasso_jax.inputs import checks
from bayeslasso_jax.inputs.data import as_offset
from bayeslasso_jax.mode.options import read_inputs
from bayeslasso_jax.mode.path import default_lams
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.numerics.precision import direct_call
from bayeslasso_jax.penalties import Penalty

_SMALLEST_ALPHA = np.finfo(np.float64).resolution


class LassoCV(Regressor, Penalised):
    """scikit-learn's ``LassoCV`` and ``ElasticNetCV``, with the one-standard-error rule.

    Args:
        l1_ratio: one share of the penalty that is L1, or several to choose from.
        eps: the smallest alpha of the default grid, as a share of the largest.
        alphas: the length of the default grid, or the values to try.
        cv: a number of consecutive folds (5), a splitter, or an iterable of (train, test) indices.
        rule: "min" for the least mean squared error or deviance, or "1se" for the largest alpha
            within one standard error of it.
        fit_intercept, positive, penalty_weights, standardize, penalty, unshrunk, fill_missing,
            family: as for ``Lasso``.

    Attributes:
        alpha_, l1_ratio_: the choice, at which ``coef_`` and ``intercept_`` are fitted to all rows.
        alpha_min_, alpha_1se_: what each rule chooses.
        alphas_, mse_path_: the grid, and the error with axes [alpha, fold]. With several values of
            ``l1_ratio`` the errors and a default grid have a leading axis for them.

    Example:
        >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], [-4.0, -2.0, 2.0, 4.0]
        >>> model = LassoCV(alphas=[1.0, 0.01], cv=2).fit(X, y)
        >>> model.alpha_, model.coef_.round(1).tolist()
        (0.01, [2.0])
    """

    # It is the splitter that asks for these.
    __metadata_request__fit: ClassVar = {"groups": False}

    def __init__(
        self,
        *,
        l1_ratio: Any = 1.0,
        eps: float = 1e-3,
        alphas: Any = 100,
        cv: Any = None,
        rule: str = "min",
        fit_intercept: bool = True,
        positive: bool = False,
        penalty_weights: Any = None,
        standardize: bool = False,
        penalty: Penalty | None = None,
        unshrunk: Any = None,
        fill_missing: bool = False,
        family: Any = "gaussian",
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.cv = cv
        self.rule = rule
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.penalty_weights = penalty_weights
        self.standardize = standardize
        self.penalty = penalty
        self.unshrunk = unshrunk
        self.fill_missing = fill_missing
        self.family = family

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        """Choose the penalty, then fit to all the rows.

        Args:
            X: the predictors, shape (n, p), dense or sparse. A frame's column names are kept.
            y: the outcomes, shape (n,); (n, 2) for Cox's model, or (n, k) for ``MultiTask``.
            sample_weight: one for each row, zero or more; by default equal.
            groups: a label for each row, which is passed to the splitter.
            offset: a known term of each row's linear predictor.

        Returns:
            The estimator, fitted.
        """
        if self.rule not in ("min", "1se"):
            raise ValueError(f'rule must be "min" or "1se", but it is {self.rule!r}')
        X, y, sample_weight, groups, offset = self._read_fit(
            X, y, sample_weight=sample_weight, groups=groups, offset=offset
        )
        splits = list(check_cv(self.cv).split(X, y, groups))
        if len(splits) < 1 + (self.rule == "1se"):
            raise ValueError(f"cv gives {len(splits)} split(s), too few for rule={self.rule!r}")
        with jax.enable_x64(True):
            X, options = self._read_problem(X, y, sample_weight, offset)
            ratios = read_l1_ratio(self.l1_ratio).ravel()
            grids = self._grids(X, y, options, ratios)
            errors = np.array(
                [
                    [self._errors(X, y, options, split, grid, ratio) for split in splits]
                    for grid, ratio in zip(grids, ratios, strict=True)
                ]
            ).swapaxes(1, 2)
            self._choose(grids, ratios, errors)
            self._solve(X, y, options, self.alpha_, self.l1_ratio_)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Pass ``groups`` on whenever the splitter asks for them.

        Returns:
            A ``MetadataRouter``.
        """
        to_split = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return (
            router.add(splitter=self.cv, method_mapping=to_split)
            if hasattr(self.cv, "split")
            else router
        )

    def _grids(
        self, X: np.ndarray, y: np.ndarray, options: dict[str, Any], ratios: np.ndarray
    ) -> np.ndarray:
        """One descending row of alphas for each ratio."""
        if not isinstance(self.alphas, Integral):
            alphas = read_alpha("alphas", self.alphas)
            if alphas.ndim != 1 or not alphas.size:
                raise ValueError("alphas must be a count or a non-empty vector")
            return np.tile(np.sort(alphas)[::-1], (len(ratios), 1))
        checks.require_count("alphas", self.alphas, 1)
        checks.require("eps", self.eps, lambda e: (e > 0) & (e <= 1), "in (0, 1]")
        if not ratios.all():
            raise ValueError("With l1_ratio=0 no alpha zeroes the coefficients; give the alphas")
        with direct_call():
            inputs = read_inputs(X, y, **options)
            lams = default_lams(inputs, int(self.alphas), self.eps)
        grids = np.asarray(lams) / (options["sample_weight"].sum() * ratios[:, None])
        return np.where(grids[:, :1] > _SMALLEST_ALPHA, grids, _SMALLEST_ALPHA)

    def _errors(
        self,
        X: np.ndarray,
        y: np.ndarray,
        options: dict[str, Any],
        split: tuple[Any, Any],
        alphas: np.ndarray,
        l1_ratio: float,
    ) -> np.ndarray:
        """A split is two sets of weights, so that all splits share one compiled shape."""
        n, weights = len(y), options["sample_weight"]
        train, test = (weights * np.bincount(np.arange(n)[rows], minlength=n) for rows in split)
        if not (train.any() and test.any()):
            raise ValueError("cv gives a split whose training or test rows have no weight")
        penalties = train.sum() * alphas
        l2 = 0.0 if l1_ratio == 1 else penalties * (1 - l1_ratio)
        path = mode.lasso_path(
            X, y, penalties * l1_ratio, l2=l2, **options | {"sample_weight": train}
        )
        family = options["family"]
        family = Outcomes(each=family) if self._has_several_outcomes else family
        y, family = family.read(y, n, None, "y")
        rows = (test > 0) | (not family.has_independent_rows)
        offset = as_offset(options["offset"], n, None, family.num_classes)
        offset = None if offset is None else np.asarray(offset)[rows]
        eta = np.asarray(path.predict(X[rows], offset))
        with in_numpy():
            loss = family.bind(y[rows], np.where(test > 0, test, train)[rows], None)
            by_outcome: Any = np.moveaxis(eta, 1, -1).reshape(len(eta), -1)
            deviance = 2 * np.asarray(loss.held_out(by_outcome, test[rows] > 0))
        return deviance / (test.sum() * (family.num_classes or 1))

    def _choose(self, grids: np.ndarray, ratios: np.ndarray, errors: np.ndarray) -> None:
        mean, folds = errors.mean(2), errors.shape[2]
        row, best = np.unravel_index(np.argmin(mean), mean.shape)
        se = errors[row, best].std() / np.sqrt(max(folds - 1, 1))
        self.alpha_min_ = float(grids[row, best])
        self.alpha_1se_ = float(grids[row, np.argmax(mean[row] <= mean[row, best] + se)])
        self.alpha_ = self.alpha_min_ if self.rule == "min" else self.alpha_1se_
        self.l1_ratio_ = float(ratios[row])
        self.alphas_ = grids if len(grids) > 1 and isinstance(self.alphas, Integral) else grids[0]
        self.mse_path_ = errors if len(errors) > 1 else errors[0]
