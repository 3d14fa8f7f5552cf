import dataclasses

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats

import bayeslasso_jax as bl
from bayeslasso_jax import plots
from bayeslasso_jax.mode.path import Path
from bayeslasso_jax.tuning.descent import History
from bayeslasso_jax.tuning.marginal import EmpiricalBayes

# The first would stop matplotlib's maths parser, and a legend would hide the second.
NAMES = [r"$\nonsense{$", "_hidden", "sigma", "d", "e"]


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    try:
        for number in pyplot.get_fignums():
            pyplot.figure(number).canvas.draw()
    finally:
        pyplot.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5)) * [100, 1, 1, 1, 1]
    return X, X @ [0.05, -3, 1, 0, 0] + rng.normal(size=60)


@pytest.fixture(scope="module")
def cv(data):
    return bl.cross_validate(*data, standardize=True)


@pytest.fixture(scope="module")
def posterior(data):
    return bl.sample(jax.random.key(0), *data, feature_names=NAMES)


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def texts(items):
    return [item.get_text() for item in items]


def test_path_draws_each_coefficient_under_its_name(cv):
    ax = plots.coefficient_path(cv, NAMES, standardize=False)
    assert set(NAMES) < set(texts(ax.get_legend().get_texts()))
    for j, name in enumerate(NAMES):
        np.testing.assert_array_equal(lines(ax)[name].T, [cv.lams, cv.path.coef[:, j]])
    with pytest.raises(ValueError, match="names has 2 names"):
        plots.coefficient_path(cv.path, NAMES[:2])


def test_a_wide_path_names_only_the_largest():
    coef = np.outer(np.linspace(0, 1, 20), np.maximum(np.arange(4000) - 3899, 0))
    ax = plots.coefficient_path(Path(np.geomspace(1, 0.01, 20), coef, *[None] * 4), top=3)
    assert texts(ax.get_legend().get_texts()) == ["x3999", "x3998", "x3997"]
    assert len(ax.collections[0].get_segments()) == 97


def test_cv_curve_marks_both_choices_on_the_given_axes(cv):
    ax = Figure().subplots()
    assert plots.cv_curve(cv, ax=ax) is ax
    assert not pyplot.get_fignums()
    curve, least, sparse = ax.lines
    np.testing.assert_array_equal(curve.get_ydata(), cv.loss)
    assert (least.get_xdata()[0], sparse.get_xdata()[0]) == (cv.lam_min, cv.lam_1se)


@pytest.mark.parametrize("standardize", [False, True])
def test_intervals_rank_by_effect_not_by_units(data, posterior, standardize):
    ax = plots.intervals(posterior, np.arange(5.0), prob=0.8, top=3, standardize=standardize)
    unit = data[0].std(0)[:3] if standardize else np.ones(3)
    summary = posterior.summary(0.8)
    assert texts(ax.get_yticklabels()) == NAMES[:3]
    ends = np.array(ax.collections[0].get_segments())[..., 0].T
    np.testing.assert_allclose(ends, [summary.lower[:3], summary.upper[:3]] * unit, rtol=1e-4)
    np.testing.assert_allclose(lines(ax)["lasso"][:, 0], np.arange(3) * unit, rtol=1e-4)
    assert "3 strongest of 5" in ax.get_xlabel()


def test_traces_tell_a_column_named_sigma_from_the_noise(posterior):
    noise, column = plots.traces(posterior, ["sigma", 2])
    np.testing.assert_array_equal([line.get_ydata() for line in noise.lines], posterior.sigma)
    np.testing.assert_array_equal(column.lines[1].get_ydata(), posterior.coef[1, :, 2])
    assert column.get_title("left") == "coefficient of sigma" != noise.get_title("left")
    assert len(plots.traces(posterior)) == 5
    with pytest.raises(ValueError, match="'nothing' is not a column"):
        plots.traces(posterior, ["nothing"])


def test_a_long_name_keeps_both_ends(posterior):
    names = ("question " + "very " * 40 + "long=agree", *NAMES[1:])
    label = plots.intervals(dataclasses.replace(posterior, names=names)).get_yticklabels()[0]
    assert label.get_text() == "question very ver…ry very long=agree"


def test_tuning_history_starts_at_the_best_of_the_grid():
    loss = np.array([9.0, 5, 7, 4, 3, 3.5])
    drawn = lines(plots.tuning_history(History(loss, loss, loss, np.arange(6) >= 3, 4, None)))
    assert drawn["cross-validated"].tolist() == [[0, 5], [1, 4], [2, 3], [3, 3.5]]
    assert drawn["returned"].tolist() == [[2, 3]]


@pytest.mark.parametrize(("groups", "count"), [(2, 2 * (3 + 1)), (50, 50)])
def test_empirical_bayes_history_merges_the_chains_of_many_groups(groups, count):
    history = np.random.default_rng(0).lognormal(size=(3, 8, groups))
    result = EmpiricalBayes(None, history.mean((0, 1)), None, None, history, 0)
    assert len(plots.tuning_history(result).lines) == count


def test_shrinkage_curves_are_the_closed_forms():
    drawn = lines(plots.shrinkage(sigma=2.0, scale=4.0))
    y, mode = drawn["Laplace prior: mode (lasso)"].T
    np.testing.assert_allclose(mode, np.sign(y) * np.maximum(np.abs(y) - 1, 0), atol=1e-5)
    np.testing.assert_allclose(drawn["Gaussian prior (ridge)"][:, 1], y * 32 / 36, atol=1e-5)


@pytest.mark.slow
def test_exit_histogram_and_density_share_one_scale():
    # Against the drift, most paths never arrive: the area is exp(−1), in an inverse Gaussian shape.
    law = bl.BrownianExit(-np.inf, 1.0, -0.5)
    ax = plots.exit_times(law, law.sample(jax.random.key(0), 20_000))
    (t, density), (bars,) = lines(ax)["upper: exact"].T, ax.patches
    np.testing.assert_allclose(density, np.exp(-1) * stats.invgauss(2).pdf(t), rtol=1e-3)
    heights, edges, _ = bars.get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.99 * np.exp(-1), abs=4 * 0.0034)


def test_sample_paths_end_where_and_when_they_left():
    options = {"dt": 0.01, "horizon": 1.0, "shape": 12, "keep_paths": True}
    walk = bl.simulate_exit(jax.random.key(0), -1.0, 1.0, **options)
    assert 0 < walk.censored.sum() < 12
    ax = plots.sample_paths(walk, 0.01, -1.0, lambda t: 1 + 0 * t)
    ends = np.array([line.get_xydata()[-1] for line in ax.lines[:-2]]).T
    np.testing.assert_allclose(ends, [np.minimum(walk.time, 1), walk.position], rtol=1e-6)
    with pytest.raises(ValueError, match="keep_paths=True"):
        plots.sample_paths(walk._replace(paths=None), 0.01)


def test_a_coefficient_path_compares_columns_in_different_units():
    X = np.random.default_rng(0).normal(size=(60, 2)) * [1000, 1]
    path = bl.lasso_path(X, X @ [0.003, 1], [1.0, 1e-6], standardize=True)

    def ends(**options):
        lines = plots.coefficient_path(path, **options).get_lines()
        return {line.get_label(): line.get_ydata()[-1] for line in lines[1:]}

    assert ends() == pytest.approx({"x0": 0.003 * X[:, 0].std(), "x1": X[:, 1].std()})
    assert ends(standardize=False, top=1) == pytest.approx({"x0": 0.003})
