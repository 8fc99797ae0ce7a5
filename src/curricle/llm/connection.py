"""Requests to an OpenAI-compatible server, for chat and embeddings alike: its address, its key and its faults."""

from __future__ import annotations

import json
import math
import os
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit
from uuid import uuid4

from curricle.core.arguments import check_number
from curricle.core.errors import CurricleError, InputError, Outage
from curricle.core.outages import Fault, classify_response, refusal
from curricle.core.records import Journal, Model
from curricle.core.retries import LONGEST_RETRY_AFTER, retried
from curricle.core.secrets import declare_secret, redact
from curricle.llm.replies import finish
from curricle.llm.tokens import clip

T = TypeVar("T")

LEAST_PROMPT_TOKENS = 1500
_RETRIES = 3
_FIRST_WAIT = 0.5
_SLOW_FACTOR = 4
_SILENCES_BEFORE_REST = 2
_REST_IN_TIMEOUTS = 5


class ModelFailure(CurricleError):
    """The model gave no usable answer."""


class CutOff(ModelFailure):
    """The reply ran into `max_output_tokens`."""


class PromptTooLong(ModelFailure):
    """The server refused the prompt, or dropped part of it. A shorter one may do."""


class Rejected(ModelFailure):
    """The server will not take the request as it is."""


class ModelUnavailable(ModelFailure, Outage):
    """The endpoint is down, throttled or silent."""


class ErrorReply(Exception):
    """An error as the server sent it."""

    def __init__(self, status_code: int, body: Any) -> None:
        super().__init__(body if isinstance(body, str) else json.dumps(body, ensure_ascii=False))
        self.status_code, self.body = status_code, body


class _TimedOut(ModelUnavailable):
    """The one fault that the circuit breaker counts. The others cost no waiting, so trying again is cheap."""


class Connection:
    """Suits a server that is slow, answers one request at a time, or is down. Threads may share it."""

    def __init__(self, model: Model) -> None:
        from pybreaker import CircuitBreaker

        check_model(model)
        declare_secret(model.api_key_env)
        self._model = model
        self._client: Any = None
        self._is_answering = self._is_slow = self._is_down = False
        self._not_before = 0.0
        self._in_flight: set[int] = set()
        self._one_at_a_time = threading.Lock()
        self._breaker = CircuitBreaker(
            fail_max=_SILENCES_BEFORE_REST,
            reset_timeout=_REST_IN_TIMEOUTS * model.timeout,
            exclude=[lambda error: not isinstance(error, _TimedOut)],
            throw_new_error_on_trip=False,
        )

    def retried(self, call: Callable[[], T]) -> T:
        """Repeats a call after a passing outage. Once that has failed, each call gets one try until one is answered."""
        try:
            return retried(call, self._model.name, retries=0 if self._is_down else _RETRIES, wait=_FIRST_WAIT)
        except ModelUnavailable:
            self._is_down = True
            raise

    def post(self, path: str, request: Mapping[str, Any]) -> Any:
        """One try. Gives the reply's JSON, or its text if it is none. Raises ErrorReply and ModelUnavailable."""
        from pybreaker import CircuitBreakerError

        with self._one_at_a_time:  # At first and after any fault, until a request is answered.
            if not self._is_answering:
                try:
                    return self._breaker.call(self._send, path, request) if self._is_slow else self._send(path, request)
                except CircuitBreakerError:
                    raise ModelUnavailable(
                        "the endpoint keeps timing out, so it is being left alone; raise its timeout"
                    ) from None
        return self._send(path, request)

    def _send(self, path: str, request: Mapping[str, Any]) -> Any:
        from openai import APIConnectionError, APIStatusError, APITimeoutError

        if (wait := self._not_before - time.monotonic()) > LONGEST_RETRY_AFTER:
            raise ModelUnavailable(f"the endpoint asked to be left alone for another {wait:.0f} s")
        time.sleep(max(wait, 0))
        self._client = self._client or _connect(self._model)
        self._in_flight.add(threading.get_ident())
        # The requests ahead of this one may be waiting in the server's queue, so each adds a timeout.
        seconds = self._model.timeout * len(self._in_flight) * (_SLOW_FACTOR if self._is_slow else 1)
        text = None
        try:
            text = self._client.post(path, body=request, cast_to=str, options={"timeout": seconds})
        except APITimeoutError:
            self._is_slow = True
            raise _TimedOut(f"the endpoint timed out after {seconds:g} s") from None
        except APIConnectionError:
            raise ModelUnavailable("the endpoint cannot be reached; check base_url and the server") from None
        except APIStatusError as error:
            if 0 < (wait := _retry_after(error.response.headers)) < math.inf:
                self._not_before = time.monotonic() + wait  # It binds every request, and not only this one's retry.
            raise ErrorReply(error.status_code, _decoded(error.response.text)) from None
        finally:
            self._is_answering = text is not None
            self._in_flight.remove(threading.get_ident())
        self._is_down = False
        return _decoded(text)

    def explain(self, error: ErrorReply) -> CurricleError:
        model, status = self._model, error.status_code
        said = " ".join(clip(redact(_message(error.body) or str(error)), 100).split())
        said = "".join(character for character in said if character.isprintable())
        fault = classify_response(status, error.body)
        if fault is Fault.KEY:  # Its text often quotes part of the key.
            return refusal(fault, f"the one in {model.api_key_env}, for {model.name!r}")
        if fault is Fault.ACCOUNT:
            return refusal(fault, f"{model.name!r} answered {status} ({said})")
        if fault is Fault.TOO_LONG:
            return PromptTooLong(
                f"the prompt is too long for the server ({said}); "
                "lower the model's max_prompt_tokens or max_output_tokens"
            )
        if status == 404:
            return InputError(
                f"The endpoint does not serve {model.name!r} ({said}). Check the name, and base_url: most end in /v1."
            )
        if fault is Fault.OUTAGE or status == 409:
            return ModelUnavailable(f"the endpoint answered {status} ({said})")
        if model.reasoning_effort and re.search("reasoning.?effort", str(error), re.IGNORECASE):
            return InputError(f"{model.name!r} does not take this reasoning_effort ({said}). Change it or remove it.")
        return Rejected(f"the endpoint rejected the request with {status} ({said})")


def error_inside(body: Any) -> ErrorReply | None:
    """A gateway that has already sent status 200 can report a fault only in the body."""
    match body:
        case {"error": error} if error:
            pass
        case {"choices": [{"finish_reason": reason} as choice, *_]} if finish(reason) == "broken":
            error = choice.get("error") or f"the reply broke off, with the finish reason {reason!r}"
        case _:
            return None
    code = str(error.get("code") if isinstance(error, dict) else "")
    return ErrorReply(int(code) if re.fullmatch(r"[45]\d\d", code) else 502, {"error": error})


def charge(journal: Journal, kind: str, usd: float) -> None:
    """Count a reply that was billed but is of no use, under a key that no later call will find."""
    if usd:
        journal.once(kind, uuid4().hex, lambda: (None, usd))


def reported_tokens(body: Any, name: str) -> int:
    match body:
        case {"usage": dict(usage)} if isinstance(count := usage.get(name), int):
            return max(count, 0)
    return 0


def address_of(model: Model) -> str | None:
    return model.base_url or os.environ.get("OPENAI_BASE_URL") or None


def check_model(model: Model) -> None:
    """Refuse settings that cannot work, before anything is paid for."""
    if not isinstance(model.name, str) or not model.name.strip():
        raise InputError("The model needs a name: the one that its endpoint knows it by.")
    least = {"usd_per_million_input": 0, "usd_per_million_output": 0, "timeout": 0.001}
    least |= {"max_prompt_tokens": LEAST_PROMPT_TOKENS, "max_output_tokens": 1, "concurrency": 1}
    for name, bound in least.items():
        check_number(f"The model's {name}", getattr(model, name), bound, whole=name.startswith(("max_", "concurrency")))
    if model.reasoning_effort is not None and not (isinstance(model.reasoning_effort, str) and model.reasoning_effort):
        raise InputError(f"The model's reasoning_effort is {model.reasoning_effort!r}. Give a word such as 'low'.")
    address = address_of(model)
    if address and not _is_address(address):
        raise InputError("The model's base_url is not a web address. Give one such as http://localhost:8000/v1.")
    if not re.fullmatch(r"[A-Za-z_]\w*", str(model.api_key_env)):
        raise InputError("The model's api_key_env must be the name of an environment variable, not the key itself.")
    key = os.environ.get(model.api_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{model.api_key_env} holds characters that no key has. Copy the key into it again.")
    if not address and not key:
        raise InputError(
            redact(f"The model {model.name!r} needs a key. Set {model.api_key_env}, or give a local server's base_url.")
        )


def _connect(model: Model) -> Any:
    from openai import OpenAI

    # Local servers need no key, but the package insists on one, and would otherwise send OPENAI_API_KEY.
    key = os.environ.get(model.api_key_env, "").strip() or "none"
    # The package would append the path after the query.
    base, _, query = (address_of(model) or "").partition("?")
    fields = dict(parse_qsl(query))
    headers = {"api-key": key} if "api-version" in fields else {}  # Where Azure looks for a key.
    return OpenAI(base_url=base or None, api_key=key, default_query=fields, default_headers=headers, max_retries=0)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _message(body: Any) -> str:
    match body:
        case str():
            return body
        case [inner, *_] | {"error": inner} | {"message": inner}:
            return _message(inner)
    return ""


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0.0


def _is_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError):
        return False
