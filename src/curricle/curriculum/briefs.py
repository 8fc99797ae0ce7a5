"""A batch as the optimizer is told of it, with what it needs to mend the pattern and break nothing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from heapq import nlargest
from itertools import chain, filterfalse, islice
from operator import attrgetter

from curricle._items import as_text
from curricle._models.tokens import clip, count_tokens
from curricle._records import Harness, Item, Rollout
from curricle._wording import counted
from curricle.bandit.arms import Arm
from curricle.bandit.history import Run
from curricle.curriculum import facts
from curricle.curriculum.records import Brief, Example
from curricle.curriculum.screening import HELD_OUT
from curricle.curriculum.state import State
from curricle.curriculum.triage import Triage

_EXAMPLE_TOKENS = 1000  # For all examples beyond the batch, so that a small model's context holds the brief.
_MORE_FAILURES = _PASSES = 2
_PASSES_COMPARED = 200  # The latest, so that a brief costs the same however long the run.
_PATCHES_SHOWN = 3
_INPUTS_SHOWN, _INPUT_TOKENS = 2, 30


class Briefs:
    def __init__(
        self,
        state: State,
        triage: Triage,
        scenarios: Mapping[str, Item],
        harnesses: Mapping[str, Harness],
        read: Callable[[str], Rollout],
    ) -> None:
        self._state, self._history, self._triage = state, state.history, triage
        self._scenarios, self._harnesses, self._read = scenarios, harnesses, read

    def examples(self, batch: Sequence[Run], arm: Arm) -> list[str]:
        """The slots of rollouts worth showing too. Whatever is shown is no evidence later, so enough is kept back."""
        parent, lineage, history = batch[0].candidate, self._state.lineage, self._history
        taken, own = {run.scenario for run in batch}, history.by_candidate[batch[0].candidate]
        seen = set(lineage.seen_by(parent))
        failures = [name for name in history.may_show(parent, arm.id, arm.failing) if name in own and name not in taken]
        spare = len(set(arm.failing) - taken - seen) - 2 * HELD_OUT
        unseen = list(filterfalse(seen.__contains__, failures))[: max(spare, 0)]
        more = [own[name] for name in [*filter(seen.__contains__, failures), *unseen][:_MORE_FAILURES]]
        slots, tokens = [], 0
        for run in [*more, *self._similar_passes(batch)]:
            rollout = self._read(run.slot)
            texts = (self._scenarios[run.scenario].input, rollout.feedback, rollout.output, rollout.trace)
            if tokens + (size := sum(count_tokens(as_text(text)) for text in texts if text)) <= _EXAMPLE_TOKENS:
                slots.append(run.slot)
                tokens += size
        return slots

    def write(self, fact: facts.Briefed, arm: Arm | None) -> Brief:
        batch, examples = (
            [run for run in map(self._history.run, slots) if run] for slots in (fact.slots, fact.examples)
        )
        failed = (one for one in reversed(arm.attempts if arm else ()) if one.outcome in ("rejected", "no_patch"))
        attempts = list(islice(failed, _PATCHES_SHOWN))[::-1]
        heading = arm and f"Recurring weakness, seen in {counted(len(arm.scenarios), 'scenario')}: {arm.label}"
        line = self._state.lineage.line(fact.parent)[1:]
        return Brief(
            step=self._state.step,
            parent_id=fact.parent,
            parent=dict(self._harnesses[fact.parent]),
            scenarios=[self._scenarios[name] for name in fact.scenarios],
            rollouts=[self._read(slot) for slot in fact.slots],
            reason=fact.reason,
            pattern_id=arm.id if arm else fact.arm,
            pattern=f"{heading}\n{arm.description}".strip() if arm else "",
            failed_attempts=[f"turned down because {a.reason}.\n{a.diff}".strip() for a in attempts],
            index=fact.index,
            labels=[self._triage.label(run) for run in batch],
            examples=[
                Example(self._scenarios[r.scenario], self._read(r.slot), self._triage.label(r)) for r in examples
            ],
            kept_patches=list(filter(None, map(self._effects, line[-_PATCHES_SHOWN:]))) if arm else (),
            tried_components=list(chain(*map(attrgetter("components"), arm.attempts))) if arm else (),
        )

    def _similar_passes(self, batch: Sequence[Run]) -> list[Run]:
        """By the words that their inputs share with the batch's. One that was shown before costs no evidence."""
        parent, lineage, history = batch[0].candidate, self._state.lineage, self._history
        wanted = set().union(*(self._words(run) for run in batch))
        passes: dict[str, Run] = {}
        for name in reversed(lineage.line(parent)):
            for run in reversed(history.by_candidate[name].values()):
                if len(passes) < _PASSES_COMPARED:
                    passes.setdefault(run.scenario, run)
                else:
                    break

        def similarity(run: Run) -> float:
            words = self._words(run)
            return len(words & wanted) / (len(words) + 1) * (1 + lineage.has_seen(parent, run.scenario))

        return nlargest(_PASSES, (run for run in passes.values() if not history.failed(run)), key=similarity)

    def _words(self, run: Run) -> set[str]:
        return set(re.findall(r"\w+", self._scenarios[run.scenario].input[:1000].lower()))

    def _effects(self, candidate: str) -> str:
        """What a kept patch mended and broke, on the scenarios that its parent has run too."""
        history, parent = self._history, self._state.lineage.parent(candidate) or ""
        before, after = history.by_candidate[parent], history.by_candidate[candidate]
        pairs = [(before[name], after[name]) for name in history.run_by_both(parent, candidate)]
        mended = [old for old, new in pairs if history.failed(old) and not history.failed(new)]
        broken = [new for old, new in pairs if history.failed(new) and not history.failed(old)]
        parts = []
        if mended:
            [(label, _)] = Counter(map(self._triage.label, mended)).most_common(1)
            parts.append(f"mended {counted(len(mended), 'scenario')}, most often: {clip(label, _INPUT_TOKENS)}")
        if broken:
            inputs = (clip(self._scenarios[run.scenario].input, _INPUT_TOKENS) for run in broken[:_INPUTS_SHOWN])
            parts.append(f"broke {counted(len(broken), 'scenario')}, such as: {' | '.join(inputs)}")
        return f"One {'; it '.join(parts)}" if parts else ""
