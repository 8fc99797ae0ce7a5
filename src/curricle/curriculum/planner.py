"""What to run next, and which of its failures to ask a patch for. Each way of searching has a planner in `methods`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, replace
from itertools import chain, islice
from math import isinf

from curricle.bandit.arms import Arm, Attempt, Decision, Odds, Situation
from curricle.core.records import Scored
from curricle.curriculum import facts
from curricle.curriculum.briefs import Briefs
from curricle.curriculum.policies import Policies
from curricle.curriculum.run import Part, Run
from curricle.patterns.edits import ManualDecision

_ARMS_ON_RECORD = 40


class NothingLeft(Exception):
    """The search is over for a reason other than its budget."""


class Planner(Part, ABC):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._policies = Policies(run.settings, run.ledger.journal)

    @abstractmethod
    def plan(self, parent: str, arms: Sequence[Arm], manual: ManualDecision | None) -> None:
        """Put the step's batches on record. Raises OverBudget or NothingLeft if there are none."""

    def batch(self, plan: facts.Planned, results: Sequence[Scored]) -> Sequence[Scored]:
        """Of the parent's rollouts on the plan's scenarios, those to ask for a patch from. Often none."""
        return results if plan.action != "order" and any(map(self._state.history.failed, results)) else ()

    def run_parent(self, plan: facts.Planned) -> list[Scored]:
        history, known = self._state.history, self._state.items["train"]
        if fresh := self._run.train(plan.parent, [name for name in plan.to_run if name in known], plan.action):
            scenarios, scores = [scored.item for scored in fresh], [scored.score for scored in fresh]
            failures = sum(map(history.failed, fresh))
            self._run.tell("batch", purpose=plan.action, scenarios=scenarios, scores=scores, failures=failures)
        recorded = history.by_candidate[plan.parent]
        current = {scored.item for scored in fresh} | ({*plan.scenarios} - {*plan.to_run} if plan.arm else set())
        return [recorded[name] for name in plan.scenarios if name in current and name in recorded]

    def ask_for_patch(self, plan: facts.Planned, batch: Sequence[Scored]) -> None:
        is_wide = self._settings.method == "default" and "wide-briefs" not in self._settings.without
        arm = self._triage.arm(plan.parent, plan.arm) if is_wide else None
        scenarios, slots = [scored.item for scored in batch], [scored.slot for scored in batch]
        examples, index = Briefs(self._run).examples(batch, arm) if arm else (), len(self._state.briefs)
        self._run.add(facts.Briefed(index, plan.parent, plan.arm, scenarios, slots, plan.reason, examples))

    def go_without_patch(self, plan: facts.Planned, results: Sequence[Scored]) -> None:
        scenarios, scores = tuple(scored.item for scored in results), tuple(scored.score for scored in results)
        attempt = Attempt(self._state.step, scenarios, "all_pass", scores, reason="the parent passed the whole batch")
        if any(map(self._state.history.failed, results)):
            attempt = replace(attempt, outcome="not_shown", reason="some of the batch no longer failed in that way")
        if plan.action != "order":
            self._run.add(facts.Attempted(attempt, None, plan.arm, (), self._triage.still_shown(results)))
        if plan.arm:
            self._triage.book.record_pull(plan.arm, attempt.step, scenarios, None, attempt.outcome, attempt.reason)

    def _situation(self, parent: str, arms: Sequence[Arm]) -> Situation:
        state, left = self._state, self._allocation.budget.left
        line = set(state.lineage.line(parent))
        return Situation(
            step=state.step,
            arms=[self._triage.described(arm) for arm in arms] if self._policies.read_feedback else arms,
            unseen=state.to_draw,
            seen=len(state.history.by_scenario),
            executed=state.history.executed,
            epoch=state.epoch,
            rollouts_left=None if isinf(left) else int(left),
            lineage=[attempt for attempt in state.statistics.accepted if attempt.candidate in line],
            history=state.statistics.attempts,
            harm_rate=state.statistics.harm_rate,
        )

    def _decide(
        self, situation: Situation, manual: ManualDecision | None, offline: Callable[[Situation], Decision]
    ) -> Decision:
        if manual:
            return Decision(manual.action, manual.reason or "decided by hand", "manual")
        return self._policies.decide(situation, offline)

    def _choose(
        self, situation: Situation, manual: ManualDecision | None, most: int
    ) -> tuple[list[Arm], dict[str, Odds]]:
        """Sample up to `most` different arms."""
        book, arms = self._triage.book, situation.arms
        if manual and manual.pattern and (named := [arm for arm in arms if arm.id == book.resolve(manual.pattern)]):
            odds = {named[0].id: Odds(1.0, "chosen by hand", judge="manual")}
        else:
            odds = self._policies.odds(situation)
        for name, one in odds.items():
            book.rate(name, situation.step, one.rating, one.judge, one.probability)
        if judged := {name: astuple(one.rating) for name, one in odds.items() if one.rating and one.judge == "model"}:
            self._run.add(facts.Rated(judged))
        left, chosen = [arm for arm in arms if arm.id in odds and odds[arm.id].probability > 0], list[Arm]()
        random = self._run.random("arm")
        while left and len(chosen) < most:
            chosen += random.choices(left, [odds[arm.id].probability for arm in left])
            left = [arm for arm in left if arm is not chosen[-1]]
        return chosen, odds

    def _announce(
        self,
        parent: str,
        decision: Decision,
        arms: Sequence[Arm],
        scenarios: Sequence[str],
        *,
        to_run: Sequence[str] | None = None,
        arm: Arm | None = None,
        odds: Mapping[str, Odds] = {},
    ) -> None:
        reason, name = decision.reason, arm.id if arm else None
        if arm is not None:
            reason += f"; {arm.label!r} had probability {odds[arm.id].probability:.2f}: {odds[arm.id].reason}"
        likeliest = sorted(odds.items(), key=lambda pair: -pair[1].probability)[:_ARMS_ON_RECORD]
        to_run = scenarios if to_run is None else to_run
        self._run.add(facts.Planned(parent, decision.action, name, scenarios, to_run, reason))
        self._run.tell(
            "step",
            action=decision.action,
            reason=reason,
            judge=decision.judge,
            parent=parent,
            arm=name,
            scenarios=list(scenarios),
            arms=[
                {"id": name, "probability": round(one.probability, 6), "judge": one.judge, **_axes(one)}
                for name, one in likeliest
            ],
            unresolved=sum(arm.status != "resolved" for arm in arms),
            unseen=self._state.to_draw,
        )

    def _pool(self, size: int) -> list[str]:
        """The next scenarios to draw: those never seen, then those put back."""
        state = self._state
        waiting = chain(state.unseen, (name for name in state.queue if name not in state.unseen))
        return list(islice((name for name in waiting if state.is_usable(("train", name))), max(size, 0)))


def _axes(odds: Odds) -> dict[str, float]:
    axes = asdict(odds.rating) if odds.rating else {}
    return {axis: round(value, 4) for axis, value in axes.items() if axis != "reason"}
