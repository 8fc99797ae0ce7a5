"""What a user can say about a file of results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from curricle.core.errors import InputError
from curricle.readers.fields import Fields, listing
from curricle.readers.values import parse_id, quote

_VALUES_SHOWN = 13


class ReadOptions(TypedDict, total=False):
    format: str | None
    columns: Mapping[str, str] | None
    """From a trial's field to the file's own name for it."""
    records: str | None
    """The path to the records inside a JSON document."""
    where: Mapping[str, Sequence[str]] | None
    """Only the records whose fields each have one of these values are read."""
    traces: Sequence[Path]
    """Files or folders of traces, joined to the records by id."""
    for_verdict: bool
    """Each run must name its task, and repeats are reduced as their tool reduces them."""


class Where:
    """Filters records, and remembers what it turned down in case that is everything."""

    def __init__(self, wanted: Mapping[str, Sequence[str]] | None) -> None:
        self.wanted = {
            name: {parse_id(value).casefold() for value in values} for name, values in (wanted or {}).items()
        }
        self._kept = False
        self._seen: dict[str, dict[str, None]] = {name: {} for name in self.wanted}
        self._last: dict[str, Any] | None = None

    def keeps(self, row: dict[str, Any]) -> bool:
        if not self.wanted:
            return True
        self._last, fields, keep = row, Fields(row), True
        for name, wanted in self.wanted.items():
            values = [parse_id(value) for value in fields.present([name]) if not isinstance(value, dict | list)]
            keep &= any(value.casefold() in wanted for value in values)
            if len(self._seen[name]) < _VALUES_SHOWN:
                self._seen[name].update(dict.fromkeys(values))
        self._kept |= keep
        return keep

    def check(self, path: Path) -> None:
        """Raises InputError if there were records and none was kept."""
        if self._last is not None and not self._kept:
            found = (
                f"{quote(name)} is one of {listing(values)}"
                if values
                else f"there is no {quote(name)} among {listing(self._last)}"
                for name, values in self._seen.items()
            )
            raise InputError(f"No record of {path} matches --where: {'; '.join(found)}.")
