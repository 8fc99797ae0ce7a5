"""The rollouts a validator has paid for, and the only place that calls the user's `evaluate`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from curricle.core.errors import InputError
from curricle.evaluation.validation.estimators import answered, horvitz_thompson
from curricle.evaluation.validation.sampling import Floats, Indices, Sample

Evaluate = Callable[[str, list[str]], Sequence[float | None]]

_EMPTY_ROUNDS = 3


@dataclass
class Row:
    """One candidate's rollouts."""

    name: str
    parent: int | None
    rounds: list[tuple[Indices, Floats]] = field(default_factory=list)
    """Tasks and their scores. An outage is NaN."""
    rollouts: int = 0
    outages: int = 0
    horvitz_thompson: tuple[float, float] | None = None

    def flat(self) -> tuple[Indices, Floats]:
        if not self.rounds:
            return np.zeros(0, dtype=np.intp), np.zeros(0)
        tasks, scores = zip(*self.rounds, strict=True)
        return np.concatenate(tasks), np.concatenate(scores)

    def scored(self) -> tuple[Indices, Floats]:
        tasks, scores = self.flat()
        seen = ~np.isnan(scores)
        return tasks[seen], scores[seen]

    @property
    def given_up(self) -> bool:
        """Whether its last rounds gave nothing but outages, so that the run-off should spend no more on it."""
        recent = self.rounds[-_EMPTY_ROUNDS:]
        return self.outages > 0 and len(recent) == _EMPTY_ROUNDS and all(np.isnan(s).all() for _, s in recent)


class Table:
    def __init__(self, tasks: list[str], evaluate: Evaluate, pinned: Indices, prices: Floats) -> None:
        self.tasks = tasks
        self.size = len(tasks)
        self.pinned = pinned
        self.unpinned: Indices = np.setdiff1d(np.arange(self.size), pinned)
        self.smallest_sample = min(len(pinned) + 1, self.size)
        self.prices = prices
        """Each task's cost, where the average task costs 1."""
        self.rows: list[Row] = []
        self.spent = 0
        self._evaluate = evaluate

    def run(self, candidate: int, tasks: Indices) -> Floats:
        row, names = self.rows[candidate], [self.tasks[task] for task in tasks]
        scores = _checked(self._evaluate(row.name, list(names)), row.name, names)
        self._record(row, tasks, scores)
        return scores

    def run_sample(self, candidate: int, sample: Sample, recorded: Floats | None = None) -> Floats:
        """`recorded` holds a score for each task of the pool, and is read in place of calling `evaluate`."""
        row = self.rows[candidate]
        if recorded is None:
            scores = self.run(candidate, sample.tasks)
        else:
            scores = recorded[sample.tasks]
            self._record(row, sample.tasks, scores)
        if row.horvitz_thompson is None and not np.isnan(scores).all():
            row.horvitz_thompson = horvitz_thompson(*answered(sample, scores), self.size)
        return scores

    def _record(self, row: Row, tasks: Indices, scores: Floats) -> None:
        row.rounds.append((tasks, scores))
        row.rollouts += len(tasks)
        row.outages += int(np.isnan(scores).sum())
        self.spent += len(tasks)

    def least_round(self, candidate: int) -> int:
        return self.smallest_sample if self.rows[candidate].horvitz_thompson is None else 1

    def counts(self, candidate: int) -> tuple[Indices, Indices]:
        """How many scores, and how many outages, the candidate has on each task."""
        tasks, scores = self.rows[candidate].flat()
        lost = np.isnan(scores)
        return np.bincount(tasks[~lost], minlength=self.size), np.bincount(tasks[lost], minlength=self.size)


def _checked(answer: Any, candidate: str, tasks: list[str]) -> Floats:
    if isinstance(answer, Mapping | str | bytes | set) or not isinstance(answer, Iterable):
        raise InputError(
            f"evaluate returned a {type(answer).__name__} for {candidate!r}. "
            "Return a list with one score per task, in the order of the tasks."
        )
    values = list(answer)
    if len(values) != len(tasks):
        raise InputError(
            f"evaluate returned {len(values)} scores for {len(tasks)} tasks of {candidate!r}. "
            "Return one score per task, with None for an outage."
        )
    scores = np.full(len(tasks), np.nan)
    for position, value in enumerate(values):
        if value is None:
            continue
        try:
            score = None if isinstance(value, str | bytes) else float(value)
        except (TypeError, ValueError, OverflowError):
            score = None
        # NaN passes, as an outage: it is what None becomes in an array or a data frame.
        if score is None or score < -1e-9 or score > 1 + 1e-9:
            raise InputError(
                f"evaluate gave {candidate!r} the score {value!r:.60} on task {tasks[position]!r}. "
                "Return a number from 0 to 1 (rescale if need be), or None for an outage."
            )
        scores[position] = score
    return scores.clip(0, 1)
