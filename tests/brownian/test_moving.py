"""``first_passage``. Most tests share one family of processes, and so one compilation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bayeslasso_jax.brownian import first_passage, simulate_exit
from scripts import passage_collocation
from tests.brownian import reference
from tests.brownian.checks import KEY, assert_mean, assert_uniform, quick_jit
from tests.precision import tol

SIDES = np.array([False, True])
TIMES = np.geomspace(1e-3, 2, 40)


class Family(NamedTuple):
    below: float = 0.7
    above: float = 0.9
    slide: float = 0.0
    shrink: float = 0.0
    collapse: float = 0.0
    push: float = 0.6
    leak: float = 0.0
    wave: float = 0.0
    growth: float = 0.0
    cubic: float = 0.0
    tilt: float = 0.0
    jump: float = 0.0
    noise: float = 1.0

    def lower(self, t, xp=jnp):
        return (self.slide + self.shrink) * t - self.below + 0.7 * -xp.expm1(-self.collapse * t)

    def upper(self, t, xp=jnp):
        moved = (self.slide - self.shrink) * t + 0.9 * xp.expm1(-self.collapse * t)
        return self.above + moved - self.jump * (t > 0.5)

    def drift(self, x, t, xp=jnp):
        return self.push - self.leak * x + self.wave * xp.sin(3 * t) + self.cubic * x**3

    def volatility(self, x, t, xp=jnp):
        return self.noise + self.growth * t + self.tilt * x

    def process(self):
        return [Partial(f, self) for f in FUNCTIONS]

    def law(self, horizon=2.0, **options):
        return first_passage(*self.process(), horizon=horizon, **options)

    def log_densities(self, times=TIMES, **options):
        return np.asarray(self.law(**options).log_prob(times[:, None], SIDES))

    def by_collocation(self):
        functions = (lambda *args, f=f: f(self, *args, xp=np) for f in FUNCTIONS)
        return passage_collocation.densities(*functions, 0.0, TIMES)


FUNCTIONS = Family.lower, Family.upper, Family.drift, Family.volatility
EVERYTHING = Family(slide=0.2, collapse=0.4, leak=1.0, wave=0.8, growth=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [Family(), Family(slide=1.5), Family(push=-30.0), Family(above=0.01), Family(noise=1.7)],
    ids=["fixed", "sliding", "strong drift", "near a barrier", "noisy"],
)
def test_straight_parallel_barriers_match_the_closed_form(family):
    fixed = -family.below, family.above, family.push - family.slide, family.noise, 0
    logs = [[float(reference.mp.log(reference.density(fixed, t, s))) for s in SIDES] for t in TIMES]
    assert_allclose(family.log_densities(), logs, tol(1e-6, 3e-5), tol(1e-6, 3e-5))
    law = family.law()
    chances = [[float(reference.tails(fixed, t, s)[0]) for s in SIDES] for t in TIMES]
    assert_allclose(law.cdf(TIMES[:, None], SIDES), chances, atol=tol(1e-7, 5e-6))


def test_one_barrier_at_the_mean_of_a_leaky_drift():
    # On the clock (e²ᵗ − 1)/2 the process is Brownian, and the barrier stands still.
    logs = Family(below=np.inf, push=0.9, leak=1.0).log_densities()
    expected = stats.levy(scale=0.81).logpdf(np.expm1(2 * TIMES) / 2) + 2 * TIMES
    assert_allclose(logs[:, 1], expected, tol(1e-6, 1e-5), tol(1e-6, 1e-5))
    assert (logs[:, 0] == -np.inf).all()


@pytest.mark.slow
@settings(max_examples=6)
@given(st.floats(-0.3, 0.5), st.floats(-2, 2), st.floats(-1, 2), st.floats(-1, 1))
def test_the_density_matches_the_fokker_planck_equation(collapse, push, leak, wave):
    family = Family(collapse=collapse, push=push, leak=leak, wave=wave, growth=0.1)
    found = np.exp(family.log_densities(steps=128))
    assert_allclose(found, family.by_collocation(), atol=1e-5)


def test_the_late_tail_keeps_its_digits_and_the_error_is_not_understated():
    exact, found = EVERYTHING.by_collocation(), np.exp(EVERYTHING.log_densities())
    assert exact[-1].max() < 1e-4
    assert_allclose(found[-10:], exact[-10:], rtol=1e-3)
    law = EVERYTHING.law()
    assert (abs(found - exact) < law.density_error(TIMES[:, None], SIDES) + 1e-8).all()
    assert np.trapezoid(abs(found - exact).sum(1), TIMES) < law.error < 1e-4


def test_every_path_has_left_when_the_barriers_meet():
    family = Family(shrink=0.8)
    assert family.law().cdf(TIMES[:, None], SIDES)[-1].sum() == pytest.approx(1, abs=5e-6)
    logs = family.log_densities()
    assert np.isfinite(logs[TIMES < 0.95]).all()
    assert (logs[TIMES > 1] == -np.inf).all()


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (Family(cubic=0.1), "drift must be linear in the state"),
        (Family(tilt=0.1), "volatility must not depend on the state"),
        (Family(growth=-1.0), "volatility must stay positive"),
        (Family(jump=0.3), "a barrier jumps"),
        (Family(above=0.0), "strictly between"),
        (Family(above=-1.0), "lower must be below upper"),
        (Family(below=np.inf, above=np.inf), "one of them must be finite"),
        (Family(wave=40.0), "the error is estimated at"),
        (Family(below=np.inf, noise=1e-4), "the error is estimated at"),
    ],
)
def test_what_cannot_be_solved_is_refused_by_name(family, message):
    with pytest.raises(ValueError, match=message):
        family.law(steps=128)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="beyond the horizon"):
        Family().law().log_prob(2.1, True)
    with pytest.raises(ValueError, match="steps must be an even number"):
        Family().law(steps=33)
    with pytest.raises(ValueError, match="horizon must be positive"):
        Family().law(horizon=np.inf)


@pytest.mark.very_slow
def test_a_direct_call_refines_its_grid():
    family = Family(leak=20.0, push=9.0)
    assert family.law(steps=128, tolerance=1.0).error > 1e-3
    assert_allclose(np.exp(family.log_densities()), family.by_collocation(), atol=2e-5)


@pytest.mark.very_slow
def test_a_drift_that_switches_on_is_solved_within_the_estimated_error():
    law = first_passage(-np.inf, 1.0, lambda x, t: jnp.where(t < 0.3, 0, 2), horizon=1.0)

    def arriving(gap):
        """The density of the paths that are this far below the barrier at 0.3, and then arrive."""
        free = stats.norm(scale=0.3**0.5)
        chance = stats.invgauss(1 / (2 * gap), scale=gap**2).cdf(0.7)
        return (free.pdf(1 - gap) - free.pdf(1 + gap)) * chance

    exact = stats.levy.cdf(0.3) + integrate.quad(arriving, 0, 6)[0]
    assert abs(law.prob_upper - exact) < law.error < 1e-3


@pytest.mark.very_slow
def test_stepped_paths_follow_the_law():
    family = EVERYTHING._replace(collapse=0.1)
    law = family.law()
    paths = simulate_exit(KEY, *family.process(), dt=0.02, horizon=2.0, shape=100_000)
    time, at_upper, censored = jax.device_get(paths[:3])
    assert_mean(censored, law.survival(2.0))
    for side, chance in (False, law.prob_lower), (True, law.prob_upper):
        chosen = (at_upper == side) & ~censored
        assert_mean(chosen, chance)
        assert_uniform(np.asarray(law.cdf(np.minimum(time, 2.0), at_upper))[chosen] / chance)


@pytest.mark.very_slow
@pytest.mark.float32
def test_gradients_and_a_bad_member_under_vmap():
    trials = np.array([-0.1, 0.0, 0.02, 0.3, 1.1]), np.array([1, 0, 1, 0, 1])

    def log_likelihood(family):
        law = family.law()
        return jnp.logaddexp(law.log_prob(*trials), -30).sum() + jnp.log(law.survival(0.8))

    def by_differences(family, name):
        with jax.enable_x64(True):
            moved = (family._replace(**{name: getattr(family, name) + h}) for h in (1e-4, -1e-4))
            return np.subtract(*(float(log_likelihood(f)) for f in moved)) / 2e-4

    families = [EVERYTHING, Family(), Family(shrink=0.5), Family(below=np.inf), Family(cubic=1.0)]
    batch = jax.tree.map(lambda *leaves: np.array(leaves), *families)
    values, slopes = quick_jit(jax.vmap(jax.value_and_grad(log_likelihood)))(batch)
    assert np.isnan([values[-1], slopes.push[-1]]).all()
    for name in (*Family._fields[:9], "noise"):
        expected = [by_differences(family, name) for family in families[:-1]]
        assert_allclose(
            getattr(slopes, name)[:-1], expected, tol(1e-5, 1e-3), tol(1e-4, 1e-3), err_msg=name
        )


@pytest.mark.very_slow
@pytest.mark.float32
def test_arrays_make_a_batch_that_keeps_its_digits_far_from_the_origin():
    drifts = np.array([-1.0, 0.0, 2.0])
    law = first_passage(1.7e9 - 0.5, 1.7e9 + 2, drifts, start=1.7e9, horizon=3.0, steps=64)
    assert law.batch_shape == (3,)
    expected = [
        [float(reference.density((-0.5, 2, drift, 1, 0), t, True)) for drift in drifts]
        for t in (0.4, 3.0)
    ]
    assert_allclose(np.exp(law.log_prob([[0.4], [3.0]], True)), expected, 2e-5)
    with jax.enable_x64(False), pytest.raises(ValueError, match="too far from 0"):
        first_passage(1e6 - 0.5, lambda t: 1e6 + 2 - t, start=1e6, horizon=1.0)
