"""Opens a file of results: finds its records, and the tool that wrote them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Unreadable, digest
from curricle.readers import are, autosaddler_runs, eval_tools, harbor, inspect_logs, table_tools, tau_bench
from curricle.readers.fields import (
    INPUT,
    SCORE,
    TASK,
    Fields,
    Record,
    as_entry,
    convert,
    entries,
    listing,
    mapping,
    objects,
)
from curricle.readers.formats import PLAIN, Format, NoRollouts, Origin, Records
from curricle.readers.options import ReadOptions
from curricle.readers.plain_trials import TRACE
from curricle.readers.records import LINES, json_records, keyed, lists_in, looks_like_json, records_at, select, unwrap
from curricle.readers.runner_reports import JUNIT, junit_records
from curricle.readers.swe_bench import SWE_BENCH
from curricle.readers.tables import table_records
from curricle.readers.text import read_start, suffix_of

TOOLS = (
    *(are.ROWS, are.TRACES, harbor.RESULTS, inspect_logs.JSON_LOG, autosaddler_runs.EVENT_LOG),
    *(autosaddler_runs.REGISTRY, eval_tools.PROMPTFOO, eval_tools.DEEPEVAL, eval_tools.LM_EVAL),
    *(eval_tools.OPENAI_EVALS, tau_bench.TAU, tau_bench.TAU2, SWE_BENCH, JUNIT),
    *(table_tools.CURRICLE, table_tools.LANGSMITH, table_tools.DSPY),
)
LOOK_AHEAD = 100


class ResultFile:
    def __init__(self, origin: Origin, options: ReadOptions, expected: Iterable[str]) -> None:
        self.origin, self._options, self._expected = origin, options, list(expected)
        self._named = (options.get("format") or "").lower()
        self._tools = [tool for tool in TOOLS if self._named in ("", tool.name)]
        self._held: list[Record] | None = None
        self.is_table = False
        known = self._tool_of(list(entries(islice(self._open(), LOOK_AHEAD))))
        # Only DSPy's tables may bear no mark of their own.
        self.format = known or (table_tools.DSPY if self._named == "dspy" else PLAIN)
        self.origin = replace(self.origin, document=self.origin.document or self.format.summary(origin.file))

    def rows(self) -> Records:
        """One record for each run. Every value is an object."""
        for record in self._expanded():
            if self.format.details and isinstance(record, Record):
                row = record.value
                if needed := self._details_needed.get(row["scenario"]):
                    row["scenario"] += f"-{digest(self.format.details(row)[:needed], 8)}"
            yield record

    @cached_property
    def _details_needed(self) -> dict[str, int]:
        """For each scenario, the fewest details that tell its tasks apart. Rows that share them all are repeats."""
        assert self.format.details
        variants: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for row in entries(self._expanded()):
            variants[row["scenario"]].add(tuple(map(digest, self.format.details(row))))
        return {
            scenario: next(n for n in count() if len({details[:n] for details in found}) == len(found))
            for scenario, found in variants.items()
        }

    def _expanded(self) -> Records:
        def expand(record: Record) -> Iterator[Record]:
            try:
                yield from (
                    Record(record.where, row) for row in self.format.expand(as_entry(record.value), self.origin)
                )
            except NoRollouts:
                if self.origin.file == self.origin.root:
                    raise

        return convert(self.format.merge(self._open()), expand)

    def _tool_of(self, values: list[Any]) -> Format | None:
        shapes = {tuple(value): value for value in reversed(objects(values))}.values()
        tools = (tool for tool in self._tools if not (tool.read and self.is_table))
        return next((tool for tool in tools if any(map(tool.matches, shapes))), None)

    def _open(self) -> Records:
        """A file of one JSON value is parsed once. Any other is streamed afresh."""
        path = self.origin.file
        if self._held is not None:
            return iter(self._held)
        if suffix_of(path) == ".xml" or read_start(path).lstrip().startswith((b"<?xml", b"<testsuite")):
            self._held = junit_records(path)
        elif self._named == "csv" or (self._named not in ("jsonl", "openai-chat") and not looks_like_json(path)):
            self.is_table = True
            return table_records(path, self._expected)
        elif inside := self._options.get("records"):
            return convert(json_records(path), lambda record: select(record, inside))
        else:
            start, records = look_ahead(json_records(path))
            if len(start) != 1 or not isinstance(start[0], Record):
                return records
            self._held = self._inside(start[0])
        return iter(self._held)

    def _inside(self, document: Record) -> list[Record]:
        """The records of a file that holds one value."""
        if any(tool.read and tool.matches(mapping(document.value)) for tool in TOOLS):
            return [document]
        for tool in self._tools:
            inner = [record for path in tool.lists for record in records_at(document, path, keys=False)]
            if any(map(tool.matches, entries(inner[:LOOK_AHEAD]))):
                self.origin = replace(self.origin, document=document.value)
                return inner
        if self._tool_of([document.value]):
            return [document]
        inner = list(unwrap(self.origin.file, document))
        # A folder often has a file for each run, and summaries that only look like scores by task.
        if inner != [document] or self.origin.file != self.origin.root:
            return inner
        fields = Fields(mapping(document.value))
        scores = [(self._options.get("columns") or {}).get("score", ""), *SCORE]
        lists = lists_in(document.value)
        scored = [path for path, rows in lists.items() if Fields(rows[0]).present(scores)]
        is_line = suffix_of(self.origin.file) in LINES
        is_run = fields.present(scores) and (is_line or fields.present([*TASK, *INPUT, *TRACE]) or not scored)
        if is_run or not isinstance(document.value, dict):
            return inner
        are_runs = [Fields(mapping(value)).present(scores) for value in document.value.values()]
        if (all(are_runs) and (len(are_runs) > 1 or not scored)) or (self._options.get("traces") and not scored):
            return keyed(document)
        if lists:
            raise InputError(
                f"{self.origin.file} is in no known format. It has {listing(document.value)}. "
                f"Say where its records are with --records PATH: there are lists at {listing(scored or lists)}."
            )
        is_by_task = not fields.present((self._options.get("columns") or {}).values())
        return keyed(document) if is_by_task and self._options.get("for_verdict") else inner


def look_ahead(records: Records) -> tuple[list[Record | Unreadable], Records]:
    """The first records, and all of them."""
    start = list(islice(records, LOOK_AHEAD))
    return start, chain(start, records)
