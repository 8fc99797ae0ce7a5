"""MLflow's adapter hides the errors of a program, and charts only batches that hold every row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from curricle.core.outages import classify_text, labelled
from curricle.core.records import Harness, Item, Rollout
from curricle.gepa._rollouts import AdapterRunner
from curricle.gepa._state import Result, SearchState, means

_CRASHED = "Failed to invoke the predict_fn"


def is_mlflows(adapter: Any) -> bool:
    return hasattr(adapter, "_log_validation_candidate")


class MlflowRunner(AdapterRunner):
    def evaluate(self, harness: Harness, items: Sequence[Item], *, traced: bool) -> list[Rollout]:
        """MLflow traces every rollout anyway, and only the trace says what a program raised."""
        return [_unscored_if_outage(rollout) for rollout in super().evaluate(harness, items, traced=True)]


def _unscored_if_outage(rollout: Any) -> Any:
    if not str(rollout.output).startswith(_CRASHED):
        return rollout
    trace = rollout.native["trajectory"].trace
    events = (event for span in (trace.data.spans if trace else ()) for event in span.events)
    fault = classify_text(next((event.attributes.get("exception.stacktrace", "") for event in events), rollout.output))
    return Rollout(None, labelled(fault, rollout.output)) if fault.has_no_score else rollout


def report_to_mlflow(adapter: Any, state: SearchState, rows: dict[Any, Any], result: Result) -> Result:
    """Charts each candidate that ran the tasks that both the seed and the winner did, and scores those two on them."""
    seed, winner = (state.evaluations[index].scores_by_val_id for index in (0, state.best_index))
    tasks = [task for task in winner if task in seed]
    scores, by_scorer = [-math.inf] * len(state.ids), [dict[str, float]() for _ in state.ids]
    for index, ran in enumerate(state.evaluations):
        if not tasks or not ran.scores_by_val_id.keys() >= set(tasks):
            continue
        records = [
            SimpleNamespace(
                inputs=rows[task]["inputs"],
                expectations=rows[task].get("expectations") or {"expected_response": rows[task].get("outputs")},
                outputs=ran.outputs_by_val_id[task],
                score=ran.scores_by_val_id[task],
                individual_scores=(ran.objective_scores_by_val_id or {})[task],
            )
            for task in tasks
        ]
        adapter._log_validation_candidate(state.program_candidates[index], records)
        if index in (0, state.best_index):
            scores[index] = sum(record.score for record in records) / len(tasks)
            by_scorer[index] = means([record.individual_scores for record in records])
    # MLflow reports the first of the highest scores as the winner's. Where that would be untrue, it gets none.
    top, best = scores.index(max(scores)), state.best_index
    is_true = tasks and (scores[top], by_scorer[top]) == (scores[best], by_scorer[best])
    return replace(result, val_aggregate_scores=scores if is_true else [], val_aggregate_subscores=by_scorer)
