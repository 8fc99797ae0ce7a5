"""What the report, `status`, `compare` and the export read from a run."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from curricle.core.records import Item, Split
from curricle.store.database import Database
from curricle.store.splits import recorded_splits, unseen

Row = dict[str, Any]
Scores = dict[str, dict[str, list[float]]]
"""By item and candidate, oldest first."""

_PAGE = 200


class StoredCandidate(NamedTuple):
    parent: str | None
    step: int


def split_sizes(database: Database) -> dict[str, int]:
    return {
        row[0]: row[1] for row in database.query("SELECT split, count(*) FROM items WHERE NOT removed GROUP BY split")
    }


def items(database: Database, split: Split) -> list[Item]:
    """Without their data, which the store does not keep."""
    rows = database.query(
        "SELECT id, input, category FROM items WHERE split = ? AND NOT removed ORDER BY position", [split]
    )
    return [Item(name, None, text, category) for name, text, category in rows]


def is_test_held_out(database: Database) -> bool:
    tasks = items(database, "test")
    return unseen("test", {"train": (), "validation": (), "test": tasks}, recorded_splits(database)) == tasks


def tested(database: Database) -> set[str]:
    """The candidates whose test rollouts still stand."""
    return {name for (name,) in database.query("SELECT DISTINCT candidate FROM standing_rollouts WHERE split = 'test'")}


def last_written(database: Database) -> float | None:
    sql = "SELECT max(time) FROM (SELECT time FROM events UNION ALL SELECT time FROM rollouts)"
    time: float | None = database.query(sql)[0][0]
    return time


def candidates(database: Database) -> dict[str, StoredCandidate]:
    """Oldest first."""
    rows = database.query("SELECT id, parent, step FROM candidates ORDER BY rowid")
    return {name: StoredCandidate(parent, step) for name, parent, step in rows}


def component_hashes(database: Database, candidate: str) -> dict[str, str]:
    hashes: dict[str, str] = json.loads(
        database.query("SELECT components FROM candidates WHERE id = ?", [candidate])[0][0]
    )
    return hashes


def text(database: Database, hashed: str) -> str:
    return str(database.query("SELECT text FROM texts WHERE hash = ?", [hashed])[0][0])


def scores(database: Database, split: Split) -> Scores:
    found: Scores = defaultdict(lambda: defaultdict(list))
    sql = "SELECT item, candidate, score FROM standing_rollouts WHERE split = ? AND score IS NOT NULL ORDER BY id"
    for item, candidate, score in database.stream(sql, [split]):
        found[item][candidate].append(score)
    return found


def scores_by_task(database: Database, candidate: str, split: Split) -> dict[str, list[float | None]]:
    """One score per request. None is an outage that no retry made good."""
    sql = (
        "SELECT item, max(score) FROM standing_rollouts WHERE candidate = ? AND split = ?"
        " GROUP BY slot ORDER BY min(id)"
    )
    scores: dict[str, list[float | None]] = {}
    for task, score in database.stream(sql, [candidate, split]):
        scores.setdefault(task, []).append(score)
    return scores


def worst_feedback(database: Database, split: Split, candidate: str) -> dict[str, str]:
    """By item, the feedback on the candidate's lowest score."""
    sql = """
        SELECT item, feedback, min(score) FROM standing_rollouts
        WHERE split = ? AND candidate = ? AND score IS NOT NULL GROUP BY item
    """
    return {item: feedback for item, feedback, _ in database.stream(sql, [split, candidate])}


def output_and_trace(database: Database, slot: str) -> tuple[Any, Any]:
    sql = "SELECT output, text FROM rollouts LEFT JOIN texts ON hash = trace WHERE slot = ? ORDER BY id DESC LIMIT 1"
    output, trace = next(iter(database.query(sql, [slot])), (None, None))
    return json.loads(output or "null"), json.loads(trace or "null")


def pull_probabilities(database: Database) -> Iterator[tuple[str, int, float]]:
    sql = "SELECT pattern, step, probability FROM pattern_ratings WHERE probability IS NOT NULL"
    return ((pattern, step, probability) for pattern, step, probability in database.stream(sql))


def rollout_costs(database: Database) -> dict[str, tuple[int, int, float]]:
    """By purpose, the search's rollouts, the outages among them, and their price."""
    sql = """
        SELECT purpose, count(*), count(*) - count(score), total(usd) FROM rollouts
        WHERE split != 'test' GROUP BY 1
    """
    return {purpose: (rollouts, outages, usd) for purpose, rollouts, outages, usd in database.query(sql)}


def outages_in_tests(database: Database) -> int:
    return int(database.query("SELECT count(*) FROM rollouts WHERE split = 'test' AND score IS NULL")[0][0])


def call_costs(database: Database) -> list[tuple[str, float]]:
    """By kind, the price of everything but rollouts."""
    rows = database.query("SELECT kind, total(usd) FROM journal WHERE usd > 0 GROUP BY 1")
    return [(kind, usd) for kind, usd in rows]


def ingested_counts(database: Database) -> Iterator[tuple[str, str, str, int]]:
    """Candidate, scenario, outcome and count, in the order in which the candidates were first read."""
    sql = "SELECT candidate, scenario, outcome, count(*) FROM ingested GROUP BY 1, 2, 3 ORDER BY min(step), 1"
    return ((candidate, scenario, outcome, count) for candidate, scenario, outcome, count in database.stream(sql))


def rollout_rows(database: Database, *, traces: bool) -> Iterator[Row]:
    sql = f"""
        SELECT r.id, time, step, candidate, r.split, item, score, usd, slot AS failure,
            CASE WHEN purpose = 'test' AND (superseded OR removed) THEN 'earlier test' ELSE purpose END AS purpose,
            input, feedback, output, {"(SELECT text FROM texts WHERE hash = trace)" if traces else "NULL"} AS trace
        FROM rollouts r LEFT JOIN items i ON i.split = r.split AND i.id = item
        WHERE r.id > ? ORDER BY r.id LIMIT {_PAGE}
    """
    return _pages(database, sql, 0)


def ingested_rows(database: Database) -> Iterator[Row]:
    sql = f"""
        SELECT hash AS id, step, candidate, scenario AS item, 'ingest' AS purpose,
            outcome, failure, score, input, feedback
        FROM ingested LEFT JOIN failures ON failures.id = failure WHERE hash > ? ORDER BY hash LIMIT {_PAGE}
    """
    return _pages(database, sql, "")


def event_and_edit_rows(database: Database) -> tuple[list[Row], list[Row]]:
    with database.transaction(writes=False):
        events = database.query("SELECT * FROM events WHERE NOT superseded ORDER BY id")
        edits = database.query("SELECT * FROM edits ORDER BY id")
    return list(map(dict, events)), list(map(dict, edits))


def _pages(database: Database, sql: str, after: int | str) -> Iterator[Row]:
    """A page at a time, so that a slow consumer holds no lock on the run."""
    while page := database.query(sql, [after]):
        yield from map(dict, page)
        after = page[-1]["id"]
