"""How alive a pattern is, from what happened when its scenarios were run again. Runs and ingests share it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

Status = Literal["active", "resolved", "regressed", "stuck"]

_ACTIVITY_RATE = 0.3


def status(*, failing: bool, relapsed: int, cured: int, resisted: bool) -> Status:
    """A pattern has regressed only if it has lost more scenarios than it has won.

    `failing`: one of its scenarios shows it now. `relapsed`: how many of those had passed before.
    `cured`: how many of its scenarios no longer show it. `resisted`: it has outlasted the tries to cure it.
    """
    if not failing:
        return "resolved"
    if resisted:
        return "stuck"
    return "regressed" if relapsed > cured else "active"


def activity(shares: Iterable[float]) -> float:
    """A moving average, from 1, of the share of re-run scenarios that still showed the pattern."""
    average = 1.0
    for share in shares:
        average += _ACTIVITY_RATE * (share - average)
    return average
