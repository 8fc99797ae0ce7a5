"""An open run, which every part of a search shares. All that is decided, and all that is run, goes through here."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

from curricle.core.records import Event, Item, Rollout, Scored, Setup, Split
from curricle.curriculum import facts
from curricle.curriculum.allocation import Allocation
from curricle.curriculum.settings import Settings
from curricle.curriculum.state import State
from curricle.curriculum.triage import Triage, fitting_pass_mark
from curricle.execution.ledger import Ledger
from curricle.patterns.book import PatternBook
from curricle.store import summaries
from curricle.store.events import add_event, add_facts, read_facts

_ENOUGH_FOR_A_MARK = 12  # Scenarios that all score the same before that score is taken for a failure.


class Run:
    """What happens between two commits is stored together or not at all.

    Rollouts and patches are stored as they are paid for, so work that is done again after a kill finds them.
    """

    def __init__(
        self, ledger: Ledger, setup: Setup, settings: Settings, on_event: Callable[[Event], None], may_end_early: bool
    ) -> None:
        self.ledger, self.setup, self.settings, self._on_event = ledger, setup, settings, on_event
        self._database = database = ledger.database
        self._facts: list[tuple[int, facts.Fact]] = []
        self._events: list[Event] = []
        scenarios, tasks = ({item.id: item for item in items} for items in (setup.train, setup.validation))
        self.items: dict[Split, dict[str, Item]] = {"train": scenarios, "validation": tasks}

        ledger.resume(setup)
        stored = [(step, fact) for step, kind, data in read_facts(database) if (fact := facts.read(kind, data))]
        excluded = next((fact.scenarios for _, fact in reversed(stored) if isinstance(fact, facts.Excluded)), ())
        self.state = State(scenarios, tasks, excluded, settings)
        for step, fact in stored:
            self.state.apply(step, fact)
        ledger.step = self.state.step
        ledger.on_progress = lambda request: on_event(self.event("progress", {"purpose": request.purpose}))

        per_failure = settings.method != "default"
        book = PatternBook(
            database, ledger.journal, embedder=settings.embedder, model=settings.judge, per_failure=per_failure
        )
        if settings.arms == "pattern" and not self.state.started:
            _ = book.embedder  # A wrong name is refused before anything is spent.
        self.triage = Triage(self.state, book, scenarios, ledger.read, settings.arms)
        self.allocation = Allocation(ledger.budget, self.state, settings, may_end_early)

    def begin_step(self) -> None:
        self.state.step = self.ledger.step = self.state.step + 1

    def random(self, purpose: str) -> random.Random:
        return random.Random(f"{self.settings.seed}/{self.state.step}/{self.ledger.budget.spent}/{purpose}")

    def add(self, fact: facts.Fact) -> None:
        self._facts.append((self.state.step, fact))
        self.state.apply(self.state.step, fact)

    def tell(self, kind: str, **data: Any) -> None:
        """An entry in the account that people read. Nothing is decided from these."""
        self._events.append(self.event(kind, data))

    def event(self, kind: str, data: dict[str, Any]) -> Event:
        return Event(self.state.step, kind, data, self.ledger.budget.spent, self.ledger.budget.usd)

    def commit(self) -> None:
        self.claim_the_rest()
        self.commit_with(self.triage.book.save)

    def commit_with(self, also: Callable[[], None], *, settle: bool = True) -> None:
        """Without `settle`, rollouts that were paid for before a kill go on waiting for their step."""
        with self._database.transaction():
            if settle:
                self.ledger.settle()
            add_facts(self._database, [(step, *facts.write(fact)) for step, fact in self._facts])
            for event in self._events:
                add_event(self._database, event)
            also()
        events, self._facts, self._events = self._events, [], []
        for event in events:
            self._on_event(event)

    def score(self, candidate: str, split: Split, items: Sequence[str], purpose: str) -> list[float | None]:
        """Only scores come back, so that no validation trace can reach a pattern or a brief."""
        if not items:
            return []
        rollouts = self.ledger.run(candidate, [self.items[split][item] for item in items], split, purpose)
        slots, scores = [one.slot for one in rollouts], [one.score for one in rollouts]
        self._take_in(facts.Observed(candidate, split, purpose, items, slots, scores), {r.slot: r for r in rollouts})
        return scores

    def train(self, candidate: str, scenarios: Sequence[str], purpose: str) -> list[Scored]:
        """The candidate's rollouts in this step. Those that it lacks are run now, and outages are left out."""
        state = self.state
        latest = state.history.by_candidate[candidate]

        def is_current(name: str) -> bool:
            return name in latest and latest[name].step == state.step

        self.score(candidate, "train", [name for name in scenarios if not is_current(name)], purpose)
        return [latest[name] for name in scenarios if is_current(name)]

    def claim_the_rest(self, *, asked_only: bool = False) -> None:
        """Rollouts that were paid for but are in no fact: a ceiling cut their batch short, or the code has changed."""
        state = self.state
        claimed = {slot for _, fact in self._facts if isinstance(fact, facts.Observed) for slot in fact.slots}
        rows = [row for row in self.ledger.unsettled(asked_only=asked_only) if row.slot not in claimed]
        for (candidate, split), group in groupby(sorted(rows), key=lambda row: (row.candidate, row.split)):
            if candidate not in state.lineage:  # It was being judged at a kill, and something else has come first.
                parent = summaries.candidates(self._database)[candidate].parent
                if parent is None or parent not in state.lineage:
                    continue
                briefed = (slot for brief in state.briefs.values() for slot in (*brief.slots, *brief.examples))
                self.add(facts.Written(candidate, parent, [scored.item for scored in state.history.at(briefed)]))
            items, slots, scores = zip(*((row.item, row.slot, row.score) for row in group), strict=True)
            self._take_in(facts.Observed(candidate, split, "check", items, slots, scores), {})

    def _take_in(self, fact: facts.Observed, rollouts: Mapping[str, Rollout]) -> None:
        self.add(fact)
        if fact.split != "train":
            return
        state, history = self.state, self.state.history
        mark = history.pass_mark
        if self.settings.method == "default" and self.settings.pass_mark is None and fact.candidate in state.kept:
            seen_enough = len(history.by_scenario) >= _ENOUGH_FOR_A_MARK or not state.unseen
            mark = fitting_pass_mark(history.latest_scores(), mark, seen_enough=seen_enough)
        if has_moved := mark != history.pass_mark:
            self.add(facts.PassMarkSet(mark))
            self.tell("pass_mark", mark=mark, reason="the last mark no longer told better scores from worse")
        self.triage.file(history.at(fact.slots), rollouts)
        if has_moved:
            self.triage.file_overlooked()


class Part:
    """One job of a search. It is made anew whenever the run is read back."""

    def __init__(self, run: Run) -> None:
        self._run, self._settings, self._state, self._history = run, run.settings, run.state, run.state.history
        self._ledger, self._triage, self._allocation = run.ledger, run.triage, run.allocation
