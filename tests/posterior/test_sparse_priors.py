"""The sparse priors against enumeration and importance sampling, and what users ask of them."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS
from scipy import integrate, stats

import bayeslasso_jax as bl
from bayeslasso_jax import priors
from bayeslasso_jax.posterior.questions.credible_sets import credible_sets
from bayeslasso_jax.priors.hyperpriors import ShareExplained
from tests.posterior import references
from tests.precision import tol
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(2)
very_slow = pytest.mark.very_slow
SPARSE = [priors.LaplacePlusSparse, priors.SpikeAndSlab]


def small_posterior(background, family, noise_scaled, learned, sampler):
    scale, slab = (
        dist.LogNormal(*law) if learned else np.exp(law[0])
        for law in (references.SCALE, references.SLAB)
    )
    shared = {"noise_scaled": noise_scaled, "weights": references.WEIGHTS, "expected_effects": 1.5}
    prior = priors.SpikeAndSlab(slab, **shared)
    if background:
        prior = priors.LaplacePlusSparse(scale, slab_scale=slab, **shared)
    sigma2 = dist.InverseGamma(*references.SIGMA2) if family == "gaussian" else None
    how = {"strategy": sampler, "num_samples": 15_000, "thin": 1}
    how = {"method": "nuts", "num_samples": 1500} if sampler == "nuts" else how
    y = references.OUTCOMES[family]
    return bl.sample(KEY, references.X, y, prior, sigma2, family=family, **how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("background", "family", "noise_scaled", "learned", "sampler"),
    [
        (True, "gaussian", True, True, "kernel"),
        *(
            # A direct call computes in float64 anyway, so the float32 run need not repeat these.
            pytest.param(*case, marks=[very_slow, pytest.mark.float64])
            for case in [
                (True, "gaussian", True, True, "gram"),
                (True, "gaussian", True, True, "nuts"),
                (True, "gaussian", False, True, "coordinate"),
                (True, "gaussian", False, False, "kernel"),
                (True, "binomial", False, True, "kernel"),
                (True, "binomial", False, False, "gram"),
                (False, "gaussian", False, True, "gram"),
                (False, "binomial", False, True, "coordinate"),
            ]
        ),
    ],
)
@pytest.mark.long_run
def test_against_weighted_draws_from_the_prior(background, family, noise_scaled, learned, sampler):
    model = background, family, noise_scaled, learned
    posterior = small_posterior(*model, sampler)
    means, errors, inclusion, log_evidence = references.weigh_the_prior(*model)
    latent = posterior.latent
    drawn = posterior.coef, latent["included"], posterior.sigma, posterior.scale
    drawn = map(np.asarray, (*drawn, latent.get("slab_scale", posterior.scale), latent["share"]))
    for name, values in references.statistics(*drawn).items():
        error = array_stats.mcse(values.astype(float)) if np.ptp(values) > 1e-5 else 1e-5
        assert abs(values.mean() - means[name]) < 4 * np.hypot(error, errors[name]), name
    assert_allclose(posterior.inclusion, inclusion, atol=0.02)
    if sampler in ("kernel", "coordinate"):
        evidence = posterior.log_evidence()
        assert abs(evidence.value - log_evidence) < 4 * evidence.se < 0.4


def test_spike_and_slab_matches_the_enumeration_of_all_models():
    X, y = regression(TALL, correlation=0.8)
    X[:, 1] = X[:, 0]
    prior = priors.SpikeAndSlab(dist.LogNormal(0.0, 1.0), True)
    posterior = bl.sample(KEY, X, y, prior, dist.InverseGamma(2.0, 2.0), num_samples=5000)
    exact = references.enumerate_models(X, y, stats.lognorm(1), 2, 2)
    assert_allclose(posterior.inclusion, exact.inclusion, atol=0.012)
    assert_allclose(posterior.inclusion[0], posterior.inclusion[1], atol=0.004)
    assert_array_equal(posterior.coef != 0, posterior.latent["included"])
    summary = posterior.summary()
    errors = (summary.sd / np.sqrt(summary.ess_bulk))[:12]
    assert np.all(np.abs(summary.mean[:12] - exact.mean) < 4 * errors)
    evidence = posterior.log_evidence()
    assert abs(evidence.value - exact.log_evidence) < 4 * evidence.se < 0.6
    assert [0, 1] in [found.tolist() for found in posterior.credible_sets()]


def few_effects(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X[:, :3] @ [2, -1.5, 1] + rng.normal(size=n)


@pytest.mark.slow
@pytest.mark.long_run
def test_the_default_finds_a_few_effects_among_many_columns():
    X, y = few_effects(60, 200)
    X[:, 199] = X[:, 0]
    posterior = bl.sample(KEY, X, y)
    summary = posterior.summary()
    assert summary.mixed and "prior is LaplacePlusSparse" in repr(summary)
    assert (
        summary.lower[1] < -1.5 < summary.upper[1] < -1 and summary.lower[2] < 1 < summary.upper[2]
    )
    assert 0.4 < summary.lower[-2] < 1 < summary.upper[-2]
    assert_allclose(posterior.inclusion[[0, 199, 1, 2]], [0.5, 0.5, 1, 1], atol=0.03)
    assert sorted(found.tolist() for found in posterior.credible_sets()) == [[0, 199], [1], [2]]
    assert posterior.to_arviz(False).posterior["included"].shape == (4, 1000, 200)
    longer = bl.sample(KEY, X, y, num_samples=30).resume(20)
    with pytest.warns(bl.NotMixedWarning):
        assert_allclose(longer.inclusion, bl.sample(KEY, X, y, num_samples=50).inclusion, 1e-6)


def test_few_columns_keep_the_laplace_prior_which_has_no_indicators():
    posterior = bl.sample(KEY, *regression(TALL))
    assert type(posterior.prior) is priors.Laplace
    with pytest.raises(ValueError, match="Under Laplace no column is ever in or out"):
        posterior.credible_sets()


@very_slow
@pytest.mark.parametrize("make", SPARSE)
@pytest.mark.float32
def test_binary_outcomes_with_unshrunk_and_absent_columns_in_a_batch(make):
    X, y = few_effects(200, 20)
    labels = np.stack([y > 0, X[:, 7] + np.cos(np.arange(200)) > 0, y > np.inf])
    prior = make(weights=[1, 1, 0, 1, np.inf] + [1] * 15)

    def fit(y):
        return bl.sample(KEY, X, y, prior, family="binomial", num_chains=2, num_samples=300)

    batch = jax.vmap(fit)(labels)
    inclusion = batch.inclusion
    assert np.all(inclusion[0, :3] > 0.95) and inclusion[1, 7] > 0.95 and inclusion[1, 0] < 0.3
    assert_array_equal(inclusion[:2, [2, 4]], [[1, 0], [1, 0]])
    assert np.isnan(inclusion[2]).all() and not batch.coef[:2, ..., 4].any()


@very_slow
def test_effects_far_above_the_noise_leave_a_small_one_visible():
    X, _ = few_effects(*WIDE)
    y = 1e4 * X[:, -2] + X[:, -1] + 0.1 * np.cos(np.arange(30) ** 2)
    for make in SPARSE:
        summary = bl.sample(KEY, X, y, make(), 0.005).summary()
        assert_allclose(summary.mean[198:200], [1e4, 1], atol=0.05)
        assert summary.sd[198:200].max() < 0.05


@very_slow
def test_twins_and_a_whole_category_do_not_fail_a_traced_float32_fit():
    X, _ = few_effects(2000, 16)
    X = np.column_stack([X, X[:, 0], np.eye(4)[np.arange(2000) % 4]]).astype(np.float32)
    mean = X[:, [0, 1, 17, 18, 19]] @ [5, 1, 2, -3, 4]
    sigmas = np.array([5, 2, 1, 0.01])
    y = mean + sigmas[:, None] * np.random.default_rng(1).normal(size=2000)
    with jax.enable_x64(False):
        batch = jax.vmap(lambda y: bl.sample(KEY, X, y, num_chains=1))(y.astype(np.float32))
    coef, intercept = np.asarray(batch.coef).mean((1, 2)), np.asarray(batch.intercept).mean(2)
    assert np.all(np.std(coef @ X.T + intercept - mean, 1) < 0.1 * sigmas)
    assert_allclose(np.asarray(batch.sigma).mean((1, 2)), sigmas, 0.05)
    exact = bl.sample(KEY, X, mean, num_chains=1)
    assert_allclose(np.asarray(exact.coef)[..., [0, 16]].sum(-1), 5, 1e-4)


@very_slow
@pytest.mark.long_run
def test_the_horseshoe_mixes_on_correlated_columns():
    X, _ = regression((100, 200), correlation=0.8)
    y = (X / X.std(0))[:, 20::40] @ [1, -1, 1, -1, 1] + np.random.default_rng(1).normal(0, 1.5, 100)
    assert bl.sample(KEY, X, y, priors.Horseshoe()).summary().mixed


@very_slow
@pytest.mark.float64
@pytest.mark.long_run
def test_the_horseshoes_scale_does_not_drift_away_on_separable_classes():
    X, y = few_effects(*WIDE)
    scale = bl.sample(KEY, X, y > 0, priors.Horseshoe(), family="binomial", num_chains=2).scale
    assert np.quantile(scale, 0.9) < 10


@very_slow
def test_the_kernel_has_the_models_sites_and_expectation_has_the_right_slope():
    X, y = references.X, references.OUTCOMES["gaussian"]
    kernel = bl.Gibbs(priors.LaplacePlusSparse())
    mcmc = MCMC(kernel, num_warmup=20, num_samples=20, progress_bar=False)
    mcmc.run(KEY, X, y)
    sites = {"coef", "intercept", "sigma", "sigma2", "scale", "coef_scale", "share", "slab_scale"}
    assert set(mcmc.get_samples()) == sites

    def mean(scale):
        prior, noise = priors.SpikeAndSlab(scale, True), dist.InverseGamma(2.0, 2.0)
        return bl.expectation(KEY, lambda coef: coef[0], X, y, prior, noise, num_samples=20_000)

    above, below = (references.enumerate_models(X, y, s, 2, 2).mean[0] for s in (0.501, 0.499))
    assert_allclose(jax.grad(mean)(0.5), (above - below) / 0.002, 0.05)


def test_what_cannot_be_done_is_refused():
    X, y = regression(TALL)
    with pytest.raises(ValueError, match="point mass"):
        bl.sample(KEY, X, y, priors.SpikeAndSlab(), method="nuts")
    with pytest.raises(ValueError, match="point mass"):
        MCMC(NUTS(bl.model), num_warmup=1, num_samples=1).run(KEY, X, y, priors.SpikeAndSlab())
    with pytest.raises(ValueError, match="pass it to sample"):
        bl.empirical_bayes(KEY, X, y, priors.SpikeAndSlab())
    with pytest.raises(ValueError, match="cannot restore the indicators"):
        bl.Gibbs(priors.LaplacePlusSparse()).update(KEY, {}, X, y)
    with pytest.raises(ValueError, match="expected_effects"):
        priors.SpikeAndSlab(expected_effects=0)
    with pytest.raises(ValueError, match="slab_scale must be a continuous"):
        priors.LaplacePlusSparse(slab_scale=dist.Normal())


@pytest.mark.parametrize("sd", [0.01, 1.0, 30.0, 1e5])
def test_the_density_with_the_indicator_summed_out(sd):
    law = priors.LaplacePlusSparse(slab_scale=sd).unit_given({"share": 0.2}, 1.0)
    values = np.array([0.0, -0.5, 8.0, 3 * sd + 20])

    def both(value):
        def integrand(u):
            return stats.laplace.pdf(u) * stats.norm.pdf(value - u, scale=sd)

        low, high = max(-60, value - 12 * sd), min(60 + value * (sd < 2), value + 12 * sd)
        points = [0] if low < 0 else None
        return integrate.quad(integrand, low, high, points=points, epsabs=0, limit=200)[0]

    expected = np.log(0.8 * stats.laplace.pdf(values) + 0.2 * np.array([*map(both, values)]))
    assert_allclose(jax.jit(law.log_prob)(values), expected, tol(1e-7, 1e-4))


def test_the_law_of_a_share_explained():
    law, scales = ShareExplained(2.0, 0.4, 3.0), np.array([0.01, 1.0, 50.0])

    def cdf(scale):
        return 1 - (1 - (scale**2 / (scale**2 + 4)) ** 0.4) ** 3

    slope = (cdf(scales * 1.0001) - cdf(scales * 0.9999)) / (2e-4 * scales)
    assert_allclose(np.exp(law.log_prob(scales)), slope, 1e-3)
    assert stats.kstest(np.asarray(law.sample(KEY, (2000,)), float), cdf).pvalue > 1e-3


@given(st.integers(0, 10**6), st.floats(0.5, 0.99))
def test_credible_sets_are_disjoint_pure_and_cover(seed, prob):
    rng = np.random.default_rng(seed)
    columns = np.repeat(rng.normal(size=(200, 4)), 3, axis=1) + 0.3 * rng.normal(size=(200, 12))
    included = rng.random((400, 12)) < 0.05
    for group in (0, 6):
        included[np.arange(400), group + rng.choice(3, 400, p=rng.dirichlet([2, 2, 2]))] = True
    found = credible_sets(included, columns, prob, 0.5)
    assert {members[0] // 3 for members in found} == {0, 2}
    assert len(np.concatenate(found)) == len(set(np.concatenate(found)))
    for members in found:
        assert included[:, members].any(1).mean() >= prob and np.ptp(members // 3) == 0
        assert all(included[:, members[members != j]].any(1).mean() < prob for j in members)
