"""What a person can do to a search besides answering its briefs: overrule it, add to it, and see more of it."""

from __future__ import annotations

import math

from curricle.core.errors import InputError, OverBudget
from curricle.core.items import some
from curricle.core.records import SEED, Harness
from curricle.core.secrets import redact
from curricle.curriculum import facts
from curricle.curriculum.acceptance import Acceptance
from curricle.curriculum.briefs import Briefs
from curricle.curriculum.candidates import find_candidate
from curricle.curriculum.interface import Brief, Failure, Patch
from curricle.curriculum.patches import candidate_id
from curricle.curriculum.run import Part, Run
from curricle.curriculum.selection import Selection

FINISHED_BY_HAND = "The search was finished by hand."
_GUESSED_BRIEFS = 2  # The price of a brief is guessed at first. The guess counts as this many real ones.


class Steering(Part):
    """Each action checks its arguments before it records anything."""

    def __init__(self, run: Run, selection: Selection, acceptance: Acceptance) -> None:
        super().__init__(run)
        self._selection, self._acceptance = selection, acceptance

    def is_new(self, harness: Harness) -> bool:
        """Whether the run has yet to judge it. Raises if it has, and cannot afford to."""
        was_entered = (one.candidate for one in self._state.statistics.attempts if not one.scenarios)
        if harness == self._run.setup.seed or candidate_id(harness) in {*self._state.kept, *was_entered}:
            return False
        self._require_room()
        return True

    def enter(self, harness: Harness) -> None:
        """Judge a hand edit, as a child of the winner so far."""
        state, name = self._state, candidate_id(harness)
        self._run.add(facts.Reopened())
        parent = state.lineage.parent(name) if name in state.lineage else None
        if parent and parent not in state.kept:
            raise InputError(f"That harness is {name}, which was built on the dropped {parent}. Keep that one first.")
        patch = Patch(harness, note="It was edited by hand.")
        self._acceptance.judge_without_batch(patch, parent or state.settled_winner or self._selection.winner())

    def keep(self, given: str, reason: str) -> None:
        """A rejected patch is checked first, since it could otherwise win without having run on an earlier pass."""
        state, name, check = self._state, self._find(given), ""
        if (parent := state.lineage.parent(name)) and parent not in state.kept:
            raise InputError(f"{name} was built on {parent}, which was dropped. Keep that one first.")
        if parent and name not in state.kept and name not in state.left_behind:
            self._require_room()
            try:
                _, check = self._selection.admit(name, parent)
            except OverBudget:
                raise InputError(f"The budget ran out while {name} was being checked. Raise it.") from None
        said = _with_reason("it was kept by hand", reason)
        self._run.add(facts.KeptByHand(name, said, self._ledger.budget.spent))
        self._tell_overruled(name, [name], f"{said}; when checked, {check}" if check else said, accepted=True)

    def drop(self, given: str, reason: str) -> None:
        state, name = self._state, self._find(given)
        if name == SEED:
            raise InputError("The seed cannot be dropped. To start from another harness, use a new run folder.")
        if name not in state.kept:
            raise InputError(f"{name} is not kept, so there is nothing to drop.")
        heirs, said = state.heirs(name), _with_reason(f"{name} was dropped by hand", reason)
        self._run.add(facts.DroppedByHand(name, said))
        self._tell_overruled(name, heirs, said, accepted=False)

    def pin(self, scenario: str, *, undo: bool) -> None:
        state = self._state
        if undo and scenario not in state.pinned:
            raise InputError(f"{scenario!r} is not pinned.")
        if not undo and scenario not in state.items["train"]:
            raise InputError(f"The search has no training scenario {scenario!r}. Give an id that a brief shows.")
        self._run.add(facts.Pinned(scenario, not undo))
        reason = f"{'any' if undo else 'no'} later patch may break {scenario!r}"
        self._run.tell("pinned", scenario=scenario, pinned=not undo, reason=reason, judge="manual")

    def show_failures(self, brief: Brief | None, pattern: str | None) -> list[Failure]:
        """One for each scenario, with those that the brief's parent still fails first."""
        if brief is None:
            raise InputError("No brief is open. Ask for one first.")
        history, arms = self._state.history, self._triage.arms(brief.parent_id)
        wanted = pattern or brief.pattern_id
        if len(found := [arm for arm in arms if wanted and arm.id.startswith(wanted)]) != 1:
            found = [arm for arm in arms if arm.id == wanted]
        if not found:
            problem = f"{wanted!r} names no single pattern" if wanted else "This brief is aimed at no pattern"
            raise InputError(f"{problem}. Give one of {some([arm.id for arm in arms])}.")
        arm, briefs = found[0], Briefs(self._run)
        failing = history.standing(brief.parent_id).failing[arm.id]
        latest = {one.item: one for one in history.by_pattern[arm.id].values() if history.failed(one)} | failing
        self._run.add(facts.Shown(list(latest)))
        self._run.tell("shown", arm=arm.id, scenarios=list(latest), judge="manual")
        return [
            Failure(**vars(briefs.example(latest[name])), still_failing=name in failing)
            for name in sorted(latest, key=lambda name: name not in failing)
        ]

    def briefs_left(self) -> int | None:
        state, allocation = self._state, self._allocation
        if math.isinf(allocation.budget.left):
            return None
        guess = allocation.patch_rollouts + allocation.check_size
        since_survey = max(allocation.budget.spent - allocation.survey - allocation.check_size, 0)
        price = (_GUESSED_BRIEFS * guess + since_survey) / (_GUESSED_BRIEFS + state.patches)
        return max(round(min(allocation.spare / price, allocation.patches_left)) - len(state.briefs), 0)

    def _find(self, given: str) -> str:
        if (name := find_candidate(self._ledger.database, given)) not in self._state.lineage:
            raise InputError(f"{name} has not been judged yet.")
        return name

    def _require_room(self) -> None:
        budget, least = self._ledger.budget, self._allocation.patch_rollouts + self._allocation.check_size
        if budget.left < least:
            raise InputError(
                f"Too few rollouts are left to judge that harness. Raise the budget to at least "
                f"{budget.spent + least}, or better {budget.spent + least + 2 * len(self._run.setup.validation)}."
            )

    def _tell_overruled(self, name: str, affected: list[str], reason: str, *, accepted: bool) -> None:
        self._triage.note_statuses(self._state.parent)
        decision = {"candidate": name, "accepted": accepted, "affected": affected, "reason": reason}
        self._run.tell("overruled", **decision, builds_on=self._state.parent, judge="manual")


def _with_reason(action: str, reason: str) -> str:
    return f"{action} ({redact(reason)})" if reason else action
