"""Which column fills each field of a trial: the user's choice, the tool's, or the likeliest of the usual ones."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError, suggest
from curricle.core.items import as_tags
from curricle.core.records import digest
from curricle.readers.fields import INPUT, SCORE, TASK, Fields, Record, listing
from curricle.readers.figures import Total
from curricle.readers.formats import PLAIN, Entry, Format, Result
from curricle.readers.messages import conversation, first_request, is_conversation, request_text
from curricle.readers.reasons import stated_reasons
from curricle.readers.records import parse_cell
from curricle.readers.values import as_text, fold, names_a_summary, parse_id, parse_number, parse_score, quote

TRACE = ("trace", "messages", "trajectory", "traj", "conversation", "transcript")
_USUAL_NAMES = {
    "id": ("id", "trial_id", "rollout_id"),
    "scenario": ("scenario", *TASK),
    "score": (*SCORE, "scores"),
    "input": INPUT,
    "feedback": (
        *("feedback", "reason", "rationale", "explanation", "error", "error_message", "comment"),
        *("exception", "traceback", "stderr"),
    ),
    "trace": (*TRACE, "output", "response"),
    "candidate": ("candidate",),
    "model": ("model", "model_name", "model_name_or_path"),
    "tags": ("tags",),
    "output": (
        *("output", "actual_output", "model_output", "prediction", "predicted", "pred", "actual", "got"),
        *("response", "completion", "model_answer"),
    ),
    "expected": (
        *("expected", "expected_output", "expected_answer", "target", "reference", "ground_truth", "gold", "ideal"),
        *("correct_answer", "label"),
    ),
}
NO_TASK = "the task has no name. Fill it in, or say which column has it with --column task=NAME"
_EXIT_CODE = ("exit_code", "returncode")
log = logging.getLogger(__name__)

Rows = Callable[[], Iterable[Entry]]


class Columns:
    """Which of a file's columns fills each field of a trial."""

    def __init__(self, chosen: Mapping[str, str] | None = None, format: Format = PLAIN) -> None:
        self.format = format
        self.chosen = {"scenario" if fold(key) == "task" else fold(key): name for key, name in (chosen or {}).items()}
        for field in self.chosen:
            if field not in _USUAL_NAMES:
                raise InputError(f"A trial has no field {field!r}. {suggest(field, _USUAL_NAMES)}")
        # Other tools' tags name topics, not causes.
        own = format.fields if format is PLAIN else {"tags": (), **format.fields}
        usual = {**_USUAL_NAMES, **own}
        taken = {fold(column) for column in self.chosen.values()}
        self.names = {
            field: [self.chosen[field]] if field in self.chosen else [name for name in names if fold(name) not in taken]
            for field, names in usual.items()
        }
        self.names["score"] = self.names["score"] or ["score"]
        self.filled_by = lru_cache(maxsize=256)(self._filled_by)

    def _filled_by(self, keys: tuple[str, ...]) -> set[str]:
        """The fields that a record with these keys could fill. A file's records mostly share their keys."""
        fields = Fields(dict.fromkeys(keys))
        return {field for field, names in self.names.items() if fields.name(names)}

    def expected(self) -> list[str]:
        """The names that tell a table's header. Words such as `actual` and `gold` turn up in cells too."""
        usual = (names for field, names in self.names.items() if field not in ("output", "expected", "model", "tags"))
        return [*self.chosen.values(), "name", *(name for names in usual for name in names)]


def plain_trials(row: Record, columns: Columns) -> list[Result]:
    """One for each of the row's scores. The id and scenario may be empty. Raises ValueError with the cause."""
    record = row.value
    fields, names = Fields(record), columns.names
    filled = columns.filled_by(tuple(record))

    def value(field: str) -> Any:
        return fields.first(names[field]) if field in filled else None

    is_outage = columns.format.is_outage(record)
    score = None if is_outage else fields.require(names["score"], "Name its column with --column score=NAME")
    trace = _trace(value("trace"))
    request = request_text(value("input")) or (first_request(trace) if is_conversation(trace) else "")
    name, scenario, feedback = parse_id(value("id")), parse_id(value("scenario")), value("feedback")
    output, expected = value("output"), value("expected")
    if (output is None) != (expected is None):  # A column called `answer` stands for whichever is missing.
        answer = fields.first(["answer"])
        blank_output = fields.present(names["output"])
        output, expected = (output, answer) if expected is None else (None if blank_output else answer, expected)
    candidate, model, measure = parse_id(value("candidate")), as_text(value("model")), fields.name(names["score"])
    if scoring := record.get(columns.format.scored_by):
        measure = f"{measure} under {as_text(scoring)}"
    if not (request or feedback or trace) and output is None:
        if names_a_summary(scenario or name) and not isinstance(score, list):
            label, figure = scenario or name, parse_number(score)
            return [Total(name, label, figure, candidate=candidate, model=model, measure=measure, where=row.where)]
        # A file may hold only scores and feedback. A passing row of it has no name and no text, and is no error.
        if not (name or scenario or filled & {"feedback", "id", "scenario"} == {"feedback"}):
            raise ValueError(NO_TASK)
    scores = [parse_score(each) for each in (score if isinstance(score, list) and score else [score])]
    failed = any(each != 1 for each in scores)
    result = Result(
        id=name,
        scenario=scenario or name or (request and digest(request, 12)),
        score=scores[0],
        input=request,
        feedback=_why_it_failed(record, feedback, columns) if failed else as_text(feedback),
        trace=trace,
        output=output,
        expected=expected,
        tags=_tags(value("tags")),
        lower_is_better=columns.format.is_lower_better(record, names["score"][0]),
        candidate=candidate,
        model=model,
        measure=measure,
    )
    return [result, *(replace(result, score=repeat) for repeat in scores[1:])]


def _why_it_failed(record: dict[str, Any], feedback: Any, columns: Columns) -> str:
    lines = [as_text(feedback)]
    if columns.format is PLAIN and "feedback" not in columns.chosen:
        if listed := isinstance(feedback, dict | list) and list(stated_reasons({"reasons": feedback})):
            lines = listed
        lines += stated_reasons(record)
    if (code := parse_id(as_text(Fields(record).first(_EXIT_CODE)))) not in ("", "0"):
        lines.append(f"Exit code {code}.")
    return "\n".join(dict.fromkeys(filter(None, lines)))


def _tags(value: Any) -> tuple[str, ...]:
    if isinstance(value := parse_cell(value), str):
        # A data frame saves a list as Python writes it.
        value = [name for part in re.split("[,;]", value.strip("[]")) if (name := part.strip(" '"))]
    return as_tags(value, "it") if value else ()


def _trace(value: Any) -> Any:
    value = parse_cell(value)
    return conversation(value) if is_conversation(value) else value


def choose_task(path: Path, first_rows: list[Entry], all_rows: Rows) -> list[str]:
    """The likeliest column, if any. Raises InputError if another tells apart rows that it would take for repeats."""
    names = _present([*TASK, "id", "name"], first_rows)
    # Beside a scenario or a task's id, `id` names the run.
    rivals = [name for name in names[1:] if name != "id" or names[0] in ("task", "task_name")]
    seen: dict[tuple[str, str], str] = {}
    for fields in map(Fields, all_rows()) if rivals else ():
        task = as_text(fields.first(names[:1]))
        for rival in rivals:
            if seen.setdefault((rival, task), value := as_text(fields.first([rival]))) != value:
                raise InputError(
                    f"{path}: the rows whose {names[0]!r} is {quote(task)} differ in {rival!r}, so either could name "
                    f"the task. Add --column task={rival}, or --column task={names[0]} if those rows are repeats."
                )
    return names[:1]


def choose_score(path: Path, names: Sequence[str], first_rows: list[Entry], all_rows: Rows, headline: str) -> list[str]:
    """`names` in the order in which to try them. Raises InputError if two disagree and neither is the `headline`.

    A column that holds anything but scores is ignored.
    """
    present = _present(names, first_rows)
    if len(present) < 2:
        return list(names)
    rivals, scored, disagreements = list(present), set[str](), Counter[tuple[str, str]]()
    for fields in map(Fields, all_rows()):
        scores: dict[str, float] = {}
        for name in list(rivals):
            try:
                if (score := parse_score(fields.first([name]))) is not None:
                    scores[name] = score
            except ValueError:
                rivals.remove(name)
        scored.update(scores)
        disagreements.update((a, b) for a, b in combinations(scores, 2) if _disagree(scores[a], scores[b]))
    rivals = [name for name in rivals if name in scored]
    leader = next((name for name in rivals if headline and re.fullmatch(headline, name, re.IGNORECASE)), None)
    if disputed := [pair for pair in disagreements if set(pair) <= set(rivals)]:
        first, second = next((pair for pair in disputed if leader in pair), disputed[0])
        problem = f"{quote(first)} and {quote(second)} disagree on {disagreements[first, second]:,} of its records"
        if leader is None:
            raise InputError(
                f"{path}: {problem}. Which is the score? Name one of {listing(rivals)} with --column score=NAME."
            )
        log.warning("%s: %s. The score is %r. For another, add --column score=NAME.", path, problem, leader)
    # A tool's other metrics measure other things, so none stands in for a missing score.
    return [leader or (rivals or present)[0]] if headline else list(names)


def _present(names: Sequence[str], rows: list[Entry]) -> list[str]:
    return [name for name in names if any(Fields(row).present([name]) for row in rows)]


def _disagree(one: float, other: float) -> bool:
    """A verdict agrees with any grade on its side of 0.5. Two grades must be equal."""
    return (one >= 0.5) != (other >= 0.5) if {one, other} & {0, 1} else abs(one - other) > 0.005
