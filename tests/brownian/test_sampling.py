import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayeslasso_jax.brownian import BrownianExit, polya_gamma
from bayeslasso_jax.brownian.inversion import invert, make_side
from bayeslasso_jax.brownian.passage import passage_time
from tests.brownian import reference
from tests.brownian.checks import KEY, assert_mean, assert_uniform, quick_jit
from tests.brownian.reference import CASES
from tests.precision import tol

COUNT = 20_000


@jax.jit
def draw(law):
    """Draws, and the level of each in its own side's CDF."""
    time, at_upper = law.sample(KEY, COUNT)
    chance = jnp.where(at_upper, law.prob_upper, law.prob_lower)
    return time, at_upper, law.cdf(time, at_upper) / chance


@pytest.mark.slow
@pytest.mark.parametrize("p", [*CASES.tolist(), [-1, 1, 1000, 1, 0], [-1, 1, 0, 2, 0]], ids=str)
def test_sides_and_times_follow_the_law(p):
    time, at_upper, levels = map(np.asarray, draw(BrownianExit(*p)))
    assert np.all((time > 0) & np.isfinite(time))
    chance = float(reference.probability(p, True))
    assert stats.binomtest(int(at_upper.sum()), COUNT, chance).pvalue > 1e-3
    for side in np.unique(at_upper):
        assert_uniform(levels[at_upper == side])


@pytest.mark.parametrize("drift", [0.0, 0.7, -1.5])
def test_stopped_martingales(drift):
    time, at_upper, _ = map(np.asarray, draw(BrownianExit(-0.5, 2.0, drift)))
    position = np.where(at_upper, 2.0, -0.5)
    assert_mean(position - drift * time, 0)
    assert_mean((position - drift * time) ** 2 - time, 0)
    if drift:
        assert_mean(np.exp(-2 * drift * position), 1)
    else:
        assert_mean(at_upper, 0.5 / 2.5)
        assert_mean(time, 0.5 * 2.0)


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_inversion_reaches_rounding_error(centred):
    """Far sharper than a test on draws: the true CDF at each result is the level asked for."""
    eps = float(jnp.finfo(jnp.zeros(1).dtype).eps)
    starts = [0.5] if centred else [2**-20, 2**-8, 0.25, 0.75, 1 - 2**-8, 1 - 2**-20]
    levels = [eps / 2, 2**-10, 0.125, 0.5, 0.875, 1 - 2**-10, 1 - eps / 2]
    grid = np.reshape(np.meshgrid(starts, [0, 2, 10, 40, 2000], levels), (3, -1))

    @jax.jit
    def solve(to_exit, speed, level):
        return invert(make_side(to_exit, 1 - to_exit, speed), level, 1 - level, centred)

    errors = []
    for root, to_exit, speed, level in zip(solve(*grid).tolist(), *grid, strict=True):
        p = (to_exit - 1, to_exit, speed, 1, 0)
        below, _ = reference.tails(p, reference.mp.mpf(root) ** 2, True)
        errors.append(float(abs(below - level * reference.probability(p, True))))
    print(f"\ninversion, centred={centred}: worst error in probability {np.max(errors):.1e}")
    assert np.max(errors) < 200 * eps


def test_one_barrier():
    time, at_upper, _ = draw(BrownianExit(-np.inf, 2.0, 0.5))
    assert at_upper.all()
    assert_uniform(stats.invgauss(1.0, scale=4).cdf(time))
    assert_uniform(stats.levy(scale=4).cdf(draw(BrownianExit(-2.0, np.inf))[0]))


def test_paths_that_never_arrive_have_infinite_time():
    time, at_upper, _ = map(np.asarray, draw(BrownianExit(-np.inf, 2.0, -0.25)))
    np.testing.assert_array_equal(np.isfinite(time), at_upper)
    assert_mean(at_upper, np.exp(-1))
    assert_uniform(stats.invgauss(2.0, scale=4).cdf(time[at_upper]))


@pytest.mark.parametrize("p", [(-1, 1, -3, 1, 1), (-1, 1, 3, 1, -1), (0, np.inf, 1, 1, 0)])
def test_start_on_a_barrier_leaves_at_once(p):
    time, at_upper, _ = draw(BrownianExit(*p))
    assert not np.any(time)
    assert np.all(np.asarray(at_upper) == (p[4] == p[1]))


@pytest.mark.parametrize("mean", [1e-3, 1.0, 1e4, 1e8, 1e15])
def test_passage_time_at_huge_means(mean):
    normal_key, uniform_key = jax.random.split(KEY)
    normal = jax.random.normal(normal_key, (COUNT,)).at[0].set(0)
    time = jax.jit(passage_time)(normal, jax.random.uniform(uniform_key, (COUNT,)), 1.0, 1 / mean)
    time = np.asarray(time, float)
    assert np.all((time > 0) & np.isfinite(time))
    assert_uniform(stats.invgauss(mean).cdf(time))


@quick_jit
def pathwise_gradients(p):
    """Batch means of the gradients of E exp(−T) and E[exp(−T); upper]."""

    def estimate(p, key):
        law = BrownianExit(*p)
        time, _ = law.sample(key, 500)
        return jnp.mean(jnp.exp(-time)), jnp.mean(jnp.exp(-time) * law.prob_upper_given(time))

    return jax.lax.map(lambda key: jax.jacrev(estimate)(p, key), jax.random.split(KEY, 50))


@pytest.mark.slow
@pytest.mark.parametrize(
    "p",
    [
        (-0.5, 2, 0.7, 1.2, 0.1),
        (-0.5, 2, 0, 1, 0),
        (-1, 1, 0.3, 1, 0),
        (-np.inf, 1, 0.5, 1, 0),
        (-np.inf, 1, -0.5, 1, 0),
    ],
)
def test_gradients_of_time_and_side_are_unbiased(p):
    def transforms(p):
        lower, upper, drift, volatility, start = p
        up, down, mp = (upper - start) / volatility, (start - lower) / volatility, reference.mp
        drift /= volatility
        rate = mp.sqrt(drift**2 + 2)
        top = mp.exp(drift * up) * mp.sinh(rate * down) / mp.sinh(rate * (up + down))
        bottom = mp.exp(-drift * down) * mp.sinh(rate * up) / mp.sinh(rate * (up + down))
        return [top + bottom, top]

    _, expected = reference.with_gradient(transforms, np.maximum(p, -1e3))
    finite = np.isfinite(p)
    for estimates, exact in zip(pathwise_gradients(jnp.array(p, float)), expected, strict=True):
        assert_mean(np.asarray(estimates)[:, finite], exact[finite])
        assert not np.any(np.asarray(estimates)[:, ~finite])


@pytest.mark.slow
def test_a_bad_member_is_nan_alone_under_vmap():
    @quick_jit
    @jax.vmap
    def results(volatility):
        law = BrownianExit(-1.0, jnp.array([1.0, 2.0]), 0.3, volatility)
        return law.sample(KEY, 3).time, law.prob_upper

    good, mixed = results(jnp.array([1.0, 2.0, 3.0])), results(jnp.array([1.0, -2.0, jnp.nan]))
    assert good[0].shape == (3, 3, 2)
    for clean, dirty in zip(good, mixed, strict=True):
        np.testing.assert_allclose(dirty[0], clean[0], tol(1e-12, 1e-5))
        assert np.isnan(dirty[1:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("z", [0.0, 1e-8, 1.0, -3.0, 15.0, 200.0, -2000.0, 1e6])
def test_polya_gamma_moments(z):
    draws = np.asarray(polya_gamma(KEY, np.full(COUNT, z)), float)
    mean = np.tanh(z / 2) / (2 * z) if z else 0.25
    assert_mean(draws, mean)
    # The Laplace transform is cosh(z/2)/cosh(√(z²/4 + s/2)).
    for s in (0.3 / mean, 3 / mean):
        exact = reference.mp.cosh(z / 2) / reference.mp.cosh(reference.mp.sqrt(z**2 / 4 + s / 2))
        assert_mean(np.exp(-s * draws), float(exact))
    if abs(z) >= 200:
        assert_uniform(stats.invgauss(2 / abs(z), scale=0.25).cdf(draws))


def test_chunks_keep_each_draw_with_its_own_parameter():
    # Under so strong a drift a draw is within 1% of 1/(2z), and at 1e25 within rounding error.
    z = np.geomspace(1e6, 1e25, COUNT)
    np.testing.assert_allclose(polya_gamma(KEY, z), 0.5 / z, rtol=0.01)


def test_polya_gamma_keeps_shape_and_dtype_and_isolates_nan():
    z = np.array([[0.5, np.nan], [np.inf, 1e30]], np.float32)
    draws = polya_gamma(KEY, z)
    assert draws.dtype == np.float32
    np.testing.assert_array_equal(np.isnan(draws), ~np.isfinite(z))
    assert draws[1, 1] == pytest.approx(0.5e-30, rel=1e-5, abs=0)
