"""What a component of a harness holds: code or prose, and the placeholders that a program fills in."""

from __future__ import annotations

import json
import re
from pathlib import PurePosixPath

Placeholder = tuple[bool, str]
"""Whether its braces are double, and its name."""

_CODE_FILE = re.compile(r"\.(py|[cm]?[jt]sx?|(ba|z)?sh|ps1|go|rs|java|kt|rb|pl|php|lua|cs|[ch](pp)?|cc|cu|s?css|tex)$")
_CODE_LINE = re.compile(
    r"^(?:#!/|#include\b|from [\w.]+ import |import [\w.]+(?: as \w+)?;?\s*$|class \w+(?:\(.*\))?:\s*$"
    r"|(?:async |export |pub )*(?:def|function|func|fn) \w+\(|(?:const|let|var) \w+ = )",
    re.MULTILINE,
)
FENCED = re.compile(r"```.*?```", re.DOTALL)
_NAME = r"(?P<name>[^\W\d][\w.]*|\d+)"
_PLACEHOLDER = re.compile(
    rf"(?P<double>\{{\{{-? *)?(?(double)|(?<!\{{)\{{){_NAME}"
    r"(?(double) *(?:\|[^{}\n]*)?-?\}\}|(?:![rsa])?(?::[<>^+]?[\d,.]*[dfgs%]?)?\})"
)
# Braces that hang on what precedes them belong to LaTeX, a regular expression or the path of an API.
_ATTACHED = re.compile(r"(?<!\\n)(?<=[\w\])}^/\\])")
_PROSE_SUFFIXES = ("", ".md", ".txt")


def is_code(name: str, text: str) -> bool:
    return bool(_CODE_FILE.search(name) or _CODE_LINE.search(FENCED.sub("", text)))


def is_prose(name: str, text: str) -> bool:
    """Whether a sentence can be added to it without breaking it. In doubt it cannot."""
    if PurePosixPath(name).suffix.lower() not in _PROSE_SUFFIXES or is_code(name, text):
        return False
    try:
        return not isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return True


def placeholders_anywhere(text: str) -> set[Placeholder]:
    return {_identity(found) for found in _PLACEHOLDER.finditer(text)}


def placeholders(name: str, text: str) -> dict[Placeholder, str]:
    """Those that a program is likely to fill in, with their spellings. Code can change along with its templates."""
    if is_code(name, text):
        return {}
    # In a fenced block, braces are part of an example unless they stand for a whole line.
    prose = FENCED.sub(lambda block: "\n".join(filter(_is_placeholder, block[0].splitlines())), text)
    found = {_identity(one): one[0] for one in _PLACEHOLDER.finditer(prose) if not _ATTACHED.match(prose, one.start())}
    if (False, "0") not in found:
        found = {identity: spelling for identity, spelling in found.items() if not identity[1].isdigit()}
    # Beside single braces, double ones are how a format string writes a literal brace.
    return {identity: spelling for identity, spelling in found.items() if not identity[0]} or found


def _is_placeholder(line: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(line.strip()))


def _identity(placeholder: re.Match[str]) -> Placeholder:
    return bool(placeholder["double"]), placeholder["name"]
