"""Checks the scores that were read against the totals and means that their file states."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import Trial, Unreadable
from curricle.readers.formats import Result
from curricle.readers.values import MEAN_WORDS, SUM_WORDS, fold, is_score, quote


def check_figures(
    where: object, trials: Iterable[Trial | Unreadable], runs: Any = None, total: Any = None, mean: Any = None
) -> None:
    """Raises InputError unless some values of the outages give each figure. Only a number counts as stated.

    Tools score an outage 0 or leave it out, and the gate's verdicts hold whatever its value.
    """
    if not any(map(_is_number, (runs, total, mean))):
        return
    scores = [trial.score if isinstance(trial, Trial) else None for trial in trials]
    count, outages, earned = len(scores), scores.count(None), math.fsum(filter(None, scores))
    for what, stated, low, high in (
        ("number of runs", runs, count - outages, count),
        ("total score", total, earned, earned + outages),
        ("mean score", mean, earned / (count or 1), (earned + outages) / (count or 1)),
    ):
        if _is_number(stated) and not _rounds_to(min(max(stated, low), high), stated):
            ours = f"{low:.6g} to {high:.6g}, whatever the outages were" if outages else f"{low:.6g}"
            raise InputError(
                f"{where} states that its {what} is {stated:.6g}, but its records give {ours}. "
                "Give the results whole, as the tool wrote them, or write them as a table of task and score."
            )


@dataclass(frozen=True)
class Total(Result):
    """A table's row with a name such as Total or Mean. Its score may be any number."""

    where: str = ""
    is_certain: bool = False
    """False if a task above has the same score, as when all pass, since this row could then be a task too."""


def checked_totals(trials: Iterable[Trial | Unreadable]) -> Iterator[Trial | Unreadable]:
    """A Total becomes an ordinary task, unless it is among the last rows and is the sum or mean of those above."""
    scores: list[float] = []
    held: list[Total] = []
    for trial in trials:
        if isinstance(trial, Total):
            held.append(trial)
            continue
        for row in [*(_as_task(row, scores) for row in held), trial]:
            scores += [row.score] if isinstance(row, Trial) and row.score is not None else []
            yield row
        held = []
    for row in held:
        word, total = fold(row.scenario).rstrip(":"), math.fsum(scores)
        figures = [total] * (word in SUM_WORDS) + [total / (len(scores) or 1)] * (word in MEAN_WORDS)
        if scores and row.score is not None and any(_rounds_to(figure, row.score) for figure in figures):
            yield replace(row, is_certain=row.score not in scores)
        else:
            yield _as_task(row, scores)


def _as_task(row: Total, above: list[float]) -> Result | Unreadable:
    if row.score is None or is_score(row.score):
        return Result(row.id, row.scenario, row.score, candidate=row.candidate, model=row.model, measure=row.measure)
    return Unreadable(
        row.where,
        f"{quote(row.scenario)} is {row.score:g}, which is neither a score nor a last row that sums up the rest: "
        f"the {len(above)} scores above it add up to {math.fsum(above):g}. Correct the row or remove it",
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e15


def _rounds_to(exact: float, stated: float) -> bool:
    """To as many decimals as are stated, from two to six."""
    decimals = max(2, len(f"{stated:.6f}".rstrip("0").partition(".")[2]))
    return abs(exact - stated) <= 0.51 * 10.0**-decimals
