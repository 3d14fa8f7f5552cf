import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayeslasso_jax import estimators

SHORT = {"num_chains": 1, "num_warmup": 20, "num_samples": 40}


@pytest.mark.very_slow
@pytest.mark.every_case
@pytest.mark.filterwarnings("ignore:The chains have NOT mixed")
@parametrize_with_checks(
    [
        estimators.Lasso(),
        estimators.LassoCV(alphas=8, cv=3),
        estimators.LassoClassifier(),
        estimators.BayesianLasso(**SHORT),
        estimators.BayesianLassoClassifier(**SHORT),
    ]
)
def test_scikit_learn_accepts(estimator, check):
    check(estimator)
