"""The split in which a run recorded each item, and which tasks are therefore held out."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from curricle.core.items import some
from curricle.core.records import Item, Split
from curricle.store.database import Database, storable

Splits = Mapping[Split, Sequence[Item]]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
"""From the one that a search sees most of to the one that it never sees."""


def recorded_splits(database: Database) -> dict[Split, list[Item]]:
    """With removed items, and without data. Empty until there is a score, since nothing is learned before that."""
    sql = "SELECT split, id, input FROM items WHERE EXISTS (SELECT 1 FROM rollouts WHERE score IS NOT NULL)"
    splits: dict[Split, list[Item]] = {}
    for split, name, text in database.stream(sql):
        splits.setdefault(split, []).append(Item(name, None, text))
    return splits


def input_key(text: str) -> str:
    """Inputs that differ only in spacing or letter case are the same input."""
    return " ".join(text.casefold().split())


def unseen(split: Split, splits: Splits, recorded: Splits) -> list[Item]:
    """The split's items, without those whose input is or once was in an earlier split, under any id."""
    seen = [item for one in SPLITS[: SPLITS.index(split)] for item in (*splits[one], *recorded.get(one, ()))]
    inputs, ids = {input_key(item.input) for item in seen} - {""}, {item.id for item in seen}
    if len(inputs) == 1 < len(seen):  # An input that all items share tells none of them apart.
        inputs = set()

    def was_seen(item: Item) -> bool:
        if item.input and inputs:
            return input_key(item.input) in inputs or input_key(storable(item.input)) in inputs
        return not item.input and storable(item.id) in ids

    return [item for item in splits[split] if not was_seen(item)]


def leave_out_seen(split: Split, splits: Splits, recorded: Splits) -> list[Item]:
    """As `unseen`, with a word to the user."""
    kept = unseen(split, splits, recorded)
    if lost := sorted({item.id for item in splits[split]} - {item.id for item in kept}):
        logging.getLogger("curricle").warning(
            "Left out of the %s tasks, since the search sees or has seen the same input: %s.", split, some(lost)
        )
    return kept
