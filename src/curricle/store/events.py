"""A run's decisions: as events, for people to read, and as the facts that its state is built from."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from curricle.core.records import Event
from curricle.store.database import Database, to_json


def add_event(database: Database, event: Event) -> None:
    row = [event.step, event.kind, to_json(event.data), event.rollouts, event.usd, time.time()]
    database.query("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)", row)


def add_aside(database: Database, event: Event) -> None:
    """For an event that running the same command again would repeat, such as a pause."""
    last = database.query("SELECT step, kind, data FROM events WHERE NOT superseded ORDER BY id DESC LIMIT 1")
    if not last or tuple(last[0]) != (event.step, event.kind, to_json(event.data)):
        add_event(database, event)


def supersede_events(database: Database) -> None:
    database.query("UPDATE events SET superseded = 1")


def read_events(database: Database) -> Iterator[Event]:
    for row in database.stream("SELECT * FROM events WHERE NOT superseded ORDER BY id"):
        yield Event(row["step"], row["kind"], json.loads(row["data"]), row["rollouts"], row["usd"])


def add_facts(database: Database, facts: Iterable[tuple[int, str, Mapping[str, Any]]]) -> None:
    """Each is a step, a kind and its fields."""
    database.many(
        "INSERT INTO facts VALUES (NULL, ?, ?, ?)", [(step, kind, to_json(data)) for step, kind, data in facts]
    )


def read_facts(database: Database) -> Iterator[tuple[int, str, dict[str, Any]]]:
    for step, kind, data in database.stream("SELECT step, kind, data FROM facts ORDER BY id"):
        yield step, kind, json.loads(data)
