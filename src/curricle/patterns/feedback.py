"""Takes feedback apart: what the checker says, what came out, and what should have."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from curricle.patterns import vocabulary
from curricle.patterns.differences import as_text, parsed
from curricle.patterns.masking import SLOT, cut_values, restore_values

Part = Literal["message", "output", "expected", "answer", "task"]

SHORT_MESSAGE = 5
"""In lines. A longer one is a log, or has a payload."""
_HEADING = re.compile(
    r"[ \t>*-]{0,6}([A-Za-z][\w '/()-]{0,40}?)\**[ \t]*:\**(?:[ \t]+|$)|(?:#{1,4}|[-=]{2,80}) ([\w ]{1,40}?)[ :=-]*$"
)
_HEADING_WORDS = 3
_SENTENCE = re.compile(r"[A-Z][a-z]* .*[.!]$")
_END = r"(?=\s*(?:[.,;)?!|](?:\s|$)|$|\(|(?:but|and|instead|got|not|when|while|vs)\b))"
_LINK = r"(?: (?:is|was|were|are|to be(?! [^\W\d]+ \w))\b:?|\s*[:=])"  # "To be valid JSON" is a check, not a value.
_NOUN = rf"(?: (?:{'|'.join(sorted(vocabulary.ANSWERS))}|output|result|response))?"
_TOKEN = r"[\w$+-]+(?:[./:,]\w+)*%?"
_VALUE = rf"\s*(?:(?P<slot>{SLOT.pattern})|(?P<bare>{_TOKEN}(?(link)(?: {_TOKEN}){{0,4}}?)){_END})"
_EXPECTED = re.compile(
    r"\b(?:expect(?:ed|ing)|(?:correct|gold|true|right|reference|target|ground.truth)"
    rf"(?: \w+(?={_LINK})|(?=\s*[:=]))"
    rf"|want(?:ed)?(?=\s*[:=]|\s{SLOT.pattern})|should (?:be|have been)(?=\s{SLOT.pattern}))"
    rf"{_NOUN}(?P<link>{_LINK})?(?! (?:one|ones)\b){_VALUE}",
    re.IGNORECASE | re.MULTILINE,
)
_PRODUCED = re.compile(
    r"\b(?:got|received|pred(?:icted|iction)?|answered|returned|responded|replied|said|gave|actual|found|but was"
    rf"|(?:response|answer|output)(?=\s*[:=]|\s{SLOT.pattern})){_NOUN}(?P<link>{_LINK})?{_VALUE}",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Feedback:
    lines: list[str]
    """The checker's own words."""
    outputs: list[str]
    expected: str | None


def read_feedback(text: str) -> Feedback:
    sections: dict[Part, list[str]] = {"message": [], "output": [], "expected": [], "answer": [], "task": []}
    for part, lines in _sections(_as_lines(text)):
        sections[part].append("\n".join(lines).strip())
    outputs, expected = sections["output"], sections["expected"]
    for answer in sections["answer"]:
        (expected if outputs and not expected else outputs).append(answer)
    message = "\n".join(sections["message"])
    if not expected:  # It may be in a sentence, or on the same line as the output.
        if found := _within_sentences(message):
            return Feedback(found.lines, found.outputs or outputs, found.expected)
        if len(outputs) == 1 and "\n" not in outputs[0] and (found := _within_sentences(f"got: {outputs[0]}")):
            return Feedback([*message.splitlines(), *found.lines], found.outputs, found.expected)
    elif not outputs and "\n" not in expected[0]:
        found = _within_sentences(f"{message}\nexpected: {expected[0]}")
        if found and found.outputs:
            return found
    return Feedback(message.splitlines(), outputs, expected[0] if expected else None)


def _as_lines(text: str) -> list[str]:
    """Feedback that is a JSON object reads as one heading a key."""
    if text.startswith("{") and isinstance(fields := parsed(text), dict):
        text = "\n".join(
            f"{str(key).replace('_', ' ').capitalize()}: {as_text(value)}" for key, value in fields.items()
        )
    return text.splitlines()


def _sections(lines: list[str]) -> list[tuple[Part, list[str]]]:
    sections: list[tuple[Part, list[str]]] = [("message", [])]
    for line in lines:
        current, held = sections[-1]
        is_in_log = len(sections[0][1]) > SHORT_MESSAGE
        heading = _HEADING.match(line)
        name = (heading[1] or heading[2]) if heading else ""
        if heading and (part := _part_named(name)) and (name[0].isupper() or not line[0].isspace()):
            sections.append((part, [line[heading.end() :]]))
        elif current != "message" and len(held) == 1 and held[0] and (is_in_log or _is_remark(line, name, held[0])):
            sections.append(("message", [line]))
        else:
            held.append(line)
    return sections


def _part_named(heading: str) -> Part | None:
    words = re.findall(r"[a-z]+", heading.lower())
    if not 0 < len(words) <= _HEADING_WORDS or vocabulary.FAULT.search(heading):
        return None
    if vocabulary.GRADING.intersection(words):
        return "message"
    if vocabulary.EXPECTED.intersection(words):
        return "expected"
    # The last word is the head of the phrase: "answer quality" is no answer.
    if vocabulary.ACTUAL.intersection(words) or words[-1] in vocabulary.PRODUCED:
        return "output"
    if words[-1] in vocabulary.ANSWERS:
        return "output" if vocabulary.PRODUCED.intersection(words) or "your" in words else "answer"
    return "task" if vocabulary.TASK.issuperset(words) else None


def _is_remark(line: str, heading: str, value: str) -> bool:
    """Whether the checker is speaking again, after a value of one line."""
    return heading[:1].isupper() or bool(_SENTENCE.match(line) and not _SENTENCE.match(value))


def _within_sentences(message: str) -> Feedback | None:
    text, values = cut_values(message)
    if not (wanted := _EXPECTED.search(text)):
        return None
    text, expected = _take(text, wanted)
    outputs = []
    if got := _PRODUCED.search(text):
        text, output = _take(text, got)
        outputs.append(restore_values(output, values).strip("<>"))
    return Feedback(restore_values(text, values).splitlines(), outputs, restore_values(expected, values).strip("<>"))


def _take(text: str, match: re.Match[str]) -> tuple[str, str]:
    start, end = match.span("slot" if match["slot"] else "bare")
    return f"{text[:start]}…{text[end:]}", text[start:end]
