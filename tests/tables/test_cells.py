import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeslasso_jax.tables import read_training_rows
from bayeslasso_jax.tables.spelling import parse_number
from tests.tables.designs import design


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_grouped_numbers_round_trip(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(text, marks[1])[0] == cents / 100


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_floats_are_read_exactly(value):
    assert parse_number(repr(value).replace(".", ","), ",")[0] == value


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12%", "50 %", "0"], [0.12, 0.5, 0]),
        (["$1,200.50", "($3)", "-$4"], [1200.5, -3, -4]),
        (["1.200,5 €", "−3 €", "7"], [1200.5, -3, 7]),
        (["1,234", "12,34,567", "5"], [1234, 1234567, 5]),
    ],
)
def test_formatted_numbers_are_read_and_reported(column, cells, values):
    fit = read_training_rows(column(cells), "y")
    assert design(fit)[:, 0].tolist() == values
    assert "'x' has formatted numbers" in fit.notes[0]


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_three_digits_after_a_mark_need_evidence(read, mark, other):
    text = f"x;y\n1{mark}234;1\n5;2\n7;9\n"
    with pytest.raises(ValueError, match=r"line 2, column 'x': '1.234' is ambiguous.*--decimal"):
        read_training_rows(read(text), "y")
    for decimal, value in ((mark, 1.234), (other, 1234)):
        assert design(read_training_rows(read(text, decimal=decimal), "y"))[0, 0] == value
        assert design(read_training_rows(read(text + f"8;2{decimal}5"), "y"))[0, 0] == value


@pytest.mark.parametrize("cell", ["abc", "<5", "1_000", "-", "#DIV/0!", "1,5", "inf", "1e999"])
def test_a_stray_cell_is_an_error_with_its_line(column, cell):
    with pytest.raises(ValueError, match=f"line 4, column 'x': '{cell}'"):
        read_training_rows(column(["1.5", "2.5", cell, "4.5"]), "y")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["12%", "0.5", "3%"], "'0.5' is not in the unit"),
        (["$1", "€2", "$3"], "'€2' is not in the unit"),
        (["1 kg", "2 kg", "5 kg"], "Remove 'kg'"),
        (["inf", "-inf", "inf", "1"], "'inf' is not a number"),
        (["?"] * 5 + ["1", "2"], "'[?]' is not a number"),
    ],
)
def test_doubtful_numbers_never_become_a_category(column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_training_rows(column(cells), "y")
