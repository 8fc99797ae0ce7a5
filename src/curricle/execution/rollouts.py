"""One rollout by a user's function or command, and what its ending means."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from curricle.core.errors import InputError
from curricle.core.items import as_tags
from curricle.core.records import Harness, Item, Rollout, texts
from curricle.execution.answers import Crashed, Unfinished
from curricle.execution.calls import Command, Function, Reply
from curricle.execution.folders import scratch_copy

_SHAPE = 'Give a number, or an object such as {"score": 1, "feedback": "..."}.'


@dataclass(frozen=True)
class UserRollout:
    """Can be pickled, so that any executor can run it."""

    call: Function | Command
    lowest_score: float = 0.0
    outages: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """Expressions that say whose fault an error is. They are searched for in its text, `failures` first."""

    def __call__(self, harness: Harness, item: Item) -> Rollout:
        reply = self._ask(harness, item)
        if reply.problem == "killed":  # One kill may come from the machine. A second is a failure.
            reply = self._ask(harness, item)
        if reply.problem is None:
            return _as_rollout(reply.value, item)
        certain = _matches(self.failures, reply.detail)
        if not certain and (reply.problem == "outage" or _matches(self.outages, reply.detail)):
            return Rollout(None, reply.detail)
        kind = Unfinished if reply.problem == "timeout" else Crashed
        return kind(self.lowest_score, reply.detail, certain=certain)

    def _ask(self, harness: Harness, item: Item) -> Reply:
        if isinstance(self.call, Function):
            return self.call(texts(harness), item.data)
        with scratch_copy(harness) as folder:
            request = {"id": item.id, "task": item.data, "harness": texts(harness), "harness_dir": str(folder)}
            reply = self.call(json.dumps(request, default=str) + "\n", {"harness": folder})
        return reply if reply.problem else _parse_output(reply)


def _matches(expressions: tuple[str, ...], text: str) -> bool:
    return any(re.search(expression, text) for expression in expressions)


def _parse_output(reply: Reply) -> Reply:
    """The whole output if it is JSON, or else the last object in it that has a score, so that logging does no harm."""
    text = reply.value.lstrip("\ufeff").strip()
    with suppress(ValueError, RecursionError):
        return Reply(json.loads(text))
    for start in reversed([match.start() for match in re.finditer(r"^\{", text, re.MULTILINE)][-1000:]):
        with suppress(ValueError, RecursionError):
            if "score" in (value := json.JSONDecoder().raw_decode(text, start)[0]):
                return Reply(value)
    printed = f"It printed: {text[-300:]!r}" if text else "It printed nothing."
    return Reply(problem="crash", detail=f"The command printed no JSON with a score. {printed} {reply.detail}".strip())


def _as_rollout(value: Any, item: Item) -> Rollout:
    fields = dict(value) if isinstance(value, dict) else {"score": value}
    where = f"The rollout of {item.id!r}"
    if "score" not in fields:
        raise InputError(f"{where} gave no 'score', only the keys {list(fields)}. {_SHAPE}")
    score, usd, trace = fields.pop("score"), fields.pop("usd", None), fields.pop("trace", None)
    if score is not None and not _is_finite(score):
        raise InputError(f"{where} gave the score {'NaN' if score != score else repr(score)[:200]}. {_SHAPE}")
    if usd is not None and not (_is_finite(usd) and usd >= 0):
        raise InputError(f"{where} gave usd = {repr(usd)[:200]}. Give its price in dollars, or leave it out.")
    tags = as_tags(fields.pop("tags", None), where)
    feedback = fields.pop("feedback", None) or ("The rollout gave no score." if score is None else "")
    return Rollout(
        None if score is None else float(score),
        feedback if isinstance(feedback, str) else json.dumps(feedback, ensure_ascii=False),
        fields.get("output", fields or None),
        trace,
        usd,
        tags=tags,
    )


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300  # False for NaN too.
