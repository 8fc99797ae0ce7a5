"""A run's items, and restarting its search without losing its rollouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from curricle.store import patterns
from curricle.store.database import Database
from curricle.store.events import supersede_events

ItemRow = tuple[str, str, int, str, str, str]
"""A split, id, position, fingerprint, input and category."""


class StoredItem(NamedTuple):
    split: str
    id: str
    fingerprint: str
    removed: bool


def items(database: Database) -> list[StoredItem]:
    return [StoredItem(*row) for row in database.query(f"SELECT {', '.join(StoredItem._fields)} FROM items")]


def set_items(database: Database, rows: Sequence[ItemRow]) -> None:
    """Any other item is marked as removed."""
    columns = "split, id, position, fingerprint, input, category"
    database.query("UPDATE items SET removed = 1")
    database.many(f"INSERT OR REPLACE INTO items ({columns}) VALUES (?, ?, ?, ?, ?, ?)", rows)


def has_scores(database: Database) -> bool:
    return bool(database.query("SELECT 1 FROM rollouts WHERE score IS NOT NULL LIMIT 1"))


def has_patches(database: Database) -> bool:
    return bool(database.query("SELECT 1 FROM journal WHERE kind = 'patch' LIMIT 1"))


def start_again(database: Database, *, keep_items: bool) -> None:
    """Recorded rollouts stay, and are found again by the search that follows."""
    for table in ("facts",) if keep_items else ("facts", "items", "candidates"):
        database.query(f"DELETE FROM {table}")
    database.query("DELETE FROM meta WHERE key = 'settled'")
    supersede_events(database)


def rescale(database: Database, earlier: Sequence[float], now: Sequence[float]) -> None:
    """Put the scores on another range. What counted as a failure may no longer, so the patterns start again too."""
    (was_low, was_high), (low, high) = earlier, now
    shift, scale = (was_low - low) / (high - low), (was_high - was_low) / (high - low)
    database.query("UPDATE rollouts SET score = min(max(? + ? * score, 0), 1)", [shift, scale])
    start_again(database, keep_items=True)
    patterns.clear(database, *patterns.TABLES)
    database.query("DELETE FROM meta WHERE key IN ('pattern_sample', 'pattern_fit')")
