"""CSV that a spreadsheet will not execute."""

import csv
import io
import re

import pandas as pd

_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The frame, without its index, as CSV in which text that would be a formula gets a ``'``."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return "" if pd.isna(value) else value
        risky = _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value)
        return f"'{value}" if risky else value

    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(cell, frame.columns))
    writer.writerows(map(cell, row) for row in frame.itertuples(index=False, name=None))
    text = buffer.getvalue()
    # Excel needs a byte-order mark to read UTF-8; other readers are spared it where they can be.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")
