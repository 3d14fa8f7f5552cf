"""What the text of a single cell can mean, and how cells are quoted in messages."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

MISSING_WORDS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "null")

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł)"


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    # Groups of two before the last are the Indian lakh and crore.
    groups = rf"(?:(?:[{group}]\d{{3}})+|(?:[{group}]\d\d)+[{group}]\d{{3}})"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>{_CURRENCY}) ?(?P<late_sign>-)?)?"
        rf"(?=[{point}]?\d)(?:(?P<grouped>[1-9]\d{{0,2}}{groups})|(?P<whole>\d*))"
        rf"(?:[{point}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
        rf"(?: ?(?P<after>%|{_CURRENCY}))?(?(open)\))"
    )


_NUMBER = {".": _number_pattern(".", ", '’"), ",": _number_pattern(",", ". '’")}
_TYPOGRAPHY = str.maketrans("−–\u00a0\u202f\u2009", "--   ")
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR = r"(?:1[89]|20)\d\d"
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?(?: ?[a-z]{1,4})?(?: ?[-+][\d:]{2,5})?"
_CALENDAR = "|".join(
    [
        r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?",
        r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)",
        rf"{_YEAR}[-/][01]?\d|[01]?\d[-/]{_YEAR}",
        rf"{_YEAR}[- ]?(?:q[1-4]|w\d\d(?:-\d)?)|q[1-4][- /]?{_YEAR}",
        rf"{_DAY}[-/. ]*(?:of )?{_MONTH}(?:[-/, ]*\d{{2,4}})?",
        rf"(?:{_YEAR}[-/ ])?{_MONTH}[-/ ]*(?:{_DAY}(?:[-/, ]+\d{{2,4}})?|{_YEAR}|\d\d)",
        rf"{_DAY}[-. ]+(?:de )?[^\W\d]{{3,10}}[-. ]+(?:de )?{_YEAR}",
        r"\d{4}年\d\d?月(?:\d\d?日)?|\d{8}t\d{4,6}z?",
    ]
)
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?:{_CALENDAR})"
    rf"(?:(?:t|,? (?:at )?){_TIME}(?: {_YEAR})?)?|{_TIME}",
    re.IGNORECASE,
)
COMPACT_DATE = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])")
GROUPED_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class Number(NamedTuple):
    value: float
    unit: str
    grouped: bool


def parse_number(cell: str, decimal: str) -> Number | None:
    """The number that ``cell`` spells with this decimal mark, if any. ``12%`` is 0.12."""
    cell = cell.translate(_TYPOGRAPHY)
    match = _NUMBER[decimal].fullmatch(cell)
    if match is None:
        infinite = _INFINITY.fullmatch(cell)
        return Number(float("inf"), "", False) if infinite else None
    part = match.groupdict("")
    whole = part["whole"] or re.sub(r"\D", "", part["grouped"])
    value = float(f"{whole}.{part['fraction']}{part['exponent']}")
    if part["open"] or "-" in (part["sign"], part["late_sign"]):
        value = -value
    unit = part["after"] or part["before"]
    return Number(value / 100 if unit == "%" else value, unit, bool(part["grouped"]))


def decimal_marks(cell: str) -> str:
    """The decimal marks under which ``cell`` is a number: none, one or both."""
    return "".join(mark for mark in ".," if parse_number(cell, mark))


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(" ".join(cell.split())) is not None


def fold(text: str) -> str:
    """The form in which names and labels are compared: without case or extra spaces."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Sequence[object], limit: int = 8) -> str:
    shown = ", ".join(quote(item) if isinstance(item, str) else str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
