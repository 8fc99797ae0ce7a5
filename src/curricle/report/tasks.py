"""Which validation tasks still tell candidates apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from curricle.core.records import SEED
from curricle.report.account import Account
from curricle.store import summaries
from curricle.store.database import Database

RECENT = 6
_LEAST_SPREAD = 0.1
GROUPS = {
    "telling": "tell candidates apart",
    "noisy": "vary as much between repeats",
    "passed": "now always passed",
    "failed": "now always failed",
    "unknown": "run by fewer than two",
}


@dataclass(frozen=True)
class Task:
    id: str
    input: str
    group: str
    scores: dict[str, float]
    """The mean of each candidate that ran it, oldest candidate first."""
    variance: float
    rollouts: int


def read_tasks(database: Database, account: Account) -> list[Task]:
    """The most telling first."""
    seen = summaries.scores(database, "validation")
    age = {name: number for number, name in enumerate(account.candidates)}
    tasks, pass_mark = [], account.pass_mark
    for item in summaries.items(database, "validation"):
        runs = dict(sorted(seen[item.id].items(), key=lambda pair: age.get(pair[0], 0)))
        # A task that only a beaten seed failed has stopped telling anything.
        contenders = [scores for candidate, scores in runs.items() if candidate != SEED or account.best == SEED]
        group, variance = classify(contenders if len(contenders) > 1 else list(runs.values()), pass_mark)
        means = {candidate: fmean(scores) for candidate, scores in runs.items()}
        tasks.append(Task(item.id, item.input, group, means, variance, sum(map(len, runs.values()))))
    return sorted(
        tasks, key=lambda task: (list(GROUPS).index(task.group), -min(len(task.scores), RECENT) * task.variance)
    )


def classify(runs: Sequence[Sequence[float]], pass_mark: float) -> tuple[str, float]:
    """A task's group and the variance between its latest candidates, from each candidate's scores, oldest first."""
    recent = runs[-RECENT:]
    if len(recent) < 2:
        return "unknown", 0.0
    means = [fmean(scores) for scores in recent]
    between = _squares(means) / (len(means) - 1)
    scores = [score for scores in recent for score in scores]
    if max(scores) - min(scores) < _LEAST_SPREAD - 1e-9:
        return "passed" if fmean(means) >= pass_mark else "failed", between
    repeats = sum(len(scores) - 1 for scores in recent)
    within = sum(map(_squares, recent)) / repeats if repeats else 0.0
    by_luck = within * fmean(1 / len(scores) for scores in recent)
    return "noisy" if between <= by_luck else "telling", between


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
