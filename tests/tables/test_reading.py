import io

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from bayeslasso_jax.tables import read_table, read_training_rows, reading
from tests.tables.designs import design

CLEAN = "area,region,y\n1.125,north,10.5\n2.25,Zürich,-3\n4.5,north,7.25\n3,Zürich,1\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
X = [[1.125, 0], [2.25, 1], [4.5, 0], [3, 1]]
Y = [10.5, -3, 7.25, 1]


def assert_clean(table):
    fit = read_training_rows(table, "y")
    assert_array_equal(design(fit), X)
    assert_array_equal(fit.y, Y)
    assert [name.lower() for name in fit.encoding.names] == ["area", "region=zürich"]
    return fit


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Sales, by region\nMarch,,\n\n" + CLEAN,
    "title with commas": "Sales, by region, 2024\n" + GERMAN,
    "commas in the names": GERMAN.replace("y\n", "y;cost, net\n")
    .replace("\n", ";\n")
    .replace("net;", "net"),
    "sep line": "\ufeffsep=;\r\n" + GERMAN,
    "spaces and case": CLEAN.replace("area,region,y", " AREA , Region, Y "),
    "saved index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_gives_the_clean_result(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN + "Total,,15.75\n", "line 6: 'Total'.*--skip-footer 1", {"skip_footer": 1}),
        (CLEAN + "\nSource: us\n* draft\n", "line 7.*--skip-footer 2", {"skip_footer": 2}),
        (CLEAN + "10.875,x,15.75\n", "line 6: .*sums.*--skip-footer 1", {"skip_footer": 1}),
        (CLEAN + ",Mean,3.9\n,SD,6\n", "line 6: 'Mean'.*--skip-footer 2", {"skip_footer": 2}),
        (CLEAN.replace(",", ":"), "--separator", {"separator": ":"}),
        ("a,b,c\n" + CLEAN, "no column 'y'.*'a', 'b', 'c'.*--header-line", {"header_line": 2}),
    ],
)
def test_the_message_names_the_cause_and_the_option_fixes_it(read, content, message, fix):
    with pytest.raises(ValueError, match=message):
        read_training_rows(read(content), "y")
    assert_clean(read(content, **fix))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,y\n", "no rows of data"),
        (CLEAN.partition("\n")[2], "line 1: '1.125'.*look like data"),
        ("a, A ,y\n1,2,3\n", "columns 1 and 2 are both named"),
        (CLEAN.replace("-3", "-3,5"), "line 3: the row has 4 cells, and the header 3"),
        (CLEAN.replace(",-3", ""), "line 3: the row has 2 cells, and the header 3"),
        ("a,y\n1,5,2\n3,5,4\n", "line 2: the row has 3 cells, and the header 2"),
        (CLEAN.replace("2.25", '"2.25'), "line 3: a quotation mark"),
        (CLEAN + CLEAN, "line 6: the header is repeated"),
    ],
)
def test_broken_layouts_are_located(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_lines_count_titles_blanks_and_breaks_inside_cells(read):
    table = read('Title\n\nnote,y\n"a\nb",1\n\nc,2\n')
    assert table.lines.tolist() == [4, 7]
    assert "line 1: skipped above the header, starting 'Title'" in table.notes[0]


def test_numbers_can_be_column_names(read):
    assert list(read("400,402,y\n1,2,3\n").columns) == ["400", "402", "y"]
    assert list(read("0,1\n5,6\n", header_line=1).columns) == ["0", "1"]


@pytest.mark.parametrize("decimal", [None, ","])
def test_parquet_and_xlsx_match_csv(tmp_path, decimal):
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis([9, 4, 7, 1])
    frame["when"] = pd.date_range("2024-01-01", periods=4)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    for name in ("a.parquet", "a.xlsx"):
        notes = assert_clean(read_table(tmp_path / name, decimal=decimal)).notes
        assert any("'when': it holds dates" in note for note in notes)


def test_several_sheets_need_a_choice(read):
    content = workbook(First=[["a", "y"], [1, 2]], Second=[["b", "y"], [3, 4]])
    with pytest.raises(ValueError, match=r"sheets: 'First', 'Second'.*--sheet"):
        read(content, "a.xlsx")
    with pytest.raises(ValueError, match="no sheet 'Third'"):
        read(content, "a.xlsx", sheet="Third")
    assert "b" in read(content, "a.xlsx", sheet=" second").columns
    assert "a" in read(workbook(Only=[["a", "y"], [1, 2]]), "a.xlsx").columns


def test_a_sheet_tells_stored_numbers_from_text(read):
    def first(*cells):
        rows = [["a", "y"], *zip(cells, ["1,5", "2,5", "7,5"], strict=True)]
        return design(read_training_rows(read(workbook(S=rows), "a.xlsx"), "y"))[0, 0]

    assert first(1.125, 2.375, 5) == 1.125
    with pytest.raises(ValueError, match=r"row 2, column 'a': '1\.125' is ambiguous"):
        first("1.125", "2.375", 5)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls"])
def test_a_file_of_another_format_is_a_value_error(read, name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_large_files_are_refused(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 10)
    parquet = pd.read_csv(io.StringIO(CLEAN)).to_parquet()
    files = {"a.csv": CLEAN, "a.parquet": parquet, "a.xlsx": workbook(S=[[1, 2, 3]] * 5)}
    for name, content in files.items():
        with pytest.raises(ValueError, match=f"{name} is too large"):
            read(content, name)


@pytest.mark.parametrize(
    ("content", "options", "suggested"),
    [
        ("1,2\n3,4\n", {}, "--other-header-line 1"),
        ("a,b\n3,4\n", {"header_line": 9}, "--other-header-line points"),
        ("a,A\n3,4\n", {}, "--other-header-line if"),
        ("a,b\n3,4\n5,6\n7,8,9\n", {}, "--separator, --other-header-line"),
        ("a,b\n3,4\n", {"skip_footer": 5}, "--other-skip-footer must"),
        ("a,b\n3,4\n5\n6,7\n", {}, "or --other-skip-footer"),
        ("a,b\n3,4\n--sheet\n", {}, "'--sheet' .* --other-skip-footer 1 .* --other-skip-footer 0"),
    ],
)
def test_messages_name_the_callers_options(read, content, options, suggested):
    with pytest.raises(ValueError, match=suggested):
        read(content, prefix="--other-", **options)


def test_parquet_keeps_its_own_types(tmp_path):
    frame = pd.DataFrame(
        {"dose": pd.Categorical(["10", "20", "30"] * 2), "y": [1.234, 2, 5, 3, 8, 1]}
    )
    frame["code"], frame["month"] = (
        pd.Categorical([7, 9] * 3),
        pd.period_range("2024-01", periods=6, freq="M"),
    )
    frame.set_axis(pd.Index([4, 9, 2, 7, 5, 11], name="patient")).to_parquet(tmp_path / "a.parquet")
    fit = read_training_rows(read_table(tmp_path / "a.parquet", decimal=","), "y")
    assert (
        "patient" in read_training_rows(read_table(tmp_path / "a.parquet"), "y", keep=["patient"]).X
    )
    assert fit.encoding.names == ("dose=10", "dose=20", "dose=30", "code=9") and fit.y[0] == 1.234
    assert (
        "'patient': it is the saved index" in fit.notes[0]
        and "'month': it holds dates" in fit.notes[1]
    )


def test_a_workbook_is_read_as_its_user_sees_it(tmp_path):
    def write(name, result):
        with xlsxwriter.Workbook(tmp_path / name) as book:
            sheet, hidden = book.add_worksheet(), book.add_worksheet()
            hidden.write_row(0, 0, ["macro", "settings"])
            hidden.very_hidden()
            sheet.write_row(0, 0, ["area\r\n(m2)", "twice", "y"])
            for row, area in enumerate([3, 0, 5], 1):
                sheet.write_row(row, 0, [area, None, row])
                sheet.write_formula(row, 1, f"=2*A{row + 1}", value=result * area)
        return tmp_path / name

    table = read_table(write("calculated.xlsx", 2))
    assert list(table.columns) == ["area (m2)", "twice", "y"] and table.columns[
        "twice"
    ].tolist() == [6, 0, 10]
    with pytest.raises(ValueError, match="cell B2: its formula has never been calculated"):
        read_table(write("not.xlsx", 0))


def test_a_comma_in_every_name_and_cell(read):
    """With few columns, commas split such a file as evenly as semicolons do."""

    def prices(width):
        header = ";".join(f"Preis {k}, netto" for k in range(width))
        return header + ("\n" + ";".join(["5,91", "-1,52"] * (width // 2))) * 3

    assert len(read(prices(2500)).columns) == 2500
    with pytest.raises(ValueError, match=r"'netto;Preis 1'.*--separator"):
        read_training_rows(read(prices(2)), "Preis 1, netto")
