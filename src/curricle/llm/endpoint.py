"""One chat completion: the dialect that the server takes, how its reply ended, and its price."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from curricle.core.records import Journal, Model
from curricle.llm.connection import (
    Connection,
    ErrorReply,
    ModelUnavailable,
    Rejected,
    address_of,
    charge,
    error_inside,
    reported_tokens,
)
from curricle.llm.replies import finish, without_reasoning
from curricle.llm.tokens import count_tokens, least_tokens

Messages = list[dict[str, str]]
Ending = Literal["whole", "refusal", "length", "reasoning", "context"]

_TOKENS_PER_MESSAGE = 50  # Room for the server's chat template.
_SMALLEST_CONTEXT = 1000  # A shorter prompt was not cut to fit, whatever the server's counts say.
_ABOUT_FORMAT = re.compile(r"response_format|json_schema|json_object|structured output", re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    text: str
    ending: Ending
    """The last three are cuts: by the answer's length, by the reasoning before it, or by the server's context."""


class Endpoint:
    """Learns which parameters the server takes. Threads may share it."""

    def __init__(self, model: Model, connection: Connection, journal: Journal) -> None:
        self._model = model
        self._connection = connection
        self._journal = journal
        self._format: int | None = None
        self._first_format_crashes = 0
        # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        self._limit_name = "max_tokens" if address_of(model) else "max_completion_tokens"
        self._most_written = model.max_output_tokens  # Some providers do not count reasoning against the limit.

    def at_most_usd(self, messages: Messages, schema: dict[str, Any] | None) -> float:
        """A bound rather than an estimate: no token is shorter than a byte."""
        size = sum(len(message["content"].encode()) + _TOKENS_PER_MESSAGE for message in messages)
        return self._price(size + (len(json.dumps(schema)) if schema else 0), self._most_written)

    def send(self, messages: Messages, schema: dict[str, Any] | None) -> tuple[Reply, float]:
        """One try, and its price. A rejected request is sent again in a plainer dialect."""
        formats = _formats(schema)
        level, limit_name = (self._format or 0) if schema else 0, self._limit_name
        request: dict[str, Any] = {"model": self._model.name, "messages": messages}
        if self._model.reasoning_effort:
            request["reasoning_effort"] = self._model.reasoning_effort
        while True:
            try:
                body = self._post({**request, limit_name: self._model.max_output_tokens, **formats[level]}, messages)
                break
            except ErrorReply as error:
                failure = self._connection.explain(error)
                is_rejected = isinstance(failure, Rejected)
                if is_rejected and limit_name == "max_tokens" and "max_completion_tokens" in str(error):
                    limit_name = "max_completion_tokens"
                elif formats[level] and (is_rejected or self._crashes_on_format(error, level)):
                    level += 1
                else:
                    raise failure from None
        self._limit_name = limit_name
        self._format = level if schema else self._format
        if (text := _text(body)) is None:
            raise ModelUnavailable("the endpoint's reply is not a chat completion; check base_url")
        read, written = self._tokens(body, messages, text)
        self._most_written = max(self._most_written, written)
        return Reply(text, self._ending(body, messages, text)), self._price(read, written)

    def _post(self, request: dict[str, Any], messages: Messages) -> Any:
        body = self._connection.post("/chat/completions", request)
        if error := error_inside(body):
            text = _text(body) or ""
            if text or reported_tokens(body, "total_tokens") or reported_tokens(body, "completion_tokens"):
                charge(self._journal, "model call", self._price(*self._tokens(body, messages, text)))
            raise error
        return body

    def _crashes_on_format(self, error: ErrorReply, level: int) -> bool:
        """Some servers answer a format that they do not know with a 500, which may or may not name it."""
        if error.status_code not in (500, 501):
            return False
        is_untried = self._format is None and level == 0
        self._first_format_crashes += is_untried
        return bool(_ABOUT_FORMAT.search(str(error))) or (is_untried and self._first_format_crashes > 2)

    def _ending(self, body: Any, messages: Messages, text: str) -> Ending:
        choice, prompt = body["choices"][0], "\n".join(message["content"] for message in messages)
        read, written = reported_tokens(body, "prompt_tokens"), _reported_output(body)
        said = finish(choice.get("finish_reason", "stop"))  # A server that never gives one has to be trusted.
        if choice["message"].get("refusal") or said == "refusal":
            return "refusal"
        if _SMALLEST_CONTEXT <= read < least_tokens(prompt):  # Ollama drops what does not fit, and says nothing.
            return "context"
        if said == "whole":
            return "whole"
        if 0 < written < self._model.max_output_tokens / 2 and min(read, count_tokens(prompt)) >= _SMALLEST_CONTEXT:
            return "context"
        answer = without_reasoning(text)
        is_mostly_reasoning = written >= self._model.max_output_tokens / 2 > count_tokens(answer)
        return "reasoning" if not answer.strip() or is_mostly_reasoning else "length"

    def _tokens(self, body: Any, messages: Messages, text: str) -> tuple[int, int]:
        """Those read and written: by the server's counts, or else estimated."""
        read = reported_tokens(body, "prompt_tokens") or sum(count_tokens(message["content"]) for message in messages)
        return read, _reported_output(body) or min(count_tokens(text), self._model.max_output_tokens)

    def _price(self, read: int, written: int) -> float:
        return (read * self._model.usd_per_million_input + written * self._model.usd_per_million_output) / 1e6


def _formats(schema: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The ways to ask for structured output, strictest first. The last is not to ask."""
    kinds = [
        {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}},
        {"type": "json_object", "schema": schema},
        {"type": "json_object"},
    ]
    return [*({"response_format": kind} for kind in kinds if schema), {}]


def _text(body: Any) -> str | None:
    try:
        content = body["choices"][0]["message"].get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
    except (LookupError, TypeError, AttributeError):
        return None
    return content.encode("utf-8", "replace").decode()


def _reported_output(body: Any) -> int:
    """Gemini and xAI bill reasoning as output, but count it only in the total."""
    read, written, total = (reported_tokens(body, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    return max(written, total - read)
