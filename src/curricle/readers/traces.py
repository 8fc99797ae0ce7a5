"""Recorded runs from a file or a folder, whichever tool wrote them."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from curricle.core.errors import InputError, suggest
from curricle.core.records import Trial, Unreadable, digest
from curricle.readers import are, autosaddler_runs, harbor, inspect_logs, limits
from curricle.readers.columns import choose_score, choose_task
from curricle.readers.fields import Fields, Record, listing, objects
from curricle.readers.figures import Figure, Total, checked_totals
from curricle.readers.formats import PLAIN, Entry, Origin
from curricle.readers.joins import Traces, trajectories_in
from curricle.readers.options import ReadOptions, Where
from curricle.readers.plain_trials import NO_TASK, Columns, plain_trials
from curricle.readers.records import check_rows
from curricle.readers.result_files import LOOK_AHEAD, TOOLS, ResultFile, has_own_reader, look_ahead
from curricle.readers.swe_bench import SWE_BENCH
from curricle.readers.table_tools import DSPY_METRIC
from curricle.readers.text import check_file, mentions, suffix_of
from curricle.readers.values import as_text, unescaped

log = logging.getLogger(__name__)

FORMATS = ("jsonl", "csv", "openai-chat", "are", "harbor", "inspect", "autosaddler", *(tool.name for tool in TOOLS))

Trials = Iterator[Trial | Unreadable]

_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".eval", ".xlsx", ".parquet")
_FLAT_FORMATS = (None, "jsonl", "csv", "openai-chat")


def read_traces(path: str | Path, **options: Unpack[ReadOptions]) -> Trials:
    """Stream the trials, and the records that could not be read. Raises InputError if there is no trial at all.

    The same files always give the same ids.
    """
    return _at_least_one(_distinct_ids(_Reader(Path(path), options).read()), Path(path))


def read_for_verdict(path: Path, options: ReadOptions) -> Iterator[Trial]:
    """The trials and any rows of totals. A record that cannot be read is an error, as it could change the verdict."""
    for trial in _Reader(path, {**options, "for_verdict": True}).read():
        if isinstance(trial, Unreadable):
            raise InputError(f"{trial.where}: {trial.problem}.")
        yield trial


class _Reader:
    def __init__(self, root: Path, options: ReadOptions) -> None:
        self._root, self._options = root, options
        self._for_verdict = options.get("for_verdict", False)
        self._format = (options.get("format") or "").lower() or None
        if self._format and self._format not in FORMATS:
            raise InputError(f"There is no format {self._format!r}. {suggest(self._format, FORMATS)}")
        self._columns = Columns(options.get("columns"))
        self._score_name = self._columns.chosen.get("score")
        self._where = Where(options.get("where"))
        self._traces = Traces(paths) if (paths := options.get("traces")) else None
        self._visited: set[Path] = set()

    def read(self) -> Trials:
        yield from self._path(self._root)
        self._where.check(self._root)
        if self._traces and (unjoined := self._traces.unjoined):
            log.warning(
                "%d of the %d runs in %s, such as %r, have no trace of their own: none has that id, or several do.",
                *(len(unjoined), len(unjoined) + self._traces.joined, self._root, unjoined[0]),
            )

    @cached_property
    def _trajectories(self) -> Traces | None:
        files = trajectories_in(self._root) if self._root.is_dir() else []
        return Traces(files) if files else None

    def _chosen(self, trials: Iterable[Trial | Unreadable]) -> Trials:
        """For the formats with readers of their own, --where sees the trial's fields."""
        return (trial for trial in trials if isinstance(trial, Unreadable) or self._where.keeps(vars(trial)))

    def _path(self, path: Path) -> Trials:
        if os.path.isdir(path):
            return self._folder(path)
        if self._allows("harbor") and os.path.isfile(path):
            if path.name == "result.json" and (
                harbor.is_job_folder(path.parent) or harbor.is_trial_folder(path.parent)
            ):
                return self._folder(path.parent)
            if path.name == "trajectory.json" and harbor.is_trial_folder(path.resolve().parent.parent):
                return self._folder(path.resolve().parent.parent)
        return self._file(path)

    def _allows(self, format: str) -> bool:
        return self._format in (None, format)

    def _folder(self, folder: Path) -> Trials:
        if folder.resolve() in self._visited:  # A link may lead back up.
            return
        self._visited.add(folder.resolve())
        if self._allows("harbor") and harbor.is_trial_folder(folder):
            yield from self._chosen([harbor.read_harbor_trial(folder, self._score_name)])
            return
        if self._allows("autosaddler") and (main_file := autosaddler_runs.main_file(folder)):
            yield from self._file(main_file)
            return
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
        if self._allows("are") and are.is_are_folder(folder):
            are.check_run(folder)
            yield from self._chosen(are.read_are_run(folder))
            entries = [e for e in entries if e.name not in (are.OUTPUT, *are.TRACE_FOLDERS) and e.suffix != ".json"]
        elif harbor.is_job_folder(folder):
            harbor.check_job(folder, self._score_name)
            entries = [entry for entry in entries if entry.name not in harbor.JOB_FILES]
        for entry in entries:
            try:
                if entry.is_dir():
                    yield from self._folder(entry)
                elif _holds_data(entry):
                    yield from _one_problem_if_no_trial(self._file(entry))
            except (InputError, OSError) as error:
                yield _unreadable(str(entry), error)

    def _file(self, path: Path) -> Trials:
        if suffix_of(path) == ".eval":
            yield from self._chosen(inspect_logs.read_eval_log(path, self._score_name, self._for_verdict))
            return
        if self._for_verdict:
            check_rows(path, self._columns.expected())
        file = ResultFile(Origin(path, self._root), self._options, self._columns.expected())
        if self._for_verdict and file.format is PLAIN:
            check_file(path, limits.FILE_SIZE)
        if self._allows("are") and any(map(are.is_are_row, file.first)):
            yield from self._chosen(are.read_are_output(path))
        elif self._allows("autosaddler") and any(map(autosaddler_runs.is_event, file.first)):
            yield from self._chosen(autosaddler_runs.read_events(path))
        else:
            yield from self._records(path, file)

    def _records(self, path: Path, file: ResultFile) -> Trials:
        start, records = look_ahead(self._rows(file, self._where, warn=True))
        columns = self._columns_of(file, start)
        if file.format is not PLAIN and (first := next((r.value for r in start if isinstance(r, Record)), None)):
            stated = file.format.stated(first, columns.names["score"][0], file.origin) if objects([first]) else {}
            # A tool's figure is of all its runs, whichever of them are wanted.
            scoring = {
                name: list(values) for name, values in self._where.wanted.items() if name == file.format.scored_by
            }
            Figure(str(path), **stated).check(self._trials(file, self._rows(file, Where(scoring)), columns))
        traces = self._traces or (self._trajectories if file.format is SWE_BENCH else None)
        copies: Counter[str] = Counter()
        for trial in checked_totals(self._trials(file, records, columns)):
            if isinstance(trial, Trial):
                trial = traces.join(trial, path) if traces else trial
                trial = trial if trial.id or self._for_verdict else _named(trial, copies)
            if self._for_verdict or not isinstance(trial, Total):
                yield trial

    def _rows(self, file: ResultFile, where: Where, *, warn: bool = False) -> Iterator[Record | Unreadable]:
        """The file's records that `where` lets through, in one scoring."""
        field = file.format.scored_by if file.format.scored_by not in where.wanted else ""
        scorings: dict[str, None] = {}
        for record in file.rows():
            if isinstance(record, Record) and isinstance(record.value, dict):
                if field:
                    scorings[scoring := as_text(record.value.get(field))] = None
                    if scoring != next(iter(scorings)):
                        continue
                if where.wanted and not has_own_reader(record.value) and not where.keeps(record.value):
                    continue
            yield record
        if len(scorings) > 1 and warn:
            log.warning(
                "%s scores each run under %s. Only the first was read. For another, add --where %s=NAME.",
                *(file.origin.file, listing(scorings), field),
            )

    def _columns_of(self, file: ResultFile, start: list[Record | Unreadable]) -> Columns:
        path, columns, is_whole = file.origin.file, Columns(self._columns.chosen, file.format), len(start) < LOOK_AHEAD
        rows = objects([record.value for record in start if isinstance(record, Record)])
        if not rows or has_own_reader(rows[0]):
            return columns

        def all_rows() -> Iterable[Entry]:
            records = start if is_whole else self._rows(file, self._where)
            return (r.value for r in records if isinstance(r, Record) and isinstance(r.value, dict))

        if "score" not in columns.chosen and "score" not in columns.functions:
            # DSPy's table may pass for a plain one, with a program's own `score` beside the metric.
            usual = [*columns.names["score"], *filter(DSPY_METRIC.fullmatch, list(rows[0])[-1:])]
            names = usual if file.format is PLAIN else file.format.scores(rows) or ["score"]
            columns.names["score"] = choose_score(path, names, rows, all_rows, file.format.headline)
        if self._for_verdict and file.format is PLAIN and "scenario" not in columns.chosen:
            columns.names["scenario"] = [] if "id" in columns.chosen else choose_task(path, rows, all_rows)
        _check_columns(path, rows, columns, sure=is_whole or file.is_table)
        return columns

    def _trials(self, file: ResultFile, records: Iterable[Record | Unreadable], columns: Columns) -> Trials:
        for record in records:
            yield from [record] if isinstance(record, Unreadable) else self._record(file, record, columns)

    def _record(self, file: ResultFile, record: Record, columns: Columns) -> Trials:
        path, value = file.origin.file, record.value
        try:
            is_plain = self._format in _FLAT_FORMATS and (file.is_table or self._format or not has_own_reader(value))
            if is_plain or columns.format is not PLAIN:
                for trial in plain_trials(record, columns):
                    if self._for_verdict and not trial.scenario:
                        raise ValueError(NO_TASK)
                    yield _unescaped(trial) if self._for_verdict and file.is_table else trial
            elif self._allows("inspect") and inspect_logs.is_inspect_log(value):
                yield from self._chosen(inspect_logs.read_json_log(record, self._score_name, self._for_verdict))
            elif self._allows("are") and are.is_are_trace(value):
                yield from self._chosen(are.read_are_trace(path, record))
            elif self._allows("harbor") and harbor.is_harbor_result(value):
                yield from self._chosen([harbor.harbor_trial(value, self._score_name)])
            elif self._allows("autosaddler") and autosaddler_runs.is_registry(value):
                yield from self._chosen(autosaddler_runs.read_registry(record))
            else:
                raise ValueError(f"it is not in the format {self._format!r}. Leave the format out to have it detected")
        except ValueError as error:
            yield _unreadable(record.where, error)


def _holds_data(path: Path) -> bool:
    if suffix_of(path) == ".xml":
        return mentions(path, "<testsuite")
    return suffix_of(path) in _DATA_SUFFIXES and path.name not in inspect_logs.INDEX_FILES


def _check_columns(path: Path, first_rows: list[dict[str, Any]], columns: Columns, *, sure: bool) -> None:
    """Stop a misspelt column before it fills the registry with empty failures. In JSON it may yet turn up."""
    rows = [row for row in first_rows if Fields(row).present(columns.names["score"])]
    for field, column in columns.chosen.items():
        if rows and not any(Fields(row).present([column]) for row in rows):
            problem = f"{path}: there is no column {column!r} for the {field} among {listing(rows[0])}."
            if sure:
                raise InputError(f"{problem} Check its spelling.")
            log.warning("%s It may come further down.", problem)


def _unescaped(trial: Trial) -> Trial:
    """Without the apostrophes that `curricle eval` puts before cells that a spreadsheet would take for formulas."""
    texts = {name: text for name, text in vars(trial).items() if isinstance(text, str) and "'" in text}
    return replace(trial, **{name: unescaped(text) for name, text in texts.items()}) if texts else trial  # type: ignore[arg-type]


def _unreadable(where: str, error: Exception) -> Unreadable:
    return Unreadable(where, str(error).removeprefix(where).lstrip(":, ").rstrip("."))


def _content(trial: Trial) -> str:
    return digest([trial.scenario, trial.score, trial.input, trial.feedback, trial.trace, trial.candidate], 12)


def _named(trial: Trial, copies: Counter[str]) -> Trial:
    """An id from the content, which outlasts renaming, sorting and appending to the file. Repeats are counted."""
    name = _content(trial)
    copies[name] += 1
    name += f"-{copies[name]}" * (copies[name] > 1)
    # The same feedback twice does not make two runs one scenario.
    return replace(trial, id=name, scenario=trial.scenario or name)


def _distinct_ids(trials: Trials) -> Trials:
    """Different trials under one id are all kept. A copy of a trial keeps its id, so that it adds nothing."""
    first_content: dict[str, str] = {}
    for trial in trials:
        if isinstance(trial, Trial):
            content = _content(trial)
            if first_content.setdefault(trial.id, content) != content:
                trial = replace(trial, id=f"{trial.id}~{content[:8]}")
        yield trial


def _until_first_trial(trials: Trials) -> tuple[list[Unreadable], Iterable[Trial | Unreadable] | None]:
    """The problems before the first trial, and the rest of the stream: None if no trial ever comes."""
    problems: list[Unreadable] = []
    for trial in trials:
        if isinstance(trial, Trial):
            return problems, chain([trial], trials)
        problems.append(trial)
        if len(problems) > limits.UNREADABLE_AT_START:
            break
    return problems, None


def _one_problem_if_no_trial(trials: Trials) -> Trials:
    """A data file that holds no runs is reported once, and not once for each row."""
    problems, rest = _until_first_trial(trials)
    yield from problems[:1] if rest is None else chain(problems, rest)


def _at_least_one(trials: Trials, path: Path) -> Trials:
    problems, rest = _until_first_trial(trials)
    if rest is not None:
        yield from chain(problems, rest)
    elif problems:
        raise InputError(f"No run could be read. {problems[0].where}: {problems[0].problem}.")
    else:
        raise InputError(f"{path} holds no recorded runs with scores. Give results in one of: {', '.join(FORMATS)}.")
