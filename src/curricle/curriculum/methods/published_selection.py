"""Which patches the published methods keep, and how they choose among them."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from curricle.core.records import SEED, Scored
from curricle.curriculum.allocation import validation_share
from curricle.curriculum.run import Part, Run
from curricle.evaluation.score import UNKNOWN, Score
from curricle.evaluation.validation.validator import Validator


def improvement(before: Sequence[Scored], after: Sequence[Scored]) -> tuple[float, str]:
    """The published rule: the mean on the batch must rise. If it does, this gives the share of scores that rose."""
    scores = {scored.item: scored.score for scored in before}
    old, new = fmean(scores[scored.item] for scored in after), fmean(scored.score for scored in after)
    rose = fmean(scored.score > scores[scored.item] for scored in after)
    return rose * (new > old), f"its batch went from {old:.0%} to {new:.0%}"


class ByPreset(Part):
    """A published validation method: one round for each kept candidate, and the highest estimate leads."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._purpose = "validation"
        settings, tasks = run.settings, list(self._state.items["validation"])
        self._validator = Validator(
            tasks,
            self._evaluate,
            fraction=max(settings.validation_fraction, validation_share(settings, len(tasks)) / len(tasks)),
            noisy=settings.noisy,
            seed=settings.seed,
            method=str(settings.validation),
            pinned=settings.pinned_tasks,
        )
        for one in self._state.validation_rounds:
            scores, parent = dict(zip(one.items, one.scores, strict=True)), self._scored_parent(one.candidate)
            self._validator._restore(
                one.candidate, parent, scores, one.candidate == SEED or one.purpose != "validation"
            )

    def score_seed(self) -> None:
        self._validator.score(SEED, full=True)

    def admit(self, candidate: str, parent: str) -> tuple[bool, str]:
        self._validator.score(candidate, self._scored_parent(candidate))
        return True, ""

    def parent(self) -> str:
        scored = [name for name in self._state.kept if self._state.validation[name]] or [SEED]
        if self._settings.validation == "full":  # The latest wins a tie.
            return max(reversed(scored), key=lambda name: round(self.estimate(name).mean, 12))
        return self._validator.leader(scored)

    def winner(self) -> str:
        return self.parent()

    def run_off(self, *, spend_rest: bool) -> None:
        """The published methods have none."""

    def validate_winner(self) -> None:
        """Every kept candidate has had its round."""

    def score_fully(self, candidate: str) -> None:
        self._purpose = "confirmation"
        try:
            self._validator.score(candidate, full=True)
        finally:
            self._purpose = "validation"

    def estimate(self, candidate: str) -> Score:
        if not self._state.validation[candidate]:
            return UNKNOWN
        estimate = self._validator.estimate(candidate)
        return Score(estimate.mean, estimate.low, estimate.high)

    def gain(self, candidate: str) -> Score:
        difference = self._validator.difference(candidate, SEED)
        return Score(difference.mean, difference.low, difference.high)

    def validated_tasks(self, candidate: str) -> list[str]:
        return list(self._state.validation[candidate])

    def validation(self, candidate: str, beside: str | None = None) -> Score | None:
        return self.estimate(candidate) if self._state.validation[candidate] else None

    def _scored_parent(self, candidate: str) -> str | None:
        parent = self._state.lineage.parent(candidate)
        return parent if parent and self._state.validation[parent] else None

    def _evaluate(self, candidate: str, tasks: list[str]) -> list[float | None]:
        # Retries can eat into what was set aside. The Validator takes the tasks that no longer fit as outages.
        scores = self._run.score(candidate, "validation", tasks[: self._ledger.budget.room(0)], self._purpose)
        return [*scores, *[None] * (len(tasks) - len(scores))]
