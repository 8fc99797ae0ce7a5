"""Harnesses, kept so that they read back exactly in any environment, and yet without a key.

A harness can have a key only from the seed, which is given again at each resume. So the store notes where in the seed
the key is. Without the seed, as in a report, the text reads with `[secret:NAME]` there.
"""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import islice, product

from curricle.core.errors import InputError, StoreError
from curricle.core.key_shapes import is_word
from curricle.core.records import MODE, SEED, Harness, digest, texts
from curricle.core.secrets import conceal, keys_in, remember_key, secret_spans
from curricle.store.database import Database

_SURROGATE = re.compile("[\ud800-\udfff]")
_NAMED = re.compile(r"\[secret:([^\]\s]+)\]")
_ANY_SECRET = re.compile(r"\[secret(?::([^\]\s]+))?\]")
_HAS_MODES = "has_modes"
_MOST_READINGS = 256
_SHORTEST_SECRET = 8
_log = logging.getLogger("curricle")


@dataclass(frozen=True)
class _Gap:
    seed_text: str | None = None
    seed_start: int | None = None
    seed_stop: int | None = None
    key_name: str | None = None
    code_point: int | None = None

    @property
    def stand_in(self) -> str:
        return "?" if self.code_point else f"[secret:{self.key_name}]" if self.key_name else "[secret]"


class CandidateTable:
    def __init__(self, database: Database, seed: Harness) -> None:
        self._database = database
        self._seed = dict(seed)
        self._seed_texts = {_hash(text): text for text in seed.values()}
        # The seed's keys stay known in a shell that lacks their variables.
        for row in database.query(
            "SELECT DISTINCT seed_text, seed_start, seed_stop, key_name FROM text_gaps WHERE key_name IS NOT NULL"
        ):
            if row["seed_text"] in self._seed_texts:
                remember_key(row["key_name"], self._filling(_Gap(*row)))
        for name, text in seed.items():
            for variable in keys_in(text).values():
                _log.warning(
                    "The seed's %s holds the key %s. It is kept out of the run folder and reports, but the winner "
                    "will hold it. Have the harness read it from the environment.",
                    *(conceal(name), variable),
                )
        self._claim_modes()

    def add(self, candidate: str, parent: str | None, step: int, harness: Harness) -> None:
        """A candidate that is already there keeps its parent and step."""
        with self._database.transaction():
            row = [candidate, parent, step, self._add_components(harness)]
            self._database.query("INSERT OR IGNORE INTO candidates VALUES (?, ?, ?, ?)", row)

    def harness(self, candidate: str) -> Harness:
        if candidate == SEED:
            return dict(self._seed)
        harness = self._stored(candidate)
        is_redacted = self._database.query("SELECT 1 FROM redacted_candidates WHERE id = ?", [candidate])
        return self._recovered(candidate, harness) if is_redacted else harness

    def add_text(self, text: str) -> str:
        """Store one component, and return the hash that `text` takes."""
        name = _hash(text)
        with self._database.transaction():
            if not self._database.query("SELECT 1 FROM texts WHERE hash = ?", [name]):
                stored, position, rows = "", 0, []
                for start, stop, gap in sorted(self._gaps(text), key=lambda place: place[0]):
                    if start >= position:
                        stored += text[position:start] + gap.stand_in
                        rows.append([name, len(stored) - len(gap.stand_in), len(stored), *astuple(gap)])
                        position = stop
                self._database.query("INSERT INTO texts VALUES (?, ?)", [name, stored + text[position:]])
                self._database.many("INSERT INTO text_gaps VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return name

    def text(self, name: str) -> str:
        if not (rows := self._database.query("SELECT text FROM texts WHERE hash = ?", [name])):
            raise StoreError(f"{self._database.path} lacks the text of a harness. Restore it from a copy.")
        text: str = rows[0]["text"]
        gaps = self._database.query("SELECT * FROM text_gaps WHERE hash = ? ORDER BY start DESC", [name])
        for _, start, stop, *gap in gaps:
            text = text[:start] + self._filling(_Gap(*gap)) + text[stop:]
        return text

    def from_format_1(self, text: str) -> str:
        """A patch's text, which format 1 stored with the values of secret variables replaced by their names.

        A value is put back if the seed holds it, or if the environment has it and it is an ordinary word.
        """

        def value(placeholder: re.Match[str]) -> str:
            word = os.environ.get(placeholder[1], "")
            return self._seed_values.get(placeholder[1]) or (word if is_word(word) else placeholder[0])

        return _NAMED.sub(value, text)

    def _claim_modes(self) -> None:
        """Refuse a seed whose modes have changed. Earlier releases stored none, and gave each file the seed's."""
        modes = {name: mode for name, mode in self._seed.items() if name.endswith(MODE)}
        stored = {row[0]: json.loads(row[1]) for row in self._database.query("SELECT id, components FROM candidates")}
        with self._database.transaction():
            now = json.loads(self._add_components(modes))
            if not self._database.meta(_HAS_MODES):
                for candidate, components in stored.items():
                    components |= {name: mode for name, mode in now.items() if name.removesuffix(MODE) in components}
                    sql = "UPDATE candidates SET components = ? WHERE id = ?"
                    self._database.query(sql, [json.dumps(components), candidate])
                self._database.set_meta(_HAS_MODES, True)
            before = stored.get(SEED, now)
            if changed := [name for name in before | now if name.endswith(MODE) and before.get(name) != now.get(name)]:
                raise InputError(
                    f"The seed harness has changed since this run began: {changed[0].removesuffix(MODE)!r} has another "
                    "executable bit, encoding or kind of line end. Undo that, or use another run folder."
                )

    def _add_components(self, harness: Harness) -> str:
        return json.dumps({conceal(name): self.add_text(text) for name, text in harness.items()})

    def _gaps(self, text: str) -> Iterator[tuple[int, int, _Gap]]:
        for start, stop, key_name in secret_spans(text):
            secret = text[start:stop]
            if source := next((name for name, whole in self._seed_texts.items() if secret in whole), None):
                at = self._seed_texts[source].index(secret)
                yield start, stop, _Gap(source, at, at + len(secret), key_name)
            elif key_name and not self._is_stored(secret):
                raise InputError(f"The harness holds the key {key_name}. Have it read its keys from the environment.")
        for found in _SURROGATE.finditer(text):
            yield *found.span(), _Gap(code_point=ord(found[0]))

    def _is_stored(self, secret: str) -> bool:
        """Whether an earlier harness held this text. If so it is no key, even if a variable now has it as its value."""
        sql = "SELECT 1 FROM texts WHERE instr(text, CAST(? AS TEXT)) LIMIT 1"
        return bool(self._database.query(sql, [secret.encode("utf-8", "surrogatepass")]))

    def _filling(self, gap: _Gap) -> str:
        if gap.code_point:
            return chr(gap.code_point)
        if gap.seed_text not in self._seed_texts:
            raise InputError("The seed harness has changed since this run began. Undo that, or use another run folder.")
        return self._seed_texts[gap.seed_text][gap.seed_start : gap.seed_stop]

    def _stored(self, candidate: str) -> Harness:
        if not (rows := self._database.query("SELECT components FROM candidates WHERE id = ?", [candidate])):
            raise StoreError(f"{self._database.path} lacks the candidate {candidate}. Restore it from a copy.")
        components = json.loads(rows[0]["components"])
        return {self._component_name(name): self.text(text) for name, text in components.items()}

    def _component_name(self, stored: str) -> str:
        if stored in self._seed or "[secret" not in stored:
            return stored
        return next((name for name in self._seed if _redacted_from(stored, name) is not None), stored)

    def _recovered(self, candidate: str, redacted: Harness) -> Harness:
        """Format 1 named a candidate by the hash of its true text, which tells the right reading from the others."""
        if _has_id(redacted, candidate):
            return redacted
        options = [self._readings(name, text) for name, text in redacted.items()]
        readings = [dict(zip(redacted, one, strict=True)) for one in islice(product(*options), _MOST_READINGS)]
        if exact := next((reading for reading in readings if _has_id(reading, candidate)), None):
            with self._database.transaction():  # From now on it needs nothing of the environment.
                sql = "UPDATE candidates SET components = ? WHERE id = ?"
                self._database.query(sql, [self._add_components(exact), candidate])
                self._database.query("DELETE FROM redacted_candidates WHERE id = ?", [candidate])
            return exact
        if names := sorted({name for text in readings[0].values() for name in _NAMED.findall(text)}):
            _log.warning(
                "An earlier release stored %s without the value of %s, so its text has [secret:%s] there. If that "
                "value was an ordinary word, set the variable and run this again.",
                *(candidate, ", ".join(names), names[0]),
            )
        return readings[0]

    def _readings(self, name: str, redacted: str) -> list[str]:
        """The texts that could have been stored as this one. The seed and the patches kept what redaction took out."""
        sources = [self._seed[name]] if name in self._seed else []
        sources += [patch[name] for patch in self._format_1_patches if patch.get(name) is not None]
        fitting = [source for source in sources if _redacted_from(redacted, source) is not None] or [redacted]
        readings = []
        for source in fitting:
            # A placeholder may have been quoted, and stand for nothing. A throwaway password is often part of its name.
            filled = self.from_format_1(source)
            words = [word for variable in _NAMED.findall(filled) for word in variable.lower().split("_")]
            readings += [filled, source, *(_NAMED.sub(word, filled) for word in words if is_word(word))]
        return list(dict.fromkeys(readings))

    @cached_property
    def _format_1_patches(self) -> list[dict[str, str]]:
        rows = self._database.query("SELECT value FROM journal WHERE kind = 'patch'")
        return [json.loads(row["value"]).get("changed") or {} for row in rows]

    @cached_property
    def _seed_values(self) -> dict[str, str]:
        """By variable, the values that format 1 took out of the seed."""
        has_row = self._database.query("SELECT 1 FROM candidates WHERE id = ? AND id IN redacted_candidates", [SEED])
        values: dict[str, str] = {}
        for name, redacted in self._stored(SEED).items() if has_row else ():
            values |= _redacted_from(redacted, self._seed.get(name, "")) or {}
        for variable, value in values.items():
            remember_key(variable, value)
        return values


def _redacted_from(redacted: str, original: str) -> dict[str, str] | None:
    """The values that named placeholders stand for, or None if the one text is no redaction of the other."""
    original = _SURROGATE.sub("?", original)
    first, *rest = _ANY_SECRET.split(redacted)
    if not original.startswith(first):
        return None
    values, position = {}, len(first)
    for number, (name, following) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        is_last = 2 * number == len(rest)
        stop = len(original) - len(following) if is_last else original.find(following, position + _SHORTEST_SECRET)
        if stop < position + _SHORTEST_SECRET or not original.startswith(following, stop):
            return None
        if name:
            values[name] = original[position:stop]
        position = stop + len(following)
    return values if position == len(original) else None


def _has_id(harness: Harness, candidate: str) -> bool:
    return candidate == f"c-{digest(texts(harness), 10)}"


def _hash(text: str) -> str:
    return digest(text, 32)
