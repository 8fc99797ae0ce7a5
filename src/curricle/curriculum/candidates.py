"""A run's candidates as its store has them, which needs neither the project nor the right to write."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from curricle.core.errors import InputError
from curricle.core.records import SEED, Event, Harness
from curricle.evaluation.score import Score
from curricle.store import summaries
from curricle.store.database import Database
from curricle.store.events import read_events

Outcome = Literal["seed", "accepted", "rejected", "dropped", "unjudged"]


@dataclass(frozen=True)
class Ruling:
    """The last word on a candidate."""

    verdict: Outcome
    decided_by: Literal["search", "person"] | None
    reason: str
    note: str


@dataclass(frozen=True)
class Candidate(Ruling):
    id: str
    parent: str | None
    is_best: bool
    compared: int
    """The training scenarios and validation tasks that it and its parent have both run. They are no fair sample."""
    better: int
    worse: int
    validation: Score | None
    """Measured on a fair sample, if it has run one."""


UNJUDGED = Ruling("unjudged", None, "no verdict is on record", "")


def read_candidates(database: Database) -> list[Candidate]:
    """Oldest first."""
    with database.transaction(writes=False):
        events, stored = list(read_events(database)), summaries.candidates(database)
        results: dict[str, dict[tuple[str, str], float]] = {name: {} for name in stored}
        for split in ("train", "validation"):
            for item, by_candidate in summaries.scores(database, split).items():
                for name, scores in by_candidate.items():
                    results[name][split, item] = fmean(scores)
    ruled, measured, best, found = rulings(events), measured_validation(events), best_so_far(events), []
    for name, (parent, _) in stored.items():
        before = results.get(parent or "", {})
        changes = [score - before[key] for key, score in results[name].items() if key in before]
        found.append(
            Candidate(
                **vars(ruled.get(name, UNJUDGED)),
                id=name,
                parent=parent,
                is_best=name == best,
                compared=len(changes),
                better=sum(change > 0 for change in changes),
                worse=sum(change < 0 for change in changes),
                validation=Score(**measured[name]) if name in measured else None,
            )
        )
    return found


def rulings(events: Iterable[Event]) -> dict[str, Ruling]:
    found = {SEED: Ruling("seed", None, "", "")}
    for event in events:
        data = event.data
        if event.kind == "verdict" and data["candidate"]:
            verdict: Outcome = "accepted" if data["accepted"] else "rejected"
            found[data["candidate"]] = Ruling(verdict, "search", data["reason"], data.get("note") or "")
        elif event.kind == "overruled" and data["candidate"] != SEED:
            for name in data["affected"]:
                note = found.get(name, UNJUDGED).note
                found[name] = Ruling("accepted" if data["accepted"] else "dropped", "person", data["reason"], note)
    return found


def best_so_far(events: Iterable[Event]) -> str:
    named = [event.data["best"] for event in events if event.kind in ("standing", "finished")]
    return str(named[-1]) if named else SEED


def measured_validation(events: Iterable[Event]) -> dict[str, Mapping[str, Any]]:
    """The latest for each candidate. Earlier releases recorded only estimates, in their verdicts too."""
    latest: dict[str, Mapping[str, Any]] = {}
    is_measured = False
    for event in events:
        if event.kind == "voided":
            latest = {}
        elif event.kind in ("standing", "finished") and "validation" in event.data:
            latest, is_measured = {**latest, **event.data["validation"]}, True
        elif event.kind == "verdict" and is_measured and event.data["validation"]:
            latest[event.data["candidate"]] = event.data["validation"]
    return latest


def find_candidate(database: Database, given: str) -> str:
    """From any unambiguous start of its id, with or without the `c-`."""
    names = [name for name in summaries.candidates(database) if given and name.startswith((given, f"c-{given}"))]
    if given in names or len(names) == 1:
        return given if given in names else names[0]
    problem = f"{len(names)} candidates begin with" if names else "This run has no candidate"
    raise InputError(f"{problem} {given!r}. `curricle candidates` lists them.")


def stored_harness(database: Database, candidate: str) -> Harness:
    """With a stand-in for any key that the seed holds, since the store has none."""
    hashes = summaries.component_hashes(database, candidate)
    return {name: summaries.text(database, hashed) for name, hashed in hashes.items()}
