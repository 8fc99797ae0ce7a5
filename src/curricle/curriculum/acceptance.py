"""From a patch to a verdict on record. The cheapest test comes first, and the first that fails ends it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

from curricle.bandit.arms import Attempt, Outcome
from curricle.core.records import SEED, Harness, Scored
from curricle.core.secrets import redact
from curricle.core.wording import counted
from curricle.curriculum import facts
from curricle.curriculum.checks import NOT_RUN, Checks
from curricle.curriculum.interface import Patch, Verdict
from curricle.curriculum.methods.published_selection import improvement
from curricle.curriculum.patch_checks import reason_to_refuse
from curricle.curriculum.patches import candidate_id, short_diff
from curricle.curriculum.run import Part, Run
from curricle.curriculum.selection import Selection

_NO_PATCH = "the optimizer offered no patch"
_UNCHANGED = "it changed nothing"
_REPEATED = "the same harness has been tried before"


class Acceptance(Part):
    def __init__(self, run: Run, selection: Selection) -> None:
        super().__init__(run)
        self._selection, self._checks = selection, Checks(run)

    def fault(self, harness: Harness, parent: Harness) -> str | None:
        """Why a harness is not worth a rollout, if it is not."""
        setup = self._run.setup
        if reason := reason_to_refuse(harness, parent, setup.seed, self._settings):
            return reason
        problem = setup.check(harness) if setup.check else None
        return problem and f"it cannot be run: {problem}"

    def refusal(self, brief: facts.Briefed, patch: Patch) -> str | None:
        parent, lineage = self._ledger.harnesses[brief.parent], self._state.lineage
        if patch.harness is None:
            return f"{_NO_PATCH} ({patch.note})" if patch.note else _NO_PATCH
        if patch.harness == parent:
            return _UNCHANGED
        name = SEED if patch.harness == self._ledger.harnesses[SEED] else candidate_id(patch.harness)
        if name in lineage and (lineage.parent(name) != brief.parent or self._was_judged(name, brief)):
            return _REPEATED
        return self.fault(patch.harness, parent)

    def judge(self, brief: facts.Briefed, patch: Patch) -> Verdict:
        before, examples = self._history.at(brief.slots), self._history.at(brief.examples)
        if patch.reran_parent:
            self._run.score(brief.parent, "train", brief.scenarios, "pull")
        attempt = Attempt(
            self._state.step, tuple(brief.scenarios), "rejected", tuple(scored.score for scored in before)
        )
        if (reason := self.refusal(brief, patch)) or patch.harness is None:
            outcome: Outcome = "no_patch" if patch.harness is None or reason == _UNCHANGED else "rejected"
            return self._put_on_record(brief, patch, replace(attempt, outcome=outcome, reason=reason or ""), before, [])
        candidate = self._register(patch.harness, brief.parent, [scored.item for scored in [*before, *examples]])
        after = self._run.train(candidate, brief.scenarios, "patch")
        scores = {scored.item: scored.score for scored in after}
        attempt = replace(attempt, candidate=candidate, after=tuple(map(scores.get, brief.scenarios)))
        if not after:
            cure, reason = 0.0, f"its batch {NOT_RUN}"
        elif self._settings.method == "default" and self._settings.samples_adaptively:
            cure, reason = self._cure(candidate, brief, list(scores), examples)
        else:
            cure, reason = improvement(before, after)
        attempt = replace(attempt, cure=cure, reason=reason)
        return self._put_on_record(brief, patch, self._admit(attempt, brief.parent) if cure else attempt, before, after)

    def judge_without_batch(self, patch: Patch, parent: str, shown: Sequence[str] = ()) -> Verdict:
        """For an edit by hand, or a patch whose batch has lost its scores. It is checked like any other."""
        brief, attempt = facts.Briefed(-1, parent, None, (), (), ""), Attempt(self._state.step, (), "rejected")
        if patch.harness is None or patch.harness in (self._ledger.harnesses[name] for name in self._state.kept):
            attempt = replace(attempt, reason=_NO_PATCH if patch.harness is None else _REPEATED)
        elif problem := self.fault(patch.harness, patch.harness):
            attempt = replace(attempt, reason=problem)
        else:
            attempt = self._admit(replace(attempt, candidate=self._register(patch.harness, parent, shown)), parent)
        return self._put_on_record(brief, patch, attempt, [], [])

    def _cure(
        self, candidate: str, brief: facts.Briefed, batch: Sequence[str], examples: Sequence[Scored]
    ) -> tuple[float, str]:
        """The share that it mended. Without noise, a few more failures may be tried."""
        parent = brief.parent
        cured, tried = self._checks.cures(candidate, parent, batch), len(batch)
        if not cured and not self._state.evidence.is_noisy:
            more = [scored.item for scored in examples if scored.candidate == parent and self._history.failed(scored)]
            room = min(self._settings.batch_size, self._checks.room)
            extra = [scored.item for scored in self._run.train(candidate, more[:room], "patch")]
            cured, tried = self._checks.cures(candidate, parent, extra), tried + len(extra)
        return cured / tried, f"it mended {cured} of {counted(tried, 'failure')} that it was shown"

    def _admit(self, attempt: Attempt, parent: str) -> Attempt:
        candidate = attempt.candidate or ""
        if broken := self._checks.broken_pin(candidate, parent):
            return replace(attempt, reason=f"{attempt.reason}; {broken}")
        is_kept, said = self._selection.admit(candidate, parent)
        before, failed = self._history.by_candidate[parent], self._history.failed
        results = self._history.by_candidate[candidate].items()
        return replace(
            attempt,
            outcome="accepted" if is_kept else "rejected",
            reason="; ".join(filter(None, [attempt.reason, said])),
            broken=tuple(
                name for name, scored in results if name in before and failed(scored) and not failed(before[name])
            ),
        )

    def _was_judged(self, candidate: str, brief: facts.Briefed) -> bool:
        """One that mended nothing may have been meant for another batch, and one that met an outage had no trial."""
        attempts = [one for one in self._state.statistics.attempts if one.candidate == candidate]
        if not attempts or attempts[-1].reason.endswith(NOT_RUN):
            return candidate in self._state.kept
        has_run = all(scenario in self._history.by_candidate[candidate] for scenario in brief.scenarios)
        return has_run or bool(attempts[-1].cure) or not attempts[-1].scenarios

    def _register(self, harness: Harness, parent: str, shown: Sequence[str]) -> str:
        self._ledger.register(candidate := candidate_id(harness), harness, parent)
        self._run.add(facts.Written(candidate, parent, shown))
        return candidate

    def _put_on_record(
        self, brief: facts.Briefed, patch: Patch, attempt: Attempt, before: Sequence[Scored], after: Sequence[Scored]
    ) -> Verdict:
        history, candidate, accepted = self._history, attempt.candidate, attempt.outcome == "accepted"
        old, new = self._ledger.harnesses[brief.parent], patch.harness or self._ledger.harnesses[brief.parent]
        changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        attempt = replace(
            attempt,
            diff=short_diff(old, new),
            note=redact(patch.note),
            components=tuple(dict.fromkeys([*patch.components, *changed])),
            untried=tuple(patch.untried),
        )
        score, of_parent = (self._selection.validation(one) if one else None for one in (candidate, brief.parent))
        if score and of_parent:
            attempt = replace(attempt, parent_score=round(of_parent.mean, 4), child_score=round(score.mean, 4))
        arm = brief.arm and self._triage.book.resolve(brief.arm)
        targets = [scored.slot for scored in before if arm in history.patterns(scored)]
        index, spent = brief.index if brief.index >= 0 else None, self._ledger.budget.spent
        shares = self._triage.still_shown(after)
        self._run.add(facts.Attempted(attempt, index, arm, targets, shares, spent, patch.usd or 0.0))
        if arm:
            self._triage.book.record_pull(
                arm, attempt.step, attempt.scenarios, candidate, attempt.outcome, attempt.reason
            )
        results = {scored.item: scored for scored in after}
        self._run.tell(
            "verdict",
            candidate=candidate,
            parent=brief.parent,
            arm=arm,
            accepted=accepted,
            reason=attempt.reason,
            note=patch.note,
            scenarios=attempt.scenarios,
            before=fmean(scored.score for scored in before) if before else None,
            after=fmean(scored.score for scored in after) if after else None,
            failures=sum(map(history.failed, before)),
            converted=sum(
                history.failed(scored) and not history.failed(results.get(scored.item, scored)) for scored in before
            ),
            validation=score and asdict(score),
        )
        rollouts = [self._ledger.read(results[name].slot) if name in results else None for name in brief.scenarios]
        return Verdict(candidate, accepted, attempt.reason, rollouts if candidate else [])
