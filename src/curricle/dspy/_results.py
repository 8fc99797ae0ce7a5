"""DSPy's `detailed_results`, for candidates that did not all run the same tasks."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
from dspy.teleprompt.gepa.gepa import DspyGEPAResult
from gepa.core.result import GEPAResult

# A saved program holds its results, and must load where curricle is not installed.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass(frozen=True)
class _Results(DspyGEPAResult):
    top_score: float = 1.0
    winner: int = 0

    @property
    def best_idx(self) -> int:
        return self.winner

    @property
    def highest_score_achieved_per_val_task(self) -> dict[Any, float]:
        """Also where only some candidates ran a task, if one scored what no other could beat."""
        unbeatable = {
            task: one for scores in self.val_subscores for task, one in scores.items() if one >= self.top_score
        }
        return {**unbeatable, **super().highest_score_achieved_per_val_task}


def detailed_results(result: GEPAResult[Any, Any], adapter: Any, top_score: float) -> DspyGEPAResult:
    # DSPy takes a member from every task's set.
    known = {task: best for task, best in result.per_val_instance_best_candidates.items() if best}
    theirs = DspyGEPAResult.from_gepa_result(replace(result, per_val_instance_best_candidates=known), adapter)
    return _Results(**vars(theirs), top_score=top_score, winner=result.best_idx)
