"""A failure cut to a token budget. The task, the errors and the verdict are the last things to go."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any

from curricle.core.records import Trial
from curricle.core.secrets import redact
from curricle.llm.chat import quote
from curricle.llm.tokens import count_tokens

_SURE_ERROR = re.compile(
    r"(?:Error|Exception)\b|\b(?:ERROR|FATAL|FAILED|Traceback)\b"
    r"""|(?i:\b(?:error|fatal|panic)\\?["']?\s*[:=](?!\s*(?:null|none|false))|\b(?:exit|return) ?code\W{0,3}[1-9])"""
)
_LIKELY_ERROR = re.compile(
    r"\b(?:errors?|fail(?:s|ed|ure)?|invalid|denied|refused|forbidden|unauthori[sz]ed|unable|cannot|could not"
    r"|not found|no such|timed out|timeout|exceeded|killed|segmentation fault)\b",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")
_GAP = "[...]\n"
_LONGEST_PIECE = 240
_ERROR_NAME = 80  # Errors that start with the same characters, digits aside, count as one.
_ORIGINS = {"pre_patch": "the harness before a patch", "post_patch": "a patched harness"}


def evidence(failure: Trial, tokens: int) -> dict[str, Any]:
    """What the model is shown of one failure: at most `tokens`, once quoted."""
    texts = {"task": failure.input or _first_request(failure.trace), "verdict": failure.feedback}
    texts |= {name: text for name in ("output", "expected") if (text := _text(getattr(failure, name)))}
    steps = list(_lines(failure.trace))
    texts["trace"] = "\n".join(steps)
    # A system prompt is full of what must not happen, which reads like errors.
    preamble = {"trace": len(steps[0]) if steps[1:] and steps[0].startswith(("system:", "developer:")) else 0}
    shown: dict[str, Any] = {"task": "", "trace": "", **dict.fromkeys(texts, ""), "score": failure.score}
    if failure.source in _ORIGINS:
        shown["run_by"] = _ORIGINS[failure.source]
    left = tokens - count_tokens(quote(shown))
    # Shortest first, so that what one part does not need goes to the others.
    weights = dict.fromkeys(texts, 1) | {"trace": 2}
    for name in sorted(texts, key=lambda name: len(texts[name]) / weights[name]):
        share = left * weights[name] // sum(weights.values())
        shown[name] = excerpt(redact(texts[name]), share, preamble.get(name, 0))
        left -= _cost(shown[name])
        del weights[name]
    return shown


def excerpt(text: str, tokens: int, errors_from: int = 0) -> str:
    """The text's two ends, its errors with what surrounds them, and then as much more of the ends as fits."""
    if len(text) <= 3 * tokens and _cost(text) <= tokens:
        return text
    width = max(min(_LONGEST_PIECE, tokens // 4), 10)
    pieces = re.findall(rf"[^\n]{{0,{width}}}(?:\n|\Z)|[^\n]{{1,{width}}} |[^\n]{{{width}}}", text)[:-1]
    gap = _cost(_GAP)
    kept: set[int] = set()
    spent = gap

    def keep(wanted: Iterator[int], limit: float) -> None:
        nonlocal spent
        for index in wanted:
            if index in kept or not 0 <= index < len(pieces):
                continue
            sides = sum(side in kept or side in (-1, len(pieces)) for side in (index - 1, index + 1))
            cost = _cost(pieces[index]) + gap * (1 - sides)
            if spent + cost > limit:
                return
            kept.add(index)
            spent += cost

    errors = _errors(pieces, bisect_right(list(accumulate(map(len, pieces))), errors_from))
    keep(islice(_ends_first(range(len(pieces))), 2), tokens)
    keep(iter(errors), 0.6 * tokens)
    keep((index + offset for index in errors if index in kept for offset in (1, -1, 2, -2)), 0.75 * tokens)
    keep(_ends_first(range(len(pieces))), tokens)
    parts = (pieces[i] if i in kept else _GAP if i == 0 or i - 1 in kept else "" for i in range(len(pieces)))
    return "".join(parts)


def _errors(pieces: Sequence[str], start: int) -> list[int]:
    """Sure errors before likely ones, rare before common, and each once: a retry loop must not crowd out the rest."""
    places: dict[tuple[bool, str], list[int]] = {}
    for index, piece in enumerate(pieces[start:], start):
        if found := _SURE_ERROR.search(piece) or _LIKELY_ERROR.search(piece):
            line = "".join(pieces[index : index + 2])[piece.rfind(" ", 0, found.start()) + 1 :].partition("\n")[0]
            places.setdefault((found.re is _LIKELY_ERROR, _DIGITS.sub("", line)[:_ERROR_NAME]), []).append(index)
    errors = list(places.items())
    ranked = sorted((errors[i] for i in _ends_first(range(len(errors)))), key=lambda e: (e[0][0], len(e[1])))
    # A message that runs on past its piece takes the next one with it.
    return [first + more for _, (first, *_) in ranked for more in range(1 if pieces[first].endswith("\n") else 2)]


def _ends_first(indices: Sequence[int]) -> Iterator[int]:
    return islice(chain.from_iterable(zip(reversed(indices), indices, strict=True)), len(indices))


def _cost(text: str) -> int:
    return count_tokens(quote(text)[1:-1])


def _lines(trace: Any) -> Iterator[str]:
    for step in trace if isinstance(trace, list) else [] if trace is None else [trace]:
        if isinstance(step, dict) and "role" in step:
            others = {k: v for k, v in step.items() if v and k not in ("role", "content", "tool_call_id", "tool_calls")}
            yield f"{step['role']}: {_text(step.get('content'))} {_text(others or None)}".rstrip()
            calls = step.get("tool_calls") or []
            yield from map(_call, calls if isinstance(calls, list) else [calls])
        else:
            yield _text(step)


def _call(call: Any) -> str:
    match call:
        case {"function": {"name": name, "arguments": arguments}}:
            return f"call: {name}({_text(arguments)})"
    return f"call: {_text(call)}"


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and content and all(isinstance(part, dict) and "type" in part for part in content):
        return "\n".join(
            "[image]" if "image" in str(part["type"]) else _text(part.get("text", part)) for part in content
        )
    return json.dumps(content, ensure_ascii=False, default=str, skipkeys=True)


def _first_request(trace: Any) -> str:
    steps = trace if isinstance(trace, list) else []
    return next((_text(s.get("content")) for s in steps if isinstance(s, dict) and s.get("role") == "user"), "")
