"""GEPA's state and result, read from the search. Every score in them was measured; the rest are left empty."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from gepa.core.result import GEPAResult
from gepa.core.state import GEPAState, ValsetEvaluation

from curricle.core.records import Harness
from curricle.curriculum.interface import Kept
from curricle.curriculum.settings import Settings
from curricle.gepa._rollouts import evaluation_batch, in_users_units


@dataclass(frozen=True)
class Result(GEPAResult[Any, Any]):
    winner: int = 0

    @property
    def best_idx(self) -> int:
        """Training results count too, so the winner may be level with the seed on validation."""
        return self.winner


class SearchState(GEPAState[Any, Any]):
    """What stoppers, callbacks and component selectors are shown, and what `GEPAResult.from_state` reads."""

    def __init__(self, seed: Harness, tasks: Mapping[str, Any], settings: Settings, *, track_outputs: bool) -> None:
        """`tasks` maps our ids of the validation tasks to GEPA's."""
        super().__init__(dict(seed), ValsetEvaluation({}, {}), track_best_outputs=track_outputs)
        self.total_num_evals = self.num_full_ds_evals = 0
        self.ids: list[str] = []
        self.scores: list[float] = []
        """Measured means, or GEPA's -inf where there is none to show."""
        self.estimates: list[float] = []
        """For stoppers alone, which need a figure for a leader that has run few tasks."""
        self.evaluations: list[ValsetEvaluation[Any, Any]] = []
        self.best_index = 0
        self.tasks = tasks
        self._score_range = settings.score_range

    def get_program_average_val_subset(self, program_idx: int) -> tuple[float, int]:
        return self.scores[program_idx], len(self.prog_candidate_val_subscores[program_idx])

    def in_users_units(self, score: float) -> float:
        return in_users_units(score, self._score_range)

    def read(self, kept: Sequence[Kept], winner: str) -> None:
        self.ids = [one.id for one in kept]
        self.program_candidates = [dict(one.harness) for one in kept]
        self.parent_program_for_candidate = [[self.ids.index(one.parent) if one.parent else None] for one in kept]
        self.num_metric_calls_by_discovery = [one.discovered_at for one in kept]
        turns = self.named_predictor_id_to_update_next_for_program_candidate
        for (parent,) in self.parent_program_for_candidate[len(turns) :]:
            turns.append(turns[parent or 0])
        self.best_index = self.ids.index(winner)
        self.evaluations = [self._evaluation(one) for one in kept]
        self.prog_candidate_val_subscores = [one.scores_by_val_id for one in self.evaluations]
        self._read_scores(kept)
        self._read_task_fronts()
        self._read_objectives()

    def _evaluation(self, candidate: Kept) -> ValsetEvaluation[Any, Any]:
        objectives: dict[Any, dict[str, float]] = {}
        evaluation: ValsetEvaluation[Any, Any] = ValsetEvaluation({}, {}, objectives)
        for task, repeats in candidate.validation.items():
            if task in self.tasks:
                batch, name = evaluation_batch(repeats, self._score_range), self.tasks[task]
                evaluation.outputs_by_val_id[name] = batch.outputs[-1]
                evaluation.scores_by_val_id[name] = self.in_users_units(fmean(one.score or 0.0 for one in repeats))
                objectives[name] = means(batch.objective_scores or ())
        return evaluation

    def measured(self, index: int) -> float:
        """The mean over the tasks that a candidate ran."""
        return fmean(self.prog_candidate_val_subscores[index].values() or [-math.inf])

    def _read_scores(self, kept: Sequence[Kept]) -> None:
        """Callers take the top score for the winner's. So a rival's is shown only if lower, and on the same tasks."""
        best, ran = self.best_index, self.prog_candidate_val_subscores
        own = [self.measured(index) for index in range(len(kept))]
        self.scores = [
            mean
            if n in (0, best) or (ran[n].keys() >= ran[best].keys() and (mean, best) < (own[best], n))
            else -math.inf
            for n, mean in enumerate(own)
        ]
        guesses = [
            mean if len(tasks) == len(self.tasks) else self.in_users_units(one.estimate.mean)
            for mean, tasks, one in zip(own, ran, kept, strict=True)
        ]
        self.estimates = [min(guess, guesses[best]) for guess in guesses]

    def _read_task_fronts(self) -> None:
        """Every task has an entry, since GEPA counts the validation set by them."""
        self.pareto_front_valset, self.program_at_pareto_front_valset = {}, {}
        outputs = {}
        for task in self.tasks.values():
            scores = {n: one[task] for n, one in enumerate(self.prog_candidate_val_subscores) if task in one}
            top = max(scores.values(), default=-math.inf)
            best, all_ran = [n for n, score in scores.items() if score == top], len(scores) == len(self.ids)
            self.program_at_pareto_front_valset[task] = set(best if all_ran else ())
            if all_ran or top >= self._score_range[1]:
                self.pareto_front_valset[task] = top
                outputs[task] = [(n, self.evaluations[n].outputs_by_val_id[task]) for n in best]
        if self.best_outputs_valset is not None:
            self.best_outputs_valset = outputs

    def _read_objectives(self) -> None:
        full = [len(one.scores_by_val_id) == len(self.tasks) for one in self.evaluations]
        self.num_full_ds_evals = sum(full)
        self.prog_candidate_objective_scores = [
            means([*(one.objective_scores_by_val_id or {}).values()]) if is_full else {}
            for one, is_full in zip(self.evaluations, full, strict=True)
        ]
        self.objective_pareto_front, self.program_at_pareto_front_objectives = {}, {}
        for index, objectives in enumerate(self.prog_candidate_objective_scores if all(full) else ()):
            self._update_objective_pareto_front(objectives, index)


def means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return {name: fmean(values) for name, values in columns.items()}
