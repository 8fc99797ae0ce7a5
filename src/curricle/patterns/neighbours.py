"""Finds the exemplar nearest to a new failure, between one clustering and the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from curricle.llm.embedders import Vectors
from curricle.patterns.features import Features
from curricle.patterns.symptoms import Symptoms


class Neighbours:
    def __init__(self, features: Features) -> None:
        self.features = features
        self.known: list[Symptoms] = []
        self.by_main_cause: dict[str, Symptoms] = {}
        self._rows = np.zeros((0, len(features.centre)), dtype=np.float32)

    def extend(self, new: Sequence[Symptoms], vectors: Mapping[str, Vectors]) -> None:
        start, end = len(self.known), len(self.known) + len(new)
        if end > len(self._rows):
            self._rows = np.pad(self._rows, ((0, 2 * end - len(self._rows)), (0, 0)))
        self._rows[start:end] = self.features.rows(new, vectors)
        self.known += new
        self.by_main_cause |= {cause: each for each in new for cause in self.features.causes(each)[:1]}

    def nearest_to_last(self, least: float) -> Symptoms | None:
        last = len(self.known) - 1
        similarity = (self._rows[:last] @ self._rows[last]).round(4)
        return self.known[similarity.argmax()] if last and similarity.max() >= least else None
