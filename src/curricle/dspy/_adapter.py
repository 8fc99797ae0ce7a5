"""DSPy's GEPA adapter, reflecting on recorded rollouts and accounting for what that costs."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

import dspy
from dspy.teleprompt.bootstrap_trace import FailedPrediction
from dspy.teleprompt.gepa.gepa_flex_utils import enumerate_flex_submodules
from dspy.teleprompt.gepa.gepa_utils import DspyAdapter
from gepa.core.adapter import EvaluationBatch

from curricle.core.awaiting import Blocking
from curricle.core.items import as_text
from curricle.core.outages import is_outage
from curricle.core.records import Harness, digest
from curricle.curriculum.settings import Settings
from curricle.dspy._metric import Metric
from curricle.dspy._rollouts import Calls, ProgramRunner
from curricle.gepa._reflection import CUT_OFF, UnusableReply

_log = logging.getLogger("curricle")
_NOTHING_TO_SHOW = "No valid predictions found"


class ProgramAdapter(DspyAdapter):
    def __init__(self, student: Any, optimizer: Any, settings: Settings, *, strict: bool) -> None:
        super().__init__(
            student,
            optimizer.metric_fn,
            feedback_map={},
            add_format_failure_as_feedback=optimizer.add_format_failure_as_feedback,
            reflection_lm=optimizer.reflection_lm,
            custom_instruction_proposer=optimizer.custom_instruction_proposer,
            custom_code_proposer=optimizer.custom_code_proposer,
        )
        self._metric = Metric(optimizer.metric_fn, scores_traces=bool(enumerate_flex_submodules(student)))
        self._settings = settings
        self._context = copy_context()
        self.custom_instruction_proposer: Any = Blocking(self.custom_instruction_proposer)
        self.custom_code_proposer: Any = self.custom_code_proposer and Blocking(self.custom_code_proposer)
        self.curricle_wants_metric_calls = self._metric.reads_predictor
        self.total_cost = 0.0
        """Dollars spent on writing patches. GEPA reads this of a reflection model, so the adapter is given as that."""
        self._mutex = threading.Lock()
        self.curricle_runner = ProgramRunner(self.build_program, self._metric, settings, optimizer, strict=strict)

    def curricle_used(self, batch: Any, component: str) -> bool:
        """By name, since DSPy cannot tell apart predictors with equal signatures. Code counts as always run."""
        called = (step["predictor"] for run in batch.trajectories for step in run["steps"])
        return component in self._flex_paths or component in called

    def get_adapter_state(self) -> dict[str, Any]:
        return {"seen": sorted(self.curricle_runner.seen)}

    def set_adapter_state(self, state: dict[str, Any]) -> None:
        self.curricle_runner.seen.update(state.get("seen", ()))

    def propose_new_texts(self, candidate: Harness, reflective_dataset: Any, components_to_update: list[str]) -> Any:
        described = [name for name in components_to_update if reflective_dataset.get(name)]
        propose = super().propose_new_texts

        def metered() -> Any:
            with self._metered() as calls:
                try:
                    texts = propose(candidate, reflective_dataset, described)
                except Exception:
                    if not calls.cut_off or calls.unrecovered:
                        raise
            if calls.cut_off:
                raise UnusableReply(CUT_OFF)
            return texts

        # Parallel proposals come from other threads, which lack the caller's `dspy.context`.
        return self._context.copy().run(metered) if described else {}

    def make_reflective_dataset(
        self, candidate: Harness, eval_batch: Any, components_to_update: list[str], *, ask_metric: bool = False
    ) -> Any:
        """Unless the metric is asked about each predictor, the feedback of the scoring calls serves."""
        predictors = dict(self.build_program(candidate).named_predictors())
        runs = [_restored(run, predictors) for run in eval_batch.trajectories]
        usable = [run for run in runs if not run["failed"] or self._dspy_describes(run)]
        self.feedback_map = {
            name: partial(self._feedback, usable, name, one, ask_metric) for name, one in predictors.items()
        }
        # DSPy picks at random among a predictor's calls. A resumed run must pick the same.
        self.rng.seed(digest([self._settings.seed, candidate, [as_text(run["example"]) for run in runs]]))
        try:
            with self._metered():
                records = super().make_reflective_dataset(
                    candidate, EvaluationBatch([], [], usable), components_to_update
                )
        except Exception as error:
            if not str(error).startswith(_NOTHING_TO_SHOW):
                raise
            records = {}
        # DSPy drops these, though they may be the very pattern that the batch was chosen for.
        failed = [_whole_program(run) for run in runs if run["failed"] and not self._dspy_describes(run)]
        described = {name: [*records.get(name, ()), *failed] for name in components_to_update}
        return {name: records for name, records in described.items() if records}

    @contextmanager
    def _metered(self) -> Iterator[Calls]:
        calls = Calls()
        try:
            with calls.watching():
                yield calls
        finally:
            with self._mutex:
                self.total_cost += calls.usd or 0.0

    def _dspy_describes(self, run: dict[str, Any]) -> bool:
        unparsed = any(isinstance(step["outputs"], FailedPrediction) for step in run["steps"])
        return unparsed and bool(self.add_format_failure_as_feedback)

    def _feedback(
        self, runs: list[dict[str, Any]], name: str, predictor: Any, ask: bool, **call: Any
    ) -> dict[str, Any]:
        run = next(run for run in runs if run["trace"] is call["captured_trace"])
        feedback, score = run["feedback"], run["score"]["score"]
        if ask:
            step = (predictor, call["predictor_inputs"], call["predictor_output"])
            try:
                feedback = self._metric.feedback(run["example"], run["prediction"], run["trace"], name, step)
            except Exception as error:
                if not is_outage(error, self._settings.is_outage):
                    raise
                _log.warning("Outage while asking the metric about %s. Using its feedback on the whole program.", name)
        return {
            "score": score,
            "feedback": f"This trajectory got a score of {score}." if feedback is None else feedback,
        }


def _restored(run: dict[str, Any], predictors: dict[str, Any]) -> dict[str, Any]:
    """A recorded trajectory in DSPy's form. A predictor that was made during the call is known by its signature."""
    trace = [
        (predictors.get(step["predictor"]) or dspy.Predict(step["predictor"]), step["inputs"], step["outputs"])
        for step in run["steps"]
    ]
    return {**run, "trace": trace, "score": dspy.Prediction(score=run["score"], feedback=run["feedback"])}


def _whole_program(run: dict[str, Any]) -> dict[str, Any]:
    reached = run["steps"][-1]["outputs"] if run["steps"] else None
    return {
        "Inputs": dict(run["example"].inputs().items()),
        "Generated Outputs": as_text(reached if run["prediction"] is None else run["prediction"]),
        "Feedback": run["feedback"],
    }
