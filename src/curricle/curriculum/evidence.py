"""Every score of the search by candidate and item, and what the score model makes of those that are fair."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from curricle.core.lineage import Lineage
from curricle.core.records import SEED, Split
from curricle.evaluation import model
from curricle.evaluation.model import Normal

Key = tuple[Split, str]

SAME = 1e-9
_AGREEMENTS = 12  # Repeats that must all agree before scores count as free of noise.


class Estimates:
    """The posterior of some candidates' mean scores, by name."""

    def __init__(self, names: Sequence[str], posterior: model.Posterior, spread: float) -> None:
        self.names, self.spread = names, spread
        self._posterior, self._numbers = posterior, {name: number for number, name in enumerate(names)}

    def level(self, candidate: str) -> Normal:
        return self._posterior.level(self._numbers[candidate])

    def gain(self, candidate: str, over: str = SEED) -> Normal:
        return self._posterior.difference(self._numbers[candidate], self._numbers[over])


class Evidence:
    """A scenario that a writer was shown is no evidence for its patch or that patch's heirs, unless `trusts_shown`."""

    def __init__(self, lineage: Lineage, *, trusts_shown: bool) -> None:
        self.trusts_shown = trusts_shown
        self.scores: defaultdict[str, dict[Key, list[float]]] = defaultdict(dict)
        self._lineage = lineage
        self._fair: defaultdict[str, dict[Key, tuple[int, float, int]]] = defaultdict(dict)
        self._arrays: dict[str, model.Floats] = {}
        self._numbers: dict[Key, int] = {}
        self._repeats, self._squared_deviations = 0, 0.0
        self._fitted: dict[tuple[str, ...], Estimates] = {}

    def add(self, candidate: str, key: Key, score: float) -> None:
        scores = self.scores[candidate].setdefault(key, [])
        if scores:
            self._repeats += 1
            self._squared_deviations += (score - fmean(scores)) ** 2 * len(scores) / (len(scores) + 1)
        scores.append(score)
        if self.is_fair(candidate, key):
            self._fair[candidate][key] = self._numbers.setdefault(key, len(self._numbers)), fmean(scores), len(scores)
            self._arrays.pop(candidate, None)
        self._fitted.clear()

    def has(self, candidate: str) -> bool:
        return bool(self._fair[candidate])

    def is_fair(self, candidate: str, key: Key) -> bool:
        return self.trusts_shown or key[0] != "train" or not self._lineage.has_seen(candidate, key[1])

    @property
    def is_noisy(self) -> bool:
        return self._squared_deviations > SAME**2

    @property
    def may_be_noisy(self) -> bool:
        return self.is_noisy or self._repeats < _AGREEMENTS

    def changes(self, candidate: str, other: str, below: float = np.inf) -> list[float]:
        """The candidate's score less the other's, on each item that is fair to both and that the other has `below`."""
        own, theirs = self._fair[candidate], self._fair[other]
        return [own[key][1] - theirs[key][1] for key in own.keys() & theirs.keys() if theirs[key][1] < below]

    def estimates(self, names: Sequence[str]) -> Estimates:
        """A parent must come before its children. One that is left out is replaced by its nearest ancestor."""
        if (key := tuple(names)) not in self._fitted:
            numbers = {name: number for number, name in enumerate(names)}
            rows = [self._array(name) for name in names]
            items, means, repeats = np.concatenate(rows).T
            candidates = np.repeat(np.arange(len(rows)), [len(one) for one in rows])
            variance = float(means.var()) if len(means) else 0.0
            posterior = model.fit(
                [self._nearest(name, numbers) for name in names],
                model.Cells(candidates, items.astype(np.intp), means, repeats),
                model.noise_variance(self._squared_deviations, self._repeats, variance / 10),
            )
            self._fitted[key] = Estimates(names, posterior, variance**0.5)
        return self._fitted[key]

    def _array(self, candidate: str) -> model.Floats:
        if candidate not in self._arrays:
            self._arrays[candidate] = np.array(list(self._fair[candidate].values()), dtype=float).reshape(-1, 3)
        return self._arrays[candidate]

    def _nearest(self, candidate: str, numbers: dict[str, int]) -> int | None:
        parent = self._lineage.parent(candidate)
        while parent is not None and parent not in numbers:
            parent = self._lineage.parent(parent)
        return None if parent is None else numbers[parent]
