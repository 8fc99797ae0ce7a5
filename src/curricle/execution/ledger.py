"""Every rollout goes through here: read back if it is recorded, and otherwise bought."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple
from itertools import count, groupby
from typing import Any

from curricle.core.errors import InputError
from curricle.core.items import splits
from curricle.core.records import SEED, Harness, Item, Rollout, Runner, Scored, Setup, Split, digest
from curricle.execution.budget import Limits, Terms
from curricle.execution.buyer import Buyer
from curricle.execution.tally import Tally, probe_slot
from curricle.store import summaries
from curricle.store.candidates import CandidateTable
from curricle.store.database import Database
from curricle.store.journal import StoredJournal
from curricle.store.rollouts import PROBE, Recorded, Request, RolloutTable

_CALLS = "metric calls"


class Ledger:
    """A request takes the first unused slot of its candidate and item, which is how a step taken again finds it."""

    candidates: CandidateTable
    """There once the seed is known, from `resume` or `register`."""

    def __init__(
        self, database: Database, runner: Runner, settings: Terms, limits: Limits, chunk_size: int | None = None
    ) -> None:
        """`chunk_size` is for runners that answer a batch at once: it bounds what a kill or an outage can lose."""
        self.journal = StoredJournal(database, limits.usd)
        self.table = RolloutTable(database)
        self.harnesses: dict[str, Harness] = {}
        self.on_progress: Callable[[Request], None] = lambda request: None
        self.step = 0
        self.database = database
        self._tally = Tally(self.table, self.journal, limits, settings)
        self.budget, self.given_up = self._tally.budget, self._tally.given_up
        self.width: int = chunk_size or getattr(runner, "slots", 1)
        """How many rollouts the runner takes at once."""
        self._buyer = Buyer(runner, self.harnesses, self._tally, settings, chunk_size)
        self._asked: set[str] = set()
        self._settled: dict[str, Any] = {"rollouts": 0, "journal": 0}

    def resume(self, setup: Setup) -> None:
        """Count everything up to the last `settle`. What was paid for since then waits to be asked for again."""
        self._settled = self.database.meta("settled") or self._settled
        self._tally.use_all(self._settled["rollouts"], but=set(self._settled.get("but", ())))
        self.journal.use_all(self._settled["journal"])
        self.budget.add_calls(sum(self.journal.values(_CALLS)))
        self.budget.test_rollouts = 2 * setup.test_repeats * len(setup.test)
        self.candidates = CandidateTable(self.database, setup.seed)
        self.harnesses.update((name, self.candidates.harness(name)) for name in summaries.candidates(self.database))
        for split, items in splits(setup).items():
            self._buyer.know(split, items)

    def unsettled(self, *, asked_only: bool = False) -> list[Scored]:
        rows = self.table.scored(self._settled["rollouts"], self._settled.get("but", ()))
        return [row for row in rows if not asked_only or row.slot in self._asked]

    def settle(self) -> None:
        """Count what was recorded but not asked for again, and free the slots that got no answer."""
        self._tally.use_all()
        self.journal.use_all()
        self._asked.clear()
        self._settled = self.table.latest()
        self.database.set_meta("settled", self._settled)

    def read(self, slot: str) -> Recorded:
        return self.table.read(slot)

    def has(self, candidate: str, item: Item, split: Split, repeat: int) -> bool:
        """Whether this rollout is waiting to be read back."""
        return self._tally.is_recorded(_slot(candidate, item, split, repeat))

    def charge(self, key: str, calls: int, *, beside: int) -> bool:
        """Count other calls as rollouts, once for each key. False if `beside` rollouts would no longer fit."""
        if not self.journal.has(_CALLS, key):
            if calls + beside > self.budget.left:
                return False
            self.budget.add_calls(self.journal.once(_CALLS, key, lambda: (calls, 0.0)))
        return True

    def register(self, candidate: str, harness: Harness, parent: str | None = None) -> None:
        if candidate == SEED:
            self.candidates = CandidateTable(self.database, harness)
        self.harnesses[candidate] = dict(harness)
        self.candidates.add(candidate, parent, self.step, harness)

    def run(self, candidate: str, items: Sequence[Item], split: Split, purpose: str) -> list[Recorded]:
        """One rollout for each item, scored in [0, 1]. A score is None only for an item that cannot be run at all.

        If a ceiling cuts the batch short, OverBudget is raised, and what was paid for stays recorded.
        """
        self.budget.require(len(items))
        self._buyer.know(split, items)
        requests = []
        for item in items:
            requests.append(self._next_request(candidate, item, split, purpose))
            self._asked.add(requests[-1].slot)
        return self._answer(requests)

    def repeat(self, rollouts: Sequence[Scored], occasion: str) -> list[float | None]:
        """New scores for old rollouts, as probes. Those of one occasion are paid for once."""
        requests = [
            Request(old.candidate, old.split, old.item, probe_slot(digest([old.slot, occasion])), PROBE, self.step)
            for old in rollouts
        ]
        scores: dict[str, float | None] = {}
        for _, group in groupby(sorted(requests, key=astuple), key=lambda request: (request.candidate, request.split)):
            scores |= {new.slot: new.score for new in self._answer(list(group))}
        return [scores[request.slot] for request in requests]

    def _answer(self, requests: Sequence[Request]) -> list[Recorded]:
        probes = [probe for request in requests if (probe := self._tally.use(probe_slot(request.slot)))]
        done = {request.slot: answer for request in requests if (answer := self._read_back(request)) is not None}
        if pending := [request for request in requests if request.slot not in done]:
            done |= self._buyer.buy(pending, self.on_progress, probed=bool(probes) and max(probes).score is not None)
        return [done[request.slot] for request in requests]

    def hand_in(self, items: Sequence[Item], runs: Sequence[tuple[str, Sequence[Rollout], str]]) -> None:
        """Record training rollouts that the user ran, where the next `run` of these items will find them.

        Each of `runs` is a candidate, its rollouts and their purpose. A bad one leaves them all unrecorded.
        """
        given = []
        for candidate, rollouts, purpose in runs:
            for item, rollout in zip(items, rollouts, strict=True):
                request = self._next_request(candidate, item, "train", purpose)
                if not self._tally.is_recorded(request.slot):
                    given.append((request, self._buyer.checked(request, rollout)))
        usd = sum(rollout.usd or 0.0 for _, rollout in given)
        if given and not (self.budget.fits(len(given)) and self.journal.can_pay(usd)):
            raise InputError(f"These {len(given)} rollouts would pass the budget. Hand back the patch without them.")
        self._tally.record(given)

    def _next_request(self, candidate: str, item: Item, split: Split, purpose: str) -> Request:
        slots = (_slot(candidate, item, split, repeat) for repeat in count())
        slot = next(slot for slot in slots if slot not in self._tally.used and slot not in self._asked)
        return Request(candidate, split, item.id, slot, purpose, self.step)

    def _read_back(self, request: Request) -> Recorded | None:
        """None unless the request has its final answer."""
        if not self._tally.use(request.slot) and request.split != "test":
            return None
        last = self.table.answer(request)
        return last if last and (last.score is not None or request.slot in self._tally.given_up) else None


def _slot(candidate: str, item: Item, split: Split, repeat: int) -> str:
    return digest([candidate, split, item.id, repeat], 20)
