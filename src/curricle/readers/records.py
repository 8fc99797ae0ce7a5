"""One stream of records, whether the file is a table or JSON."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.readers import limits
from curricle.readers.fields import SCORE, TASK, Fields, Record, listing, mapping, objects, strictly
from curricle.readers.json_files import LINES, count_json_records, json_records, looks_like_json
from curricle.readers.tables import count_rows, table_records
from curricle.readers.text import check_file, exceeds, suffix_of
from curricle.readers.values import fold, quote

_WRAPPERS = ("data", "results", "records", "rows", "items", "tasks", "examples", "samples", "scores", "runs", "trials")


def unwrap(path: Path, record: Record) -> Iterator[Record]:
    """The records in `{"results": [...]}` and its like, or else the record itself."""
    if isinstance(record.value, dict) and suffix_of(path) not in LINES:
        wrappers = {key: value for key, value in record.value.items() if fold(key) in _WRAPPERS}
        lists = [(key, value) for key, value in wrappers.items() if isinstance(value, list) and objects(value[:1])]
        if len(lists) == 1:
            key, entries = lists[0]
            return (Record(f"{record.where}, {key}[{index}]", entry) for index, entry in enumerate(entries))
    return iter([record])


def records_at(record: Record, path: str, *, keys: bool = True) -> Iterator[Record]:
    """The records at a dotted path, which passes through every entry of a list.

    With `keys`, it may end at an object from task to record, and `.` is the document itself.
    """
    value, path = record.value, path.strip(".")
    if isinstance(value, list):
        for index, entry in enumerate(value):
            inner = Record(f"{record.where}[{index}]", entry)
            yield from records_at(inner, path, keys=keys) if path else [inner]
    elif isinstance(value, dict) and path:
        name, _, rest = (path, "", "") if path in value else path.partition(".")
        for member in Fields(value).present([name]):
            yield from records_at(Record(f"{record.where}, {name}", member), rest, keys=keys)
    elif isinstance(value, dict) and keys:
        yield from keyed(record)


def select(record: Record, path: str) -> list[Record]:
    """The records at the path. Raises ValueError if there are none."""
    if inner := list(records_at(record, path)):
        return inner
    lists = lists_in(record.value)
    found = f"There are lists at {listing(lists)}" if lists else f"It has {listing(mapping(record.value))}"
    raise ValueError(f"there are no records at {path!r}. {found}")


def lists_in(value: Any, prefix: str = "") -> dict[str, list[dict[str, Any]]]:
    """The lists of objects in a document, by their paths."""
    found: dict[str, list[dict[str, Any]]] = {}
    for key, member in mapping(value).items():
        found |= {prefix + key: entries} if (entries := objects(member)) else lists_in(member, f"{prefix}{key}.")
    return found


def keyed(whole: Record) -> list[Record]:
    """A JSON object from task to score, or to record, as rows."""
    if not whole.value or Fields(whole.value).present([*TASK, "id", "name", *SCORE]):
        return [whole]
    return [
        Record(f"{whole.where}, {quote(task)}", {**(row if isinstance(row, dict) else {"score": row}), "task": task})
        for task, row in whole.value.items()
    ]


def check_rows(path: Path, expected: Iterable[str]) -> None:
    """Refuse a file of too many rows, in a fraction of the time and memory that reading them would take."""
    rows = 0
    with suppress(ValueError, RecursionError, csv.Error):  # Reading a broken file will say where it is broken.
        if exceeds(path, 2 * limits.ROWS) and not exceeds(path, limits.FILE_SIZE):
            rows = count_json_records(path) if looks_like_json(path) else count_rows(path, expected)
    if rows > limits.ROWS:
        raise InputError(f"{path} has more than the limit of {limits.ROWS:,} rows. Use a sample of them.")


def read_records(path: Path, expected: list[str]) -> list[Record]:
    """Every record of a file that must be right as a whole: the first bad one is an error."""
    check_file(path, limits.FILE_SIZE)
    check_rows(path, expected)
    found = json_records(path) if looks_like_json(path) else table_records(path, expected, short_rows=False)
    records: list[Record] = list(strictly(found))
    if len(records) == 1:
        records = list(unwrap(path, records[0]))
    if not records:
        raise InputError(f"{path} has no rows. It needs a header and at least one row, or one JSON object per line.")
    return records
