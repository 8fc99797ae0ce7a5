"""What a Python caller is told unasked: the forecast, that a run carries on, and an ending that gained nothing."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any

from curricle.core.records import SEED, Event
from curricle.core.wording import counted

SEED_WON = "No candidate was shown to be better than the seed, so the seed is returned."
TOO_FEW = (
    "There are too few items to hold any back, so patches are judged on the ones that their writer saw. "
    "A gain may not carry over to others."
)
WORSE_ON_TEST = "The test shows the winner to be worse than the seed. Keep the seed."
_ITEMS = {"train": "training scenario", "validation": "validation task", "test": "test task"}
_log = logging.getLogger("curricle")


def _inform(line: str) -> None:
    """Python shows warnings even where nobody has set up logging. These few lines are shown there too."""
    if _log.level or _log.hasHandlers():
        _log.info(line)
    else:
        print(f"curricle: {line}", file=sys.stderr)


class Notices:
    """Takes a search's events."""

    def __init__(self, inform: Callable[[str], None] = _inform, warn: Callable[[str], None] = _log.warning) -> None:
        self._inform = inform
        self._warn = warn
        self._has_patches = False

    def __call__(self, event: Event) -> None:
        data = event.data
        if event.kind == "started" and not data["holds_back"]:
            self._inform(TOO_FEW)
        if event.kind == "resumed":
            self._has_patches = data["patches"] > 0
            self._inform(f"Resuming: {counted(event.rollouts, 'recorded rollout')} will be reused at no cost.")
        elif event.kind == "items":
            self._inform(changed_items(data))
        elif event.kind == "started" and data["expected_patches"] is not None:
            rollouts, usd = data["max_rollouts"], data["max_usd"]
            ceilings = filter(None, [rollouts and f"{rollouts:,} rollouts", usd and f"${usd:,g}"])
            candidates = counted(data["expected_patches"], "candidate")
            self._inform(f"A budget of {' and '.join(ceilings)} buys roughly {candidates}.")
        elif event.kind == "verdict":
            self._has_patches = True
        elif event.kind == "finished" and not self._has_patches:
            self._warn(f"No patch was tried, so the seed is returned. {data['reason']}")
        elif event.kind == "finished" and data["best"] == SEED:
            self._inform(SEED_WON)
        elif event.kind == "test" and data["gain"]["high"] < 0:
            self._warn(WORSE_ON_TEST)


def changed_items(data: Mapping[str, Any]) -> str:
    """The line for an `items` event."""
    parts = (
        f"{' and '.join(counted(count, _ITEMS[split]) for split, count in data[change].items())} {said}"
        for change, said in (("added", "joined the run"), ("removed", "dropped out"))
        if data[change]
    )
    return f"{'; '.join(parts)}.{' New scenarios are drawn first.' * ('train' in data['added'])}"
