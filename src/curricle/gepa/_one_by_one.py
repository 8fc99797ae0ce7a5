"""Rollouts for adapters that can answer one item at a time, so that nothing is lost with a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from curricle.core.records import Harness, Item, Rollout
from curricle.execution.batches import while_allowed
from curricle.execution.pool import PoolRunner, RunOne


def one_by_one(run_one: RunOne, slots: int, harness: Harness, items: Sequence[Item]) -> Iterator[dict[int, Rollout]]:
    """Each rollout as it finishes, for as long as the ledger lets more start."""
    finishing: Iterator[dict[int, Rollout]]
    if slots == 1:
        # Code that asked for no parallelism may need the caller's thread, as signals and SQLite do.
        finishing = ({position: run_one(harness, item)} for position, item in enumerate(while_allowed(items)))
    else:
        finishing = PoolRunner(run_one, slots)(harness, items, "train")
    for finished in finishing:
        yield from ({position: rollout} for position, rollout in finished.items())
