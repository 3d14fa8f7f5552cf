import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from bayeslasso_jax import plots

# Easy: 11 upper, 4 lower and 5 unanswered. Hard: 11 lower and 9 upper.
TIMES = np.r_[np.linspace(1, 2, 11), np.ones(4), np.full(5, np.inf), np.linspace(2, 4, 11), [3] * 9]
TRIALS = np.c_[TIMES, np.repeat([1, 0, 0, -1, 1], [11, 4, 5, 11, 9])]
CONDITIONS = np.repeat(["easy", "hard"], 20)


def drawn(*arguments, **options):
    ax = plots.quantile_probability(*arguments, **options, ax=Figure().subplots())
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_each_condition_and_choice_has_its_share_and_quantile():
    slower = TRIALS + np.array([0.5, 0])
    lines = drawn(TRIALS, [slower, slower], CONDITIONS, quantiles=[0.3])
    assert_allclose(lines["upper: data"], [[0.45, 3], [0.55, 1.3]])
    assert_allclose(lines["upper: fit"], [[0.45, 3.5], [0.55, 1.8]])
    assert_allclose(lines["lower: data"], [[0.55, 2.6]])


@pytest.mark.very_slow
def test_a_law_with_a_drift_for_each_trial():
    drifts = np.array([0.2, 1.0])
    fit = bl.Wiener(drifts[::-1].repeat(20), 2.0, non_decision=0.3)
    exact = bl.BrownianExit(-1, 1, drifts)
    # From the midpoint, the time has the same law at both barriers.
    expected = np.c_[exact.prob_upper, 0.3 + exact.quantile(0.5)]
    assert_allclose(drawn(TRIALS, fit, CONDITIONS, quantiles=[0.5])["upper: fit"], expected, 0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TIMES, TRIALS), "trials must have shape"),
        ((TRIALS, TRIALS[1:]), "fit must be a Wiener, or predicted"),
        ((TRIALS, bl.Wiener(np.ones(3), 1.0)), "one for each of the 40 trials"),
        ((TRIALS, TRIALS, CONDITIONS[1:]), "conditions must have a label"),
        ((TRIALS, TRIALS * np.nan), "fit has a response time that is NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        drawn(*arguments)
