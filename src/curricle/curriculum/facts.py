"""What a run records of itself. The state is built from these alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from curricle.bandit.arms import Attempt
from curricle.core.records import Split


class Fact:
    """It is stored under the name of its class, so a class may not be renamed."""


@dataclass(frozen=True)
class Started(Fact):
    """The seed has been scored."""


@dataclass(frozen=True)
class Observed(Fact):
    """Rollouts, in the order that they were asked for. A score of None is an item that could not be run."""

    candidate: str
    split: Split
    purpose: str
    items: Sequence[str]
    slots: Sequence[str]
    scores: Sequence[float | None]


@dataclass(frozen=True)
class Planned(Fact):
    """A batch was chosen. The parent is to be run on `to_run`, and then a patch may be asked for."""

    parent: str
    action: str
    arm: str | None
    scenarios: Sequence[str]
    to_run: Sequence[str]
    reason: str


@dataclass(frozen=True)
class Drawn(Fact):
    """The step's plans have been run."""


@dataclass(frozen=True)
class Briefed(Fact):
    """A patch is asked for. The slots are the parent's rollouts on the batch, and `examples` those shown beside it."""

    index: int
    parent: str
    arm: str | None
    scenarios: Sequence[str]
    slots: Sequence[str]
    reason: str
    examples: Sequence[str] = ()


@dataclass(frozen=True)
class Written(Fact):
    candidate: str
    parent: str
    shown: Sequence[str]


@dataclass(frozen=True)
class WentBack(Fact):
    """Briefs are to build on this candidate, and no longer on the one that was last accepted."""

    candidate: str
    reason: str


@dataclass(frozen=True)
class ScoresVoided(Fact):
    """The evaluator has changed, so no earlier score may be compared with a later one."""

    reason: str


@dataclass(frozen=True)
class Attempted(Fact):
    """What came of a batch. It answers the brief `index`, if there was one."""

    attempt: Attempt
    index: int | None = None
    arm: str | None = None
    targets: Sequence[str] = ()
    observations: Mapping[str, float] = field(default_factory=dict)
    spent: int = 0
    usd: float = 0.0


@dataclass(frozen=True)
class Rated(Fact):
    ratings: Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Refilled(Fact):
    """These scenarios are to be drawn again, in this order. `dry_at` is set if the search had run out of work."""

    scenarios: Sequence[str]
    dry_at: int | None = None


@dataclass(frozen=True)
class Pardoned(Fact):
    """Earlier tries no longer count against these arms."""

    arms: Sequence[str]


@dataclass(frozen=True)
class PassMarkSet(Fact):
    mark: float


@dataclass(frozen=True)
class ItemsChanged(Fact):
    """Items were added or removed. `scenarios` are the new ones for training."""

    scenarios: Sequence[str]


@dataclass(frozen=True)
class Excluded(Fact):
    """All the scenarios that a person has taken out."""

    scenarios: Sequence[str]


@dataclass(frozen=True)
class KeptByHand(Fact):
    """Briefs are to build on this candidate, whatever its verdict was, until a patch of theirs is accepted."""

    candidate: str
    reason: str
    spent: int


@dataclass(frozen=True)
class DroppedByHand(Fact):
    """Neither this candidate nor any that was built on it may be a parent or the winner."""

    candidate: str
    reason: str


@dataclass(frozen=True)
class Pinned(Fact):
    """A person has pinned this scenario, or let it go."""

    scenario: str
    pinned: bool


@dataclass(frozen=True)
class Shown(Fact):
    """A person asked to see these. They write or steer every later patch, so none is tested on them."""

    scenarios: Sequence[str]


@dataclass(frozen=True)
class Ended(Fact):
    """Unless it is `final`, the caller cut the search short, and it goes on when it is next asked to."""

    winner: str
    reason: str
    final: bool
    max_rollouts: int | None
    max_usd: float | None


@dataclass(frozen=True)
class Reopened(Fact):
    """The search goes on after an end."""


_KINDS = {kind.__name__: kind for kind in Fact.__subclasses__()}


def write(fact: Fact) -> tuple[str, Mapping[str, Any]]:
    return type(fact).__name__, vars(fact) | ({"attempt": vars(fact.attempt)} if isinstance(fact, Attempted) else {})


def read(kind: str, fields: Mapping[str, Any]) -> Fact | None:
    """A kind or a field that is no longer used is passed over, and a new field takes its default."""
    return _reader(kind).validate_python(fields) if kind in _KINDS else None


@cache
def _reader(kind: str) -> TypeAdapter[Fact]:
    return TypeAdapter(_KINDS[kind])
