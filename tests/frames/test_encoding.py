import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bayeslasso_jax import frames
from tests.frames.clinic import by_hand, clinic


def encode(X, weights=None, unshrunk=None, fill_missing=False, has_constant=True):
    return frames.encode(X, None, weights, unshrunk, fill_missing, has_constant)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.astype({"site": object, "sex": "category", "age": "Float64"}),
        lambda X: X.astype({"site": "string[pyarrow]", "age": object}),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"site": pl.Categorical, "sex": pl.Categorical}),
        lambda X: pl.from_pandas(X).cast({"site": pl.Enum(["north", "South", "unused", "west"])}),
    ],
)
def test_every_kind_of_frame_gives_the_design_made_by_hand(convert):
    X, _ = clinic()
    found = encode(convert(X)).X
    assert list(found) == list(by_hand(X))
    assert_array_equal(found, by_hand(X))


def test_numbers_are_left_as_they_are():
    X = by_hand(clinic()[0])
    assert encode(X).X is X and encode(X).encoding is None


@pytest.mark.parametrize(
    "options",
    [
        {"unshrunk": "site"},
        {"weights": {"site": 0}},
        {"weights": [1, 0, 1]},
        {"weights": pd.Series({"sex": 1, "site": 0, "age": 1})},
        {"weights": {"site=north": 0, "site=west": 0}},
    ],
)
def test_an_unshrunk_category_is_measured_against_its_commonest_level(options):
    encoded = encode(clinic()[0], **options)
    assert encoded.encoding.names == ("age", "site=north", "site=west", "sex=m")
    assert encoded.weights.tolist() == [1, 0, 0, 1]


def test_without_an_intercept_one_unshrunk_category_keeps_every_level():
    X = encode(clinic()[0], unshrunk=["site", "sex"], has_constant=False).X
    assert np.linalg.matrix_rank(X) == X.shape[1] == 5


def test_gaps_are_filled_from_the_training_rows_alone():
    X, _ = clinic(gaps=True)
    encoded = encode(X, unshrunk="age", fill_missing=True)
    assert encoded.weights.tolist() == [0] + [1] * 6
    assert_array_equal(encoded.X["site is missing"], X["site"].isna())
    new = pd.DataFrame({"sex": [None, "m"], "site": [None, "west"], "age": [None, 1e6], "id": 1})
    expected = [[X["age"].mean(), 1, 0, 0, 0, 1, np.mean(X["sex"] == "m")], [1e6, 0, 0, 0, 1, 0, 1]]
    assert_allclose(encoded.encoding.transform(new), expected)


def test_a_new_row_may_spell_a_level_another_way_unless_that_is_ambiguous():
    X = pd.DataFrame({"code": pd.Categorical([1, 2, 3]), "gene": ["AA", "Aa", "bb"]})
    encoding = encode(X).encoding
    found = encoding.transform(pd.DataFrame({"code": [2.0, 3.0], "gene": ["Aa", " BB"]}))
    assert_array_equal(found, encoding.transform(X)[1:])
    with pytest.raises(ValueError, match="'gene' has 'aa', which no fitted row had"):
        encoding.transform(X.assign(gene="aa"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            {"site": lambda X: X["site"].mask(X.index == 103)},
            {},
            "'site' has missing.* 103.*fill_m",
        ),
        ({"seen": pd.Timestamp("2024-01-01")}, {}, "'seen' holds dates"),
        ({"who": [f"P{k}" for k in range(60)]}, {}, "'who' has 60 different texts"),
        ({"dose": ["1.5", "2.5", "?"] * 20}, {}, r"'dose' holds numbers as text, and '\?'"),
        ({"none": np.nan}, {"fill_missing": True}, "'none' is empty"),
        ({"sex=m": 1.0}, {}, "'sex=m' would name two columns"),
        ({}, {"unshrunk": ["Age"]}, "'Age', but X has no such column"),
        ({}, {"weights": {"agee": 0}}, "unexpected 'agee'"),
        ({}, {"weights": pd.Series({"age": 0})}, "missing 'site', 'sex'"),
        ({}, {"weights": [1, 1]}, "each of the 3 columns of X, but has 2"),
    ],
)
def test_what_cannot_be_encoded_is_named(change, options, message):
    with pytest.raises(ValueError, match=message):
        encode(clinic()[0].assign(**change), **options)


def test_a_very_large_design_is_sparse(monkeypatch):
    X = pd.DataFrame({"x": np.arange(90.0), "g": pd.Categorical(np.arange(90) % 30)})
    dense = encode(X).X
    monkeypatch.setattr(frames.encoding, "MOST_DENSE", 1000)
    encoded = encode(X)
    assert scipy.sparse.issparse(encoded.encoding.transform(X))
    assert_array_equal(encoded.X.sparse.to_coo().toarray(), dense)


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "A", "b ", None]), st.none() | st.floats(-9, 9)), max_size=9
    )
)
def test_a_row_is_encoded_alike_wherever_it_stands(rows):
    X = pd.DataFrame([("a", 1.0), ("c", 2.0), *rows], columns=["g", "x"])
    encoded = encode(X, fill_missing=True)
    assert np.isfinite(encoded.X).all(axis=None)
    for k in range(len(X)):
        assert_array_equal(encoded.encoding.transform(X.iloc[[k], ::-1])[0], encoded.X.iloc[k])
