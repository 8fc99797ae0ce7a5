"""The patterns in order of how much they still matter."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from curricle.patterns.views import PatternViews
from curricle.report.account import Account
from curricle.store import summaries
from curricle.store.database import Database
from curricle.store.patterns import training_runs


@dataclass(frozen=True)
class Ranked:
    id: str
    label: str
    description: str
    status: str
    muted: bool
    failures: int
    scenarios: int
    failing: int
    """Scenarios that showed the pattern when last run."""
    share: float | None
    """The estimated share of all tasks that the best harness fails in this way. None for an ingest."""
    pulls: int
    merged: list[str]

    @property
    def is_open(self) -> bool:
        return self.status != "resolved" and not self.muted and self.failures > 0


def read_failure_rate(database: Database, account: Account) -> float | None:
    """The share of tasks that the best harness fails: on test once it has been tested, and until then on validation."""
    is_tested, mark = bool(account.test and account.test.scored), account.pass_mark
    by_task = summaries.scores(database, "test" if is_tested else "validation").values()
    if not (runs := [scores[account.best] for scores in by_task if account.best in scores]):
        return None
    estimate = account.estimates.get(account.best)
    if not is_tested and estimate and {score for scores in runs for score in scores} <= {0, 1}:
        return 1 - estimate.mean  # The tasks that it ran need not be a fair sample, and the estimate allows for that.
    return fmean(fmean(score < mark for score in scores) for scores in runs)


def rank_patterns(
    database: Database, views: PatternViews, account: Account, failure_rate: float | None
) -> list[Ranked]:
    if account.is_ingest:
        shares, failing = {}, {name: sum(one["failing"] for one in views.scenarios(name)) for name in views.ids()}
    else:
        shares, failing = views.task_shares(account.line, failure_rate), _failing_under_best(database, views, account)
    kept = ("id", "label", "description", "status", "muted", "failures", "scenarios", "pulls", "merged")
    patterns = [
        Ranked(**{name: one[name] for name in kept}, failing=failing[one["id"]], share=shares.get(one["id"]))
        for one in views.summaries()
    ]
    sizes = failing if account.is_ingest else shares
    return sorted(patterns, key=lambda one: (one.muted, not one.is_open, -sizes[one.id], -one.scenarios))


def _failing_under_best(database: Database, views: PatternViews, account: Account) -> Counter[str]:
    """Only the best harness and its ancestors count: what a rejected patch cured or broke is not in it."""
    depth = {candidate: number for number, candidate in enumerate(account.line)}
    runs = sorted((run for run in training_runs(database) if run[0] in depth), key=lambda run: depth[run[0]])
    latest = {item: slot for _, item, slot in runs}
    registry = views.registry
    return Counter(name for slot in latest.values() if slot in registry.evidence for name in registry.patterns_of(slot))
