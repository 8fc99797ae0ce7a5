"""The user's metric: scores, feedback for one predictor, and whether asking for that feedback could add anything."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dspy

from curricle.core.awaiting import Blocking
from curricle.core.items import as_text


@dataclass(frozen=True)
class Grade:
    score: Any
    feedback: Any = None
    objectives: dict[str, float] | None = None


class Metric:
    def __init__(self, function: Callable[..., Any], *, scores_traces: bool) -> None:
        """DSPy hands `program_trace` to the scoring call only for programs with `Flex` modules."""
        self._function = Blocking(function)
        self._scores_traces = scores_traces and "program_trace" in inspect.signature(function).parameters
        self.reads_predictor = _may_read_beyond(function, 2)

    def score(self, example: Any, prediction: Any, trace: list[Any]) -> Grade:
        extra = {"program_trace": trace} if self._scores_traces else {}
        return _grade(self._function(example, prediction, None, None, None, **extra))

    def feedback(self, example: Any, prediction: Any, trace: list[Any], name: str, step: Any) -> Any:
        return _grade(self._function(example, prediction, trace, name, [step])).feedback


def mismatch(example: Any, prediction: Any) -> str:
    """Something to group a failure by when the metric gave only a number."""
    labels = dict(example.labels().items())
    answer = dict(prediction.items()) if isinstance(prediction, dspy.Example) else {}
    wrong = [name for name in labels if name in answer and as_text(answer[name]) != as_text(labels[name])]
    return " ".join(f"Expected {name} {as_text(labels[name])}, got {as_text(answer[name])}." for name in wrong)


def _grade(answer: Any) -> Grade:
    if not isinstance(answer, dspy.Prediction) or "score" not in answer:
        return Grade(answer)
    return Grade(answer["score"], answer.get("feedback"), dict(answer.get("objective_scores") or {}) or None)


def _may_read_beyond(function: Callable[..., Any], count: int) -> bool:
    """False only for a plain function whose code never names a parameter after the first `count`."""
    if not inspect.isfunction(function):
        return True
    code = function.__code__
    if code.co_flags & inspect.CO_VARARGS or {"locals", "vars", "eval"} & set(code.co_names):
        return True
    later = code.co_varnames[count : code.co_argcount]
    operands = [step.argval for step in dis.get_instructions(code)]
    return any(name in later for operand in operands for name in (operand if type(operand) is tuple else [operand]))
