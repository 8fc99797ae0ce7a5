"""Every training rollout with its patterns, and what they say of a given parent."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curricle.core.lineage import Lineage

_LATEST = 200  # Rates are taken over this many results, since older ones were of another harness.


class Run(NamedTuple):
    scenario: str
    candidate: str
    step: int
    score: float
    slot: str


class Standing:
    """What is known of one candidate: for each scenario, the latest run by it or else by its nearest ancestor."""

    def __init__(self, candidate: str) -> None:
        self.candidate = candidate
        self.latest: dict[str, Run] = {}
        self.passing: dict[str, None] = {}
        self.failing: defaultdict[str, dict[str, Run]] = defaultdict(dict)
        """By pattern, the oldest first."""
        self.relapsed: set[str] = set()
        """The failing scenarios that an ancestor passed."""


class History:
    def __init__(self, lineage: Lineage, pass_mark: float) -> None:
        self.pass_mark = pass_mark
        self.by_scenario: dict[str, list[Run]] = {}
        self.by_candidate: defaultdict[str, dict[str, Run]] = defaultdict(dict)
        """The latest run of each scenario, the oldest first."""
        self.by_pattern: defaultdict[str, dict[str, Run]] = defaultdict(dict)
        """The runs filed under each, by slot."""
        self.revisits: deque[tuple[Run, Run]] = deque(maxlen=_LATEST)
        """A failure and the next run of its scenario in that line, where no patch between them was shown it."""
        self.regrouped: set[str] = set()
        """The slots whose patterns have changed, until a reader clears it."""
        self.executed = 0
        """The pairs of candidate and scenario that have been run."""
        self._lineage = lineage
        self._runs: dict[str, Run] = {}
        self._places: dict[str, int] = {}
        self._patterns: dict[str, Sequence[str]] = {}
        self._scenarios: dict[str, dict[str, None]] = {}
        self._standing: Standing | None = None

    def add(self, run: Run) -> Run | None:
        """Returns the run of its scenario that came before it in its line."""
        lineage, earlier = self._lineage, self.by_scenario.setdefault(run.scenario, [])
        last = next((one for one in reversed(earlier) if lineage.descends(run.candidate, one.candidate)), None)
        is_unshown = not lineage.has_seen(run.candidate, run.scenario)
        if last and self.failed(last) and (is_unshown or last.candidate == run.candidate):
            self.revisits.append((last, run))
        earlier.append(run)
        self._runs[run.slot], self._places[run.slot] = run, len(self._places)
        self.executed += self.by_candidate[run.candidate].pop(run.scenario, None) is None
        self.by_candidate[run.candidate][run.scenario] = run
        self._update_standing(run)
        return last

    def tag(self, slot: str, patterns: Sequence[str]) -> None:
        if (run := self._runs.get(slot)) is None:
            return
        for pattern in self._patterns.get(slot, ()):
            self.regrouped.add(slot)
            self.by_pattern[pattern].pop(slot, None)
            self._scenarios.pop(pattern, None)
            if self._standing and self._standing.latest.get(run.scenario) == run:
                self._standing.failing[pattern].pop(run.scenario, None)
        self._patterns[slot] = patterns
        for pattern in patterns:
            if not self._append(self.by_pattern[pattern], slot, run):
                self._scenarios.pop(pattern, None)
            elif pattern in self._scenarios and self.failed(run):
                self._scenarios[pattern][run.scenario] = None
            if self._standing and self._standing.latest.get(run.scenario) == run and self.failed(run):
                self._append(self._standing.failing[pattern], run.scenario, run)

    def latest_scores(self) -> NDArray[np.float64]:
        """One for each of the scenarios that were first run last."""
        return np.array([runs[-1].score for runs in islice(reversed(self.by_scenario.values()), _LATEST)])

    def set_pass_mark(self, mark: float) -> None:
        self.pass_mark, self._standing, self._scenarios = mark, None, {}

    def run(self, slot: str) -> Run | None:
        return self._runs.get(slot)

    def failed(self, run: Run) -> bool:
        return run.score < self.pass_mark

    def patterns(self, run: Run) -> Sequence[str]:
        """The main one first. A pass has none."""
        return self._patterns.get(run.slot, ()) if self.failed(run) else ()

    def scenarios(self, pattern: str) -> dict[str, None]:
        """All that have ever shown it."""
        if pattern not in self._scenarios:
            runs = self.by_pattern[pattern].values()
            self._scenarios[pattern] = {run.scenario: None for run in runs if self.failed(run)}
        return self._scenarios[pattern]

    def standing(self, candidate: str) -> Standing:
        """Kept up to date as runs come in, so that a step costs no more late in a search than early."""
        line = self._lineage.line(candidate)
        if self._standing is None or self._standing.candidate not in line:
            self._standing, lacking = Standing(candidate), line
        else:
            lacking = line[line.index(self._standing.candidate) + 1 :]
        self._standing.candidate = candidate
        for name in lacking:
            for run in self.by_candidate[name].values():
                self._take_in(self._standing, run)
        return self._standing

    def _append(self, runs: dict[str, Run], key: str, run: Run) -> bool:
        """False if it belongs before the end. A resumed search files in another order, and must see the same."""
        last = next(reversed(runs.values()), run)
        runs[key] = run
        if self._places[last.slot] <= self._places[run.slot]:
            return True
        for name in sorted(runs, key=lambda name: self._places[runs[name].slot]):
            runs[name] = runs.pop(name)
        return False

    def _update_standing(self, run: Run) -> None:
        if (standing := self._standing) and run.candidate == standing.candidate:
            self._take_in(standing, run)
        elif standing and self._lineage.descends(standing.candidate, run.candidate):
            self._standing = None

    def _take_in(self, standing: Standing, run: Run) -> None:
        name, lineage = run.scenario, self._lineage
        if last := standing.latest.pop(name, None):
            standing.passing.pop(name, None)
            standing.relapsed.discard(name)
            for pattern in self.patterns(last):
                standing.failing[pattern].pop(name, None)
        standing.latest[name] = run
        for pattern in self.patterns(run):
            self._append(standing.failing[pattern], name, run)
        ancestors = (self.by_candidate[one.candidate][name] for one in self.by_scenario[name])
        if not self.failed(run):
            standing.passing[name] = None
        elif any(not self.failed(one) and lineage.descends(run.candidate, one.candidate) for one in ancestors):
            standing.relapsed.add(name)
