"""Estimators that keep the whole posterior."""

import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy.special import log_expit, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, gen_batches

from bayeslasso_jax.estimators.base import Classifier, LinearModel, Regressor
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.posterior import sample
from bayeslasso_jax.priors import Prior

_NUMBERS_AT_ONCE = 2**22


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
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.thin = thin
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, with a ``ConvergenceWarning`` if the chains have not mixed.

        Args:
            X: the predictors, shape (n, p). A frame's column names are kept.
            y: the outcomes, shape (n,).

        Returns:
            The estimator, fitted.
        """
        X, y = self._read_fit(X, y)
        options = self.get_params(deep=False)
        seed = check_random_state(options.pop("random_state")).randint(2**31 - 1)
        with jax.enable_x64(True):
            posterior = sample(
                jax.random.key(seed),
                X,
                y,
                family=self._family,
                feature_names=self._names,
                **options,
            )
        self.posterior_ = precision.on_host(posterior)
        self.summary_ = self.posterior_.summary()
        self._store(self.posterior_.coef.mean((0, 1)), self.posterior_.intercept.mean())
        if not self.summary_.mixed:
            warnings.warn(self.summary_.verdict, ConvergenceWarning, stacklevel=2)
        return self

    def predict_interval(self, X: Any, prob: float = 0.95) -> np.ndarray:
        """Central intervals of a new outcome, or of the second label's chance.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.
            prob: the probability in each interval.

        Returns:
            The lower and upper ends, shape (n, 2).
        """
        X = self._read_rows(X)
        prediction = self.posterior_.predict(X, prob)
        return np.column_stack([prediction.lower, prediction.upper])


class BayesianLasso(Regressor, _Sampled):
    """Linear regression under a shrinkage prior, by Markov chain Monte Carlo.

    Args:
        prior: one of ``priors``. The default is that of ``sample``.
        random_state: an integer for repeatable draws, a ``RandomState``, or None.
        sigma2, method, fit_intercept, num_chains, num_warmup, num_samples, thin, progress: as for
            ``sample``.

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
        method: str = "gibbs",
        fit_intercept: bool = True,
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
            num_chains=num_chains,
            num_warmup=num_warmup,
            num_samples=num_samples,
            thin=thin,
            random_state=random_state,
            progress=progress,
        )
        self.sigma2 = sigma2


class BayesianLassoClassifier(Classifier, _Sampled):
    """Logistic regression on any two labels, under a shrinkage prior.

    Args:
        prior, random_state: as for ``BayesianLasso``.
        method, fit_intercept, num_chains, num_warmup, num_samples, thin, progress: as for
            ``sample``.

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

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the posterior mean probability of ``classes_[1]``.

        Uncertainty about the coefficients draws this towards zero from ``X @ coef_ + intercept_``.

        Args:
            X: the rows, shape (n, p), with the columns that were fitted.

        Returns:
            An array of shape (n,).
        """
        X = self._read_rows(X)
        intercept = np.ravel(self.posterior_.intercept)
        coef, log_odds = self.posterior_.coef.reshape(len(intercept), -1), np.empty(len(X))
        for rows in gen_batches(len(X), max(_NUMBERS_AT_ONCE // len(coef), 1)):
            eta = X[rows] @ coef.T + intercept
            log_odds[rows] = logsumexp(log_expit(eta), 1) - logsumexp(log_expit(-eta), 1)
        return log_odds
