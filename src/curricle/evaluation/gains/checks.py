"""Which rollouts to buy next: those expected to improve the choice of a winner most, if that is worth their price."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from curricle._lineage import Lineage
from curricle._records import Split
from curricle.evaluation.gains.model import GainModel, Key, Normal
from curricle.evaluation.validation.sampling import Floats, exact_sample

_SHORTLIST = 1.5  # Items looked at closely in each split, for each one that is run.
_POOL = 6  # The same for the items that the shortlist is sampled from: as many with a score, and as many of any kind.
_NO_BASELINE = 0.5  # The weight of an item that no relative has run: its score pairs with nothing yet.
_TIE = 1e-9  # Closer than this, the first item wins, so that rounding errors and the scores' scale decide nothing.
_HORIZONS = (4, 12, 36, 100)  # One round seldom changes a choice, so a check is valued as the first of this many.


class Check(NamedTuple):
    candidate: str
    split: Split
    items: list[str]


def expected_regret(gap: Normal) -> float:
    """What is lost on average by going with the sign of the mean, and so the most that knowing could gain."""
    if gap.sd < 1e-12:
        return 0.0
    z = abs(gap.mean) / gap.sd
    return gap.sd * (math.exp(-z * z / 2) / math.sqrt(2 * math.pi) - z * math.erfc(z / math.sqrt(2)) / 2)


class Checks:
    def __init__(
        self,
        model: GainModel,
        lineage: Lineage,
        items: Mapping[Split, Sequence[str]],
        may_run: Callable[[str, Key], bool],
    ) -> None:
        self._model = model
        self._lineage = lineage
        self._items = items
        self._may_run = may_run

    def best(self, leader: str, rivals: Sequence[str], size: int, price: float, rng: random.Random) -> Check | None:
        """A round for the leader or its closest rival, by the knowledge gradient. None if not worth `price`."""
        model = self._model
        rival = max(rivals, key=lambda name: expected_regret(model.difference(name, leader)), default=leader)
        gap = model.difference(rival, leader)
        if expected_regret(gap) <= price * _HORIZONS[0]:
            return None
        covariance = model.posterior.covariance
        with_gap = covariance[model.slots[rival]] - covariance[model.slots[leader]]
        options = []
        for split in self._items:
            shortlist = self._shortlist(split, self._lineage.between(rival, leader), size, rng)
            for name in (rival, leader):
                items = [item for item in shortlist if self._may_run(name, (split, item))]
                options.append(self._most_telling(Check(name, split, items), with_gap, size))
        learnt, check = max(options, key=lambda option: option[0], default=(0.0, None))
        rate = learnt / max(gap.sd**2 - learnt, 1e-12)
        worth = (
            expected_regret(Normal(gap.mean, gap.sd * math.sqrt(n * rate / (1 + n * rate)))) / n for n in _HORIZONS
        )
        return check if max(worth) > price else None

    def _shortlist(self, split: Split, differing: int, size: int, rng: random.Random) -> list[str]:
        """Task-CoEvolve's sampling, weighted to items on which candidates disagree, and some that were aimed at."""
        model, lineage, everything = self._model, self._lineage, self._items[split]

        def some(items: Sequence[str], count: int) -> list[str]:
            sampled = rng.sample(items, min(count, len(items)))
            return [item for item in sampled if split != "train" or not lineage.shown_to(item) & differing]

        pool = list(dict.fromkeys([*some(model.known[split], _POOL * size), *some(everything, _POOL * size)]))
        # Disagreement that is only noise counts against an item.
        power = 2 * model.correlation.signal_share - 1
        keys: list[Key] = [(split, item) for item in pool]
        weights = np.array([model.volatility(key) ** power if key in model.items else _NO_BASELINE for key in keys])
        count = min(math.ceil(_SHORTLIST * size), len(pool))
        drawn = exact_sample(weights, count, np.random.default_rng(rng.getrandbits(32))).tasks if pool else ()
        edits = [lineage.edits[name] for name in model.slots if lineage.bit[name] & differing and split == "train"]
        aimed = [item for edit in edits for item in edit.aim]
        return list(dict.fromkeys([*(pool[index] for index in drawn), *some(aimed, size)]))

    def _most_telling(self, among: Check, with_gap: Floats, size: int) -> tuple[float, Check]:
        """Greedily, the items that cut the gap's variance most, and the cut for each rollout."""
        model = self._model
        predicted = {item: one for item in among.items if (one := model.predict(among.candidate, (among.split, item)))}
        if not predicted:
            return 0.0, among
        items, design = list(predicted), np.array([one.design for one in predicted.values()])
        noise = model.variance * np.array([one.variance for one in predicted.values()])
        covariance, with_gap = design @ model.posterior.covariance @ design.T + np.diag(noise), design @ with_gap
        chosen: list[int] = []
        learnt = 0.0
        for _ in range(min(size, len(items))):
            cuts = with_gap**2 / (np.diag(covariance) + 1e-18)
            cuts[chosen] = -1
            chosen.append(best := int((cuts >= cuts.max() * (1 - _TIE)).argmax()))
            learnt += float(cuts[best])
            explained = covariance[best] / (covariance[best, best] + 1e-18)
            with_gap, covariance = (
                with_gap - explained * with_gap[best],
                covariance - np.outer(explained, covariance[best]),
            )
        return learnt / len(chosen), among._replace(items=[items[index] for index in chosen])
