"""The two sides of a comparison, from score files, run folders or their exports."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path

from curricle.core.errors import InputError
from curricle.core.records import SEED, Split, Trial
from curricle.readers.formats import Origin
from curricle.readers.options import ReadOptions
from curricle.readers.result_files import ResultFile
from curricle.readers.scores import Results, read_results
from curricle.readers.table_tools import CURRICLE
from curricle.readers.text import suffix_of
from curricle.readers.traces import read_traces
from curricle.readers.values import is_score, quote
from curricle.store.database import FILE_NAME, Database
from curricle.store.events import read_events
from curricle.store.summaries import is_test_held_out, scores_by_task

log = logging.getLogger(__name__)

_SPLITS: tuple[Split, ...] = ("test", "validation")


@dataclass(frozen=True)
class Side:
    """One candidate's scores: by split if they come from a run, and otherwise under None."""

    name: str
    scores: dict[Split | None, Results]
    candidate: str | None = None
    chosen_on: frozenset[Split] = field(default_factory=frozenset)
    """The splits whose tasks played a part in choosing it."""

    def on(self, split: Split | None) -> Results:
        return self.scores.get(split) or self.scores.get(None, Results())


@dataclass(frozen=True)
class Sides:
    old: Results
    new: Results
    split: Split | None
    """None if neither side comes from a run."""
    optimistic: bool
    note: str
    """What is compared, in words. Empty for two score files."""


def read_sides(
    old: Path, new: Path | None, options: tuple[ReadOptions, ReadOptions], *, lower_is_better: bool, same_measure: bool
) -> Sides:
    """A run stands for its winner. Given alone, it gives its seed too.

    With `same_measure`, the two scores are compared even if their names differ.
    """
    old_options, new_options = options
    after = _side(new or old, new_options, lower_is_better)
    before = _side(old, old_options, lower_is_better, seed=new is None)
    if lower_is_better and (before.candidate or after.candidate):
        raise InputError("In a run, a higher score is always better. Leave out --lower-is-better.")
    if new is None and old_options == new_options and after.candidate is None:
        raise InputError(
            f"{old} is not a run folder, or an export with test rollouts. Give NEW too, to compare two sets of scores."
        )
    if before.candidate is None and after.candidate is None:
        _check_measures(before, after, None, lower_is_better, same_measure)
        _settle_totals(before.on(None), after.on(None))
        return Sides(before.on(None), after.on(None), None, False, "")
    split = next((split for split in _SPLITS if before.on(split).scores.keys() & after.on(split).scores), None)
    if split is None:
        raise InputError(
            f"No test or validation task has rollouts of both {before.name} and {after.name}. "
            "Score both harnesses with `curricle eval --output`, and compare those files."
        )
    _check_measures(before, after, split, lower_is_better, same_measure)
    results = before.on(split), after.on(split)
    _settle_totals(*results)
    note = f"Old is {before.name}, and new is {after.name}, on the {split} tasks"
    if split == "validation":
        # A search samples these, so a task that one side lacks was not lost.
        shared = [task for task in results[0].scores if task in results[1].scores]
        for side in results:
            side.scores = {task: side.scores[task] for task in shared}
        note += " that both ran, for want of test rollouts"
    optimistic = split in before.chosen_on | after.chosen_on
    if new is None and after.candidate == SEED:
        note += ". The run kept the seed, so the two are the same"
    elif optimistic:
        note += ". These scores are optimistic: a winner was chosen on these tasks, so the verdict has no guarantee"
    return Sides(*results, split, optimistic, f"{note}.")


def _check_measures(old: Side, new: Side, split: Split | None, lower_is_better: bool, same_measure: bool) -> None:
    before, after = old.on(split), new.on(split)
    for task, measure in () if same_measure else before.measures.items():
        if after.measures.get(task, measure) != measure:
            raise InputError(
                f"The measures differ: {old.name} scores {quote(task)} by {quote(measure)}, and {new.name} by "
                f"{quote(after.measures[task])}. Choose one that both have with --column score=NAME. If the two "
                "are the same measure, say so with --old-column score=NAME and --new-column score=NAME."
            )
    if (before.lower_is_better or after.lower_is_better) and not lower_is_better:
        raise InputError("The results say that a lower score is better. Add --lower-is-better.")


def _settle_totals(*sides: Results) -> None:
    """Count a row such as `mean` as a task if the other side has it as one, or if neither side is sure of it."""
    for name in dict.fromkeys(name for side in sides for name in side.totals):
        rows = [side.totals[name] for side in sides if name in side.totals]
        if any(row.is_certain for row in rows) and not any(name in side.scores for side in sides):
            for row in rows:
                log.warning("%s was left out: it sums up the rows above it.", row.where)
            continue
        for side in sides:
            if name in side.totals and is_score(score := side.totals[name].score):
                side.scores.setdefault(name, []).append(score)


def _side(path: Path, options: ReadOptions, lower_is_better: bool, seed: bool = False) -> Side:
    if path.name == FILE_NAME or (path / FILE_NAME).is_file():
        if any(options.values()):
            raise InputError(f"{path} is a run, so the options for reading files do not apply. Export it to use them.")
        return _of_run(path, seed)
    where = options.get("where") or {}
    if not {"candidate", "split", "purpose"} & where.keys() and (winner := _last_tested(path, options)):
        candidate = SEED if seed else winner
        scores = read_results(path, options | {"where": {**where, "purpose": ["test"], "candidate": [candidate]}})
        return Side(_name(path, candidate, seed), {"test": scores}, candidate)
    return Side(str(path), {None: read_results(path, options, lower_is_better=lower_is_better)})


def _of_run(path: Path, seed: bool) -> Side:
    with Database.read(path) as database, database.transaction(writes=False):
        if database.kind == "ingest":
            raise InputError(f"{path} holds ingested results, and has no winner. Compare the files that were ingested.")
        winners = [str(event.data["best"]) for event in read_events(database) if event.kind == "finished"]
        if not winners:
            raise InputError(f"The run in {path} has not finished, so it has no winner. Run it to its end first.")
        candidate = SEED if seed else winners[-1]
        chosen_on = () if candidate == SEED else ("validation",) if is_test_held_out(database) else _SPLITS
        scores: dict[Split | None, Results] = {
            split: Results(scores_by_task(database, candidate, split)) for split in _SPLITS
        }
        return Side(_name(path, candidate, seed), scores, candidate, frozenset(chosen_on))


def _last_tested(path: Path, options: ReadOptions) -> str | None:
    """The winner in an export of rollouts, where only the seed and winners are tested. None for any other file."""
    if (
        not path.is_file()
        or suffix_of(path) == ".eval"
        or ResultFile(Origin(path, path), options, ()).format is not CURRICLE
    ):
        return None
    try:
        trials = list(read_traces(path, where={"purpose": ["test"]}))
    except InputError:  # It has no test rollouts.
        return None
    tested = [trial.candidate for trial in trials if isinstance(trial, Trial)]
    return next((candidate for candidate in reversed(tested) if candidate != SEED), SEED)


def _name(path: Path, candidate: str, seed: bool) -> str:
    return f"the seed of {path}" if seed else f"the winner of {path} ({candidate})"
