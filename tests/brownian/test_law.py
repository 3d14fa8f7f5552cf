"""Closed forms and their gradients against mpmath. Run with -s to see the worst errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayeslasso_jax.brownian import BrownianExit, moments
from bayeslasso_jax.brownian.interval import Parameters
from bayeslasso_jax.brownian.law import joint_tails, log_tails
from tests.brownian import reference
from tests.brownian.checks import quick_jit
from tests.brownian.reference import CASES, mp
from tests.precision import tol

SIDES = (True, False)


def compare(label, ours, exact, points, floor):
    """Values relative to themselves, and each derivative to itself plus value/its argument's size.

    ``floor`` is added to the size of a value: 1 for logs, whose absolute error is what counts.
    """
    points = np.asarray(jnp.asarray(points))
    differentiate = jax.jacrev(lambda p: (ours(p),) * 2, has_aux=True)
    jacobians, values = jax.device_get(quick_jit(jax.vmap(differentiate))(points))
    expected, slopes = map(
        np.array, zip(*(reference.with_gradient(exact, p) for p in points), strict=True)
    )
    lower, upper, drift, volatility, start, *time = points.astype(float).T
    width, nearest = upper - lower, np.minimum(upper - start, start - lower)
    sizes = [nearest, nearest, abs(drift) + volatility**2 / width, volatility, nearest, *time]
    size = abs(expected) + floor
    value_error = abs(values - expected) / size
    slope_size = abs(slopes) + size[..., None] / np.transpose(sizes)[:, None, :]
    slope_error = abs(jacobians - slopes) / slope_size
    print(f"\n{label}: values {value_error.max():.1e}, gradients {slope_error.max():.1e}")
    np.testing.assert_array_less(value_error, tol(1e-9, 3e-4))
    np.testing.assert_array_less(slope_error, tol(1e-9, 3e-3))


def test_probabilities_and_moments_match_mpmath():
    def ours(p):
        p = Parameters(*p)
        by_side = moments.given_side(p, jnp.array(SIDES))
        return jnp.hstack([*moments.probabilities(p), *moments.overall(p), *by_side])

    def exact(p):
        chances = [reference.probability(p, side) for side in SIDES]
        first, second = ([reference.moment(p, k, side) for side in SIDES] for k in (1, 2))
        mean, square = mp.fdot(chances, first), mp.fdot(chances, second)
        variances = [b - a**2 for a, b in zip(first, second, strict=True)]
        return [*chances, mean, square - mean**2, *first, *variances]

    compare("probabilities and moments", ours, exact, CASES, floor=tol(1e-300, 1e-30))


def with_times(multiples):
    """Each case at multiples of its mean time by side."""
    return [
        (*p, multiple * float(reference.moment(p, 1, side)))
        for p in CASES
        for side, some in zip(SIDES, multiples, strict=True)
        for multiple in some
    ]


def test_log_density_matches_mpmath_on_both_series_and_sides():
    compare(
        "log-density",
        lambda p: BrownianExit(*p[:5]).log_prob(p[5], jnp.array(SIDES)),
        lambda p: [mp.log(reference.density(p[:5], p[5], side)) for side in SIDES],
        with_times([(1e-6, 0.6, 3), (0.05, 1, 1e4)]),
        floor=1,
    )


@pytest.mark.slow
def test_cdf_and_survival_match_mpmath():
    def ours(p):
        p, time = Parameters(*p[:5]), p[5]
        overall = jnp.exp(jnp.array(log_tails(p, time)))
        return jnp.hstack([overall, *joint_tails(p, time, jnp.array(SIDES))])

    def exact(p):
        below, above = zip(*(reference.tails(p[:5], p[5], side) for side in SIDES), strict=True)
        return [sum(below), sum(above), *below, *above]

    compare("CDF and survival", ours, exact, with_times([(0.3, 1.1), (0.9, 3)]), tol(1e-40, 1e-20))


def test_published_log_densities():
    law = BrownianExit(-1, 1, drift=[0, 0.7, 30, 0])
    expected = [-4987.10342798, -0.302724656808, -2226.41006723, -863.831949571]
    np.testing.assert_allclose(law.log_prob([1e-4, 0.5, 5, 700], True), expected, tol(1e-11, 1e-5))


def test_driftless_limit_and_its_slope():
    # To first order in the drift P(upper) = b/(a+b) × (1 + drift a).
    def chance(drift):
        return BrownianExit(-0.5, 2.0, drift).prob_upper

    values, slopes = quick_jit(jax.vmap(jax.value_and_grad(chance)))(jnp.array([0, 1e-12, -1e-12]))
    np.testing.assert_allclose(values, 0.2, tol(1e-11, 1e-6))
    np.testing.assert_allclose(slopes, 0.4, tol(1e-11, 1e-5))


@quick_jit
def summary(law, time, q):
    return {
        "upper": law.prob_upper,
        "mean": law.mean,
        "variance": law.variance,
        "log_prob": law.log_prob(time, True),
        "log_prob_lower": law.log_prob(time, False),
        "cdf": law.cdf(time),
        "cdf_upper": law.cdf(time, True),
        "survival_upper": law.survival(time, True),
        "log_survival": law.log_survival(time),
        "given": law.prob_upper_given(time),
        "quantile": law.quantile(q),
    }


def describe(*parameters, time=1.0, q=0.5):
    results = summary(BrownianExit(*parameters), float(time), float(q))
    return {name: float(value) for name, value in results.items()}


@pytest.mark.parametrize("q", [1e-12, 0.01, 0.5, 0.999])
def test_quantile_inverts_the_reference_cdf(q):
    for p in CASES:
        time = describe(*map(float, p), q=q)["quantile"]
        below = sum(reference.tails(p, time, side)[0] for side in SIDES)
        assert float(below / (1 - below)) == pytest.approx(q / (1 - q), rel=tol(1e-9, 1e-3), abs=0)


@pytest.mark.parametrize("drift", [0.8, 0.0, -0.8])
@pytest.mark.parametrize("time", [0.02, 1.0, 40.0])
def test_one_barrier_is_inverse_gaussian_levy_or_defective(drift, time):
    ours = describe(-np.inf, 2.0, drift, 0.5, 1.0, time=time, q=1e-3)
    distance, speed = 2.0, abs(drift) * 2
    arrives = np.exp(-2 * distance * speed) if drift < 0 else 1
    if drift:
        exact = stats.invgauss(1 / (distance * speed), scale=distance**2)
    else:
        exact = stats.levy(scale=distance**2)
    expected = {
        "upper": arrives,
        "mean": exact.mean() if drift > 0 else np.inf,
        "variance": exact.var() if drift > 0 else np.inf,
        "log_prob": np.log(arrives) + exact.logpdf(time),
        "log_prob_lower": -np.inf,
        "cdf": arrives * exact.cdf(time),
        "cdf_upper": arrives * exact.cdf(time),
        "survival_upper": arrives * exact.sf(time),
        "log_survival": np.log(1 - arrives + arrives * exact.sf(time)),
        "given": 1,
        "quantile": exact.ppf(1e-3 / arrives),
    }
    for name, value in expected.items():
        assert ours[name] == pytest.approx(value, rel=tol(1e-9, 2e-4), abs=tol(1e-15, 1e-7)), name


def test_a_path_that_may_never_arrive():
    ours = describe(-1.0, np.inf, 0.5, time=np.inf, q=0.5)
    never = 1 - np.exp(-1)
    assert ours["quantile"] == np.inf
    assert ours["cdf_upper"] == 0
    for value in (ours["upper"], 1 - ours["cdf"], np.exp(ours["log_prob"]), ours["survival_upper"]):
        assert value == pytest.approx(never, rel=1e-6)


def test_start_on_a_barrier_and_times_at_the_edges():
    ours = describe(-1, 1, -0.3, 1, 1, time=0)
    expected = {"upper": 1, "mean": 0, "variance": 0, "log_prob": 0, "cdf": 1, "quantile": 0}
    assert {name: ours[name] for name in expected} == expected
    early, late = describe(-1, 1, time=-1, q=0), describe(-1, 1, time=np.inf, q=1)
    assert (early["cdf"], early["log_prob"], early["quantile"]) == (0, -np.inf, 0)
    assert (late["cdf"], late["log_prob"], late["quantile"]) == (1, -np.inf, np.inf)


@given(
    down=st.floats(0.01, 50),
    up=st.floats(0.01, 50),
    drift=st.floats(-5, 5),
    time=st.floats(0.01, 100),
    q=st.floats(0.001, 0.999),
)
def test_reflection_scaling_and_round_trip(down, up, drift, time, q):
    ours = describe(-down, up, drift, time=time, q=q)
    mirrored = describe(-3 * up, 3 * down, -3 * drift, 3.0, time=time, q=q)
    close = {"rel": tol(1e-9, 1e-3), "abs": tol(1e-12, 1e-4)}
    assert mirrored["upper"] == pytest.approx(1 - ours["upper"], **close)
    assert mirrored["log_prob_lower"] == pytest.approx(ours["log_prob"], **close)
    assert mirrored["quantile"] == pytest.approx(ours["quantile"], **close)
    assert describe(-down, up, drift, time=ours["quantile"])["cdf"] == pytest.approx(q, **close)
    assert ours["cdf_upper"] + ours["survival_upper"] == pytest.approx(ours["upper"], **close)


def test_quantile_gradient_with_one_barrier():
    # Without drift the quantile is (distance/z)², where z = Φ⁻¹(1 − q/2).
    def quantile(distance, q):
        return BrownianExit(-np.inf, distance).quantile(q)

    by_distance, by_q = quick_jit(jax.grad(quantile, (0, 1)))(2.0, 0.3)
    z = stats.norm.isf(0.15)
    assert by_distance == pytest.approx(4 / z**2, rel=tol(1e-9, 1e-3))
    assert by_q == pytest.approx(4 / z**3 / stats.norm.pdf(z), rel=tol(1e-9, 1e-3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, -1), "lower must be below upper"),
        ((np.nan, 1), "lower must be below upper"),
        ((-np.inf, np.inf), "one of lower and upper must be finite"),
        ((-1, 1, np.inf), "drift"),
        ((-1, 1, 0, [1, 0]), "volatility must be positive.*volatility=0"),
        ((-1, 1, 0, 1, 2), "start must lie between"),
        ((1, 2), "start must lie between"),
        (([-1, -2], [1, 2, 3]), "do not broadcast"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BrownianExit(*arguments)


def test_bad_level_and_shape_are_named():
    with pytest.raises(ValueError, match="q must be"):
        BrownianExit(-1, 1).quantile(1.5)
    with pytest.raises(ValueError, match="shape must be"):
        BrownianExit(-1, 1).sample(jax.random.key(0), -3)


def test_sides_coded_one_and_two_are_refused():
    with pytest.raises(ValueError, match="got at_upper=2"):
        BrownianExit(-1.0, 1.0).log_prob([0.5, 0.5], [1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("start", [1e7 + 0.3, np.array([0.0, 1.7e9 + 50])], ids=str)
def test_the_law_is_as_accurate_far_from_the_origin(start):
    def figures(law):
        return law.prob_upper, law.mean, jnp.exp(law.log_prob(1.0, True))

    near = (-0.5, 2.0, 0.7, 1.0, 0.0)
    exact = (
        reference.probability(near, True),
        reference.overall_moment(near, 1),
        reference.density(near, 1.0, True),
    )
    with jax.enable_x64(False):
        law = BrownianExit(start - 0.5, start + 2, 0.7, 1.0, start)
        for found in figures(law), jax.jit(figures)(law), jax.jit(lambda: figures(law))():
            for ours, value in zip(found, exact, strict=True):
                np.testing.assert_allclose(ours, float(value), rtol=1e-5)
        slopes = jax.grad(lambda law: law.mean.sum())(law).parameters
    np.testing.assert_allclose(slopes.start, -slopes.lower - slopes.upper, rtol=1e-5)


def test_a_traced_start_gives_nan_only_where_rounding_has_moved_it():
    with jax.enable_x64(False):
        starts = np.array([5000, 1e7])
        far = jax.vmap(lambda x: BrownianExit(x - 0.5, x + 2, start=x).prob_upper)(starts)
        ends = jax.vmap(lambda x: BrownianExit(-0.1, 0.1, start=x).prob_upper)(
            np.array([-0.1, 0.1])
        )
    np.testing.assert_allclose(far, [0.2, np.nan], rtol=1e-6)
    np.testing.assert_allclose(ends, [0, 1])
