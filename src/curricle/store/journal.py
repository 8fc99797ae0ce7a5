"""Paid calls other than rollouts, remembered by key and counted against the dollar ceiling."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from curricle.core.errors import OverBudget
from curricle.core.secrets import concealed_json
from curricle.store.database import Database

# A patch's own row is charged only what the model calls behind it were not. Its whole price is in its value.
_PRICES = "rowid, usd, CASE kind WHEN 'patch' THEN json_extract(value, '$.usd') END"


class _Charge(NamedTuple):
    number: int
    usd: float
    patch_price: float | None


class StoredJournal:
    """`usd` counts the entries that have been used, so that a step taken again sees the totals that it saw before."""

    def __init__(self, database: Database, max_usd: float | None = None) -> None:
        self.max_usd = max_usd
        self.usd = 0.0
        self.on_patch_price: Callable[[float], None] = lambda usd: None
        self.kept_back: Callable[[], float] = lambda: 0.0
        self._database = database
        self._reserved = 0.0
        self._mutex = threading.Lock()
        rows = database.query(f"SELECT kind, key, {_PRICES} FROM journal WHERE usd > 0 OR kind = 'patch'")
        self._unused = {(row[0], row[1]): _Charge(*row[2:]) for row in rows}
        self.recorded_usd: float = database.query(
            "SELECT (SELECT total(usd) FROM journal) + (SELECT total(usd) FROM rollouts)"
        )[0][0]

    def has(self, kind: str, key: str) -> bool:
        return bool(self._database.query("SELECT 1 FROM journal WHERE kind = ? AND key = ?", [kind, key]))

    def keys(self, kind: str) -> set[str]:
        return {key for (key,) in self._database.query("SELECT key FROM journal WHERE kind = ?", [kind])}

    def price(self, kind: str, key: str) -> float:
        return float(
            self._database.query("SELECT total(usd) FROM journal WHERE kind = ? AND key = ?", [kind, key])[0][0]
        )

    def once(self, kind: str, key: str, call: Callable[[], tuple[Any, float]], *, at_most_usd: float = 0.0) -> Any:
        select = "SELECT value FROM journal WHERE kind = ? AND key = ?"
        if not (rows := self._database.query(select, [kind, key])):
            self._pay(kind, key, call, at_most_usd)
            rows = self._database.query(select, [kind, key])
        self._use((kind, key))
        return json.loads(rows[0]["value"])

    def use_all(self, upto: float = math.inf) -> None:
        """Count the entries as far as this number."""
        for name, charge in list(self._unused.items()):
            if charge.number <= upto:
                self._use(name)

    def values(self, kind: str) -> list[Any]:
        return [
            json.loads(value) for (value,) in self._database.query("SELECT value FROM journal WHERE kind = ?", [kind])
        ]

    def charge(self, usd: float, *, new: bool) -> None:
        """Count a rollout, whose price is recorded with it rather than here."""
        with self._mutex:
            if new:
                self.recorded_usd += usd
            else:
                self.usd += usd

    def can_pay(self, usd: float) -> bool:
        return usd == 0 or usd <= self.room

    @property
    def room(self) -> float:
        """Dollars under the ceiling, beside everything recorded, the calls in flight and what is kept back."""
        taken = self.recorded_usd + self._reserved + self.kept_back()
        return math.inf if self.max_usd is None else self.max_usd + 1e-9 - taken

    def _use(self, name: tuple[str, str]) -> None:
        with self._mutex:
            if charge := self._unused.pop(name, None):
                self.usd += charge.usd
                if charge.patch_price is not None:
                    self.on_patch_price(charge.patch_price)

    def _pay(self, kind: str, key: str, call: Callable[[], tuple[Any, float]], at_most_usd: float) -> None:
        with self._mutex:
            if not self.can_pay(at_most_usd):
                raise OverBudget(f"the next {kind} could pass the ceiling of ${self.max_usd:g}")
            self._reserved += at_most_usd
        usd = 0.0
        try:
            value, usd = call()
            insert = "INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?)"
            row = [kind, key, concealed_json(value), usd]
            for added in self._database.query(f"{insert} RETURNING {_PRICES}", row):
                self._unused[kind, key] = _Charge(*added)
        finally:
            with self._mutex:
                self._reserved -= at_most_usd
                self.recorded_usd += usd
