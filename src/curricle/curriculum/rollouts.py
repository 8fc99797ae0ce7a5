"""The one way that a search runs anything: through the ledger, into the record, and on to the patterns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from curricle.bandit.history import Run
from curricle.core.records import Item, Rollout, Split
from curricle.curriculum import facts
from curricle.curriculum.recorder import Record
from curricle.curriculum.triage import Triage, fitting_pass_mark
from curricle.execution.ledger import Ledger

_ENOUGH_FOR_A_MARK = 12  # Scenarios that all score the same before that score is taken for a failure.


class Rollouts:
    def __init__(
        self, ledger: Ledger, record: Record, triage: Triage, items: Mapping[Split, Mapping[str, Item]], fit_mark: bool
    ) -> None:
        self._ledger, self._record, self._triage = ledger, record, triage
        self._items, self._fit_mark = items, fit_mark

    def run(self, candidate: str, split: Split, items: Sequence[str], purpose: str) -> list[float | None]:
        """Only scores come back, so that no validation trace can reach a pattern or a brief."""
        if not items:
            return []
        rollouts = self._ledger.run(candidate, [self._items[split][item] for item in items], split, purpose)
        slots, scores = [one.slot for one in rollouts], [one.score for one in rollouts]
        self._take_in(facts.Observed(candidate, split, purpose, items, slots, scores), {r.slot: r for r in rollouts})
        return scores

    def train(self, candidate: str, scenarios: Sequence[str], purpose: str) -> list[Run]:
        """The candidate's runs in this step, with those that it lacks run now. An outage leaves its scenario out."""
        state = self._record.state
        latest = state.history.by_candidate[candidate]

        def is_current(name: str) -> bool:
            return name in latest and latest[name].step == state.step

        self.run(candidate, "train", [name for name in scenarios if not is_current(name)], purpose)
        return [latest[name] for name in scenarios if is_current(name)]

    def claim_the_rest(self, *, asked_only: bool = False) -> None:
        state = self._record.state
        for fact in self._record.unclaimed(asked_only=asked_only):
            if fact.candidate not in state.lineage:  # It was being judged at a kill, and something else has come first.
                if (parent := self._ledger.table.candidates()[fact.candidate]) is None or parent not in state.lineage:
                    continue
                slots = (slot for brief in state.briefs.values() for slot in (*brief.slots, *brief.examples))
                shown = [run.scenario for run in map(state.history.run, slots) if run]
                self._record.add(facts.Written(fact.candidate, parent, shown))
            self._take_in(fact, {})

    def _take_in(self, fact: facts.Observed, rollouts: Mapping[str, Rollout]) -> None:
        self._record.add(fact)
        if fact.split != "train":
            return
        state, history = self._record.state, self._record.state.history
        mark = history.pass_mark
        if self._fit_mark and fact.candidate in state.kept:
            seen_enough = len(history.by_scenario) >= _ENOUGH_FOR_A_MARK or not state.unseen
            mark = fitting_pass_mark(history.latest_scores(), mark, seen_enough=seen_enough)
        if has_moved := mark != history.pass_mark:
            self._record.add(facts.PassMarkSet(mark))
            self._record.tell("pass_mark", mark=mark, reason="the last mark no longer told better scores from worse")
        self._triage.file([run for run in map(history.run, fact.slots) if run], rollouts)
        if has_moved:
            self._triage.file_overlooked()
