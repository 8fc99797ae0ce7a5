"""What one run of an experiment came to."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from curricle.report.account import Estimate, Totals

_FILE_NAME = "outcome.json"


@dataclass(frozen=True)
class Outcome:
    method: str
    budget: int
    seed: int
    test: Estimate
    gain: Estimate
    test_runs: list[float]
    account: Totals
    fingerprint: str
    """Of the problem, the settings and the limits. While it holds, the run need not be opened again."""


_JSON = TypeAdapter(Outcome)


def save_outcome(outcome: Outcome, folder: Path) -> None:
    (folder / _FILE_NAME).write_bytes(_JSON.dump_json(outcome))


def saved_outcome(folder: Path, fingerprint: str) -> Outcome | None:
    """The file is only a shortcut: without it, opening the run again gives the same outcome."""
    try:
        outcome = _JSON.validate_json((folder / _FILE_NAME).read_bytes())
    except (OSError, ValidationError):
        return None
    return outcome if outcome.fingerprint == fingerprint else None
