"""What the recorded rollouts add up to. A rollout is counted once, when the search first uses it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from curricle.core.records import Rollout, Split
from curricle.execution.budget import Budget, Limits, Terms
from curricle.store.journal import StoredJournal
from curricle.store.rollouts import PROBE, Charge, Recorded, Request, RolloutTable


def probe_slot(slot: str) -> str:
    return f"{slot}-{PROBE}"


class Tally:
    def __init__(self, table: RolloutTable, journal: StoredJournal, limits: Limits, settings: Terms) -> None:
        self.used: set[str] = set()
        """The slots of the rollouts counted so far. Tests are left out, so that asking for one again finds it."""
        self.crashes: defaultdict[str, Counter[tuple[Split, str]]] = defaultdict(Counter)
        """For each candidate, the items that it has crashed on. A crash without a score adds the item, as zero."""
        self.unavailable: set[tuple[Split, str]] = set()
        """The items that were given up and have not scored since. Asking for one again costs a single try."""
        self.given_up = journal.keys("unavailable")
        self.last_good: dict[bool, Charge] = {}
        """The last rollout that worked: of the tests under True, and of the search under False."""
        self._table, self._journal = table, journal
        self._unused: defaultdict[str, list[Charge]] = defaultdict(list)
        self.budget = Budget(journal, limits, settings)
        for charge in table.charges():
            self._hold(charge)

    def is_recorded(self, slot: str) -> bool:
        """Whether an answer to this request is waiting to be used."""
        return slot in self._unused

    def record(self, answers: Sequence[tuple[Request, Rollout]]) -> list[Recorded]:
        """They are held against the ceilings at once, and count as spent when they are used."""
        added = self._table.add(answers)
        for _, charge in added:
            self._hold(charge)
            self._journal.charge(charge.usd, new=True)
        return [rollout for rollout, _ in added]

    def use(self, slot: str) -> Charge | None:
        """Count what is waiting in this slot, and return the last of it."""
        charges = self._unused.pop(slot, [])
        for charge in charges:
            self._count(charge)
        return charges[-1] if charges else None

    def use_all(self, upto: float = math.inf, but: Container[str] = ()) -> None:
        """Count the slots that were last answered by the rollout of this number, or before."""
        slots = [slot for slot, charges in self._unused.items() if charges[-1].id <= upto and slot not in but]
        for charge in sorted(charge for slot in slots for charge in self._unused.pop(slot)):
            self._count(charge)

    def give_up(self, request: Request) -> None:
        self._journal.once("unavailable", request.slot, lambda: (True, 0.0))
        self.given_up.add(request.slot)
        self.unavailable.add((request.split, request.item))

    def _hold(self, charge: Charge) -> None:
        self._unused[charge.slot].append(charge)
        self.budget.hold(charge)

    def _count(self, charge: Charge) -> None:
        is_test, item = charge.split == "test", (charge.split, charge.item)
        good = charge.score is not None and not charge.crashed
        if not is_test:
            self.used.add(charge.slot)
        self.budget.count(charge, priced=good)
        if charge.slot.endswith(PROBE):
            return
        if good:
            self.last_good[is_test] = max(self.last_good.get(is_test, charge), charge)
        if charge.crashed:
            self.crashes[charge.candidate][item] += charge.score is not None
        if charge.score is not None:
            self.unavailable.discard(item)
        elif charge.slot in self.given_up:
            self.unavailable.add(item)
