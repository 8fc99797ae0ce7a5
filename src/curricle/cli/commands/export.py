"""curricle export"""

from __future__ import annotations

import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from curricle.cli.options import AsJson, Run
from curricle.cli.terminal import print_json, say
from curricle.core.errors import InputError
from curricle.curriculum.candidates import best_so_far, find_candidate, stored_harness
from curricle.execution.folders import write_harness
from curricle.report import export as tables
from curricle.report.files import new_folder, writing
from curricle.store.database import Database
from curricle.store.events import read_events


class What(StrEnum):
    rollouts = "rollouts"
    decisions = "decisions"
    harness = "harness"


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


_SUFFIXES = {".csv": Format.csv, ".jsonl": Format.jsonl, ".ndjson": Format.jsonl, "": Format.jsonl}
_log = logging.getLogger("curricle")


def export(
    what: Annotated[What, typer.Argument(case_sensitive=False, help="What to export.")],
    run: Run,
    candidate: Annotated[str | None, typer.Argument(help="Whose harness. By default, the best so far.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A file for rows, or a new folder for a harness.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(case_sensitive=False, help="By default, the file's ending, or else jsonl.")
    ] = None,
    traces: Annotated[bool, typer.Option("--traces", help="Include each rollout's trace.")] = False,
    as_json: AsJson = False,
) -> None:
    """Export any candidate's harness as a folder, or rollouts or decisions as JSON Lines or CSV."""
    if what is What.harness:
        if output is None or format or traces:
            raise InputError("A harness is written as a folder. Give --output DIR, and neither --format nor --traces.")
        _export_harness(run, candidate, output, as_json)
    elif candidate or as_json:
        raise InputError(f"A candidate and --json are for `export harness`. Leave them out to export {what}.")
    else:
        _export_rows(what, run, output, format, traces)


def _export_harness(run: Path, given: str | None, output: Path, as_json: bool) -> None:
    with Database.read(run) as database:
        name = find_candidate(database, best_so_far(read_events(database)) if given is None else given)
        harness = stored_harness(database, name)
    with new_folder(output) as folder:
        write_harness(harness, folder)
    if masked := [file for file, text in harness.items() if "[secret" in text]:
        _log.warning("The run folder holds no keys, so put them back in place of [secret] in: %s", ", ".join(masked))
    if as_json:
        print_json({"candidate": name, "folder": str(output.resolve())})
    else:
        say(f"Wrote {name}{', the best so far,' * (given is None)} to {output}")


def _export_rows(what: What, run: Path, output: Path | None, format: Format | None, traces: bool) -> None:
    if traces and what is What.decisions:
        raise InputError("Decisions have no traces. Leave out --traces, or export rollouts.")
    if (format := format or _SUFFIXES.get(output.suffix.lower() if output else "")) is None:
        raise InputError(f"The name {output} gives no format. End it in .jsonl or .csv, or give --format.")
    with Database.read(run) as database:
        if what is What.rollouts:
            rows, columns = tables.rollouts(database, traces=traces), [*tables.ROLLOUT_COLUMNS, *["trace"] * traces]
        else:
            rows, columns = tables.decisions(database), [*tables.DECISION_COLUMNS]
        lines = tables.as_csv(rows, columns) if format is Format.csv else tables.as_json_lines(rows)
        if output is None:
            sys.stdout.buffer.writelines(line.encode() for line in lines)
            sys.stdout.buffer.flush()
            return
        # Excel reads UTF-8 only after a byte-order mark.
        with writing(output, database, "utf-8-sig" if format is Format.csv else "utf-8") as file:
            file.writelines(lines)
