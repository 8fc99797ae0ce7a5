"""gepa's adapter for an evaluator function, with each example's outage or crash kept to that example."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any

from gepa.adapters.optimize_anything_adapter.optimize_anything_adapter import (
    BatchEvaluatorWrapper,
    OptimizeAnythingAdapter,
)
from gepa.optimize_anything import EngineConfig, EvaluatorWrapper, LogContext, get_log_context, set_log_context

from curricle.core.arguments import check_number
from curricle.core.awaiting import Blocking, awaited
from curricle.core.errors import CurricleError
from curricle.core.items import as_text
from curricle.core.outages import is_outage
from curricle.core.records import Harness, Item, Rollout, Split
from curricle.curriculum.settings import Settings
from curricle.gepa._rollouts import AdapterRunner, TracedCrash, one_by_one

Evaluator = Callable[..., Any]
_FEEDBACK_KEYS = ("feedback", "error", "log", "stderr", "stdout")
_log_of_call: ContextVar[LogContext] = ContextVar("log_of_call")


class _CrashReport(str):
    """Tells an exception from an error that the evaluator reported itself."""


class EvaluatorAdapter(OptimizeAnythingAdapter):
    def __init__(
        self,
        evaluator: Evaluator | None,
        batch_evaluator: Evaluator | None,
        engine: EngineConfig,
        text_key: str | None,
        settings: Settings,
    ) -> None:
        self._warm_starts = any(map(_takes_state, filter(None, (evaluator, batch_evaluator))))
        evaluator, batch_evaluator = evaluator and _awaiting(evaluator), batch_evaluator and Blocking(batch_evaluator)
        if evaluator is not None and not engine.raise_on_exception:
            evaluator = _scoring_crashes(evaluator, settings)
        # Both wrappers are left to raise: otherwise they would score an outage as zero.
        super().__init__(
            evaluator and EvaluatorWrapper(evaluator, False, engine.capture_stdio, text_key is not None),
            batch_evaluator=batch_evaluator and BatchEvaluatorWrapper(batch_evaluator, str_candidate_key=text_key),
            best_example_evals_k=engine.best_example_evals_k if self._warm_starts else 0,
            parallel=False,
            cache_mode="off",
        )
        self.curricle_runner = _Runner(self, settings, engine, batched=batch_evaluator is not None)

    def get_adapter_state(self) -> dict[str, Any]:
        return {"best_evals": self._best_evals_by_example} if self._warm_starts else {}

    def set_adapter_state(self, state: dict[str, Any]) -> None:
        self._best_evals_by_example = state.get("best_evals", {})


class _Runner(AdapterRunner):
    def __init__(self, adapter: EvaluatorAdapter, settings: Settings, engine: EngineConfig, *, batched: bool) -> None:
        super().__init__(adapter, settings, strict=engine.raise_on_exception)
        self.slots = (engine.max_workers or 32) if engine.parallel and not batched else 1
        check_number("max_workers", self.slots, 1, whole=True)
        self._batched = batched

    def __call__(self, harness: Harness, items: Sequence[Item], split: Split) -> Iterator[dict[int, Rollout]]:
        def run(batch: Sequence[Item]) -> list[Rollout]:
            # The side information comes with every call, so validation is traced too.
            return list(map(_described, self.evaluate(harness, batch, traced=True)))

        if self._batched:
            yield dict(enumerate(run(items)))
        else:
            yield from one_by_one(lambda item: run([item])[0], self.slots, items)


def _described(rollout: Rollout) -> Rollout:
    """gepa's output holds the whole candidate, which would make all of its failures look alike."""
    if not (native := getattr(rollout, "native", None)):
        return rollout
    side_info = {str(key).lower(): value for key, value in native["trajectory"].items() if key != "usd"}
    feedback = next((side_info[key] for key in _FEEDBACK_KEYS if side_info.get(key)), side_info or "")
    rollout = replace(rollout, feedback=as_text(feedback), output=as_text(side_info.get("output")) or None)
    if not isinstance(report := side_info.get("error"), _CrashReport):
        return rollout
    native["trajectory"]["error"] = str(report)
    return TracedCrash.of(rollout)


class _LogOfCall(LogContext):
    """gepa finds an evaluation's log by its thread, and async evaluations share one."""

    def write(self, text: str) -> None:
        _log_of_call.get().write(text)


def _awaiting(evaluator: Evaluator) -> Evaluator:
    async def logged(answer: Awaitable[Any], log: LogContext) -> Any:
        _log_of_call.set(log)
        set_log_context(_LogOfCall())
        return await answer

    @wraps(evaluator)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        answer = evaluator(*args, **kwargs)
        return awaited(logged(answer, get_log_context())) if inspect.isawaitable(answer) else answer

    return evaluate


def _scoring_crashes(evaluator: Evaluator, settings: Settings) -> Evaluator:
    """Returning, rather than raising, keeps what the evaluator logged before it crashed."""

    @wraps(evaluator)
    def scored(*args: Any, **kwargs: Any) -> Any:
        try:
            return evaluator(*args, **kwargs)
        except Exception as error:
            if isinstance(error, CurricleError) or is_outage(error, settings.is_outage):
                raise
            return settings.score_range[0], {"error": _CrashReport(f"{type(error).__name__}: {error}")}

    return scored


def _takes_state(evaluator: Evaluator) -> bool:
    parameters = inspect.signature(evaluator).parameters.values()
    return any(one.name in ("opt_state", "opt_states") or one.kind is one.VAR_KEYWORD for one in parameters)
