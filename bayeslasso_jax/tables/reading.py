"""CSV, TSV, xlsx and Parquet files, each through its library."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np

from bayeslasso_jax.frames.levels import fold
from bayeslasso_jax.tables.layout import Rows, lay_out
from bayeslasso_jax.tables.table import Table, listing, quote

MAX_BYTES = 200_000_000
MAX_CELLS = 10_000_000
_SAMPLE = 16_000
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".gz", ".zip", ".feather"}


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    skip_footer: int | None = None,
    prefix: str = "--",
) -> Table:
    """The extension chooses the format. The options are those of docs/tables.md."""
    path, suffix = Path(path), Path(path).suffix.lower()
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {decimal!r}.")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path}: {suffix} files are not read. Save it as CSV, xlsx or Parquet.")
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    _check_size(path, size=len(content))
    if suffix in (".parquet", ".pq"):
        with _damage_reported(path, "Parquet"):
            return _read_parquet(path, content, decimal)
    if suffix in (".xlsx", ".xlsm"):
        with _damage_reported(path, "an xlsx workbook"):
            rows, separator = _sheet_rows(path, content, sheet, prefix), None
    else:
        rows, separator = _text_rows(path, content, encoding, separator)
    blank = Table(str(path), {}, np.zeros(0), separator, decimal, prefix)
    return lay_out(blank, rows, header_line, skip_footer)


def _check_size(path: Path, *, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES or cells > MAX_CELLS:
        raise ValueError(
            f"{path} is too large: the limit is {MAX_BYTES // 10**6} MB, unpacked, and "
            f"{MAX_CELLS:,} cells. Keep fewer rows or columns, or use the Python API."
        )


@contextmanager
def _damage_reported(path: Path, kind: str) -> Iterator[None]:
    """A damaged file surfaces as almost any exception of the zip, XML or Arrow code beneath."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            yield
    except Exception as error:
        if str(error).startswith(str(path)):
            raise
        raise ValueError(
            f"{path} cannot be read as {kind} ({quote(error)}). It may be damaged, protected by a "
            "password, or of another format than its extension says: save it again."
        ) from error


def _text_rows(path: Path, content: bytes, encoding: Any, separator: Any) -> tuple[Rows, str]:
    try:
        text = content.decode(encoding or "utf-8").removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError("it has NUL bytes")
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or pass "
            "--encoding: cp1252 for Excel's CSV on Western Windows, utf-16 for its 'Unicode Text'."
        ) from None
    if declared := re.match(r'"?sep=([^\r\n])"?[,;\t ]*(?=[\r\n])', text, re.IGNORECASE):
        text, separator = text[declared.end() :], separator or declared[1]
    if not separator:
        # In a wide file, the sample must reach past the header.
        sample = text[: min(max(3 * text.find("\n"), _SAMPLE), 10 * _SAMPLE)]
        dialect = clevercsv.Detector().detect(sample, delimiters=list("\t;|,"))
        separator = (dialect and dialect.delimiter) or ","
    separator = "\t" if separator in ("tab", r"\t") else separator
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator must be one character or 'tab', not {separator!r}.")
    _check_size(path, cells=text.count(separator) + max(text.count("\n"), text.count("\r")))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = {}, 1
    try:
        for record in reader:
            rows[line], line = list(map(str.strip, record)), reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: a quotation mark is not closed at the end of its cell "
            f"({error}). Correct it, or pass --separator if {separator!r} is not the separator."
        ) from None
    return rows, separator


def _sheet_rows(path: Path, content: bytes, name: str | None, prefix: str) -> Rows:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def rows(sheet: Any) -> Iterator[tuple[int, list]]:
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows.
        cells = 0
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            _check_size(path, cells=(cells := cells + len(values)))
            texts = ("" if x is None else str(x) if isinstance(x, bool) else x for x in values)
            yield line, [unescape(x).strip() if isinstance(x, str) else x for x in texts]

    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if name is None:
        filled = [s for s in visible if any(x != "" for _, row in rows(s) for x in row)]
        chosen = filled or visible[:1]
    else:
        chosen = [s for s in book.worksheets if fold(s.title) == fold(name)]
        chosen = chosen or [s for k, s in enumerate(visible, 1) if str(k) == name.strip()]
    if len(chosen) != 1:
        fault = "data on several sheets:" if chosen else f"no sheet {name!r}, but"
        titles = listing([sheet.title for sheet in chosen or visible])
        raise ValueError(f"{path} has {fault} {titles}. Choose one with {prefix}sheet.")
    saved = dict(rows(chosen[0]))
    if (cell := _uncalculated(content, archive, chosen[0].title, saved)) is not None:
        raise ValueError(
            f"{path}, cell {cell}: its formula has never been calculated. Open the workbook in a "
            "spreadsheet program, recalculate it, and save it."
        )
    return saved


def _uncalculated(content: bytes, archive: zipfile.ZipFile, title: str, saved: Rows) -> str | None:
    """A program that writes formulas stores nothing, or 0, for each, and asks for a calculation."""
    import openpyxl

    sheets = (archive.read(name) for name in archive.namelist() if "sheets/" in name)
    has_formulas = any(re.search(rb"<(\w+:)?f[ >]", xml) for xml in sheets)
    if not (has_formulas and b"fullCalcOnLoad" in archive.read("xl/workbook.xml")):
        return None
    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[title]
    sheet.reset_dimensions()
    formulas = [cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    blank = all(saved[cell.row][cell.column - 1] in ("", 0) for cell in formulas)
    return formulas[0].coordinate if formulas and blank else None


def _read_parquet(path: Path, content: bytes, decimal: str | None) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
    meta = file.metadata
    size = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
    _check_size(path, size=size, cells=meta.num_rows * meta.num_columns)
    frame = file.read().to_pandas()
    indexes = [name for name in frame.index.names if name and name not in frame]
    frame = frame.reset_index(indexes).rename(columns=lambda name: " ".join(str(name).split()))
    if frame.empty or not frame.columns.is_unique:
        raise ValueError(f"{path} has no rows of data, or two columns of one name.")
    columns = {}
    for name, cells in frame.items():
        typed = cells.astype(object).where(cells.notna(), "")
        columns[name] = np.array(
            [str(x).strip() if isinstance(x, str | bool | np.ndarray | dict) else x for x in typed],
            object,
        )
    # pandas reads no categorical of numbers back as one, but its metadata remembers.
    declared = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
    categories = {x["name"] for x in declared if x["pandas_type"] == "categorical"}
    categories |= set(frame.select_dtypes("category"))
    lines = np.arange(len(frame)) + 1
    return Table(str(path), columns, lines, None, decimal, categories=categories, indexes=indexes)
