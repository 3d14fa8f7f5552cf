"""The classes of docs/extending.md, and a few more, beside SciPy and finite differences."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.scipy.special import xlogy
from numpyro.infer.util import log_density
from scipy import optimize, stats
from scipy.special import log_ndtr, logsumexp, ndtr
from sklearn.linear_model import PoissonRegressor

import bayeslasso_jax as bl
from bayeslasso_jax.numerics.pytrees import static
from bayeslasso_jax.posterior.density.joint import joint
from bayeslasso_jax.posterior.density.noise import NoisePrior
from bayeslasso_jax.posterior.gibbs.randoms import Needs
from bayeslasso_jax.posterior.gibbs.update import Update
from tests.problems import TALL, WIDE, lam_max, regression

pytestmark = pytest.mark.float64
very_slow = pytest.mark.very_slow
KEY = jax.random.key(0)

_page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
_names = {"__name__": __name__}
for _block in re.findall(r"^```python\n((?:import|class) .*?)^```", _page, re.M | re.S):
    exec(_block, _names)
Probit, BoxedL1, OneHot = (_names[name] for name in ("Probit", "BoxedL1", "OneHot"))


class Poisson(bl.families.Family):
    def loss(self, y, eta):
        return jnp.exp(eta) - y * eta - y + xlogy(y, y)

    def mean(self, eta):
        return jnp.exp(eta)

    def distribution(self, eta, sigma):
        return dist.Poisson(jnp.exp(eta))


class Pairs(bl.penalties.Penalty):
    """The group lasso on neighbouring pairs of columns."""

    def dual_norm(self, gradient):
        return jnp.sqrt((gradient**2).reshape(-1, 2).sum(1)).repeat(2)

    def value(self, coef, thresholds):
        return thresholds @ self.dual_norm(coef) / 2

    def prox(self, point, thresholds, steps):
        return point * jnp.maximum(1 - steps * thresholds / self.dual_norm(point), 0)

    def allowed_steps(self, steps):
        return steps.reshape(-1, 2).min(1).repeat(2)


def by_scipy(X, loss, lam, lower=-np.inf, upper=np.inf):
    """The least objective and its coefficients, with each split into two non-negative parts."""
    p = X.shape[1]

    def objective(z):
        value, slope = loss(X @ (z[:p] - z[p:-1]) + z[-1])
        return value + lam * z[:-1].sum(), np.r_[lam + slope @ X, lam - slope @ X, slope.sum()]

    bounds = [(0, upper)] * p + [(0, -lower)] * p + [(None, None)]
    options = {"ftol": 0, "gtol": 1e-11, "maxiter": 10**5, "maxfun": 10**6}
    found = optimize.minimize(
        objective, np.zeros(2 * p + 1), jac=True, bounds=bounds, options=options
    )
    return found.fun, found.x[:p] - found.x[p:-1]


def probit_loss(y):
    side = 2 * y - 1
    return lambda eta: (
        -log_ndtr(side * eta).sum(),
        -side * np.exp(stats.norm.logpdf(eta) - log_ndtr(side * eta)),
    )


def squares(y):
    return lambda eta: (0.5 * np.sum((y - eta) ** 2), eta - y)


def assert_path_is_scipys(X, loss, path, *box):
    assert path.converged.all() and not path.coef[0].any() and path.coef[1].any()
    for k in (0, 4, 9):
        least, coef = by_scipy(X, loss, float(path.lams[k]), *box)
        reached = (
            loss(np.asarray(path.at(k).predict(X)))[0] + path.lams[k] * abs(path.coef[k]).sum()
        )
        assert reached <= least * (1 + 1e-13)
        np.testing.assert_allclose(path.coef[k], coef, atol=1e-4)


def central(f, x, step=1e-5):
    return float(f(x + step) - f(x - step)) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [TALL, pytest.param(WIDE, marks=very_slow)])
def test_a_likelihood_gets_a_certified_path(shape):
    X, y = regression(shape, family="binomial")
    path = bl.lasso_path(X, y, num_lams=10, min_ratio=0.03, family=Probit())
    assert_path_is_scipys(X, probit_loss(y), path)


@pytest.mark.parametrize(
    "shape, box",
    [
        (TALL, (-0.4, 0.6)),
        (TALL, (0.0, 0.6)),
        (TALL, (-np.inf, 0.3)),
        pytest.param(WIDE, (-0.4, 0.3), marks=very_slow),
    ],
)
def test_a_penalty_gets_a_certified_path(shape, box):
    X, y = regression(shape)
    path = bl.lasso_path(X, y, num_lams=10, min_ratio=0.03, penalty=BoxedL1(*box))
    assert_path_is_scipys(X, squares(y), path, *box)
    assert path.coef.min() >= box[0] and box[1] - 1e-15 < path.coef.max() <= box[1]


@very_slow
def test_the_two_together_are_cross_validated_and_differentiated():
    X, y = regression(TALL, family="binomial")
    folds, lams = np.arange(60) % 3, np.array([4.0, 1.0])
    cv = bl.cross_validate(X, y, lams, folds, family=Probit(), penalty=BoxedL1(-0.2, 0.3))
    for k in range(3):
        out = folds == k
        fit = bl.lasso(X[~out], y[~out], 2 / 3, family=Probit(), penalty=BoxedL1(-0.2, 0.3))
        expected = 2 * probit_loss(y[out])(np.asarray(fit.predict(X[out])))[0] / 20
        assert cv.fold_loss[k, 1] == pytest.approx(expected, 1e-9)

    def loss(t):
        return bl.cv_loss(X, y, 2 * t, folds, family=Probit(), penalty=BoxedL1(-0.2, 0.3 * t))

    slope = jax.jit(jax.grad(loss))
    assert slope(1.0) == pytest.approx(central(loss, 1.0), 1e-6)
    assert jax.grad(slope)(1.0) == pytest.approx(central(slope, 1.0), 1e-5)


@very_slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_a_penalty_on_groups(shape):
    X, y = regression(shape)
    lam = 0.2 * bl.lam_max(X, y, penalty=Pairs())
    fit = bl.lasso(X, y, lam, penalty=Pairs())
    coef, gradient = (np.reshape(v, (-1, 2)) for v in (fit.coef, (y - fit.predict(X)) @ X))
    size = np.linalg.norm(coef, axis=1)
    on = size > 0
    np.testing.assert_allclose(gradient[on], lam * coef[on] / size[on, None], atol=1e-9)
    assert 0 < on.sum() < len(on) and np.all(np.linalg.norm(gradient[~on], axis=1) < lam)

    # A constant column keeps its group's weight.
    weights, constant = np.r_[0.3, 0.3, np.ones(shape[1] - 2)], X.copy()
    constant[:, 1] = 1
    fit = bl.lasso(constant, y, lam, penalty=Pairs(), penalty_weights=weights)
    assert float((y - fit.predict(constant)) @ X[:, 0]) == pytest.approx(0.3 * float(lam))

    def total(t):
        return bl.lasso(X.at[0].mul(t), y * t, lam * t**2, penalty=Pairs()).coef.sum()

    X = jnp.asarray(X)
    assert jax.grad(total)(1.0) == pytest.approx(central(total, 1.0), 1e-6)


@very_slow
def test_a_wrong_prox_is_not_certified():
    class Wrong(BoxedL1):
        def prox(self, point, thresholds, steps):
            return super().prox(point, 0.99 * thresholds, steps)

    with pytest.raises(bl.NumericalError, match="certified"):
        bl.lasso(*regression(TALL), 10.0, penalty=Wrong(-5.0, 5.0))


@very_slow
def test_counts_need_only_the_three_methods():
    X, _ = regression(TALL)
    y = np.random.default_rng(0).poisson(np.exp(3 + 0.3 * X[:, 0]))
    fit = bl.ridge(X, y, 6.0, family=Poisson())
    rival = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(fit.coef, rival.coef_, atol=1e-9)
    for size in (5, 8, 12):
        large = np.random.default_rng(size).poisson(np.exp(size + 0.3 * X[:, 0]))
        path = bl.lasso_path(X, large, num_lams=30, family=Poisson())
        gradient = (large - np.exp(path.predict(X))) @ X
        np.testing.assert_allclose(abs(gradient).max(1), path.lams, rtol=1e-7)
    with pytest.raises(ValueError, match="nothing to fit"):
        bl.lasso(X, 0 * y, 1.0, family=Poisson())

    posterior = bl.sample(KEY, X[:, :2], y, family=Poisson())
    mean = np.exp(np.asarray(posterior.coef @ X[:, :2].T + posterior.intercept[..., None]))
    log_likelihood = stats.poisson.logpmf(y, mean.reshape(-1, 60))
    plain = np.log(4000) - logsumexp(-log_likelihood, 0)
    np.testing.assert_allclose(posterior.loo().pointwise, plain, atol=0.05)
    prediction = posterior.predict(prob=0.8)
    covered = stats.poisson.cdf([prediction.lower - 1, prediction.upper], prediction.mean)
    assert np.all(covered[0] < 0.13) and np.all(covered[1] > 0.87) and np.all(covered[1] < 0.97)
    assert 0 in posterior.select().indices


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, pytest.param("nuts", marks=very_slow)])
def test_a_likelihood_gets_a_posterior_and_loo(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y = 1.0 * (0.8 * x + 0.3 + rng.normal(size=30) > 0)
    slope, intercept = np.meshgrid(np.linspace(-2, 4, 301), np.linspace(-2, 3, 201))
    rows = log_ndtr((2 * y - 1) * (slope[..., None] * x + intercept[..., None])).reshape(-1, 30)
    density = rows.sum(1) - np.abs(slope.ravel()) / 0.7
    weights = np.exp(density - logsumexp(density))
    left_out = logsumexp(density) - logsumexp(density[:, None] - rows, 0)

    prior = bl.priors.Laplace(0.7)
    posterior = bl.sample(KEY, x[:, None], y, prior, None, method, Probit(), num_samples=4000)
    summary = posterior.summary()
    exact = [weights @ slope.ravel(), weights @ intercept.ravel()]
    assert np.all(np.abs(summary.mean - exact) < 4 * summary.sd / np.sqrt(summary.ess_bulk))
    np.testing.assert_allclose(posterior.loo().pointwise, left_out, atol=0.04)
    chance = weights @ ndtr(slope + intercept).ravel()
    assert posterior.predict([[1.0]]).mean[0] == pytest.approx(chance, abs=0.006)


@very_slow
def test_separated_classes_have_no_optimum_under_any_link():
    X, _ = regression(TALL)
    with pytest.raises(bl.NumericalError, match="No finite optimum"):
        bl.lasso(X, 1.0 * (X[:, 0] > X[:, 0].mean()), 0.0, family=Probit())


@very_slow
def test_a_family_with_noise_and_latent_precisions_is_sampled_alike_by_both_methods():
    class Student(bl.families.Family):
        df: float
        has_noise = is_location = True

        def loss(self, y, eta):
            raise NotImplementedError

        def is_degenerate(self, y, weights):
            return np.False_

        def mean(self, eta):
            return eta

        def distribution(self, eta, sigma):
            return dist.StudentT(self.df, eta, sigma)

        def augment(self, key, y, eta, sigma):
            rate = (self.df + ((y - eta) / sigma) ** 2) / 2
            return jax.random.gamma(key, (self.df + 1) / 2, y.shape) / rate, y

    X, y = regression(TALL)
    y[:3] += 20
    gibbs, nuts = (
        bl.sample(KEY, X[:, :4], y, family=Student(3.0), method=method).summary()
        for method in ("gibbs", "nuts")
    )
    error = np.hypot(*(s.sd / np.sqrt(s.ess_bulk) for s in (gibbs, nuts)))
    assert gibbs.mixed and np.all(np.abs(gibbs.mean - nuts.mean) < 4 * error)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", pytest.param("binomial", marks=very_slow)])
def test_a_design_gives_the_answers_of_its_array(family):
    rng = np.random.default_rng(0)
    codes, levels = rng.integers(0, 40, 120), np.arange(200)
    y = rng.normal(size=40)[codes] + rng.normal(size=120)
    y = y if family == "gaussian" else 1.0 * (y > 0)
    options = {"family": family, "standardize": True, "folds": 3, "num_lams": 8, "l2": 0.5}
    implicit = bl.cross_validate(OneHot(codes, levels), y, **options)
    explicit = bl.cross_validate(np.eye(200)[codes], y, **options)
    np.testing.assert_allclose(implicit.path.coef, explicit.path.coef, atol=1e-9)
    np.testing.assert_allclose(implicit.loss, explicit.loss, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape, family",
    [(TALL, "gaussian"), (WIDE, "gaussian")]
    + [pytest.param(shape, "binomial", marks=very_slow) for shape in (TALL, WIDE)],
)
def test_the_two_solvers_agree(shape, family):
    for seed in range(6):
        X, y = regression(shape, seed, family, correlation=[0.6, 0.999][seed % 2])
        weights = np.r_[0, np.inf, np.ones(shape[1] - 2)]
        options = {"family": family, "num_lams": 12, "min_ratio": 1e-3, "positive": seed == 2}
        options |= {"penalty_weights": weights, "l2": 0.3 * (seed == 3), "standardize": seed > 3}
        first, second = (
            bl.lasso_path(X, y, solver=solver, **options) for solver in ("sequential", "lockstep")
        )
        np.testing.assert_allclose(second.coef, first.coef, atol=1e-7 * abs(first.coef).max())
        np.testing.assert_array_equal(second.coef == 0, first.coef == 0)


@very_slow
@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_the_two_solvers_have_the_same_derivatives(shape):
    X, y = regression(shape, family="binomial")
    lam = 0.2 * lam_max(X, y)

    def loss(X, lam, l2, solver):
        return bl.alo_loss(X, y, lam, l2=l2, family="binomial", solver=solver)

    first, second = (
        jax.jit(jax.value_and_grad(loss, (0, 1, 2)), static_argnums=3)(X, lam, 0.1, solver)
        for solver in ("sequential", "lockstep")
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-7, 1e-10), first, second)


@very_slow
def test_a_penalty_has_a_true_gap_in_float32():
    solve = jax.jit(lambda X, y, lams: bl.lasso_path(X, y, lams, penalty=BoxedL1(-0.5, 0.5)))
    accepted = []
    for seed in range(20):
        X, y = regression(TALL, seed, correlation=[0.6, 0.99][seed % 2])
        exact = jax.device_get(bl.lasso_path(X, y, num_lams=8, penalty=BoxedL1(-0.5, 0.5)))
        with jax.enable_x64(False):
            found = jax.device_get(solve(X, y, exact.lams))
        reached, least = (
            0.5 * ((y - fit.coef @ X.T - fit.intercept[:, None]) ** 2).sum(1)
            + exact.lams * abs(fit.coef).sum(1, dtype=float)
            for fit in (found, exact)
        )
        assert np.all((reached - least <= found.gap)[found.converged])
        accepted.extend(found.converged)
    assert np.mean(accepted) > 0.9


def test_mistaken_options_are_named():
    X, y = regression(TALL)
    for options, message in [
        ({"penalty": "l1"}, "instance of penalties.Penalty"),
        ({"family": Probit}, "instance of Family"),
        ({"solver": "fast"}, "solver must be one of"),
        ({"penalty": Pairs(), "solver": "sequential"}, "cannot solve Pairs"),
        ({"penalty": Pairs(), "positive": True}, "positive is for the default"),
        ({"penalty": BoxedL1(1.0, 2.0)}, "must allow coefficients of 0"),
        ({"family": Probit()}, "y must be 0 or 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            bl.lasso(X, y, 1.0, **options)


@pytest.mark.slow
def test_a_prior_can_add_an_update_and_report_its_draws():
    class Largest(Update):
        name: str = static()

        def needs(self, target):
            return Needs()

        def start(self, target):
            return jnp.zeros(())

        def step(self, sweep, own, randoms):
            return sweep, jnp.max(sweep.theta)

        def report(self, own):
            return {self.name: own}

    class Watched(bl.priors.Laplace):
        def gibbs_updates(self, standard):
            return [*standard, Largest("largest")]

    posterior = bl.sample(KEY, *regression(TALL), Watched(1.0), 1.0, num_samples=20).resume(5)
    np.testing.assert_allclose(posterior.latent["largest"], posterior.coef.max(2), 1e-12)


def test_the_log_joint_is_normalised_with_offsets_and_weights():
    (X, y), rng = regression(TALL), np.random.default_rng(0)
    coef, offset, weights = rng.normal(size=12), rng.normal(size=60), rng.uniform(size=60)
    prior = bl.priors.Laplace(dist.HalfNormal(2.0), True, np.full(12, 2.0))
    model = prior, NoisePrior(shape=3.0, rate=2.0), bl.families.Gaussian(), X.__matmul__, y
    sites = {"coef": coef, "sigma2": 4.0, "scale": 0.5}
    found, _ = log_density(joint, model, {"offset": offset, "weights": weights}, sites)
    expected = (
        weights @ stats.norm.logpdf(y, X @ coef + offset, 2)
        + stats.laplace.logpdf(coef, scale=0.5).sum()
        + stats.halfnorm.logpdf(0.5, scale=2)
        + stats.invgamma.logpdf(4, 3, scale=2)
    )
    assert found == pytest.approx(expected, 1e-12)


@very_slow
def test_a_penaltys_series_is_matched_to_the_columns():
    X, y = regression(TALL)
    X, upper = pd.DataFrame(X).add_prefix("x"), np.linspace(0.1, 1.2, 12)
    by_name = bl.lasso(X, y, 1.0, penalty=BoxedL1(-1, pd.Series(upper, X.columns)[::-1]))
    by_place = bl.lasso(X, y, 1.0, penalty=BoxedL1(-1, list(upper)))
    np.testing.assert_array_equal(by_name.coef, by_place.coef)
    assert float(by_name.coef[0]) == pytest.approx(0.1)


def test_a_built_in_family_cannot_be_given_another_loss():
    with pytest.raises(TypeError, match="hold only for Binomial"):
        type("Other", (bl.families.Binomial,), {"loss": Probit.loss})


@very_slow
def test_a_subclass_of_l1_is_solved_in_the_callers_units():
    class Boxed(bl.penalties.L1):
        lower, upper = -0.4, 0.6
        prox, conjugate = BoxedL1.prox, BoxedL1.conjugate

    X, y = regression(TALL)
    path = bl.lasso_path(X, y, num_lams=10, min_ratio=0.03, penalty=Boxed())
    assert_path_is_scipys(X, squares(y), path, -0.4, 0.6)
