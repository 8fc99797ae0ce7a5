"""The default batches: failures that the parent still shows, of one pattern as far as it has them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

from curricle._errors import OverBudget
from curricle.bandit.arms import Arm, Decision
from curricle.bandit.history import Run
from curricle.curriculum import facts
from curricle.curriculum.planner import NothingLeft, Planner
from curricle.patterns.edits import ManualDecision

_SURVEY_ROUND = 16  # Scenarios drawn at once while no patch is in sight.
_FIRST_REPEATS = 6
_FILLING_ARMS = 5  # The next best arms, whose failures fill a batch that its own arm cannot.


class DefaultPlanner(Planner):
    def plan(self, parent: str, arms: Sequence[Arm], manual: ManualDecision | None) -> None:
        allocation, size = self._allocation, self._settings.batch_size
        if allocation.patches_left < 1:
            raise NothingLeft(f"The {self._state.patches} patches that this budget pays for have been tried.")
        if not (most := allocation.patches_that_fit(allocation.patch_rollouts + 1)):
            raise OverBudget
        asked_for = self._asked_for(arms, manual)
        live = [arm for arm in arms if arm.id in asked_for or self._is_live(parent, arm)]
        situation, drawable = self._situation(parent, live), self._drawable(parent, live)
        if not live and not drawable:
            raise NothingLeft(_why_done(arms))
        if manual or asked_for:
            decision = self._decide(situation, manual or ManualDecision("pull", reason="it was just rated by hand"))
        elif not live:
            decision = Decision("draw", "no known pattern is waiting for a patch")
        elif drawable and not situation.unseen:
            decision = Decision("draw", "the known failures have all been shown to the parent's patches")
        else:
            decision = self._decide(situation, None)
        if drawable and (decision.action == "draw" or not live):
            self._announce(parent, replace(decision, action="draw"), arms, drawable)
            return
        if decision.action == "draw":
            decision = replace(decision, action="pull", reason="nothing is left to draw, or no rollouts to draw with")
        chosen, odds = self._choose(situation, manual, int(min(most, allocation.patches_left)))
        ranked = sorted(live, key=lambda arm: -odds[arm.id].probability if arm.id in odds else 0)
        taken: set[str] = set()
        is_unsure = self._luck_is_unknown(arms)
        for arm in chosen:
            own = [name for name in self._members(parent, arm) if name not in taken][:size]
            scenarios = own + self._filling(parent, ranked, taken | {*arm.scenarios}, size - len(own)) * bool(own)
            room = allocation.spare - (len(self._state.plans) + 1) * allocation.patch_rollouts
            stale = [name for name in scenarios if is_unsure or not self._has_failed(parent, name)]
            scenarios = [name for name in scenarios if name not in stale[max(room, 1) :]]
            if scenarios:
                self._announce(parent, decision, arms, scenarios, to_run=stale[: max(room, 1)], arm=arm, odds=odds)
                taken.update(scenarios)

    def batch(self, plan: facts.Planned, runs: Sequence[Run]) -> Sequence[Run]:
        """A scenario that no longer fails as expected ends the step, and the next makes up a better batch."""
        history, arm = self._state.history, plan.arm and self._triage.book.resolve(plan.arm)
        if not arm or len(runs) < len(plan.scenarios) or not all(map(history.failed, runs)):
            return ()
        members = [run for run in runs if arm in self._triage.ever_shown(run.scenario)]
        return runs if all(arm in history.patterns(run) for run in members if run.scenario in plan.to_run) else ()

    def _asked_for(self, arms: Sequence[Arm], manual: ManualDecision | None) -> set[str]:
        """Arms that a person has just chosen or rated highly. They are pulled on any evidence, even if stuck."""
        last = self._state.statistics.ratings
        rated = {arm.id: arm.manual_rating for arm in arms if arm.manual_rating not in (None, last.get(arm.id))}
        asked = {name for name, rating in rated.items() if rating and rating.priority >= 0.5}
        if manual and manual.action == "pull":
            named = manual.pattern and self._triage.book.resolve(manual.pattern)
            asked |= {arm.id for arm in arms if (arm.id == named if named else arm.failing)}
        if rated:
            self._record.add(facts.Rated({name: [*vars(rating).values()] for name, rating in rated.items()}))
        if asked:
            self._record.add(facts.Pardoned(sorted(asked)))
        return asked

    def _luck_is_unknown(self, arms: Sequence[Arm]) -> bool:
        """Until a few failures have been run again, a cure cannot be told from luck."""
        is_worth_it = "thin-evidence" not in self._settings.without and self._allocation.slack > 1
        return is_worth_it and self._settings.noisy is not False and sum(arm.repeats for arm in arms) < _FIRST_REPEATS

    def _is_live(self, parent: str, arm: Arm) -> bool:
        retired = (arm.status == "stuck" and "retirement" not in self._settings.without) or arm.is_declined
        return not retired and next(self._may_show(parent, arm), None) is not None

    def _may_show(self, parent: str, arm: Arm) -> Iterator[str]:
        is_exhausted = self._state.statistics.exhausted[parent].__contains__
        return filterfalse(is_exhausted, self._state.history.may_show(parent, arm.id, arm.failing))

    def _has_failed(self, parent: str, scenario: str) -> bool:
        run = self._state.history.by_candidate[parent].get(scenario)
        return run is not None and self._state.history.failed(run)

    def _drawable(self, parent: str, live: Sequence[Arm]) -> list[str]:
        """Unseen scenarios. Once those and the fresh failures run out, ones that the parent may no longer pass."""
        state, allocation, size = self._state, self._allocation, self._settings.batch_size
        wide = min(self._settings.round_size or 1, int(allocation.total / 10))
        wanted = max(size, wide, min(allocation.survey - len(state.history.by_scenario), _SURVEY_ROUND))
        room = allocation.spare - allocation.patch_rollouts - size * bool(live)
        count = min(wanted if live else max(wanted, 2 * size * (not state.unseen)), room if live else max(room, 1))
        if count < 1 or (pool := self._pool(count)):
            return pool if count > 0 else []
        fresh = {name for arm in live for name in arm.failing if not state.lineage.has_seen(parent, name)}
        if len(fresh) >= size:
            return []
        unrun = (name for name in state.history.by_scenario if name not in state.history.by_candidate[parent])
        stale = [name for name in state.usable("train", unrun) if not (live and state.lineage.has_seen(parent, name))]
        return sorted(stale, key=lambda name: state.history.by_scenario[name][-1].step)[:count]

    def _members(self, parent: str, arm: Arm) -> list[str]:
        """The least shown first, and among those the ones that need no new rollout."""
        state, shown = self._state, self._state.statistics.times_shown
        members = list(self._may_show(parent, arm)) or list(arm.scenarios)
        self._record.random(arm.id).shuffle(members)
        ran, seen = state.history.by_candidate[parent], set(state.lineage.seen_by(parent))
        return sorted(members, key=lambda name: (name in seen, shown.get(name, 0), name not in ran))

    def _filling(self, parent: str, ranked: Sequence[Arm], taken: Collection[str], count: int) -> list[str]:
        if not count:
            return []
        shown = self._state.statistics.times_shown
        others = (name for arm in ranked[: _FILLING_ARMS + 1] for name in self._members(parent, arm))
        unused = dict.fromkeys(name for name in others if name not in taken)
        return sorted(unused, key=lambda name: (self._state.lineage.has_seen(parent, name), shown[name]))[:count]


def _why_done(arms: Sequence[Arm]) -> str:
    if left := sum(bool(arm.failing) for arm in arms):
        return f"Nothing is left to fix: no patch has cured {left} of {len(arms)} patterns, and the rest are resolved."
    return "Nothing is left to fix: no pattern still fails on the training scenarios."
