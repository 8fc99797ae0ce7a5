"""Scores, ids and column names, as people spell them."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import Any

_PASSED = "true pass passed yes y correct success succeeded ok ✓ ✔ ✅ wahr vrai verdadero verdadeiro vero waar"
_FAILED = "false fail failed no n incorrect failure wrong ✗ ✘ ❌ falsch faux falso onwaar"
_NO_SCORE = "- \u2013 \u2014 na n/a #n/a <na> nan null none outage"
_SCORE_WORDS: dict[str, float | None] = {
    **dict.fromkeys(_PASSED.split(), 1.0),
    **dict.fromkeys(_FAILED.split(), 0.0),
    **dict.fromkeys(["", *_NO_SCORE.split()]),
}
_NUMBER = re.compile(r"([+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[+-]?[0-9]+)?) ?(%?)")
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)[.,]0+")
_ROUNDING = 1e-9
SUM_WORDS = {"total", "totals", "grandtotal", "overall", "sum"}
MEAN_WORDS = {"total", "totals", "grandtotal", "overall", "average", "avg", "mean"}
_SUMMARY_WORDS = SUM_WORDS | MEAN_WORDS
# What `as_csv` puts before text that a spreadsheet would take for a formula.
_APOSTROPHE = re.compile(r"""(?:^|(?<=[;\t\n]))'(?=(?:[^\S\t\n]|["'\ufeff])*+[=+\-@\uff1d\uff0b\uff0d\uff20])""")


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without what people vary: `Task ID`, `task_id` and `taskId` fold alike."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def quote(value: Any) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def parse_number(value: Any) -> float | None:
    """A number, a percentage or a verdict; None for a blank. Raises ValueError with the cause and the fix."""
    if value is None:
        return None
    if isinstance(value, int | float):
        return None if value != value else float(max(-1e300, min(value, 1e300)))
    if isinstance(value, str):
        word = unicodedata.normalize("NFKC", value).strip().casefold().replace("\u2212", "-")
        if word.rstrip(".") in _SCORE_WORDS:
            return _SCORE_WORDS[word.rstrip(".")]
        if number := _NUMBER.fullmatch(word):
            return float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    raise ValueError(
        f"{quote(value)} is not a score. Write a number from 0 to 1, pass or fail, or nothing for an outage"
    )


def parse_score(value: Any) -> float | None:
    """A score in [0, 1], or None for an outage. Raises ValueError with the cause and the fix."""
    number = parse_number(value)
    if number is None:
        return None
    if not -_ROUNDING <= number <= 1 + _ROUNDING:
        raise ValueError(f"the score {quote(value)} is outside 0 to 1. Rescale the scores, or add % to percentages")
    return min(1.0, max(0.0, number))


def is_score(value: Any) -> bool:
    try:
        return parse_score(value) is not None
    except ValueError:
        return False


def parse_id(value: Any) -> str:
    """One spelling for 7, 7.0 and "7"; empty for a blank. Raises ValueError for a list or an object."""
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if isinstance(value, dict | list):
        raise ValueError(f"{quote(value)} cannot be an id. Use text or a number")
    text = unicodedata.normalize("NFC", as_text(value)).replace("\u00a0", " ").strip().strip("\0\u200b")
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text


def numbered(name: str, copies: Counter[str]) -> str:
    """`name` the first time, then `name-2` and so on."""
    copies[name] += 1
    return f"{name}-{copies[name]}" if copies[name] > 1 else name


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def sole_value(value: Any) -> Any:
    """An object's only value, or None if it has none. Anything else is left as it is."""
    return next(iter(value.values()), None) if isinstance(value, dict) and len(value) < 2 else value


def names_a_summary(name: str) -> bool:
    """Whether a spreadsheet's last row could be called this because it adds up the others."""
    return fold(name).rstrip(":") in _SUMMARY_WORDS


def unescaped(cell: str) -> str:
    """A cell of one of curricle's own tables, as it was before it was made safe for spreadsheets."""
    return _APOSTROPHE.sub("", cell) if "'" in cell else cell
