"""The registry as a search or an ingest writes it: extraction, records and people's edits in one place."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

from curricle.core.records import Journal, Model, Rating, Trial
from curricle.llm.chat import ChatClient
from curricle.llm.embedders import Embedder, load_embedder
from curricle.patterns.edits import ManualDecision, apply_edits
from curricle.patterns.masking import ends
from curricle.patterns.model_extractor import ModelExtractor
from curricle.patterns.model_review import ModelReview
from curricle.patterns.offline import MAX_EXEMPLARS, OfflineExtractor, settle
from curricle.patterns.registry import Evidence, Pattern, pattern_id
from curricle.patterns.sample import Sample
from curricle.patterns.storage import load_registry, rating_to_json, save_registry, saved_step
from curricle.patterns.symptoms import Symptoms, read_symptoms
from curricle.patterns.vocabulary import says_why
from curricle.store import patterns as tables
from curricle.store.database import Database, storable, to_json

_KEPT_CHARACTERS = 4000
_ANCHORS_PER_EDITED_PATTERN = 20

_log = logging.getLogger(__name__)


class PatternBook:
    """A book that is opened after a `save` behaves exactly as the one that saved it would have.

    Offline, a new failure can move earlier ones to a better pattern, or merge two patterns. `take_moved` says
    which moved. Pass a remembered pattern id through `resolve`.
    """

    def __init__(
        self,
        database: Database,
        journal: Journal,
        *,
        embedder: str | Model = "auto",
        model: Model | None = None,
        per_failure: bool = False,
    ) -> None:
        """Carry on from what was saved. Edits made since wait for `apply_edits`.

        A model reviews whole groups. With `per_failure` it reads every failure, as in ActiveSaddler.
        """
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
        self._saved = {name: copy(pattern) for name, pattern in registry.patterns.items()}
        self._unsaved: dict[tables.Table, list[Sequence[Any]]] = defaultdict(list)
        self._unsaved_failures: dict[str, dict[str, Any]] = {}

    @cached_property
    def embedder(self) -> Embedder:
        return load_embedder(self._embedder_choice, self._journal)

    def prepare(self, failures: Sequence[Trial]) -> list[Trial]:
        """Do the slow part of `add` ahead of it. Returns the failures without the traces that are no longer needed."""
        symptoms = {failure.id: read_symptoms(failure) for failure in failures}
        if symptoms:
            self._sample.use(self.embedder)
            self._sample.embed(symptoms.values(), self.embedder)
        self._prepared |= symptoms
        return [
            each
            if self._is_read_alone(each, symptoms[each.id])
            else replace(each, trace=None, output=None, expected=None)
            for each in failures
        ]

    def add(self, failures: Sequence[Trial], step: int, passes: Sequence[Trial] = ()) -> None:
        """Give each failure its patterns; one whose id is known is skipped. What `passes` show explains no failure."""
        self._sample.add_passes(passes)
        for tagged in (failure for failure in failures if failure.tags):
            self.add_named(tagged, tagged.tags, step)
        new = {failure.id: failure for failure in failures if failure.id not in self.registry.evidence}
        symptoms = {name: self._prepared.get(name) or read_symptoms(each) for name, each in new.items()}
        if new:
            self._prepared.clear()
        alone = [failure for name, failure in new.items() if self._is_read_alone(failure, symptoms[name])]
        failed = self._read_alone(alone, symptoms, step) if alone else {}
        if grouped := {name: symptoms[name] for name in new if name not in self.registry.evidence}:
            for name in grouped:
                self._record(new[name], step, [], symptoms[name], "offline")
            self._offline.add(grouped, step)
            if self._model and not self._per_failure:
                review = ModelReview(self._client, self.embedder, self.registry, self._sample, self._row)
                failed |= review.review([name for name in grouped if name not in failed])
            self.registry.moved.difference_update(grouped)
        if alone:
            self.settle()  # The model is shown these patterns from now on, so they must stay as they are.
        if failed and self._model and not self.fallbacks:
            _log.warning("%s gave no answer for some failures, so they are grouped offline.", self._model.name)
        self.fallbacks += len(failed)
        for name, why in failed.items():
            self._unsaved_failures[name]["judge"] = f"offline, since the model failed: {storable(why)}"

    def repeat(self, failure: str, name: str, step: int) -> None:
        """Record under a new name that a failure has happened again."""
        self.registry.add(name, self.registry.evidence[failure]._replace(step=step))
        self._unsaved_failures[name] = {**self._row(failure), "id": name}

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
        row = self._row(trial_id)
        return self.registry.causes.get(trial_id) or (row["cause"] if row.get("judge") == "model" else "")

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
            tables.put(self._database, "failures", [list(row.values()) for row in self._unsaved_failures.values()])
            for table, rows in self._unsaved.items():
                tables.put(self._database, table, rows)
            save_registry(self._database, self.registry, changed, self._step)
            self._sample.save(self._database)
        self._saved |= {pattern.id: copy(pattern) for pattern in changed}
        self._unsaved.clear()
        self._unsaved_failures.clear()

    def reach(self, step: int) -> None:
        self._step = max(self._step, step)

    def _anchor_edited_patterns(self) -> None:
        """Keep the failures of edited patterns in place, and put some in the sample so that similar ones join them."""
        registry, sample = self.registry, self._sample
        edited = [failures for pattern, failures in registry.members().items() if registry.patterns[pattern].edited]
        fixed = {failure for failures in edited for failure in failures}
        sample.settle(each for each in sample.exemplars.values() if not fixed.isdisjoint(each.loose))
        anchors = [failure for failures in edited for failure in sorted(failures)[:_ANCHORS_PER_EDITED_PATTERN]]
        for row in filter(None, map(self._row, anchors)):
            if (symptoms := Symptoms.from_json(row["signs"])) not in sample.exemplars:
                sample.add(row["id"], symptoms, loose=False)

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
    def _client(self) -> ChatClient:
        assert self._model is not None
        return ChatClient(self._model, self._journal)

    def _is_read_alone(self, failure: Trial, symptoms: Symptoms) -> bool:
        """Whether the model reads this failure by itself. It must if only the trace can explain the failure."""
        has_a_cause = symptoms.is_explained or failure.expected is not None or says_why(failure.feedback)
        return self._model is not None and (self._per_failure or (failure.trace is not None and not has_a_cause))

    def _read_alone(self, failures: list[Trial], symptoms: dict[str, Symptoms], step: int) -> dict[str, str]:
        """Have the model place each failure. Returns why, for each that it could not."""
        extractor = ModelExtractor(self._client, self.embedder)
        findings = extractor.extract(failures, self.registry.live())
        for failure in failures:
            if finding := findings.get(failure.id):
                patterns = [self._registered(pattern, step) for pattern in finding.patterns]
                self._record(failure, step, patterns, symptoms[failure.id], "model", finding.cause)
                self._sample.add(failure.id, symptoms[failure.id], loose=False)
        return extractor.failures

    def _row(self, failure: str) -> dict[str, Any]:
        """The failure's stored row. Empty if `patterns tag` added it for a scenario with no recorded failure."""
        if failure in self._unsaved_failures:
            return self._unsaved_failures[failure]
        return next(iter(tables.select(self._database, "failures", "id", [failure])), {})

    def _registered(self, pattern: Pattern, step: int) -> str:
        """The id of a pattern that the model gave. The same label, in any case, always names the same pattern."""
        if pattern.id in self.registry.patterns:
            return pattern.id
        name = pattern.label.casefold()
        same = next((known for known in self.registry.live() if known.label.casefold() == name), None)
        return (same or self.registry.register(pattern_id("model", name), pattern.label, pattern.description, step)).id

    def _record(
        self, failure: Trial, step: int, patterns: list[str], symptoms: Symptoms, judge: str, cause: str = ""
    ) -> None:
        where = Evidence(_encodable(failure.scenario), failure.candidate, failure.source, step, tuple(patterns))
        self.registry.add(failure.id, where)
        self._unsaved_failures[failure.id] = {
            "id": failure.id,
            "score": failure.score,
            "input": ends(storable(failure.input), _KEPT_CHARACTERS),
            "feedback": ends(storable(failure.feedback), _KEPT_CHARACTERS),
            "cause": storable(cause) if cause else symptoms.summary(),
            "judge": judge,
            "signs": symptoms.to_json(),
        }
        self.reach(step)

    def _note(self, table: tables.Table, pattern: str, step: int, *values: Any) -> None:
        self._unsaved[table].append((pattern, step, *values))
        self.reach(step)


def _encodable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
