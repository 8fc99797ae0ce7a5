"""Users' text, cut to size for a page, and figures in words."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from markupsafe import escape

from curricle.core.secrets import redact
from curricle.core.wording import counted, dollars, percent

if TYPE_CHECKING:
    from curricle.evaluation.score import Score
    from curricle.report.account import Estimate

_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_GAP = " […] "


def visible(text: str) -> str:
    """Without keys, and with a mark in place of each character that could hide or reorder its neighbours."""
    return _INVISIBLE.sub("\ufffd", redact(text).replace("\r\n", "\n"))


def page_bytes(text: str) -> int:
    return len(escape(text).encode())


def clip(text: str, room: int) -> str:
    """Visible text that takes about `room` bytes of a page at most. The end is kept too, since errors come last."""
    whole = text = visible(text)
    keep = min(len(whole), room)
    while keep and (len(text) > room or page_bytes(text) > room):
        keep = keep * 9 // 10
        text = whole[: keep - keep // 3] + _GAP + whole[len(whole) - keep // 3 :]
    return text


def one_line(text: str, room: int) -> str:
    return clip(" ".join(text.split()), room)


def share_of(total: int, among: int, most: int) -> int:
    """The room for each of several texts, which keeps a section's size fixed however long the run."""
    return min(total // max(among, 1), most)


def with_interval(score: Estimate | Score | None, if_missing: str = "") -> str:
    if score is None:
        return if_missing
    interval = "" if score.low is None or score.high is None else f" [{percent(score.low)}, {percent(score.high)}]"
    return percent(score.mean) + interval


def rough_percent(share: float) -> str:
    return f"{max(share, 0.001):.1%}" if 0 < share < 0.01 else f"{share:.0%}"


def budget(rollouts: int | None, usd: float | None) -> str:
    return " and ".join([*([counted(rollouts, "rollout")] if rollouts else []), *([dollars(usd)] if usd else [])])
