"""The patterns of a run, and the failures that are their evidence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from curricle.core.errors import InputError
from curricle.core.records import Rating, digest


@dataclass
class Pattern:
    id: str
    label: str
    description: str = ""
    created: int = 0
    status: str = "active"
    muted: bool = False
    manual_rating: Rating | None = None
    merged_into: str | None = None
    """A merged pattern's id goes on working, and means this one."""
    edited: bool = False
    """A person has touched it, so no extractor may relabel it, merge it or take failures from it."""
    claim: str = ""
    """What an offline label says of its failures. A label from a person or a model has none."""


class Evidence(NamedTuple):
    scenario: str
    candidate: str
    source: str
    step: int
    patterns: tuple[str, ...]
    """Best first, and as they were when tagged: `Registry.patterns_of` follows merges."""


def pattern_id(*origin: object) -> str:
    return f"p{digest(origin, 10)}"


@dataclass
class Registry:
    patterns: dict[str, Pattern] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)
    """Root causes that people gave, by failure."""
    unsaved: dict[str, None] = field(default_factory=dict)
    """Failures whose evidence has changed, in order."""
    moved: set[str] = field(default_factory=set)
    """Failures whose patterns have changed."""
    last_edit: int = 0

    def live(self) -> list[Pattern]:
        return [pattern for pattern in self.patterns.values() if pattern.merged_into is None]

    def resolve(self, pattern: str) -> Pattern:
        found = self.patterns[pattern]
        while found.merged_into is not None:
            found = self.patterns[found.merged_into]
        return found

    def find(self, prefix: str) -> Pattern:
        """The pattern that a person means by an id or the start of one."""
        start = "p" + prefix.strip().lower().removeprefix("p")
        matches = {self.resolve(known).id for known in self.patterns if prefix.strip() and known.startswith(start)}
        if not matches:
            raise InputError(f"No pattern's id starts with {prefix!r}. `curricle patterns list --all` shows the ids.")
        if len(matches) > 1:
            raise InputError(f"{prefix!r} could be {' or '.join(sorted(matches)[:6])}. Give more of the id.")
        return self.patterns[matches.pop()]

    def register(self, pattern: str, label: str, description: str, step: int) -> Pattern:
        """Add the pattern, unless its id is known already."""
        self.patterns.setdefault(pattern, Pattern(pattern, label, description, step))
        return self.resolve(pattern)

    def add(self, failure: str, evidence: Evidence) -> None:
        self.evidence[failure] = evidence
        self.unsaved[failure] = None

    def tag(self, failure: str, patterns: Iterable[str]) -> None:
        if (tags := tuple(dict.fromkeys(patterns))) != self.evidence[failure].patterns:
            self.add(failure, self.evidence[failure]._replace(patterns=tags))
            self.moved.add(failure)

    def merge(self, source: str, target: str) -> None:
        merged, kept = self.resolve(source), self.resolve(target)
        if merged is not kept:
            self.moved.update(self.members()[merged.id])
            merged.merged_into = kept.id

    def patterns_of(self, failure: str) -> list[str]:
        return self.resolved(self.evidence[failure].patterns) if failure in self.evidence else []

    def members(self) -> dict[str, list[str]]:
        """Each live pattern's failures."""
        by_tags = defaultdict(list)
        for failure, evidence in self.evidence.items():
            by_tags[evidence.patterns].append(failure)
        members: dict[str, list[str]] = {pattern.id: [] for pattern in self.live()}
        for tags, failures in by_tags.items():
            for pattern in self.resolved(tags):
                members[pattern] += failures
        return members

    def scenarios(self, failures: Iterable[str]) -> set[str]:
        return {self.evidence[failure].scenario for failure in failures}

    def together(self) -> dict[tuple[str, str], int]:
        """For each pair of patterns, the number of scenarios that have shown both."""
        import networkx as nx

        members = self.members()
        shown = nx.Graph((name, ("scenario", each)) for name in members for each in self.scenarios(members[name]))
        shown.add_nodes_from(members)
        if not shown.number_of_edges():
            return {}
        shared = nx.bipartite.weighted_projected_graph(shown, members).edges(data="weight")
        return {(min(one, other), max(one, other)): scenarios for one, other, scenarios in shared}

    def resolved(self, tags: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(self.resolve(tag).id for tag in tags))
