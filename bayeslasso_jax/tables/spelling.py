"""What a single cell can mean."""

import re
from decimal import Decimal
from numbers import Real
from typing import Any

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł)"
# Groups of two before the last are the Indian lakh and crore.
_NUMBER = {
    point: re.compile(
        rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>{_CURRENCY}) ?(?P<late>-)?)?(?=[{point}]?\d)"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{group}\d\d)+{group}\d{{3}})|\d*)"
        rf"(?:[{point}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
        rf"(?: ?(?P<after>%|{_CURRENCY}))?(?(open)\))"
    )
    for point, group in ((".", "[, '’]"), (",", "[. '’]"))
}
_TYPOGRAPHY = str.maketrans("−–\u00a0\u202f\u2009", "--   ")
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]*(?:ary|ch|il|ust|ber)|[eyt])?\b"
)
_DATE = re.compile(
    r"\b\d{1,4}(?:[-/.年] ?\d\d?[-/.月] ?\d|:\d\d\b)|^(?:19|20)\d\d(?:[-/][01]?\d|[- ]?[qw]\d\d?)$"
    rf"|^(?:[01]?\d[-/]|q\d[- ]?)(?:19|20)\d\d$|\d(?:st|nd|rd|th)?\W*{_MONTH}|\b{_MONTH}\W*\d"
    r"|^\d\d?\W+(?:de )?[^\W\d]{3,10}\W+(?:de )?(?:19|20)\d\d$",
    re.IGNORECASE,
)


def parse_number(cell: Any, point: str) -> tuple[float, str] | None:
    """The value and the unit that a cell has with this decimal mark. ``12%`` is 0.12."""
    if not isinstance(cell, str):
        return (float(cell), "") if isinstance(cell, Real | Decimal) else None
    if not (match := _NUMBER[point].fullmatch(cell.translate(_TYPOGRAPHY))):
        return None
    part = match.groupdict("")
    value = float(re.sub(r"\D", "", part["whole"]) + f".{part['fraction']}{part['exponent']}")
    value *= -1 if part["open"] or "-" in (part["sign"], part["late"]) else 1
    return value / (100 if part["after"] == "%" else 1), part["after"] or part["before"]


def decimal_marks(text: str) -> str:
    """The decimal marks under which it is a number: none, one or both."""
    return "".join(point for point in ".," if parse_number(text, point))


def is_number(cell: Any) -> bool:
    is_infinite = str(cell).casefold().lstrip("+-") in ("inf", "infinity", "∞")
    return bool(is_infinite or parse_number(cell, ".") or parse_number(cell, ","))


def is_date(cell: Any) -> bool:
    return bool(_DATE.search(cell)) if isinstance(cell, str) else not is_number(cell)
