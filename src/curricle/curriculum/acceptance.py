"""From a patch to a verdict on record. The cheapest test comes first, and the first that fails ends it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from statistics import fmean

from curricle._errors import InputError
from curricle._records import SEED, Harness, Split
from curricle._spending.ledger import Ledger
from curricle.bandit.arms import Arm, Attempt, Outcome
from curricle.bandit.history import Run
from curricle.curriculum import facts
from curricle.curriculum.allocation import Allocation
from curricle.curriculum.patches import candidate_id, short_diff
from curricle.curriculum.record import Record
from curricle.curriculum.records import Patch, Verdict
from curricle.curriculum.rollouts import Rollouts
from curricle.curriculum.screening import NOT_RUN, Pairs, Screening
from curricle.curriculum.selection import Selection
from curricle.curriculum.settings import Settings
from curricle.curriculum.triage import Triage
from curricle.evaluation.gains.model import Normal

_BENEFIT_OF_DOUBT = 0.3  # Standard deviations. A patch that may be as good as its parent stays in the race.
_STEADY = 0.75  # A pattern whose failures come back less often than this is often cured by luck.
_NO_PATCH = "the optimizer offered no patch"
_UNCHANGED = "it changed nothing"
_REPEATED = "the same harness has been tried before"


class Acceptance:
    def __init__(
        self,
        record: Record,
        ledger: Ledger,
        rollouts: Rollouts,
        triage: Triage,
        selection: Selection,
        allocation: Allocation,
        settings: Settings,
        check: Callable[[Harness, Harness], str | None],
    ) -> None:
        """`check(harness, parent)` says why a harness is not worth a rollout, if it is not."""
        self._record, self._state, self._history = record, record.state, record.state.history
        self._ledger, self._rollouts, self._triage = ledger, rollouts, triage
        self._selection, self._allocation, self._settings, self._check = selection, allocation, settings, check
        self._screening = Screening(record, rollouts, allocation)
        self._weighs_evidence = settings.method == "default" and settings.samples_adaptively

    def refusal(self, brief: facts.Briefed, patch: Patch) -> str | None:
        parent, lineage = self._ledger.harnesses[brief.parent], self._state.lineage
        if patch.harness is None:
            return f"{_NO_PATCH} ({patch.note})" if patch.note else _NO_PATCH
        if patch.harness == parent:
            return _UNCHANGED
        name = SEED if patch.harness == self._ledger.harnesses[SEED] else candidate_id(patch.harness)
        # One that never got past its batch may have been meant for another, or have met an outage.
        has_run = all(scenario in self._history.by_candidate[name] for scenario in brief.scenarios)
        was_judged = name in lineage.edits or (has_run and not self._met_an_outage(name))
        if (
            name in lineage
            and (lineage.parent(name) != brief.parent or was_judged)
            and not self._is_insisted(name, brief)
        ):
            return _REPEATED
        return self._check(patch.harness, parent)

    def judge(self, brief: facts.Briefed, patch: Patch) -> Verdict:
        before = [run for run in map(self._history.run, brief.slots) if run]
        if patch.reran_parent:
            self._rollouts.run(brief.parent, "train", brief.scenarios, "pull")
        attempt = Attempt(self._state.step, tuple(brief.scenarios), "rejected", tuple(run.score for run in before))
        if (reason := self.refusal(brief, patch)) or patch.harness is None:
            outcome: Outcome = "no_patch" if patch.harness is None or reason == _UNCHANGED else "rejected"
            attempt = replace(attempt, outcome=outcome, reason=reason or "", repeated=reason == _REPEATED)
            return self._put_on_record(brief, patch, attempt, before, [])
        if (known := candidate_id(patch.harness)) in self._state.lineage.edits:
            reason = f"the optimizer has no better try to offer; {self._gain(known)}"
            attempt = replace(attempt, outcome="accepted", candidate=known, reason=reason)
            return self._put_on_record(
                brief, patch, replace(attempt, cure=self._state.lineage.edits[known].cure or 0), before, []
            )
        arms = self._triage.arms(brief.parent)
        shown = [*brief.scenarios, *(run.scenario for run in map(self._history.run, brief.examples) if run)]
        candidate = self._register(patch.harness, brief.parent, shown)
        after = self._rollouts.train(candidate, brief.scenarios, "patch")
        attempt = self._test(replace(attempt, candidate=candidate), before, after, arms)
        return self._put_on_record(brief, patch, attempt, before, after)

    def enter(self, harness: Harness, parent: str) -> Verdict:
        """A harness edited by hand has no batch to win. It is kept, and must earn its place like any other."""
        if problem := self._check(harness, harness):
            raise InputError(f"The harness cannot join the run: {problem}.")
        brief, candidate = facts.Briefed(-1, parent, None, (), (), ""), self._register(harness, parent, ())
        attempt = Attempt(self._state.step, (), "rejected", candidate=candidate)
        if not (reason := self._broken_pin(candidate)):
            if candidate not in self._state.gains.slots:
                self._record.add(facts.Entered(candidate, {}, 0.0, None))
            self._selection.validate(candidate, by_hand=True)
            attempt, reason = replace(attempt, outcome="accepted"), f"it was edited by hand; {self._gain(candidate)}"
        return self._put_on_record(brief, Patch(harness), replace(attempt, reason=reason), [], [])

    def _test(self, attempt: Attempt, before: Sequence[Run], after: Sequence[Run], arms: Sequence[Arm]) -> Attempt:
        candidate, screening, results = attempt.candidate or "", self._screening, {run.scenario: run for run in after}
        pairs: Pairs = [(run, results[run.scenario]) for run in before if run.scenario in results]
        if not pairs:
            return replace(attempt, reason=f"its batch {NOT_RUN}")
        old, new = (fmean(pair[side].score for pair in pairs) for side in (0, 1))
        reason, runs = f"its batch went from {old:.0%} to {new:.0%}", 1
        attempt = replace(attempt, after=tuple(getattr(results.get(name), "score", None) for name in attempt.scenarios))
        if new <= old:
            return replace(attempt, reason=f"it cured nothing: {reason}" if self._weighs_evidence else reason)
        if broken := self._broken_pin(candidate):
            return replace(attempt, cure=screening.cure(pairs, arms), reason=broken)
        if self._weighs_evidence and self._state.is_noisy(self._settings.noisy):
            pairs, runs = screening.repeat_cures(candidate, pairs, arms)
            reason += f", and to {fmean(run.score for _, run in pairs):.0%} when run again" * (runs > 1)
        doses = screening.doses(pairs, arms)
        cure = on_batch = screening.cure(pairs, arms, runs)
        if self._weighs_evidence and "carry-over" not in self._settings.without:
            cure, said = screening.carry_over(candidate, cure, doses)
            reason += said
        if self._weighs_evidence and self._settings.arms != "pattern":
            # A scenario or a category is no cause, so how much of it went says nothing of the patch's worth.
            self._record.add(facts.Entered(candidate, {}, 0.0, None))
        else:
            screening.enter(candidate, on_batch, cure, doses)
        if not self._weighs_evidence:
            self._selection.validate(candidate)
            return replace(attempt, outcome="accepted", cure=cure, reason=reason)
        arms_left = sum(bool(arm.failing) for arm in arms)
        return self._weigh(replace(attempt, cure=cure, reason=reason), before[0].candidate, arms_left)

    def _weigh(self, attempt: Attempt, parent: str, arms: int) -> Attempt:
        """Build on it if it is worth more than its parent, and than waiting for the same cure with the usual damage."""
        gains, without, damage, said = self._state.gains, self._settings.without, 0.0, ""
        candidate = attempt.candidate or ""
        if "regression" not in without and _may_be_as_good(gains.difference(candidate, parent)):
            splits: list[Split] = ["train"] if "validation" in without else ["train", "validation"]
            damage, said = self._screening.damage(candidate, splits, self._state.is_noisy(self._settings.noisy))
        self._selection.validate(candidate)
        gain, retry = gains.difference(candidate, parent), self._allocation.retry_chance(arms)
        reason = f"{attempt.reason}{said}; {self._gain(candidate)}"
        if not _may_be_as_good(gain):
            return replace(attempt, reason=reason)
        if damage > 0 and gain.mean < retry * (gain.mean + damage):
            reason += "; another try may break less, so this one is only a fallback"
            return replace(attempt, is_fallback=True, reason=reason)
        return replace(attempt, outcome="accepted", reason=reason)

    def _broken_pin(self, candidate: str) -> str | None:
        settings = self._settings
        return self._screening.broken_pin(candidate, settings.pinned_scenarios, settings.noisy is not False)

    def _is_insisted(self, candidate: str, brief: facts.Briefed) -> bool:
        """The optimizer has offered it again, and it is neither clearly worse than its parent nor likely luck."""
        state = self._state
        if candidate in state.kept.keys() - state.fallbacks or candidate not in state.gains.slots:
            return False
        gain = state.gains.difference(candidate, brief.parent)
        is_flaky = any(arm.id == brief.arm and arm.persistence < _STEADY for arm in self._triage.arms(brief.parent))
        return state.lineage.parent(candidate) == brief.parent and gain.mean + gain.sd > 0 and not is_flaky

    def _met_an_outage(self, candidate: str) -> bool:
        reasons = [one.reason for one in self._state.statistics.attempts if one.candidate == candidate]
        return not reasons or reasons[-1].endswith(NOT_RUN)

    def _register(self, harness: Harness, parent: str, shown: Sequence[str]) -> str:
        self._ledger.register(candidate := candidate_id(harness), harness, parent)
        self._record.add(facts.Written(candidate, parent, shown))
        return candidate

    def _gain(self, candidate: str) -> str:
        gain = self._state.gains.difference(candidate, self._state.lineage.parent(candidate) or SEED)
        return f"its gain over its parent is put at {100 * gain.mean:+.1f} ± {196 * gain.sd:.1f} points"

    def _put_on_record(
        self, brief: facts.Briefed, patch: Patch, attempt: Attempt, before: Sequence[Run], after: Sequence[Run]
    ) -> Verdict:
        history, candidate, accepted = self._history, attempt.candidate, attempt.is_kept
        old, new = self._ledger.harnesses[brief.parent], patch.harness or self._ledger.harnesses[brief.parent]
        changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        components, figures = tuple(dict.fromkeys([*patch.components, *changed])), None
        attempt = replace(attempt, diff=short_diff(old, new), components=components, untried=tuple(patch.untried))
        if candidate in self._state.lineage.edits:
            estimate, of_parent = self._selection.estimate(candidate), self._selection.estimate(brief.parent)
            attempt = replace(attempt, parent_score=round(of_parent.mean, 4), child_score=round(estimate.mean, 4))
            figures = {**asdict(estimate), "horvitz_thompson": self._selection.horvitz_thompson(candidate)}
        arm = brief.arm and self._triage.book.resolve(brief.arm)
        targets = [run.slot for run in before if arm in history.patterns(run)]
        index, spent = brief.index if brief.index >= 0 else None, self._ledger.budget.spent
        shares = self._triage.still_shown(after)
        self._record.add(facts.Attempted(asdict(attempt), index, arm, targets, shares, spent, patch.usd or 0.0))
        if arm:
            self._triage.book.record_pull(
                arm, attempt.step, attempt.scenarios, candidate, attempt.outcome, attempt.reason
            )
        results = {run.scenario: run for run in after}
        self._record.tell(
            "verdict",
            candidate=candidate,
            parent=brief.parent,
            arm=arm,
            accepted=accepted,
            reason=attempt.reason,
            note=patch.note,
            scenarios=attempt.scenarios,
            before=fmean(run.score for run in before) if before else None,
            after=fmean(run.score for run in after) if after else None,
            failures=sum(map(history.failed, before)),
            converted=sum(history.failed(run) and not history.failed(results.get(run.scenario, run)) for run in before),
            validation=figures,
        )
        rollouts = [self._ledger.read(results[name].slot) if name in results else None for name in brief.scenarios]
        return Verdict(candidate, accepted, attempt.reason, rollouts if candidate else [])


def _may_be_as_good(gain: Normal) -> bool:
    return gain.mean + _BENEFIT_OF_DOUBT * gain.sd > 0
