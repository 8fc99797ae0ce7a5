"""Every training rollout with its patterns, and what they say of a given parent."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from curricle.core.lineage import Lineage
from curricle.core.records import Scored

_LATEST = 200  # Rates are taken over this many results, since older ones were of another harness.


class Standing:
    """What is known of one candidate: for each scenario, the latest rollout by it or else by its nearest ancestor."""

    def __init__(self, candidate: str) -> None:
        self.candidate = candidate
        self.latest: dict[str, Scored] = {}
        self.passing: dict[str, None] = {}
        self.failing: defaultdict[str, dict[str, Scored]] = defaultdict(dict)
        """By pattern, the oldest first."""
        self.relapsed: set[str] = set()
        """The failing scenarios that an ancestor passed."""


class History:
    def __init__(self, lineage: Lineage, pass_mark: float) -> None:
        self.pass_mark = pass_mark
        self.by_scenario: dict[str, list[Scored]] = {}
        self.by_candidate: defaultdict[str, dict[str, Scored]] = defaultdict(dict)
        """The latest rollout of each scenario, the oldest first."""
        self.by_pattern: defaultdict[str, dict[str, Scored]] = defaultdict(dict)
        """The rollouts filed under each, by slot."""
        self.revisits: deque[tuple[Scored, Scored]] = deque(maxlen=_LATEST)
        """A failure and the next rollout of its scenario in that line, where no patch between them was shown it."""
        self.regrouped: set[str] = set()
        """The slots whose patterns have changed, until a reader clears it."""
        self.executed = 0
        """The pairs of candidate and scenario that have been run."""
        self._lineage = lineage
        self._by_slot: dict[str, Scored] = {}
        self._places: dict[str, int] = {}
        self._patterns: dict[str, Sequence[str]] = {}
        self._scenarios: dict[str, dict[str, None]] = {}
        self._standing: Standing | None = None

    def add(self, scored: Scored) -> Scored | None:
        """Returns the rollout of its scenario that came before it in its line."""
        lineage, earlier = self._lineage, self.by_scenario.setdefault(scored.item, [])
        last = next((one for one in reversed(earlier) if lineage.descends(scored.candidate, one.candidate)), None)
        is_unshown = not lineage.has_seen(scored.candidate, scored.item)
        if last and self.failed(last) and (is_unshown or last.candidate == scored.candidate):
            self.revisits.append((last, scored))
        earlier.append(scored)
        self._by_slot[scored.slot], self._places[scored.slot] = scored, len(self._places)
        self.executed += self.by_candidate[scored.candidate].pop(scored.item, None) is None
        self.by_candidate[scored.candidate][scored.item] = scored
        self._update_standing(scored)
        return last

    def at(self, slots: Iterable[str]) -> list[Scored]:
        """Without those whose scenario has been removed, or whose score was voided."""
        return [self._by_slot[slot] for slot in slots if slot in self._by_slot]

    def tag(self, slot: str, patterns: Sequence[str]) -> None:
        if (scored := self._by_slot.get(slot)) is None:
            return
        for pattern in self._patterns.get(slot, ()):
            self.regrouped.add(slot)
            self.by_pattern[pattern].pop(slot, None)
            self._scenarios.pop(pattern, None)
            if self._standing and self._standing.latest.get(scored.item) == scored:
                self._standing.failing[pattern].pop(scored.item, None)
        self._patterns[slot] = patterns
        for pattern in patterns:
            if not self._append(self.by_pattern[pattern], slot, scored):
                self._scenarios.pop(pattern, None)
            elif pattern in self._scenarios and self.failed(scored):
                self._scenarios[pattern][scored.item] = None
            if self._standing and self._standing.latest.get(scored.item) == scored and self.failed(scored):
                self._append(self._standing.failing[pattern], scored.item, scored)

    def latest_scores(self) -> NDArray[np.float64]:
        """One for each of the scenarios that were first run last."""
        return np.array([results[-1].score for results in islice(reversed(self.by_scenario.values()), _LATEST)])

    def set_pass_mark(self, mark: float) -> None:
        self.pass_mark, self._standing, self._scenarios = mark, None, {}

    def failed(self, scored: Scored) -> bool:
        return scored.score < self.pass_mark

    def patterns(self, scored: Scored) -> Sequence[str]:
        """The main one first. A pass has none."""
        return self._patterns.get(scored.slot, ()) if self.failed(scored) else ()

    def scenarios(self, pattern: str) -> dict[str, None]:
        """All that have ever shown it."""
        if pattern not in self._scenarios:
            results = self.by_pattern[pattern].values()
            self._scenarios[pattern] = {scored.item: None for scored in results if self.failed(scored)}
        return self._scenarios[pattern]

    def standing(self, candidate: str) -> Standing:
        """Kept up to date as rollouts come in, so that a step costs no more late in a search than early."""
        line = self._lineage.line(candidate)
        if self._standing is None or self._standing.candidate not in line:
            self._standing, lacking = Standing(candidate), line
        else:
            lacking = line[line.index(self._standing.candidate) + 1 :]
        self._standing.candidate = candidate
        for name in lacking:
            for scored in self.by_candidate[name].values():
                self._take_in(self._standing, scored)
        return self._standing

    def _append(self, results: dict[str, Scored], key: str, scored: Scored) -> bool:
        """False if it belongs before the end. A resumed search files in another order, and must see the same."""
        last = next(reversed(results.values()), scored)
        results[key] = scored
        if self._places[last.slot] <= self._places[scored.slot]:
            return True
        for name in sorted(results, key=lambda name: self._places[results[name].slot]):
            results[name] = results.pop(name)
        return False

    def _update_standing(self, scored: Scored) -> None:
        if (standing := self._standing) and scored.candidate == standing.candidate:
            self._take_in(standing, scored)
        elif standing and self._lineage.descends(standing.candidate, scored.candidate):
            self._standing = None

    def _take_in(self, standing: Standing, scored: Scored) -> None:
        name, lineage = scored.item, self._lineage
        if last := standing.latest.pop(name, None):
            standing.passing.pop(name, None)
            standing.relapsed.discard(name)
            for pattern in self.patterns(last):
                standing.failing[pattern].pop(name, None)
        standing.latest[name] = scored
        for pattern in self.patterns(scored):
            self._append(standing.failing[pattern], name, scored)
        ancestors = (self.by_candidate[one.candidate][name] for one in self.by_scenario[name])
        if not self.failed(scored):
            standing.passing[name] = None
        elif any(not self.failed(one) and lineage.descends(scored.candidate, one.candidate) for one in ancestors):
            standing.relapsed.add(name)
