"""What a search hands to an optimizer, what it gets back, and how it ends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from curricle.core.records import Harness, Item, Rollout
from curricle.evaluation.score import Score as Score


@dataclass(frozen=True)
class Example:
    """A training rollout that was paid for earlier, by the parent or one of its ancestors."""

    item: Item
    rollout: Rollout
    label: str = ""
    """Its failure pattern. Empty for a pass."""


@dataclass(frozen=True)
class Failure(Example):
    """A scenario's latest failure of one pattern."""

    still_failing: bool = True
    """False if the parent's line has since passed it, or failed it in another way."""


@dataclass(frozen=True)
class Brief:
    """A request for one patch. It holds training scenarios only."""

    step: int
    parent_id: str
    parent: Harness
    scenarios: Sequence[Item]
    rollouts: Sequence[Rollout]
    """The parent's, one per scenario, with scores in [0, 1]."""
    reason: str
    pattern_id: str | None = None
    pattern: str = ""
    """The weakness to fix, in words."""
    failed_attempts: Sequence[str] = ()
    """Earlier patches aimed at the pattern: what each changed and why it was turned down."""
    index: int = 0
    """Its place among the step's parallel proposals."""
    labels: Sequence[str] = ()
    """Each scenario's own failure pattern, which need not be the brief's. Empty for a pass."""
    examples: Sequence[Example] = ()
    """Context beyond the batch, most useful first: more failures, of this pattern and others, then passes."""
    kept_patches: Sequence[str] = ()
    """The latest patches that were accepted: what each mended and broke, its note, and why if it has been dropped."""
    tried_components: Sequence[str] = ()
    """What earlier patches for the pattern changed or were aimed at, oldest first, once for each attempt."""

    @property
    def batch(self) -> list[Example]:
        labels = self.labels or [""] * len(self.scenarios)
        return [Example(*fields) for fields in zip(self.scenarios, self.rollouts, labels, strict=True)]

    @property
    def context(self) -> str:
        """The pattern, its failed attempts and the patches that were kept, as text for the optimizer."""
        attempts = [f"Attempt {number}: {text}" for number, text in enumerate(self.failed_attempts, 1)]
        heading = ["These edits were tried and did not hold. Try something else."] if attempts else []
        kept = ["Earlier edits that were accepted:", *self.kept_patches] if self.kept_patches else []
        return "\n".join([self.pattern, *heading, *attempts, *kept]).strip()


@dataclass(frozen=True)
class Patch:
    """The whole patched harness, or None if the optimizer had nothing to offer."""

    harness: Harness | None
    usd: float | None = None
    note: str = ""
    reran_parent: bool = False
    """The optimizer ran the parent on the batch itself, and has handed those rollouts in."""
    components: Sequence[str] = ()
    """What it was aimed at, whether or not anything came of that."""
    untried: Sequence[str] = ()
    """Components that the batch used, and that neither this patch nor an earlier one for the pattern was aimed at."""


@dataclass(frozen=True)
class Verdict:
    candidate: str | None
    accepted: bool
    reason: str
    rollouts: Sequence[Rollout | None] = ()
    """The candidate's, on the brief's scenarios. Empty if it was turned down unrun."""


@dataclass(frozen=True)
class Kept:
    """The seed, or a candidate that was kept."""

    id: str
    parent: str | None
    harness: Harness
    discovered_at: int
    """The rollouts spent by the time it was kept."""
    validation: Mapping[str, Sequence[Rollout]]
    """Its rollouts on a fair sample of the validation tasks, by task. It may be empty."""
    estimate: Score
    """A prediction of its mean score, which must not be shown as a measurement."""


@dataclass(frozen=True)
class HeldOut:
    """The winner and the seed on the test tasks, which steered nothing."""

    seed: Score
    best: Score
    gain: Score
    tasks: int
    scored: int
    """The tasks on which both have a score."""
    rollouts: int
    usd: float
    seed_runs: Sequence[float] = ()
    best_runs: Sequence[float] = ()
    """The mean of each repeat of the test."""


@dataclass(frozen=True)
class Result:
    best_id: str
    best: Harness
    validation: Score | None
    """Measured, but optimistic, since it was used for choosing. None if the budget left no rollouts to measure it."""
    seed_validation: Score | None
    stopped: str
    """Why the search ended."""
    rollouts: int
    usd: float
    patches: int
    """Those that were judged, hand edits included."""
    accepted: int
    patterns: Sequence[Mapping[str, Any]] = field(default_factory=tuple)
    """Largest first, each with its id, label, status, and its counts of scenarios, failing scenarios and attempts."""
    test: HeldOut | None = None
    gain: Score | None = None
    """The winner's over the seed, as the search estimates it. Optimistic too."""
    declined: int = 0
    """Briefs that were answered with no patch, or with no change."""
