"""What a patch mended and broke, seen directly: on its batch, on failures that it was not shown, and on passes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from curricle._errors import OverBudget
from curricle._records import Split
from curricle._wording import counted
from curricle.bandit.arms import Arm
from curricle.bandit.history import Run
from curricle.curriculum import facts
from curricle.curriculum.allocation import Allocation
from curricle.curriculum.record import Record
from curricle.curriculum.rollouts import Rollouts
from curricle.evaluation.gains.model import Key

HELD_OUT = 5
"""The most failures that a patch was not shown on which its cure is tried."""
NOT_RUN = "could not be run"
_HELD_OUT_PER_SLACK = 2
_BATCH_WEIGHT = 0.5  # Beside those, its whole batch counts as this many failures.
_SURPRISE = 1.3  # So that a plain special case, from an optimizer whose cures mostly carry over, promises nothing.
_REAL_CURE = 0.1  # The prior that a patch takes away just the failures that went, against their going by luck.
_MOST_REPEATS = 2  # Of a noisy cure. What luck is left after that is the patch's own, and a repeat cannot show it.
_REPEATS_PER_SLACK = 4
_WORTH_REPEATING = 0.05  # The least that the repeats, if all went well, must add to the cure.
_SOME_CURE = 0.15  # Below this, the batch has said enough.
_IN_AIM = 0.1  # A scenario less likely than this to fail in the way aimed at is left out of the aim.
_PASSES_PER_SPARE = 2.5  # Passes to run again for each spare rollout, since few patches get this far.
_PASSES_PER_CLAIM = 16  # However tight the budget, for a cure of every scenario. A broad cure is often a broad change.
_PASSES_SEARCHED = 300  # For each candidate in the line, so that the cost does not grow with the run.
_FAILURES_TO_BELIEVE = 3  # In a row, before a noisy item counts as broken.
_USUAL_DAMAGE_WEIGHT = 6  # A patch is taken to break what others did, with the weight of this many passes.

Pairs = Sequence[tuple[Run, Run]]
"""The parent's run and the child's, for each scenario of a batch."""


class Screening:
    def __init__(self, record: Record, rollouts: Rollouts, allocation: Allocation) -> None:
        self._record, self._state, self._history = record, record.state, record.state.history
        self._rollouts, self._allocation = rollouts, allocation

    def doses(self, pairs: Pairs, arms: Sequence[Arm]) -> list[tuple[Arm, float]]:
        """How much a patch was aimed at each pattern that it moved. A writer attends most to what it sees most."""
        history = self._history
        moved = {name for old, new in pairs if history.is_cured(old, new) for name in history.patterns(old)[:1]}
        counts = Counter(name for old, _ in pairs for name in history.patterns(old)[:1] if name in moved)
        return [(arm, (counts[arm.id] / max(counts.values())) ** 2) for arm in arms if arm.id in counts]

    def cure(self, pairs: Pairs, arms: Sequence[Arm], runs: int = 1) -> float:
        """The share of failures that went, beyond those that go by luck. Squared, as a rewrite mends a few anyway."""
        gone = expected = 0.0
        lucks, lasting = [], self._state.gains.correlation.signal_share
        for arm, dose in self.doses(pairs, arms):
            luck = lasting * (1 - arm.persistence) + (1 - lasting) * (1 - arm.persistence) ** runs
            for old, new in pairs:
                if arm.id in self._history.patterns(old)[:1]:
                    is_cured = self._history.is_cured(old, new)
                    gone += dose * (is_cured - luck)
                    expected += dose * (1 - luck)
                    lucks += [luck] * is_cured
        by_luck = min(math.comb(len(pairs), len(lucks)) * math.prod(lucks), 1)
        is_real = _REAL_CURE / (_REAL_CURE + (1 - _REAL_CURE) * by_luck)
        return is_real * max(gone / expected, 0.0) ** 2 if expected else 0.0

    def repeat_cures(self, candidate: str, pairs: Pairs, arms: Sequence[Arm]) -> tuple[Pairs, int]:
        """Run what was cured again while it may be noise. Gives the latest pairs, and the runs that a cure lasted."""
        history, allocation, runs = self._history, self._allocation, 1
        with suppress(OverBudget):
            while (
                runs <= min(_MOST_REPEATS, _REPEATS_PER_SLACK * (allocation.slack - 1))
                and self.cure(pairs, arms, _MOST_REPEATS + 1) - self.cure(pairs, arms, runs) >= _WORTH_REPEATING
            ):
                cured = [old.scenario for old, new in pairs if history.is_cured(old, new)]
                if None in self._rollouts.run(candidate, "train", cured, "check"):
                    break
                pairs, runs = [(old, history.by_candidate[candidate][old.scenario]) for old, _ in pairs], runs + 1
        return pairs, runs

    def carry_over(self, candidate: str, cure: float, doses: Sequence[tuple[Arm, float]]) -> tuple[float, str]:
        """The cure once it has been tried on failures that the patch was not shown, and that in words."""
        if cure <= _SOME_CURE:
            return cure * self._state.carry_over_rate, ""
        state, history, allocation = self._state, self._history, self._allocation
        unseen = {name: arm for arm, dose in doses if dose == 1 for name in arm.failing}
        names = [name for name in unseen if name in history.by_scenario and not state.lineage.has_seen(candidate, name)]
        count = max(min(int(_HELD_OUT_PER_SLACK * (allocation.slack - 0.5)), HELD_OUT, allocation.spare), 0)
        chosen = sorted(names, key=lambda name: -unseen[name].chances[name])[:count]
        before = {
            name: [run for run in history.by_scenario[name] if unseen[name].id in history.patterns(run)]
            for name in chosen
        }
        runs: Sequence[Run] = ()
        with suppress(OverBudget):
            runs = self._rollouts.train(candidate, chosen, "carry-over")
        gone, expected = 0, 0.0
        for run in runs:
            arm, earlier = unseen[run.scenario], before[run.scenario]
            gone += not earlier or history.is_cured(earlier[-1], run)
            expected += arm.persistence * min(arm.chances[run.scenario] + _SOME_CURE, 1)
        beyond_luck, prior = gone - len(runs) + expected, cure * state.carry_over_rate
        if runs:
            self._record.add(facts.CarriedOver(cure * expected, beyond_luck))
        cure = min(max((_BATCH_WEIGHT * prior + beyond_luck) / (_BATCH_WEIGHT + expected), 0.0), 1.0)
        return cure, f"; it cured {gone} of {counted(len(runs), 'failure')} that it was not shown" * bool(runs)

    def enter(self, candidate: str, on_batch: float, cure: float, doses: Sequence[tuple[Arm, float]]) -> None:
        """A cure that does not carry over counts against a patch only as far as the optimizer's others do."""
        promise = min(max(on_batch + _SURPRISE * (cure - on_batch * self._state.carry_over_rate), 0.0), 1.0)
        aim: defaultdict[str, float] = defaultdict(float)
        for arm, dose in doses:
            for scenario, chance in arm.chances.items():
                if chance > _IN_AIM:
                    aim[scenario] = round(aim[scenario] + dose * chance, 3)
        share = sum(dose * self._state.statistics.share(sum(arm.chances.values())) for arm, dose in doses)
        self._record.add(facts.Entered(candidate, dict(aim), share, cure, promise))

    def damage(self, candidate: str, splits: Sequence[Split], noisy: bool) -> tuple[float, str]:
        """How much more of the score it breaks than this optimizer's patches usually do, and that in words."""
        edit = self._state.lineage.edits[candidate]
        claim = (edit.cure or 0) * edit.share
        count = int(max(_PASSES_PER_SPARE * self._allocation.spare_for_each_kept, _PASSES_PER_CLAIM * claim))
        passes = self._steady_passes(candidate, splits)[: min(count, self._allocation.check_limit)] if count else []
        if not passes:
            return 0.0, ""
        parent, usual, suspects = self._state.lineage.parent(candidate) or "", self._state.damage_rate, passes
        try:
            for _ in range(_FAILURES_TO_BELIEVE if noisy else 1):
                suspects = self._scoring(candidate, suspects, passing=False)
            unproven = [key for key in suspects if noisy or not self._state.runs(parent, key)]
            broken = len(suspects) - len(unproven) + len(self._scoring(parent, unproven, passing=True))
        except OverBudget:
            return 0.0, ""
        self._record.add(facts.RegressionChecked(len(passes), broken))
        rate = (broken + _USUAL_DAMAGE_WEIGHT * usual) / (len(passes) + _USUAL_DAMAGE_WEIGHT)
        scores = self._history.latest_scores()
        at_stake = float((scores[scores >= self._history.pass_mark] - scores.min()).sum()) / len(scores)
        return (rate - usual) * at_stake, f"; it broke {broken} of {counted(len(passes), 'item')} that had passed"

    def broken_pin(self, candidate: str, pinned: Sequence[str], noisy: bool) -> str | None:
        """A check that could not run has not passed. A failure is run twice, unless scores are known to repeat."""
        history, parent = self._history, self._state.lineage.parent(candidate) or ""
        pinned = [name for name in pinned if name in self._state.items["train"]]
        runs = {run.scenario: run for run in self._rollouts.train(candidate, pinned, "pinned")}
        for name in pinned:
            if name in runs and not history.failed(runs[name]):
                continue
            if name in runs and name not in history.by_candidate[parent]:
                self._rollouts.train(parent, [name], "pinned")
            if name not in runs or name not in history.by_candidate[parent]:
                return f"the pinned scenario {name!r} {NOT_RUN}"
            if not history.failed(history.by_candidate[parent][name]):
                again = self._rollouts.run(candidate, "train", [name] * noisy, "pinned")
                if all(score is None or score < history.pass_mark for score in again):
                    return f"it broke the pinned scenario {name!r}"
        return None

    def _steady_passes(self, candidate: str, splits: Sequence[Split]) -> list[Key]:
        """Items that the parent's line passed the last two times, those with the longest run of passes first."""
        state, mark = self._state, self._history.pass_mark
        passed: defaultdict[Key, list[bool]] = defaultdict(list)
        for name in reversed(state.lineage.line(candidate)[:-1]):
            latest: Mapping[Split, Mapping[str, Run]] = {
                "train": self._history.by_candidate[name],
                "validation": {task: runs[-1] for task, runs in state.validation[name].items()},
            }
            for split in splits:
                for item in islice(latest[split], _PASSES_SEARCHED):
                    passed[split, item].append(latest[split][item].score >= mark)
        keys = [
            key for key in passed if all(passed[key][:2]) and state.is_usable(key) and not state.runs(candidate, key)
        ]
        keys = [
            key
            for key in keys
            if key[0] != "train" or not state.lineage.shown_to(key[1]) & state.lineage.bit[candidate]
        ]
        self._record.random("passes").shuffle(keys)
        return sorted(keys, key=lambda key: (not all(passed[key][:4]), -len(passed[key][:4])))

    def _scoring(self, candidate: str, keys: Sequence[Key], *, passing: bool) -> list[Key]:
        """Run them, and give back those that pass, or those that fail."""
        found: list[Key] = []
        for split in dict.fromkeys(split for split, _ in keys):
            items = [item for of, item in keys if of == split]
            for item, score in zip(items, self._rollouts.run(candidate, split, items, "regression"), strict=True):
                if score is not None and (score >= self._history.pass_mark) == passing:
                    found.append((split, item))
        return found
