"""Which column is the score, and which names the task, when several could be."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from pathlib import Path

from curricle.core.errors import InputError
from curricle.readers.fields import TASK, Fields, listing
from curricle.readers.formats import Entry
from curricle.readers.values import as_text, parse_score, quote

log = logging.getLogger(__name__)

Rows = Callable[[], Iterable[Entry]]


def choose_task(path: Path, first_rows: list[Entry], all_rows: Rows) -> list[str]:
    """The likeliest column, if any. Raises InputError if another tells apart rows that it would take for repeats."""
    names = _present([*TASK, "id", "name"], first_rows)
    # Beside a scenario or a task's id, `id` names the run.
    rivals = [name for name in names[1:] if name != "id" or names[0] in ("task", "task_name")]
    seen: dict[tuple[str, str], str] = {}
    for fields in map(Fields, all_rows()) if rivals else ():
        task = as_text(fields.first(names[:1]))
        for rival in rivals:
            if seen.setdefault((rival, task), value := as_text(fields.first([rival]))) != value:
                raise InputError(
                    f"{path}: the rows whose {names[0]!r} is {quote(task)} differ in {rival!r}, so either could name "
                    f"the task. Add --column task={rival}, or --column task={names[0]} if those rows are repeats."
                )
    return names[:1]


def choose_score(path: Path, names: Sequence[str], first_rows: list[Entry], all_rows: Rows, headline: str) -> list[str]:
    """`names` in the order in which to try them. Raises InputError if two disagree and neither is the `headline`.

    A column that holds anything but scores is ignored.
    """
    present = _present(names, first_rows)
    if len(present) < 2:
        return list(names)
    rivals, scored, disagreements = list(present), set[str](), Counter[tuple[str, str]]()
    for fields in map(Fields, all_rows()):
        scores: dict[str, float] = {}
        for name in list(rivals):
            try:
                if (score := parse_score(fields.first([name]))) is not None:
                    scores[name] = score
            except ValueError:
                rivals.remove(name)
        scored.update(scores)
        disagreements.update((a, b) for a, b in combinations(scores, 2) if _disagree(scores[a], scores[b]))
    rivals = [name for name in rivals if name in scored]
    leader = next((name for name in rivals if headline and re.fullmatch(headline, name, re.IGNORECASE)), None)
    if disputed := [pair for pair in disagreements if set(pair) <= set(rivals)]:
        first, second = next((pair for pair in disputed if leader in pair), disputed[0])
        problem = f"{quote(first)} and {quote(second)} disagree on {disagreements[first, second]:,} of its records"
        if leader is None:
            raise InputError(
                f"{path}: {problem}. Which is the score? Name one of {listing(rivals)} with --column score=NAME."
            )
        log.warning("%s: %s. The score is %r. For another, add --column score=NAME.", path, problem, leader)
    # A tool's other metrics measure other things, so none stands in for a missing score.
    return [leader or (rivals or present)[0]] if headline else list(names)


def _present(names: Sequence[str], rows: list[Entry]) -> list[str]:
    return [name for name in names if any(Fields(row).present([name]) for row in rows)]


def _disagree(one: float, other: float) -> bool:
    """A verdict agrees with any grade on its side of 0.5. Two grades must be equal."""
    return (one >= 0.5) != (other >= 0.5) if {one, other} & {0, 1} else abs(one - other) > 0.005
