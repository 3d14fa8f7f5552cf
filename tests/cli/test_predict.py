import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeslasso_jax as bl
from tests.frames.clinic import clinic


def predictions(out):
    return pd.DataFrame(json.loads(out)["predictions"])


def test_the_command_and_python_give_the_same_numbers(command):
    X, y = clinic(gaps=True)
    X.assign(patient_id=range(60), y=y).to_csv("data.csv", index=False)
    new = clinic(20, 1, gaps=True)[0].replace({"north": "east"})
    new.to_csv("new.csv", index=False)
    line = "fit data.csv --target y --fill-missing --unshrunk age sex --draws 1000 --out out"
    code, out, err = command(f"{line} --predict new.csv --json")
    assert code == 0 and "'east', which no fitted row had" in err

    posterior = bl.sample(jax.random.key(0), X, y, unshrunk=["age", "sex"], fill_missing=True)
    posterior.save("python.nc")
    expected = pd.DataFrame(posterior.predict(new)._asdict())
    assert_array_equal(np.transpose(bl.load("out/model.nc").predict(new)), expected)
    for found in (out, *(command(f"predict {x} new.csv --json")[1] for x in ("out", "python.nc"))):
        assert_array_equal(predictions(found)[list(expected)], expected)
    assert command("predict out new.csv --out again.csv")[0] == 0
    assert Path("again.csv").read_bytes() == Path("out/predictions.csv").read_bytes()
    assert "--overwrite" in command("predict out new.csv --out again.csv")[2]
    assert_array_equal(bl.load("out/draws.nc").coef, posterior.coef)

    new.assign(sex="x").to_csv("new.csv", index=False)
    for refused in ("predict out new.csv", f"{line} --overwrite --predict new.csv"):
        assert "line 2, column 'sex': 'x' did not occur" in command(refused)[2]


def test_a_mode_from_python_with_an_exposure(command):
    X, y = clinic()
    X, days = X.assign(smokes=np.arange(60) % 2 > 0), 1.0 + np.arange(60) % 5
    fit = bl.lasso(X, y.round(), 1.0, family="poisson", offset=np.log(days))
    fit.save("model.nc")
    X.assign(days=days).rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    assert "Pass --offset or --exposure" in command("predict model.nc new.csv")[2]
    out = command("predict model.nc new.csv --exposure days --json")[1]
    assert_allclose(predictions(out)["mean"], days * np.exp(fit.predict(X, 0)))


@pytest.mark.parametrize(
    ("model", "message"),
    [("absent.nc", "absent.nc"), ("data.csv", "not a saved model"), ("array.nc", "no names")],
)
def test_a_model_that_cannot_be_used_gets_one_message(command, frame, model, message):
    bl.lasso(frame.to_numpy()[:, :5], frame["y"], 1.0).save("array.nc")
    code, out, err = command(f"predict {model} data.csv")
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err


def test_a_level_named_na_is_no_gap(command):
    X, y = clinic()
    fit = bl.lasso(X := X.replace({"west": "NA"}), y, 1.0, fill_missing=True)
    fit.save("model.nc")
    X.to_csv("new.csv")
    assert_allclose(
        predictions(command("predict model.nc new.csv --json")[1])["mean"], fit.predict(X)
    )
