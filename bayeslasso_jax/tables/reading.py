"""CSV, TSV, xlsx and Parquet files as numbered rows of text."""

import csv
import io
import itertools
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

from bayeslasso_jax.tables.cells import GROUPED_OR_DECIMAL, fold, listing, quote
from bayeslasso_jax.tables.layout import Row, lay_out
from bayeslasso_jax.tables.table import Table

MAX_BYTES = 200_000_000
MAX_CELLS = 10_000_000

_SEPARATORS = "\t;,|"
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
    """Read a table, choosing the format by the file's extension.

    Args:
        path: A ``.xlsx``, ``.xlsm``, ``.parquet`` or ``.pq`` file, or else delimited text.
        separator: One character, or ``"tab"``. By default it is worked out from the first lines.
        decimal: ``"."`` or ``","``. By default it is worked out from the numbers.
        encoding: Of a text file; UTF-8 by default.
        sheet: A sheet's name, or its position from 1. Needed when several hold data.
        header_line: The line of column names, from 1. By default titles above it are skipped.
        skip_footer: How many non-blank rows at the bottom are not data. By default a row that
            looks like a total or a footnote is an error; 0 says that it is data.
        prefix: What stands before ``sheet``, ``header-line`` and ``skip-footer`` in the names of
            the options that messages suggest.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ',', not {decimal!r}.")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path}: {suffix} files are not read. Save it as CSV, xlsx or Parquet.")
    with path.open("rb") as file:
        _check_size(path, size=os.fstat(file.fileno()).st_size)
        content = file.read(MAX_BYTES + 1)  # A pipe reports no size.
    _check_size(path, size=len(content))

    if suffix in (".xlsx", ".xlsm"):
        rows, separator = _sheet_rows(path, content, sheet, decimal, prefix), None
        _check_size(path, cells=len(rows) * max((row.width for row in rows), default=0))
    elif suffix in (".parquet", ".pq"):
        rows, separator = _parquet_rows(path, content, decimal), None
        header_line, skip_footer = 0, skip_footer or 0
    else:
        rows, separator = _text_rows(path, _decode(path, content, encoding), separator)
    return lay_out(str(path), rows, separator, decimal, header_line, skip_footer, prefix)


def _check_size(path: Path, *, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES or cells > MAX_CELLS:
        raise ValueError(
            f"{path} is too large: the limit is {MAX_BYTES // 10**6} MB, unpacked, and "
            f"{MAX_CELLS:,} cells. Keep fewer rows or columns, or pass arrays to the Python API."
        )


def _decode(path: Path, content: bytes, encoding: str | None) -> str:
    fix = (
        "Save it as UTF-8, or name its encoding with --encoding (cp1252 for CSV from Excel on "
        "Western Windows, utf-16 for its 'Unicode Text')."
    )
    try:
        text = content.decode(encoding or "utf-8-sig")
    except LookupError:
        raise ValueError(f"--encoding: {encoding!r} is not a known text encoding.") from None
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text ({error}). {fix}") from None
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text (it has NUL bytes). {fix}")
    return text.removeprefix("\ufeff")


def _text_rows(path: Path, text: str, separator: str | None) -> tuple[list[Row], str]:
    declared = re.match(r'"?sep=([^\r\n])"?[,;\t ]*(?=[\r\n])', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() :]
    separator = separator or (declared[1] if declared else _find_separator(text))
    separator = "\t" if separator in ("tab", r"\t") else separator
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(f"--separator must be one character or 'tab', not {separator!r}.")
    _check_size(path, cells=text.count(separator) + max(text.count("\n"), text.count("\r")))

    # Not a StringIO, which would hold a copy at four bytes a character.
    raw = io.BytesIO(text.encode("utf-8", "surrogatepass"))
    lines = io.TextIOWrapper(raw, "utf-8", "surrogatepass", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            if any(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: a quotation mark is not closed at the end of its cell "
            f"({error}). Correct it, or pass --separator if {separator!r} is not the separator."
        ) from None
    return rows, separator


def _find_separator(text: str) -> str:
    """The candidate that splits the longest run of lines evenly.

    ``csv.Sniffer`` is misled by titles and decimal commas. Here decimal commas lose by at least
    the header line, and ties go to the character that is less likely to be part of a cell.
    """
    lines = io.StringIO(text[:2_000_000], newline=None)
    sample = list(itertools.islice(filter(str.strip, lines), 100))

    def longest_run(separator: str) -> int:
        try:
            widths = [len(row) for row in csv.reader(sample, delimiter=separator)]
        except csv.Error:
            return 0
        runs = (len(list(run)) for width, run in itertools.groupby(widths) if width > 1)
        return max(runs, default=0)

    best = max(_SEPARATORS, key=longest_run)
    return best if longest_run(best) else ","


def _as_text(values: Iterable[object], decimal: str | None) -> list[str]:
    def text(value: object) -> str:
        if not isinstance(value, float | Decimal):
            return "" if value is None else str(value).strip()
        digits = "" if value != value else str(value).removesuffix(".0")
        if GROUPED_OR_DECIMAL.fullmatch(digits):
            digits += "0"  # A stored 1.234 is beyond doubt, unlike the text "1.234".
        return digits.replace(".", decimal or ".")

    return [text(value) for value in values]


@contextmanager
def _damage_reported(path: Path, kind: str) -> Iterator[None]:
    # A damaged file surfaces as almost any exception of the zip, XML or Arrow code beneath.
    try:
        yield
    except Exception as error:
        if str(error).startswith(str(path)):
            raise
        reason = quote(str(error) or type(error).__name__)
        raise ValueError(
            f"{path} cannot be read as {kind} ({reason}). It may be damaged, protected by a "
            "password, or of another format than its extension says: save it again."
        ) from error


def _sheet_rows(
    path: Path, content: bytes, sheet: str | None, decimal: str | None, prefix: str
) -> list[Row]:
    # pandas' reader cannot stop at a size limit, and turns error cells into missing ones.
    import openpyxl

    def rows(name: str) -> Iterator[Row]:
        book[name].reset_dimensions()  # Some writers record a wrong size, which would cut rows.
        cells = 0
        for line, values in enumerate(book[name].iter_rows(values_only=True), 1):
            cells += len(values)
            _check_size(path, cells=cells)
            if any(texts := _as_text(values, decimal)):
                yield Row(line, texts)

    with _damage_reported(path, "an xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions.
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, size=sum(member.file_size for member in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        with closing(book):
            names = [each.title for each in book.worksheets]
            if sheet is not None:
                return list(rows(_named_sheet(path, names, sheet, prefix)))
            filled = [name for name in names if next(rows(name), None)]
            if len(filled) > 1:
                raise ValueError(
                    f"{path} has data on several sheets: {listing(filled)}. "
                    f"Choose one with {prefix}sheet."
                )
            return list(rows(filled[0])) if filled else []


def _named_sheet(path: Path, names: list[str], sheet: str, prefix: str) -> str:
    choices = {str(position): name for position, name in enumerate(names, 1)}
    choices |= {fold(name): name for name in names}
    if fold(sheet) not in choices:
        raise ValueError(
            f"{path} has no sheet {quote(sheet)}; {prefix}sheet takes {listing(names)}."
        )
    return choices[fold(sheet)]


def _parquet_rows(path: Path, content: bytes, decimal: str | None) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    with _damage_reported(path, "Parquet"):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        meta = file.metadata
        size = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
        _check_size(path, size=size, cells=meta.num_rows * meta.num_columns)
        data = file.read()
        columns = [_as_text(column.to_pylist(), decimal) for column in data.columns]
    header = Row(0, [name.strip() for name in data.column_names])
    body = enumerate(zip(*columns, strict=True), 1)
    return [header, *(Row(line, list(cells)) for line, cells in body)]
