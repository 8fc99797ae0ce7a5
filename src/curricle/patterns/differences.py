"""Says how an output differs from its expected value, comparing them as structures if they parse."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from curricle.core.secrets import redact
from curricle.patterns.vocabulary import WORD

_FENCE = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?")
_LABEL_WORDS, _LABEL_CHARACTERS = 4, 60
_DEEPEST = 8
_LONGEST = 200_000
_MOST = 20
_TYPES = {dict: "an object", list: "a list", str: "text", bool: "a boolean", int: "a number", float: "a number"}


class Trait(NamedTuple):
    """Something that can be checked of a run, in words that fit a label."""

    kind: str
    subtype: str = ""
    """Groups failures in place of `kind`, where it recurs across scenarios."""
    particulars: str = ""
    """Detail for a label. It plays no part in grouping."""


def parsed(value: Any) -> Any:
    """The JSON or Python literal that a text holds, or else the text."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if fenced := _FENCE.fullmatch(text):
        text = fenced[1]
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", ""))
    if text[:1] in "{[(\"'" or text.lower() in ("true", "false", "null", "none"):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):  # Python warns of odd escapes.
                    return parse(text)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return text


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)


def differences(output: Any, expected: Any) -> list[Trait]:
    """The most telling first. An `output` of None is one that was not recorded."""
    texts = ["" if value is None else as_text(value) for value in (output, expected)]
    if max(map(len, texts)) > _LONGEST:
        return []
    got, wanted = (parsed(redact(text)) for text in texts)  # A trait may quote a piece too small to know for a key.
    if output is None:
        return [Trait("gave another answer than expected", f"expected {name}")] if (name := _label(wanted)) else []
    if got is None or (isinstance(got, str) and not got):
        return [] if got == wanted else [Trait("gave no output")]
    if _is_structure(wanted) and isinstance(got, str):
        return [_unparsed(got)]
    if not _is_structure(wanted) and not _is_structure(got) and _type(got) != _type(wanted):
        got, wanted = _text(got), _text(wanted)  # At the top, quotation marks are only how a value was printed.
    found = dict.fromkeys(islice(_compare(got, wanted, "", 0), _MOST))
    return sorted(found, key=lambda trait: bool(trait.subtype))


def _unparsed(text: str) -> Trait:
    start, end = len(re.split(r"[{\[]", text, maxsplit=1)[0]), max(map(text.rfind, "}]")) + 1
    if _is_structure(parsed(text[start:end])) and (start or text[end:].strip()[:1].isalpha()):
        return Trait("the output has text around its structure")
    if not start:
        return Trait("the output does not parse")
    return Trait("the output is plain text where a structure was expected")


def _compare(got: Any, wanted: Any, key: str, depth: int) -> Iterator[Trait]:
    subject = key or "the output"
    if _type(got) != _type(wanted):
        kind = "a value is null" if got is None else "a value has the wrong type"
        yield Trait(kind, "", f"{subject} is {_type(got)}, not {_type(wanted)}")
    elif depth > _DEEPEST:
        return
    elif isinstance(wanted, dict):
        missing, extra = [name for name in wanted if name not in got], [name for name in got if name not in wanted]
        if missing and extra:
            yield Trait("a key has another name than expected", "", f"{extra[0]} in place of the key {missing[0]}")
        elif missing:
            yield from (Trait("a key is missing", "", f"the key {name} is missing") for name in missing[:3])
        elif extra:
            yield from (Trait("a key is unexpected", "", f"the key {name} is unexpected") for name in extra[:3])
        for name in (name for name in wanted if name in got):
            yield from _compare(got[name], wanted[name], str(name)[:_LABEL_CHARACTERS], depth + 1)
    elif isinstance(wanted, list | tuple):
        if len(got) != len(wanted):
            amount = "few" if len(got) < len(wanted) else "many"
            yield Trait(f"a list has too {amount} items", "", f"{subject} has too {amount} items")
        elif list(got) != list(wanted) and sorted(map(repr, got)) == sorted(map(repr, wanted)):
            yield Trait("items are in the wrong order")
        else:
            for one, other in zip(got, wanted, strict=True):
                yield from _compare(one, other, key, depth + 1)
    elif _text(got) != _text(wanted):
        near = _near_miss(_text(got), _text(wanted))
        if near:
            yield Trait(near, "", f"{near}, in {key}" if key else "")
        elif depth:
            yield Trait("a value is wrong", f"wrong {key}" if key else "")
        else:
            yield _other_answer(got, wanted)


def _near_miss(got: str, wanted: str) -> str | None:
    if _NUMBER.fullmatch(got) and _NUMBER.fullmatch(wanted):
        return _near_number(float(got.replace(",", "")), float(wanted.replace(",", "")))
    have, need = WORD.findall(got.casefold()), WORD.findall(wanted.casefold())
    if "".join(have).replace("_", "") == "".join(need).replace("_", ""):
        return "only case, spacing or punctuation differs"
    if sorted(have) == sorted(need):
        return "items are in the wrong order"
    if need and f" {' '.join(need)} " in f" {' '.join(have)} ":
        return "the expected value comes with extra text"
    if have and f" {' '.join(have)} " in f" {' '.join(need)} ":
        return "only part of the expected value is given"
    if (lines := wanted.count("\n")) and got.count("\n") != lines:
        return f"the output has too {'few' if got.count(chr(10)) < lines else 'many'} lines"
    return None


def _near_number(got: float, wanted: float) -> str | None:
    if not got or not wanted or got == wanted:
        return None
    if got == -wanted:
        return "a number has the wrong sign"
    if (power := round(math.log10(abs(got / wanted)))) and math.isclose(got, wanted * 10.0**power):
        return "a number is off by a power of ten"
    if any(round(one, n) == other for one, other in ((got, wanted), (wanted, got)) for n in range(7)):
        return "a number is rounded differently"
    return None


def _other_answer(got: Any, wanted: Any) -> Trait:
    if _NUMBER.fullmatch(_text(wanted)):
        return Trait("gave the wrong number" if _NUMBER.fullmatch(_text(got)) else "gave text in place of a number")
    name, given = _label(wanted), _label(got)
    if name and len(_text(got).split()) > 2 * _LABEL_WORDS:
        return Trait("gave prose in place of a short answer")
    subtype = f"expected {name}" if name else ""
    return Trait("gave another answer than expected", subtype, f"{subtype}, got {given}" if name and given else "")


def _label(value: Any) -> str:
    """The value, if it is short enough to be the name of a class."""
    text = "" if _is_structure(value) or _NUMBER.fullmatch(_text(value)) else _text(value)
    return text if len(text) <= _LABEL_CHARACTERS and len(text.split()) <= _LABEL_WORDS else ""


def _is_structure(value: Any) -> bool:
    return isinstance(value, dict | list | tuple)


def _type(value: Any) -> str:
    return "null" if value is None else _TYPES.get(type(value), "a list" if isinstance(value, tuple) else "text")


def _text(value: Any) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
