"""The registry as a search or an ingest writes it: extraction, records and people's edits in one place."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from curricle._models.embedders import Embedder, load_embedder
from curricle._records import Journal, Model, Rating, Trial
from curricle.patterns.edits import ManualDecision, apply_edits
from curricle.patterns.extraction import Finding, KnownPattern, NewPattern
from curricle.patterns.masking import ends
from curricle.patterns.offline import MAX_EXEMPLARS, OfflineExtractor, settle
from curricle.patterns.registry import Evidence, Pattern, pattern_id
from curricle.patterns.sample import Sample
from curricle.patterns.storage import load_registry, load_symptoms, rating_to_json, save_registry, saved_step
from curricle.patterns.symptoms import Symptoms, read_symptoms
from curricle.store import patterns as tables
from curricle.store.database import Database, storable, to_json

if TYPE_CHECKING:
    from curricle.patterns.model_extractor import ModelExtractor

_KEPT_CHARACTERS = 4000
_ANCHORS_PER_EDITED_PATTERN = 20

_log = logging.getLogger(__name__)


class PatternBook:
    """Opened after any `save`, it goes on exactly as the one that saved would have.

    Offline, a new failure can move earlier ones to a better pattern, or merge two patterns. `take_moved` says
    which moved. Pass a remembered pattern id through `resolve`.
    """

    def __init__(
        self, database: Database, journal: Journal, embedder: str | Model, model: Model | None, per_failure: bool
    ) -> None:
        self.registry = registry = load_registry(database, later_edits=False)
        self.fallbacks = 0
        """Failures that the model could not place since the book was opened."""
        self._database = database
        self._journal = journal
        self._embedder_choice = embedder
        self._model = model
        self._per_failure = per_failure
        self._step = saved_step(database)
        self._sample = Sample.load(database) or self._drawn_sample()
        self._prepared: dict[str, Symptoms] = {}
        self._causes: dict[str, str] = {}
        self._saved = {name: copy(pattern) for name, pattern in registry.patterns.items()}
        self._unsaved: dict[tables.Table, list[Sequence[Any]]] = defaultdict(list)
        self._unsaved_symptoms: dict[str, Symptoms] = {}

    @classmethod
    def open(
        cls,
        database: Database,
        journal: Journal,
        *,
        embedder: str | Model = "auto",
        model: Model | None = None,
        per_failure: bool = False,
    ) -> Self:
        """Carry on from what was saved. Edits made since wait for `apply_edits`.

        A model reviews whole groups. With `per_failure` it reads every failure, as in ActiveSaddler.
        """
        return cls(database, journal, embedder, model, per_failure)

    @cached_property
    def embedder(self) -> Embedder:
        return load_embedder(self._embedder_choice, self._journal)

    def prepare(self, failures: Sequence[Trial]) -> None:
        """Do the slow part of an offline `add` ahead of it, after which the traces are no longer needed."""
        symptoms = {failure.id: read_symptoms(failure) for failure in failures}
        if symptoms:
            self._sample.use(self.embedder)
            self._sample.embed(symptoms.values(), self.embedder)
        self._prepared |= symptoms

    def add(self, failures: Sequence[Trial], step: int, passes: Sequence[Trial] = ()) -> None:
        """Give each failure its patterns; one whose id is known is skipped. What `passes` show explains no failure."""
        self._sample.add_passes(passes)
        for tagged in (failure for failure in failures if failure.tags):
            self.add_named(tagged, tagged.tags, step)
        new = list({failure.id: failure for failure in failures if failure.id not in self.registry.evidence}.values())
        if not new:
            return
        findings: Sequence[Finding | None] = [None] * len(new)
        if self._model is not None:
            known = [KnownPattern(p.id, p.label, p.description) for p in self.registry.live()]
            findings = self._extractor.extract(new, known)
        unplaced = {}
        for failure, finding in zip(new, findings, strict=True):
            symptoms = self._prepared.pop(failure.id, None) or read_symptoms(failure)
            if finding is None:
                why = self._model and self._extractor.failures.get(failure.id, "no answer")
                judge = f"offline, since the model failed: {storable(why)}" if why else "offline"
                self._record(failure, step, [], symptoms, judge)
                unplaced[failure.id] = symptoms
            else:
                patterns = [self._registered(pattern, step) for pattern in finding.patterns]
                self._record(failure, step, patterns, symptoms, "model", finding.cause)
                self._causes[failure.id] = storable(finding.cause)
                self._sample.add(failure.id, symptoms, loose=False)
        if unplaced:
            self._offline.add(unplaced, step)
            self.registry.moved.difference_update(unplaced)
        if self._model is not None:
            self.settle()  # The model is shown these patterns from now on, so they must stay as they are.
            if unplaced and not self.fallbacks:
                _log.warning("%s could not place some failures, so they are grouped offline.", self._model.name)
            self.fallbacks += len(unplaced)

    def settle(self) -> None:
        """Fix every failure so far where it is. The next ones are clustered afresh around them."""
        settle(self.registry, self._sample)
        self._sample.fit = None

    def take_moved(self) -> set[str]:
        """The failures whose patterns have changed since they were added, or since this was last asked."""
        moved, self.registry.moved = self.registry.moved, set()
        return moved

    def add_named(self, failure: Trial, name: str | Sequence[str], step: int) -> None:
        """File the failure under one or more given names, such as its tags or its category."""
        if failure.id not in self.registry.evidence:
            names = [name] if isinstance(name, str) else name
            patterns = [self.registry.register(pattern_id("given", each), each, "", step).id for each in names]
            self._record(failure, step, patterns, read_symptoms(failure), "name")

    def patterns_of(self, trial_id: str) -> list[str]:
        return self.registry.patterns_of(trial_id)

    def cause_of(self, trial_id: str) -> str:
        """The root cause that a person or the model gave, if either did."""
        if trial_id not in self._causes:
            rows = tables.select(self._database, "failures", "id", [trial_id], ["cause", "judge"])
            self._causes[trial_id] = next((row["cause"] for row in rows if row["judge"] == "model"), "")
        return self.registry.causes.get(trial_id) or self._causes[trial_id]

    def patterns(self) -> list[Pattern]:
        """The patterns that have not been merged away, oldest first."""
        return self.registry.live()

    def resolve(self, pattern: str) -> str:
        return self.registry.resolve(pattern).id

    def observe(self, pattern: str, step: int, scenario: str, candidate: str, failed: bool) -> None:
        self._note("pattern_observations", pattern, step, _encodable(scenario), candidate, bool(failed))

    def record_pull(
        self, pattern: str, step: int, scenarios: Sequence[str], candidate: str | None, outcome: str, note: str = ""
    ) -> None:
        self._note("pattern_pulls", pattern, step, to_json(list(scenarios)), candidate or "", outcome, storable(note))

    def rate(self, pattern: str, step: int, rating: Rating | None, judge: str, probability: float | None) -> None:
        self._note("pattern_ratings", pattern, step, rating_to_json(rating), judge, probability)

    def set_status(self, pattern: str, step: int, status: str) -> None:
        if (found := self.registry.resolve(pattern)).status != status:
            found.status = status
            self._note("pattern_statuses", found.id, step, status)

    def apply_edits(self, upto: int | None) -> list[ManualDecision]:
        """Take up people's edits as far as number `upto`, and return the decisions among them."""
        edits = self._database.edits(after=self.registry.last_edit, upto=upto)
        decisions = apply_edits(self.registry, edits)
        if any(kind != "decide" for _, kind, _ in edits):
            self._anchor_edited_patterns()
        return decisions

    def save(self) -> None:
        """Write what has changed. If a transaction around this rolls back, open the book again."""
        changed = [pattern for pattern in self.registry.patterns.values() if pattern != self._saved.get(pattern.id)]
        with self._database.transaction():
            for table, rows in self._unsaved.items():
                tables.put(self._database, table, rows)
            save_registry(self._database, self.registry, changed, self._step)
            self._sample.save(self._database)
        self._saved |= {pattern.id: copy(pattern) for pattern in changed}
        self._unsaved.clear()
        self._unsaved_symptoms.clear()

    def reach(self, step: int) -> None:
        self._step = max(self._step, step)

    def _anchor_edited_patterns(self) -> None:
        """No failure leaves a pattern that a person touched, and its like join it even if the sample had none."""
        registry, sample = self.registry, self._sample
        edited = [failures for pattern, failures in registry.members().items() if registry.patterns[pattern].edited]
        fixed = {failure for failures in edited for failure in failures}
        sample.settle(each for each in sample.exemplars.values() if not fixed.isdisjoint(each.loose))
        anchors = [failure for failures in edited for failure in sorted(failures)[:_ANCHORS_PER_EDITED_PATTERN]]
        symptoms = load_symptoms(self._database, anchors) | self._unsaved_symptoms
        for failure in anchors:
            if failure in symptoms and symptoms[failure] not in sample.exemplars:
                sample.add(failure, symptoms[failure], loose=False)

    def _drawn_sample(self) -> Sample:
        """For a run of format 1: each pattern's latest failures, read again as new ones will be."""
        sample, members = Sample(), self.registry.members()
        each = max(MAX_EXEMPLARS // max(len(members), 1), 1)
        chosen = [failure for failures in members.values() for failure in failures[-each:]]
        for row in tables.select(self._database, "failures", "id", chosen):
            if row["judge"] != "name":
                read = read_symptoms(Trial(row["id"], "", row["score"], row["input"], row["feedback"]))
                is_enough = read.is_explained or read.traits  # Otherwise it was known by its trace, which is not kept.
                sample.add(row["id"], read if is_enough else Symptoms.from_json(row["signs"]), loose=False)
        return sample

    @cached_property
    def _offline(self) -> OfflineExtractor:
        return OfflineExtractor(self.registry, self._sample, self.embedder)

    @cached_property
    def _extractor(self) -> ModelExtractor:
        from curricle._models.chat import ChatClient
        from curricle.patterns.model_extractor import ModelExtractor

        assert self._model is not None
        return ModelExtractor(ChatClient(self._model, self._journal), self.embedder)

    def _registered(self, pattern: str | NewPattern, step: int) -> str:
        if isinstance(pattern, str):
            return pattern
        name = pattern.label.casefold()
        same = (known for known in self.registry.live() if known.label.casefold() == name)
        found = next(same, None)
        return (found or self.registry.register(pattern_id("model", name), pattern.label, pattern.description, step)).id

    def _record(
        self, failure: Trial, step: int, patterns: list[str], symptoms: Symptoms, judge: str, cause: str = ""
    ) -> None:
        where = Evidence(_encodable(failure.scenario), failure.candidate, failure.source, step, tuple(patterns))
        self.registry.add(failure.id, where)
        texts = (ends(storable(text), _KEPT_CHARACTERS) if text else "" for text in (failure.input, failure.feedback))
        cause = storable(cause) if cause else symptoms.summary()
        self._unsaved["failures"].append((failure.id, failure.score, *texts, cause, judge, symptoms.to_json()))
        self._unsaved_symptoms[failure.id] = symptoms
        self.reach(step)

    def _note(self, table: tables.Table, pattern: str, step: int, *values: Any) -> None:
        self._unsaved[table].append((pattern, step, *values))
        self.reach(step)


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
