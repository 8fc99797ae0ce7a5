"""What is known, built from the record. Live or resumed, it changes only by taking in one fact after another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from curricle._lineage import Edit, Lineage
from curricle._records import SEED, Rating, Split, digest
from curricle.bandit.arms import Attempt
from curricle.bandit.history import History, Run
from curricle.bandit.statistics import ArmStatistics
from curricle.curriculum import facts
from curricle.evaluation.gains.model import GainModel, Key

_PRIOR_CARRY_OVERS = 3.0  # Cures are taken to carry over, with the weight of this many failures.
_PRIOR_DAMAGE = (0.2, 20.0)  # Patches are taken to break one pass in a hundred, with the weight of twenty.
_NOISY = 0.05  # Below this share of noise, a repeat would only give the same score.
_OUTAGE_STEPS = 25  # An item that could not be run is left alone for this many steps.


class State:
    """Facts about items that have since been removed or excluded are passed over."""

    def __init__(
        self, scenarios: Iterable[str], tasks: Iterable[str], excluded: Collection[str], pass_mark: float, seed: int
    ) -> None:
        self.excluded = set(excluded)
        shuffled = sorted(set(scenarios) - self.excluded, key=lambda name: digest([seed, name]))
        self.items: dict[Split, dict[str, None]] = {
            "train": dict.fromkeys(shuffled),
            "validation": dict.fromkeys(tasks),
        }
        self.lineage = Lineage()
        self.history = History(self.lineage, pass_mark)
        self.statistics = ArmStatistics(self.history, self.lineage)
        self.gains = GainModel(self.lineage)
        self.step = 0
        self.version = 0
        """Changes with every fact that an arm can depend on."""
        self._damage = np.array(_PRIOR_DAMAGE)
        self._carried_over = np.full(2, _PRIOR_CARRY_OVERS)
        self.started = False
        self.kept = {SEED: 0}
        """With the rollouts spent by the time that each was kept."""
        self.fallbacks: set[str] = set()
        """Those of the kept that may win, but are not built on."""
        self.patches, self.patch_usd = 0, 0.0
        self.batches_won: defaultdict[str, Counter[bool]] = defaultdict(Counter)
        """By parent, how many of the patches asked of it won their batch, and how many did not."""
        self.validation: defaultdict[str, dict[str, list[Run]]] = defaultdict(dict)
        self.validation_rounds: list[facts.Observed] = []
        self.outages: dict[Key, int] = {}
        self.unseen = dict(self.items["train"])
        """In the order that they will be drawn."""
        self.queue: dict[str, None] = {}
        """Scenarios to be drawn again."""
        self.epoch = self.patches_at_refill = 0
        self.pulled_since_empty: set[str] = set()
        self.dry_at: int | None = None
        self.plans: list[facts.Planned] = []
        self.briefs: dict[int, facts.Briefed] = {}
        self.ending: facts.Ended | None = None
        self.settled_winner: str | None = None
        """The winner of the last ending, while no rollout has come since."""

    @property
    def carry_over_rate(self) -> float:
        """How far this optimizer's cures have reached beyond their batches."""
        return float(np.clip(self._carried_over[0] / self._carried_over[1], 0, 1))

    @property
    def to_draw(self) -> int:
        return len(self.unseen) + sum(name not in self.unseen for name in self.queue)

    @property
    def damage_rate(self) -> float:
        """The share of passes that this optimizer's patches have broken."""
        return float(self._damage[0] / self._damage[1])

    def is_noisy(self, told: bool | None) -> bool:
        return self.gains.correlation.noise > _NOISY if told is None else told

    def usable(self, split: Split, items: Iterable[str]) -> list[str]:
        return [item for item in items if self.is_usable((split, item))]

    def is_usable(self, key: Key) -> bool:
        return key[1] in self.items[key[0]] and self.outages.get(key, -_OUTAGE_STEPS) + _OUTAGE_STEPS <= self.step

    def runs(self, candidate: str, key: Key) -> Sequence[Run]:
        if key[0] == "validation":
            return self.validation[candidate].get(key[1], ())
        return [run for run in self.history.by_scenario.get(key[1], ()) if run.candidate == candidate]

    def apply(self, step: int, fact: facts.Fact) -> None:
        self.step = step
        self.version += not isinstance(fact, facts.Planned | facts.Drawn | facts.Briefed)
        match fact:
            case facts.Observed():
                self._observe(fact)
            case facts.Planned():
                self.plans.append(fact)
                self.briefs = {}  # One was dropped with a removed scenario, which has since come back.
                if fact.arm and not (self.unseen or self.queue):
                    self.pulled_since_empty.add(fact.arm)
            case facts.Drawn():
                self.plans = []
            case facts.Briefed() if all(name in self.items["train"] for name in fact.scenarios):
                self.briefs[fact.index] = fact
            case facts.Written():
                self.lineage.add(fact.candidate, fact.parent, fact.shown)
            case facts.Entered():
                promise = (fact.cure or 0.0) if fact.promise is None else fact.promise
                self.lineage.describe(fact.candidate, Edit(fact.aim, fact.share, fact.cure, promise))
                self.gains.enter(fact.candidate, self.kept)
            case facts.CarriedOver():
                self._carried_over += (fact.gone, fact.expected)
            case facts.RegressionChecked():
                self._damage += (fact.broken, fact.passes)
            case facts.Attempted():
                self._note_attempt(fact)
            case facts.Rated():
                self.statistics.ratings |= {arm: Rating(*rating) for arm, rating in fact.ratings.items()}
            case facts.Refilled():
                self.queue = dict.fromkeys(name for name in fact.scenarios if name in self.items["train"])
                self.epoch, self.patches_at_refill = self.epoch + bool(self.queue), self.patches
                self.dry_at, self.pulled_since_empty = fact.dry_at or self.dry_at, set()
            case facts.Pardoned():
                self.statistics.fresh_starts |= dict.fromkeys(fact.arms, step)
                self.statistics.exhausted.clear()
            case facts.PassMarkSet():
                self.history.pass_mark = fact.mark
            case facts.ItemsChanged():
                new = set(fact.scenarios)
                self.unseen = {name: None for name in self.unseen if name in new} | self.unseen
                self.ending = None
            case facts.Started():
                self.started = True
            case facts.Ended():
                self.ending, self.settled_winner = fact, fact.winner
            case facts.Reopened():
                self.ending = None

    def _observe(self, fact: facts.Observed) -> None:
        scores: list[tuple[Key, float]] = []
        for item, slot, score in zip(fact.items, fact.slots, fact.scores, strict=True):
            if fact.split == "train" and fact.purpose == "draw":
                self.queue.pop(item, None)
            if score is None:
                self.outages[fact.split, item] = self.step
            elif item in self.items[fact.split]:
                scores.append(((fact.split, item), score))
                self.outages.pop((fact.split, item), None)
                run = Run(item, fact.candidate, self.step, score, slot)
                if fact.split == "train":
                    self.history.add(run)
                    self.unseen.pop(item, None)
                else:
                    self.validation[fact.candidate].setdefault(item, []).append(run)
        if fact.split == "validation":
            self.validation_rounds.append(fact)
        self.gains.observe(fact.candidate, scores)
        self.settled_winner = None

    def _note_attempt(self, fact: facts.Attempted) -> None:
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in fact.attempt.items()}
        self.statistics.add(attempt := Attempt(**fields), fact.arm, fact.targets)
        for arm, share in fact.observations.items():
            self.statistics.observations[arm].append(share)
        if fact.index is not None:
            if brief := self.briefs.pop(fact.index, None):
                self.batches_won[brief.parent][attempt.won_its_batch] += 1
                if attempt.repeated:
                    self.statistics.exhausted[brief.parent].update(attempt.scenarios)
            self.patches, self.patch_usd = self.patches + 1, self.patch_usd + fact.usd
        if attempt.is_kept and attempt.candidate:
            self.kept.setdefault(attempt.candidate, fact.spent)
            (self.fallbacks.add if attempt.is_fallback else self.fallbacks.discard)(attempt.candidate)
