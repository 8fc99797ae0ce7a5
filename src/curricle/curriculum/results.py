"""What a search has come to, in the records that its callers are given."""

from __future__ import annotations

from dataclasses import asdict

from curricle.core.records import SEED, Rollout
from curricle.curriculum.interface import Kept, Result
from curricle.curriculum.run import Part, Run
from curricle.curriculum.selection import Selection


class Results(Part):
    def __init__(self, run: Run, selection: Selection) -> None:
        super().__init__(run)
        self._selection = selection
        self._validation_rollouts: dict[str, Rollout] = {}

    def kept(self) -> list[Kept]:
        state, ledger, whole = self._state, self._ledger, self._validation_rollouts
        kept = []
        for name, spent in state.kept.items():
            tasks = {task: state.validation[name][task] for task in self._selection.validated_tasks(name)}
            whole |= {
                scored.slot: ledger.read(scored.slot)
                for results in tasks.values()
                for scored in results
                if scored.slot not in whole
            }
            rollouts = {task: [whole[scored.slot] for scored in results] for task, results in tasks.items()}
            parent, estimate = state.lineage.parent(name), self._selection.estimate(name)
            kept.append(Kept(name, parent, ledger.harnesses[name], spent, rollouts, estimate))
        return kept

    def standing(self, best: str) -> dict[str, object]:
        """For an event. `validation` was measured, on the same tasks, and may lack either. The rest is estimated."""
        selection, pairs = self._selection, ((SEED, best), (best, SEED))
        estimates = {name: asdict(selection.estimate(name)) for name in (SEED, best)}
        measured = {name: asdict(score) for name, beside in pairs if (score := selection.validation(name, beside))}
        gain = asdict(selection.gain(best))
        return {"best": best, **estimates[best], "gain": gain, "estimates": estimates, "validation": measured}

    def result(self, best: str) -> Result:
        state, budget = self._state, self._ledger.budget
        return Result(
            best_id=best,
            best=dict(self._ledger.harnesses[best]),
            validation=self._selection.validation(best, beside=SEED),
            seed_validation=self._selection.validation(SEED, beside=best),
            stopped=state.ending.reason if state.ending else "The search has not ended.",
            rollouts=budget.recorded,
            usd=budget.usd,
            patches=state.outcomes["accepted"] + state.outcomes["rejected"],
            accepted=len(state.kept) - 1,
            patterns=[
                {"id": arm.id, "label": arm.label, "status": arm.status}
                | {name: len(getattr(arm, name)) for name in ("scenarios", "failing", "attempts")}
                for arm in sorted(self._triage.arms(best), key=lambda arm: -len(arm.scenarios))
            ],
            gain=self._selection.gain(best),
            declined=state.outcomes["no_patch"],
        )
