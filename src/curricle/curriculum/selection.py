"""Which candidate to build on, which to hand back, and the validation and checks that tell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from curricle._errors import OverBudget
from curricle._records import SEED, Split
from curricle.bandit.history import Run
from curricle.curriculum.allocation import Allocation, validation_share
from curricle.curriculum.record import Record
from curricle.curriculum.rollouts import Rollouts
from curricle.curriculum.settings import Settings
from curricle.evaluation.gains.checks import Checks
from curricle.evaluation.gains.model import Key, Normal
from curricle.evaluation.score import Score
from curricle.evaluation.validation.estimators import normal_interval
from curricle.evaluation.validation.validator import Validator

# In standard deviations of a candidate's gain over the seed.
_OPTIMISM = 0.5  # Added when choosing a parent, since a line that may be good is worth finding out about.
_CAUTION = 0.8  # Taken off when choosing the winner, so that the seed wins unless the evidence says otherwise.
_VETO = 1.9  # A loss to the seed on the validation tasks alone that overrules the training scenarios.

_OVERCONFIDENCE = 1.3  # Scores are not Gaussian, and the model's errors are about this much wider than it says.

_USUAL_WINS = 0.5  # The share of patches that win their batch, if the writer can do something with their parent.
_PRIOR_PATCHES = 4  # That belief weighs as much as this many patches of a parent.
_HEIRS_WORTH = 0.4  # In standard deviations of a score: what a whole budget loses as that share falls by a factor e.

_ROUND = 4  # Rollouts between two looks at the posterior, unless more can run at once.
_ROUND_SHARE = 0.03  # Of the budget, the largest round.
_REPEATS = 4  # The most runs of one candidate on one item, if scores are noisy.
_RUN_OFF_WORTH = 1e-5  # With nothing else to buy, a check needs to gain only this many standard deviations a rollout.
_RUN_OFF_PASSES = 2  # Over all items.
_KEPT_FOR_THE_VETO = 40  # Rollouts that the run-off's checks leave. Fewer pairs would not show even a large loss.


class Selection(Protocol):
    def score_seed(self) -> None: ...

    def validate(self, candidate: str, *, by_hand: bool = False) -> None:
        """Spend on a candidate that has just entered."""

    def parent(self) -> str: ...

    def winner(self) -> str: ...

    def run_off(self, *, spend_rest: bool) -> None:
        """`spend_rest` is for a search that has no other use for its budget, and was not stopped by its caller."""

    def prepare_to_stop(self) -> None:
        """See that the winner is up to date, for a search that may end with no run-off."""

    def score_fully(self, candidate: str) -> None: ...

    def estimate(self, candidate: str) -> Score:
        """Of its mean on the validation tasks."""

    def gain(self, candidate: str) -> Score:
        """Over the seed."""

    def horvitz_thompson(self, candidate: str) -> float | None: ...


class ByPosterior:
    """The default: every rollout is evidence, and a check is bought while it is worth more than another patch."""

    def __init__(self, record: Record, rollouts: Rollouts, allocation: Allocation, settings: Settings) -> None:
        self._record, self._state, self._model = record, record.state, record.state.gains
        self._rollouts, self._allocation, self._settings = rollouts, allocation, settings
        parts: dict[Split, str] = {"train": "regression", "validation": "validation"}
        items = {split: list(self._state.items[split]) for split in parts if parts[split] not in settings.without}
        self._checks = Checks(self._model, self._state.lineage, items, self._may_run)

    def score_seed(self) -> None:
        tasks = list(self._state.items["validation"])
        size = min(self._allocation.seed_tasks, validation_share(self._settings, len(tasks)))
        chosen = dict.fromkeys([*self._settings.pinned_tasks, *self._record.random("seed").sample(tasks, size)])
        self._rollouts.run(
            SEED, "validation", list(chosen)[: max(size, len(self._settings.pinned_tasks))], "validation"
        )

    def validate(self, candidate: str, *, by_hand: bool = False) -> None:
        with suppress(OverBudget):
            self._score_on(candidate, self._first_tasks() if by_hand else self._settings.pinned_tasks, "validation")
            self._check(self._allocation.rollout_price, self._allocation.check_limit, candidate)

    def parent(self) -> str:
        return max(self._possible_parents(), key=self._promise_as_parent)

    def winner(self) -> str:
        names = self._not_vetoed()
        is_final = bool(self._validating_tasks()) and self._allocation.budget.left < 1
        if is_final or len(names) < len(self._contenders()):
            # With no budget to find out, or once training scenarios have misled, only what validation saw is trusted.
            first = self._first_tasks()
            names = [name for name in names if not self._lacking(name, first, 1)]
        return self._best([name for name in names if name == SEED or self._model.scores_favour(name)], -_CAUTION)

    def run_off(self, *, spend_rest: bool) -> None:
        """Settle the choice, and spend what is still left on the validation scores of the winner and the seed."""
        tasks, items = self._validating_tasks(), sum(map(len, self._state.items.values()))
        with suppress(OverBudget):
            while tasks and self._score_on(self.winner(), self._first_tasks(), "run-off"):
                pass
            self._check(_RUN_OFF_WORTH * math.sqrt(self._model.variance), _RUN_OFF_PASSES * items, None)
            for times in range(1, _REPEATS + 1):
                self._test_leader(tasks, times)
                while self._score_beside_seed(self.winner(), tasks, times, self._round_size()):
                    pass
                self._score_on(SEED, tasks, "run-off", times)
                if not (spend_rest and self._is_noisy()) or math.isinf(self._allocation.budget.left):
                    break

    def prepare_to_stop(self) -> None:
        with suppress(OverBudget):
            self._test_leader(self._validating_tasks())

    def score_fully(self, candidate: str) -> None:
        self._score_on(candidate, list(self._state.items["validation"]), "confirmation")

    def estimate(self, candidate: str) -> Score:
        """Its own scores where it has them, and the model's level elsewhere."""
        runs, tasks = self._state.validation[candidate].values(), len(self._state.items["validation"])
        level, unrun = self._model.validation_level(candidate), tasks - len(runs)
        # Scores that have all been the same so far may yet differ.
        variance = self._model.variance or 1 / (len(self._model.items) + 2)
        noise = self._model.correlation.noise * self._is_noisy() * sum(1 / len(repeats) for repeats in runs)
        total = sum(map(_mean_score, runs)) + unrun * min(max(level.mean, 0), 1)
        return _score(Normal(total / tasks, math.sqrt((unrun * level.sd) ** 2 + (unrun + noise) * variance) / tasks), 0)

    def gain(self, candidate: str) -> Score:
        """Its estimate less the seed's. The interval widens by how far that is from the model's own figure."""
        gain, modelled = self.estimate(candidate).mean - self.estimate(SEED).mean, self._model.difference(candidate)
        return _score(Normal(gain, math.hypot(_OVERCONFIDENCE * modelled.sd, gain - modelled.mean)), -1)

    def horvitz_thompson(self, candidate: str) -> None:
        """Checks are chosen by what they would tell, so they are no probability sample."""

    def _validating_tasks(self) -> list[str]:
        return [] if "validation" in self._settings.without else list(self._state.items["validation"])

    def _contenders(self) -> list[str]:
        return [name for name in self._model.slots if name in self._state.kept]

    def _possible_parents(self) -> list[str]:
        return [name for name in self._contenders() if name not in self._state.fallbacks]

    def _not_vetoed(self) -> list[str]:
        return [name for name in self._contenders() if not self._loses_on_validation(name)]

    def _best(self, names: Sequence[str], sds: float) -> str:
        gains = {name: self._model.difference(name) for name in names}
        return max(names, key=lambda name: gains[name].mean + sds * gains[name].sd)

    def _promise_as_parent(self, candidate: str) -> float:
        """Its own gain, less what is lost if the writer cannot improve on it, as with a prompt at a length limit."""
        gain, won = self._model.difference(candidate), self._state.batches_won[candidate]
        win_rate = (won[True] + _PRIOR_PATCHES * _USUAL_WINS) / (won.total() + _PRIOR_PATCHES)
        barrenness = max(math.log(_USUAL_WINS / win_rate), 0)
        at_stake = _HEIRS_WORTH * math.sqrt(self._model.variance) * self._allocation.left / self._allocation.total
        return gain.mean + _OPTIMISM * gain.sd - barrenness * at_stake

    def _check(self, price: float, limit: int, newcomer: str | None) -> None:
        """With no newcomer, this is the run-off."""
        budget, rng = self._allocation.budget, self._record.random("checks")
        size, end = self._round_size(), budget.spent + limit
        for_the_veto = 0 if newcomer else min(_KEPT_FOR_THE_VETO, 2 * len(self._validating_tasks()))
        while True:
            names = [*self._possible_parents(), newcomer] if newcomer else self._not_vetoed()
            leader = self._best(names, 0) if newcomer else self.winner()
            room = min(size, end - budget.spent, budget.room(for_the_veto * (leader != SEED)))
            rivals = [name for name in names if name != leader]
            if room <= 0 or (check := self._checks.best(leader, rivals, room, price, rng)) is None:
                return
            self._rollouts.run(check.candidate, check.split, check.items, "check" if newcomer else "run-off")

    def _round_size(self) -> int:
        return max(_ROUND, min(self._settings.round_size or 1, int(_ROUND_SHARE * self._allocation.total)))

    def _may_run(self, candidate: str, key: Key) -> bool:
        return self._state.is_usable(key) and len(self._state.runs(candidate, key)) < (
            _REPEATS if self._is_noisy() else 1
        )

    def _is_noisy(self) -> bool:
        return self._state.is_noisy(self._settings.noisy)

    def _first_tasks(self) -> list[str]:
        return list(self._state.validation[SEED])[: max(self._allocation.seed_tasks, len(self._settings.pinned_tasks))]

    def _test_leader(self, tasks: Sequence[str], times: int = 1) -> None:
        """Cures can put a candidate so far ahead that no check seems needed, and yet it cannot win without scores."""
        while (leader := self._best(self._not_vetoed(), -_CAUTION)) != self.winner():
            if not self._score_beside_seed(leader, tasks, times, _ROUND):
                return

    def _score_beside_seed(self, candidate: str, tasks: Sequence[str], times: int, size: int) -> bool:
        """One round for both, since a task that the seed has not run cannot veto. False if there was none to run."""
        in_order = list(dict.fromkeys([*self._state.validation[SEED], *tasks])) if tasks else []
        if not self._score_on(candidate, self._lacking(candidate, in_order, times)[:size], "run-off", times):
            return False
        done = [task for task, runs in self._state.validation[candidate].items() if len(runs) >= times]
        self._score_on(SEED, done, "run-off", times)
        return True

    def _score_on(self, candidate: str, tasks: Sequence[str], purpose: str, times: int = 1) -> bool:
        """On as many of those that it lacks as the budget allows. False if there were none."""
        lacking = self._lacking(candidate, tasks, times)
        return bool(self._rollouts.run(candidate, "validation", lacking[: self._allocation.budget.room(0)], purpose))

    def _lacking(self, candidate: str, tasks: Sequence[str], times: int) -> list[str]:
        done = self._state.validation[candidate]
        return self._state.usable("validation", (task for task in tasks if len(done.get(task, ())) < times))

    def _loses_on_validation(self, candidate: str) -> bool:
        """By a sign-flip test on the tasks that both have run."""
        own, seeds = self._state.validation[candidate], self._state.validation[SEED]
        changes = [_mean_score(own[task]) - _mean_score(seeds[task]) for task in own if task in seeds]
        # The more scores a patch changes, the less its cure says of the whole, and the less it takes to overrule it.
        threshold = _VETO / math.sqrt(max(self._model.correlation.reach, 1))
        return sum(changes) < -threshold * math.sqrt(sum(change**2 for change in changes))


class ByPreset:
    """A published validation method: one round for each kept candidate, and the highest estimate leads."""

    def __init__(self, record: Record, rollouts: Rollouts, allocation: Allocation, settings: Settings) -> None:
        self._state, self._rollouts, self._budget = record.state, rollouts, allocation.budget
        self._latest_wins_ties = settings.validation == "full"
        self._purpose = "validation"
        tasks = list(self._state.items["validation"])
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

    def validate(self, candidate: str, *, by_hand: bool = False) -> None:
        self._validator.score(candidate, self._scored_parent(candidate))

    def parent(self) -> str:
        scored = [name for name in self._state.kept if self._state.validation[name]] or [SEED]
        if self._latest_wins_ties:
            return max(reversed(scored), key=lambda name: round(self.estimate(name).mean, 12))
        return self._validator.leader(scored)

    def winner(self) -> str:
        return self.parent()

    def run_off(self, *, spend_rest: bool) -> None:
        """The published methods have none."""

    def prepare_to_stop(self) -> None:
        """Every kept candidate has had its round."""

    def score_fully(self, candidate: str) -> None:
        self._purpose = "confirmation"
        try:
            self._validator.score(candidate, full=True)
        finally:
            self._purpose = "validation"

    def estimate(self, candidate: str) -> Score:
        if not self._state.validation[candidate]:
            return Score(0.5, 0.0, 1.0)
        estimate = self._validator.estimate(candidate)
        return Score(estimate.mean, estimate.low, estimate.high)

    def gain(self, candidate: str) -> Score:
        difference = self._validator.difference(candidate, SEED)
        return Score(difference.mean, difference.low, difference.high)

    def horvitz_thompson(self, candidate: str) -> float | None:
        return self._validator.estimate(candidate).horvitz_thompson if self._state.validation[candidate] else None

    def _scored_parent(self, candidate: str) -> str | None:
        parent = self._state.lineage.parent(candidate)
        return parent if parent and self._state.validation[parent] else None

    def _evaluate(self, candidate: str, tasks: list[str]) -> list[float | None]:
        # Retries can eat into what was set aside. The Validator takes the tasks that no longer fit as outages.
        scores = self._rollouts.run(candidate, "validation", tasks[: self._budget.room(0)], self._purpose)
        return [*scores, *[None] * (len(tasks) - len(scores))]


def _mean_score(runs: Sequence[Run]) -> float:
    return sum(run.score for run in runs) / len(runs)


def _score(normal: Normal, floor: float) -> Score:
    interval = normal_interval(normal.mean, normal.sd, floor)
    return Score(interval.mean, interval.low, interval.high)
