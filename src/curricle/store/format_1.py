"""Format 1 had no facts, since it replayed every decision. They are worked out here from its events and rollouts.

It has its own SQL and fields, because it must go on writing format 2 whatever becomes of the store and the search.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from curricle.core.records import SEED, Event, digest
from curricle.core.secrets import guarded_json

_CUT_SHORT = ("The stopper ", "The result was asked for")
_PLANNING = ("draw", "pull", "order")

_Fields = Mapping[str, Any]


def upgrade(connection: sqlite3.Connection) -> None:
    """Inside the caller's transaction."""
    meta = {
        key: json.loads(value)
        for key, value in connection.execute("SELECT key, value FROM meta WHERE key IN ('kind', 'optimizer')")
    }
    # Plain GEPA, as an experiment's baseline, is still replayed from its rollouts.
    if meta["kind"] == "search" and not meta.get("optimizer"):
        _Upgrade(connection).run()


class _Upgrade:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        rows = self._query("SELECT step, kind, data, rollouts, usd FROM events WHERE NOT superseded ORDER BY id")
        self._events = [Event(step, kind, json.loads(data), spent, usd) for step, kind, data, spent, usd in rows]
        self._last_closed = max((one.step for one in self._events if one.kind in ("standing", "finished")), default=-1)
        self._facts: list[tuple[int, str, _Fields]] = []
        self._limits: _Fields = {}
        self._known = {SEED}
        self._verdicts: Counter[int] = Counter()
        self._latest: dict[tuple[str, str], str] = {}
        """The slot of each candidate's latest run of each scenario."""
        patches = self._query("SELECT key, value FROM journal WHERE kind = 'patch' ORDER BY rowid")
        self._unjudged: dict[str, _Fields] = {key: json.loads(value) for key, value in patches}
        self._waiting: defaultdict[int, list[Any]] = defaultdict(list)
        """By step, the rollouts that are in no fact yet."""
        for row in self._query(
            "SELECT step, candidate, split, purpose, item, slot, score FROM rollouts"
            " WHERE split != 'test' AND purpose != 'probe' AND score IS NOT NULL ORDER BY id"
        ):
            self._waiting[row["step"]].append(row)

    def run(self) -> None:
        if self._last_closed < 0:
            return  # The seed had not been scored. The search starts afresh, and finds what was paid for.
        self._add(0, "Started", {})
        for event in self._events:
            self._take(event)
        self._reopen(max(event.step for event in self._events))
        rows = [(step, kind, guarded_json(fields)) for step, kind, fields in self._facts]
        self._connection.executemany("INSERT INTO facts VALUES (NULL, ?, ?, ?)", rows)
        # Rollouts that are in no fact wait for the search to ask for them.
        waiting = [row["slot"] for rows in self._waiting.values() for row in rows]
        [last] = self._query("SELECT (SELECT max(id) FROM rollouts), (SELECT max(rowid) FROM journal)")
        settled = {"rollouts": last[0] or 0, "journal": last[1] or 0, "but": waiting}
        self._query("INSERT OR REPLACE INTO meta VALUES ('settled', ?)", [guarded_json(settled)])

    def _query(self, sql: str, parameters: Sequence[Any] = ()) -> list[sqlite3.Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def _add(self, step: int, kind: str, fields: _Fields) -> None:
        self._facts.append((max(step, self._facts[-1][0]) if self._facts else step, kind, fields))

    def _take(self, event: Event) -> None:
        data, step = event.data, event.step
        if event.kind in ("started", "budget"):
            self._limits = {"max_rollouts": data["max_rollouts"], "max_usd": data["max_usd"]}
        elif event.kind == "step":
            self._observe(step - 1)
            self._add(step, "Reopened", {})
        elif event.kind == "verdict":
            self._judged(event)
        elif event.kind == "pass_mark":
            self._add(step, "PassMarkSet", {"mark": data["mark"]})
        elif event.kind == "standing":
            self._observe(step)
        elif event.kind == "finished":
            self._note_unjudged_candidates(step)
            self._observe(step)
            final = not data["reason"].startswith(_CUT_SHORT)
            self._add(step, "Ended", {"winner": data["best"], "reason": data["reason"], "final": final, **self._limits})

    def _judged(self, event: Event) -> None:
        data, step = event.data, event.step
        candidate, parent, scenarios, accepted = (data[key] for key in ("candidate", "parent", "scenarios", "accepted"))
        patch = self._unjudged.pop(_patch_key(step, self._verdicts[step], parent, scenarios), {})
        self._verdicts[step] += 1
        self._observe(step)
        targets = [self._latest[parent, name] for name in scenarios if (parent, name) in self._latest]
        cure = data["converted"] / max(data["failures"], 1)
        if candidate:
            self._written(step, candidate, parent, scenarios)
        self._observe(step)
        outcome = "accepted" if accepted else "rejected" if patch.get("changed") or candidate else "no_patch"
        attempt = {"step": step, "scenarios": scenarios, "outcome": outcome, "reason": data["reason"], "cure": cure}
        before, after = ([data[key]] * len(scenarios) if data[key] is not None else [] for key in ("before", "after"))
        attempt |= {"before": before, "after": after, "candidate": candidate}
        about = {"index": 0, "arm": data["arm"], "targets": self._showing(data["arm"], targets)}
        self._add(
            step, "Attempted", {"attempt": attempt, **about, "spent": event.rollouts, "usd": patch.get("usd") or 0}
        )

    def _written(self, step: int, candidate: str, parent: str, shown: Sequence[str]) -> None:
        self._add(step, "Written", {"candidate": candidate, "parent": parent, "shown": shown})
        self._known.add(candidate)

    def _note_unjudged_candidates(self, step: int) -> None:
        """The budget ended before their verdicts, but their rollouts were spent."""
        for candidate, parent in self._query("SELECT id, parent FROM candidates ORDER BY rowid"):
            if candidate not in self._known and parent in self._known and (batch := self._batch(step, candidate)):
                self._written(step, candidate, str(parent), batch)

    def _showing(self, arm: str | None, slots: Sequence[str]) -> list[str]:
        sql = "SELECT 1 FROM evidence WHERE failure = ? AND instr(patterns, ?)"
        return [slot for slot in slots if self._query(sql, [slot, arm])]

    def _observe(self, last: int) -> None:
        """Take in the rollouts up to this step, except those of candidates whose verdict is still to come."""
        for step in sorted(step for step in self._waiting if step <= last):
            groups: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
            for row in self._waiting.pop(step):
                is_due = row["candidate"] in self._known and not self._may_lack_patterns(row)
                (groups[row["candidate"], row["split"]] if is_due else self._waiting[step]).append(row)
            for (candidate, split), rows in groups.items():
                fields = {f"{column}s": [row[column] for row in rows] for column in ("item", "slot", "score")}
                self._add(
                    step, "Observed", {"candidate": candidate, "split": split, "purpose": rows[0]["purpose"], **fields}
                )
                self._latest |= {(candidate, row["item"]): row["slot"] for row in rows if split == "train"}

    def _may_lack_patterns(self, row: Any) -> bool:
        """What judging a patch found was filed only at the end of its step. The search files what it is left."""
        return row["step"] > self._last_closed and row["split"] == "train" and row["purpose"] not in _PLANNING

    def _reopen(self, step: int) -> None:
        """The last step's plans that had no verdict: as briefs where the patch was paid for, and else as plans."""
        events = [event for event in self._events if event.step == step]
        if any(event.kind == "standing" for event in events):
            return
        plans = [event.data for event in events if event.kind == "step"]
        for verdict in (event.data for event in events if event.kind == "verdict"):
            plans.remove(_nearest(plans, verdict["scenarios"], verdict["arm"]))
        sql = "SELECT key FROM journal WHERE rowid > (SELECT rowid FROM journal WHERE kind = 'limits' AND key = ?)"
        keys = [key for (key,) in self._query(sql, [str(step)]) if key in self._unjudged]
        if keys:
            self._observe(step)
        briefs = self._pair(step, keys, plans)
        has_ended = any(event.kind == "finished" for event in events)
        for plan in [] if has_ended else plans:
            parent, scenarios = plan["parent"], plan["scenarios"]
            begun = {row["item"] for row in self._waiting[step] if row["candidate"] == parent}
            is_draw = plan["action"] == "draw"
            to_run = [name for name in scenarios if is_draw or name in begun or (parent, name) not in self._latest]
            fields = {name: plan[name] for name in ("parent", "action", "arm", "scenarios", "reason")}
            self._add(step, "Planned", {**fields, "to_run": to_run})
        for index, (key, plan, scenarios) in enumerate(briefs):
            slots = [self._latest[plan["parent"], name] for name in scenarios]
            fields = {name: plan[name] for name in ("parent", "arm", "reason")}
            self._add(step, "Briefed", {**fields, "index": index, "scenarios": scenarios, "slots": slots})
            entry = [_patch_key(step, index, plan["parent"], scenarios), key]
            self._query("UPDATE OR IGNORE journal SET key = ? WHERE kind = 'patch' AND key = ?", entry)

    def _pair(self, step: int, keys: Sequence[str], plans: list[_Fields]) -> list[tuple[str, _Fields, list[str]]]:
        """Each patch with its plan, which is taken off the list, and its batch. One that had begun to run comes first.

        Only a hash of the batch was recorded, and the default method's batch can differ from its plan.
        """
        indexes = range(len(plans) + self._verdicts[step])
        exact = {_patch_key(step, n, plan["parent"], plan["scenarios"]): plan for plan in plans for n in indexes}
        begun = {key: self._batch(step, self._candidate_of(key, step)) for key in keys}
        briefs = []
        for key in sorted(keys, key=lambda key: (not begun[key], key not in exact)):
            if not plans:
                break
            plan = exact[key] if exact.get(key) in plans else _nearest(plans, begun[key], None)
            names = plan["scenarios"] if key in exact else dict.fromkeys([*begun[key], *plan["scenarios"]])
            known = [name for name in names if (plan["parent"], name) in self._latest]
            known = known or [name for parent, name in self._latest if parent == plan["parent"]][-1:]
            plans.remove(plan)
            briefs.append((key, plan, known[: max(len(begun[key]), len(plan["scenarios"]))]))
        return briefs

    def _candidate_of(self, key: str, step: int) -> str | None:
        """The candidate of this step that holds the patch's texts."""
        changed = self._unjudged[key]["changed"] or {}
        sql = (
            "SELECT key, text FROM candidates, json_each(components) JOIN texts ON hash = value WHERE candidates.id = ?"
        )
        for candidate in dict.fromkeys(row["candidate"] for row in self._waiting[step] if row["purpose"] == "patch"):
            texts = {row["key"]: row["text"] for row in self._query(sql, [candidate])}
            if changed and all(texts.get(name) == text for name, text in changed.items()):
                return str(candidate)
        return None

    def _batch(self, step: int, candidate: str | None) -> list[str]:
        rows = self._waiting[step]
        return list(dict.fromkeys(r["item"] for r in rows if (r["candidate"], r["purpose"]) == (candidate, "patch")))


def _nearest(plans: Sequence[_Fields], batch: Sequence[str], arm: str | None) -> _Fields:
    return max(plans, key=lambda plan: (bool(arm) and plan["arm"] == arm, len({*plan["scenarios"]} & {*batch})))


def _patch_key(step: int, index: int, parent: str, scenarios: Sequence[str]) -> str:
    return digest([step, index, parent, list(scenarios)], 20)
