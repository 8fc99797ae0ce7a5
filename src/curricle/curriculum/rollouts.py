"""The one way that a search runs anything: through the ledger, into the record, and on to the patterns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from curricle.core.records import Item, Rollout, Scored, Split
from curricle.curriculum import facts
from curricle.curriculum.recorder import Recorder
from curricle.curriculum.triage import Triage, fitting_pass_mark
from curricle.execution.ledger import Ledger

_ENOUGH_FOR_A_MARK = 12  # Scenarios that all score the same before that score is taken for a failure.


class Rollouts:
    def __init__(
        self,
        ledger: Ledger,
        recorder: Recorder,
        triage: Triage,
        items: Mapping[Split, Mapping[str, Item]],
        fit_mark: bool,
    ) -> None:
        self._ledger, self._recorder, self._triage = ledger, recorder, triage
        self._items, self._fit_mark = items, fit_mark

    def run(self, candidate: str, split: Split, items: Sequence[str], purpose: str) -> list[float | None]:
        """Only scores come back, so that no validation trace can reach a pattern or a brief."""
        if not items:
            return []
        rollouts = self._ledger.run(candidate, [self._items[split][item] for item in items], split, purpose)
        slots, scores = [one.slot for one in rollouts], [one.score for one in rollouts]
        self._take_in(facts.Observed(candidate, split, purpose, items, slots, scores), {r.slot: r for r in rollouts})
        return scores

    def train(self, candidate: str, scenarios: Sequence[str], purpose: str) -> list[Scored]:
        """The candidate's rollouts in this step. Those that it lacks are run now, and outages are left out."""
        state = self._recorder.state
        latest = state.history.by_candidate[candidate]

        def is_current(name: str) -> bool:
            return name in latest and latest[name].step == state.step

        self.run(candidate, "train", [name for name in scenarios if not is_current(name)], purpose)
        return [latest[name] for name in scenarios if is_current(name)]

    def claim_the_rest(self, *, asked_only: bool = False) -> None:
        state = self._recorder.state
        for fact in self._recorder.unclaimed(asked_only=asked_only):
            if fact.candidate not in state.lineage:  # It was being judged at a kill, and something else has come first.
                if (parent := self._ledger.table.candidates()[fact.candidate]) is None or parent not in state.lineage:
                    continue
                slots = (slot for brief in state.briefs.values() for slot in (*brief.slots, *brief.examples))
                shown = [scored.item for scored in map(state.history.by_slot.get, slots) if scored]
                self._recorder.add(facts.Written(fact.candidate, parent, shown))
            self._take_in(fact, {})

    def _take_in(self, fact: facts.Observed, rollouts: Mapping[str, Rollout]) -> None:
        self._recorder.add(fact)
        if fact.split != "train":
            return
        state, history = self._recorder.state, self._recorder.state.history
        mark = history.pass_mark
        if self._fit_mark and fact.candidate in state.kept:
            seen_enough = len(history.by_scenario) >= _ENOUGH_FOR_A_MARK or not state.unseen
            mark = fitting_pass_mark(history.latest_scores(), mark, seen_enough=seen_enough)
        if has_moved := mark != history.pass_mark:
            self._recorder.add(facts.PassMarkSet(mark))
            self._recorder.tell("pass_mark", mark=mark, reason="the last mark no longer told better scores from worse")
        self._triage.file([scored for scored in map(history.by_slot.get, fact.slots) if scored], rollouts)
        if has_moved:
            self._triage.file_overlooked()
