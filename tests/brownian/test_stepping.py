import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import integrate, stats

from bayeslasso_jax.brownian import simulate_exit
from scripts.exit_convergence import exact_mean
from tests.brownian import reference
from tests.brownian.checks import KEY, assert_mean, assert_uniform, quick_jit

BASELINE = (-0.5, 2.0, 0.7, 1.0, 0.0)


def run(*process, dt=0.05, horizon=50.0, **options):
    result = simulate_exit(KEY, *process, dt=dt, horizon=horizon, shape=8000, **options)
    return jax.device_get(result)


def test_the_bridge_removes_the_bias_of_coarse_steps():
    mean = float(reference.overall_moment(BASELINE, 1))
    result = run(*BASELINE)
    assert result.paths is None
    assert_mean(result.time, mean)
    assert_mean(result.at_upper, float(reference.probability(BASELINE, True)))
    np.testing.assert_array_equal(result.position, np.where(result.at_upper, 2.0, -0.5))
    assert run(*BASELINE, bridge=False).time.mean() > 1.2 * mean


def test_censoring_at_a_horizon_between_steps():
    result = run(*BASELINE, dt=0.2, horizon=0.5)
    assert_mean(result.censored, float(sum(reference.tails(BASELINE, 0.5, s)[1] for s in (0, 1))))
    np.testing.assert_array_equal(np.isinf(result.time), result.censored)
    assert result.time[~result.censored].max() <= 0.5
    assert not result.at_upper[result.censored].any()
    assert np.all(abs(result.position[result.censored] - 0.75) < 1.25)


def test_start_on_a_barrier():
    result = run(-0.5, 2.0, 0.7, 1.0, 2.0)
    assert not result.time.any()
    assert result.at_upper.all()


@pytest.mark.slow
def test_moving_barrier_and_drift_that_depends_on_time():
    # The gap between the barrier and the path closes at rate 1, from 1.
    result = run(-np.inf, lambda t: 1 + t**2 / 10, lambda x, t: 1 + t / 5, dt=0.02)
    assert_uniform(stats.invgauss(1.0).cdf(result.time))
    np.testing.assert_allclose(result.position, 1 + result.time**2 / 10, rtol=1e-5)


@pytest.mark.slow
def test_coefficients_that_depend_on_the_state():
    # The log of geometric Brownian motion is Brownian, with drift 0.3 − 0.5²/2.
    result = run(0.6, 1.5, lambda x, t: 0.3 * x, lambda x, t: 0.5 * x, 1.0, dt=0.005)
    logged = (np.log(0.6), np.log(1.5), 0.175, 0.5, 0.0)
    assert_mean(result.time, float(reference.overall_moment(logged, 1)))
    assert_mean(result.at_upper, float(reference.probability(logged, True)))


def test_partial_arguments_are_traced_and_match_quadrature():
    traces = []

    def pull(rate, x, t):
        traces.append(isinstance(x, jax.core.Tracer))
        return -rate * x

    run(-1.0, 1.0, Partial(pull, 0.2), dt=0.1)
    compiled = sum(traces)
    # At this step a scheme of first order is 8% off, which is eight standard errors.
    result = run(-1.0, 1.0, Partial(pull, 1.0), dt=0.1)
    assert sum(traces) == compiled
    mean, _ = integrate.dblquad(lambda z, y: 2 * np.exp(y**2 - z**2), 0, 1, 0, lambda y: y)
    assert_mean(result.time, mean)


def test_kept_paths_stay_inside_until_their_exit():
    result = simulate_exit(KEY, -0.5, [1.0, 2.0], dt=0.1, horizon=1.0, shape=50, keep_paths=True)
    time, paths, position = map(np.asarray, (result.time, result.paths, result.position))
    assert paths.shape == (50, 2, 11)
    assert not paths[..., 0].any()
    inside = (paths > -0.5) & (paths < np.array([[1.0], [2.0]]))
    np.testing.assert_array_equal(inside, np.linspace(0, 1, 11) < time[..., None])
    np.testing.assert_array_equal(paths[..., -1], position)


def test_a_bad_member_is_nan_alone_under_a_trace():
    def times(volatility):
        return simulate_exit(KEY, -1, 1, 0, volatility, dt=0.1, horizon=50, shape=4).time

    result = np.asarray(quick_jit(jax.vmap(times))(jnp.array([1.0, -1.0])))
    assert np.isfinite(result[0]).all()
    assert np.isnan(result[1]).all()


def test_a_path_that_breaks_raises():
    with pytest.raises(ValueError, match="paths became NaN"):
        run(-1.0, 1.0, lambda x, t: jnp.sqrt(x), bridge=False)


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        ((1, -1), {}, "lower must be below upper"),
        ((-1, lambda t: t - 0.5), {}, "start must lie between"),
        ((-1, 1, 0, lambda x, t: x), {}, "volatility must be positive"),
        ((-1, 1), {"dt": 0}, "dt must be positive"),
        ((-1, 1), {"horizon": np.inf}, "horizon must be positive"),
        ((-1, 1), {"dt": 1e-12}, "at most"),
    ],
)
def test_bad_arguments_are_named(process, options, message):
    with pytest.raises(ValueError, match=message):
        run(*process, **options)


def assert_exits_like(result, process):
    assert_mean(result.time, float(reference.overall_moment(process, 1)))
    assert_mean(result.at_upper, float(reference.probability(process, True)))


@pytest.mark.slow
def test_fine_steps_far_from_the_origin():
    with jax.enable_x64(False):
        result = simulate_exit(KEY, 4999.5, 5002, 0.7, 1, 5000, dt=1e-4, horizon=50, shape=300)
    assert_exits_like(result, BASELINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "wrap"),
    [(5000.1, lambda f: f), (1e7, lambda f: f), (np.float64(1.7e9), lambda f: f), (1e7, jax.jit)],
)
def test_the_same_paths_are_drawn_at_any_distance_from_the_origin(start, wrap):
    def times(start):
        process = start - 0.5, start + 2, 0.7, 1.0, start
        return wrap(lambda key: simulate_exit(key, *process, dt=0.01, horizon=50, shape=50))(KEY)[0]

    with jax.enable_x64(False):
        np.testing.assert_allclose(times(start), times(0.0), rtol=1e-5)


def test_small_moves_are_not_rounded_away():
    with jax.enable_x64(False):
        result = simulate_exit(KEY, -1, 2.1, 0.7, 1e-9, dt=1e-5, horizon=5)
    assert float(result.time) == pytest.approx(3, abs=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "process",
    [
        (lambda t: 1.7e9 - 0.5 + 0 * t, lambda t: 1.7e9 + 2 + 0 * t, 0.7, 1.0, 1.7e9),
        (1e7 - 0.5, 1e7 + 2, lambda x, t: jnp.where(x == 1e7 + 1, 50, 0.7), 1.0, 1e7),
    ],
    ids=["barriers", "drift"],
)
def test_functions_far_from_the_origin_get_float64_or_give_nan(process):
    with jax.enable_x64(False):
        result = run(*process)
        traced = jax.jit(lambda: simulate_exit(KEY, *process, dt=0.05, horizon=50, shape=4).time)()
    assert result.time.dtype == np.float32
    assert_exits_like(result, BASELINE)
    assert np.isnan(traced).all()


@pytest.mark.very_slow
def test_paths_that_travel_far_from_the_origin_get_float64():
    # They reach 1e7 at time 1, and only then have the barriers of the baseline around them.
    def barrier(distance, t):
        return 1e7 * jnp.minimum(t, 1) + distance

    def drift(x, t):
        return jnp.where(t < 1, 1e7, 0.7)

    def volatility(x, t):
        return jnp.where(t < 1, 1e-9, 1)

    with jax.enable_x64(False):
        result = run(-np.inf, Partial(barrier, 2.0), drift, volatility, dt=1 / 16, horizon=80.0)
    assert_uniform(stats.invgauss(1 / 1.4, scale=4).cdf(result.time - 1))


def test_traced_positions_give_nan_only_where_rounding_has_moved_them():
    def times(start):
        return simulate_exit(KEY, start - 0.5, start + 2, 0.7, 1, start, dt=0.01, horizon=50).time

    with jax.enable_x64(False):
        found = np.asarray(jax.vmap(times)(np.array([0, 5000, 1e7, 1.7e9])))
    np.testing.assert_allclose(found, [found[0], found[0], np.nan, np.nan])
    assert found[0] > 0


@pytest.mark.parametrize("keep_paths", [False, True])
@pytest.mark.parametrize(
    "process", [(-0.1, 0.1, 0, 1, 0), (-1e-4, 3e-4, 0, 1, 0), (-0.005, 2, 100, 1, 0)], ids=str
)
def test_a_step_that_could_touch_both_barriers_is_split(process, keep_paths):
    options = {"dt": 0.1, "horizon": 1.0, "shape": 8000, "keep_paths": keep_paths}
    assert_exits_like(quick_jit(lambda: simulate_exit(KEY, *process, **options))(), process)


def test_steps_are_split_for_barriers_that_narrow_later():
    def half_width(t):
        return jnp.where(t < 1, 10, 0.1)

    volatility = Partial(lambda x, t: jnp.where(t < 1, 1e-6, 1))
    result = run(lambda t: -half_width(t), half_width, 0.0, volatility, dt=0.125)
    assert_mean(result.time, 1.01)


def test_barriers_that_cross_within_a_step():
    # With next to no noise, the path stays at 0.5 until the upper barrier comes down to it.
    result = run(lambda t: t - 1, lambda t: 1 - t, 0.0, 1e-4, 0.5, dt=4.0)
    assert result.at_upper.all()
    np.testing.assert_allclose(result.time, 0.5, atol=1e-3)


def test_too_many_sub_steps_are_refused():
    with pytest.raises(ValueError, match="smaller dt"):
        simulate_exit(KEY, -1, 1, lambda x, t: -1e6 * jnp.sign(x), start=0.25, dt=1.0, horizon=1.0)


@pytest.mark.very_slow
def test_the_bias_is_of_second_order():
    # Euler's steps, with the same bridge, are several per cent off here.
    process = -1.0, 1.0, lambda x, t: 1 - 2 * x, lambda x, t: 0.8 + 0.3 * jnp.sin(2 * x)
    result = simulate_exit(KEY, *process, dt=0.06, horizon=50.0, shape=60_000)
    assert_mean(result.time, exact_mean(*process))


@pytest.mark.very_slow
def test_functions_need_not_be_defined_beyond_the_barriers():
    # Without drift the path is a martingale, so it leaves by the top with chance 0.3.
    result = run(0.0, 1.0, 0.0, lambda x, t: jnp.sqrt(x), 0.3, dt=0.005)
    assert_mean(result.at_upper, 0.3)
