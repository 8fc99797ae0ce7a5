"""What both the page and `curricle status` start from."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from curricle.core.records import SEED
from curricle.patterns.views import PatternViews
from curricle.report.account import Account
from curricle.report.changes import Changes, read_changes
from curricle.report.ingested import Ingested, read_ingested
from curricle.report.ranking import Ranked, rank_patterns, read_failure_rate
from curricle.report.spending import Spending, read_spending
from curricle.store import exclusions, summaries
from curricle.store.database import Database


@dataclass(frozen=True)
class Overview:
    account: Account
    spending: Spending
    patterns: list[Ranked]
    ingested: list[Ingested]
    changes: Changes | None
    excluded: list[dict[str, str]]
    failure_rate: float | None

    @property
    def open_patterns(self) -> list[Ranked]:
        return [pattern for pattern in self.patterns if pattern.is_open]

    def as_json(self) -> dict[str, Any]:
        account, spending = self.account, self.spending
        names, optimistic = {"seed": SEED, "best": account.best}, {"optimistic": True}
        validation, estimate = (
            {key: asdict(scores[name]) if name in scores else None for key, name in names.items()} | optimistic
            for scores in (account.validation, account.estimates)
        )
        gain = account.estimated_gain
        return {
            "kind": "ingest" if account.is_ingest else "search",
            "state": account.state,
            "reason": account.state_reason,
            "method": account.method,
            "step": account.step,
            "last_written": account.last_written,
            "best": None if account.is_ingest else account.best,
            "validation": validation if account.validation else None,
            "estimate": gain and {**estimate, "gain": asdict(gain)},
            "test": account.test and {**asdict(account.test), "held_out": account.test_is_held_out},
            "rollouts": spending.rollouts,
            "max_rollouts": account.limits.get("rollouts"),
            "rollouts_by_purpose": {expense.purpose: expense.rollouts for expense in spending.search},
            "outages": spending.outages,
            "usd": spending.usd,
            "max_usd": account.limits.get("usd"),
            "test_rollouts": spending.test.rollouts,
            "test_usd": spending.test.usd,
            "patches": account.patches,
            "accepted": account.accepted,
            "declined": [{"step": event.step, "reason": event.data["note"]} for event in account.declined],
            "changes": self.changes and self.changes.as_json(),
            "excluded": self.excluded,
            "ingested": [asdict(version) for version in self.ingested],
            "failure_rate": self.failure_rate,
            "patterns": [asdict(pattern) for pattern in self.patterns],
        }


def read_overview(database: Database, views: PatternViews | None = None) -> Overview:
    with database.transaction(writes=False):
        account = Account(database)
        failure_rate = read_failure_rate(database, account)
        return Overview(
            account=account,
            spending=read_spending(database),
            patterns=rank_patterns(database, views or PatternViews(database), account, failure_rate),
            ingested=read_ingested(database),
            changes=read_changes(database, account),
            excluded=_read_excluded(database),
            failure_rate=failure_rate,
        )


def _read_excluded(database: Database) -> list[dict[str, str]]:
    reasons = exclusions.excluded(database)
    scenarios = summaries.items(database, "train") if reasons else []
    return [{"id": one.id, "input": one.input, "reason": reasons[one.id]} for one in scenarios if one.id in reasons]
