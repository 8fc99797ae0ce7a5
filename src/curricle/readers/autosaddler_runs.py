"""AutoSaddler's V2 run folders and V1 pattern registries.

Only training rollouts are read: a pattern made from a development case would leak it to the optimizer.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Source, Trial, Unreadable, digest
from curricle.readers import are, limits
from curricle.readers.fields import Record, dig, mapping, objects
from curricle.readers.json_files import json_records, read_json
from curricle.readers.messages import conversation
from curricle.readers.text import mentions, read_text
from curricle.readers.values import as_text, parse_id, quote

log = logging.getLogger(__name__)

EVENTS = "events.jsonl"
REGISTRIES = ("pattern_registry.json.gz", "pattern_registry.json")
SOURCES: dict[str, Source] = {"train_before": "pre_patch", "train_after": "post_patch"}

_SCHEMA = "autosaddler-event/v1"
_FEEDBACK_KEYS = ("validation_rationale", "feedback", "rationale", "error")


@dataclass
class _Tags:
    labels: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)

    def add(self, label: Any, cause: Any) -> None:
        for known, text in ((self.labels, as_text(label).strip()), (self.causes, as_text(cause).strip())):
            if text and text not in known:
                known.append(text)


def is_event(record: Any) -> bool:
    return as_text(dig(record, "schema_version")).startswith("autosaddler-event/")


def is_registry(record: Any) -> bool:
    return isinstance(dig(record, "patterns"), dict) and "metadata" in record


def main_file(folder: Path) -> Path | None:
    """The one file that stands for a run folder. The rest holds working copies and development traces."""
    if mentions(folder / EVENTS, '"autosaddler-event/'):
        return folder / EVENTS
    return next((folder / name for name in REGISTRIES if (folder / name).is_file()), None)


def read_events(path: Path) -> Iterator[Trial | Unreadable]:
    tags = _tags_in_events(path)  # They are recorded after the rollouts that they describe.
    sources: dict[str, Source] = {}
    for record in json_records(path):
        if isinstance(record, Unreadable):
            yield record
            continue
        event = record.value
        if dig(event, "schema_version") != _SCHEMA:
            schema = quote(dig(event, "schema_version"))
            yield Unreadable(record.where, f"its schema is {schema}, and curricle reads only {_SCHEMA!r}")
            continue
        kind, payload = event.get("event_type"), mapping(event.get("payload"))
        source = sources.get(as_text(payload.get("evaluation_operation_id")))
        if kind == "EvaluationStarted" and as_text(payload.get("purpose")) in SOURCES:
            sources[as_text(event.get("operation_id"))] = SOURCES[payload["purpose"]]
        elif source and kind in ("EvaluationAttemptCompleted", "EvaluationAttemptFailed"):
            lost = {**payload, "metadata": {"error": payload.get("error_kind")}}
            observation = mapping(payload.get("observation")) or lost
            name = digest([event.get("run_id"), event.get("operation_id")])
            key = (as_text(payload.get("candidate_id")), as_text(payload.get("case_id")), source)
            try:
                yield _tagged(observed_trial(name, observation, source, path.parent), tags.get(key))
            except ValueError as error:
                yield Unreadable(record.where, str(error))


def observed_trial(name: str, observation: Mapping[str, Any], source: Source, run_dir: Path) -> Trial:
    """A trial from an Observation in its JSON form. Raises ValueError."""
    scenario = parse_id(observation.get("case_id"))
    if not scenario:
        raise ValueError("the rollout has no case_id")
    score = _score(observation)
    trace = _artifact(run_dir, dig(observation, "trace", "uri")) if score != 1 else None
    notes = {**mapping(observation.get("metadata")), **mapping(trace)}
    feedback = next((as_text(notes[key]) for key in _FEEDBACK_KEYS if notes.get(key) not in (None, "", "None")), "")
    messages = conversation(dig(trace, "interactions"))
    if score is not None:
        score, feedback = are.verdict_on_history(score, feedback, [messages])
    candidate = as_text(observation.get("candidate_id")).removeprefix("sha256:")[:12]
    return Trial(name, scenario, score, are.request_in(messages), feedback, messages or trace, candidate, source)


def read_registry(record: Record) -> Iterator[Trial | Unreadable]:
    """Each tagged (harness, trace, scenario) is one failure, however many patterns it is under."""
    failures: dict[tuple[str, str, str], _Tags] = {}
    for name, pattern in record.value["patterns"].items():
        label, entries = dig(pattern, "label"), dig(pattern, "tuples")
        if not label or not isinstance(entries, list) or not all(dig(entry, "scenario_id") for entry in entries):
            yield Unreadable(
                f"{record.where}, pattern {quote(name)}", "it needs a label, and tuples with a scenario_id"
            )
            continue
        history = {_failure_key(entry): entry.get("root_cause") for entry in objects(pattern.get("evidence_history"))}
        for key in map(_failure_key, entries):
            failures.setdefault(key, _Tags()).add(label, history.get(key) or dig(pattern, "evidence", key[2]))
    for (harness, trace_dir, scenario), tags in failures.items():
        trial = Trial(digest([harness, trace_dir, scenario]), scenario, 0.0, candidate=f"harness-{harness}")
        yield _tagged(trial, tags)


def _failure_key(entry: dict[str, Any]) -> tuple[str, str, str]:
    return as_text(entry.get("harness_idx")), as_text(entry.get("trace_dir")), as_text(entry.get("scenario_id"))


def _tags_in_events(path: Path) -> dict[tuple[str, str, str], _Tags]:
    """What the ActiveSaddler policy extracted, by candidate, case and source."""
    labels: dict[str, Any] = {}
    tags: dict[tuple[str, str, str], _Tags] = {}
    for record in json_records(path):
        change = dig(record.value, "payload") if isinstance(record, Record) else None
        if dig(change, "namespace") == "autosaddler.curriculum" and dig(change, "change") == "patterns_extracted":
            labels |= {as_text(new.get("pattern_id")): new.get("label") for new in objects(dig(change, "new_patterns"))}
            for tag in objects(dig(change, "tags")):
                key = (as_text(tag.get("candidate_id")), as_text(tag.get("case_id")), as_text(tag.get("source")))
                tags.setdefault(key, _Tags()).add(labels.get(as_text(tag.get("pattern_id"))), tag.get("root_cause"))
    return tags


def _tagged(trial: Trial, tags: _Tags | None) -> Trial:
    if tags is None or trial.score in (None, 1):
        return trial
    feedback = "\n".join(filter(None, [*(tags.causes or tags.labels), trial.feedback]))
    return replace(trial, feedback=feedback, tags=tuple(tags.labels))


def _score(observation: Mapping[str, Any]) -> float | None:
    """AutoSaddler's scores may have any scale, so the disposition says what passed."""
    disposition, score = observation.get("disposition"), observation.get("score")
    if disposition == "task_failure":
        return float(score) if isinstance(score, int | float) and 0 <= score < 1 else 0.0
    return 1.0 if disposition == "success" else None


def _artifact(run_dir: Path, uri: Any) -> Any:
    if not isinstance(uri, str):
        return None
    path = (run_dir / uri).resolve()
    if not path.is_relative_to(run_dir.resolve()):
        raise ValueError(f"its trace {quote(uri)} lies outside the run folder")
    try:
        return read_json(path) if path.suffix == ".json" else read_text(path, limits.RECORD_SIZE)
    except InputError as error:
        log.warning("%s The rollout is kept without its trace.", error)
        return None
