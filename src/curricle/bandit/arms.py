"""What a policy sees and what it answers. Arm and scenario ids are opaque."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from curricle.core.records import Rating

Action = Literal["draw", "pull"]
Status = Literal["active", "resolved", "regressed", "stuck"]
Outcome = Literal["accepted", "rejected", "all_pass", "not_shown", "no_patch"]


@dataclass(frozen=True)
class Attempt:
    """One batch and what came of it. `before` and `after` line up with `scenarios`; `after` is empty with no patch."""

    step: int
    scenarios: tuple[str, ...]
    outcome: Outcome
    before: tuple[float | None, ...] = ()
    after: tuple[float | None, ...] = ()
    reason: str = ""
    diff: str = ""
    parent_score: float | None = None
    child_score: float | None = None
    """Mean validation scores, where they were measured."""
    cure: float = 0.0
    """The share of the batch that the patch mended, whatever became of it afterwards."""
    candidate: str | None = None
    note: str = ""
    broken: tuple[str, ...] = ()
    """The scenarios that it failed and its parent had passed."""
    components: tuple[str, ...] = ()
    """What the patch changed or was aimed at."""
    untried: tuple[str, ...] = ()
    """Components that the batch used, and that no patch for the pattern has been aimed at yet."""

    @property
    def was_asked(self) -> bool:
        """A writer was given a brief for it."""
        return self.outcome in ("accepted", "rejected", "no_patch")


@dataclass(frozen=True)
class Arm:
    """A pattern with at least one training scenario."""

    id: str
    label: str
    scenarios: tuple[str, ...]
    failing: tuple[str, ...] = ()
    """The scenarios that the parent may well fail with this pattern."""
    description: str = ""
    status: Status = "active"
    created: int = 0
    attempts: tuple[Attempt, ...] = ()
    observations: tuple[float, ...] = ()
    """For each batch that overlapped the arm, the share of its scenarios there that still showed the pattern."""
    examples: tuple[str, ...] = ()
    """Feedback from its latest failures."""
    manual_rating: Rating | None = None
    """A person's rating, which outranks any judge's."""
    rating: Rating | None = None
    """The latest judge's."""
    causes: tuple[str, ...] = ()
    """What the extractor said of its latest failures."""
    share: float = 0.0
    """The estimated share of all scenarios that fail with it now."""
    persistence: float = 1.0
    """How often one of its failures is still there when it is run again."""
    resisted: float = 0.0
    """Briefs for it that brought no cure. A kept patch that cured it in part counts in part."""
    latest: tuple[str, ...] = ()
    """The slots of its latest failures."""


@dataclass(frozen=True)
class Situation:
    """The run at the start of a step. Policies are asked only when there is at least one arm."""

    step: int
    """Counts from 1."""
    arms: Sequence[Arm]
    unseen: int
    seen: int
    executed: int = 0
    """Distinct pairs of scenario and candidate that have been run."""
    epoch: int = 0
    """How often the pool of unseen scenarios has been refilled."""
    rollouts_left: int | None = None
    lineage: Sequence[Attempt] = ()
    """The accepted patches that lead from the seed to the parent."""
    history: Sequence[Attempt] = ()
    """Every batch so far, draws included."""
    harm_rate: float = 0.2
    """How often a patch that cured its batch was turned down afterwards."""


@dataclass(frozen=True)
class Odds:
    """An arm's chance of being pulled, with the rating behind it if there is one."""

    probability: float
    reason: str = ""
    rating: Rating | None = None
    judge: str = "offline"


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    judge: str = "offline"


Priority = Callable[[Situation], Mapping[str, Odds | float]]
"""Arm id to odds. Plain numbers are weights, which need not sum to 1; an arm left out is not pulled."""

Explorer = Callable[[Situation], Decision | Action]

Rater = Callable[[Situation], Mapping[str, Rating]]
"""A model's ratings for the situation's arms. An arm it could not rate is left out."""

Order = Callable[[Sequence[str], Mapping[str, str], Mapping[str, float]], Sequence[str]]
"""A fixed curriculum with no arms: (shuffled scenarios, their categories, the seed's scores) to the order of a pass."""
