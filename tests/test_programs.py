"""What a direct call compiles, and the store that keeps it."""

import dataclasses
import gzip
import inspect
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayeslasso_jax as bl
from bayeslasso_jax import estimators
from bayeslasso_jax.numerics import memory, precision, programs, store
from bayeslasso_jax.numerics.programs import Program, padded_size
from bayeslasso_jax.numerics.pytrees import Pytree
from tests.problems import TALL, WIDE, regression

KEY = jax.random.key(0)
very_slow = pytest.mark.very_slow
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@given(st.integers(1, 10**6), st.sampled_from([(64, 128, 2), (16, 64, 4), (12, 0, 2)]))
def test_padding_is_bounded_and_settled(size, ladder):
    least, doubling_until, steps = ladder
    padded = padded_size(size, *ladder)
    assert size <= padded <= max(least, doubling_until, size * (1 + 1 / steps))
    assert padded_size(padded, *ladder) == padded


CALLS = {
    "lasso": lambda X, y: bl.lasso(X, y, 5.0).predict(X),
    "cross_validate": lambda X, y: bl.cross_validate(X, y, standardize=True).path.at(3),
    "logistic": lambda X, y: bl.lasso_path(X, y > y.median(), family="binomial"),
    "relaxed": lambda X, y: bl.relaxed_lasso(X, y, bl.lam_max(X, y).item() / 2),
    "cv_loss": lambda X, y: bl.cv_loss(X, y, 5.0),
    "sample": lambda X, y: bl.sample(KEY, X, y, num_samples=len(X)).resume(3).summary(),
    "LassoCV": lambda X, y: estimators.LassoCV().fit(X, y).predict(X),
    "BayesianLasso": lambda X, y: estimators.BayesianLasso(random_state=0).fit(X, y),
}


@pytest.mark.parametrize("float64", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_dropping_a_row_or_adding_a_column_compiles_nothing(name, float64, compilations):
    X, y = regression(TALL)
    X, y = pd.DataFrame(X), pd.Series(y)
    with jax.enable_x64(float64):
        CALLS[name](X.iloc[:, :11], y)
        compilations.clear()
        CALLS[name](X.iloc[1:, :11], y.iloc[1:])
        CALLS[name](X, y)
    assert not compilations


@pytest.mark.slow
@pytest.mark.float64
@pytest.mark.parametrize(
    "shape, options",
    [(TALL, {}), (WIDE, {"prior": bl.priors.Horseshoe(weights=np.arange(200.0))})]
    + [
        pytest.param(TALL, options, marks=very_slow)
        for options in (
            {"strategy": "coordinate"},
            {"prior": bl.priors.ElasticNet(1.0)},
            {"family": "binomial"},
            {"prior": bl.priors.LaplacePlusSparse(), "strategy": "kernel"},
        )
    ],
)
def test_padding_changes_no_draw(shape, options):
    X, y = regression(shape, family=options.get("family", "gaussian"))
    X = X[:, :10] if shape == TALL else X
    options = options | {"num_warmup": 10, "num_samples": 10, "keep_local_scales": True}
    padded = bl.sample(KEY, X, y, **options)
    # A small direct call runs on the CPU, and an accelerator has other moves for some priors.
    with jax.default_device(jax.devices("cpu")[0]):
        exact = jax.jit(lambda X, y: bl.sample(KEY, X, y, **options))(X, y)
    assert padded.chains.sampler.target.Z.shape[1] > exact.chains.sampler.target.Z.shape[1]
    for name in ("coef", "intercept", "sigma", "scale", "local_scales"):
        np.testing.assert_allclose(getattr(padded, name), getattr(exact, name), 1e-6, 1e-9)


@pytest.mark.slow
@pytest.mark.float64
@pytest.mark.parametrize("family", ["gaussian", pytest.param("binomial", marks=very_slow)])
def test_padding_changes_no_path(family):
    X, y = regression(WIDE, family=family)
    solve = jax.jit(bl.lasso_path, static_argnames=("family", "num_lams"))
    for l2 in (0.0, 30.0):
        options = {"family": family, "num_lams": 130, "l2": l2}
        padded, exact = bl.lasso_path(X, y, **options), solve(X, y, **options)
        np.testing.assert_allclose(padded.coef, exact.coef, atol=1e-11)


def doubled(x):
    return 2 * x


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "folder", lambda: tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def compiles(folder, compilations):
    """Whether a new process would have to compile for this length."""

    def call(length=3):
        compilations.clear()
        with precision.direct_call():
            assert np.asarray(Program(doubled, ())(np.ones(length))).tolist() == [2.0] * length
        return bool(compilations)

    return call


def entries(folder):
    return sorted(folder.rglob("*.pkl"))


def test_a_program_is_compiled_once(compiles):
    assert [compiles(), compiles(), compiles(4)] == [True, False, True]


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "swap"])
def test_a_damaged_entry_is_rebuilt(compiles, folder, damage):
    compiles()
    (entry,) = entries(folder)
    content = bytearray(entry.read_bytes())
    if damage == "flip":
        content[len(content) // 2] ^= 1
    elif damage == "swap":
        compiles(4)
        content = next(other for other in entries(folder) if other != entry).read_bytes()
    entry.write_bytes(content[: {"cut": len(content) // 2, "empty": 0}.get(damage)])
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("fact", ["processor", "_installation"])
def test_another_processor_or_version_has_its_own_programs(compiles, monkeypatch, fact):
    compiles()
    monkeypatch.setattr(store, fact, lambda: ("another",))
    assert compiles()


def test_the_store_is_bounded(compiles, folder, monkeypatch):
    compiles(2)
    monkeypatch.setattr(store, "MOST_BYTES", int(2.5 * entries(folder)[0].stat().st_size))
    for length in range(3, 7):
        compiles(length)
    assert len(entries(folder)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on mappings is Linux's")
@pytest.mark.parametrize("scarce", [False, True])
def test_old_programs_are_unloaded_if_mappings_are_scarce(folder, monkeypatch, tmp_path, scarce):
    limit = tmp_path / "max_map_count"
    limit.write_text(f"{100 if scarce else 10**6}\n")
    monkeypatch.setattr(memory, "_MOST_MAPPINGS", limit)
    monkeypatch.setattr(programs, "_loaded", {})
    monkeypatch.setattr(programs, "ALWAYS_KEPT", 2)
    load, sought, program = store.load, [], Program(doubled, ())
    monkeypatch.setattr(store, "load", lambda name: sought.append(name) or load(name))

    def was_loaded(length):
        sought.clear()
        with precision.direct_call():
            assert np.asarray(program(np.ones(length))).tolist() == [2.0] * length
        return not sought

    assert [was_loaded(n) for n in (1, 2, 3, 1, 4)] == [False, False, False, True, False]
    assert [was_loaded(n) for n in (1, 3, 4, 2)] == [True, True, True, not scarce]


@posix
def test_the_store_is_private_or_not_used(compiles, folder):
    compiles()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert compiles()


def test_a_store_that_cannot_be_made_costs_only_time(compiles, folder):
    folder.touch()
    assert compiles() and compiles()


@pytest.mark.parametrize("module", ["__main__", "builtins"])
def test_a_class_of_the_users_is_never_stored(folder, module):
    class Own(bl.families.Gaussian):
        __module__ = module

    with precision.direct_call():
        Program(lambda family, x: family.mean(x), ())(Own(), np.ones(2))
    assert not entries(folder)


SCRIPT = """
import json, jax, numpy as np, numpyro.distributions as dist, pandas as pd, bayeslasso_jax as bl
X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["secret", "other"])
y = 3 * X.secret + np.sin(np.arange(30))
key, prior, count = jax.random.key(0), bl.priors.Laplace(dist.Gamma(30.0, 7.0), True), []
before = dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: count.append(event.endswith("backend_compile_duration"))
)
found = [bl.sample(key, X, y, prior, num_samples=5).scale, bl.lasso(X, y, 1.0).coef]
assert before.items() <= jax.config.values.items()
compiled = sum(count)
for shape in ((4,), (2, 4)):  # Loading a program must leave the caller's own keys usable.
    draw = jax.vmap(lambda key: jax.random.poisson(key, 1.0))
    jax.eval_shape(lambda key: draw(jax.random.split(key, shape).ravel()), key)
print(json.dumps([compiled, [np.asarray(x).tolist() for x in found]]))
"""


def in_new_processes(cache, *settings):
    started = [
        subprocess.Popen(
            [sys.executable, "-W", "error", "-c", SCRIPT],
            env=os.environ | {"XDG_CACHE_HOME": str(cache)} | own,
            cwd=Path(bl.__file__).parents[1],
            stdout=subprocess.PIPE,
        )
        for own in settings
    ]
    return [json.loads(process.communicate()[0]) for process in started]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_new_processes_share_programs_that_hold_no_data(tmp_path):
    # NumPyro orders a Gamma's two fields one way for one of these seeds, and the other for another.
    seeds = [{"PYTHONHASHSEED": str(seed)} for seed in range(4)]
    first, rival = in_new_processes(tmp_path, *seeds[:2])
    assert first[0] + rival[0] > 0 and first[1] == rival[1]
    assert in_new_processes(tmp_path, *seeds[1:]) == [[0, first[1]]] * 3
    for entry in entries(tmp_path):
        content = entry.read_bytes()
        content = gzip.decompress(content[content.index(b"\x1f\x8b") :].rpartition(b"\x94")[0])
        assert b"secret" not in content and b"PRNGImpl" not in content
        assert np.random.default_rng(0).normal(size=1).tobytes() not in content


@very_slow
def test_jaxs_variables_turn_the_store_off_or_move_it(tmp_path):
    in_new_processes(tmp_path, {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    assert not list(tmp_path.iterdir())
    moved = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "moved")}
    moved["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    (first,) = in_new_processes(tmp_path, moved)
    # Now JAX's own cache supplies the programs, and what is stored from those must run too.
    for entry in entries(tmp_path / "moved" / "bayeslasso_jax"):
        entry.unlink()
    assert [in_new_processes(tmp_path, moved)[0][1] for _ in range(2)] == [first[1]] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


def test_no_two_kinds_of_part_have_equal_structures():
    # jit tells its programs apart by these, and compares them whenever their hashes collide.
    def kinds(base):
        return {kind for child in base.__subclasses__() for kind in (child, *kinds(child))}

    parts = [
        kind(**{field.name: (1,) for field in dataclasses.fields(kind)})
        for kind in kinds(Pytree)
        if kind.__module__.startswith("bayeslasso_jax") and not inspect.isabstract(kind)
    ]
    structures = [
        jax.tree.structure(part) for part in (*parts, bl.priors.Laplace(), bl.priors.Gaussian())
    ]
    assert len(parts) > 20
    assert not [(a, b) for a, b in itertools.combinations(structures, 2) if a == b]
