"""Rollouts, each with the request that it answers."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from curricle.core.errors import StoreError
from curricle.core.records import Rollout, Scored, Split, digest
from curricle.store import native
from curricle.store.database import Database, storable, to_json

_NATIVES_HELD = 2000
PROBE = "probe"
"""The purpose of a rollout that repeats another, only to see whether rollouts still work and score as they did."""
_SCORE_ONLY = ("test", "eval")  # Nothing learns from these, so their outputs and traces are not held in memory.


@dataclass(frozen=True)
class Recorded(Rollout):
    """A rollout in the store. A runner may yield one to have `native`, its optimizer's own objects, kept too."""

    slot: str = ""
    native: Any = None
    crashed: bool = False


@dataclass(frozen=True)
class Request:
    candidate: str
    split: Split
    item: str
    slot: str
    purpose: str
    step: int


class Charge(NamedTuple):
    """What accounting needs of a rollout."""

    id: int
    candidate: str
    split: Split
    item: str
    slot: str
    score: float | None
    usd: float
    crashed: bool


_CHARGE = ", ".join(Charge._fields)


def cost_of_tests(database: Database) -> tuple[int, float]:
    """The rollouts and dollars of every test in the run, with outages and the tests of earlier winners."""
    count, usd = database.query("SELECT count(*), total(usd) FROM rollouts WHERE split = 'test'")[0]
    return count, usd


class RolloutTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._natives: dict[str, Any] = {}
        """The optimizer's objects themselves, since a pickle may lose parts of them and a run in memory makes none."""

    def add(self, answers: Iterable[tuple[Request, Rollout]]) -> list[tuple[Recorded, Charge]]:
        """Record the rollouts together. They come back as a resume will read them, so both decide alike."""
        with self._database.transaction():
            return [self._add(request, rollout) for request, rollout in answers]

    def answer(self, request: Request) -> Recorded | None:
        """The last answer to a request, unless it is superseded."""
        sql = "SELECT score FROM rollouts WHERE slot = ? AND NOT superseded ORDER BY id DESC LIMIT 1"
        if not (rows := self._database.query(sql, [request.slot])):
            return None
        return Recorded(rows[0][0], slot=request.slot) if request.purpose in _SCORE_ONLY else self.read(request.slot)

    def read(self, slot: str) -> Recorded:
        """The last answer to a request, whole."""
        rows = self._database.query(
            "SELECT score, feedback, output, text, usd, native, crashed, tags FROM rollouts"
            " LEFT JOIN texts ON hash = trace WHERE slot = ? ORDER BY id DESC LIMIT 1",
            [slot],
        )
        if not rows:
            raise StoreError(f"{self._database.path} lacks a rollout that it refers to. Restore it from a copy.")
        score, feedback, output, trace, usd, packed, crashed, tags = rows[0]
        own = self._natives[slot] if slot in self._natives else native.unpack(packed)
        parsed = json.loads(output), json.loads(trace or "null")
        return Recorded(score, feedback, *parsed, usd, slot, own, bool(crashed), tags=tuple(json.loads(tags)))

    def scored(self, after: int = 0, slots: Sequence[str] = ()) -> Iterator[Scored]:
        """The search's rollouts with a score, without probes: those after this id, and those in `slots`."""
        sql = (
            f"SELECT {', '.join(Scored._fields)} FROM rollouts WHERE score IS NOT NULL AND purpose != ?"
            " AND split != 'test' AND id IN (SELECT id FROM rollouts WHERE id > ?"
            " UNION SELECT id FROM rollouts WHERE slot IN (SELECT value FROM json_each(?)))"
        )
        return map(Scored._make, self._database.query(sql, [PROBE, after, json.dumps(slots)]))

    def standing(self, *, tests: bool) -> list[Scored]:
        """The last answer to each request that still counts in reports, oldest first. An outage has no score."""
        sql = (
            f"SELECT {', '.join(Scored._fields)}, max(id) FROM standing_rollouts WHERE (purpose = 'test') = ?"
            " GROUP BY slot ORDER BY max(id)"
        )
        return [Scored(*row[:-1]) for row in self._database.stream(sql, [tests])]

    def supersede(self, slots: Iterable[str] | None = None) -> None:
        """Mark the answers so far to these requests, or to all, as no longer counting."""
        sql = "UPDATE rollouts SET superseded = 1 WHERE ? OR slot IN (SELECT value FROM json_each(?))"
        self._database.query(sql, [slots is None, json.dumps(list(slots or ()))])

    def last(self, *, tests: bool) -> tuple[int, float]:
        """The number and time of the last test rollout, or of the last of the others. Probes do not count."""
        sql = "SELECT id, time FROM rollouts WHERE (purpose = 'test') = ? AND purpose != ? ORDER BY id DESC LIMIT 1"
        number, when = next(iter(self._database.query(sql, [tests, PROBE])), (0, 0.0))
        return number, when

    def last_time(self) -> float:
        return float(self._database.query("SELECT coalesce(max(time), 0) FROM rollouts")[0][0])

    def latest(self) -> dict[str, int]:
        """The numbers of the last rollout and the last journal entry."""
        [row] = self._database.query("SELECT (SELECT max(id) FROM rollouts), (SELECT max(rowid) FROM journal)")
        return {"rollouts": row[0] or 0, "journal": row[1] or 0}

    def charges(self) -> Iterator[Charge]:
        return map(Charge._make, self._database.stream(f"SELECT {_CHARGE} FROM rollouts ORDER BY id"))

    def _add(self, request: Request, rollout: Rollout) -> tuple[Recorded, Charge]:
        own = getattr(rollout, "native", None)
        row = {
            **vars(request),
            "item": storable(request.item),
            "score": rollout.score,
            "usd": rollout.usd,
            "feedback": storable(rollout.feedback),
            "output": to_json(rollout.output),
            "trace": None if rollout.trace is None else self._add_trace(to_json(rollout.trace)),
            "native": None if own is None or self._database.path is None else native.pack(own),
            "time": time.time(),
            "crashed": getattr(rollout, "crashed", False),
            "tags": json.dumps([storable(tag) for tag in rollout.tags]),
        }
        sql = f"INSERT INTO rollouts ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING {_CHARGE}"
        charge = Charge._make(self._database.query(sql, list(row.values()))[0])
        if request.purpose in _SCORE_ONLY and rollout.score is not None:
            return Recorded(rollout.score, slot=request.slot), charge
        self._natives[request.slot] = own
        if self._database.path is not None and len(self._natives) > _NATIVES_HELD:
            del self._natives[next(iter(self._natives))]
        return self.read(request.slot), charge

    def _add_trace(self, text: str) -> str:
        name = digest(text, 32)
        self._database.query("INSERT OR IGNORE INTO texts VALUES (?, ?)", [name, text])
        return name
