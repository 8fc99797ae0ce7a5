"""Which patches are kept, which candidate is built on, and which is handed back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import combinations, takewhile
from statistics import fmean

from curricle.core.errors import OverBudget
from curricle.core.records import SEED
from curricle.curriculum import facts
from curricle.curriculum.checks import Checks
from curricle.curriculum.evidence import SAME
from curricle.curriculum.methods.published_selection import ByPreset
from curricle.curriculum.run import Part
from curricle.evaluation.gate.intervals import mean_interval
from curricle.evaluation.model import Normal
from curricle.evaluation.score import UNKNOWN, Score
from curricle.evaluation.validation.estimators import Z95, normal_interval

_CAUTION = 0.5  # Standard deviations by which a candidate must lead, to replace the seed as winner or the parent.
_PATIENCE = 5  # Patches in a row that fail, before the search goes back to the winner so far.
_RUN_OFF_ROUNDS = 3


class ByEvidence(Part):
    """The default. Every rollout on an item that the writer was not shown counts, through the score model."""

    def score_seed(self) -> None:
        pinned = self._settings.pinned_tasks
        tasks = list(dict.fromkeys([*pinned, *self._state.task_order]))
        self._run.score(SEED, "validation", tasks[: max(self._allocation.check_size, len(pinned))], "validation")

    def admit(self, candidate: str, parent: str) -> tuple[bool, str]:
        """Run a candidate that has passed its batch. Says whether to keep it, and gives the rest of the reason."""
        check = Checks(self._run).check(candidate, parent, needs_support=self.winner() == SEED)
        if check.is_lost:
            return False, str(check)
        self._validate([candidate], self._settings.pinned_tasks, "validation")
        gain = self._state.estimates(candidate).gain(candidate, parent)
        said = f"{check}; its gain over its parent is put at {_in_points(gain)}".removeprefix("; ")
        return gain.mean > 0 or not check.has_fallen, said

    def parent(self) -> str:
        """The patch last accepted, unless another leads it, or it is unproven and nothing can be built on it."""
        estimates, parent = self._state.estimates(), self._state.parent
        latest = self._state.statistics.attempts[-_PATIENCE:]
        is_dead_end = sum(one.was_asked and one.outcome != "accepted" for one in latest) == _PATIENCE
        leader = self.winner() if is_dead_end else self._leader(parent)
        if "going-back" not in self._settings.without and leader != parent:
            reason = f"candidate {leader} leads {parent} by {_in_points(estimates.gain(leader, parent))}"
            if is_dead_end:
                reason = f"{_PATIENCE} patches in a row failed, and {parent} is not shown to beat candidate {leader}"
            self._run.add(facts.WentBack(leader, reason))
            self._run.tell("went_back", candidate=leader, left=parent, reason=reason)
        return self._state.parent

    def winner(self) -> str:
        """The leader, or its heirs for as long as they have scored no lower on anything."""
        state, changes = self._state, self._state.evidence.changes
        best = leader = self._leader(SEED)
        for name in state.contenders():
            paired = changes(name, best) if state.lineage.parent(name) == best else []
            if paired and min([*paired, *changes(name, leader)]) > -SAME:
                best = name
        gain = state.estimates().gain(leader)
        # Short of a clear lead, it must have mended a failure that it had not seen, if it was tried on any.
        return best if gain.mean > Z95 * gain.sd or self._has_mended(best, untried=leader != SEED) else SEED

    def run_off(self, *, spend_rest: bool) -> None:
        """Run the winner beside its closest rival while the choice is in doubt, and then beside the seed.

        `spend_rest` is for a search that has no other use for its budget, and was not stopped by its caller.
        """
        allocation, budget = self._allocation, self._allocation.budget
        if "validation" in self._settings.without:
            return
        allowed = allocation.left if spend_rest else min(allocation.left, allocation.run_off)
        end, size = budget.spent + allowed, max(int(allowed / _RUN_OFF_ROUNDS), 2 * allocation.round_size)
        with suppress(OverBudget):
            while (room := int(min(size, end - budget.spent - self._lacking_for_a_score()))) > 0:
                winner, estimates = self.winner(), self._state.estimates()
                others = (name for name in self._state.contenders() if name != winner)
                regrets = {name: estimates.gain(name, winner).regret for name in others}
                least = estimates.spread / allocation.total
                rivals = sorted((name for name in regrets if regrets[name] > least), key=lambda name: -regrets[name])
                if not any(self._run_next([winner, one], room) for one in [*rivals, *[SEED] * spend_rest]):
                    break
        self.validate_winner()

    def validate_winner(self) -> None:
        """Give it a validation score, for a search that may end with no run-off."""
        tasks = [] if "validation" in self._settings.without else self._first_tasks()
        with suppress(OverBudget):
            while self._validate([self.winner()], tasks, "run-off"):
                pass

    def score_fully(self, candidate: str) -> None:
        self._validate([candidate], self._state.task_order, "confirmation")

    def validated_tasks(self, candidate: str) -> list[str]:
        """A check picks tasks by their earlier scores, so only an unbroken stretch of the fixed order is fair."""
        state, done = self._state, self._state.validation[candidate]
        stretch = list(takewhile(lambda task: task in done or ("validation", task) in state.outages, state.task_order))
        tasks = [task for task in stretch if task in done]
        return tasks if set(self._first_tasks()) <= {*stretch} else []

    def validation(self, candidate: str, beside: str | None = None) -> Score | None:
        """Measured, on tasks that `beside` has run too. None if it has run too few."""
        tasks, theirs = self.validated_tasks(candidate), set(self.validated_tasks(beside or candidate))
        tasks = [task for task in tasks if task in theirs] or tasks
        results = self._state.validation[candidate]
        return _measured(tuple(fmean(scored.score for scored in results[task]) for task in tasks)) if tasks else None

    def estimate(self, candidate: str) -> Score:
        """Of its mean score, from all the evidence."""
        estimates = self._state.estimates()
        return _score(estimates.level(candidate), 0) if candidate in estimates.names else UNKNOWN

    def gain(self, candidate: str) -> Score:
        """An estimate too, over the seed."""
        return _score(self._state.estimates(candidate).gain(candidate), -1)

    def _leader(self, incumbent: str) -> str:
        estimates = self._state.estimates()
        gains = {name: estimates.gain(name, incumbent) for name in self._state.contenders()}
        leads = {name: round(gain.mean - _CAUTION * gain.sd, 9) for name, gain in gains.items()}
        return max([incumbent, *leads], key=leads.__getitem__)

    def _has_mended(self, candidate: str, *, untried: bool) -> bool:
        """Whether a score rose in its line on a failure that was not shown. With no such failure, it is `untried`."""
        state, mark = self._state, self._state.history.pass_mark
        line = [name for name in state.contenders() if state.lineage.descends(candidate, name)]
        rises = (one > SAME for old, new in combinations(line, 2) for one in state.evidence.changes(new, old, mark))
        return next(rises, untried) or any(rises)

    def _first_tasks(self) -> list[str]:
        """Those that the seed was first scored on. No validation score is given on fewer."""
        state = self._state
        first = next((one.items for one in state.validation_rounds if one.candidate == SEED), ())
        return [task for task in first if task in state.validation[SEED]]

    def _lacking_for_a_score(self) -> int:
        done = self._state.validation[self.winner()]
        return sum(task not in done for task in self._first_tasks())

    def _run_next(self, candidates: Sequence[str], count: int) -> bool:
        """Run both on the earliest tasks that either lacks, in about `count` rollouts. False if there were none."""
        state, names = self._state, list(dict.fromkeys(candidates))
        tasks = state.usable("validation", state.task_order)
        lacking = [task for task in tasks for name in names if task not in state.validation[name]]
        return self._validate(names, list(dict.fromkeys(lacking[:count])), "run-off")

    def _validate(self, candidates: Sequence[str], tasks: Sequence[str], purpose: str) -> bool:
        """On as many of those that each lacks as the budget allows. False if there were none."""
        state, has_run = self._state, False
        for name in candidates:
            lacking = state.usable("validation", (task for task in tasks if task not in state.validation[name]))
            has_run |= bool(self._run.score(name, "validation", lacking[: self._allocation.budget.room(0)], purpose))
        return has_run


Selection = ByEvidence | ByPreset


@lru_cache(16)
def _measured(scores: tuple[float, ...]) -> Score:
    return Score(*mean_interval(scores))


def _in_points(gain: Normal) -> str:
    return f"{100 * gain.mean:+.1f} ± {100 * Z95 * gain.sd:.1f} points"


def _score(normal: Normal, floor: float) -> Score:
    interval = normal_interval(normal.mean, normal.sd, floor)
    return Score(interval.mean, interval.low, interval.high)
