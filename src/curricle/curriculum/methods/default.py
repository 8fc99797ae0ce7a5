"""The default plans: a draw after every patch, and then a pull of the most promising pattern."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from curricle.bandit.arms import Arm, Decision, Situation
from curricle.core.errors import OverBudget
from curricle.core.records import Scored
from curricle.curriculum import facts
from curricle.curriculum.briefs import least_shown
from curricle.curriculum.planner import NothingLeft, Planner
from curricle.patterns.edits import ManualDecision

_WAITING = 3  # Batches of failures to have for a brief, if the writer mends most of what it is shown.
_LEAST_NEW = 2  # Unseen scenarios in every draw, however many failures are waiting.
_DRAW_SHARE = 0.08  # Of the budget, the most that one draw takes.


class DefaultPlanner(Planner):
    def plan(self, parent: str, arms: Sequence[Arm], manual: ManualDecision | None) -> None:
        allocation = self._allocation
        if allocation.patches_left < 1:
            raise NothingLeft(f"The {self._state.patches} briefs that this budget pays for have been answered.")
        if not (most := allocation.patches_that_fit(allocation.patch_rollouts)):
            raise OverBudget
        asked_for = self._asked_for(arms, manual)
        live = [arm for arm in arms if arm.id in asked_for or self._is_live(arm)]
        situation, drawable = self._situation(parent, live), self._drawable(parent, live)
        if not live and not drawable:
            raise NothingLeft(_why_done(arms))
        if asked_for and not manual:
            manual = ManualDecision("pull", reason="it was just rated by hand")
        decision = Decision("draw", "no known pattern needs a patch")
        if live or manual:
            decision = self._decide(situation, manual, self._weigh_offline)
        if drawable and (decision.action == "draw" or not live):
            self._announce(parent, replace(decision, action="draw"), arms, drawable)
            return
        if decision.action == "draw":
            decision = replace(decision, action="pull", reason="there is no need or no budget for a draw")
        chosen, odds = self._choose(situation, manual, int(min(most, allocation.patches_left)))
        history, taken = self._state.history, set[str]()
        own = history.by_candidate[parent]
        for arm in chosen:
            members = [
                name for name in least_shown(self._state, parent, arm.failing or arm.scenarios) if name not in taken
            ]
            # Failures that the parent has not shown itself have to be run again, and may not come back.
            known = [name for name in members if name in own and history.failed(own[name])]
            room = max(allocation.spare - (len(self._state.plans) + 1) * allocation.patch_rollouts, 1)
            if scenarios := (known or members[:room])[: self._settings.batch_size + 1]:
                self._announce(parent, decision, arms, scenarios, to_run=() if known else None, arm=arm, odds=odds)
                taken.update(scenarios)

    def batch(self, plan: facts.Planned, results: Sequence[Scored]) -> Sequence[Scored]:
        return list(filter(self._state.history.failed, results)) if plan.arm else ()

    def _weigh_offline(self, situation: Situation) -> Decision:
        if situation.unseen and situation.seen < (survey := self._allocation.survey):
            return Decision("draw", f"the budget can afford to see {survey} scenarios before patching")
        if self._state.patches_at_last_draw < self._state.patches:
            return Decision("draw", "the next brief needs fresh failures")
        return Decision("pull", "failures are waiting for a patch")

    def _asked_for(self, arms: Sequence[Arm], manual: ManualDecision | None) -> set[str]:
        """Arms that a person has just chosen or rated highly. They are pulled on any evidence, even if stuck."""
        last = self._state.statistics.ratings
        rated = {arm.id: arm.manual_rating for arm in arms if arm.manual_rating not in (None, last.get(arm.id))}
        asked = {name for name, rating in rated.items() if rating and rating.priority >= 0.5}
        if manual and manual.action == "pull":
            named = manual.pattern and self._triage.book.resolve(manual.pattern)
            asked |= {arm.id for arm in arms if (arm.id == named if named else arm.failing)}
        if rated:
            self._run.add(facts.Rated({name: [*vars(rating).values()] for name, rating in rated.items()}))
        if asked:
            self._run.add(facts.Pardoned(sorted(asked)))
        return asked

    def _is_live(self, arm: Arm) -> bool:
        return bool(arm.failing) and (arm.status != "stuck" or "retirement" in self._settings.without)

    def _drawable(self, parent: str, live: Sequence[Arm]) -> list[str]:
        """Enough scenarios to find the failures for a brief, or more if the patches to come leave rollouts over.

        A failure that an ancestor's writer was shown is doubtful until the parent has run it. Those come before
        unseen scenarios unless they have proved less likely to fail.
        """
        state, allocation, size = self._state, self._allocation, self._settings.batch_size
        latest, waiting, doubtful = state.history.standing(parent).latest, 0, []
        for name in chain.from_iterable(least_shown(state, parent, arm.failing) for arm in live):
            if name in latest and latest[name].candidate != parent and state.lineage.has_seen(parent, name):
                doubtful.append(name)
            else:
                waiting += 1
        doubtful.sort(key=state.statistics.times_shown.__getitem__)
        pays = state.doubtful_failing.rate > state.new_failing.rate or len(state.doubtful_failing.latest) < size
        prefers_doubtful = bool(doubtful) and (pays or not state.unseen)
        wanted, failing = (size, state.doubtful_failing) if prefers_doubtful else (_WAITING * size, state.new_failing)
        needed = (
            math.ceil((wanted - waiting) / failing.rate)
            if "thin-evidence" not in self._settings.without or not live
            else 0
        )
        count = max(needed, _LEAST_NEW * bool(state.unseen), allocation.surplus, 2 * size * (not live))
        count = max(count, allocation.round_size * bool(count), (allocation.survey - len(latest)) * bool(state.unseen))
        room = allocation.spare - allocation.patch_rollouts
        count = min(count, max(int(_DRAW_SHARE * allocation.total), size), room if live else max(room, 1))
        if allocation.may_end_early and not live:  # A stopper is asked only between draws.
            count = min(count, max(2 * size, allocation.round_size))
        new = self._pool(count)
        first = max(len(state.added.intersection(new)), _LEAST_NEW)
        order = [*new[:first], *doubtful[: max(needed, 0)] * prefers_doubtful, *new, *doubtful]
        stale = (
            name for name, scored in latest.items() if scored.candidate != parent and state.is_usable(("train", name))
        )
        return list(dict.fromkeys([*order, *islice(stale, max(count, 0) * (len(new) < count))]))[: max(count, 0)]


def _why_done(arms: Sequence[Arm]) -> str:
    if left := sum(bool(arm.failing) for arm in arms):
        return f"Nothing is left to fix: no patch has cured {left} of {len(arms)} patterns, and the rest are resolved."
    return "Nothing is left to fix: no pattern still fails on the training scenarios."
