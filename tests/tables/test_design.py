import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayeslasso_jax.tables import apply_encoding, build_design, design, read_table

TRAIN = "size,region,pets,y\n3,north,yes,1.5\n1,south,no,2\n4, NORTH,Y,7\n1,east,no,3\n5,north,no,4"


def test_a_shrunk_category_keeps_every_level(read):
    fit = build_design(read(TRAIN), " Y")
    assert fit.encoding.names == ["size", "region=east", "region=north", "region=south", "pets=Y"]
    assert_array_equal(fit.X[:3], [[3, 0, 1, 0, 1], [1, 0, 0, 1, 0], [4, 0, 1, 0, 1]])
    assert any("'north' = 'NORTH'" in note for note in fit.notes)


def test_an_unshrunk_category_is_identified_beside_the_intercept(read):
    fit = build_design(read(TRAIN), "y", unshrunk=["Region"], drop=["pets"])
    assert fit.encoding.names == ["size", "region=east", "region=south"]
    assert fit.encoding.shrunk.tolist() == [True, False, False]
    assert np.linalg.matrix_rank(np.c_[np.ones(5), fit.X[:, 1:]]) == 3


@pytest.mark.parametrize(
    ("zero", "one"), [("0", "1"), ("No", "yes"), ("FALSE", "true"), ("9", "10"), ("cat", "dog")]
)
def test_two_values_make_a_yes_or_no_target(column, zero, one):
    table = column([one, zero, zero, one])
    fit = build_design(table, "x")
    assert (fit.encoding.family, fit.encoding.labels) == ("binomial", (zero, one))
    assert fit.y.tolist() == [1, 0, 0, 1]
    assert f"'{one}' is 1" in fit.notes[0]
    assert build_design(table, "x", positive=zero.upper()).y.tolist() == [0, 1, 1, 0]


def test_a_target_may_spell_its_two_numbers_in_several_ways(column):
    assert build_design(column(["1.0", "1", "0", "0.000"]), "x").y.tolist() == [1, 1, 0, 0]


def test_two_numbers_can_be_fitted_as_numbers(column):
    assert build_design(column([5, 9, 5]), "x", family="gaussian").y.tolist() == [5, 9, 5]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("sise", {}, "--target: .*Did you mean 'size'"),
        ("region", {}, "line 5, column 'region': 'east'.*only one row"),
        ("pets", {"positive": "maybe"}, "--positive must be one of"),
        ("pets", {"family": "gaussian"}, "needs numbers"),
        ("y", {"family": "binomial"}, "needs two values"),
        ("y", {"drop": ["y"]}, "is the target"),
        ("y", {"drop": ["size"], "keep": ["size"]}, "both --drop and --keep"),
        ("y", {"drop": ["size", "region", "pets"]}, "no columns to fit"),
    ],
)
def test_bad_choices_are_explained(read, target, options, message):
    with pytest.raises(ValueError, match=message):
        build_design(read(TRAIN), target, **options)


def test_missing_cells_stop_the_fit_or_are_dropped_on_request(column):
    table = column(["1", "", "NA", "4", "2", "8"])
    with pytest.raises(ValueError, match=r"'x' on lines 3, 4 \(written 'NA'\).*--drop-missing"):
        build_design(table, "y")
    fit = build_design(table, "y", drop_missing=True)
    assert (fit.X[:, 0].tolist(), fit.y.tolist()) == ([1, 4, 2, 8], [0.5, 10.5, 6.5, 2.5])
    assert (fit.rows.tolist(), fit.lines.tolist()) == ([0, 3, 4, 5], [2, 5, 6, 7])
    assert "left out 2 of 6 rows" in fit.notes[0]
    assert len(build_design(table, "y", drop=["x"]).y) == 6
    assert "x=NA" in build_design(column(["EU", "NA", "EU"]), "y", na_values=[]).encoding.names


DAYS = pd.date_range("2024-01-10 09:30", periods=6, freq="17D")
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%y", "%d.%m.%Y", "%b %d, %Y", "%d-%b-%y", "%A %d %B %Y", "%Y-%m"]
DATE_FORMATS += ["%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%B %Y", "%H:%M"]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        *(("x", list(DAYS.strftime(form)), "dates") for form in DATE_FORMATS),
        ("SaleDate", [45306, 45325, 45301, 45325], "dates"),
        ("x", range(1, 7), "row number"),
        ("store_id", [7, 3, 7, 9], "named like an ID"),
        ("Unnamed: 0", [7, 3, 8, 9], "no name"),
        ("x", [f"P{i}" for i in range(12)], "12 different texts"),
        ("x", ["2", "2.0", "2"], "constant"),
        ("x", ["a", "A", "a"], "constant"),
        ("x", ["", "", ""], "empty"),
    ],
)
def test_columns_that_are_not_predictors_are_left_out_by_name(column, name, cells, reason):
    fit = build_design(column(cells, name), "y")
    assert fit.encoding.names == ["z"]
    assert fit.notes[0].startswith(f"Left out column '{name}'")
    assert reason in fit.notes[0]


def test_heuristics_can_be_overridden(column):
    table = column(range(8, 14))
    assert build_design(table, "y", keep=["x"]).X[:, 0].tolist() == list(range(8, 14))
    assert build_design(table, "y", categorical=["x"]).encoding.names[:3] == ["x=8", "x=9", "x=10"]


@pytest.mark.parametrize(
    ("cells", "caution"), [(["02134", "10001", "02134"], "zeros"), ([45306, 45325, 45301], "dates")]
)
def test_weak_doubts_are_notes(column, cells, caution):
    fit = build_design(column(cells), "y")
    assert fit.encoding.names == ["x", "z"]
    assert caution in fit.notes[0]


def test_too_many_indicators_are_refused(column, monkeypatch):
    monkeypatch.setattr(design, "MAX_ENTRIES", 100)
    with pytest.raises(ValueError, match="'x' has 12 levels"):
        build_design(column([f"P{i}" for i in range(12)]), "y", categorical=["x"])


def test_a_second_file_is_encoded_like_the_first(read):
    encoding = build_design(read(TRAIN), "y").encoding
    text = "PETS;other;Region;size\ntrue;a;South;2,5\n\nno;b;;1\nno;c;east;7\n"
    new = apply_encoding(encoding, read(text), drop_missing=True)
    assert_array_equal(new.X, [[2.5, 0, 0, 1, 1], [7, 1, 0, 0, 0]])
    assert (new.rows.tolist(), new.lines.tolist()) == ([0, 2], [2, 5])
    assert np.isnan(new.y).all()
    partly = apply_encoding(encoding, read(TRAIN.replace(",7", ",")))
    assert_array_equal(partly.y, [1.5, 2, np.nan, 3, 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,region,pets\n1,west,no", "line 2, column 'region': 'west' did not occur"),
        ("size,regio,pets\n1,east,no", "needs 'region'.*Did you mean 'regio'"),
        ("size,region,pets\nbig,east,no", "'big' is not a number"),
        ("size,region,pets\n5%,east,no", "'5%' is not written as in the fitted file"),
        ("size,region,pets\n1,,no", "'region' on line 2"),
    ],
)
def test_a_second_file_that_does_not_match_is_an_error(read, text, message):
    encoding = build_design(read(TRAIN), "y").encoding
    with pytest.raises(ValueError, match=message):
        apply_encoding(encoding, read(text))


def test_a_messy_export_needs_no_options(read):
    rng = np.random.default_rng(0)
    n = 3000
    frame = pd.DataFrame(
        {
            "Customer": [f"C{i:05}" for i in range(n)],
            "Joined": pd.date_range("2015-01-01", periods=n).strftime("%d.%m.%Y"),
            "Spend": rng.normal(size=n),
            "Plan": rng.choice(["basic", "plus", "pro"], n),
            "Active": rng.random(n) < 0.5,
            "Score": rng.normal(size=n),
        }
    )
    fit = build_design(read("Export\n\n" + frame.to_csv(sep=";", decimal=",")), "score")
    assert_array_equal(fit.X, np.c_[frame.Spend, pd.get_dummies(frame.Plan), frame.Active])
    assert_array_equal(fit.y, frame.Score)


CELLS = ["1", "2.5", "3,5", "1.234", "a", "B", "yes", "no", "", "NA", "5%", "2024-01-02", '"', "."]


def test_any_table_is_refused_or_encodes_itself_again(tmp_path):
    path, accepted = tmp_path / "any.csv", []

    @settings(max_examples=150)
    @given(st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=6))
    def holds(rows):
        path.write_text("a;b;y\n" + "".join(f"{a};{b};{i * i}\n" for i, (a, b) in enumerate(rows)))
        try:
            fit = build_design(table := read_table(path), "y", drop_missing=True)
        except ValueError:
            return
        accepted.append(rows)
        again = apply_encoding(fit.encoding, table, drop_missing=True)
        assert np.isfinite(fit.X).all()
        assert fit.X.shape == (len(fit.y), len(fit.encoding.names))
        assert_array_equal(again.X, fit.X)
        assert_array_equal(again.y, fit.y)

    holds()
    assert len(accepted) >= 10


def test_a_number_can_stand_for_a_missing_cell(column):
    table = column(["1.5", "-999", "2.5", "0.25", "4.5"])
    built = build_design(table, "y", na_values=["-999"], drop_missing=True)
    assert built.X[:, 0].tolist() == [1.5, 2.5, 0.25, 4.5]
