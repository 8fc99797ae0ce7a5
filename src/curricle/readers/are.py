"""What ARE writes for GAIA2: `output.jsonl`, and traces in its `lite` and `hf` forms.

ARE gives every outage a score of 0. A judge's outage shows as an exception, the agent model's only in the trace.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Trial, Unreadable, digest
from curricle.readers.fields import Record, convert, dig, entries, mapping, objects
from curricle.readers.figures import check_figures
from curricle.readers.formats import Format, Origin, Result, Trials
from curricle.readers.messages import Message, conversation, first_request, tool_call
from curricle.readers.records import json_records, read_json
from curricle.readers.text import mentions
from curricle.readers.values import as_text, parse_id, parse_score

OUTPUT = "output.jsonl"
TRACE_FOLDERS = ("lite", "hf")

_DECISIONS = {"Valid": 1.0, "Invalid": 0.0}
_MODEL_ERROR = re.compile(r"ERROR:\s+\*\*\*\s+Error: (LLMEngineException.*(?:\nException: .*)?)")
_PROMPT_TOO_LONG = re.compile(r"context.?(window|length)|prompt.{0,10}too.?long", re.IGNORECASE)
_REQUEST = re.compile(r"^Message: (.*?)(?:\nAlready read: |\Z)", re.MULTILINE | re.DOTALL)
_EVENT_ID = re.compile(r"-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STATS = "benchmark_stats.json"


@dataclass
class _Saved:
    """What ARE saved of one rollout: its row of `output.jsonl` and its two traces. Any may be missing."""

    row: dict[str, Any] = field(default_factory=dict)
    lite: dict[str, Any] = field(default_factory=dict)
    hf: dict[str, Any] = field(default_factory=dict)

    def attach(self, trace: Any) -> None:
        """The first trace in each form is kept."""
        if "completed_events" in mapping(trace):
            self.hf = self.hf or trace
        elif _is_trace(trace):
            self.lite = self.lite or trace


def _is_row(record: Any) -> bool:
    return isinstance(record, dict) and "trace_id" in record and "has_exception" in mapping(record.get("metadata"))


def _is_trace(record: Any) -> bool:
    return isinstance(record, dict) and ("per_agent_interaction_histories" in record or "completed_events" in record)


def is_are_folder(folder: Path) -> bool:
    if mentions(folder / OUTPUT, '"has_exception"'):
        return True
    try:
        trace = next((path for name in TRACE_FOLDERS for path in (folder / name).glob("*.json")), None)
        return trace is not None and _is_trace(read_json(trace))
    except InputError:
        return False


def check_run(folder: Path) -> None:
    if (path := folder / _STATS).is_file():
        stated = mapping(dig(read_json(path), "statistics", "global"))
        check_figures(path, read_are_run(folder), stated.get("total_runs"), stated.get("success_runs"))


def read_are_run(folder: Path) -> Trials:
    """Every run in an output folder, with those whose row ARE overwrote when it ran several configs."""
    rows = list(json_records(folder / OUTPUT)) if (folder / OUTPUT).is_file() else []
    yield from ROWS.trials(rows, Origin(folder / OUTPUT, folder))
    names = {path.name for kind in (*TRACE_FOLDERS, "") for path in (folder / kind).glob("[!.]*.json")}
    names -= {_STATS, *map(_trace_name, filter(_is_row, entries(rows)))}
    unlisted = [Record(str(folder / name), name) for name in sorted(names)]
    yield from convert(unlisted, lambda record: _read_run(_Saved(), folder, record.value))


def _trace_name(row: dict[str, Any]) -> str:
    """The path is relative to wherever ARE was started, so only its last part helps."""
    return PureWindowsPath(as_text(row["trace_id"])).name


def _read_row(row: Record, origin: Origin) -> Trials:
    return _read_run(_Saved(row.value), origin.file.parent, _trace_name(row.value))


def _read_trace(trace: Record, origin: Origin) -> Trials:
    run, folder = _Saved(), origin.file.parent
    run.attach(trace.value)
    return _read_run(run, folder.parent, origin.file.name) if folder.name in TRACE_FOLDERS else _read_run(run, folder)


ROWS = Format("are", _is_row, _read_row)
TRACES = Format("are", _is_trace, _read_trace)


def _read_run(run: _Saved, folder: Path, name: str = "") -> Trials:
    """The run's trial, with the traces that have this name. A scenario that was never run gives nothing."""
    for path in (folder / kind / name for kind in (*TRACE_FOLDERS, "")):
        if len(name) < 256 and path.is_file():
            try:
                run.attach(read_json(path))
            except InputError as error:
                yield Unreadable(str(path), str(error))
    if run.row or run.lite or dig(run.hf, "metadata", "simulation", "model_id") or _decision(run):
        yield _trial(run, folder)


def _decision(run: _Saved) -> str:
    return as_text(run.lite.get("validation_decision") or dig(run.hf, "metadata", "annotation", "validation_decision"))


def _trial(run: _Saved, folder: Path) -> Trial:
    facts = mapping(run.row.get("metadata")) or mapping(dig(run.hf, "metadata", "definition"))
    scenario = parse_id(facts.get("scenario_id") or run.row.get("task_id") or run.lite.get("scenario_id"))
    if not scenario:
        raise ValueError("it has no scenario_id")
    histories = [conversation(history) for history in mapping(run.lite.get("per_agent_interaction_histories")).values()]
    messages = [message for history in histories for message in history] or _messages_of_events(run.hf)
    score, feedback = _verdict(run, facts, histories)
    return Result(
        id=f"{scenario}-{digest(run.lite or run.hf or [run.row, folder.resolve().name], 10)}",
        scenario=scenario,
        score=score,
        input=request_in(messages),
        feedback=feedback,
        trace=messages or None,
        model=as_text(run.lite.get("model_id") or dig(run.hf, "metadata", "simulation", "model_id")),
        measure="score",
    )


def _verdict(run: _Saved, facts: dict[str, Any], histories: list[list[Message]]) -> tuple[float | None, str]:
    rationale = as_text(facts.get("rationale") or run.lite.get("validation_rationale"))
    if facts.get("has_exception") or rationale == "Exception":
        kind = as_text(facts.get("exception_type")) or "Exception"
        reason = f"{kind}: {as_text(facts.get('exception_message')) or 'ARE could not finish the scenario.'}"
        # Running out of time is the harness's doing.
        return (0.0 if kind == "ScenarioTimeoutError" else None), reason
    score = parse_score(run.row.get("score")) if run.row else _DECISIONS.get(_decision(run))
    if score is None or facts.get("status") == "no_validation":
        return None, "ARE did not judge the scenario."
    return verdict_on_history(score, "" if rationale == "None" else rationale, histories)


def verdict_on_history(score: float, rationale: str, histories: list[list[Message]]) -> tuple[float | None, str]:
    """ARE's score and rationale, unless an agent's conversation shows that its model was down."""
    if score < 1 and (error := next(filter(None, map(_unanswered_model_error, histories)), "")):
        return (0.0, error) if _PROMPT_TOO_LONG.search(error) else (None, f"The agent's model did not answer. {error}")
    return score, _EVENT_ID.sub("", rationale)


def request_in(messages: list[Message]) -> str:
    """What the user asked, without the envelope that ARE puts around it."""
    request = first_request(messages)
    return found[1] if (found := _REQUEST.search(request)) else request


def _unanswered_model_error(history: list[Message]) -> str:
    """The model's error, unless the model replied after it."""
    for message in reversed(history):
        if message["role"] == "assistant":
            break
        if error := _MODEL_ERROR.search(message["content"]):
            return " ".join(error[1].split())
    return ""


def _messages_of_events(trace: dict[str, Any]) -> list[Message]:
    """The hf form has no conversation, but it lists what the user said and what the agent did."""
    messages: list[Message] = []
    for event in objects(trace.get("completed_events")):
        action = mapping(event.get("action"))
        arguments = {as_text(argument.get("name")): argument.get("value") for argument in objects(action.get("args"))}
        if action.get("function") == "send_message_to_agent":
            messages.append({"role": "user", "content": as_text(arguments.get("content"))})
        elif event.get("event_type") == "AGENT":
            call = tool_call(f"{action.get('app')}__{action.get('function')}", arguments)
            error = dig(event, "metadata", "exception")
            result = f"Error: {error}" if error else as_text(dig(event, "metadata", "return_value"))
            messages += [
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "content": result},
            ]
    return messages
