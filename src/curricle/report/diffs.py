"""The difference between two harnesses, as lines for a page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from curricle.core.line_diff import changed_lines
from curricle.report.text import clip, page_bytes, visible

_CONTEXT_LINES = 2
_CONTEXT_CHARACTERS = 100
_MARKUP_BYTES = 40


@dataclass(frozen=True)
class Line:
    """In a line that was edited, `text` is the part that changed, between `lead` and `trail`."""

    kind: Literal["file", "same", "gap", "added", "removed"]
    text: str
    lead: str = ""
    trail: str = ""


@dataclass(frozen=True)
class Diff:
    lines: list[Line]
    added: int
    removed: int
    left_out: int


def diff(components: Iterable[tuple[str, str | None, str | None]], room: int) -> Diff:
    """From the name, old text and new text of each changed component. It takes about `room` bytes at most."""
    lines = [line for name, old, new in components for line in _component(name, old, new)]
    kinds = [line.kind for line in lines]
    shown, left = [], room
    for line in lines:
        left -= _MARKUP_BYTES + page_bytes(line.lead + line.trail)
        if left < _MARKUP_BYTES:
            break
        # One long line must leave room for the line that replaces it.
        text = clip(line.text, min(left, max(room // 3, _CONTEXT_CHARACTERS)))
        shown.append(Line(line.kind, text, line.lead, line.trail))
        left -= page_bytes(text)
    return Diff(shown, kinds.count("added"), kinds.count("removed"), len(lines) - len(shown))


def _component(name: str, old: str | None, new: str | None) -> Iterator[Line]:
    yield Line("file", name + (" (new)" if old is None else " (deleted)" if new is None else ""))
    before, after = (visible(text or "").splitlines() for text in (old, new))
    if before == after:
        yield Line("gap", "Only line ends or unseen characters differ." if old and new else "Empty.")
        return
    done = 0
    for removed, added in changed_lines(before, after):
        yield from _context(before[done : removed.start], leading=done > 0, trailing=True)
        yield from _edit(before[removed], after[added])
        done = removed.stop
    yield from _context(before[done:], leading=True, trailing=False)


def _context(lines: list[str], *, leading: bool, trailing: bool) -> Iterator[Line]:
    first, last = _CONTEXT_LINES * leading, len(lines) - _CONTEXT_LINES * trailing
    for number, line in enumerate(lines):
        if not first <= number < last:
            yield Line("same", line if len(line) <= 2 * _CONTEXT_CHARACTERS else f"{line[:_CONTEXT_CHARACTERS]}…")
        elif number == first and leading and trailing:
            yield Line("gap", "⋯")


def _edit(removed: list[str], added: list[str]) -> Iterator[Line]:
    if len(removed) != len(added):
        yield from (Line("removed", line) for line in removed)
        yield from (Line("added", line) for line in added)
        return
    # A prompt is often one long line, in which the change would be lost.
    for old, new in zip(removed, added, strict=True):
        head, tail = _shared_ends(old, new)
        head = head if head == len(old) else old.rfind(" ", 0, head) + 1
        lead = "…" * (head > _CONTEXT_CHARACTERS) + old[max(head - _CONTEXT_CHARACTERS, 0) : head]
        trail = old[len(old) - tail :][:_CONTEXT_CHARACTERS] + "…" * (tail > _CONTEXT_CHARACTERS)
        yield Line("removed", old[head : len(old) - tail], lead, trail)
        yield Line("added", new[head : len(new) - tail], lead, trail)


def _shared_ends(one: str, other: str) -> tuple[int, int]:
    most = min(len(one), len(other))
    head = next((n for n in range(most) if one[n] != other[n]), most)
    return head, next((n for n in range(most - head) if one[-1 - n] != other[-1 - n]), most - head)
