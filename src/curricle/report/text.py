"""Users' text, cut to size for a page."""

from __future__ import annotations

import re

from markupsafe import escape

from curricle.core.secrets import redact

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
