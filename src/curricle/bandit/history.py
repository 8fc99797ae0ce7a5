"""Every training rollout with its patterns, and what they say of a given parent."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from curricle._lineage import Lineage

_PATTERNS_PER_RUN = 3
_COUSIN = 0.3  # The weight of a run on another branch, whose patches the parent lacks.
_OUTDATED = 0.1  # The weight of a run from before a patch that was aimed at its scenario.
_OWN_BATCH = 0.001  # The weight of a run by a patch that was shown the scenario, and that the parent lacks.
_CARRIES_OVER = 0.8  # The chance that a pattern which was cured outright is gone from a scenario not run since.
_STILL_FAILING = 0.25
_RISE = 1e-9


class Run(NamedTuple):
    scenario: str
    candidate: str
    step: int
    score: float
    slot: str


@dataclass(frozen=True)
class Failures:
    """One pattern, as seen from a parent."""

    chances: dict[str, float]
    """For each scenario that has shown it, the chance that the parent fails it in that way."""
    failing: tuple[str, ...]
    """Those whose chance makes them worth a rollout to find out."""
    runs: list[int]
    """Its latest failures, as places in `History.runs`."""
    repeats: int
    """Its failures that were run again with no patch aimed at them in between."""
    came_back: int
    created: int
    relapsed: int
    """How many scenarios the parent's line last failed in this way, after an earlier candidate of it had passed."""


class _Members:
    """A pattern's failures, as places in `History.runs`, and their scenarios."""

    def __init__(self, runs: NDArray[Any], scenarios: NDArray[Any], names: Sequence[str]) -> None:
        self.runs = runs
        numbers, self._scenario_of_run = np.unique(scenarios[runs], return_inverse=True)
        self._names = list(map(names.__getitem__, numbers.tolist()))
        self._weighed: NDArray[Any] | None = None

    def weigh(self, chances: NDArray[Any]) -> tuple[dict[str, float], tuple[str, ...]]:
        """Each scenario's chance, from those of all runs, and the scenarios that may still fail."""
        summed = np.bincount(self._scenario_of_run, chances[self.runs])
        if self._weighed is None or not np.array_equal(summed, self._weighed):
            self._weighed, self._chances = summed, dict(zip(self._names, summed.tolist(), strict=True))
            self._failing = tuple(compress(self._names, (summed > _STILL_FAILING).tolist()))
        return self._chances, self._failing


class History:
    """Kept in columns, so that weighing every run afresh for a new parent is a few array operations."""

    def __init__(self, lineage: Lineage, pass_mark: float) -> None:
        self.pass_mark = pass_mark
        self.runs: list[Run] = []
        self.by_scenario: dict[str, list[Run]] = {}
        self.by_candidate: defaultdict[str, dict[str, Run]] = defaultdict(dict)
        """The latest run of each scenario."""
        self.regrouped: set[str] = set()
        """The slots whose patterns have changed, until a reader clears it."""
        self.executed = 0
        """The pairs of candidate and scenario that have been run."""
        self._lineage = lineage
        self._tagged: defaultdict[str, set[int]] = defaultdict(set)
        self._members: dict[str, _Members] = {}
        self._members_under = pass_mark
        self._scenario_names: list[str] = []
        self._places: dict[str, int] = {}
        self._patterns: dict[str, Sequence[str]] = {}
        self._numbers: dict[str, dict[str, int]] = {"scenario": {}, "candidate": {}, "pattern": {}}
        self._scenarios, self._candidates, self._tags = array("q"), array("q"), array("q")
        self._scores, self._own_batch, self._repeats = array("d"), array("b"), array("q")
        self._related: tuple[str, NDArray[Any]] = ("", np.empty((0, 3)))
        self._aims: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}

    def add(self, run: Run) -> None:
        lineage, earlier = self._lineage, self.by_scenario.setdefault(run.scenario, [])
        if earlier and not lineage.between(earlier[-1].candidate, run.candidate) & lineage.aimed_at(run.scenario):
            self._repeats.extend((self._places[earlier[-1].slot], len(self.runs)))
        self._places[run.slot] = len(self.runs)
        self._scenario_names += [run.scenario] * (not earlier)
        self.runs.append(run)
        earlier.append(run)
        self.executed += run.scenario not in self.by_candidate[run.candidate]
        self.by_candidate[run.candidate][run.scenario] = run
        self._scenarios.append(self._number("scenario", run.scenario))
        self._candidates.append(self._number("candidate", run.candidate))
        self._scores.append(run.score)
        self._own_batch.append(bool(lineage.shown_to(run.scenario) & lineage.bit[run.candidate]))
        self._tags.extend([-1] * _PATTERNS_PER_RUN)

    def tag(self, slot: str, patterns: Sequence[str]) -> None:
        if (place := self._places.get(slot)) is not None:
            if slot in self._patterns:
                self.regrouped.add(slot)
            for pattern in self._patterns.get(slot, ()):
                self._tagged[pattern].discard(place)
                self._members.pop(pattern, None)
            for pattern in patterns[:_PATTERNS_PER_RUN]:
                self._tagged[pattern].add(place)
                self._members.pop(pattern, None)
            self._patterns[slot] = patterns
            numbers = [*(self._number("pattern", pattern) for pattern in patterns), *[-1] * _PATTERNS_PER_RUN]
            start = place * _PATTERNS_PER_RUN
            self._tags[start : start + _PATTERNS_PER_RUN] = array("q", numbers[:_PATTERNS_PER_RUN])

    def run(self, slot: str) -> Run | None:
        return self.runs[self._places[slot]] if slot in self._places else None

    def failed(self, run: Run) -> bool:
        return run.score < self.pass_mark

    def patterns(self, run: Run) -> Sequence[str]:
        """The main one first. A pass has none."""
        return self._patterns.get(run.slot, ()) if self.failed(run) else ()

    def may_show(self, candidate: str, pattern: str, scenarios: Iterable[str]) -> Iterator[str]:
        """Those that the candidate has not run, or last failed with the pattern."""
        latest, tags, mark = self.by_candidate[candidate], self._patterns, self.pass_mark
        for name in scenarios:
            if (run := latest.get(name)) is None or (run.score < mark and pattern in tags.get(run.slot, ())):
                yield name

    def run_by_both(self, one: str, other: str) -> list[str]:
        """In the order that `other` first ran them."""

        def first_place(name: str) -> int:
            return next(self._places[run.slot] for run in self.by_scenario[name] if run.candidate == other)

        return sorted(self.by_candidate[one].keys() & self.by_candidate[other].keys(), key=first_place)

    def is_cured(self, before: Run, after: Run) -> bool:
        """It passes, scores higher, or now fails for another reason."""
        return after.score > before.score + _RISE or set(self.patterns(before)[:1]).isdisjoint(self.patterns(after))

    def latest_scores(self) -> NDArray[np.float64]:
        """One for each scenario, leaving out what patches scored on their own batches."""
        fair = np.flatnonzero(np.array(self._own_batch) == 0)
        latest = np.full(len(self._numbers["scenario"]), np.nan)
        latest[np.array(self._scenarios)[fair]] = np.array(self._scores)[fair]
        return np.compress(~np.isnan(latest), latest)

    def failures(self, parent: str, noise_in_patches: float, latest: int) -> dict[str, Failures]:
        """By pattern. `noise_in_patches` is how many patches change a score as much as a repeat does."""
        if not self.runs:
            return {}
        scenarios, scores = np.array(self._scenarios), np.array(self._scores)
        distance, depth, is_cousin = self._relations(parent)
        chances = self._chances(parent, scenarios, depth, is_cousin, noise_in_patches + distance)
        relapses = self._relapses(scenarios, scores < self.pass_mark, depth, is_cousin)
        repeats, came_back = self._persistence(scores)
        found = {}
        for pattern, number in self._numbers["pattern"].items():
            members = self._members_of(pattern, scenarios, scores)
            if len(runs := members.runs):
                found[pattern] = Failures(
                    *members.weigh(chances),
                    runs=runs[-latest:].tolist(),
                    repeats=int(repeats[number]),
                    came_back=int(came_back[number]),
                    created=self.runs[runs[0]].step,
                    relapsed=int(relapses[runs].sum()),
                )
        return found

    def _members_of(self, pattern: str, scenarios: NDArray[Any], scores: NDArray[Any]) -> _Members:
        """Kept until the pattern or the pass mark changes, since a step touches few patterns."""
        if self._members_under != self.pass_mark:
            self._members, self._members_under = {}, self.pass_mark
        if pattern not in self._members:
            runs = np.sort(np.fromiter(self._tagged[pattern], dtype=int))
            self._members[pattern] = _Members(runs[scores[runs] < self.pass_mark], scenarios, self._scenario_names)
        return self._members[pattern]

    def _relations(self, parent: str) -> NDArray[Any]:
        """For each run: its candidate's distance, the depth that it shares, and whether it is on another branch."""
        patches = self._lineage.patches[parent]
        if self._related[0] != parent:
            self._related = parent, np.empty((0, 3), dtype=int)
        theirs = [self._lineage.patches[name] for name in list(self._numbers["candidate"])[len(self._related[1]) :]]
        rows = [((patches ^ one).bit_count(), (patches & one).bit_count() - 1, bool(one & ~patches)) for one in theirs]
        self._related = parent, np.vstack([self._related[1], np.array(rows, dtype=int).reshape(-1, 3)])
        return np.take(self._related[1].T, self._candidates, axis=1)

    def _relapses(
        self, scenarios: NDArray[Any], failed: NDArray[Any], depth: NDArray[Any], is_cousin: NDArray[Any]
    ) -> NDArray[Any]:
        """For each run, whether it is the line's last word on its scenario, a failure, and an ancestor passed."""
        order = np.where(is_cousin, -1, depth * len(depth) + np.arange(len(depth)))
        last, first_pass = np.zeros(len(self.by_scenario), dtype=int), np.full(len(self.by_scenario), len(depth))
        np.maximum.at(last, scenarios, order)
        np.minimum.at(first_pass, scenarios, np.where(failed | (is_cousin > 0), len(depth), depth))
        relapses: NDArray[Any] = failed & (order == last[scenarios]) & (first_pass[scenarios] < depth)
        return relapses

    def _chances(
        self,
        parent: str,
        scenarios: NDArray[Any],
        shared_depth: NDArray[Any],
        is_cousin: NDArray[Any],
        far: NDArray[Any],
    ) -> NDArray[Any]:
        """For each run, the chance that the parent would do as it did."""
        count = len(self._numbers["scenario"])
        last_aimed, survives = np.zeros(count), np.ones(count)
        for depth, name in enumerate(self._lineage.line(parent)[1:], 1):
            aimed, cured = self._aim(name)
            last_aimed[aimed], survives[aimed] = depth, 1 - _CARRIES_OVER * cured
        is_outdated = shared_depth < last_aimed[scenarios]
        weights = np.where(is_cousin, np.where(self._own_batch, _OWN_BATCH, _COUSIN), 1.0)
        weights *= np.where(is_outdated, _OUTDATED, 1.0) / far
        chances: NDArray[Any] = weights / np.bincount(scenarios, weights)[scenarios]
        chances *= np.where(is_outdated, survives[scenarios], 1.0)
        return chances

    def _aim(self, candidate: str) -> tuple[NDArray[Any], NDArray[Any]]:
        if candidate not in self._aims:
            edit, numbers = self._lineage.edits[candidate], self._numbers["scenario"]
            known = {numbers[name]: min(chance, 1.0) for name, chance in edit.aim.items() if name in numbers}
            self._aims[candidate] = np.array(list(known), dtype=int), (edit.cure or 0.0) * np.array([*known.values()])
        return self._aims[candidate]

    def _persistence(self, scores: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """By pattern, the failures that were run again with nothing aimed at them, and those that came back."""
        before, after = np.array(self._repeats, dtype=int).reshape(-1, 2).T
        tags, count = np.array(self._tags).reshape(len(scores), -1), len(self._numbers["pattern"])
        main = np.where(scores[before] < self.pass_mark, tags[before, 0], -1)
        is_no_better = (scores[after] < self.pass_mark) & (scores[after] <= scores[before] + _RISE)
        again = (tags[after] == main[:, None]).any(axis=1) & is_no_better
        return np.bincount(main[main >= 0], minlength=count), np.bincount(main[(main >= 0) & again], minlength=count)

    def _number(self, kind: str, name: str) -> int:
        return self._numbers[kind].setdefault(name, len(self._numbers[kind]))
