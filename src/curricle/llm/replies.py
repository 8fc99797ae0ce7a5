"""Finding the answer in what a model wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

_REASONING = re.compile(r"\s*<(think|thinking|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
# Some chat templates open the reasoning themselves, so that the reply only closes it.
_UNOPENED_REASONING = re.compile(r"(?:(?!<think>).)*?^</think>", re.DOTALL | re.MULTILINE)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS = 500  # Bounds the time spent on a reply that loops.
_DECODER = json.JSONDecoder(strict=False)


class Answer(BaseModel):
    """Base of the shapes that a model is asked for."""

    model_config = ConfigDict(str_strip_whitespace=True, allow_inf_nan=False)

    example: ClassVar[str]
    """The reply that the model is shown. Shown a schema instead, a small model answers in the shape of the schema."""


A = TypeVar("A", bound=Answer)


def finish(reason: object) -> Literal["whole", "length", "refusal", "broken"]:
    """What a finish reason says of its reply. Providers keep adding reasons, so an unknown one is a break."""
    match str(reason).lower():
        case "stop" | "stop_sequence" | "end_turn" | "eos" | "eos_token" | "complete" | "tool_calls" | "tool_call":
            return "whole"
        case "length" | "max_tokens" | "model_length" | "model_context_window_exceeded":
            return "length"
        case "content_filter" | "refusal" | "safety" | "recitation" | "sensitive" | "guardrail_intervened":
            return "refusal"
    return "broken"


def without_reasoning(reply: str) -> str:
    found = _REASONING.match(reply) or _UNOPENED_REASONING.match(reply)
    return reply[found.end() :].lstrip() if found else reply


def parse(reply: str, shape: type[A], check: Callable[[A], None] | None = None) -> A:
    """The reply's last object of this shape, since drafts and examples come before an answer.

    Raises ValueError, with a message that tells the model what to mend.
    """
    problems = []
    for value in reversed(list(_objects(without_reasoning(reply)))):
        try:
            answer = shape.model_validate(value)
        except ValidationError as error:
            problems.append("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:4]))
            continue
        if check is not None:
            check(answer)
        return answer
    raise ValueError(problems[0] if problems else "it holds no complete JSON object")


def reply_schema(shape: type[Answer], limits: Mapping[str, Mapping[str, Any]] | None = None) -> dict[str, Any]:
    """The shape in the subset of JSON Schema that strict servers take. Bounds are checked on our side.

    `limits` adds keywords to the fields that it names, such as the ids that this one reply may hold.
    """
    schema, added = shape.model_json_schema(), limits or {}

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return plain(schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "properties" in node:
            fields = {name: {**plain(field), **added.get(name, {})} for name, field in node["properties"].items()}
            return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        if "items" in node:
            return {"type": "array", "items": plain(node["items"])}
        return {key: node[key] for key in ("type", "enum") if key in node}

    return plain(schema)


def _objects(text: str) -> Iterator[Any]:
    position = 0
    for _ in range(_MOST_OBJECTS):
        if not (found := _OBJECT_START.search(text, position)):
            return
        text, position = text[found.start() :], 1
        with suppress(ValueError, RecursionError):
            value, position = _DECODER.raw_decode(text)
            yield from (inner for inner in value.values() if isinstance(inner, dict))  # Models add wrappers.
            yield value
