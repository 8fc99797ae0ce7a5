"""The tree of candidates, and the scenarios that each one's writer was shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from curricle.core.records import SEED


class Lineage:
    """A set of patches is an integer with a bit for each, since every rollout asks what its candidate was shown."""

    def __init__(self) -> None:
        self._parents: dict[str, str | None] = {SEED: None}
        self._bit, self._patches = {SEED: 1}, {SEED: 1}
        self._shown: defaultdict[str, int] = defaultdict(int)

    def __contains__(self, candidate: object) -> bool:
        return candidate in self._parents

    def add(self, candidate: str, parent: str, shown: Iterable[str]) -> None:
        if candidate not in self:
            self._parents[candidate] = parent
            self._bit[candidate] = 1 << len(self._bit)
            self._patches[candidate] = self._patches[parent] | self._bit[candidate]
        for scenario in shown:
            self._shown[scenario] |= self._bit[candidate]

    def parent(self, candidate: str) -> str | None:
        return self._parents[candidate]

    def line(self, candidate: str) -> list[str]:
        """From the seed to the candidate."""
        line = [candidate]
        while parent := self._parents[line[-1]]:
            line.append(parent)
        return line[::-1]

    def in_order(self, candidates: Iterable[str]) -> list[str]:
        """As they were written, so that a parent comes before its children."""
        return sorted(candidates, key=self._bit.__getitem__)

    def descends(self, candidate: str, ancestor: str) -> bool:
        """A candidate descends from itself."""
        return bool(self._patches[candidate] & self._bit[ancestor])

    def has_seen(self, candidate: str, scenario: str) -> bool:
        """Whether the scenario was shown to the candidate's writer or an ancestor's."""
        return bool(self._shown.get(scenario, 0) & self._patches[candidate])
