"""Records, and their fields by whatever names the file has for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers.values import fold, quote

# Usual names for each field, the likeliest first.
TASK = ("task", "task_id", "scenario", "scenario_id", "task_name", "instance_id", "sample_id", "question_id", "case_id")
SCORE = ("score", "reward", "passed", "pass", "success", "correct", "is_correct", "resolved", "pass/fail", "result")
INPUT = ("input", "question", "prompt", "instruction", "query", "text", "problem")

T = TypeVar("T")


@dataclass(frozen=True)
class Record:
    """A table's row or a JSON value, and where it was found."""

    where: str
    value: Any


def convert(records: Iterable[Record | Unreadable], read: Callable[[Record], Iterable[T]]) -> Iterator[T | Unreadable]:
    """What `read` makes of each record. One on which it raises ValueError is unreadable, and the rest go on."""
    for record in records:
        try:
            yield from [record] if isinstance(record, Unreadable) else read(record)
        except ValueError as error:
            yield unreadable(record.where, error)


def unreadable(where: str, error: Exception) -> Unreadable:
    return Unreadable(where, str(error).removeprefix(where).lstrip(":, ").rstrip("."))


def strictly(records: Iterable[T | Unreadable]) -> Iterator[T]:
    """For what must be right as a whole: the first unreadable record is an InputError."""
    for record in records:
        if isinstance(record, Unreadable):
            raise InputError(f"{record.where}: {record.problem}.")
        yield record


@contextmanager
def blame(where: object) -> Iterator[None]:
    """Turns a ValueError into an InputError that names the place."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{where}: {error}.") from None


def entries(records: Iterable[Record | Unreadable]) -> Iterator[dict[str, Any]]:
    """The objects among the records that could be read."""
    return (record.value for record in records if isinstance(record, Record) and isinstance(record.value, dict))


class Row(dict[str, Any]):
    """A record whose keys are spelt as in the file, and found in any letter case."""

    def _key(self, name: Any) -> Any:
        if not isinstance(name, str) or super().__contains__(name):
            return name
        return next((key for key in self if fold(key) == fold(name)), name)

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._key(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._key(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._key(name), default)


class Fields:
    """Looks up a record's values by any of several names. `a.b` reaches into an object."""

    def __init__(self, record: Any) -> None:
        self._record = as_entry(record)
        self._keys = tuple(record)

    def present(self, names: Iterable[str]) -> list[Any]:
        """The values of those fields that exist, blank or not."""
        found = []
        for key, rest in _matches(self._keys, tuple(names)):
            if not rest:
                found.append(self._record[key])
            elif isinstance(self._record[key], dict):
                found += Fields(self._record[key]).present([rest])
        return found

    def name(self, names: Iterable[str]) -> str:
        """The first of those fields that exists, folded."""
        return next((fold(f"{key}.{rest}" if rest else key) for key, rest in _matches(self._keys, tuple(names))), "")

    def first(self, names: Iterable[str]) -> Any:
        """The first value that is not blank, or None."""
        for value in self.present(names):
            if value or isinstance(value, int | float):
                return value
        return None

    def require(self, names: Iterable[str], fix: str = "") -> Any:
        """The value of the first field that exists, even if it is blank."""
        wanted = list(names)
        if found := self.present(wanted):
            return found[0]
        raise ValueError(f"there is no {wanted[0]!r} among {listing(self._record)}. {fix or 'Add it, or rename one'}")


@lru_cache(maxsize=256)
def _matches(keys: tuple[str, ...], names: tuple[str, ...]) -> list[tuple[str, str]]:
    """For each name that is there, its key and the rest of its path. A file's records mostly share their keys."""
    spelt = {fold(key): key for key in keys}
    matches = []
    for name in names:
        head, _, rest = name.partition(".")
        if name in keys or fold(name) in spelt:
            matches.append((name if name in keys else spelt[fold(name)], ""))
        elif rest and fold(head) in spelt:
            matches.append((spelt[fold(head)], rest))
    return matches


def as_entry(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quote(value)} is not a record. Write an object with named fields")
    return value


def listing(names: Iterable[str]) -> str:
    shown = [quote(name) for name in names]
    return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "") or "its fields"


def dig(value: Any, *keys: str) -> Any:
    """`value[a][b]...` of another tool's output, or None where it has a different shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them."""
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
