"""Finds tool calls, in chat messages and in plain text, and says what is odd about them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from curricle.patterns.differences import Trait
from curricle.patterns.masking import closing

_CALL = re.compile(
    r"""(?<![\w.])(?P<function>[A-Za-z_][\w.]{1,100})\((?=\w+=|\{|(?:"[^"\n]*")?\)\s*$)"""
    r"""|(?<!\\)["'](?:name|tool|tool_name|function_name|action)["']\s*:\s*["'](?P<tool>[\w.-]{1,100})["']""",
    re.MULTILINE,
)
_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "parameters", "input", "action_input", "tool_input")
_HAS_ARGUMENTS = re.compile(rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*:""")
_ARGUMENT = re.compile(r"""\b(\w{1,60})(?:=|["']:\s*)(?!["']?\{)("[^"\n]*"|'[^'\n]*'|\[[^\]\n]*\]|[\w.+-]+)""")
_COMPARED = 20
_LOOP = 3  # Twice may be a retry.


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: tuple[tuple[str, str], ...] = ()
    is_json: bool = field(default=False, compare=False)
    """Whether it was written as JSON, rather than as `tool(...)`."""


def calls_in_messages(messages: Sequence[dict[str, Any]]) -> list[Call]:
    calls = []
    for message in messages:
        listed = message.get("tool_calls")
        for entry in listed if isinstance(listed, list) else ():
            function = entry.get("function", entry) if isinstance(entry, dict) else None
            if isinstance(function, dict):
                calls.append(Call(str(function.get("name")), _arguments(function.get("arguments"))))
    return calls


def calls_in_text(text: str) -> tuple[list[Call], str]:
    """Reads `tool(key=value)` and JSON-like calls, even cut short. Also gives the text without them."""
    calls, prose, position = [], [], 0
    for start, end, call in _spans(text):
        prose.append(text[position:start])
        calls.append(call)
        position = end
    return calls, " ".join([*prose, text[position:]])


def call_traits(made: Sequence[Call], expected: Sequence[Call], *, whole: bool) -> list[Trait]:
    """The most telling first. `whole` says that the calls are a whole run, not an excerpt."""
    if not made:
        return [Trait("made no tool call")] if expected or whole else []
    traits = []
    if max(Counter(made).values()) >= _LOOP or any(a == b for a, b in pairwise(made)):
        traits.append(Trait("repeated an identical call"))
    if expected:
        return traits + _differences(dict.fromkeys(made), dict.fromkeys(expected))
    if whole:
        return traits or [Trait(f"ended after calling {made[-1].tool}")]
    if not traits and len(made) > 1:
        is_retry = made[-1].tool == made[-2].tool
        traits.append(Trait("retried a tool with other arguments" if is_retry else "switched from one tool to another"))
    return traits


def _differences(made: Collection[Call], expected: Collection[Call]) -> list[Trait]:
    traits = []
    surplus = [call for call in made if call not in expected]
    for wanted in [call for call in expected if call not in made][:_COMPARED]:
        attempts = [dict(call.arguments) for call in surplus if call.tool == wanted.tool]
        if not attempts:
            was_called = any(call.tool == wanted.tool for call in made)
            traits.append(Trait("left out an expected call", "", "" if was_called else f"never called {wanted.tool}"))
            continue
        wrong = min(([key for key, value in wanted.arguments if got.get(key) != value] for got in attempts), key=len)
        traits += [Trait("passed a wrong argument", f"wrong {key} argument") for key in wrong[:3]]
        traits += [] if wrong else [Trait("passed an unexpected argument")]
    if not traits and surplus:
        traits.append(Trait("made calls beyond those expected", "", f"made an unexpected call to {surplus[0].tool}"))
    return traits


def _spans(text: str) -> Iterator[tuple[int, int, Call]]:
    position = 0
    while match := _CALL.search(text, position):
        if match["function"]:
            start, end = match.start(), closing(text, match.end() - 1)
        else:
            start = _opening(text, position, match.start())
            end = max(closing(text, start), match.end())
            if not _HAS_ARGUMENTS.search(text, start, end):  # Any record may have a "name".
                position = match.end()
                continue
        body = (text[start : match.start()] + text[match.end() : end]).replace('\\"', '"')
        pairs = {key: value.strip("\"'") for key, value in _ARGUMENT.findall(body)}
        yield start, end, Call(match["function"] or match["tool"], tuple(sorted(pairs.items())), not match["function"])
        position = end


def _opening(text: str, earliest: int, inside: int) -> int:
    """The brace that opens the object around `inside`."""
    depth = 0
    for position in range(inside - 1, max(earliest, inside - 2000) - 1, -1):
        depth += (text[position] == "}") - (text[position] == "{")
        if depth < 0:
            return position
    line = max(earliest, text.rfind("\n", earliest, inside))
    return brace if (brace := text.find("{", line, inside)) >= 0 else inside


def _arguments(value: Any) -> tuple[tuple[str, str], ...]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return (("", value),)
    if not isinstance(value, dict):
        return ()
    texts = {str(k): v if isinstance(v, str) else json.dumps(v, default=str) for k, v in value.items()}
    return tuple(sorted(texts.items()))
