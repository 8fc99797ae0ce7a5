"""Carries the registry to and from the store."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache

from curricle.core.records import Rating
from curricle.patterns.edits import apply_edits
from curricle.patterns.registry import Evidence, Pattern, Registry
from curricle.patterns.symptoms import Symptoms
from curricle.store import patterns as tables
from curricle.store.database import Database, storable, to_json


def saved_step(database: Database) -> int:
    return int(database.meta("patterns_step") or 0)


def load_registry(database: Database, *, all_evidence: bool = True, later_edits: bool = True) -> Registry:
    """The registry as saved, and with `later_edits` also those edits that the run has yet to take up.

    Without `all_evidence` it holds only the failures that those edits name, which is quick at any size.
    """
    tags = cache(lambda text: tuple(text.split()))
    with database.transaction(writes=False):
        registry = Registry(last_edit=database.meta("patterns_last_edit") or 0)
        edits = database.edits(after=registry.last_edit) if later_edits else []
        for row in tables.patterns(database):
            exact = {"muted": bool(row["muted"]), "edited": bool(row["edited"])}
            fields = {**row, **exact, "manual_rating": rating_from_json(row["manual_rating"])}
            registry.patterns[row["id"]] = Pattern(**fields)
        named = None if all_evidence else [failure for _, _, data in edits for failure in data.get("failures", ())]
        for failure, scenario, candidate, source, step, patterns, cause in tables.evidence(database, named):
            registry.evidence[failure] = Evidence(scenario, candidate, source, step, tags(patterns))
            if cause:
                registry.causes[failure] = cause
    apply_edits(registry, edits)
    return registry


def load_symptoms(database: Database, failures: Iterable[str]) -> dict[str, Symptoms]:
    """By failure, leaving out those that `patterns tag` added without a record."""
    read = cache(Symptoms.from_json)
    return {
        row["id"]: read(row["signs"]) for row in tables.select(database, "failures", "id", failures, ["id", "signs"])
    }


def save_registry(database: Database, registry: Registry, patterns: Sequence[Pattern], step: int) -> None:
    """Write these patterns, and the evidence that has changed."""
    rows = [
        (
            *(p.id, storable(p.label), storable(p.description), p.created, p.status, p.muted),
            *(rating_to_json(p.manual_rating), p.merged_into, p.edited),
        )
        for p in patterns
    ]
    changed = ((failure, registry.evidence[failure]) for failure in registry.unsaved)
    evidence = [(failure, *e[:-1], " ".join(e.patterns), registry.causes.get(failure)) for failure, e in changed]
    with database.transaction():
        tables.put(database, "patterns", rows)
        tables.put(database, "pattern_claims", [(pattern.id, pattern.claim) for pattern in patterns])
        tables.put(database, "evidence", evidence)
        database.set_meta("patterns_last_edit", registry.last_edit)
        database.set_meta("patterns_step", step)
    registry.unsaved.clear()


def rating_to_json(rating: Rating | None) -> str:
    return to_json(asdict(rating)) if rating else "null"


def rating_from_json(text: str) -> Rating | None:
    return Rating(**fields) if (fields := json.loads(text)) else None


def observed_shares(database: Database, registry: Registry) -> dict[str, dict[int, float]]:
    """By live pattern and step: the share of its observed scenarios that still showed it."""
    totals: dict[tuple[int, str], list[int]] = defaultdict(lambda: [0, 0])
    for pattern, step, failed, observed in tables.observation_counts(database):
        total = totals[step, registry.resolve(pattern).id]
        total[0] += failed
        total[1] += observed
    shares: dict[str, dict[int, float]] = defaultdict(dict)
    for (step, pattern), (failed, observed) in sorted(totals.items()):
        shares[pattern][step] = failed / observed
    return shares
