"""Recorded runs from a file or a folder, whichever tool wrote them."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Unpack

from curricle.core.errors import InputError, suggest
from curricle.core.records import Trial, Unreadable, digest
from curricle.readers import are, autosaddler_runs, harbor, inspect_logs, limits
from curricle.readers.fields import Fields, Record, convert, entries, listing, strictly, unreadable
from curricle.readers.figures import Total, check_figures, checked_totals
from curricle.readers.formats import PLAIN, Entry, Origin, Records, Trials
from curricle.readers.joins import Traces, trajectories_in
from curricle.readers.options import ReadOptions, Where
from curricle.readers.plain_trials import NO_TASK, Columns, choose_score, choose_task, plain_trials
from curricle.readers.records import check_rows
from curricle.readers.result_files import LOOK_AHEAD, TOOLS, ResultFile, look_ahead
from curricle.readers.swe_bench import SWE_BENCH
from curricle.readers.table_tools import DSPY_METRIC
from curricle.readers.text import check_file, mentions, suffix_of
from curricle.readers.values import as_text, numbered, unescaped

log = logging.getLogger(__name__)

_FLAT_FORMATS = ("jsonl", "csv", "openai-chat")
FORMATS = (*_FLAT_FORMATS, *dict.fromkeys(tool.name for tool in TOOLS))

_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".eval", ".xlsx", ".parquet")


def read_traces(path: str | Path, **options: Unpack[ReadOptions]) -> Trials:
    """Stream the trials, and the records that could not be read. Raises InputError if there is no trial at all.

    The same files always give the same ids.
    """
    trials = _one_problem_if_no_trial(_distinct_ids(_Reader(Path(path), options).read()))
    start = list(islice(trials, 2))
    if not start:
        raise InputError(f"{path} holds no recorded runs with scores. Give results in one of: {', '.join(FORMATS)}.")
    if len(start) == 1 and isinstance(start[0], Unreadable):
        raise InputError(f"No run could be read. {start[0].where}: {start[0].problem}.")
    yield from chain(start, trials)


def read_for_verdict(path: Path, options: ReadOptions) -> Iterator[Trial]:
    """The trials and any rows of totals. A record that cannot be read is an error, as it could change the verdict."""
    return strictly(_Reader(path, {**options, "for_verdict": True}).read())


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
        members = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$", "__MACOSX")))
        if self._allows("are") and are.is_are_folder(folder):
            are.check_run(folder)
            yield from self._chosen(are.read_are_run(folder))
            members = [e for e in members if e.name not in (are.OUTPUT, *are.TRACE_FOLDERS) and e.suffix != ".json"]
        elif harbor.is_job_folder(folder):
            harbor.check_job(folder, self._score_name)
            members = [entry for entry in members if entry.name not in harbor.JOB_FILES]
        for entry in members:
            try:
                if entry.is_dir():
                    yield from self._folder(entry)
                elif _holds_data(entry):
                    yield from _one_problem_if_no_trial(self._file(entry))
            except (InputError, OSError) as error:
                yield unreadable(str(entry), error)

    def _file(self, path: Path) -> Trials:
        origin = Origin(path, self._root, score=self._score_name, for_verdict=self._for_verdict)
        if suffix_of(path) == ".eval":
            yield from self._chosen(inspect_logs.read_eval_log(origin))
            return
        if self._for_verdict:
            check_rows(path, self._columns.expected())
        file = ResultFile(origin, self._options, self._columns.expected())
        if self._for_verdict and (file.format is PLAIN or file.format.read):
            check_file(path, limits.FILE_SIZE)
        yield from self._chosen(file.format.trials(file.rows(), file.origin)) if file.format.read else self._table(file)

    def _table(self, file: ResultFile) -> Trials:
        """The trials of a file whose runs are rows, with columns to choose from."""
        path = file.origin.file
        start, records = look_ahead(self._rows(file, self._where, warn=True))
        columns = self._columns_of(file, start)
        if first := next(entries(start), None):
            stated = file.format.stated(first, columns.names["score"][0], file.origin)
            # A tool's figure is of all its runs, whichever of them are wanted.
            scoring = {
                name: list(values) for name, values in self._where.wanted.items() if name == file.format.scored_by
            }
            check_figures(path, self._trials(file, self._rows(file, Where(scoring)), columns), **stated)
        traces = self._traces or (self._trajectories if file.format is SWE_BENCH else None)
        copies: Counter[str] = Counter()
        for trial in checked_totals(self._trials(file, records, columns)):
            if isinstance(trial, Trial):
                trial = traces.join(trial, path) if traces else trial
                trial = trial if trial.id or self._for_verdict else _named(trial, copies)
            if self._for_verdict or not isinstance(trial, Total):
                yield trial

    def _rows(self, file: ResultFile, where: Where, *, warn: bool = False) -> Records:
        """The file's records that `where` lets through, in one scoring."""
        field = file.format.scored_by if file.format.scored_by not in where.wanted else ""
        scorings: dict[str, None] = {}
        for record in file.rows():
            if isinstance(record, Record):
                if field:
                    scorings[scoring := as_text(record.value.get(field))] = None
                    if scoring != next(iter(scorings)):
                        continue
                if not where.keeps(record.value):
                    continue
            yield record
        if len(scorings) > 1 and warn:
            log.warning(
                "%s scores each run under %s. Only the first was read. For another, add --where %s=NAME.",
                *(file.origin.file, listing(scorings), field),
            )

    def _columns_of(self, file: ResultFile, start: list[Record | Unreadable]) -> Columns:
        path, columns, is_whole = file.origin.file, Columns(self._columns.chosen, file.format), len(start) < LOOK_AHEAD
        if not (rows := list(entries(start))):
            return columns

        def all_rows() -> Iterable[Entry]:
            return rows if is_whole else entries(self._rows(file, self._where))

        if "score" not in columns.chosen:
            # DSPy's table may pass for a plain one, with a program's own `score` beside the metric.
            usual = [*columns.names["score"], *filter(DSPY_METRIC.fullmatch, list(rows[0])[-1:])]
            names = usual if file.format is PLAIN else file.format.scores(rows) or ["score"]
            columns.names["score"] = choose_score(path, names, rows, all_rows, file.format.headline)
        if self._for_verdict and file.format is PLAIN and "scenario" not in columns.chosen:
            columns.names["scenario"] = [] if "id" in columns.chosen else choose_task(path, rows, all_rows)
        _check_columns(path, rows, columns, sure=is_whole or file.is_table)
        return columns

    def _trials(self, file: ResultFile, records: Records, columns: Columns) -> Trials:
        def read(record: Record) -> Iterator[Trial]:
            if file.format is PLAIN and self._format not in (None, *_FLAT_FORMATS):
                raise ValueError(f"it is not in the format {self._format!r}. Leave the format out to have it detected")
            for trial in plain_trials(record, columns):
                if self._for_verdict and not trial.scenario:
                    raise ValueError(NO_TASK)
                yield _unescaped(trial) if self._for_verdict and file.is_table else trial

        return convert(records, read)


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


def _content(trial: Trial) -> str:
    return digest([trial.scenario, trial.score, trial.input, trial.feedback, trial.trace, trial.candidate], 12)


def _named(trial: Trial, copies: Counter[str]) -> Trial:
    """An id from the content, which outlasts renaming, sorting and appending to the file. Repeats are counted."""
    name = numbered(_content(trial), copies)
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


def _one_problem_if_no_trial(trials: Trials) -> Trials:
    """What holds no runs is reported once, and not once for each row."""
    problems: list[Unreadable] = []
    for trial in islice(trials, limits.UNREADABLE_AT_START + 1):
        if isinstance(trial, Trial):
            yield from chain(problems, [trial], trials)
            return
        problems.append(trial)
    yield from problems[:1]
