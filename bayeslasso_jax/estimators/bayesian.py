"""Estimators that keep the whole posterior."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy.special import log_expit, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from bayeslasso_jax.estimators.base import Classifier, LinearModel, Regressor
from bayeslasso_jax.inputs import labels
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.posterior import sample
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.prediction import for_new_rows
from bayeslasso_jax.priors import Prior


class _DenseName(str):
    """A class name in which ``SelectFromModel`` does not find "Lasso".

    It takes that word to promise exact zeros, and would keep every column of a posterior mean.
    """

    def __contains__(self, part: Any) -> bool:
        return part != "Lasso" and super().__contains__(part)


class _Sampled(LinearModel):
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__name__ = _DenseName(cls.__name__)

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        method: str = "gibbs",
        fit_intercept: bool = True,
        unshrunk: Any = None,
        fill_missing: bool = False,
        num_chains: int = 4,
        num_warmup: int = 500,
        num_samples: int = 1000,
        thin: int | None = None,
        random_state: Any = None,
        progress: bool | None = False,
    ) -> None:
        self.prior = prior
        self.method = method
        self.fit_intercept = fit_intercept
        self.unshrunk = unshrunk
        self.fill_missing = fill_missing
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.thin = thin
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any, offset: Any = None) -> Self:
        """Sample the posterior, with a ``ConvergenceWarning`` if the chains have not mixed.

        Args:
            X: the predictors, shape (n, p), dense or sparse. A frame's column names are kept.
            y: the outcomes, shape (n,), or (n, 2) for Cox's model.
            offset: a known term of each row's linear predictor.

        Returns:
            The estimator, fitted.
        """
        X, y, offset = self._read_fit(X, y, offset=offset)
        options = self.get_params(deep=False) | {"family": self._family, "offset": offset}
        seed = check_random_state(options.pop("random_state")).randint(2**31 - 1)
        with jax.enable_x64(True):
            posterior = sample(
                jax.random.key(seed),
                X,
                y,
                feature_names=self._names,
                **options,
            )
        self.posterior_ = precision.on_host(posterior)
        self.summary_, self.encoding_ = self.posterior_.summary(), self.posterior_.encoding
        self._store(self.posterior_.coef.mean((0, 1)), self.posterior_.intercept.mean())
        if not self.summary_.mixed:
            warnings.warn(self.summary_.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def predict_interval(self, X: Any, prob: float = 0.95, offset: Any = None) -> np.ndarray:
        """Central intervals of a new outcome, or of the second label's chance.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            prob: the probability in each interval.
            offset: as for ``predict``.

        Returns:
            The lower and upper ends, shape (n, 2).
        """
        offset = labels.match_rows("offset", offset, labels.row_index(X))
        X = self._check_rows(X)
        prediction = self.posterior_.predict(X, prob, offset=offset)
        return np.column_stack([prediction.lower, prediction.upper])

    def _draws_for(self, X: Any, offset: Any) -> Draws:
        offset = labels.match_rows("offset", offset, labels.row_index(X))
        X = self._check_rows(X)
        return for_new_rows(self.posterior_, X, offset)


class BayesianLasso(Regressor, _Sampled):
    """Regression under a shrinkage prior, by Markov chain Monte Carlo.

    Args:
        prior: one of ``priors``. The default is that of ``sample``.
        random_state: an integer for repeatable draws, a ``RandomState``, or None.
        sigma2, family, method, fit_intercept, unshrunk, fill_missing, num_chains, num_warmup,
            num_samples, thin, progress: as for ``sample``.

    Attributes:
        coef_, intercept_: the posterior means.
        posterior_: the ``Posterior``, in NumPy arrays and with a frame's column names.
        summary_: its table of means, 95% intervals and diagnostics.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> round(BayesianLasso(random_state=0).fit(X, y).coef_[0])
        3
    """

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        sigma2: Any = None,
        family: Any = "gaussian",
        method: str = "gibbs",
        fit_intercept: bool = True,
        unshrunk: Any = None,
        fill_missing: bool = False,
        num_chains: int = 4,
        num_warmup: int = 500,
        num_samples: int = 1000,
        thin: int | None = None,
        random_state: Any = None,
        progress: bool | None = False,
    ) -> None:
        super().__init__(
            prior,
            method=method,
            fit_intercept=fit_intercept,
            unshrunk=unshrunk,
            fill_missing=fill_missing,
            num_chains=num_chains,
            num_warmup=num_warmup,
            num_samples=num_samples,
            thin=thin,
            random_state=random_state,
            progress=progress,
        )
        self.sigma2 = sigma2
        self.family = family

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The posterior mean of each row's outcome, or for Cox's model of its relative risk.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            offset: theirs. A fit that was made with one needs it.

        Returns:
            An array of shape (n,).
        """
        check_is_fitted(self, "coef_")
        if self._family.is_location and self.encoding_ is None:
            return super().predict(X, offset)
        return self._draws_for(X, offset).posterior_means()


class BayesianLassoClassifier(Classifier, _Sampled):
    """Logistic regression on any two labels, under a shrinkage prior.

    Args:
        prior, random_state: as for ``BayesianLasso``.
        method, fit_intercept, unshrunk, fill_missing, num_chains, num_warmup, num_samples, thin,
            progress: as for ``sample``.

    Attributes:
        classes_: the two labels, sorted. The coefficients raise the odds of the second.
        coef_, intercept_: the posterior means, of shapes (1, p) and (1,).
        posterior_, summary_: as for ``BayesianLasso``.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(30, 2))
        >>> y = 3 * X[:, 0] + np.cos(np.arange(30))
        >>> model = BayesianLassoClassifier(random_state=0).fit(X, y > 0)
        >>> model.predict([[-2.0, 0.0], [2.0, 0.0]]).tolist()
        [False, True]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """The log-odds of the posterior mean probability of ``classes_[1]``.

        Uncertainty about the coefficients draws this towards zero from ``X @ coef_ + intercept_``.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            offset: theirs. A fit that was made with one needs it.

        Returns:
            An array of shape (n,).
        """
        blocks = self._draws_for(X, offset).linear_predictors()
        return np.concatenate(
            [logsumexp(log_expit(eta), 1) - logsumexp(log_expit(-eta), 1) for _, eta in blocks]
        )
