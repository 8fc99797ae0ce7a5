"""Conversations in one shape, OpenAI's, so that the rest of curricle knows only that one."""

from __future__ import annotations

from typing import Any

from curricle.readers.fields import dig, mapping, objects
from curricle.readers.values import as_text

Message = dict[str, Any]

_ROLES = {"agent": "assistant", "ai": "assistant", "human": "user", "tool-response": "tool", "function": "tool"}


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) and "role" in m for m in value)


def conversation(value: Any) -> list[Message]:
    """Each message's role, text and tool calls, without pictures and bookkeeping."""
    return [_message(message) for message in objects(value)]


def content_text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_part_text, content)))
    return as_text(content)


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> dict[str, Any]:
    function = {"name": as_text(name), "arguments": as_text(arguments) or "{}"}
    return {"id": as_text(call_id), "type": "function", "function": function}


def first_request(messages: list[Message]) -> str:
    return next((message["content"] for message in messages if message["role"] == "user"), "")


def request_text(value: Any) -> str:
    """A task's input, which may be text, content parts or a conversation."""
    return first_request(conversation(value)) if is_conversation(value) else content_text(value)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return as_text(part)
    for key in ("text", "refusal", "reasoning"):
        if key in part:
            return as_text(part[key])
    kind = as_text(part.get("type"))
    return f"[{kind}]" if any(media in kind for media in ("image", "audio", "video", "file", "doc")) else as_text(part)


def _message(raw: dict[str, Any]) -> Message:
    role = as_text(raw.get("role")).strip().lower()
    text = content_text(raw.get("content") or raw.get("refusal"))
    if error := dig(raw, "error", "message"):
        text = f"Error: {as_text(error)}\n{text}".strip()
    message: Message = {"role": _ROLES.get(role, role), "content": text}
    calls = [_call(call) for call in objects(raw.get("tool_calls")) or objects([raw.get("function_call")])]
    if calls:
        message["tool_calls"] = calls
    for key, value in (("tool_call_id", raw.get("tool_call_id")), ("name", raw.get("name") or raw.get("function"))):
        if value:
            message[key] = as_text(value)
    return message


def _call(raw: dict[str, Any]) -> dict[str, Any]:
    function = mapping(raw.get("function")) or raw
    return tool_call(function.get("name") or raw.get("function"), function.get("arguments"), raw.get("id"))
