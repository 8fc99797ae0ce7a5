"""What each validation method would have spent and chosen, on a table of scores that were already recorded."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from curricle.core.errors import InputError, suggest
from curricle.evaluation.validation.validator import METHODS, Validator
from curricle.readers.scores import ScoreTable

log = logging.getLogger(__name__)

_FULL_RUNS = 2  # Task-CoEvolve's two baselines. Every method gets them, so that all start alike.
_TIE = 1e-9


@dataclass(frozen=True)
class MethodReplay:
    """One method's results. Figures are means over seeds, and `chosen` is its most frequent choice."""

    method: str
    rollouts: float
    share_of_full: float
    chosen: str
    chosen_score: float
    choices: dict[str, int]
    found_best: float
    regret: float


@dataclass(frozen=True)
class Replay:
    """A candidate's true score is taken to be its mean in the table."""

    candidates: int
    tasks: int
    coverage: float
    best: str
    best_score: float
    fraction: float
    seeds: int
    methods: list[MethodReplay]


class _Recording:
    """Stands in for rollouts: each is one of the recorded trials, or an outage where there is none."""

    def __init__(self, table: ScoreTable) -> None:
        self.tasks, self.parents = table.tasks, table.parents
        self.trials: dict[str, dict[str, list[float]]] = {}
        for candidate, scores in table.scores.items():
            cells = {task: [score for score in runs if score is not None] for task, runs in scores.items()}
            if any(cells.values()):
                self.trials[candidate] = {task: runs for task, runs in cells.items() if runs}
            else:
                log.warning("Candidate %r was left out: it has no scores.", candidate)
        if len(self.trials) < 2:
            raise InputError(
                f"A replay needs scores for two or more candidates, and the table has {len(self.trials)}. "
                "Give each candidate a row: candidate, parent, then a column per task."
            )
        self.means = {name: fmean(fmean(runs) for runs in cells.values()) for name, cells in self.trials.items()}
        self.noisy = any(len(set(runs)) > 1 for cells in self.trials.values() for runs in cells.values())

    def play(self, method: str, fraction: float, seed: int) -> tuple[str, int]:
        """The method's winner, and the rollouts that it asked for."""
        rng = np.random.default_rng([seed, 1])  # Apart from the stream that picks the tasks.
        spent = 0

        def evaluate(candidate: str, tasks: list[str]) -> list[float | None]:
            nonlocal spent
            spent += len(tasks)
            cells = (self.trials[candidate].get(task) for task in tasks)
            return [runs[rng.integers(len(runs))] if runs else None for runs in cells]

        validator = Validator(self.tasks, evaluate, fraction=fraction, noisy=self.noisy, seed=seed, method=method)
        full_runs = min(_FULL_RUNS, len(self.trials) - 1)
        arrived: set[str] = set()
        for candidate in self.trials:
            parent = self.parents[candidate]
            validator.score(candidate, parent=parent if parent in arrived else None, full=len(arrived) < full_runs)
            arrived.add(candidate)
        return validator.select(), spent


def replay(
    table: ScoreTable,
    *,
    methods: Sequence[str] = (),
    fraction: float = 0.2,
    seeds: int = 10,
    on_start: Callable[[str], object] | None = None,
) -> Replay:
    """Offer the table's candidates, in order, to each of `methods` (by default, all). `on_start` is told each one."""
    for method in methods:
        if method not in METHODS:
            raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    if seeds < 1:
        raise InputError(f"seeds is {seeds}. Give 1 or more.")
    recording = _Recording(table)
    means, cells = recording.means, len(recording.trials) * len(table.tasks)
    best = max(means, key=means.__getitem__)

    def summarize(method: str) -> MethodReplay:
        if on_start:
            on_start(method)
        winners, costs = zip(*(recording.play(method, fraction, seed) for seed in range(seeds)), strict=True)
        choices = dict(Counter(winners).most_common())
        chosen = next(iter(choices))
        regrets = [means[best] - means[winner] for winner in winners]
        return MethodReplay(
            method=method,
            rollouts=fmean(costs),
            share_of_full=fmean(costs) / cells,
            chosen=chosen,
            chosen_score=means[chosen],
            choices=choices,
            found_best=fmean(regret < _TIE for regret in regrets),
            regret=fmean(regrets),
        )

    return Replay(
        candidates=len(means),
        tasks=len(table.tasks),
        coverage=sum(map(len, recording.trials.values())) / cells,
        best=best,
        best_score=means[best],
        fraction=fraction,
        seeds=seeds,
        methods=[summarize(method) for method in dict.fromkeys(methods or METHODS)],
    )
