"""Wraps GEPA's language models to keep what they drop: why a reply ended, and the good replies of a failed batch."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gepa.lm import LM

from curricle.core.awaiting import awaited
from curricle.llm.replies import finish, without_reasoning

CUT_OFF = "the reflection model's reply was cut off; ask for a shorter text, or raise its max_tokens"
_FENCE = "```"


class UnusableReply(Exception):
    """The reflection model answered and was paid, but its answer is no patch."""


def is_cut_off(choice: Any) -> bool:
    """LiteLLM and DSPy turn a finish reason that they do not know into "stop", so the provider's own is read too."""
    reasons = [getattr(choice, "finish_reason", "stop")]
    match getattr(choice, "provider_specific_fields", None) or getattr(choice, "provider_data", None):
        case {"native_finish_reason": own} | {"choices": [{"finish_reason": own}, *_]}:
            reasons.append(own)
    return any(finish(reason) != "whole" for reason in reasons)


class ReflectionModel:
    """Gives GEPA only whole answers, without reasoning. GEPA would take a cut-off reply for the new text."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._call = threading.local()
        if isinstance(model, LM):
            # Only this hook is told why a reply ended. It is set in place, as the caller reads this LM's total_cost.
            model._check_truncation = self._note_ending  # type: ignore[method-assign]

    def __call__(self, prompt: Any) -> str:
        self._call.cut_off = False
        answer = without_reasoning(awaited(self._model(prompt)) or "").strip()
        left_open = answer.count(_FENCE) % 2 and not answer.endswith(_FENCE)
        if self._call.cut_off or left_open:
            raise UnusableReply(CUT_OFF)
        if not answer:
            raise UnusableReply("the reflection model's reply ended before any answer; raise its max_tokens")
        return answer

    def _note_ending(self, choices: list[Any]) -> None:
        LM._check_truncation(self._model, choices)
        self._call.cut_off = any(map(is_cut_off, choices))


class TaskModel:
    """`LM.batch_complete` drops every reply, and its price, if one fails. So each gets a call of its own."""

    def __init__(self, model: LM) -> None:
        self.held: deque[Future[list[str]]] = deque()
        """The outcomes of a batch that failed, in order. They are then asked for one at a time."""
        self._model = model

    def batch_complete(self, conversations: list[Any], max_workers: int = 10, **options: Any) -> list[str]:
        if self.held:
            return self.held.popleft().result()
        with ThreadPoolExecutor(max_workers) as threads:
            calls = [threads.submit(self._model.batch_complete, [one], **options) for one in conversations]
        if len(calls) > 1 and any(call.exception() for call in calls):
            self.held.extend(calls)
        return [call.result()[0] for call in calls]
