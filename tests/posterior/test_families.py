"""Posteriors for counts, outliers and survival, and with offsets and weights."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, Predictive
from scipy import special, stats

import bayeslasso_jax as bl
from bayeslasso_jax import families, priors
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.posterior.gibbs import corrected
from tests.mode.likelihoods import plain_loss, problem
from tests.posterior.quadrature import horseshoe_cdf
from tests.problems import TALL, regression

very_slow = pytest.mark.very_slow
KEY = jax.random.key(2)
X = np.array([[0.5, 1.9, -0.7, 0.1, 1.2, -1.4, 0.3, -0.2], [1.3, 1.6, 0.2, -0.9, 2, -0.6, -1, 0]]).T
WEIGHTS, OFFSET = np.array([1, 0.5, 2, 1, 0, 1.5, 1, 0.7]), np.linspace(-0.6, 0.5, 8)
OUTCOMES = {
    "counts": np.array([2.0, 9, 0, 1, 3, 0, 5, 0]),
    "real": np.array([0.9, 2.1, -0.6, 5.0, 1.4, -1.8, 0.2, 0.3]),
    "classes": np.array([1.0, 1, 0, 1, 0, 0, 0, 1]),
    "times": np.array([[2.0, 1], [5, 1], [5, 0], [2, 1], [3, 1], [4, 1], [2, 0], [1, 1]]),
}
POINTS, LOGS = np.linspace(-6, 6, 121), np.linspace(-17, 5.5, 31)


def likelihood_on_the_grid(kind):
    """With axes [first, second, intercept, parameter], and the points on the last two."""
    levels = np.zeros(1) if kind == "cox" else np.linspace(-7, 5, 49)
    eta = POINTS[:, None, None] * X[:, 0] + POINTS[:, None] * X[:, 1] + OFFSET
    if kind == "cox":
        with jax.enable_x64(True):
            loss = jax.vmap(lambda e: plain_loss(OUTCOMES["times"], e, families.Cox(), WEIGHTS, 0))
            return (
                np.exp(-np.asarray(loss(eta.reshape(-1, 8)))).reshape(121, 121, 1, 1),
                levels,
                [0],
            )
    counts, real, at = OUTCOMES["counts"], OUTCOMES["real"], np.linspace(-25, 25, 2001)[:, None]
    logs, v = LOGS[:, None, None], np.exp(LOGS)[:, None, None]
    table, prior = {
        "poisson": lambda: (stats.poisson.logpmf(counts, np.exp(at))[None], 1),
        "binomial": lambda: (
            stats.bernoulli.logpmf(OUTCOMES["classes"], special.expit(at))[None],
            1,
        ),
        "negative_binomial": lambda: (
            stats.nbinom.logpmf(counts, 1 / v, 1 / (1 + v * np.exp(at))),
            stats.expon.pdf(v**0.5) * v**0.5,
        ),
        "df": lambda: (stats.t.logpdf(real, 1 + v, at), stats.gamma.pdf(v, 2, scale=10) * v),
        "sigma": lambda: (
            stats.t.logpdf(real, 3, at, v**0.5),
            stats.invgamma.pdf(v, 3, scale=2) * v,
        ),
        "gaussian": lambda: (
            stats.norm.logpdf(real, at, v**0.5),
            stats.invgamma.pdf(v, 3, scale=2) * v,
        ),
    }[kind]()
    eta, total = eta[:, :, None] + levels[:, None], []
    for rows in np.maximum(table, -1e6):
        terms = (w * np.interp(eta[..., i], at[:, 0], rows[:, i]) for i, w in enumerate(WEIGHTS))
        total.append(np.exp(sum(terms)))
    return np.stack(total, -1) * np.ravel(prior), levels, np.ravel(logs)[: len(total)]


def prior_on_the_grid(name):
    """The prior, its mass with axes [scale, first, second], and the logs of those scales."""
    edges = np.r_[-np.inf, POINTS[1:] - 0.05, np.inf]
    scales = stats.lognorm(0.6, scale=0.6).ppf((np.arange(60) + 0.5) / 60)[:, None]
    learned, normal = dist.LogNormal(np.log(0.6), 0.6), stats.norm.ppf((np.arange(200) + 0.5) / 200)
    laplace, zero = np.diff(stats.laplace.cdf(edges / scales)), 1.0 * (np.abs(POINTS) < 0.01)
    if name == "laplace":
        prior, out, slab = priors.Laplace(learned), laplace, laplace
    elif name == "horseshoe":
        prior = priors.Horseshoe(learned)
        out = slab = np.diff(horseshoe_cdf(np.clip(edges, -1e3, 1e3) / scales))
    elif name == "spike":
        prior, slab = priors.SpikeAndSlab(learned), np.diff(stats.norm.cdf(edges / scales))
        out = zero + 0 * slab
    else:
        prior, out = (
            priors.LaplacePlusSparse(learned, slab_scale=1.5, expected_effects=1.0),
            laplace,
        )
        slab = np.diff(
            stats.laplace.cdf((edges[:, None] - 1.5 * normal) / scales[..., None]).mean(-1)
        )
    # With π ~ Beta(1, 2), the chances of none, of a given one, and of both are 1/2, 1/6 and 1/6.
    pairs = [(out, out, 3), (out, slab, 1), (slab, out, 1), (slab, slab, 1)]
    return prior, sum(k * a[:, :, None] * b[:, None] for a, b, k in pairs), np.log(scales[:, 0])


MODELS = {
    "poisson": ("counts", "poisson", None),
    "negative_binomial": ("counts", "negative_binomial", None),
    "df": ("real", "student_t", 1.0),
    "sigma": ("real", families.StudentT(3.0), dist.InverseGamma(3.0, 2.0)),
    "gaussian": ("real", "gaussian", dist.InverseGamma(3.0, 2.0)),
    "binomial": ("classes", "binomial", None),
    "cox": ("times", "cox", None),
}


@pytest.mark.parametrize(
    ("kind", "law", "how"),
    [
        ("poisson", "laplace", "gram"),
        *(
            pytest.param(*case, marks=very_slow)
            for case in [
                ("negative_binomial", "laplace", "gram"),
                ("poisson", "plus", "kernel"),
                ("poisson", "spike", "gram"),
                ("cox", "horseshoe", "kernel"),
                ("cox", "plus", "gram"),
                ("df", "laplace", "kernel"),
                ("sigma", "laplace", "coordinate"),
                ("gaussian", "laplace", "gram"),
                ("binomial", "laplace", "gram"),
                ("negative_binomial", "laplace", "nuts"),
                ("cox", "laplace", "nuts"),
                ("gaussian", "laplace", "nuts"),
            ]
        ),
    ],
)
def test_the_draws_match_quadrature(kind, law, how):
    outcome, family, sigma2 = MODELS[kind]
    likelihood, levels, logs = likelihood_on_the_grid(kind)
    prior, mass, log_scales = prior_on_the_grid(law)
    options = {"method": "nuts", "num_samples": 3000}
    options = options if how == "nuts" else {"strategy": how, "num_samples": 15_000, "thin": 1}
    options |= {"family": family, "offset": OFFSET, "sample_weight": WEIGHTS}
    posterior = bl.sample(KEY, X, OUTCOMES[outcome], prior, sigma2, **options)

    joint, by_scale = likelihood * mass.sum(0)[..., None, None], mass * likelihood.sum((2, 3))
    joint, by_scale = joint / joint.sum(), by_scale / by_scale.sum()
    first, second = np.moveaxis(np.asarray(posterior.coef, float), -1, 0)
    both, bounded, log_scale = joint.sum((2, 3)), np.tanh(POINTS), np.log(posterior.scale)
    pairs = {
        "first": (np.tanh(first), both.sum(1) @ bounded),
        "second": (np.tanh(second), both.sum(0) @ bounded),
        "product": (np.tanh(first) * np.tanh(second), bounded @ both @ bounded),
        "square": (np.tanh(first) ** 2, both.sum(1) @ bounded**2),
        "scale": (log_scale, by_scale.sum((1, 2)) @ log_scales),
        "scale and size": (
            log_scale * np.tanh(second) ** 2,
            log_scales @ by_scale.sum(1) @ bounded**2,
        ),
    }
    if kind != "cox":
        pairs["intercept"] = np.tanh(posterior.intercept), joint.sum((0, 1, 3)) @ np.tanh(levels)
    if len(logs) > 1:
        drawn = posterior.latent.get("dispersion", posterior.sigma**2)
        drawn = posterior.latent["df"] - 1 if kind == "df" else drawn
        pairs["parameter"] = np.tanh(np.log(drawn) / 3), joint.sum((0, 1, 2)) @ np.tanh(logs / 3)
    for name, (drawn, exact) in pairs.items():
        drawn = np.asarray(drawn, float)
        error = array_stats.mcse(drawn, method="mean")
        assert error < 0.02 and abs(drawn.mean() - exact) < 4 * error + 1.5e-3, name


def test_the_densities_are_scipy_s():
    y, eta = np.array([0.0, 1, 7, 4000]), np.array([-2.0, 0.3, 2.5, 8.2])
    with in_numpy():
        assert_allclose(
            families.Poisson().log_density(y, eta, 1), stats.poisson.logpmf(y, np.exp(eta))
        )
        assert_allclose(
            families.StudentT(2.5).log_density(y, eta, 3), stats.t.logpdf(y, 2.5, eta, 3)
        )
        for dispersion in (7.0, 0.07, 0.06, 1e-4):
            law = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(eta)))
            assert_allclose(
                families.NegativeBinomial(dispersion).log_density(y, eta, 1), law.logpmf(y), 1e-9
            )
        nearly = families.NegativeBinomial(1e-17).log_density(y, eta, 1)
    assert_allclose(nearly, stats.poisson.logpmf(y, np.exp(eta)), 1e-9)


def test_large_counts_keep_their_density_in_float32():
    y = np.random.default_rng(0).negative_binomial(5, 5e-6, 1000)
    with jax.enable_x64(False):
        ours = families.NegativeBinomial(0.2).log_density(y.astype(np.float32), 13.8, 1.0)
    assert_allclose(ours, stats.nbinom.logpmf(y, 5, 5 / (5 + np.exp(13.8))), atol=1e-4)


def test_latent_precisions_follow_the_gamma_law_and_survive_a_bad_weight():
    weights = np.append(np.repeat([0.1, 1.0], 5000), -1)
    drawn, _ = families.StudentT(3.0).augment(KEY, 0 * weights, 0 * weights + 1, 1.0, weights)
    for part, weight in ((drawn[:5000], 0.1), (drawn[5000:-1], 1.0)):
        assert stats.kstest(np.asarray(part), stats.gamma(2 * weight, scale=0.5).cdf).pvalue > 0.01


@very_slow
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
def test_a_wild_row_hides_no_mode_and_without_weight_changes_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = rng.poisson(np.exp(0.5 + 0.5 * X[:, 0]))
    X[0, 0], y[0] = -9999, 0
    posterior = bl.sample(KEY, X, y, family="poisson")
    by_chain = np.asarray(posterior.coef[..., 0]).mean(1)
    assert by_chain.max() > 0.3 and (by_chain.min() > 0.3 or not posterior.summary().mixed)
    X[0, 0] = 9999
    posterior = bl.sample(KEY, X, y, family="poisson", sample_weight=np.arange(200) > 0)
    assert 0.1 < posterior.r2().mean() < 0.6 and posterior.select().indices.tolist() == [0]


@pytest.fixture(scope="module")
def counts():
    X, y, options = problem("poisson", TALL)
    X, offset = X[:, :3], options["offset"]
    return X, y, offset, bl.sample(KEY, X, y, family="negative_binomial", offset=offset)


@very_slow
def test_counts_are_predicted_by_the_mixture_over_the_draws(counts):
    X, y, offset, posterior = counts
    assert posterior.summary().mixed and "dispersion" in posterior.summary().names
    eta = np.asarray(posterior.coef @ X.T + posterior.intercept[..., None], float).reshape(-1, 60)
    size, mean = (
        1 / np.asarray(posterior.latent["dispersion"], float).reshape(-1, 1),
        np.exp(eta + offset),
    )
    law, prediction = (
        stats.nbinom(size, size / (size + mean)),
        posterior.predict(X, 0.8, offset=offset),
    )
    assert_allclose(prediction.mean, mean.mean(0), 1e-4)
    assert_allclose(posterior.predict(prob=0.8), prediction)
    for end, q in ((prediction.lower, 0.1), (prediction.upper, 0.9)):
        assert np.all(law.cdf(end).mean(0) > q - 0.01) and np.all(
            law.cdf(end - 1).mean(0) < q + 0.01
        )
    plain = np.log(len(eta)) - special.logsumexp(-law.logpmf(y), 0)
    assert_allclose(posterior.loo().pointwise, plain, atol=0.05)
    assert_allclose(
        posterior.r2().mean(), np.mean(1 / (1 + law.var().mean(1) / mean.var(1, ddof=1))), 1e-4
    )
    with pytest.raises(ValueError, match="made with an offset"):
        posterior.predict(X)
    with pytest.raises(ValueError, match="no evidence with"):
        posterior.log_evidence()
    loo, folded = posterior.loo(), posterior.kfold(5)
    assert abs(loo.elpd - folded.elpd) < 4 < loo.se


@very_slow
@pytest.mark.parametrize("family", ["gaussian", "student_t", "poisson"])
def test_a_weight_is_a_repeated_row(family):
    X, y, options = problem("poisson", TALL)
    X, offset, times = X[:, :3], options["offset"], np.tile([0, 1, 3], 20)
    rows, options = (
        np.repeat(np.arange(60), times),
        {"family": family, "prior": priors.Laplace(weights=[1, 1, 0])},
    )
    weighted = bl.sample(KEY, X, y, offset=offset, sample_weight=times, **options)
    repeated = bl.sample(KEY, X[rows], y[rows], offset=offset[rows], **options)
    first, second = weighted.summary(), repeated.summary()
    error = np.hypot(*(s.sd / np.sqrt(s.ess_bulk) for s in (first, second)))
    assert first.mixed and np.all(np.abs(first.mean - second.mean) < 4 * error)
    assert_allclose(first.sd[:4], second.sd[:4], 0.1)
    assert_allclose(
        [weighted.loo().elpd, weighted.loo().se], [repeated.loo().elpd, repeated.loo().se], 0.05
    )
    assert_allclose(np.median(weighted.r2()), np.median(repeated.r2()), atol=0.02)


@very_slow
def test_outliers_neither_move_the_fit_nor_widen_its_intervals():
    X, y = regression(TALL)
    X, spoilt = X[:, :6], y + 300.0 * (np.arange(60) < 3)
    clean, robust = bl.sample(KEY, X, y).summary(), bl.sample(KEY, X, spoilt, family="student_t")
    assert np.all(np.abs(robust.summary().mean[:6] - clean.mean[:6]) < 2 * clean.sd[:6])
    assert np.median(robust.latent["df"]) < 2
    eta, df, sigma = (
        robust.coef @ X.T + robust.intercept[..., None],
        robust.latent["df"],
        robust.sigma,
    )
    reached = stats.t.cdf(robust.predict(prob=0.8).upper, df[..., None], eta, sigma[..., None])
    assert_allclose(reached.mean((0, 1)), 0.9, atol=0.005)


@very_slow
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
@pytest.mark.parametrize("family", ["poisson", "student_t", "cox"])
@pytest.mark.long_run
def test_a_few_effects_among_many_are_covered_and_selected(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 150))
    eta = X[:, :3] @ [0.9, -0.8, 0.7]
    y = {
        "poisson": rng.poisson(np.exp(1 + eta)),
        "student_t": eta + 0.5 * rng.standard_t(2, 120),
        "cox": np.column_stack([rng.exponential(np.exp(-eta)), rng.random(120) < 0.85]),
    }[family]
    posterior = bl.sample(KEY, X, y, family=family, num_samples=400, num_chains=2)
    summary = posterior.summary(0.99)
    assert np.all((summary.lower[:3] < [0.9, -0.8, 0.7]) & (summary.upper[:3] > [0.9, -0.8, 0.7]))
    assert np.flatnonzero(posterior.inclusion > 0.5).tolist() == [0, 1, 2]
    assert sorted(posterior.select().indices) == [0, 1, 2]


@very_slow
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_leaves_a_row_out_of_the_partial_likelihood(ties):
    X, y, options = problem(ties, TALL)
    X, weights = X[:, :3], options["sample_weight"]
    posterior = bl.sample(KEY, X, y, **options)
    tree = posterior.to_arviz()
    added = np.asarray(tree["log_likelihood"]["y"])[0, 5]
    with jax.enable_x64(True):
        eta = X @ posterior.unrounded("coef")[0, 5]
        losses = [
            plain_loss(y, eta, **options | {"sample_weight": weights * kept})
            for kept in 1 - np.eye(60)
        ]
        assert_allclose(added, np.array(losses) - float(plain_loss(y, eta, **options)), atol=1e-9)
    assert_allclose(tree["observed_data"]["time"], y[:, 0])
    assert abs(posterior.loo().elpd - posterior.kfold(5).elpd) < 4 and not posterior.intercept.any()

    new = X[:4], [0, 2, 9], options["family"].strata[:4], options["offset"][:4]
    curves, mode = posterior.survival(*new), bl.lasso(X, y, 1.0, **options).survival(*new)
    assert_allclose(curves.mean, mode, atol=0.05)
    assert np.all((curves.lower <= mode) & (mode <= curves.upper)) and np.all(
        curves.lower[:, 0] == 1
    )
    assert_allclose(posterior.select().reference_loss, -2 * posterior.loo().elpd / 59, 0.02)


@very_slow
def test_the_numpyro_kernel_and_model_take_a_family_and_an_offset(counts):
    X, y, offset, posterior = counts
    kernel = bl.Gibbs(family="negative_binomial")
    mcmc = MCMC(kernel, num_warmup=200, num_samples=2000, progress_bar=False)
    mcmc.run(KEY, X, y, offset=offset)
    drawn = mcmc.get_samples()
    assert_allclose(drawn["coef"].mean(0), posterior.coef.mean((0, 1)), atol=0.02)
    new = Predictive(kernel.model, drawn)(KEY, X, offset=offset)["y"]
    assert_allclose(new.mean(0), posterior.predict().mean, 0.2)


@very_slow
def test_a_mean_is_differentiable_in_the_offset_and_the_weights():
    y, prior = OUTCOMES["counts"], priors.Laplace(0.7)
    slope, level = np.meshgrid(np.linspace(-3, 4, 281), np.linspace(-4, 3, 141))

    def exact(t):
        rate = np.exp(slope[..., None] * X[:, 0] + level[..., None] + t * OFFSET)
        mass = np.exp(stats.poisson.logpmf(y, rate) @ (1 + t * WEIGHTS) - np.abs(slope) / 0.7)
        return np.sum(mass * slope) / mass.sum()

    def mean(t):
        options = {"offset": t * OFFSET, "sample_weight": 1 + t * WEIGHTS, "num_samples": 10_000}
        return bl.expectation(
            KEY, lambda coef: coef[0], X[:, :1], y, prior, family="poisson", **options
        )

    expected = exact(1.0), (exact(1.001) - exact(0.999)) / 0.002
    assert_allclose(jax.jit(jax.value_and_grad(mean))(1.0), expected, atol=0.02)


@very_slow
@pytest.mark.float32
def test_a_traced_batch_of_large_counts_is_as_narrow_as_theory_says():
    X = regression(TALL)[0][:, :3]
    y = np.random.default_rng(0).poisson(np.exp(9 + X @ [0.4, -0.2, 0]))
    draw = jax.jit(jax.vmap(lambda y: bl.sample(KEY, X, y, family="poisson", num_chains=2)))
    batch = draw(np.stack([y, -y]))
    assert batch.status.tolist() == [0, bl.Status.INVALID_INPUT]
    summary = jax.tree.map(lambda x: x[0], batch).summary()
    rival = sm.GLM(y, sm.add_constant(X, prepend=False), sm.families.Poisson()).fit()
    assert np.all(np.abs(summary.mean[:4] - rival.params) < 0.15 * rival.bse)
    assert_allclose(summary.sd[:4], rival.bse, 0.08)


def test_a_trajectory_that_diverges_is_refused_and_the_rest_are_in_balance():
    gain, work = jax.numpy.array([[0.3, -40, 1e30, np.inf, np.nan], [1, -42, 1e30, 1e30, 0]])
    there, back = corrected.acceptance(gain, work), corrected.acceptance(-gain, -work)
    assert_allclose(there, [np.exp(-0.7), 1, 0, 0, 0], 1e-6)
    assert_allclose(back, [1, np.exp(-2), 0, 0, 0], 1e-6)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.arange(8) % 3, {"family": "multinomial"}, "no posterior for"),
        (OUTCOMES["counts"] / 2, {"family": "negative_binomial"}, "whole number"),
        (OUTCOMES["times"] * [1, 0], {"family": "cox"}, "no events"),
        (OUTCOMES["counts"], {"family": "poisson", "strategy": "coordinate"}, 'use "gram"'),
        (OUTCOMES["counts"], {"family": "poisson", "sigma2": 1.0}, "no noise variance"),
        (
            OUTCOMES["times"],
            {"family": families.Cox(strata=X[:, 0]), "prior": priors.Laplace(weights=[0, 1])},
            "Column 0 is unshrunk but is constant",
        ),
        (OUTCOMES["real"], {"family": families.StudentT(0.0)}, "df must be positive"),
        (OUTCOMES["real"], {"sample_weight": np.full(8, 1 / 8)}, "sums to 1"),
        (OUTCOMES["real"], {"sample_weight": -WEIGHTS}, "zero or positive"),
        (pd.Series(OUTCOMES["real"], list("abcdefgh")), {"offset": pd.Series(OFFSET)}, "labels"),
    ],
)
def test_what_has_no_posterior_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        bl.sample(KEY, X, y, **options)


def test_outliers_have_no_mode():
    with pytest.raises(ValueError, match="not convex"):
        bl.lasso(X, OUTCOMES["real"], 1.0, family="student_t")
