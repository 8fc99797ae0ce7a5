"""Carries out a plan: runs the parent on its scenarios, and records a brief or the reason for having none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from curricle.bandit.arms import Attempt
from curricle.bandit.history import Run
from curricle.curriculum import facts
from curricle.curriculum.briefs import Briefs
from curricle.curriculum.recorder import Record
from curricle.curriculum.rollouts import Rollouts
from curricle.curriculum.triage import Triage


class Plans:
    def __init__(
        self, record: Record, rollouts: Rollouts, triage: Triage, briefs: Briefs, *, adds_examples: bool
    ) -> None:
        self._record, self._state, self._rollouts, self._triage = record, record.state, rollouts, triage
        self._briefs, self._adds_examples = briefs, adds_examples

    def run_parent(self, plan: facts.Planned) -> list[Run]:
        history, known = self._state.history, self._state.items["train"]
        if fresh := self._rollouts.train(plan.parent, [name for name in plan.to_run if name in known], plan.action):
            scenarios, scores = [run.scenario for run in fresh], [run.score for run in fresh]
            failures = sum(map(history.failed, fresh))
            self._record.tell("batch", purpose=plan.action, scenarios=scenarios, scores=scores, failures=failures)
        recorded = history.by_candidate[plan.parent]
        current = {run.scenario for run in fresh} | ({*plan.scenarios} - {*plan.to_run} if plan.arm else set())
        return [recorded[name] for name in plan.scenarios if name in current and name in recorded]

    def ask_for_patch(self, plan: facts.Planned, batch: Sequence[Run]) -> None:
        arm = self._triage.arm(plan.parent, plan.arm) if self._adds_examples else None
        scenarios, slots = [run.scenario for run in batch], [run.slot for run in batch]
        examples, index = self._briefs.examples(batch, arm) if arm else (), len(self._state.briefs)
        self._record.add(facts.Briefed(index, plan.parent, plan.arm, scenarios, slots, plan.reason, examples))

    def go_without_patch(self, plan: facts.Planned, runs: Sequence[Run]) -> None:
        scenarios, scores = tuple(run.scenario for run in runs), tuple(run.score for run in runs)
        attempt = Attempt(self._state.step, scenarios, "all_pass", scores, reason="the parent passed the whole batch")
        if any(map(self._state.history.failed, runs)):
            attempt = replace(attempt, outcome="not_shown", reason="some of the batch no longer failed in that way")
        if plan.action != "order":
            self._record.add(facts.Attempted(attempt, None, plan.arm, (), self._triage.still_shown(runs)))
        if plan.arm:
            self._triage.book.record_pull(plan.arm, attempt.step, scenarios, None, attempt.outcome, attempt.reason)
