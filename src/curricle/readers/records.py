"""Records from JSON, JSON Lines or a table. In JSON Lines, one broken record does not lose the others."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers import limits
from curricle.readers.fields import SCORE, TASK, Fields, Record, blame, listing, mapping, objects, strictly
from curricle.readers.tables import count_rows, table_records
from curricle.readers.text import check_file, exceeds, open_file, place, read_lines, read_start, read_text, suffix_of
from curricle.readers.values import fold, quote

LINES = (".jsonl", ".ndjson")

_DECODER = json.JSONDecoder(strict=False)
_OPENING = rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)'
_NEXT_VALUE = re.compile(r"\S")
_WRAPPERS = ("data", "results", "records", "rows", "items", "tasks", "examples", "samples", "scores", "runs", "trials")


def parse_json(text: str) -> Any:
    """One value that can be stored as it is. Raises ValueError with the cause."""
    try:
        return _storable(_DECODER.decode(text))
    except RecursionError as error:
        raise ValueError(error) from None


def parse_cell(value: Any) -> Any:
    """A table's cell can hold JSON only as text."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            return parse_json(value)
    return value


def read_json(path: Path) -> Any:
    """A file that holds one value."""
    text = read_text(path)
    with blame(f"{path} is not valid JSON"):
        return parse_json(text)


def looks_like_json(path: Path) -> bool:
    return suffix_of(path) in (".json", *LINES) or bool(re.match(_OPENING, read_start(path)))


def json_records(path: Path) -> Iterator[Record | Unreadable]:
    """Each line of JSON Lines. Of any other file, each value, or each element of a value that is an array."""
    return _line_records(path) if suffix_of(path) in LINES else _document_records(path)


def count_json_records(path: Path) -> int:
    """The number of records, without holding them in memory. Raises ValueError for a broken file."""
    if suffix_of(path) in LINES:
        with open_file(path, "utf-8-sig") as file:
            return sum(not line.isspace() for line in file)

    def size(members: dict[str, Any]) -> int:
        return max([len(members), *(len(member) for member in members.values() if type(member) is list)])

    found = json.loads(read_text(path), object_hook=size, strict=False)
    return len(found) if isinstance(found, list) else found if isinstance(found, int) else 0


def _line_records(path: Path) -> Iterator[Record | Unreadable]:
    for number, line in read_lines(path):
        if isinstance(line, Unreadable):
            yield line
        elif line.strip():
            try:
                yield Record(place(path, number), parse_json(line.rstrip()))
            except ValueError as error:
                cause = str(error).replace("line 1 column", "column")
                yield Unreadable(place(path, number), f"not valid JSON: {cause}. Give each line one whole record")


def _document_records(path: Path) -> Iterator[Record]:
    text, line, start, end = read_text(path), 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
            value = _storable(value)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        if isinstance(value, list):
            yield from (Record(f"{path}, record {number}", entry) for number, entry in enumerate(value, 1))
        else:
            yield Record(place(path, line), value)


def _storable(value: Any, depth: int = 0) -> Any:
    """Replaces lone surrogates, NaN and infinity, which Python's parser accepts and the store cannot hold."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if not isinstance(value, dict | list):
        return value
    if depth >= limits.NESTING:
        raise ValueError(f"it is nested deeper than the limit of {limits.NESTING} levels")
    if isinstance(value, list):
        return [_storable(entry, depth + 1) for entry in value]
    return {_storable(key): _storable(entry, depth + 1) for key, entry in value.items()}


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
