"""The store of one `curricle eval`, which holds one harness's rollouts on one split."""

from __future__ import annotations

import json
from collections.abc import Sequence

from curricle.core.items import fingerprint
from curricle.core.records import Item, Split
from curricle.store.database import Database, storable


def keep_items(database: Database, split: Split, items: Sequence[Item]) -> None:
    """Record the items. The rollouts of one that has been edited go, and so do outages, which are tried again."""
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
