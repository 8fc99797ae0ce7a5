"""Two candidates' scores, paired by task, with what the missing ones could have been."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from curricle.core.errors import InputError

TaskScores = list[float | None]
"""One candidate's rollouts on one task. None is an outage or a blank."""

_ROUNDING = 1e-9


@dataclass
class Pairs:
    """Repeats on a task are averaged, so each task counts once however often it was run."""

    lower_is_better: bool = False
    """If so, every score is held as 1 less the score."""
    worst: list[float] = field(default_factory=list)
    best: list[float] = field(default_factory=list)
    observed: list[tuple[float, float]] = field(default_factory=list)
    complete: int = 0
    rollouts: int = 0
    _scores: list[tuple[Any, TaskScores, TaskScores]] = field(default_factory=list)

    def add(self, task: Any, old: TaskScores, new: TaskScores) -> None:
        if self.lower_is_better:
            old, new = ([None if score is None else 1 - score for score in task_scores] for task_scores in (old, new))
        self._scores.append((task, old, new))
        self.worst.append(_mean(new, missing=0) - _mean(old, missing=1))
        self.best.append(_mean(new, missing=1) - _mean(old, missing=0))
        self.rollouts += len(old) + len(new)
        self.complete += bool(old and new and None not in old + new)
        if means := _observed(old, new):
            self.observed.append(means)

    def changes(self, pass_mark: float | None) -> tuple[list[Any], list[Any], list[Any]]:
        """The tasks that broke, those that were fixed, and those that missing scores could show to be broken.

        The largest changes come first. A task that the old side does not list is new, so it cannot have broken.
        """

        def falls(before: float, after: float) -> bool:
            if pass_mark is None:
                return after < before - _ROUNDING
            return after < (1 - pass_mark if self.lower_is_better else pass_mark) - _ROUNDING <= before

        def order(entry: tuple[Any, TaskScores, TaskScores]) -> tuple[float, str]:
            before, after = _observed(*entry[1:]) or (0, 0)
            return -abs(after - before), str(entry[0])

        broken, fixed, unchecked = [], [], []
        for task, old, new in sorted(self._scores, key=order):
            before, after = _observed(old, new) or (0, 0)
            if falls(before, after):
                broken.append(task)
            elif old and falls(_mean(old, missing=1), _mean(new, missing=0)):
                unchecked.append(task)
            elif falls(after, before):
                fixed.append(task)
        return broken, fixed, unchecked


def _observed(old: TaskScores, new: TaskScores) -> tuple[float, float] | None:
    before, after = ([score for score in task_scores if score is not None] for task_scores in (old, new))
    return (fmean(before), fmean(after)) if before and after else None


def _mean(task_scores: TaskScores, missing: float) -> float:
    return fmean([missing if score is None else score for score in task_scores] or [missing])


def checked_score(value: Any, where: str) -> float | None:
    """The score as a float. NaN, which is how data frames mark a blank, is missing."""
    if value is None:
        return None
    try:
        score = math.inf if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        score = math.inf
    if math.isnan(score):
        return None
    if not 0 <= score <= 1:
        raise InputError(f"{where} is {value!r:.60}. A score is a number from 0 to 1, or None if it was lost.")
    return score


def recorded_pairs(old: Mapping[Any, Any], new: Mapping[Any, Any], lower_is_better: bool) -> Pairs:
    """A task that only one side has is a result that the other side is missing."""
    for side, scores in (("old", old), ("new", new)):
        if not scores:
            raise InputError(f"The {side} scores are empty. Give a score for each task.")
    if old.keys().isdisjoint(new):
        raise InputError(
            f"The old and new scores have no task in common (old has {next(iter(old))!r:.60}, "
            f"new has {next(iter(new))!r:.60}). Score both on the same tasks, under the same ids."
        )
    pairs = Pairs(lower_is_better)
    for task in {**old, **new}:
        pairs.add(task, _task_scores(old, task, "old"), _task_scores(new, task, "new"))
    return pairs


def _task_scores(scores: Mapping[Any, Any], task: Any, side: str) -> TaskScores:
    value = scores.get(task, [])
    values = value if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]
    return [checked_score(score, f"The {side} score of task {task!r:.60}") for score in values]
