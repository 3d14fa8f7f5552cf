"""A scale for each group, and a sparse X."""

import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, Predictive
from scipy import stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.numerics.precision import direct_call
from bayeslasso_jax.posterior.density import request
from bayeslasso_jax.posterior.density.target import compress, prepare
from tests.problems import TALL, regression

KEY = jax.random.key(0)
GROUPS = np.array([0, 1, 1, 0, 1, 1, 0, 1, 1, 1, 1, 1])
FACTOR = stats.t(2, scale=1.5**0.5)
"""Its absolute value has a median of 1."""

pytestmark = pytest.mark.float64


def scores(draws, expected):
    return np.array(
        [(x.mean() - m) / array_stats.mcse(x) for x, m in zip(draws, expected, strict=True)]
    )


def by_quadrature(X, y):
    """Under N(0, scale²), scale ~ LogNormal(−1, ½) and σ = 1: the logs of the scale and of each
    group's own, and the first coefficient."""
    X, y, logs = X - X.mean(0), y - y.mean(), np.linspace(-9, 4, 105)
    first, second = np.meshgrid(logs, logs, indexing="ij")
    variances = np.exp(2 * np.where(GROUPS == 0, first[..., None], second[..., None]))
    precision = X.T @ X + np.eye(12) / variances[..., None]
    mean = np.linalg.solve(precision, y @ X)
    fit = (mean @ (y @ X) - np.linalg.slogdet(precision)[1] - np.log(variances).sum(-1)) / 2
    common = logs[:, None, None]
    mass = np.exp(fit - fit.max()) * stats.norm.pdf(common, -1, 0.5)
    for own in (first, second):
        mass = mass * FACTOR.pdf(np.exp(own - common)) * np.exp(own - common)
    return [np.sum(mass * x) / mass.sum() for x in (common, first, second, mean[..., 0])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        {},
        *[
            pytest.param({"strategy": s}, marks=pytest.mark.very_slow)
            for s in ("kernel", "coordinate")
        ],
        pytest.param({"method": "nuts", "num_samples": 1500}, marks=pytest.mark.very_slow),
        {"strategy": "iterative"},
    ],
)
def test_the_groups_scales_match_quadrature(how):
    X, _ = regression(TALL)
    X, rng = X * (X > 0), np.random.default_rng(1)
    y = X @ np.where(GROUPS == 0, 2.0, 0.05) + rng.normal(size=60)
    prior = priors.Gaussian(dist.LogNormal(-1.0, 0.5), groups=GROUPS)
    posterior = bl.sample(
        KEY, scipy.sparse.csr_array(X), y, prior, 1.0, **{"num_samples": 5000} | how
    )
    draws = [*np.log([posterior.scale, *posterior.group_scales().values()]), posterior.coef[..., 0]]
    assert np.abs(scores(np.array(draws), by_quadrature(X, y))).max() < 4


def crossed(seed=0):
    rng = np.random.default_rng(seed)
    school = np.r_[np.repeat(np.arange(30), 15), 30 + np.arange(30)]
    frame = pd.DataFrame({"age": rng.normal(40, 10, len(school)), "school": school})
    frame["y"] = 0.1 * frame.age + 0.8 * rng.normal(size=60)[school] + rng.normal(size=len(school))
    X = pd.get_dummies(frame[["age", "school"]], columns=["school"], dtype=float)
    return frame, X, pd.Series([name.split("_")[0] for name in X], X.columns)


@pytest.mark.very_slow
def test_a_factors_levels_are_the_random_intercepts_of_statsmodels():
    from statsmodels.formula.api import mixedlm

    frame, X, groups = crossed()
    X["school_unseen"], groups["school_unseen"] = 0.0, "school"
    theirs = mixedlm("y ~ age", frame, groups=frame.school).fit()
    prior = priors.Gaussian(weights=1.0 * (groups == "school"), groups=groups[::-1])
    posterior = bl.sample(KEY, X, frame.y, prior)
    coef, summary = np.asarray(posterior.coef), posterior.summary()
    ((label, sd),) = posterior.group_scales().items()
    assert summary.mixed and label == "school" and "scale[school]" in str(summary)
    assert_allclose(np.median(sd), theirs.cov_re.iloc[0, 0] ** 0.5, 0.03)
    assert_allclose(np.median(posterior.sigma), theirs.scale**0.5, 0.01)
    assert_allclose(coef[..., 0].mean(), theirs.params["age"], atol=0.1 * theirs.bse["age"])
    assert_allclose(coef[..., 0].std(), theirs.bse["age"], 0.06)
    effects = [effect.iloc[0] for effect in theirs.random_effects.values()]
    assert_allclose(coef.mean((0, 1))[1:-1], effects, atol=0.05)
    # A level with no rows follows the prior.
    assert_allclose(coef[..., -1].std(), np.sqrt(np.mean(sd**2)), 0.05)
    exported = posterior.to_arviz(False).posterior["group_scale"].sel(group="school")
    assert_array_equal(exported, sd)


@pytest.mark.very_slow
def test_gibbs_agrees_with_nuts_on_counts_in_many_groups():
    X, y = regression(TALL, family="binomial")
    prior, statistics = priors.Laplace(groups=np.arange(12) % 8), []
    for method in ("gibbs", "nuts"):
        posterior = bl.sample(KEY, X, y, prior, family="poisson", method=method, num_samples=1500)
        scales = np.log(list(posterior.group_scales().values())[:4])
        draws = np.array(
            [*scales, np.log(posterior.scale), *np.moveaxis(posterior.coef[..., :3], 2, 0)]
        )
        statistics.append([(x.mean(), array_stats.mcse(x)) for x in draws])
    (first, error), (second, other) = np.swapaxes(statistics, 1, 2)
    assert np.max(np.abs(first - second) / np.hypot(error, other)) < 4


@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore:The chains have NOT mixed")
@pytest.mark.parametrize(
    ("make", "family"),
    [(priors.LaplacePlusSparse, "gaussian"), (priors.Horseshoe, "binomial")],
)
def test_a_sparse_chain_is_the_dense_one(make, family):
    # With more rows, least squares on a dense X would be compressed, and draw other numbers.
    rows = 13 if family == "gaussian" else 60
    X, y = (x[:rows] for x in regression(TALL, family=family))
    X, counts = X * (X > 0.5), 1.0 + (np.arange(rows) % 3) * (family == "gaussian")
    X[:, 7], X[:, 9] = 0, X[:, 9] + 1e6
    prior = make(weights=np.r_[1, 0, np.inf, np.ones(9)], groups=GROUPS)
    options = {"family": family, "sample_weight": counts, "strategy": "iterative", "num_chains": 2}
    matrix = scipy.sparse.coo_array(X)
    lengths = {"num_warmup": 30, "num_samples": 100}
    ours, dense = (bl.sample(KEY, x, y, prior, **options, **lengths) for x in (matrix, X))
    assert ours.model.request.is_sparse
    assert_allclose(ours.coef, dense.coef, atol=1e-4)
    assert_allclose(ours.scale, dense.scale, 1e-4)
    for rows in (None, matrix, X):
        assert_allclose(ours.predict(rows), dense.predict(matrix), atol=1e-4)
    assert_allclose(ours.loo().elpd, dense.loo().elpd, 1e-4)
    assert_allclose(ours.r2(), dense.r2(), atol=1e-4)
    if "included" in ours.latent:
        sets = [[list(found) for found in fit.credible_sets(0.2)] for fit in (ours, dense)]
        assert sets[0] == sets[1] != []
    with pytest.raises(ValueError, match="would make the sparse X dense"):
        ours.select()


@pytest.mark.parametrize("levels", [8, 300])
def test_the_gram_matrix_that_is_kept_is_that_of_the_dense_columns(levels):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=900), np.eye(levels)[rng.integers(levels, size=900)]]
    prior, y, counts = (
        priors.Laplace(weights=np.r_[0, np.ones(levels)]),
        X[:, 0],
        rng.integers(3, size=900),
    )
    with direct_call():
        given = y, prior, None, "gaussian", True, None, None, counts, 0
        ours, dense = (
            compress(prepare(request.read_request(x, *given))[0]).Z
            for x in (scipy.sparse.csr_array(X), X)
        )
    vector = rng.normal(size=levels + 1)
    for product in (ours.gram @ jax.device_put(vector), ours @ jax.device_put(vector) @ ours):
        assert_allclose(product, dense @ vector @ dense, atol=1e-9)


def test_a_small_sparse_matrix_gives_the_very_draws_of_the_dense_one():
    X, y = regression(TALL)
    X = X * (X > 0)
    assert_array_equal(*(bl.sample(KEY, x, y).coef for x in (scipy.sparse.csc_matrix(X), X)))


@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore:The chains have NOT mixed")
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_large_sparse_matrix_stays_sparse_with_every_default(family):
    rng, n, p = np.random.default_rng(0), 20_000, 2000
    level = rng.integers(p, size=n)
    X = scipy.sparse.csr_array((np.ones(n), (np.arange(n), level)), (n, p))
    y = rng.poisson(np.exp(0.5 + 2 * (level == 3)))
    tracemalloc.start()
    posterior = bl.sample(KEY, X, y, family=family, num_chains=1, num_warmup=60, num_samples=30)
    mean, peak = posterior.predict(X[:5000]).mean, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * p * 8 / 2
    assert_allclose(mean[level[:5000] != 3].mean(), np.exp(0.5), 0.03)
    assert np.argmax(posterior.coef.mean((0, 1))) == 3


@pytest.mark.very_slow
def test_the_numpyro_model_and_kernel_share_the_groups_site():
    X, y = regression(TALL)
    mcmc = MCMC(
        bl.Gibbs(priors.Laplace(groups=GROUPS)), num_warmup=200, num_samples=500, progress_bar=False
    )
    mcmc.run(KEY, X, y)
    draws = mcmc.get_samples()
    assert draws["group_factors"].shape == (500, 2) and draws["coef_scale"].shape == (500,)
    outcomes = Predictive(mcmc.sampler.model, draws)(KEY, X)["y"]
    assert np.corrcoef(outcomes.mean(0), y)[0, 1] > 0.85


def test_what_cannot_be_done_is_named(monkeypatch):
    X, y = regression(TALL)
    with pytest.raises(ValueError, match="one label for each of 12 columns"):
        bl.sample(KEY, X, y, priors.Laplace(groups=[0, 1]))
    with pytest.raises(ValueError, match="give the groups to empirical_bayes"):
        bl.empirical_bayes(KEY, X, y, priors.Laplace(groups=GROUPS))
    with pytest.raises(ValueError, match="has no groups"):
        bl.sample(KEY, X, y).group_scales()
    monkeypatch.setattr(request, "SMALL_SPARSE", 100)
    monkeypatch.setattr("bayeslasso_jax.posterior.entry.SMALL_SPARSE", 100)
    with pytest.raises(ValueError, match=r"sample\(\) keeps it sparse"):
        bl.empirical_bayes(KEY, scipy.sparse.csr_array(X), y)
    with pytest.raises(ValueError, match='use strategy="iterative"'):
        bl.sample(KEY, scipy.sparse.csr_array(X), y, strategy="gram")
