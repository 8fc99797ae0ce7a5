"""Writes the run down. What happens between two commits is stored together or not at all, rollouts apart."""

from __future__ import annotations

import random
from collections.abc import Callable
from itertools import groupby
from typing import Any

from curricle.core.records import Event, Setup
from curricle.curriculum import facts
from curricle.curriculum.settings import Settings
from curricle.curriculum.state import State
from curricle.execution.ledger import Ledger
from curricle.store.database import Database
from curricle.store.events import add_event
from curricle.store.facts import add_facts, read_facts


class Recorder:
    """Rollouts and patches are stored as they are paid for, so work that is done again after a kill finds them."""

    def __init__(
        self, database: Database, ledger: Ledger, setup: Setup, settings: Settings, on_event: Callable[[Event], None]
    ) -> None:
        self._database, self._ledger, self._on_event, self._seed = database, ledger, on_event, settings.seed
        self._facts: list[tuple[int, facts.Fact]] = []
        self._events: list[Event] = []
        stored = [(step, fact) for step, kind, data in read_facts(database) if (fact := facts.read(kind, data))]
        excluded = next((fact.scenarios for _, fact in reversed(stored) if isinstance(fact, facts.Excluded)), ())
        scenarios, tasks = ([item.id for item in items] for items in (setup.train, setup.validation))
        self.state = State(scenarios, tasks, excluded, settings.normal_pass_mark, settings.seed)
        self.state.pinned = dict.fromkeys(settings.pinned_scenarios)
        for step, fact in stored:
            self.state.apply(step, fact)
        ledger.step = self.state.step

    def begin_step(self) -> None:
        self.state.step = self._ledger.step = self.state.step + 1

    def random(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed}/{self.state.step}/{self._ledger.budget.spent}/{purpose}")

    def add(self, fact: facts.Fact) -> None:
        self._facts.append((self.state.step, fact))
        self.state.apply(self.state.step, fact)

    def tell(self, kind: str, **data: Any) -> None:
        """An entry in the account that people read. Nothing is decided from these."""
        self._events.append(self.event(kind, data))

    def event(self, kind: str, data: dict[str, Any]) -> Event:
        return Event(self.state.step, kind, data, self._ledger.budget.spent, self._ledger.budget.usd)

    def unclaimed(self, *, asked_only: bool) -> list[facts.Observed]:
        """Rollouts that were paid for but are in no fact: a ceiling cut their batch short, or the code has changed."""
        claimed = {slot for _, fact in self._facts if isinstance(fact, facts.Observed) for slot in fact.slots}
        rows = [row for row in self._ledger.unsettled(asked_only=asked_only) if row.slot not in claimed]
        found = []
        for (candidate, split), group in groupby(sorted(rows), key=lambda row: (row.candidate, row.split)):
            items, slots, scores = zip(*((row.item, row.slot, row.score) for row in group), strict=True)
            found.append(facts.Observed(candidate, split, "check", items, slots, scores))
        return found

    def commit(self, also: Callable[[], None], *, settle: bool = True) -> None:
        """Without `settle`, rollouts that were paid for before a kill go on waiting for their step."""
        with self._database.transaction():
            if settle:
                self._ledger.settle()
            add_facts(self._database, [(step, *facts.write(fact)) for step, fact in self._facts])
            for event in self._events:
                add_event(self._database, event)
            also()
        events, self._facts, self._events = self._events, [], []
        for event in events:
            self._on_event(event)
