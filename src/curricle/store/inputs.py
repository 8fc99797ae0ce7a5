"""The items of a search or of a `curricle eval`, and what is kept when either starts again."""

from __future__ import annotations

import json
from collections.abc import Sequence

from curricle.core.items import fingerprint
from curricle.core.records import Item, Split
from curricle.store import patterns
from curricle.store.database import Database, storable
from curricle.store.events import supersede_events

ItemRow = tuple[str, str, int, str, str, str]
"""A split, id, position, fingerprint, input and category."""


def fingerprints(database: Database, *, with_removed: bool) -> dict[tuple[str, str], str]:
    """By split and id."""
    rows = database.query("SELECT split, id, fingerprint, removed FROM items")
    return {(split, name): content for split, name, content, removed in rows if with_removed or not removed}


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


def set_evaluated_items(database: Database, split: Split, items: Sequence[Item]) -> None:
    """The rollouts of one that has been edited go, and so do outages, which are tried again."""
    rows = [(split, storable(item.id), position, fingerprint(item)) for position, item in enumerate(items)]
    with database.transaction():
        before = {row[0]: row[1] for row in database.query("SELECT id, fingerprint FROM items")}
        edited = json.dumps([name for _, name, _, content in rows if before.get(name, content) != content])
        database.query("DELETE FROM rollouts WHERE score IS NULL OR item IN (SELECT value FROM json_each(?))", [edited])
        database.query("DELETE FROM journal")
        database.many(
            "INSERT OR REPLACE INTO items (split, id, position, fingerprint, input) VALUES (?, ?, ?, ?, '')", rows
        )


def forget_rollouts(database: Database) -> None:
    with database.transaction():
        database.query("DELETE FROM texts WHERE hash IN (SELECT trace FROM rollouts)")
        database.query("DELETE FROM rollouts")
        database.query("DELETE FROM journal")


def totals(database: Database) -> tuple[int, float]:
    """The rollouts in the store, and their price."""
    count, usd = database.query("SELECT count(*), total(usd) FROM rollouts")[0]
    return count, usd
