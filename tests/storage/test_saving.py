import json
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeslasso_jax as bl
from bayeslasso_jax import families, priors
from bayeslasso_jax.storage import netcdf, parts
from tests.frames.clinic import by_hand, clinic

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz

KEY = jax.random.key(0)
X, Y = clinic()
NEW = clinic(8, 1)[0].assign(site=["east", "west"] * 4)
RELEASED = Path(__file__).parents[3] / "shared" / "released" / "draws-1.nc"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    posterior, path = bl.sample(KEY, X, Y), tmp_path_factory.mktemp("saved") / "model.nc"
    posterior.save(path)
    return posterior, path


def test_a_loaded_posterior_answers_as_the_original(saved):
    posterior, path = saved
    loaded = bl.load(path)
    assert isinstance(loaded, bl.Posterior) and loaded.encoding == posterior.encoding
    assert_array_equal(loaded.predict(NEW), posterior.predict(NEW))
    pd.testing.assert_frame_equal(loaded.summary().to_frame(), posterior.summary().to_frame())
    assert_array_equal(loaded.prior.weights, posterior.prior.weights)
    assert loaded.prior.groups == posterior.prior.groups
    assert_array_equal(
        arviz.from_netcdf(path).posterior["coef"], loaded.to_arviz().posterior["coef"]
    )


@pytest.mark.slow
def test_another_process_in_float32_predicts_the_same(saved, tmp_path, monkeypatch):
    posterior, path = saved
    NEW.to_parquet(tmp_path / "new.parquet")
    monkeypatch.setenv("JAX_ENABLE_X64", "0")
    program = (
        "import sys, pandas, bayeslasso_jax as bl\n"
        "model, rows = bl.load(sys.argv[1]), pandas.read_parquet(sys.argv[2])\n"
        "print([x.tolist() for x in model.predict(rows)])"
    )
    out = subprocess.check_output([sys.executable, "-c", program, path, tmp_path / "new.parquet"])
    assert_array_equal(json.loads(out), posterior.predict(NEW))


def test_the_rows_are_kept_only_if_asked_for(saved, tmp_path):
    posterior, path = saved
    posterior.save(tmp_path / "rows.nc", rows=True)
    for file, held in ((path, False), (tmp_path / "rows.nc", True)):
        for column in (X["age"], Y):
            assert (column.to_numpy()[7].tobytes() in file.read_bytes()) == held
    with pytest.raises(ValueError, match=r"loo needs the training rows.*rows=True"):
        bl.load(path).loo()
    loaded = bl.load(tmp_path / "rows.nc")
    assert loaded.loo().elpd == posterior.loo().elpd
    for method in (loaded.select, loaded.kfold, loaded.log_evidence, lambda: loaded.resume(5)):
        with pytest.raises(ValueError, match="which a saved model does not keep"):
            method()
    loaded.save(tmp_path / "rows.nc")
    assert set(netcdf.read(tmp_path / "rows.nc")[0]) == set(netcdf.read(path)[0])


@pytest.mark.very_slow
@pytest.mark.every_case
@pytest.mark.filterwarnings("ignore::bayeslasso_jax.NotMixedWarning")
@pytest.mark.parametrize("family", ["negative_binomial", "cox"])
def test_other_families_with_offsets_and_indicators(tmp_path, family):
    y = np.c_[np.exp(-Y), np.arange(60) % 3 > 0] if family == "cox" else (Y - 2).clip(0).round()
    options = {"family": family, "offset": 0.1, "num_samples": 100, "num_warmup": 50}
    posterior = bl.sample(KEY, by_hand(X), y, priors.SpikeAndSlab(), **options)
    posterior.save(tmp_path / "model.nc")
    loaded, new = bl.load(tmp_path / "model.nc"), by_hand(NEW)
    assert_array_equal(loaded.predict(new, offset=0), posterior.predict(new, offset=0))
    assert_array_equal(loaded.inclusion, posterior.inclusion)
    assert loaded.summary().names == posterior.summary().names
    if family == "cox":
        assert_array_equal(*(x.survival(new, [1e-3, 0.01], offset=0) for x in (loaded, posterior)))
    with pytest.raises(ValueError, match="made with an offset"):
        loaded.predict(new)


@pytest.mark.parametrize("family", ["gaussian", "multinomial", "cox"])
def test_a_mode_and_a_path(tmp_path, family):
    y = {"multinomial": np.arange(60) % 3, "cox": np.c_[np.exp(-Y), np.arange(60) % 3 > 0]}
    path = bl.lasso_path(X, y.get(family, Y), [3.0, 1.0], family=family)
    for fit in (path, path.at(1)):
        fit.save(tmp_path / "model.nc")
        loaded = bl.load(tmp_path / "model.nc")
        assert type(loaded) is type(fit) and loaded.details == fit.details
        assert_array_equal(loaded.predict(X), fit.predict(X))
        if family == "cox":
            assert_array_equal(loaded.survival(X, [1e-3, 0.01]), fit.survival(X, [1e-3, 0.01]))
            assert len(loaded.baseline.time) == 40
    assert loaded.lam == 1 and "mode" in dir(arviz.from_netcdf(tmp_path / "model.nc"))


def test_digits_that_float32_lacks_are_saved(tmp_path):
    far = by_hand(X).assign(age=X["age"] + 1.7e9)
    with jax.enable_x64(False):
        fit = bl.lasso(far, Y, 1.0)
        fit.save(tmp_path / "model.nc")
        assert_array_equal(bl.load(tmp_path / "model.nc").predict(far), fit.predict(far))


@pytest.mark.parametrize(
    "prior",
    [
        priors.park_casella(1.0, 0.1),
        priors.ElasticNet(dist.HalfCauchy(2.0), l1_ratio=0.9, weights=[0, np.inf]),
        priors.LaplacePlusSparse(dist.InverseGamma(2.0, 3.0), slab_scale=4.0, groups=["a", "b"]),
    ],
)
def test_a_prior_is_built_again_from_its_description(prior):
    description = json.loads(json.dumps(parts.describe(prior)))
    built = parts.build(description)
    assert parts.describe(built) == description and built.unshrunk == prior.unshrunk
    assert_allclose(built.scale.log_prob(0.7), prior.scale.log_prob(0.7))


def test_a_class_of_the_users_is_named_and_never_built():
    class Mine(families.Gaussian):
        pass

    for description in (parts.describe(Mine()), {"class": "os.system", "arguments": {}}):
        with pytest.raises(ValueError, match=f"only the name of {description['class']}"):
            parts.build(description)


def test_damage_and_later_formats_are_refused(saved, tmp_path):
    posterior, path = saved
    whole, copy = path.read_bytes(), tmp_path / "copy.nc"
    draw = np.asarray(posterior.coef)[2, 500].tobytes()
    for content in (whole[:-2000], b"", b"a,b\n1,2", whole.replace(draw, bytes(len(draw)))):
        copy.write_bytes(content)
        with pytest.raises(ValueError, match=r"copy\.nc is damaged"):
            bl.load(copy)
    copy.write_bytes(whole)
    with h5py.File(copy, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        bl.load(copy)


def test_saving_loses_nothing(saved, tmp_path, monkeypatch):
    posterior, path = saved
    (tmp_path / "data.csv").write_text("a,b")
    with pytest.raises(FileExistsError, match="is not a saved model"):
        posterior.save(tmp_path / "data.csv")

    def fail(tree, staged):
        staged.write_bytes(b"half")
        raise OSError("No space left")

    before = path.read_bytes()
    monkeypatch.setattr(netcdf, "write", fail)
    with pytest.raises(OSError, match="No space"):
        posterior.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not RELEASED.exists(), reason="needs the file that the release wrote")
def test_the_draws_of_the_first_release_load_whole():
    loaded, stored = bl.load(RELEASED), arviz.from_netcdf(RELEASED)
    assert loaded.to_arviz().log_likelihood["y"].equals(stored.log_likelihood["y"])
    assert loaded.summary().names[-3:] == ("intercept", "sigma", "scale")
    new = pd.DataFrame(np.eye(10), columns=loaded.names)
    with pytest.warns(bl.NotMixedWarning):
        found = loaded.predict(new).mean
    assert_allclose(
        found, (stored.posterior["coef"] + stored.posterior["intercept"]).mean(("chain", "draw"))
    )
    for ask in (loaded.loo, lambda: loaded.prior):
        with pytest.raises(ValueError, match="format version 1, which does not keep the"):
            ask()
