"""Why a run failed, and whose fault that was, from what its record says."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from curricle.core.outages import Fault, classify_named, classify_text
from curricle.readers.fields import SCORE, Fields
from curricle.readers.records import parse_cell
from curricle.readers.values import as_text, fold, parse_score

_FAILURES = re.compile(r"fail|violation|errors$|(reason|rationale|explanation)s$")
_CHECKS = re.compile("assert|check|test|scor|grad|judg|eval|metric|expectation|assessment|rubric|criteri|verdict")
_REASON = re.compile(r"(?<!finish)(?<!stop)reason$|(rationale|explanation|justification|critique|feedback)$")
_REASON_NAMES = (
    *("reason", "rationale", "explanation", "justification", "message", "error", "comment", "feedback"),
    *("reasoning", "evidence", "detail", "details"),
)
_CHECK_NAMES = ("name", "assertion", "text", "description", "criterion", "check", "key", "metric", "type")
_VERDICT_NAMES = (*SCORE[2:], "ok", "met", "status", "outcome", "verdict", *SCORE[:2], "value", "feedback.value")
_RAISED = re.compile(r"^(?:\w+\.)*([A-Z]\w+)(?:[(:]|$)", re.MULTILINE)


def stated_reasons(record: dict[str, Any]) -> Iterator[str]:
    """The failed checks and the scorers' reasons, in whichever fields the record's author put them."""
    for key, cell in record.items():
        name = fold(key)
        if (failures := _FAILURES.search(name)) or _CHECKS.search(name) or _REASON.search(name):
            if isinstance(value := parse_cell(cell), dict | list):
                yield from _failed(value, "", bool(failures or _REASON.search(name)))
            elif isinstance(value, str) and (_REASON.search(name) or (failures and " " in value.strip())):
                yield value


def _failed(value: Any, name: str, known_to_fail: bool) -> Iterator[str]:
    """`value` is a check, or a list of checks, or checks by name."""
    if isinstance(value, list):
        for entry in value:
            yield from _failed(entry, name, known_to_fail)
    elif isinstance(value, dict):
        fields = Fields(value)
        reason, passed = fields.first(_REASON_NAMES), _passed(fields)
        if passed is None and not reason:
            for key, entry in value.items():
                yield from _failed(entry, key, known_to_fail)
        elif not passed and (line := _line(fields.first(_CHECK_NAMES) or name, reason)):
            yield line
    elif known_to_fail and value and isinstance(value, str):
        yield _line(name, value)
    elif value is False and name:
        yield f"{name}: failed"


def _passed(check: Fields) -> bool | None:
    for value in check.present(_VERDICT_NAMES):
        with suppress(ValueError):
            if (score := parse_score(value)) is not None:
                return score >= 0.5
    return None


def _line(name: Any, reason: Any) -> str:
    return " ".join(": ".join(filter(None, map(as_text, (name, reason)))).split())


def is_providers_fault(error: str) -> bool:
    """Whether an error that a tool kept as text is an outage, a used-up account or a refused key."""
    return any(fault.has_no_score for fault in _faults(error))


def is_agents_fault(error: str) -> bool:
    """Whether the error is surely the agent's: a prompt that was too long, or a bug in its own code."""
    name = _raised(error)
    is_bug = hasattr(builtins, name) and not re.search("OS|IO|File|Permission|Timeout|Runtime|Interrupt|^Exc", name)
    is_own = is_bug or re.search("Parse|Decode|Validation|Recursion", name) or Fault.TOO_LONG in _faults(error)
    return bool(is_own) and not is_providers_fault(error)


def _faults(error: str) -> tuple[Fault, Fault]:
    return classify_text(error), classify_named(_raised(error), error)


def _raised(error: str) -> str:
    """The exception's class, from its repr or the end of a traceback."""
    names = _RAISED.findall(error.strip())
    return str(names[-1 if error.lstrip().startswith("Traceback") else 0]) if names else ""
