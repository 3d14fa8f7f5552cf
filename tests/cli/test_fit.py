import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

from bayeslasso_jax.cli import fit
from bayeslasso_jax.report import analysis

FIT = "fit data.csv --target y"


def column(rows, key):
    return np.array([row[key] for row in rows])


def test_json_holds_scikit_learns_lasso_and_a_posterior_near_least_squares(command, frame):
    code, out, _ = command(f"{FIT} --json")
    result = json.loads(out)
    variables, X, y = result["variables"], frame.to_numpy()[:, :5], frame["y"]
    assert (code, result["format_version"], result["mixed"]) == (0, 1, True)
    assert column(variables, "name").tolist() == list(frame)[:5]
    lasso = Lasso(result["lasso"]["alpha"], tol=1e-14).fit(X / X.std(0), y)
    assert_allclose(column(variables, "lasso"), lasso.coef_ / X.std(0), atol=1e-8)
    assert result["parameters"]["intercept"]["lasso"] == pytest.approx(lasso.intercept_)
    least = np.linalg.lstsq(np.column_stack([X, np.ones(60)]), y)[0][:5]
    assert np.all(np.abs(column(variables, "mean") - least) < 0.5 * column(variables, "sd"))
    assert column(variables, "selected").tolist() == [True, True, True, False, False]
    assert result["parameters"]["sigma"]["mean"] == pytest.approx(1, abs=0.3)


def test_the_seed_decides_the_output(command, frame):
    first, again, other = (command(f"{FIT} --seed {seed}")[1] for seed in (1, 1, 2))
    assert first == again != other
    assert re.search(r"^\* sigma +0\.0[45]", first, re.M)
    assert re.search(r"^noise sd \(sigma\) +- ", first, re.M)


def test_out_writes_files_that_agree_and_keep_names_as_text(command, frame):
    frame[:7].iloc[:, ::-1].to_csv("new.csv", index=False)
    assert command(f"{FIT} --predict new.csv --out out --prob 0.9")[0] == 0
    summary, predictions = pd.read_csv("out/summary.csv"), pd.read_csv("out/predictions.csv")
    assert summary["name"][1] == "'=1+1"
    assert summary["kind"][summary["name"] == "sigma"].tolist() == ["variable", "parameter"]
    with xr.open_datatree("out/draws.nc", engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == 1
        assert tree.posterior.feature.values.tolist() == list(frame)[:5]
        assert tree.log_likelihood.y.shape == (4, 1000, 60)
        coef, intercept = tree.posterior.coef.values, tree.posterior.intercept.values
    assert_allclose(summary["lower"][:5], np.quantile(coef, 0.05, (0, 1)))
    expected = frame.to_numpy()[:7, :5] @ coef.mean((0, 1)) + intercept.mean()
    assert_allclose(predictions["mean"], expected)
    assert_allclose(predictions["actual"], frame["y"][:7])
    assert predictions["line"].tolist() == list(range(2, 9))

    page = Path("out/report.html").read_text("utf-8")
    assert "&lt;b&gt;築" in page
    assert "<b>" not in page
    assert "Do not rely" not in page
    assert re.findall(r'src="(.{5})', page) == ["data:"] * 3


def test_outputs_are_checked_before_the_fit(command, frame, monkeypatch):
    monkeypatch.setattr(fit, "analyse", lambda *_, **__: pytest.fail("the fit was started"))
    frame.to_csv("summary.csv", index=False)
    code, _, err = command(f"{FIT} --out .")
    assert (code, "--overwrite" in err) == (2, True)
    code, _, err = command(f"{FIT} --out . --overwrite --predict summary.csv")
    assert (code, "is an input" in err) == (2, True)


def test_the_second_file_has_its_own_layout(command, frame):
    text = frame.to_csv(index=False)
    Path("data.csv").write_text(f"Title\n{text}Total,1,2,3,4,5\n", "utf-8")
    frame[:3].to_csv("new.csv", index=False)
    line = f"{FIT} --header-line 2 --skip-footer 1 --json --predict"
    result = json.loads(command(line, "new.csv")[1])
    assert (result["rows"], len(result["predictions"])) == (60, 3)
    assert "--predict-skip-footer" in command(line, "data.csv")[2]


@pytest.mark.slow
@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_yes_or_no_target(command, frame, positive):
    noisy = frame["y"] + 3 * np.random.default_rng(1).logistic(size=60)
    frame.assign(y=np.where(noisy > 10, "yes", "no")).to_csv("data.csv", index=False)
    _, out, err = command(f"{FIT} --json --predict data.csv --positive {positive}")
    result = json.loads(out)
    assert (result["family"], result["labels"][1]) == ("binomial", positive)
    assert "yes-or-no" in err
    assert "sigma" not in result["parameters"]
    assert (result["variables"][0]["mean"] > 0) == (positive == "yes")
    mean, actual = (column(result["predictions"], key) for key in ("mean", "actual"))
    assert mean.mean() == pytest.approx(actual.mean(), abs=0.01)


def test_a_class_of_one_row_has_a_posterior_but_no_lasso(command, frame):
    frame.assign(y=np.arange(60) == 7).to_csv("data.csv", index=False)
    code, out, err = command(f"{FIT} --json --draws 200 --out out")
    assert (code, json.loads(out)["lasso"]) == (0, None)
    assert "occurs in only one row" in err
    assert "Do not rely" in Path("out/report.html").read_text("utf-8")


@pytest.mark.slow
def test_an_unshrunk_column_is_in_both_fits(command, frame):
    line = f"{FIT} --json --unshrunk intercept --prior horseshoe"
    result = json.loads(command(line)[1])
    X, y = frame.to_numpy()[:, :5], frame["y"].to_numpy()
    for estimate in ("lasso", "mean"):
        residual = y - X @ column(result["variables"], estimate)
        slope = np.polyfit(X[:, 3], residual, 1)[0]
        assert abs(slope) < (1e-8 if estimate == "lasso" else 0.01)
    assert result["variables"][3]["selected"]


def test_slow_chains_are_extended_a_bounded_number_of_times(command, frame, monkeypatch):
    monkeypatch.setattr(analysis, "DEFAULT_DRAWS", 10)
    code, out, err = command(f"{FIT} --json")
    result = json.loads(out)
    assert (code, result["settings"]["draws"], result["mixed"]) == (0, 40, False)
    assert "NOT mixed" in err
    result = json.loads(command(f"{FIT} --json --draws 10")[1])
    assert (result["settings"]["draws"], result["selection"]) == (10, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --target y", "absent.csv"),
        ("fit data.csv --target z", "has no column 'z'"),
        (f"{FIT} --chains 0", "--chains"),
        (f"{FIT} --draws 0", "--draws"),
        (f"{FIT} --prob 95", "--prob"),
        (f"{FIT} --seed -1", "--seed"),
        (f"{FIT} --skip-footer 58", "at least 3 rows"),
        ("exit-time --lower 2", "lower"),
    ],
)
def test_a_mistake_gets_one_message(command, frame, line, message):
    code, out, err = command(line)
    (error,) = (text for text in err.splitlines() if not text.startswith("Note: "))
    assert (code, out) == (2, "")
    assert error.startswith("bayeslasso: error: ")
    assert message in error
