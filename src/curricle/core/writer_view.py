"""What a patch writer is shown: no keys, and no data that can pass for part of its prompt."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from curricle.core.records import Harness, digest
from curricle.core.secrets import redact, secret_spans

_FENCE_OR_HEADING = re.compile(r"`{3,}|(?P<indent>\A\s*|(?<=[\n\r\x85\u2028\u2029])[ \t]*)(?=#+\s)")
_STAND_IN = re.compile(r"\[secret:[^\]\s]+\]")
_LEAD_CHARACTERS = 8


def without_keys(value: Any) -> Any:
    """Text, or any nest of mappings and lists, with the keys removed that the store would remove."""
    return _each_text(value, str)


def for_prompt(value: Any) -> Any:
    """Like `without_keys`, with code fences and headings escaped, since GEPA's prompt is built of those."""
    return _each_text(value, partial(_FENCE_OR_HEADING.sub, _escaped))


def masked(harness: Harness) -> Harness:
    """The harness with a stand-in for each key that it holds."""
    return {name: _mask(name, text)[0] for name, text in harness.items()}


def unmasked(edited: Harness, parent: Harness) -> Harness:
    """An edit of `masked(parent)`, with the parent's keys back where the writer left their stand-ins.

    Feedback uses the same stand-in for a known key, and a writer may quote it. So it must follow the same words as
    before, in the same file or in the one that replaces it.
    """
    masks = {name: _mask(name, text) for name, text in parent.items()}

    def restored(name: str, text: str) -> str:
        sources = [name] if name in parent else parent.keys() - edited.keys()
        known = {place: key for source in sources for place, key in masks[source][1].items()}
        return _STAND_IN.sub(lambda one: shaped.get(one[0]) or known.get(_place(text, *one.span()), one[0]), text)

    shaped = {stand_in: key for _, keys in masks.values() for (lead, stand_in), key in keys.items() if lead is None}
    return {
        name: parent[name] if name in parent and text == masks[name][0] else restored(name, text)
        for name, text in edited.items()
    }


def _mask(name: str, text: str) -> tuple[str, dict[tuple[str | None, str], str]]:
    """The masked text, and each key by its place. A key with no name gets a stand-in of its own, good anywhere."""
    shown, position, keys = "", 0, dict[tuple[str | None, str], str]()
    for start, end, variable in secret_spans(text):
        if start >= position:
            stand_in = f"[secret:{variable or digest([name, start], 8)}]"
            shown += text[position:start] + stand_in
            place = _place(shown, len(shown) - len(stand_in), len(shown)) if variable else (None, stand_in)
            keys[place], position = text[start:end], end
    return shown + text[position:], keys


def _place(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(start - _LEAD_CHARACTERS, 0) : start].rpartition("\n")[2].strip(), text[start:end]


def _escaped(found: re.Match[str]) -> str:
    return "\\`" * len(found[0]) if found["indent"] is None else f"{found[0]}\\"


def _each_text(value: Any, convert: Callable[[str], str], name: Any = None) -> Any:
    if isinstance(value, Mapping):
        return {_each_text(key, convert): _each_text(member, convert, key) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_each_text(member, convert) for member in value)
    if value is None or isinstance(value, int | float) or hasattr(value, "to_openai_content_part"):  # GEPA's images.
        return value
    # Some keys are known only by the name that they stand under, such as a header's.
    label, text = f'{name}": "' if isinstance(name, str) else "", str(value)
    safe = convert(redact(label + text).removeprefix(redact(label)))
    return value if safe == text else safe
