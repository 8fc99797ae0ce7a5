"""AutoSaddler's V2 run folders and V1 pattern registries.

Only training rollouts are read: a pattern made from a development case would leak it to the optimizer.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Source, Trial, Unreadable, digest
from curricle.readers import are, limits
from curricle.readers.fields import Record, dig, entries, mapping, objects
from curricle.readers.formats import Format, Origin, Trials
from curricle.readers.messages import conversation
from curricle.readers.records import json_records, read_json
from curricle.readers.text import mentions, read_text
from curricle.readers.values import as_text, parse_id, quote

log = logging.getLogger(__name__)

EVENTS = "events.jsonl"
REGISTRIES = ("pattern_registry.json.gz", "pattern_registry.json")
SOURCES: dict[str, Source] = {"train_before": "pre_patch", "train_after": "post_patch"}

_SCHEMA = "autosaddler-event/v1"
_FEEDBACK_KEYS = ("validation_rationale", "feedback", "rationale", "error")

_Tags = dict[tuple[str, str, str], list[tuple[Any, Any]]]
"""For each failure, the label and the root cause of every pattern that it is under."""


def main_file(folder: Path) -> Path | None:
    """The one file that stands for a run folder. The rest holds working copies and development traces."""
    if mentions(folder / EVENTS, '"autosaddler-event/'):
        return folder / EVENTS
    return next((folder / name for name in REGISTRIES if (folder / name).is_file()), None)


def _sources_and_tags(path: Path) -> tuple[dict[str, Source], _Tags]:
    """Each training evaluation's source, and what the ActiveSaddler policy extracted by candidate, case and source."""
    sources: dict[str, Source] = {}
    labels: dict[str, Any] = {}
    tags: _Tags = defaultdict(list)
    for event in entries(json_records(path)):
        payload = mapping(event.get("payload"))
        if event.get("event_type") == "EvaluationStarted" and as_text(payload.get("purpose")) in SOURCES:
            sources[as_text(event.get("operation_id"))] = SOURCES[payload["purpose"]]
        elif payload.get("namespace") == "autosaddler.curriculum" and payload.get("change") == "patterns_extracted":
            labels |= {as_text(new.get("pattern_id")): new.get("label") for new in objects(payload.get("new_patterns"))}
            for tag in objects(payload.get("tags")):
                key = (as_text(tag.get("candidate_id")), as_text(tag.get("case_id")), as_text(tag.get("source")))
                tags[key].append((labels.get(as_text(tag.get("pattern_id"))), tag.get("root_cause")))
    return sources, tags


def _read_event(record: Record, origin: Origin) -> Trials:
    event, (sources, tags) = record.value, origin.document
    if event["schema_version"] != _SCHEMA:
        raise ValueError(f"its schema is {quote(event['schema_version'])}, and curricle reads only {_SCHEMA!r}")
    payload = mapping(event.get("payload"))
    source = sources.get(as_text(payload.get("evaluation_operation_id")))
    if source and event.get("event_type") in ("EvaluationAttemptCompleted", "EvaluationAttemptFailed"):
        lost = {**payload, "metadata": {"error": payload.get("error_kind")}}
        observation = mapping(payload.get("observation")) or lost
        name = digest([event.get("run_id"), event.get("operation_id")])
        key = (as_text(payload.get("candidate_id")), as_text(payload.get("case_id")), source)
        yield _tagged(observed_trial(name, observation, source, origin.file.parent), tags[key])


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


def _read_registry(record: Record, origin: Origin) -> Trials:
    """Each tagged (harness, trace, scenario) is one failure, however many patterns it is under."""
    failures: _Tags = defaultdict(list)
    for name, pattern in record.value["patterns"].items():
        label, tuples = dig(pattern, "label"), dig(pattern, "tuples")
        if not label or not isinstance(tuples, list) or not all(dig(entry, "scenario_id") for entry in tuples):
            yield Unreadable(
                f"{record.where}, pattern {quote(name)}", "it needs a label, and tuples with a scenario_id"
            )
            continue
        history = {_failure_key(entry): entry.get("root_cause") for entry in objects(pattern.get("evidence_history"))}
        for key in map(_failure_key, tuples):
            failures[key].append((label, history.get(key) or dig(pattern, "evidence", key[2])))
    for (harness, trace_dir, scenario), tags in failures.items():
        trial = Trial(digest([harness, trace_dir, scenario]), scenario, 0.0, candidate=f"harness-{harness}")
        yield _tagged(trial, tags)


EVENT_LOG = Format(
    "autosaddler",
    lambda entry: as_text(entry.get("schema_version")).startswith("autosaddler-event/"),
    _read_event,
    summary=_sources_and_tags,
)
REGISTRY = Format(
    "autosaddler", lambda entry: isinstance(entry.get("patterns"), dict) and "metadata" in entry, _read_registry
)


def _failure_key(entry: dict[str, Any]) -> tuple[str, str, str]:
    return as_text(entry.get("harness_idx")), as_text(entry.get("trace_dir")), as_text(entry.get("scenario_id"))


def _tagged(trial: Trial, tags: list[tuple[Any, Any]]) -> Trial:
    if not tags or trial.score in (None, 1):
        return trial
    labels, causes = (
        tuple(dict.fromkeys(text for each in column if (text := as_text(each).strip())))
        for column in zip(*tags, strict=True)
    )
    return replace(trial, feedback="\n".join(filter(None, [*(causes or labels), trial.feedback])), tags=labels)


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
