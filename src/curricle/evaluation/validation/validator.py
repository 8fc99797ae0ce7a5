"""The public face of validation: checks what the caller gives, and hands it to the chosen method."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from curricle.core.arguments import check_number, listed
from curricle.core.errors import InputError, suggest
from curricle.evaluation.validation.estimators import Estimate, Interval
from curricle.evaluation.validation.presets import PRESETS, Preset
from curricle.evaluation.validation.racing import Race
from curricle.evaluation.validation.sampling import Floats, Indices
from curricle.evaluation.validation.table import Evaluate, Row, Table

METHODS = ("default", *PRESETS)


class Validator:
    """Finds the best candidate while running each on a fraction of the tasks.

    Args:
        tasks: The ids of the validation tasks.
        evaluate: `evaluate(candidate, tasks)` returns a score in [0, 1] per task, or None for an outage.
        fraction: Each candidate adds `round(fraction * len(tasks))` rollouts, its share, to the allowance.
        noisy: Whether a repeat can give another score. None finds out, with a few repeats.
        early_stop: Bank what clear cases save, for close calls and the run-off. False spends each share at once.
        seed: The same seed, calls and scores give the same rollouts and answers.
        method: "default", or a published method or baseline from `METHODS`.
        pinned: Tasks that every candidate is run on. They count toward its share.
        costs: The cost of a rollout on each task, in any unit. The allowance then limits cost as well.
        round_size: Rollouts per call of `evaluate` after a candidate's first round. Match it to your parallelism.
    """

    def __init__(
        self,
        tasks: Iterable[str],
        evaluate: Evaluate,
        *,
        fraction: float = 0.2,
        noisy: bool | None = None,
        early_stop: bool = True,
        seed: int = 0,
        method: str = "default",
        pinned: Iterable[str] = (),
        costs: Mapping[str, float] | None = None,
        round_size: int | None = None,
    ) -> None:
        ids = _task_ids(tasks)
        if not callable(evaluate):
            raise InputError("evaluate must be a function of a candidate and a list of tasks.")
        check_number("fraction", fraction, 0, 1, above=True)
        if noisy not in (True, False, None):
            raise InputError(f"noisy is {noisy!r}. Give True, False, or None to find out.")
        if method not in METHODS:
            raise InputError(f"There is no validation method {method!r}. {suggest(str(method), METHODS)}")
        if round_size is not None:
            check_number("round_size", round_size, 1, whole=True)
        check_number("seed", seed, 0, whole=True)

        self._table = Table(ids, evaluate, _positions(pinned, ids), _prices(costs, ids))
        self._share = max(1, round(fraction * len(ids)))
        self._check_room(self._share)
        self._numbers: dict[str, int] = {}
        rng, noisy = np.random.default_rng(seed), None if noisy is None else bool(noisy)
        self._method = (
            Race(self._table, rng, noisy, early_stop, round_size)
            if method == "default"
            else Preset(self._table, method, rng, noisy)
        )

    def score(
        self,
        candidate: str,
        parent: str | None = None,
        full: bool = False,
        *,
        share: int | None = None,
        expected_gain: tuple[float, float] | None = None,
    ) -> Estimate:
        """Run a candidate, and estimate its mean score over all tasks. Scoring it again adds evidence.

        Args:
            parent: The candidate it was made from, which must have been scored.
            full: Run every task. This costs no allowance.
            share: Rollouts to add to the allowance in place of the usual share. 0 only records the lineage.
            expected_gain: The mean and standard deviation of what you expect it to gain over its parent.
        """
        if share is None:
            share = self._share
        check_number("share", share, 0, whole=True)
        if share and not full:
            self._check_room(share)
        number = self._register(candidate, parent, expected_gain)
        if full:
            self._method.score_in_full(number)
        elif share:
            self._method.score(number, int(share))
        return self.estimate(candidate)

    def select(self, limit: int | None = None, among: Iterable[str] | None = None) -> str:
        """Spend what is left of the allowance, or else up to `limit` rollouts, on the contenders. Name the winner."""
        if limit is not None:
            check_number("limit", limit, 0, whole=True)
        numbers = self._among(among)
        self._method.run_off(numbers, limit)
        return self._leader(numbers)

    def leader(self, among: Iterable[str] | None = None) -> str:
        """The candidate with the highest estimate. Runs nothing."""
        return self._leader(self._among(among))

    def estimate(self, candidate: str) -> Estimate:
        """What is known now, which includes what later candidates showed about the tasks. Runs nothing."""
        number = self._number(candidate)
        row, interval = self._table.rows[number], self._method.estimate(number)
        figure, se = row.horvitz_thompson or (None, None)
        return Estimate(interval.mean, interval.low, interval.high, interval.sd, row.rollouts, row.outages, figure, se)

    def difference(self, a: str, b: str) -> Interval:
        """The mean score of `a` minus that of `b`. Runs nothing."""
        first, second = self._number(a), self._number(b)
        return Interval(0.0, 0.0, 0.0, 0.0) if first == second else self._method.difference(first, second)

    @property
    def scores(self) -> dict[str, dict[str, list[float]]]:
        """A copy of every score observed, by candidate and task. Outages are left out."""
        observed: dict[str, dict[str, list[float]]] = {}
        for row in self._table.rows:
            by_task = observed[row.name] = {}
            tasks, scores = row.scored()
            for task, score in zip(tasks.tolist(), scores.tolist(), strict=True):
                by_task.setdefault(self._table.tasks[task], []).append(score)
        return observed

    @property
    def spent(self) -> int:
        """Rollouts asked of `evaluate`, full runs and outages included."""
        return self._table.spent

    @property
    def noisy(self) -> bool | None:
        """Whether repeats differ, as told or as found out. None while that is open."""
        return self._method.noisy

    def _restore(
        self, candidate: str, parent: str | None, scores: Mapping[str, float | None], full: bool = False
    ) -> None:
        """Stand in for one past call of `score`, given its scores by task. For the search, and for presets only.

        Past calls restored in order leave what the calls themselves would have. Tasks no longer listed drop out.
        """
        if not isinstance(self._method, Preset):
            raise NotImplementedError("Only a preset's rounds can be restored.")
        number, ids = self._register(candidate, parent, None), self._table.tasks
        if len(tasks := np.flatnonzero([task in scores for task in ids])):
            self._method.restore(number, tasks, np.array([scores.get(task) for task in ids], dtype=float), full)

    def _register(self, candidate: str, parent: str | None, expected_gain: tuple[float, float] | None) -> int:
        if not isinstance(candidate, str):
            raise InputError(f"A candidate is named by a string, not a {type(candidate).__name__}. Pass its id.")
        source = None if parent is None else self._number(parent)
        if candidate in self._numbers:
            number = self._numbers[candidate]
            if source not in (None, self._table.rows[number].parent):
                raise InputError(f"{candidate!r} was first scored with another parent. Leave out parent this time.")
            return number
        if expected_gain is not None:
            expected_gain = _checked_gain(expected_gain, parent)
        number = self._numbers[candidate] = len(self._numbers)
        self._table.rows.append(Row(candidate, source))
        self._method.add(number, expected_gain)
        return number

    def _number(self, candidate: str) -> int:
        if not isinstance(candidate, str) or candidate not in self._numbers:
            raise InputError(f"Candidate {candidate!r:.80} has not been scored. Call score on it first.")
        return self._numbers[candidate]

    def _among(self, among: Iterable[str] | None) -> list[int]:
        names = self._numbers if among is None else listed("among", among)
        if not names:
            raise InputError("There is no candidate to choose from. Score at least one first.")
        return sorted({self._number(name) for name in names})

    def _leader(self, numbers: list[int]) -> str:
        rows = self._table.rows
        # A candidate whose every rollout was lost has shown nothing, and may be what broke them.
        shown = [c for c in numbers if not 0 < rows[c].outages == rows[c].rollouts]
        return rows[self._method.leader(shown or numbers)].name

    def _check_room(self, share: int) -> None:
        pinned = len(self._table.pinned)
        if share < self._table.smallest_sample:
            raise InputError(
                f"A share of {share} rollouts leaves none to sample beside the {pinned} pinned tasks. "
                "Pin fewer tasks, or raise the fraction or the share."
            )


def _task_ids(tasks: Iterable[str]) -> list[str]:
    ids = listed("tasks", tasks)
    if not ids:
        raise InputError("tasks is empty. Give the id of at least one validation task.")
    try:
        [(commonest, times)] = Counter(ids).most_common(1)
    except TypeError:
        raise InputError("tasks must hold ids, such as strings. Look each task up by its id in evaluate.") from None
    if times > 1:
        raise InputError(f"Task {commonest!r} is listed {times} times. List each task once.")
    return ids


def _positions(pinned: Iterable[str], ids: list[str]) -> Indices:
    position = {task: i for i, task in enumerate(ids)}
    chosen = listed("pinned", pinned)
    for task in chosen:
        if task not in position:
            raise InputError(f"Pinned task {task!r} is not among the tasks. Add it to them, or unpin it.")
    return np.array(sorted({position[task] for task in chosen}), dtype=np.intp)


def _prices(costs: Mapping[str, float] | None, ids: list[str]) -> Floats:
    if costs is None:
        return np.ones(len(ids))
    if not isinstance(costs, Mapping):
        raise InputError(f"costs is a {type(costs).__name__}. Give a dict from each task's id to its cost.")
    for task in ids:
        check_number(f"The cost of task {task!r}", costs.get(task), 0, above=True)
    prices: Floats = np.array([costs[task] for task in ids], dtype=float)
    return prices / float(prices.mean())


def _checked_gain(gain: tuple[float, float], parent: str | None) -> tuple[float, float]:
    if parent is None:
        raise InputError("expected_gain is a gain over a parent. Give parent too.")
    try:
        mean, sd = (float(part) for part in gain)
    except (TypeError, ValueError):
        mean = sd = math.nan
    if not (abs(mean) <= 1 and 0 <= sd < math.inf):
        raise InputError(f"expected_gain is {gain!r}. Give a mean from -1 to 1 and a standard deviation of 0 or more.")
    return mean, sd
