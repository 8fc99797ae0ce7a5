"""The tree of candidates, and what each patch was shown and aimed at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import networkx as nx

from curricle._records import SEED


@dataclass(frozen=True)
class Edit:
    """What is known of a patch before any check of its worth."""

    aim: Mapping[str, float]
    """For each scenario, the chance that the parent fails it with a pattern that the patch was aimed at."""
    share: float
    """The estimated share of all items that fail in that way."""
    cure: float | None
    """How fully the pattern went away, from 0 to 1. None for a harness edited by hand, which had no batch."""
    promise: float = 0.0
    """The cure on its batch, less any shortfall from how far this optimizer's cures usually carry over."""


class Lineage:
    """A set of patches is an integer with a bit for each, since distances are asked for at every rollout."""

    def __init__(self) -> None:
        self.edits: dict[str, Edit] = {}
        self.bit = {SEED: 1}
        self.patches = {SEED: 1}
        """For each candidate, the patches that lead to it."""
        self._tree = nx.DiGraph()
        self._tree.add_node(SEED)
        self._lines: dict[str, list[str]] = {}
        self._shown: defaultdict[str, int] = defaultdict(int)
        self._aimed: defaultdict[str, int] = defaultdict(int)

    def __contains__(self, candidate: object) -> bool:
        return candidate in self._tree

    def add(self, candidate: str, parent: str, shown: Iterable[str]) -> None:
        if candidate not in self:
            self.bit[candidate] = 1 << len(self.bit)
            self.patches[candidate] = self.patches[parent] | self.bit[candidate]
            self._tree.add_edge(parent, candidate)
        for scenario in shown:
            self._shown[scenario] |= self.bit[candidate]
            self._tree.nodes[candidate].setdefault("shown", []).append(scenario)

    def describe(self, candidate: str, edit: Edit) -> None:
        self.edits[candidate] = edit
        for scenario in edit.aim:
            self._aimed[scenario] |= self.bit[candidate]

    def parent(self, candidate: str) -> str | None:
        return next(self._tree.predecessors(candidate), None)

    def line(self, candidate: str) -> list[str]:
        """From the seed to the candidate."""
        if candidate not in self._lines:
            self._lines[candidate] = list(nx.dfs_postorder_nodes(self._tree.reverse(copy=False), candidate))
        return list(self._lines[candidate])

    def depth(self, candidate: str) -> int:
        return self.patches[candidate].bit_count() - 1

    def between(self, one: str, other: str) -> int:
        """The patches that one has and the other lacks."""
        return self.patches[one] ^ self.patches[other]

    def shown_to(self, scenario: str) -> int:
        return self._shown.get(scenario, 0)

    def aimed_at(self, scenario: str) -> int:
        """The patches that were shown the scenario, or aimed at its failure."""
        return self._aimed.get(scenario, 0) | self._shown.get(scenario, 0)

    def seen_by(self, candidate: str) -> list[str]:
        return list(
            dict.fromkeys(one for name in self.line(candidate) for one in self._tree.nodes[name].get("shown", ()))
        )

    def has_seen(self, candidate: str, scenario: str) -> bool:
        """Whether the scenario was shown to the candidate's patch or an ancestor's."""
        return bool(self.shown_to(scenario) & self.patches[candidate])
