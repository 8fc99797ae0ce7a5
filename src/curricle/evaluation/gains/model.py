"""One model of scores over candidates and items, training scenarios included.

A child's level is its parent's, plus its lift on the pattern aimed at times that pattern's share, plus side effects.
The run learns the mean and the spread of both. Each score is predicted from the item's scores under the nearest
relatives, so comparisons are paired. A scenario that was shown to a patch is no evidence about that patch.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from curricle._lineage import Lineage
from curricle._records import SEED, Split
from curricle.evaluation.gains import prior
from curricle.evaluation.gains.correlation import Correlation
from curricle.evaluation.gains.filters import FilterBank, Posterior
from curricle.evaluation.validation.sampling import Floats

Key = tuple[Split, str]

# Limits that keep the cost of a rollout the same however long the run.
_CONTENDERS = 24
_NEIGHBOURS = 5
_REMEMBERED = 24
_UPDATE_SIZE = 16

_USUAL_VOLATILITY = 3.0  # An item's own volatility is shrunk to the usual by this many scores.
_UNKNOWN_SD = 10.0
_SEED_SLOT = len(prior.SHARED_SDS)


class Normal(NamedTuple):
    mean: float
    sd: float


class Prediction(NamedTuple):
    """The score is `design` @ state + `offset`, give or take `variance`."""

    design: Floats
    offset: float
    variance: float
    baseline: float = 0.0
    """What the relatives scored."""


class _Score(NamedTuple):
    patches: int
    candidate: str
    value: float


@dataclass
class _Item:
    first_seen: int
    scores: list[_Score] = field(default_factory=list)
    squared_changes: float = 0.0
    changes: int = 0


@dataclass
class _Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)


class GainModel:
    """Each contender has two variables: its level, and its patch's lift."""

    def __init__(self, lineage: Lineage) -> None:
        self.correlation = Correlation()
        self.items: dict[Key, _Item] = {}
        self.known: defaultdict[Split, list[str]] = defaultdict(list)
        self.slots = {SEED: _SEED_SLOT}
        self._lineage = lineage
        self._size = _SEED_SLOT + 2 * _CONTENDERS
        sds = np.zeros(self._size)
        sds[: _SEED_SLOT + 1] = [*prior.SHARED_SDS.values(), _UNKNOWN_SD]
        self._filters = FilterBank(prior.WEIGHTS, sds)
        self._free = list(range(_SEED_SLOT + 2, self._size, 2))
        self._have_mended = 0
        """The patches that a candidate had, and another lacked, when it scored higher on an item not shown to it."""
        self._retired: dict[str, Normal] = {}
        self._items_at_entry: dict[str, int] = {}
        self._waiting: defaultdict[str, list[tuple[Key, float]]] = defaultdict(list)
        self._all, self._first, self._usual_change = _Moments(), _Moments(), _Moments()
        self._origin: float | None = None
        """Levels are measured from the first score, so that shifting all scores changes nothing."""
        self._posterior: Posterior | None = None

    @property
    def variance(self) -> float:
        """Of one score."""
        return self._all.squares / max(self._all.count, 1)

    @property
    def posterior(self) -> Posterior:
        if self._posterior is None:
            self._posterior = self._filters.posterior(self.variance)
        return self._posterior

    def enter(self, candidate: str, kept: Collection[str]) -> None:
        """Give a candidate its prior. If there is no room, the weakest contender makes way, a rejected one first."""
        parent = self._lineage.parent(candidate) or SEED
        if not self._free:
            others = (name for name in self.slots if name not in (SEED, parent))
            weakest = min(others, key=lambda name: (name in kept, self.difference(name).mean))
            self._retired[weakest] = self.difference(weakest)
            self._free.append(self.slots.pop(weakest))
        edit, generation = self._lineage.edits[candidate], self._lineage.depth(parent)
        loadings, means, spreads = prior.of_patch(edit, generation, self.correlation, self._size)
        offsets = np.outer(means * math.sqrt(self.variance), [1, 0])
        offsets[0] += self._add_level(loadings[0], parent, 1.0)
        self.slots[candidate], self._items_at_entry[candidate] = self._free.pop(), len(self.items)
        self._filters.define(self.slots[candidate], loadings, offsets, spreads)
        self._learn(candidate, self._waiting.pop(candidate, []))

    def observe(self, candidate: str, scores: Sequence[tuple[Key, float]]) -> None:
        """The scores of a candidate that has not been entered wait until it is."""
        for _, score in scores:
            self._origin = score if self._origin is None else self._origin
            self._all.add(score)
        scores = [(key, score - (self._origin or 0)) for key, score in scores]
        if candidate in self.slots or candidate in self._retired:
            self._learn(candidate, scores)
        else:
            self._waiting[candidate] += scores
        self._posterior = None

    def difference(self, candidate: str, other: str = SEED) -> Normal:
        if candidate not in self.slots or other not in self.slots:
            one, two = (self._retired.get(name) or self.difference(name) for name in (candidate, other))
            return Normal(one.mean - two.mean, math.hypot(one.sd, two.sd))
        return self._sum(self.slots[candidate], self.slots[other], -1)

    def scores_favour(self, candidate: str) -> bool:
        """Whether its line has done better on some item that it was not shown, and would lead on its scores alone."""
        if not self._lineage.patches[candidate] & self._have_mended:
            return False
        means = self.posterior.neutral_mean
        return bool(means[self.slots[candidate]] - means[_SEED_SLOT] > 0)

    def validation_level(self, candidate: str) -> Normal:
        if candidate in self.slots:
            level = self._sum(self.slots[candidate], prior.VALIDATION, 1)
            return Normal(level.mean + (self._origin or 0), level.sd)
        seed, gain = self.validation_level(SEED), self._retired[candidate]
        return Normal(seed.mean + gain.mean, math.hypot(seed.sd, gain.sd))

    def volatility(self, key: Key) -> float:
        """How much the item's score has moved between candidates, against the usual item's."""
        item, usual = self.items.get(key), self._usual_change.mean
        if item is None or not usual:
            return 1.0
        return (_USUAL_VOLATILITY + item.squared_changes / usual) / (_USUAL_VOLATILITY + item.changes)

    def predict(self, candidate: str, key: Key) -> Prediction | None:
        """None if the score would say nothing: a patch was shown the scenario, and no heir has run it since."""
        patches, design = self._lineage.patches[candidate], np.zeros(self._size)
        shown = self._lineage.shown_to(key[1]) if key[0] == "train" else 0
        neighbours = self._neighbours(key, patches, shown)
        if not neighbours:
            design[prior.VALIDATION] = key[0] == "validation"
            return None if patches & shown else Prediction(design, self._add_level(design, candidate, 1.0), 1.0)
        weights, variance = self._kriging(patches, neighbours)
        total, volatility = sum(weights), self.volatility(key)
        weights = [weight / total for weight in weights]
        baseline = sum(weight * one.value for weight, one in zip(weights, neighbours, strict=True))
        # A volatile item responds more to a better harness, unless its changes are only noise.
        sensitivity = 1 + self.correlation.signal_share * (volatility - 1)
        regression = min((1 - total) * volatility, 1.0)
        offset = baseline * (1 - regression) + self._add_level(design, candidate, sensitivity)
        for weight, one in zip(weights, neighbours, strict=True):
            offset += self._add_level(design, one.candidate, weight * (regression - sensitivity))
        self._add_lifts(design, key, patches, list(zip(weights, neighbours, strict=True)), sensitivity)
        design[prior.VALIDATION] = regression * (key[0] == "validation")
        design[prior.REGRESSION] = regression * (self._first.mean - baseline) / (math.sqrt(self.variance) or 1)
        return Prediction(design, offset, variance * volatility, baseline)

    def _learn(self, candidate: str, scores: Sequence[tuple[Key, float]]) -> None:
        for start in range(0, len(scores), _UPDATE_SIZE):
            some = scores[start : start + _UPDATE_SIZE]
            predictions = [self.predict(candidate, key) for key, _ in some]
            usable = [(one, score) for one, (_, score) in zip(predictions, some, strict=True) if one]
            if usable:
                self._filters.update(
                    np.array([one.design for one, _ in usable]),
                    np.array([score - one.offset for one, score in usable]),
                    np.array([one.variance for one, _ in usable]),
                )
            for prediction, (key, score) in zip(predictions, some, strict=True):
                self._remember(candidate, key, score, prediction)
            self.correlation.refit(self.variance)
        self._posterior = None

    def _remember(self, candidate: str, key: Key, score: float, prediction: Prediction | None) -> None:
        lineage, patches = self._lineage, self._lineage.patches[candidate]
        if (item := self.items.get(key)) is None:
            item = self.items[key] = _Item(len(self.items))
            self.known[key[0]].append(key[1])
            self._first.add(score)
        elif prediction and not (key[0] == "train" and lineage.has_seen(candidate, key[1])):
            nearest = self._neighbours(key, patches, 0)[0]
            between = patches ^ nearest.patches
            if not (key[0] == "train" and between & lineage.aimed_at(key[1])):
                self.correlation.add(between.bit_count(), nearest.value, score, self._first.mean, self.variance)
            change = (score - prediction.baseline) ** 2
            self._usual_change.add(change / self.volatility(key))
            item.squared_changes += change
            item.changes += 1
        elif item.scores[-1].patches == patches:
            # A repeat tells noise from churn, even on a scenario that the candidate was shown.
            self.correlation.add(0, item.scores[-1].value, score, self._first.mean, self.variance)
        shown = lineage.shown_to(key[1]) if key[0] == "train" else 0
        for one in item.scores[-_REMEMBERED:]:
            better, worse = (patches, one.patches) if score > one.value else (one.patches, patches)
            if score != one.value and not better & shown:
                self._have_mended |= better & ~worse
        item.scores.append(_Score(patches, candidate, score))

    def _neighbours(self, key: Key, patches: int, shown: int) -> list[_Score]:
        """The nearest scores, the latest first among equals, with no patch in between that was shown the item."""
        scores = self.items[key].scores[: -_REMEMBERED - 1 : -1] if key in self.items else []
        comparable = [one for one in scores if not (one.patches ^ patches) & shown]
        return sorted(comparable, key=lambda one: (one.patches ^ patches).bit_count())[:_NEIGHBOURS]

    def _kriging(self, patches: int, neighbours: Sequence[_Score]) -> tuple[list[float], float]:
        """The best linear predictor's weights on the neighbours, and the share of variance that it leaves."""
        at = self.correlation.at
        near = [at((patches ^ one.patches).bit_count()) for one in neighbours]
        if len(near) == 1:
            return near, 1 - near[0] ** 2
        kernel = [[1.0 if a is b else at((a.patches ^ b.patches).bit_count()) for a in neighbours] for b in neighbours]
        weights = np.linalg.solve(kernel, near)
        return weights.tolist(), 1 - float(weights @ near)

    def _add_level(self, design: Floats, candidate: str, weight: float) -> float:
        """Returns the part that is no longer a variable: a retired candidate's gain over the seed."""
        design[self.slots.get(candidate, _SEED_SLOT)] += weight
        return 0.0 if candidate in self.slots else weight * self._retired[candidate].mean

    def _add_lifts(
        self, design: Floats, key: Key, patches: int, neighbours: Sequence[tuple[float, _Score]], sensitivity: float
    ) -> None:
        """A level holds each lift at its average over items. An item known at the time has its own part instead."""
        differing = 0
        for _, one in neighbours:
            differing |= patches ^ one.patches
        for name, slot in self.slots.items():
            if (bit := self._lineage.bit[name]) & differing:
                edit = self._lineage.edits[name]
                was_known = key[0] == "train" and self.items[key].first_seen < self._items_at_entry[name]
                part = edit.aim.get(key[1], 0.0) if was_known else edit.share
                has_more = bool(patches & bit) - sum(weight for weight, one in neighbours if one.patches & bit)
                design[slot + 1] += has_more * (part - sensitivity * edit.share)

    def _sum(self, first: int, second: int, sign: int) -> Normal:
        mean, covariance, _ = self.posterior
        variance = covariance[first, first] + covariance[second, second] + 2 * sign * covariance[first, second]
        return Normal(float(mean[first] + sign * mean[second]), math.sqrt(max(variance, 0.0)))
