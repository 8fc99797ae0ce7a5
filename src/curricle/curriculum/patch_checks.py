"""What can be found wrong with a patch by reading it, before a rollout is paid for.

A fault that is missed costs one batch, and a false alarm can block every patch, so each check leans to letting pass.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from curricle.core.components import FENCED, Placeholder, is_code, placeholders, placeholders_anywhere
from curricle.core.records import Harness, texts
from curricle.core.secrets import keys_in
from curricle.curriculum.settings import Settings

_FENCE = re.compile(r"^[ \t]*```(?:(?!```).)*$|```[ \t\r]*$", re.MULTILINE)
_OPENING = r"(?:<(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis)"
_STARTS_WITH_REASONING = re.compile(rf"\s*{_OPENING}")
_REASONING_BLOCK = re.compile(r"^(?:<think>|\[THINK\]|<\|channel\|>analysis)", re.MULTILINE)
_REASONING_TAG = re.compile(rf"{_OPENING}|(?<![ \t\"'`(])(?P<closing></(?:think|thinking)>|\[/THINK\])(?![\"'`])")


def reason_to_refuse(harness: Harness, parent: Harness, seed: Harness, settings: Settings) -> str | None:
    """Why the patched harness is not worth a rollout, in words for its writer. None if nothing is wrong with it."""
    return new_key(harness, parent, seed) or next(_faults(texts(harness), texts(parent), seed, settings), None)


def new_key(harness: Harness, parent: Harness, seed: Harness) -> str | None:
    """The reason to refuse a harness that brings in a known key. Such a harness must not be stored either."""
    for name, text in harness.items():
        for key, variable in keys_in(f"{name}\n{text}").items() if text != parent.get(name) else ():
            if not any(key in old for earlier in (parent, seed) for pair in earlier.items() for old in pair):
                return f"it holds the key {variable}. A harness should read its keys from the environment"
    return None


def _faults(harness: Harness, parent: Harness, seed: Harness, settings: Settings) -> Iterator[str]:
    for name in dict.fromkeys([*harness, *parent]):
        text, old = harness.get(name, ""), parent.get(name, "")
        if text == old:
            continue
        if _has_leftover_reasoning(text, old, seed.get(name, "")):
            yield f"{name} has the writer's reasoning left in it. Give only the new text"
        if _has_open_fence(text) and not _has_open_fence(old) and not is_code(name, old or text):
            yield f"{name} leaves a ``` block open, as if it had been cut off. Give the whole text"
        for key, variable in keys_in(old).items():
            if key not in text and f"[secret:{variable}]" in text:
                yield f"{name} has [secret:{variable}] in place of the key. Leave that line as it was"
        if settings.keep_placeholders and (dropped := _dropped_placeholders(name, harness, parent, seed)):
            yield f"{name} no longer has {', '.join(dropped[:5])}. Keep each placeholder: it is filled in at run time"
        # A component that is too long already may still be edited, so long as it does not grow.
        if (most := settings.max_component_chars) and len(text) > max(most, len(old)):
            yield f"{name} has {len(text):,} characters, and the limit is {most:,}. Make it shorter"


def _has_leftover_reasoning(text: str, old: str, original: str) -> bool:
    """A harness may well speak of these tags. What counts is a reply's own shape, where the parent lacked it."""
    if any(has(text) and not has(old) for has in (_STARTS_WITH_REASONING.match, _closes_unopened_reasoning)):
        return True
    return any(tag not in old and tag not in original for tag in _REASONING_BLOCK.findall(FENCED.sub("", text)))


def _closes_unopened_reasoning(text: str) -> bool:
    """Some chat templates open the reasoning themselves, so that the reply only closes it."""
    first = _REASONING_TAG.search(text)
    return bool(first and first["closing"])


def _has_open_fence(text: str) -> bool:
    return text.count("```") % 2 == 1 and len(_FENCE.findall(text)) % 2 == 1


def _dropped_placeholders(name: str, harness: Harness, parent: Harness, seed: Harness) -> list[str]:
    def present(within: Harness, component: str) -> set[Placeholder]:
        return placeholders_anywhere(within.get(component, ""))

    required = placeholders(name, seed.get(name, ""))
    dropped = (required.keys() & present(parent, name)) - present(harness, name)
    for other in harness if dropped else ():
        dropped -= present(harness, other) - present(parent, other)  # It was moved there.
    return [spelling for placeholder, spelling in required.items() if placeholder in dropped]
