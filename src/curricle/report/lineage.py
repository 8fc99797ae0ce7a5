"""Every candidate with its parent, its verdict and what it changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import networkx as nx

from curricle.core.records import SEED
from curricle.curriculum.candidates import UNJUDGED
from curricle.report.account import Account
from curricle.report.diffs import Diff, diff
from curricle.report.text import clip, share_of
from curricle.store import summaries
from curricle.store.database import Database

_LISTED = 1_000
_WHOLE_DIFF_BYTES = 1_000_000
_DIFF_BYTES = {True: 700_000, False: 900_000}  # On the best's line, and off it.
_REASON_BYTES = 250_000


@dataclass(frozen=True)
class Candidate:
    id: str
    parent: str
    step: int
    generation: int
    outcome: str
    on_line: bool
    reason: str
    note: str
    verdict: Mapping[str, Any]
    """The search's, as it was recorded. Empty if there is none."""


@dataclass(frozen=True)
class Lineage:
    candidates: list[Candidate]
    diffs: dict[str, Diff]
    """For the candidates that the page lists."""
    whole: Diff | None
    """From the seed to the best."""


def read_lineage(database: Database, account: Account) -> Lineage:
    """Candidates and their texts never change, so this needs no transaction and holds up no writer."""
    candidates = _candidates(account)

    @lru_cache(maxsize=64)
    def text(name: str | None) -> str | None:
        return name and summaries.text(database, name)

    def compare(parent: str, child: str, room: int) -> Diff:
        old, new = (summaries.component_hashes(database, name) for name in (parent, child))
        changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        return diff(((name, text(old.get(name)), text(new.get(name))) for name in changed), room)

    listed = sorted(candidates, key=lambda one: (not one.on_line, one.outcome != "accepted", -one.step))[:_LISTED]
    on_line = sum(one.on_line for one in listed)
    counts = {True: on_line, False: len(listed) - on_line}
    diffs = {
        one.id: compare(one.parent, one.id, share_of(_DIFF_BYTES[one.on_line], counts[one.on_line], 60_000))
        for one in listed
    }
    return Lineage(candidates, diffs, None if account.best == SEED else compare(SEED, account.best, _WHOLE_DIFF_BYTES))


def _candidates(account: Account) -> list[Candidate]:
    # A candidate that is offered again can be judged again, and then the later verdict stands.
    verdicts = {event.data["candidate"]: (event.step, event.data) for event in account.verdicts}
    room = share_of(_REASON_BYTES, 2 * min(len(account.candidates), _LISTED), 2_000)
    line, generations, found = set(account.line), nx.shortest_path_length(account.tree, SEED), []
    for name, stored in account.candidates.items():
        if not generations.get(name):
            continue
        step, verdict = verdicts.get(name, (stored.step, {}))
        ruling = account.rulings.get(name, UNJUDGED)
        reason, note = clip(ruling.reason, room), clip(ruling.note, room)
        parent, generation = stored.parent or SEED, generations[name]
        found.append(Candidate(name, parent, step, generation, ruling.verdict, name in line, reason, note, verdict))
    return found
