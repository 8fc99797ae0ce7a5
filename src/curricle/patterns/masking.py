"""Blanks what varies from task to task in a message, and leaves its template."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from curricle.patterns.vocabulary import COMMON, FAULT, FUNCTION_WORDS, WORD

SLOT = re.compile("\ue000\\d+\ue001")
"""Stands for a value that `cut_values` took out."""

_QUOTED = (
    r"""(?<!\w)(?:"(?:[^"\\\n]|\\.){0,2000}"|'(?:[^'\\\n]|\\.|'(?=\w)){0,2000}'|`[^`\n]{1,400}`|“[^”\n]{0,400}”)"""
)
_VALUE_START = re.compile(  # A level such as [ERROR] is no value, and nor is what an assertion checks.
    rf"```[^`]*```|{_QUOTED}|(?<=:)<[^<>\n]{{0,400}}>"
    rf"|(?P<opens>\[(?![A-Z]{{3,8}}\])|\{{"
    r"|(?<![\w.])(?<!assert )(?<!assert not )[A-Za-z_][\w.]{1,100}(?<!Error)(?<!Exception)\((?!s\)))"
)
_BRACKET = re.compile(rf"{_QUOTED}|[(){{}}\[\]]")
_DETAIL = re.compile(
    r"(?P<noise>\\[nt]|\b(?:at |in |on )?(?:step|turn|line|attempt) #?\d+\b)"
    r"|\bhttps?://\S+|(?<![\w.+-])[\w.+-]+@[\w.-]+|(?<![\w.-])[\w.-]*(?:/[\w.-]+){2,}"  # addresses and paths
    r"|(?<![\w./-])[\w/-]{2,}\.[a-z]{1,4}\b(?![.(]\w)(?:::\w+)*"  # file names
    r"|(?P<status>\b(?:HTTP|status|code|error|signal)\W{1,3}\d{1,3}\b)"
    r"|(?a:(?<![\w$#])[$#]?(?=[^\W\d]{0,40}\d)\w+(?:[-:.,/]\d\w*)*%?)",  # numbers, dates and ids
    re.IGNORECASE,
)
_OPENERS = frozenset("`'\"“<[{(")
_DEEPEST = 16
_ECHO_WORDS = 3
_SHORT_TASK = 60


def cut_values(text: str) -> tuple[str, list[str]]:
    """The text with a slot for each quotation, structure and call, and those values."""
    text = text.replace("\ue000", "")
    if _OPENERS.isdisjoint(text):
        return text, []
    pieces: list[str] = []
    values: list[str] = []
    position = 0
    while match := _VALUE_START.search(text, position):
        end = closing(text, match.end() - 1) if match["opens"] else match.end()
        pieces += [text[position : match.start()], f"\ue000{len(values)}\ue001"]
        values.append(text[match.start() : end])
        position = end
    return "".join([*pieces, text[position:]]), values


def restore_values(text: str, values: list[str]) -> str:
    return SLOT.sub(lambda slot: values[int(slot[0][1:-1])], text)


def closing(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`, or the end of the line if the value was cut short."""
    line_end = text.find("\n", start) % (len(text) + 1)
    spread = line_end - start <= 2  # A bracket that ends its line opens a value of several lines.
    depth = 0
    for match in _BRACKET.finditer(text, start, start + 4000 if spread else line_end):
        depth += (match[0] in ("(", "{", "[")) - (match[0] in (")", "}", "]"))
        if depth == 0:
            return match.end()
        if depth > _DEEPEST:
            break
    return line_end


@lru_cache(maxsize=1024)
def without_details(text: str) -> str:
    """One line, with numbers, ids, addresses and slots as ellipses."""
    text = _DETAIL.sub(lambda found: found["status"] or (" " if found["noise"] else "…"), SLOT.sub("…", text))
    text = re.sub(r"\(\s*\)|[\x00-\x08\x0e-\x1f\ud800-\udfff]|([-=_*#~])\1{2,}", "", " ".join(text.split()))
    text = re.sub(r"\s*([,.:;])(?:\s*[,.:;])*(?=\s|$)", r"\1", text)
    text = re.sub(r"…(?:[\s,:_-]*…)+", "…", " ".join(text.split()))
    text = text.rstrip(" ,.:;")
    clauses = re.split(r"[,;] ", text)
    if len(set(clauses)) < len(clauses):  # How often a complaint is repeated says nothing of its cause.
        text = "; ".join(dict.fromkeys(clauses))
    return text.lstrip(" ,.:;-…*•")


def cut_echo(text: str, task: str, values: list[str]) -> str:
    """Moves to `values` what only repeats the task: runs of its words, and its single words that name a subject."""
    if not task:
        return text
    asked = WORD.findall(task.lower())
    words = [word for word in WORD.finditer(text) if text[word.start() - 1 : word.start()] != "\ue000"]
    lowered = [word[0].lower() for word in words]
    runs, known = set(_runs(asked)), set(asked)
    echoed = {first + n for first, run in enumerate(_runs(lowered)) if run in runs for n in range(_ECHO_WORDS)}
    # A long task shares ordinary words with any complaint, so there only names count.
    subjects = {
        place
        for place, word in enumerate(lowered)
        if word in known and len(word) > 2 and word not in COMMON and not FAULT.match(word)
        if len(asked) <= _SHORT_TASK or (place and words[place][0].istitle())
    }
    for blanked in (echoed | subjects, echoed):
        if sum(word not in FUNCTION_WORDS for place, word in enumerate(lowered) if place not in blanked) >= 2:
            for place in sorted(blanked, reverse=True):
                text = f"{text[: words[place].start()]}\ue000{len(values)}\ue001{text[words[place].end() :]}"
                values.append(words[place][0])
            break
    return text


def ends(text: str, length: int) -> str:
    """Verdicts and errors tend to come first or last."""
    return text if len(text) <= length else f"{text[: length // 2]} … {text[3 - length // 2 :]}"


def _runs(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(_ECHO_WORDS)), strict=False)
