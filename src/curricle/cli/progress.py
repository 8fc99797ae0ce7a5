"""A search's progress: a bar on a terminal, a line now and then elsewhere, and a line for anything unusual."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from curricle.cli.terminal import console, plain
from curricle.core.records import SEED, Event
from curricle.core.wording import counted
from curricle.curriculum.notices import TOO_FEW, changed_items
from curricle.execution.process import signal_all

if TYPE_CHECKING:
    from rich.progress import Progress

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
        self.latest: dict[str, Mapping[str, Any]] = {}
        """The data of the last event of each kind. The verdict on a hand edit is under "hand_edit"."""

    def begin(self, title: str, budget: int | None) -> None:
        self._title, self._budget, self._standing = title, budget, ""
        self._bar.reset(self._task, total=budget, status=plain(title))

    def say(self, text: str) -> None:
        self._bar.console.print(plain(text), soft_wrap=True)
        self._said_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        data = event.data
        is_hand_edit = event.kind == "verdict" and not data["scenarios"]  # Only a hand edit has no batch.
        kind = "hand_edit" if is_hand_edit else event.kind
        self.latest[kind] = data
        if kind == "forecast":
            self.begin("", data["max_rollouts"])
        spent = f"{event.rollouts:,}" + (f"/{self._budget:,}" if self._budget else "")
        if kind == "standing":
            self._standing = f"; {_standing(data)}" if "gain" in data else f", validation {data['mean']:.0%}"
        elif line := self._news(kind, event):
            self.say(line)
        status = f"{spent} rollouts" + (f", ${event.usd:,.2f}" if event.usd else "") + self._standing
        if data.get("purpose") == "test":
            status = "Running the test tasks"
        status = f"{self._title}: {status}" if self._title else status
        self._bar.update(self._task, completed=event.rollouts, status=plain(status))
        if self._bar.disable and time.monotonic() - self._said_at > _QUIET_SECONDS:
            self.say(status)

    def _news(self, kind: str, event: Event) -> str | None:
        data = event.data
        match kind:
            case "forecast" if self._narrate or not event.rollouts:
                return _forecast(data, event.rollouts)
            case "started" if not data.get("holds_back", True):
                return TOO_FEW
            case "items":
                return changed_items(data)
            case "voided":
                return "The seed and the best so far are being scored afresh."
            case "went_back" if not self._title:
                return f"The search went back: {data['reason']}."
            case "hand_edit" if self._narrate:
                outcome = "accepted" if data["accepted"] else "not accepted"
                return f"The harness that was edited by hand is {outcome}: {' '.join(data['reason'].split())}."
        return None


def _forecast(data: Mapping[str, Any], recorded: int) -> str:
    rollouts, usd, candidates = data["max_rollouts"], data["max_usd"], data["expected_patches"]
    ceilings = [f"{rollouts:,} rollouts" if rollouts else "", f"${usd:,g}" if usd else ""]
    budget = f"A budget of {' and '.join(filter(None, ceilings))}"
    lines = [
        f"{budget} buys roughly {counted(candidates, 'candidate')}."
        if candidates
        else f"{budget} is set. To see how many candidates it buys, set usd under [rollout] and [patch].",
        f"{data['train']:,} training scenarios, {data['validation']:,} validation tasks, {data['test']:,} test tasks.",
    ]
    if data["test"]:
        within = ", within the dollar ceiling" if usd else ""
        lines[-1] += f" The test takes up to {data['test_rollouts']:,} more rollouts{within}."
    if recorded:
        lines.append(f"Resuming: {recorded:,} recorded rollouts are reused at no cost.")
    return "\n".join(lines)


def _standing(data: Mapping[str, Any]) -> str:
    if data["best"] == SEED:
        return "nothing is shown to beat the seed"
    mean, low, high = (100 * data["gain"][name] for name in ("mean", "low", "high"))
    return f"estimated gain {mean:+.1f} points [{low:+.1f}, {high:+.1f}]"


@contextmanager
def watching(*, narrate: bool = False) -> Iterator[Watcher]:
    """Progress goes to standard error, unless it is narrated as the command's own output."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    screen = console(stderr=not narrate)
    columns = (BarColumn(20), TextColumn("{task.fields[status]}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        yield Watcher(bar, narrate=narrate)


@contextmanager
def resumable(*, can_finish: bool = False) -> Iterator[None]:
    """Ctrl-C and SIGTERM end child processes at once, since threads that wait for them would hold up the exit."""
    received = signal.SIGINT.value

    def interrupt(number: int, frame: object) -> None:
        nonlocal received
        received = number
        signal_all()
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except KeyboardInterrupt:
        other = ", or `curricle finish` to take the best so far" * can_finish
        print(f"\nInterrupted. What finished is recorded; run the same command to carry on{other}.", file=sys.stderr)
        raise typer.Exit(128 + received) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
