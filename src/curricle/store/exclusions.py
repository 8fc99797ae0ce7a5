"""Training scenarios that a person has taken out of a run."""

from __future__ import annotations

from collections.abc import Sequence

from curricle.core.errors import InputError
from curricle.core.items import some
from curricle.store.database import Database, storable


def excluded(database: Database) -> dict[str, str]:
    """Each scenario that is excluded now, with the reason given."""
    reasons: dict[str, str] = {}
    for _, kind, data in database.edits():
        if kind == "exclude":
            reasons |= dict.fromkeys(data["scenarios"], data["reason"])
        elif kind == "include":
            reasons = {name: reason for name, reason in reasons.items() if name not in data["scenarios"]}
    return reasons


def exclude(database: Database, scenarios: Sequence[str], reason: str) -> None:
    with database.transaction():
        names, training = _distinct(scenarios), _training_scenarios(database)
        if unknown := [name for name in names if name not in training]:
            raise InputError(_not_a_scenario(database, unknown))
        if training <= {*names, *excluded(database)}:
            raise InputError("That would leave no training scenario. Keep at least one.")
        _record(database, "exclude", names, reason)


def include(database: Database, scenarios: Sequence[str], reason: str) -> None:
    with database.transaction():
        names, out = _distinct(scenarios), excluded(database)
        if unknown := [name for name in names if name not in out]:
            raise InputError(f"Not excluded: {some(unknown)}. `curricle status` lists the scenarios that are.")
        _record(database, "include", names, reason)


def _distinct(scenarios: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(storable, scenarios)))


def _training_scenarios(database: Database) -> set[str]:
    if database.kind != "search":
        raise InputError("This folder holds ingested results, and only an optimization run draws scenarios.")
    return {row[0] for row in database.query("SELECT id FROM items WHERE split = 'train' AND NOT removed")}


def _not_a_scenario(database: Database, unknown: Sequence[str]) -> str:
    if found := database.query("SELECT split FROM items WHERE id = ?", unknown[:1]):
        return (
            f"{unknown[0]!r} is a {found[0][0]} task, and only training scenarios can be excluded. "
            "Remove it from its file instead."
        )
    return f"This run has no training scenario {some(unknown)}. `curricle export rollouts` shows ids as `item`."


def _record(database: Database, kind: str, scenarios: Sequence[str], reason: str) -> None:
    step = database.query("SELECT coalesce(max(step), 0) FROM events WHERE NOT superseded")[0][0]
    database.add_edit(kind, {"scenarios": scenarios, "reason": reason, "step": step})
