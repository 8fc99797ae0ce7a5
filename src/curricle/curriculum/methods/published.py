"""Batches as ActiveSaddler builds them, and the fixed orders that it is compared with."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse, islice

from curricle.bandit.arms import Arm, Decision, Situation
from curricle.bandit.published import ORDERS
from curricle.core.errors import InputError, OverBudget
from curricle.core.records import SEED
from curricle.curriculum import facts
from curricle.curriculum.planner import NothingLeft, Planner
from curricle.patterns.edits import ManualDecision

_ALL_PASS = "Nothing is left to fix: every training scenario passes."


class _PatchesAnyFailure(Planner):
    def _batches_that_fit(self) -> int:
        if not (most := self._allocation.patches_that_fit(self._allocation.patch_rollouts + self._settings.batch_size)):
            raise OverBudget
        return most

    def _draw(self, parent: str, decision: Decision, arms: Sequence[Arm], pool: Sequence[str]) -> None:
        size = self._settings.batch_size
        for start in range(0, len(pool), size):
            self._announce(parent, decision, arms, pool[start : start + size])


class PublishedPlanner(_PatchesAnyFailure):
    """Arms are never retired, a pull is not padded, and a draw that finds a failure is patched too."""

    def plan(self, parent: str, arms: Sequence[Arm], manual: ManualDecision | None) -> None:
        size, most = self._settings.batch_size, self._batches_that_fit()
        if not self._pool(1):
            self._start_epoch(arms)
        situation, pool = self._situation(parent, arms), self._pool(most * size)
        decision = Decision("draw", "there are no arms yet")
        if arms:
            decision = self._decide(situation, manual, self._weigh_offline)
        if decision.action == "draw" and pool:
            self._draw(parent, decision, arms, pool)
            return
        if decision.action == "draw":
            decision = Decision("pull", f"no scenario is left to draw, although {decision.reason}", decision.judge)
        chosen, odds = self._choose(situation, manual, most)
        for arm in chosen:
            scenarios = self._run.random(arm.id).sample(arm.scenarios, min(size, len(arm.scenarios)))
            self._announce(parent, decision, arms, scenarios, arm=arm, odds=odds)

    def _weigh_offline(self, situation: Situation) -> Decision:
        """Survey first. After that, a failure that no patch has been shown is the better one to learn from."""
        survey, shown = self._allocation.survey, self._state.statistics.times_shown
        waiting, size = set[str](), self._settings.batch_size
        for arm in situation.arms:
            waiting.update(islice(filterfalse(shown.__contains__, arm.failing), size))
        if situation.unseen and situation.seen < survey:
            return Decision("draw", f"the budget can afford to see {survey} scenarios before patching")
        if situation.unseen and len(waiting) < size and "thin-evidence" not in self._settings.without:
            return Decision("draw", "too few failures are waiting for a patch")
        return Decision(
            "pull", "enough failures are waiting for a patch" if waiting else "every scenario has been drawn"
        )

    def _start_epoch(self, arms: Sequence[Arm]) -> None:
        if not arms:
            raise NothingLeft(_ALL_PASS)
        state = self._state
        if {arm.id for arm in arms} <= set(map(self._triage.book.resolve, state.pulled_since_empty)):
            taken = {scenario for arm in arms for scenario in arm.scenarios}
            free = state.usable("train", (name for name in state.items["train"] if name not in taken))
            self._run.add(facts.Refilled(self._run.random("pool").sample(free, len(free))))


class OrderedPlanner(_PatchesAnyFailure):
    """Passes over the scenarios, with no arms. An order that sorts by accuracy first pays for the seed's scores."""

    def plan(self, parent: str, arms: Sequence[Arm], manual: ManualDecision | None) -> None:
        state, order, most = self._state, self._settings.order, self._batches_that_fit()
        usable = state.usable("train", state.items["train"])
        if order != "shuffled" and not state.epoch and (unseen := state.usable("train", state.unseen)):
            self._run.add(facts.Planned(SEED, "order", None, unseen, unseen, "to sort the scenarios"))
            return
        if not state.usable("train", state.queue):
            self._start_pass(self._run.random("order").sample(usable, len(usable)))
        decision = Decision("draw", f"these come next in pass {state.epoch} of the fixed order")
        self._draw(parent, decision, arms, state.usable("train", state.queue)[: most * self._settings.batch_size])

    def _start_pass(self, usable: Sequence[str]) -> None:
        state, order = self._state, self._settings.order
        if not usable or (state.epoch and state.patches == state.patches_at_refill):
            raise NothingLeft(_ALL_PASS)
        first = {name: results[0] for name, results in state.history.by_scenario.items() if order != "shuffled"}
        scores = {name: scored.score for name, scored in first.items() if scored.candidate == SEED}
        categories = {name: item.category for name, item in self._run.items["train"].items()}
        queue = list((order if callable(order) else ORDERS[str(order)])(usable, categories, scores))
        if not queue or not set(queue) <= set(usable) or len(set(queue)) < len(queue):
            raise InputError(f"The order gave {queue!r:.80}. Return some of the scenarios given, each once.")
        self._run.add(facts.Refilled(queue))
