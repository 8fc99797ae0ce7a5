"""What a writer is told: the pattern and its batch, other failures, some passes, and what earlier patches did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

from curricle.bandit.arms import Arm, Attempt
from curricle.core.items import as_text
from curricle.core.records import Item, Scored
from curricle.core.secrets import redact
from curricle.core.wording import counted
from curricle.curriculum import facts
from curricle.curriculum.interface import Brief, Example
from curricle.curriculum.run import Part
from curricle.curriculum.state import State
from curricle.llm.tokens import clip, count_tokens

_FAILURES, _PASSES, _PATCHES = 20, 3, 3
_TOKENS = 5000  # For the examples beyond the batch, so that a small model's context holds the brief.
_LATEST = 60  # Of a pattern's failures. Looking no further keeps a step's cost from growing with the run.
_INPUT_TOKENS, _SHORT_DIFF = 30, 400


def least_shown(state: State, parent: str, scenarios: Sequence[str]) -> list[str]:
    """Those that the parent's line has not seen first, and among equals those that need no new rollout."""
    times, own = state.statistics.times_shown, state.history.by_candidate[parent]
    return sorted(
        scenarios[-_LATEST:], key=lambda one: (state.lineage.has_seen(parent, one), times[one], one not in own)
    )


class Briefs(Part):
    def examples(self, batch: Sequence[Scored], arm: Arm) -> list[str]:
        """The slots of the rollouts to show beside the batch. The patterns take turns, the largest first."""
        state, parent = self._state, batch[0].candidate
        standing, taken = self._history.standing(parent), {scored.item for scored in batch}

        def current(one: Arm) -> list[Scored]:
            """A failure that an ancestor's writer was shown may be gone, unless the parent has failed it too."""
            names = least_shown(state, parent, one.failing)
            results = [standing.latest[name] for name in names if name in standing.latest and name not in taken]
            return [
                scored
                for scored in results
                if scored.candidate == parent or not state.lineage.has_seen(parent, scored.item)
            ]

        others = sorted((one for one in self._triage.arms(parent) if one.id != arm.id), key=lambda one: -one.share)
        own = current(arm)
        # A writer attends to what it sees most, so no other pattern gets as many examples as the chosen one.
        most = max(len(batch) + len(own) - 1, 1)
        turns = zip_longest(own, *(current(one)[:most] for one in others[:_FAILURES] if one.status != "stuck"))
        last = next((one for one in reversed(state.statistics.attempts) if one.was_asked), None)
        broken = [standing.latest[name] for name in (last.broken if last else ()) if name in standing.latest]
        failures = dict.fromkeys([*filter(self._history.failed, broken), *filter(None, chain.from_iterable(turns))])
        passing = (standing.latest[name] for name in reversed(standing.passing))
        passes = dict.fromkeys([*(scored for scored in broken if scored not in failures), *islice(passing, _PASSES)])
        slots, tokens = [], 0
        for scored in [*islice(failures, max(_FAILURES - len(batch), 0)), *islice(passes, _PASSES)]:
            if scored.item in taken or not state.is_usable(("train", scored.item)):
                continue
            rollout = self._ledger.read(scored.slot)
            texts = (self._run.items["train"][scored.item].input, rollout.feedback, rollout.output, rollout.trace)
            if tokens + (size := sum(count_tokens(as_text(text)) for text in texts if text)) <= _TOKENS:
                slots.append(scored.slot)
                tokens += size
        return slots

    def write(self, fact: facts.Briefed) -> Brief:
        arm = self._triage.arm(fact.parent, fact.arm)
        heading = arm and f"Recurring weakness, seen in {counted(len(arm.scenarios), 'scenario')}: {arm.label}"
        attempts, statistics = arm.attempts if arm else (), self._state.statistics
        failed = [one for one in attempts[-_LATEST:] if one.was_asked and one.outcome != "accepted"]
        failed += [one for one in statistics.attempts[-1:] if one.outcome == "rejected" and one not in failed and arm]
        failed, left = [one for one in failed if one.candidate not in self._state.kept], self._state.left_behind
        return Brief(
            step=self._state.step,
            parent_id=fact.parent,
            parent=dict(self._ledger.harnesses[fact.parent]),
            scenarios=[self._item(name) for name in fact.scenarios],
            rollouts=[self._ledger.read(slot) for slot in fact.slots],
            reason=fact.reason,
            pattern_id=arm.id if arm else fact.arm,
            pattern=f"{heading}\n{arm.description}".strip() if arm else "",
            failed_attempts=[self._told(one, f"turned down because {one.reason}.") for one in failed[-_PATCHES:]],
            index=fact.index,
            labels=[self._triage.label(scored) for scored in self._history.at(fact.slots)],
            examples=[self.example(scored) for scored in self._history.at(fact.examples)],
            kept_patches=[self._kept(one, fact.parent) for one in statistics.accepted[-_PATCHES:] if arm or left],
            tried_components=[name for one in attempts for name in one.components],
        )

    def example(self, scored: Scored) -> Example:
        return Example(self._item(scored.item), self._ledger.read(scored.slot), self._triage.label(scored))

    def _item(self, scenario: str) -> Item:
        item = self._run.items["train"][scenario]
        return replace(item, input=redact(item.input))

    def _kept(self, attempt: Attempt, parent: str) -> str:
        candidate, state = attempt.candidate or "", self._state
        if state.lineage.descends(parent, candidate):
            return self._told(replace(attempt, diff=""), f"In this harness: {attempt.reason}.")
        why = state.left_behind.get(candidate, "another patch of the same parent was built on")
        return self._told(attempt, f"Not in this harness, because {why}. At the time, {attempt.reason}.")

    def _told(self, attempt: Attempt, outcome: str) -> str:
        """A diff is given if it could be applied again: it is whole, and an edit rather than a long rewrite."""
        known = [name for name in attempt.broken if name in self._state.items["train"]][:_PASSES]
        inputs = " | ".join(clip(self._item(name).input, _INPUT_TOKENS) for name in known)
        parts = [outcome, attempt.note and f"Its note: {attempt.note}", inputs and f"It broke, for one: {inputs}"]
        most = max(sum(map(len, self._ledger.harnesses[self._state.parent].values())), _SHORT_DIFF)
        is_useful = len(attempt.diff) <= most and not attempt.diff.endswith("[...]")
        return "\n".join(filter(None, [*parts, attempt.diff * is_useful]))
