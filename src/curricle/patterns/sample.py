"""What the offline extractor remembers of earlier runs. It is bounded, and is stored as it changes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from curricle.core.records import Trial, digest
from curricle.llm.embedders import Embedder, Vectors
from curricle.patterns.features import Features, Passes
from curricle.patterns.symptoms import Symptoms, read_symptoms
from curricle.store import patterns as tables
from curricle.store.database import Database

_LATEST = 9
_PASSES_READ = 300  # Past this many, an ever smaller share of the passes is read.


@dataclass
class Exemplar:
    """Stands for all the failures that have the same symptoms."""

    count: int = 0
    latest: list[str] = field(default_factory=list)
    loose: list[str] = field(default_factory=list)
    """Its failures, while they may still move to a better pattern. Without any it is *settled*, and holds its place."""


@dataclass
class Fit:
    """The latest clustering of the whole sample, and the sample's size then."""

    features: Features
    exemplars: int
    failures: int


class Sample:
    def __init__(self) -> None:
        self.exemplars: dict[Symptoms, Exemplar] = {}
        self.vectors: dict[str, Vectors] = {}
        self.passes = Passes()
        self.failures = 0
        self.embedder = ""
        self.fit: Fit | None = None
        self._saved_fit: Fit | None = None
        self._is_rewritten = True
        self._new_exemplars: dict[Symptoms, None] = {}
        self._new_loose: list[tuple[str, Symptoms]] = []
        self._new_vectors: list[str] = []
        self._new_passes: set[str] = set()

    @classmethod
    def load(cls, database: Database) -> Sample | None:
        """None for a run that has not stored one."""
        if (state := database.meta("pattern_sample")) is None:
            return None
        sample = cls()
        sample.failures, sample.embedder, sample.passes.seen, sample.passes.read = state
        by_text = {}
        for text, count, latest, _ in tables.rows(database, "exemplars"):
            by_text[text] = sample.exemplars[Symptoms.from_json(text)] = Exemplar(count, json.loads(latest))
        for failure, text in tables.rows(database, "loose_failures"):
            by_text[text].loose.append(failure)
        for text, packed in tables.rows(database, "message_vectors"):
            sample.vectors[text] = np.frombuffer(packed, "<f2").astype(np.float32)
        sample.passes.showing = Counter(dict(map(tuple, tables.rows(database, "pass_statements"))))
        if fit := database.meta("pattern_fit"):
            sample.fit = sample._saved_fit = Fit(**{**fit, "features": Features(**fit["features"])})
        sample._is_rewritten = False
        return sample

    def save(self, database: Database) -> None:
        if self._is_rewritten:
            tables.clear(database, "exemplars", "loose_failures", "message_vectors")
            self._new_exemplars, self._new_vectors = dict.fromkeys(self.exemplars), list(self.vectors)
            self._new_loose = [(failure, key) for key, each in self.exemplars.items() for failure in each.loose]
        changed = ((key.to_json(), self.exemplars[key]) for key in self._new_exemplars)
        tables.put(database, "exemplars", [(text, each.count, json.dumps(each.latest), None) for text, each in changed])
        tables.put(database, "loose_failures", [(failure, key.to_json()) for failure, key in self._new_loose])
        tables.put(database, "message_vectors", [(t, self.vectors[t].astype("<f2").data) for t in self._new_vectors])
        tables.put(database, "pass_statements", [(text, self.passes.showing[text]) for text in self._new_passes])
        database.set_meta("pattern_sample", [self.failures, self.embedder, self.passes.seen, self.passes.read])
        if self.fit is not self._saved_fit:
            database.set_meta("pattern_fit", self.fit and {**vars(self.fit), "features": asdict(self.fit.features)})
        self._saved_fit, self._is_rewritten = self.fit, False
        self._new_exemplars, self._new_loose, self._new_vectors, self._new_passes = {}, [], [], set()

    def add(self, failure: str, symptoms: Symptoms, *, loose: bool) -> None:
        """The failure is settled, even with `loose`, if earlier ones with the same symptoms are."""
        exemplar = self.exemplars.setdefault(symptoms, Exemplar())
        if loose and (exemplar.loose or not exemplar.count):
            exemplar.loose.append(failure)
            self._new_loose.append((failure, symptoms))
        exemplar.count += 1
        exemplar.latest = [*exemplar.latest, failure][-_LATEST:]
        self.failures += 1
        self._new_exemplars[symptoms] = None

    def add_passes(self, passes: Iterable[Trial]) -> None:
        for run in passes:
            self.passes.seen += 1
            if int(digest(self.passes.seen, 8), 16) % self.passes.seen < _PASSES_READ:
                statements = set(read_symptoms(run).statements())
                self.passes.read += 1
                self.passes.showing.update(statements)
                self._new_passes |= statements

    def settle(self, exemplars: Iterable[Exemplar]) -> None:
        for exemplar in exemplars:
            self._is_rewritten |= bool(exemplar.loose)
            exemplar.loose = []

    def keep(self, kept: Sequence[Symptoms]) -> None:
        """Forget all other exemplars."""
        self.exemplars = {symptoms: self.exemplars[symptoms] for symptoms in kept}
        needed = {"", *(text for symptoms in kept for text in symptoms.messages)}
        self.vectors = {text: vector for text, vector in self.vectors.items() if text in needed}
        self._is_rewritten = True

    def use(self, embedder: Embedder) -> None:
        """After a change of embedder, drop the old vectors and settle every failure, so that no group changes."""
        if embedder.name != self.embedder:
            self.settle(self.exemplars.values())
            self.vectors, self.fit, self.embedder, self._is_rewritten = {}, None, embedder.name, True

    def embed(self, symptoms: Iterable[Symptoms], embedder: Embedder) -> None:
        texts = dict.fromkeys(["", *(text for each in symptoms for text in each.messages)])
        new = [text for text in texts if text not in self.vectors]
        for text, vector in zip(new, embedder.embed(new), strict=True):
            self.vectors[text] = vector.copy()  # A view would keep its whole batch alive.
        self._new_vectors += new
