"""How the ledger stops a runner from starting more rollouts, without losing those in flight."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from curricle.core.records import Item


class Batch(list[Item]):
    """The items that a runner is handed. `may_start` is told how many of them have been started."""

    def __init__(self, items: Iterable[Item], may_start: Callable[[int], bool]) -> None:
        super().__init__(items)
        self.may_start = may_start
        self.stoppable = False


def while_allowed(items: Iterable[Item]) -> Iterator[Item]:
    """For runners that start rollouts one by one, and hand over each result before they take the next item."""
    for started, item in enumerate(items):
        if isinstance(items, Batch):
            items.stoppable = True
            if started and not items.may_start(started):
                return
        yield item
