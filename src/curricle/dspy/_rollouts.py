"""Runs a program on examples. DSPy's evaluator would score an outage as a failure, and rerun slow examples unbilled."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import dspy
from dspy.primitives.code_interpreter import CodeInterpreterError
from dspy.teleprompt.bootstrap_trace import FailedPrediction
from dspy.utils import exceptions
from dspy.utils.callback import BaseCallback

from curricle.core.awaiting import awaited
from curricle.core.errors import InputError
from curricle.core.items import as_text, plain_value
from curricle.core.outages import Fault, classify, is_outage, labelled
from curricle.core.records import Harness, Item, Rollout, Split, digest
from curricle.core.secrets import redact
from curricle.curriculum.settings import Settings
from curricle.dspy._metric import Grade, Metric, mismatch
from curricle.execution.answers import lost_to
from curricle.gepa._reflection import is_cut_off
from curricle.gepa._rollouts import TracedCrash, one_by_one
from curricle.store.rollouts import Recorded

_log = logging.getLogger("curricle")
_MISCONFIGURED = (
    exceptions.LMConfigurationError,
    exceptions.LMUnsupportedModelError,
    exceptions.LMUnsupportedFeatureError,
)
_CRASHES_THAT_STOP = 3
_UNPARSED = "The reply could not be parsed. It must give every output field, in the requested format and type."


class Calls(BaseCallback):
    """Sees the errors that a module catches, as `BestOfN` does a model's and `ReAct` does a tool's."""

    def __init__(self) -> None:
        self._last_errors: dict[str | None, BaseException | None] = {}
        self._tools: dict[str, str] = {}
        self._caller = dspy.Module()

    @contextmanager
    def watching(self) -> Iterator[None]:
        # DSPy writes each call, with its price, into the history of every calling module.
        callers = [*(dspy.settings.caller_modules or ()), self._caller]
        with dspy.context(callbacks=[*dspy.settings.callbacks, self], caller_modules=callers):
            yield

    @property
    def usd(self) -> float | None:
        """None if DSPy does not know a model's price, or keeps no history."""
        prices = [entry.get("cost") for entry in self._caller.history]
        return None if not prices or None in prices else float(sum(prices))

    @property
    def cut_off(self) -> bool:
        """The last reply did not end by itself. DSPy's JSON adapter would mend it into a shorter text."""
        replies = [entry.get("response") for entry in self._caller.history[-1:]]
        return any(is_cut_off(choice) for reply in replies for choice in getattr(reply, "choices", [reply]))

    @property
    def unrecovered(self) -> list[BaseException]:
        """Errors after which no model, or not the same tool, answered."""
        return [error for error in self._last_errors.values() if error is not None]

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self._last_errors[None] = exception

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self._tools[call_id] = str(instance.name)

    def on_tool_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self._last_errors[self._tools.pop(call_id)] = exception


@dataclass(frozen=True)
class _Crash(TracedCrash):
    cause: Exception | None = None


class ProgramRunner:
    def __init__(
        self, build: Callable[[Harness], Any], metric: Metric, settings: Settings, optimizer: Any, *, strict: bool
    ) -> None:
        self.slots: int = optimizer.num_threads or dspy.settings.num_threads
        self.seen: set[str] = set()
        """The pairs of candidate and example that have run, and the kinds of crash that have counted as failures."""
        low, high = settings.score_range
        self._failure_score = min(max(optimizer.failure_score, low), high)
        self._build = build
        self._metric = metric
        self._settings = settings
        self._works = not strict
        self._early_crashes = 0

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        """Crashes are held back until something has worked, so that a broken set-up leaves no zeros behind."""
        held: dict[int, Rollout] = {}
        for finished in self._stream(harness, items, traced=split == "train"):
            self._works = self._works or any(map(self._is_usual, finished.values()))
            if self._works:
                yield self._released(held | finished)
                held = {}
                continue
            held |= {at: rollout for at, rollout in finished.items() if isinstance(rollout, _Crash)}
            if outages := {at: rollout for at, rollout in finished.items() if at not in held}:
                yield outages  # At once, so that a refused key stops the batch.
            if len(held) >= _CRASHES_THAT_STOP + self.slots:
                break  # Crashes tend to finish first, so this waits for as many more as can be in flight.
        errors = [rollout.cause for rollout in held.values() if isinstance(rollout, _Crash)]
        self._early_crashes += len(errors)
        if errors and self._early_crashes >= _CRASHES_THAT_STOP:
            raise InputError(
                f"The program or the metric crashed on all of the first {self._early_crashes} examples "
                f"({_said(errors[0])}). Fix that, or pass gepa_kwargs={{'raise_on_exception': False}} "
                "to count these as failures."
            ) from errors[0]
        if held:
            yield held

    def _is_usual(self, rollout: Rollout) -> bool:
        return _kind(rollout.cause) in self.seen if isinstance(rollout, _Crash) else rollout.score is not None

    def _released(self, rollouts: dict[int, Rollout]) -> dict[int, Rollout]:
        for rollout in rollouts.values():
            if isinstance(rollout, _Crash) and (kind := _kind(rollout.cause)) not in self.seen:
                self.seen.add(kind)
                _log.warning("%s. This counts as a failure.", rollout.feedback[:300])
        return rollouts

    def _stream(self, harness: Harness, items: Sequence[Item], *, traced: bool) -> Iterator[dict[int, Rollout]]:
        names = {item.id: digest([harness, traced, item.id], 12) for item in items}
        # DSPy's cache would answer a repeat with the same sample.
        repeats = {i.id: names[i.id] in self.seen and self._settings.noisy is not False for i in items}
        try:
            copies = {repeat: self._copy(harness, cached=not repeat) for repeat in set(repeats.values())}
        except (SyntaxError, CodeInterpreterError) as error:
            yield {at: self._failed(error, item.data, None, [], Calls(), traced) for at, item in enumerate(items)}
            return
        context = copy_context()

        def run_one(item: Item) -> Rollout:
            rollout = context.copy().run(self._run, *copies[repeats[item.id]], item.data, traced)
            if rollout.score is not None:
                self.seen.add(names[item.id])
            return rollout

        yield from one_by_one(run_one, self.slots, items)

    def _copy(self, harness: Harness, *, cached: bool) -> tuple[Any, dict[str, Any]]:
        """The candidate's program, and the DSPy settings to run it under."""
        program = self._build(harness)
        if cached:
            return program, {}
        for _, part in program.named_parameters():
            if getattr(part, "lm", None) is not None:
                part.lm = _uncached(part.lm)
        return program, {"lm": _uncached(dspy.settings.lm)}

    def _run(self, program: Any, context: dict[str, Any], example: Any, traced: bool) -> Rollout:
        calls, trace, prediction = Calls(), list[Any](), None
        try:
            with calls.watching():
                with dspy.context(trace=trace, **context):
                    prediction = _call(program, example.inputs())
                self._raise_swallowed(calls)
                with dspy.context(trace=[]):
                    grade = self._metric.score(example, prediction, trace)
                self._raise_swallowed(calls)
        except Exception as error:
            for cause in (error, *calls.unrecovered):
                if isinstance(cause, _MISCONFIGURED):
                    raise InputError(f"The model cannot be used ({_said(cause)}). Check its name and key.") from cause
                if (fault := classify(cause, self._settings.is_outage)).has_no_score:
                    return Rollout(None, labelled(fault, _said(cause)), usd=calls.usd)
            if isinstance(error, exceptions.AdapterParseError) and prediction is None:
                prediction = FailedPrediction(error.lm_response)
                culprits = [one for one in program.predictors() if one.signature == error.signature]
                trace += [(predictor, dict(example.inputs().items()), prediction) for predictor in culprits[:1]]
            return self._failed(error, example, prediction, _steps(program, trace), calls, traced)
        return _recorded(grade, example, prediction, _steps(program, trace) if traced else None, calls.usd)

    def _raise_swallowed(self, calls: Calls) -> None:
        for error in calls.unrecovered:
            if isinstance(error, _MISCONFIGURED) or is_outage(error, self._settings.is_outage):
                raise error

    def _failed(
        self, error: Exception, example: Any, prediction: Any, steps: list[Any], calls: Calls, traced: bool
    ) -> Rollout:
        unparsed = isinstance(prediction, FailedPrediction)
        feedback = _UNPARSED if unparsed else redact(lost_to(error, 1, self._settings)[0].feedback)
        grade = Grade(self._failure_score, feedback)
        rollout = _recorded(grade, example, prediction, steps if traced else None, calls.usd, failed=True)
        if unparsed:
            return TracedCrash.of(rollout, certain=True) if calls.usd is None else rollout
        certain = isinstance(error, SyntaxError | CodeInterpreterError) or classify(error) is Fault.TOO_LONG
        return replace(_Crash.of(rollout, certain=certain), cause=error)


def _call(program: Any, inputs: Any) -> Any:
    only_async = hasattr(program, "aforward") and not hasattr(program, "forward")
    return awaited(program.acall(**inputs) if only_async else program(**inputs))


def _recorded(
    grade: Grade, example: Any, prediction: Any, steps: list[Any] | None, usd: float | None, *, failed: bool = False
) -> Recorded:
    native = {"score": grade.score, "output": prediction, "objectives": grade.objectives}
    feedback = as_text(grade.feedback) or mismatch(example, prediction)
    rollout = Recorded(grade.score, feedback, plain_value(prediction), None, usd, native=native)
    if steps is None:
        return rollout
    native["trajectory"] = {
        "example": example,
        "prediction": prediction,
        "score": grade.score,
        "steps": steps,
        "feedback": grade.feedback,
        "failed": failed,
    }
    return replace(rollout, trace=plain_value(steps))


def _steps(program: Any, trace: list[Any]) -> list[dict[str, Any]]:
    """The trace with names for predictors, since a predictor can hold a model and its key."""
    named = program.named_predictors()

    def name_of(predictor: Any) -> str:
        same = [name for name, one in named if one is predictor]
        # Modules such as `Refine` run copies of their predictors.
        same = same or [name for name, one in named if one.signature.equals(predictor.signature)]
        return str(same[0] if same else predictor.signature.signature)

    return [
        {"predictor": name_of(one), "inputs": {k: _inert(v) for k, v in inputs.items()}, "outputs": outputs}
        for one, inputs, outputs in trace
    ]


def _inert(value: Any) -> Any:
    """A tool without its function, whose pickle could hold a whole index or a client's key."""
    if type(value) is list:
        return [_inert(member) for member in value]
    return value.model_copy(update={"func": _not_recorded}) if isinstance(value, dspy.Tool) else value


def _not_recorded(**_: Any) -> None:
    raise InputError("A tool in a recorded trace cannot be called. Call the tool's own function.")


def _uncached(model: Any) -> Any:
    if not getattr(model, "cache", False):
        return model
    twin = model.copy(cache=False)
    twin.history = model.history
    return twin


def _said(error: BaseException | None) -> str:
    return redact(f"{type(error).__name__}: {error}")


def _kind(error: Exception | None) -> str:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    return f"{type(error).__name__} in {frames[-1].name if frames else ''}"
