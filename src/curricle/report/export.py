"""Rollouts and decisions as rows, and rows as JSON Lines or CSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from curricle.core.secrets import redact
from curricle.patterns.storage import load_registry
from curricle.report.text import visible
from curricle.store import summaries
from curricle.store.database import Database

Row = dict[str, Any]

ROLLOUT_COLUMNS = (
    *("id", "time", "step", "candidate", "split", "item", "purpose", "score", "outcome", "usd"),
    *("patterns", "input", "feedback", "output"),
)
DECISION_COLUMNS = (
    *("time", "step", "kind", "action", "pattern", "candidate", "parent", "accepted", "reason", "judge"),
    *("rollouts", "usd", "details"),
)
_CELL_CHARACTERS = 32_000  # Excel's cells end at 32,767 UTF-16 units.
# Where a spreadsheet expects semicolons or tabs, it starts new cells after those and after line breaks, quoted or not.
_FORMULA = re.compile(
    r"""(?:^|(?<=[;\t\n]))(?=(?:[^\S\t\n]|["'\ufeff])*+[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\n])"""
)


def rollouts(database: Database, *, traces: bool = False) -> Iterator[Row]:
    """Oldest first."""
    registry = load_registry(database)
    for row in _ingested(database) if database.kind == "ingest" else _recorded(database, traces):
        is_grouped = row["outcome"] != "outage" and row["failure"] in registry.evidence
        row["patterns"] = registry.patterns_of(row["failure"]) if is_grouped else []
        yield {column: row.get(column) for column in (*ROLLOUT_COLUMNS, *["trace"] * traces)}


def _recorded(database: Database, traces: bool) -> Iterator[Row]:
    for row in summaries.rollout_rows(database, traces=traces):
        parsed = {name: _parsed(row[name] or "null") for name in ("output", "trace")}
        yield {**row, **parsed, "time": _time(row["time"]), "outcome": "outage" if row["score"] is None else "scored"}


def _ingested(database: Database) -> Iterator[Row]:
    outcomes = {"passes": "passed", "failures": "failed", "outages": "outage"}
    for row in summaries.ingested_rows(database):
        yield {**row, "id": row["failure"] or row["id"], "outcome": outcomes[row["outcome"]]}


def decisions(database: Database) -> Iterator[Row]:
    """The run's events and people's edits, oldest first."""
    events, edits = summaries.event_and_edit_rows(database)
    rows = []
    for event in events:
        data = _parsed(event["data"])
        data["pattern"] = data.pop("arm", None)
        if isinstance(data.get("best"), str):
            data["candidate"] = data.pop("best")
        rows.append({**event, **data, "data": data, **{name: event[name] for name in ("rollouts", "usd")}})
    for edit in edits:
        data = _parsed(edit["data"])
        pattern = next(iter(data.get("patterns") or ()), data.get("id"))
        named = {"kind": "edit", "action": edit["kind"], "pattern": pattern, "judge": "manual"}
        rows.append(
            {"time": edit["time"], "step": data.get("step", 0), "reason": data.get("reason"), **named, "data": data}
        )
    for row in sorted(rows, key=lambda row: row["step"]):
        details = {
            name: value for name, value in row["data"].items() if name not in DECISION_COLUMNS or row[name] != value
        }
        row |= {"time": _time(row["time"]), "details": details}
        yield {column: row.get(column) for column in DECISION_COLUMNS}


def as_json_lines(rows: Iterable[Row]) -> Iterator[str]:
    return (redact(json.dumps(row, allow_nan=False)) + "\n" for row in rows)


def as_csv(rows: Iterable[Row], columns: Sequence[str]) -> Iterator[str]:
    for cells in chain([columns], ([cell(row[column]) for column in columns] for row in rows)):
        line = io.StringIO()
        csv.writer(line).writerow(cells)
        yield line.getvalue()


def cell(value: Any) -> Any:
    """Numbers stay numbers. Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    if value is None or isinstance(value, int | float):
        return value
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False) if value else ""
    text = _FORMULA.sub("'", visible(value))
    units = text.encode("utf-16-le")
    if len(units) <= 2 * _CELL_CHARACTERS:
        return text
    return units[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore") + " […]"


def _parsed(stored: str) -> Any:
    """NaN and the infinities, which a rollout's output may hold, are not JSON."""
    return json.loads(stored, parse_constant=lambda name: None)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
