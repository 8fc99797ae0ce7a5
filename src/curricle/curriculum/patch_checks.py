"""What can be found wrong with a patch by reading it, before a rollout is paid for.

A fault that is missed costs one batch, and a false alarm can block every patch, so each check leans to letting pass.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from curricle.core.records import Harness, texts
from curricle.core.secrets import keys_in
from curricle.curriculum.settings import Settings

_CODE_FILE = re.compile(r"\.(py|[cm]?[jt]sx?|(ba|z)?sh|ps1|go|rs|java|kt|rb|pl|php|lua|cs|[ch](pp)?|cc|cu|s?css|tex)$")
_CODE_LINE = re.compile(
    r"^(?:#!/|#include\b|from [\w.]+ import |import [\w.]+(?: as \w+)?;?\s*$|class \w+(?:\(.*\))?:\s*$"
    r"|(?:async |export |pub )*(?:def|function|func|fn) \w+\(|(?:const|let|var) \w+ = )",
    re.MULTILINE,
)
_FENCE = re.compile(r"^[ \t]*```(?:(?!```).)*$|```[ \t\r]*$", re.MULTILINE)
_FENCED = re.compile(r"```.*?```", re.DOTALL)
_NAME = r"(?P<name>[^\W\d][\w.]*|\d+)"
_PLACEHOLDER = re.compile(
    rf"(?P<double>\{{\{{-? *)?(?(double)|(?<!\{{)\{{){_NAME}"
    r"(?(double) *(?:\|[^{}\n]*)?-?\}\}|(?:![rsa])?(?::[<>^+]?[\d,.]*[dfgs%]?)?\})"
)
# Braces that hang on what precedes them belong to LaTeX, a regular expression or the path of an API.
_ATTACHED = re.compile(r"(?<!\\n)(?<=[\w\])}^/\\])")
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
        if _has_open_fence(text) and not _has_open_fence(old) and not _is_code(name, old or text):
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
    return any(tag not in old and tag not in original for tag in _REASONING_BLOCK.findall(_FENCED.sub("", text)))


def _closes_unopened_reasoning(text: str) -> bool:
    """Some chat templates open the reasoning themselves, so that the reply only closes it."""
    first = _REASONING_TAG.search(text)
    return bool(first and first["closing"])


def _has_open_fence(text: str) -> bool:
    return text.count("```") % 2 == 1 and len(_FENCE.findall(text)) % 2 == 1


def _is_code(name: str, text: str) -> bool:
    return bool(_CODE_FILE.search(name) or _CODE_LINE.search(_FENCED.sub("", text)))


def _dropped_placeholders(name: str, harness: Harness, parent: Harness, seed: Harness) -> list[str]:
    def present(within: Harness, component: str) -> set[tuple[bool, str]]:
        return {_identity(found) for found in _PLACEHOLDER.finditer(within.get(component, ""))}

    required = _placeholders(name, seed.get(name, ""))
    dropped = (required.keys() & present(parent, name)) - present(harness, name)
    for other in harness if dropped else ():
        dropped -= present(harness, other) - present(parent, other)  # It was moved there.
    return [spelling for placeholder, spelling in required.items() if placeholder in dropped]


def _placeholders(name: str, text: str) -> dict[tuple[bool, str], str]:
    """Those that a program is likely to fill in, with their spellings. Code can change along with its templates."""
    if _is_code(name, text):
        return {}
    # In a fenced block, braces are part of an example unless they stand for a whole line.
    prose = _FENCED.sub(lambda block: "\n".join(filter(_is_placeholder, block[0].splitlines())), text)
    found = {_identity(one): one[0] for one in _PLACEHOLDER.finditer(prose) if not _ATTACHED.match(prose, one.start())}
    if (False, "0") not in found:
        found = {identity: spelling for identity, spelling in found.items() if not identity[1].isdigit()}
    # Beside single braces, double ones are how a format string writes a literal brace.
    return {identity: spelling for identity, spelling in found.items() if not identity[0]} or found


def _is_placeholder(line: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(line.strip()))


def _identity(placeholder: re.Match[str]) -> tuple[bool, str]:
    return bool(placeholder["double"]), placeholder["name"]
