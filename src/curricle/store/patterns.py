"""The registry's tables, as plain rows."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args

from curricle.store.database import Database

Table = Literal[
    "patterns",
    "evidence",
    "failures",
    "exemplars",
    "ingested",
    "pattern_observations",
    "pattern_pulls",
    "pattern_ratings",
    "pattern_statuses",
    "pattern_claims",
    "loose_failures",
    "message_vectors",
    "pass_statements",
]
TABLES: tuple[Table, ...] = get_args(Table)


def put(database: Database, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert rows. One whose key is there already is updated, and keeps its place."""
    if rows:
        columns = [column["name"] for column in database.query(f"PRAGMA table_info({table})")]
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
        values = ", ".join("?" * len(columns))
        database.many(f"INSERT INTO {table} VALUES ({values}) ON CONFLICT DO UPDATE SET {updates}", rows)


def rows(database: Database, table: Table) -> Iterator[sqlite3.Row]:
    """All of a table that has rowids, oldest first."""
    return database.stream(f"SELECT * FROM {table} ORDER BY rowid")


def clear(database: Database, *tables: Table) -> None:
    for table in tables:
        database.query(f"DELETE FROM {table}")


def select(
    database: Database, table: Table, column: str, values: Iterable[Any], wanted: Sequence[str] = ("*",)
) -> list[dict[str, Any]]:
    """The rows whose `column` holds one of the values."""
    sql = f"SELECT {', '.join(wanted)} FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
    return [dict(row) for row in database.query(sql, [json.dumps(list(values))])]


def evidence(database: Database, failures: Sequence[str] | None = None) -> Iterator[sqlite3.Row]:
    if failures is None:
        return rows(database, "evidence")
    sql = "SELECT * FROM evidence WHERE failure IN (SELECT value FROM json_each(?))"
    return database.stream(sql, [json.dumps(failures)])


def patterns(database: Database) -> list[sqlite3.Row]:
    return database.query(
        "SELECT patterns.*, coalesce(claim, '') AS claim FROM patterns"
        " LEFT JOIN pattern_claims ON pattern = id ORDER BY patterns.rowid"
    )


def evidence_by_tags(database: Database, but: Iterable[str]) -> list[tuple[list[str], list[str], list[str]]]:
    """Each combination of patterns in the evidence, with the failures that have it and their scenarios."""
    sql = """
        SELECT patterns, json_group_array(failure), json_group_array(scenario) FROM evidence
        WHERE failure NOT IN (SELECT value FROM json_each(?)) GROUP BY patterns
    """
    found = database.query(sql, [json.dumps(list(but))])
    return [(tags.split(), json.loads(failures), json.loads(scenarios)) for tags, failures, scenarios in found]


def observation_counts(database: Database) -> list[sqlite3.Row]:
    """Pattern, step, how many of its observations showed it, and how many there were."""
    return database.query("SELECT pattern, step, sum(failed), count(*) FROM pattern_observations GROUP BY 1, 2")


def pulled_steps(database: Database) -> list[sqlite3.Row]:
    return database.query("SELECT DISTINCT pattern, step FROM pattern_pulls")


def latest_ratings(database: Database) -> list[sqlite3.Row]:
    """Each pattern's latest, oldest first."""
    return database.query("SELECT *, max(step) FROM pattern_ratings GROUP BY pattern ORDER BY max(step)")


def has_scenario(database: Database, scenario: str) -> bool:
    """In a search only training scenarios count: a task that steered it would leak."""
    is_search = database.kind == "search"
    where = "items WHERE split = 'train' AND id = ?" if is_search else "ingested WHERE scenario = ?"
    return bool(database.query(f"SELECT 1 FROM {where} LIMIT 1", [scenario]))


def has_ingested(database: Database, step: int) -> bool:
    return bool(database.query("SELECT 1 FROM ingested WHERE step = ? LIMIT 1", [step]))


def ingested_runs(database: Database, step: int) -> Iterator[sqlite3.Row]:
    """Scenario, candidate and failure, which is NULL for a pass."""
    sql = "SELECT scenario, candidate, failure FROM ingested WHERE step = ? AND outcome != 'outages'"
    return database.stream(sql, [step])


def latest_ingested(database: Database, before: int) -> Iterator[sqlite3.Row]:
    """Scenario and hash, of the records from the latest step before this one that ran each scenario."""
    sql = """
        SELECT scenario, hash FROM (
            SELECT scenario, hash, step = max(step) OVER (PARTITION BY scenario) AS is_latest FROM ingested
            WHERE outcome != 'outages' AND step < ?
        ) WHERE is_latest
    """
    return database.stream(sql, [before])


def ingested_scenarios(database: Database) -> Iterator[sqlite3.Row]:
    """Scenario, the latest step that ran it, and the first in which all its runs passed, if any."""
    return database.stream("""
        SELECT scenario, max(step), min(CASE WHEN passed THEN step END) FROM (
            SELECT scenario, step, min(outcome = 'passes') AS passed FROM ingested
            WHERE outcome != 'outages' GROUP BY scenario, step
        ) GROUP BY scenario
    """)


def training_runs(database: Database) -> Iterator[sqlite3.Row]:
    """Candidate, scenario and slot, which is the id of the failure if it failed. Oldest first."""
    sql = "SELECT candidate, item, slot FROM rollouts WHERE split = 'train' AND score IS NOT NULL ORDER BY id"
    return database.stream(sql)
