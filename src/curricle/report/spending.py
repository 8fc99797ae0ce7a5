"""Where the rollouts and the dollars went."""

from __future__ import annotations

from dataclasses import dataclass

from curricle.store import summaries
from curricle.store.database import Database
from curricle.store.rollouts import PROBE, cost_of_tests

# In the order in which a search meets them.
_PURPOSES = {
    "draw": ("Draws", "running scenarios to find failures"),
    "order": ("Batches", "running the next scenarios of a fixed order"),
    "pull": ("Pulls", "confirming that a pattern still fails"),
    "patch": ("Trying patches", "each patch on the batch that it was written from"),
    "carry-over": ("Carry-over checks", "does the cure work on scenarios that the optimizer never saw?"),
    "check": ("Checks", "how does the patch do beyond its own batch?"),
    "pinned": ("Pinned scenarios", "those that no patch may break"),
    "regression": ("Regression checks", "did the patch break what passed before?"),
    "validation": ("Validation", "scoring candidates against each other"),
    "run-off": ("Run-off", "settling which candidate wins"),
    "confirmation": ("Confirmation", "is the leader really better than the seed?"),
    PROBE: ("Repeats", "do rollouts still work, and score as they did?"),
    "test": ("Test", "the seed and the winner, beside the budget of rollouts"),
}
_CALLS = {
    "patch": ("Writing patches", "at the optimizer's own price"),
    "model call": ("Model calls", "for patches and judgments"),
    "embedding": ("Embeddings", "for grouping failures"),
}


@dataclass(frozen=True)
class Expense:
    purpose: str
    name: str
    explanation: str
    rollouts: int
    outages: int
    usd: float


@dataclass(frozen=True)
class Spending:
    search: list[Expense]
    """The rollouts that count against the budget."""
    test: Expense
    calls: list[Expense]
    """Patches, judgments and embeddings that had a price."""

    @property
    def rollouts(self) -> int:
        return sum(expense.rollouts for expense in self.search)

    @property
    def outages(self) -> int:
        return sum(expense.outages for expense in self.search)

    @property
    def usd(self) -> float:
        return sum(expense.usd for expense in self.search + self.calls)


def read_spending(database: Database) -> Spending:
    rows = summaries.rollout_costs(database)
    search = [_expense(purpose, _PURPOSES, *rows[purpose]) for purpose in {**_PURPOSES, **rows} if purpose in rows]
    calls = [_expense(kind, _CALLS, 0, 0, usd) for kind, usd in summaries.call_costs(database)]
    rollouts, usd = cost_of_tests(database)
    return Spending(search, _expense("test", _PURPOSES, rollouts, summaries.outages_in_tests(database), usd), calls)


def _expense(purpose: str, names: dict[str, tuple[str, str]], rollouts: int, outages: int, usd: float) -> Expense:
    return Expense(purpose, *names.get(purpose, (purpose.capitalize(), "")), rollouts, outages, usd)
