"""A search's progress: a bar on a terminal, a line now and then elsewhere, and a line for anything unusual."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from curricle.cli.terminal import console, plain
from curricle.core.records import SEED, Event
from curricle.curriculum.notices import TOO_FEW, changed_items

_QUIET_SECONDS = 15  # Off a terminal, the longest that finished rollouts go unmentioned.


class Watcher:
    """Takes a search's events."""

    def __init__(self, bar: Progress, *, narrate: bool) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None, status="Starting")
        self._narrate = narrate
        self._budget: int | None = None
        self._title = self._standing = ""
        self._said_at = time.monotonic()

    def begin(self, title: str, budget: int | None) -> None:
        self._title, self._budget, self._standing = title, budget, ""
        self._bar.reset(self._task, total=budget, status=plain(title))

    def say(self, text: str) -> None:
        self._bar.console.print(plain(text), soft_wrap=True)
        self._said_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        data = event.data
        spent = f"{event.rollouts:,}" + (f"/{self._budget:,}" if self._budget else "")
        if event.kind == "standing":
            self._standing = f"; {_standing(data)}" if "gain" in data else f", validation {data['mean']:.0%}"
        elif line := self._news(event):
            self.say(line)
        status = f"{spent} rollouts" + (f", ${event.usd:,.2f}" if event.usd else "") + self._standing
        if data.get("purpose") == "test":
            status = "Running the test tasks"
        status = f"{self._title}: {status}" if self._title else status
        self._bar.update(self._task, completed=event.rollouts, status=plain(status))
        if self._bar.disable and time.monotonic() - self._said_at > _QUIET_SECONDS:
            self.say(status)

    def _news(self, event: Event) -> str | None:
        data = event.data
        match event.kind:
            case "started" if not data.get("holds_back", True):
                return TOO_FEW
            case "items":
                return changed_items(data)
            case "voided":
                return "The seed and the best so far are being scored afresh."
            case "went_back" if not self._title:
                return f"The search went back: {data['reason']}."
            case "verdict" if self._narrate and not data["scenarios"]:
                outcome = "accepted" if data["accepted"] else "not accepted"
                return f"The harness that was edited by hand is {outcome}: {' '.join(data['reason'].split())}."
        return None


def _standing(data: Mapping[str, Any]) -> str:
    if data["best"] == SEED:
        return "nothing is shown to beat the seed"
    mean, low, high = (100 * data["gain"][name] for name in ("mean", "low", "high"))
    return f"estimated gain {mean:+.1f} points [{low:+.1f}, {high:+.1f}]"


@contextmanager
def watching(*, narrate: bool, stderr: bool = False) -> Iterator[Watcher]:
    screen = console(stderr=stderr)
    columns = (BarColumn(20), TextColumn("{task.fields[status]}", markup=False), TimeElapsedColumn())
    bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    notices = [handler for handler in logging.getLogger("curricle").handlers if type(handler) is logging.StreamHandler]
    with bar:
        # The bar replaces sys.stderr with a stream that writes above it.
        streams = [handler.setStream(sys.stderr) or handler.stream for handler in notices]
        try:
            yield Watcher(bar, narrate=narrate)
        finally:
            for handler, stream in zip(notices, streams, strict=True):
                handler.setStream(stream)
