"""``bayeslasso fit`` on counts, survival times and several labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from bayeslasso_jax.report.performance import held_out_performance
from bayeslasso_jax.tables import read_table, read_training_rows
from bayeslasso_jax.tables.target import looks_like_counts

FIT = "fit data.csv --target y"
RNG = np.random.default_rng(0)


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "<i>c"])
    table["w"] = rng.integers(1, 4, 120)
    return table, 0.8 * table["a"] - 0.5 * table["b"], rng


def variables(result, key):
    return np.array([row[key] for row in result["variables"]])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (RNG.poisson(0.4, 500), True),
        (RNG.poisson(np.exp(0.7 + RNG.normal(size=500))), True),
        (RNG.negative_binomial(1, 1 / 17, 500), True),
        (RNG.geometric(0.3, 500), True),
        (np.repeat([0, 1, 2], [2875, 122, 3]), True),
        (RNG.poisson(30, 500), False),
        (RNG.lognormal(7, 1.2, 500).round(), False),
        (RNG.lognormal(5, 1, 500).round() * (RNG.random(500) < 0.8), False),
        (RNG.integers(0, 11, 500), False),
        (RNG.binomial(4, 0.3, 500) + 1, False),
        (RNG.poisson(1, 500) / 2, False),
        (RNG.poisson(1, 500) - 1, False),
    ],
)
def test_counts_are_told_from_prices_and_scores(y, expected):
    assert looks_like_counts(1.0 * y) == expected


@pytest.mark.very_slow
def test_counts_are_found_and_fitted_as_rates(command, table):
    table, eta, rng = table
    table.assign(y=rng.poisson(table["w"] * np.exp(eta - 0.5))).to_csv("data.csv", index=False)
    code, out, err = command(f"{FIT} --exposure w --predict data.csv --json --out out")
    result, data = json.loads(out), pd.read_csv("data.csv")
    assert (code, result["family"], result["mixed"]) == (0, "negative_binomial", True)
    assert "per unit of 'w'" in err and result["performance"]["measure"] == "deviance"
    assert "fitted as counts" in " ".join(read_training_rows(read_table("data.csv"), "y").notes)
    X = sm.add_constant(data.iloc[:, :3])
    rival = sm.GLM(data["y"], X, sm.families.Poisson(), exposure=data["w"]).fit()
    for key in ("mean", "lasso"):
        assert_allclose(variables(result, key), rival.params[1:], atol=0.06)
    assert_allclose([row["mean"] for row in result["predictions"]], rival.mu, 0.15)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "Rate ratio" in page and f"<td>{np.exp(variables(result, 'mean')[0]):.3g}</td>" in page
    with xr.open_datatree("out/draws.nc", engine="h5netcdf") as tree:
        assert tree.posterior.dispersion.median() < 0.1
    data.drop(columns="w").to_csv("new.csv", index=False)
    assert "has no column 'w'" in command(f"{FIT} --exposure w --predict new.csv")[2]


@pytest.mark.very_slow
def test_times_to_an_event_give_hazard_ratios(command, table):
    table, eta, rng = table
    table["y"], died = rng.exponential(np.exp(-eta)), rng.random(120) < 0.7
    table.assign(status=np.where(died, "died", "survived")).to_csv("data.csv", index=False)
    options = "--event status --positive died --weights w --predict data.csv --out out"
    code, out, err = command(f"{FIT} {options}")
    assert code == 0 and f"{died.sum()} rows, where 'status' is 'died'" in err
    out = out.replace("\n", " ")
    assert "hazard ratios" in out and "intercept" not in out
    time, risk, weight = (x.to_numpy() for x in (table["y"], eta, table["w"]))
    pairs = (time[:, None] < time) * np.outer(died * weight, weight)
    best = np.average(risk[:, None] > risk, weights=pairs)
    assert_allclose(float(out.split("concordance ")[1][:4]), best, atol=0.03)
    rows = np.repeat(np.arange(120), table["w"])
    rival = sm.PHReg(table["y"].to_numpy()[rows], table.to_numpy()[rows, :3], died[rows]).fit()
    assert_allclose(pd.read_csv("out/summary.csv")["mean"][:3], rival.params, atol=0.04)
    assert "Hazard ratio" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.very_slow
def test_outliers_with_an_offset(command, table):
    table, eta, rng = table
    table.assign(y=eta + table["w"] + 0.2 * rng.standard_t(1.5, 120)).to_csv(
        "data.csv", index=False
    )
    result = json.loads(command(f"{FIT} --family Student-T --offset w --json --out out")[1])
    assert_allclose(variables(result, "mean"), [0.8, -0.5, 0], atol=0.07)
    assert result["lasso"] is None and result["parameters"]["df"]["mean"] < 3
    assert "<th>Lasso" not in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_several_labels_get_the_multinomial_lasso(command, table):
    table, eta, rng = table
    codes = np.digitize(eta + 0.4 * rng.normal(size=120), [-0.5, 0.5])
    labels = ["<b>", "=low", "Mid"]
    table["y"] = np.take(labels, codes)
    table.loc[np.flatnonzero(codes == 2)[-1], "y"] = "mid "
    table.to_csv("data.csv", index=False)
    code, out, _ = command(f"{FIT} --weights w --predict data.csv --json --out out")
    result, X = json.loads(out), table.to_numpy()[:, :3].astype(float)
    assert (code, result["family"], result["labels"]) == (0, "multinomial", labels)
    options = {"family": "multinomial", "sample_weight": table["w"], "standardize": True}
    fit = bl.lasso(X, codes, result["lasso"]["lam"], **options)
    assert_allclose(variables(result, "lasso"), fit.coef.T, atol=1e-6)
    predictions = pd.DataFrame(result["predictions"])
    assert (
        predictions["predicted"].tolist() == np.take(labels, np.argmax(fit.predict(X), 1)).tolist()
    )
    assert predictions["actual"].tolist() == np.take(labels, codes).tolist()
    assert 0.6 < result["performance"]["value"] < 0.85
    assert pd.read_csv("out/summary.csv")["label"][1] == "'=low"
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert (
        json.loads(command("predict out data.csv --json")[1])["predictions"]
        == result["predictions"]
    )
    assert "no posterior" in command(FIT)[1].replace("\n", " ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "target": "real"}, r"line 3.*'-0.5' is not a count"),
        ({"family": "cox"}, "needs --event"),
        ({"event": "flag", "family": "poisson"}, "is for --family cox"),
        ({"event": "word"}, "Name the event's with --positive"),
        ({"event": "y", "target": "big"}, "only two values"),
        ({"event": "zero"}, "no events"),
        ({"event": "flag", "target": "real"}, "cannot be a time"),
        ({"exposure": "flag", "family": "poisson"}, "'0' is not positive"),
        ({"exposure": "big", "family": "gaussian"}, "is for counts"),
        ({"offset": "big", "family": "poisson"}, "Did you mean --exposure"),
        ({"weights": "real"}, "cannot be a weight"),
        ({"weights": "y"}, "both --weights and --target"),
        ({"weights": "gap"}, "missing cells in 1 of 6 rows"),
        ({"target": "typo"}, "'noo' is the rarest.*only one row"),
    ],
)
def test_a_column_that_cannot_play_its_part_is_named(tmp_path, options, message):
    columns = {"y": [0, 1, 5, 2, 0, 1], "real": [1, -0.5, 2, 3, 1, 8], "flag": [1, 0] * 3}
    columns |= {"word": ["ill", "well"] * 3, "zero": 0, "big": [900, 5, 70] * 2}
    columns |= {"typo": ["yes", "no", "yes", "no", "noo", "no"]}
    columns |= {"gap": [1, None, 2, 1, 1, 1]} if "gap" in options.values() else {}
    pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(ValueError, match=message):
        read_training_rows(read_table(tmp_path / "data.csv"), **{"target": "y"} | options)


def test_concordance_counts_the_pairs_whose_order_is_known():
    class Judged:
        reliable, method, rows, held_out = True, "loo", np.arange(4), np.array([3.0, 1, 2, 3])

    y = np.array([[1.0, 1], [2, 1], [2, 0], [5, 0]])
    assert held_out_performance("cox", y, None, None, Judged).value == 2.5 / 5
