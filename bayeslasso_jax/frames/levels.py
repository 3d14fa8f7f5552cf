"""The labels of a category: how they are written, ordered and recognised."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

_ANSWERS = dict.fromkeys(["no", "n", "false", "f"], "0") | dict.fromkeys(
    ["yes", "y", "true", "t"], "1"
)
_YES_OR_NO = ({"yes", "y", "no", "n"}, {"true", "t", "false", "f"}, {"yes", "no", "true", "false"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def as_label(value: Any) -> str:
    """One missing cell makes pandas hold the code 3 as 3.0, which is still the label "3"."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def fold(text: str) -> str:
    """Without case, extra spaces or character width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _key(label: str) -> str:
    key = fold(label)
    key = key.removesuffix(".") or key
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key


def keys(labels: Iterable[str], among: Collection[str]) -> list[str]:
    """What labels have in common if they are spellings of one level of the category ``among``."""
    known = set(map(_key, among))
    answers = _ANSWERS if any(known <= words for words in _YES_OR_NO) else {}
    return [answers.get(key, key) for key in map(_key, labels)]


def in_order(labels: Collection[str]) -> list[str]:
    """Numbers by value, then text without regard to case; no comes before yes."""
    ranked = (
        (float(key) if _NUMBER.fullmatch(key) else float("inf"), key, label)
        for key, label in zip(keys(labels, labels), labels, strict=True)
    )
    return [label for *_, label in sorted(ranked)]


def find(labels: Sequence[str], levels: Sequence[str]) -> list[int | None]:
    """Each label's place among the levels: as it is written, or else as another spelling of one."""
    exact = {level: k for k, level in enumerate(levels)}
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    loose: dict[str, list[int]] = {}
    for k, key in enumerate(keys(levels, levels)):
        loose.setdefault(key, []).append(k)
    only = {key: places[0] for key, places in loose.items() if len(places) == 1}
    pairs = zip(labels, keys(labels, levels), strict=True)
    return [exact.get(label, only.get(key)) for label, key in pairs]
