"""Scores by task, for one candidate or for many."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.records import Trial
from curricle.readers.fields import SCORE, TASK, Fields, Record, blame, entries, listing
from curricle.readers.figures import Total
from curricle.readers.formats import Result
from curricle.readers.options import ReadOptions
from curricle.readers.records import read_records
from curricle.readers.traces import read_for_verdict
from curricle.readers.values import as_text, fold, names_a_summary, parse_id, parse_number, parse_score, quote

log = logging.getLogger(__name__)

Scores = dict[str, list[float | None]]
"""Each task's scores, one per repeat. None is an outage."""

_CHARACTERS_KEPT = 5000
_TRIAL_NUMBER = re.compile(r"#[0-9]+$")


@dataclass
class ScoreTable:
    """Recorded scores of many candidates, in the order of the file."""

    tasks: list[str] = field(default_factory=list)
    parents: dict[str, str | None] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)


@dataclass(frozen=True)
class Example:
    """What a task's worst run was given and gave."""

    score: float
    input: str
    output: str
    feedback: str


@dataclass
class Results:
    """One candidate's. A task that appears several times was run several times."""

    scores: Scores = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    """By task, the name that its score has in the file."""
    examples: dict[str, Example] = field(default_factory=dict)
    totals: dict[str, Total] = field(default_factory=dict)
    """The last rows that sum up the others. They are not among the scores."""
    lower_is_better: bool = False
    """Whether the tool says so."""


def read_results(path: str | Path, options: ReadOptions | None = None, *, lower_is_better: bool = False) -> Results:
    results, candidates, first = Results(), set[str](), dict[tuple[str, str], str]()
    for trial in read_for_verdict(Path(path), options or {}):
        task = trial.scenario
        if isinstance(trial, Total):
            results.totals[task] = trial
            continue
        results.scores.setdefault(task, []).append(trial.score)
        candidates.add(trial.candidate)
        _keep_example(results.examples, trial, -1 if lower_is_better else 1)
        if isinstance(trial, Result):
            results.lower_is_better |= trial.lower_is_better
            for kind, name in (("model", trial.model), ("variant", trial.variant)):
                if name and first.setdefault((kind, task), name) != name:
                    raise _mixed(path, kind, [first[kind, task], name])
            if trial.score is not None and results.measures.setdefault(task, trial.measure) != trial.measure:
                found = listing([results.measures[task], trial.measure])
                raise InputError(f"{path} scores {quote(task)} by each of {found}. Give each a file of its own.")
    if len(candidates := candidates - {""}) > 1:
        raise _mixed(path, "candidate", sorted(candidates))
    if not results.scores:
        raise InputError(f"{path} has no rows with scores. It needs a task and a score in each record.")
    return results


def _mixed(path: str | Path, kind: str, names: list[str]) -> InputError:
    return InputError(
        f"{path} mixes the {kind}s {listing(names)}. "
        f"Choose with --old-where {kind}=NAME and --new-where {kind}=NAME, or give each a file of its own."
    )


def _keep_example(examples: dict[str, Example], trial: Trial, sign: int) -> None:
    if trial.score is None or not (trial.input or trial.feedback or trial.output is not None):
        return
    if trial.scenario not in examples or sign * trial.score < sign * examples[trial.scenario].score:
        texts = (as_text(text)[:_CHARACTERS_KEPT] for text in (trial.input, trial.output, trial.feedback))
        examples[trial.scenario] = Example(trial.score, *texts)


def read_score_table(path: str | Path) -> ScoreTable:
    """Columns `candidate`, `parent` and one per task; or `candidate`, `parent`, `task` and `score`.

    `parent` is optional. `name#2` is another trial of `name`.
    """
    table = ScoreTable()
    records = read_records(Path(path), ["candidate", "parent", "task", "score"])
    remarks = _columns_of_remarks(records)
    for record in _without_summary_candidate(records):
        with blame(record.where):
            fields = Fields(record.value)
            candidate = _TRIAL_NUMBER.sub("", _name(fields, ("candidate",)))
            parent = _TRIAL_NUMBER.sub("", parse_id(fields.first(["parent"]))) or None
            known = table.parents.get(candidate)
            if known and parent and known != parent:
                raise ValueError(f"{quote(candidate)} has two parents, {quote(known)} and {quote(parent)}. Keep one")
            table.parents[candidate] = known or parent
            for task, repeats in _cells(record, fields, remarks).items():
                table.scores.setdefault(candidate, {}).setdefault(task, []).extend(repeats)
    table.tasks = list(dict.fromkeys(task for scores in table.scores.values() for task in scores))
    return table


def _name(fields: Fields, names: Sequence[str]) -> str:
    name = parse_id(fields.require(names, "Add that column, or put the column names in a first row"))
    if not name:
        raise ValueError(f"the {names[0]} has no name. Fill it in, or remove the row")
    return name


def _cells(record: Record, fields: Fields, remarks: set[str]) -> Scores:
    if fields.present(TASK) and fields.present(SCORE):
        repeats = score if isinstance(score := fields.require(SCORE), list) and score else [score]
        return {_name(fields, TASK): [parse_score(each) for each in repeats]}
    cells: Scores = {}
    for task, cell in record.value.items():
        if fold(task) not in ("candidate", "parent") and task not in remarks:
            try:
                cells.setdefault(parse_id(task), []).append(parse_score(cell))
            except ValueError as error:
                raise ValueError(f"in column {quote(task)}, {error}") from None
    if not cells:
        raise ValueError("there are no scores. Add a column for each task")
    return cells


def _columns_of_remarks(records: list[Record]) -> set[str]:
    """Columns with text and never a score. One bad cell among scores is an error instead."""
    worded, scored = set(), set()
    for row in entries(records):
        for column, cell in row.items():
            try:
                if column not in scored and parse_number(cell) is not None:
                    scored.add(column)
            except ValueError:
                worded.add(column)
    return worded - scored


def _without_summary_candidate(records: list[Record]) -> list[Record]:
    last = records[-1]
    name = Fields(last.value).first(["candidate"]) if isinstance(last.value, dict) else None
    if len(records) > 1 and isinstance(name, str) and names_a_summary(name):
        log.warning("%s was left out: it looks like a row of totals.", last.where)
        return records[:-1]
    return records
