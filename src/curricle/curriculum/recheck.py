"""Whether the scores of an earlier sitting still stand.

A score belongs to its harness, its task and its evaluator. `identity` refuses a change to the first two. An
evaluator can be seen only in part, so when there is cause for doubt, a few old rollouts are repeated.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

from curricle.core.errors import OverBudget
from curricle.core.items import some, splits
from curricle.core.records import SEED, Scored, Setup, digest
from curricle.execution.ledger import Ledger
from curricle.store.database import Database, storable
from curricle.store.exclusions import excluded
from curricle.store.rollouts import RolloutTable

TRUSTED_SECONDS = 3600
"""For this long after a rollout, an evaluator whose code and settings are unchanged is taken to be the same."""
WRITTEN_AT = "@"
"""In a part of an evaluator, it may follow the digest, with the time at which that file was written."""
_ROUND, _MOST = 8, 32  # Old rollouts to repeat at a time, and in all.
_CONFIRMED = 0.9  # How often a score that a change has moved is expected to stay moved. By noise, half do.
_ODDS, _ODDS_AFTER_AN_EDIT = 15, 1.5  # Five scores that stay moved, or one.
_SAME = 1e-6
_EVALUATOR = "evaluator"


def note_evaluator(database: Database, setup: Setup, key: str = _EVALUATOR) -> None:
    """The standing scores are this evaluator's, as of now."""
    after, _ = RolloutTable(database).last(tests=False)
    # In a dict, a digest would pass for a key if its file were called `api_key.py`.
    parts = sorted(setup.evaluator.items())
    database.set_meta(key, {"parts": parts, "time": time.time(), "after": after})


def edited_parts(database: Database, setup: Setup, key: str = _EVALUATOR) -> list[str]:
    """Since `note_evaluator`. A file that was written while rollouts ran is their output, and no edit."""
    if (noted := database.meta(key)) is None:  # The run is from before format 3.
        return []
    was, now = dict(noted["parts"]), {storable(name): part for name, part in setup.evaluator.items()}
    last_rollout, edited = RolloutTable(database).last_time(), []
    for name in sorted(was | now):
        hashed, _, written = now.get(name, "").partition(WRITTEN_AT)
        is_output = noted["time"] < float(written or 0) < last_rollout
        if hashed != was.get(name, "").partition(WRITTEN_AT)[0] and not is_output:
            edited.append(name)
    return edited


def why_scores_fell(ledger: Ledger, setup: Setup, *, reopened: bool = False) -> str | None:
    """None if the old scores stand. Otherwise nothing changes until `void_scores`, and asking again is free."""
    database = ledger.database
    noted, edited = database.meta(_EVALUATOR), edited_parts(database, setup)
    after, when = ledger.table.last(tests=False)
    is_recent = noted and time.time() - max(when, noted["time"]) < TRUSTED_SECONDS
    if is_recent and not edited and not (reopened and noted["after"] != after):
        return None
    sample, occasion = _sample(ledger, setup), digest([after, noted, [setup.evaluator.get(name) for name in edited]])
    size, needed = (2 * _ROUND, _ODDS_AFTER_AN_EDIT) if edited else (_ROUND, _ODDS)
    stayed = went_back = repeated = 0
    with suppress(OverBudget):  # Then no new score can come to be compared, and the next sitting checks again.
        while batch := sample[repeated : repeated + size]:
            moves = _moves(ledger, batch, occasion)
            stayed, went_back, repeated = stayed + sum(moves), went_back + moves.count(False), repeated + len(batch)
            if (odds := (2 * _CONFIRMED) ** stayed * (2 - 2 * _CONFIRMED) ** went_back) >= needed:
                cause = f"The rollout has been edited ({some(edited)})" if edited else "The evaluator has changed"
                reason = f"{cause}: {stayed} of {repeated} repeated rollouts now score differently."
                logging.getLogger("curricle").warning("%s Earlier scores are not compared with new ones.", reason)
                return reason
            if odds <= 1:
                break
        note_evaluator(database, setup)
    return None


def void_scores(ledger: Ledger, setup: Setup) -> None:
    with ledger.database.transaction():
        ledger.table.supersede()
        note_evaluator(ledger.database, setup)


def _sample(ledger: Ledger, setup: Setup) -> list[Scored]:
    """Of the seed and of the candidate that ran most, in turn. Chosen blind to scores, which noise would pull back."""
    present = {(split, storable(item.id)) for split, items in splits(setup).items() for item in items}
    present -= {("train", name) for name in excluded(ledger.database)}
    rows = {
        (row.candidate, row.split, row.item): row for row in ledger.table.standing(tests=False) if row.score is not None
    }
    usable = [row for row in rows.values() if (row.split, row.item) in present]
    usable.sort(key=lambda row: row.slot)
    others = Counter(row.candidate for row in usable if row.candidate != SEED).most_common(1)
    columns = [[row for row in usable if row.candidate == name] for name in (SEED, *dict(others))]
    return [row for pair in zip_longest(*columns) for row in pair if row][:_MOST]


def _moves(ledger: Ledger, batch: Sequence[Scored], occasion: str) -> list[bool]:
    """For each score that moved when repeated, whether one more repeat came nearer to the new score than the old.

    If nothing has changed, the three are exchangeable, so that is a coin's toss however noisy the scores are.
    """
    again = zip(batch, ledger.repeat(batch, f"{occasion}/1"), strict=True)
    moved = [(old, new) for old, new in again if new is not None and abs(new - old.score) > _SAME]
    thirds = ledger.repeat([old for old, _ in moved], f"{occasion}/2")
    return [
        abs(third - new) < abs(third - old.score)
        for (old, new), third in zip(moved, thirds, strict=True)
        if third is not None
    ]
