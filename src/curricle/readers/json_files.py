"""JSON and JSON Lines. In JSON Lines, one broken record does not lose the others."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Unreadable
from curricle.readers import limits
from curricle.readers.fields import Record, blame
from curricle.readers.text import open_file, place, read_lines, read_start, read_text, suffix_of

LINES = (".jsonl", ".ndjson")

_DECODER = json.JSONDecoder(strict=False)
_OPENING = rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)'
_NEXT_VALUE = re.compile(r"\S")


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
