"""How a tool's results are declared: how to know them, where the records are, and which field is what."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from curricle.core.records import Trial, Unreadable
from curricle.readers.fields import SCORE, Fields, Record, convert

Entry = dict[str, Any]
Records = Iterator[Record | Unreadable]
Trials = Iterator[Trial | Unreadable]


@dataclass(frozen=True)
class Result(Trial):
    """A trial, with what says whether its score can be pooled or paired with another."""

    model: str = ""
    variant: str = ""
    """The task's dataset or arguments. Runs that differ in this are not repeats."""
    measure: str = ""
    """The score's name in the file."""
    lower_is_better: bool = False


@dataclass(frozen=True)
class Origin:
    """The file that a record is in, the path that the user gave, and the document that describes the run, if any."""

    file: Path
    root: Path
    document: Any = None
    score: str | None = None
    """The user's choice among the tool's scores."""
    for_verdict: bool = False


@dataclass(frozen=True)
class Format:
    name: str
    matches: Callable[[Entry], bool]
    """Whether a record is this tool's."""
    read: Callable[[Record, Origin], Iterable[Trial | Unreadable]] | None = None
    """Makes a record's trials, for a tool whose runs are not rows with columns to choose from. Raises ValueError."""
    lists: Sequence[str] = ()
    """The paths to the records in the tool's documents."""
    summary: Callable[[Path], Any] = lambda file: None
    """The document that describes a file's run, where the records are not inside it."""
    merge: Callable[[Records], Records] = iter
    """For a file in which several records describe one run."""
    expand: Callable[[Entry, Origin], Iterable[Entry]] = lambda entry, origin: [entry]
    """The runs in one record, with whatever else must be known of them. Raises ValueError."""
    details: Callable[[Entry], list[Any]] | None = None
    """Values that tell apart tasks with the same `scenario`, the most reliable first."""
    fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a trial's field, the names to try. A field that is left out goes by its usual names."""
    scores: Callable[[list[Entry]], Sequence[str]] = lambda entries: SCORE
    """The columns that could be the score, judging by the first records."""
    headline: str = ""
    """An expression for the score column that is taken without asking, should they disagree."""
    is_outage: Callable[[Entry], Any] = lambda entry: False
    scored_by: str = ""
    """A field that tells apart several scorings of one run, of which only one is read."""
    stated: Callable[[Entry, str, Origin], Mapping[str, Any]] = lambda first, score, origin: {}
    """The tool's own `runs`, `total` or `mean` for a score column, given the first run."""
    is_lower_better: Callable[[Entry, str], bool] = lambda entry, score: False

    def trials(self, records: Iterable[Record | Unreadable], origin: Origin) -> Trials:
        def read(record: Record) -> Iterable[Trial | Unreadable]:
            if not self.read or not self.matches(record.value):
                raise ValueError(f"it is not in the format {self.name!r}. Give each format a file of its own")
            return self.read(record, origin)

        return convert(records, read)


class NoRollouts(ValueError):
    """A file that a tool writes beside its runs, such as its totals. It is passed over in a folder."""


def has(*alternatives: str) -> Callable[[Entry], bool]:
    """A test for all the space-separated fields of any one alternative."""
    wanted = [alternative.split() for alternative in alternatives]
    return lambda entry: any(len(Fields(entry).present(names)) == len(names) for names in wanted)


PLAIN = Format("jsonl", lambda entry: True)
