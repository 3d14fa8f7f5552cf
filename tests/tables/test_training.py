import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayeslasso_jax.tables import read_table, read_training_rows, training
from tests.tables.designs import design, like

TRAIN = "size,region,pets,y\n3,north,yes,1.5\n1,south,no,2\n4, NORTH,Y,7\n1,east,no,3\n5,north,no,4"


def test_a_shrunk_category_keeps_every_level(read):
    fit = read_training_rows(read(TRAIN), " Y")
    assert list(fit.encoding.names) == [
        "size",
        "region=east",
        "region=north",
        "region=south",
        "pets=Y",
    ]
    assert_array_equal(design(fit)[:3], [[3, 0, 1, 0, 1], [1, 0, 0, 1, 0], [4, 0, 1, 0, 1]])
    assert any("'north' = 'NORTH'" in note for note in fit.notes)


def test_an_unshrunk_category_is_identified_beside_the_intercept(read):
    fit = read_training_rows(read(TRAIN), "y", unshrunk=["Region"], drop=["pets"])
    assert list(fit.encoding.names) == ["size", "region=east", "region=south"]
    assert fit.reading["unshrunk"] == ["region"]
    assert np.linalg.matrix_rank(np.c_[np.ones(5), design(fit)[:, 1:]]) == 3


@pytest.mark.parametrize(
    ("zero", "one"),
    [("0", "1"), ("No", "yes"), ("FALSE", "true"), ("9", "10"), ("$5", "$10"), ("cat", "dog")],
)
def test_two_values_make_a_yes_or_no_target(column, zero, one):
    table = column([one, zero, zero, one])
    fit = read_training_rows(table, "x")
    assert (fit.schema.family, fit.schema.labels) == ("binomial", (zero, one))
    assert fit.y.tolist() == [1, 0, 0, 1]
    assert any(f"'{one}' is 1" in note for note in fit.notes)
    assert read_training_rows(table, "x", positive=zero.upper()).y.tolist() == [0, 1, 1, 0]


def test_a_target_may_spell_its_two_numbers_in_several_ways(column):
    assert read_training_rows(column(["1.0", "1", "0", "0.000"]), "x").y.tolist() == [1, 1, 0, 0]


def test_two_numbers_can_be_fitted_as_numbers(column):
    assert read_training_rows(column([5, 9, 5]), "x", family="gaussian").y.tolist() == [5, 9, 5]


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("sise", {}, "--target: .*Did you mean 'size'"),
        ("region", {}, "line 5, column 'region': 'east'.*only one row"),
        ("pets", {"positive": "maybe"}, "--positive must be one of"),
        ("pets", {"family": "gaussian"}, "needs numbers"),
        ("y", {"family": "binomial"}, "needs two values"),
        ("y", {"drop": ["y"]}, "both --drop and --target"),
        ("y", {"drop": ["size"], "keep": ["size"]}, "both --drop and --keep"),
        ("y", {"drop": ["size", "region", "pets"]}, "no columns to fit"),
    ],
)
def test_bad_choices_are_explained(read, target, options, message):
    with pytest.raises(ValueError, match=message):
        read_training_rows(read(TRAIN), target, **options)


def test_missing_cells_stop_the_fit_or_are_dropped_on_request(column):
    table = column(["1", "", "NA", "4", "2", "8"])
    with pytest.raises(ValueError, match=r"'x' on lines 3, 4.*--drop-missing"):
        read_training_rows(table, "y")
    fit = read_training_rows(table, "y", drop_missing=True)
    assert (design(fit)[:, 0].tolist(), fit.y.tolist()) == ([1, 4, 2, 8], [0.5, 10.5, 6.5, 2.5])
    assert fit.X.index.tolist() == [2, 5, 6, 7]
    assert "left out 2 of 6 rows" in fit.notes[0]
    assert len(read_training_rows(table, "y", drop=["x"]).y) == 6
    assert (
        "x=NA" in read_training_rows(column(["EU", "NA", "EU"]), "y", na_values=[]).encoding.names
    )


DAYS = pd.date_range("2024-01-10 09:30", periods=6, freq="17D")
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%y", "%d.%m.%Y", "%b %d, %Y", "%d-%b-%y", "%A %d %B %Y", "%Y-%m"]
DATE_FORMATS += ["%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%B %Y", "%H:%M"]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        *(("x", list(DAYS.strftime(form)), "dates") for form in DATE_FORMATS),
        ("SaleDate", [45306, 45325, 45301, 45325], "dates"),
        ("Row", range(1, 7), "row number"),
        ("store_id", [7, 3, 7, 9], "named like an ID"),
        ("Unnamed: 0", [7, 3, 8, 9], "no name"),
        ("x", [f"P{i}" for i in range(12)], "12 different texts"),
        ("x", ["2", "2.0", "2"], "constant"),
        ("x", ["a", "A", "a"], "constant"),
        ("x", ["", "", ""], "empty"),
    ],
)
def test_columns_that_are_not_predictors_are_left_out_by_name(column, name, cells, reason):
    fit = read_training_rows(column(cells, name), "y")
    assert list(fit.encoding.names) == ["z"]
    (note,) = (note for note in fit.notes if note.startswith(f"Left out column '{name}'"))
    assert reason in note


def test_heuristics_can_be_overridden(column):
    table = column(range(8, 14))
    assert design(read_training_rows(table, "y", keep=["x"]))[:, 0].tolist() == list(range(8, 14))
    assert read_training_rows(table, "y", categorical=["x"]).encoding.names[:3] == (
        "x=8",
        "x=9",
        "x=10",
    )


@pytest.mark.parametrize(
    ("cells", "caution"), [(["02134", "10001", "02134"], "zeros"), ([45306, 45325, 45301], "dates")]
)
def test_weak_doubts_are_notes(column, cells, caution):
    fit = read_training_rows(column(cells), "y")
    assert list(fit.encoding.names) == ["x", "z"]
    assert caution in fit.notes[0]


def test_too_many_indicators_are_refused(column, monkeypatch):
    monkeypatch.setattr(training, "MOST_DENSE", 100)
    with pytest.raises(ValueError, match="'x' has 12 levels"):
        read_training_rows(column([f"P{i}" for i in range(12)]), "y", categorical=["x"])


def test_a_second_file_is_encoded_like_the_first(read):
    fit = read_training_rows(read(TRAIN), "y")
    text = "PETS;other;Region;size\ntrue;a;South;2,5\n\nno;b;;1\nno;c;east;7\n"
    new = like(fit, read(text), drop_missing=True)
    assert_array_equal(design(new), [[2.5, 0, 0, 1, 1], [7, 1, 0, 0, 0]])
    assert new.X.index.tolist() == [2, 5]
    assert np.isnan(new.y).all()
    partly = like(fit, read(TRAIN.replace(",7", ",")))
    assert_array_equal(partly.y, [1.5, 2, np.nan, 3, 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,region,pets\n1,west,no", "line 2, column 'region': 'west' did not occur"),
        ("size,regio,pets\n1,east,no", "no column 'region'.*Did you mean 'regio'"),
        ("size,region,pets\nbig,east,no", "'big' is not a number"),
        ("size,region,pets\n5%,east,no", "'5%' is not written as in the fitted file"),
        ("size,region,pets\n1,,no", "'region' on line 2"),
    ],
)
def test_a_second_file_that_does_not_match_is_an_error(read, text, message):
    fit = read_training_rows(read(TRAIN), "y")
    with pytest.raises(ValueError, match=message):
        like(fit, read(text))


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
    fit = read_training_rows(read("Export\n\n" + frame.to_csv(sep=";", decimal=",")), "score")
    assert_array_equal(design(fit), np.c_[frame.Spend, pd.get_dummies(frame.Plan), frame.Active])
    assert_array_equal(fit.y, frame.Score)


CELLS = ["1", "2.5", "3,5", "1.234", "a", "B", "yes", "no", "", "NA", "5%", "2024-01-02", '"', "."]


@pytest.mark.slow
def test_any_table_is_refused_or_encodes_itself_again(tmp_path):
    path, accepted = tmp_path / "any.csv", []

    @settings(max_examples=150)
    @given(st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2), max_size=6))
    def holds(rows):
        path.write_text("a;b;y\n" + "".join(f"{a};{b};{i * i}\n" for i, (a, b) in enumerate(rows)))
        try:
            fit = read_training_rows(table := read_table(path), "y", drop_missing=True)
        except ValueError:
            return
        accepted.append(rows)
        # A column that was left out in the end may have cost the fit some rows.
        rows = np.isin(table.lines, fit.X.index)
        columns = {name: cells[rows] for name, cells in table.columns.items()}
        again = like(fit, dataclasses.replace(table, columns=columns, lines=table.lines[rows]))
        assert np.isfinite(design(fit)).all()
        assert design(fit).shape == (len(fit.y), len(list(fit.encoding.names)))
        assert_array_equal(design(again), design(fit))
        assert_array_equal(again.y, fit.y)

    holds()
    assert len(accepted) >= 10


def test_a_number_can_stand_for_a_missing_cell(column):
    table = column(["1.5", "-999", "2.5", "0.25", "4.5"])
    built = read_training_rows(table, "y", na_values=["-999"], drop_missing=True)
    assert design(built)[:, 0].tolist() == [1.5, 2.5, 0.25, 4.5]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("year", range(1990, 2020)),
        ("price index", [104, 99, 112, 130]),
        ("inner ID", [1.5, 2.25, 3]),
    ],
)
def test_years_and_indexes_of_prices_are_data(column, name, cells):
    assert read_training_rows(column(cells, name), "y").X[name].tolist() == list(cells)


@pytest.mark.parametrize(
    "levels", [["T1", "T2", "T3"], ["10-20", "21-30", "31+"], ["March", "May"]]
)
def test_stages_bands_and_months_are_labels_and_not_dates(column, levels):
    assert list(read_training_rows(column(levels * 3), "y").X["x"].cat.categories) == levels


def test_gaps_are_filled_in_both_files_but_never_in_the_target(read):
    text = TRAIN.replace("1,south", "NA,south") + "\n2,east,no,"
    with pytest.raises(ValueError, match="1 of 6 rows: 'y' on line 7"):
        read_training_rows(read(text), "y", fill_missing=True)
    fit = read_training_rows(read(text), "y", fill_missing=True, drop_missing=True)
    assert_array_equal(design(fit)[:2, :2], [[3, 0], [3.25, 1]])
    assert_array_equal(
        design(like(fit, read("size,region,pets\n,,no"))), [[3.25, 1, 0.2, 0.6, 0.2, 0]]
    )


def test_a_second_file_is_not_read_with_another_decimal_mark_unless_it_says_so(read):
    fit = read_training_rows(read("p\tx\ty\n1.200\t1,5\t1\n900\t2,5\t4\n30\t1\t9"), "y")
    with pytest.raises(ValueError, match=r"'1\.200' is ambiguous"):
        like(fit, read("p\tx\n1.200\t5"))
    assert [like(fit, read(f"p\tx\n1.200\t5{mark}5")).X["p"].item() for mark in ",."] == [1200, 1.2]
