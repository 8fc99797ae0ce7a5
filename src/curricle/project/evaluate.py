"""Scoring any harness on one of a project's splits.

Each harness and split has a store of its own under the run folder. The search's store is only read, so an evaluation
can run beside a search, and changes nothing that the search decides.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curricle.core.errors import InputError
from curricle.core.items import as_text, some, splits
from curricle.core.records import SEED, Item, Setup, Split, Trial, digest
from curricle.core.secrets import redact
from curricle.curriculum import recheck
from curricle.curriculum.patches import candidate_id
from curricle.curriculum.settings import Settings
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.project.config import Config, check_models, declare_keys, read_config, read_settings
from curricle.project.project import open_project
from curricle.project.run import project_run_folder, run_folder, stopping_if_broken
from curricle.project.scores import Scores
from curricle.store import evaluations
from curricle.store.database import Database
from curricle.store.inputs import has_scores
from curricle.store.rollouts import Recorded

_FOLDER = "evals"
_OTHER_FORMATS = (".gz", ".xml", ".eval", ".xlsx", ".parquet")

Row = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What the command line adds to the config. None leaves a choice to the config."""

    harness: Path | None = None
    split: Split = "test"
    repeats: int | None = None
    concurrency: int | None = None
    reuse: bool = False
    fresh: bool = False
    patterns: bool = False
    output: Path | None = None
    details: bool = False


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    split: Split
    repeats: int
    score_range: tuple[float, float]
    rollouts: int
    """Run just now, outages included."""
    usd: float
    reused: int
    patterns: Path | None
    """The folder into which the failures were grouped."""


def evaluate(
    path: Path, request: Request, on_progress: Callable[[int, int], None], write: Callable[[Iterator[Row]], None]
) -> Evaluation:
    """`on_progress` is told the rollouts that have run and the number to run, first of all before any has.

    `write` is given the rows of the output, which are read from the store one at a time.
    """
    config, folder = read_config(path), path.parent
    settings = read_settings(config.search, folder, f"{path}: in [search]", **config.prices())
    run_dir, split = project_run_folder(path, config), request.split
    _check(request, config, settings, folder)
    config = _with_choices(config, request)
    run_folder(run_dir, config, folder)
    repeats = request.repeats or (config.test.repeats if split == "test" else 1)
    patterns = run_dir / _FOLDER / "patterns" if request.patterns else None
    with open_project(config, folder, settings.score_range[0], [run_dir], patches=False) as project:
        setup = project.setup
        if not (items := splits(setup)[split]):
            raise InputError(f"{path} has no test tasks. Add some under [tasks], or give --split validation.")
        store = run_dir / _FOLDER / f"{split}-{digest([setup.seed, settings.score_range], 12)}"
        with Database.write(store, "search") as database:
            evaluations.keep_items(database, split, items)
            rollouts_before, usd_before = _keep_what_stands(database, setup, settings, request)
            is_watched = config.rollout.stop_if_broken and not has_scores(database)
        with stopping_if_broken(setup, store, is_watched) as setup, Database.write(store, "search") as database:
            ledger = _ledger(database, setup, settings)
            reused = sum(ledger.has(SEED, item, split, repeat) for item in items for repeat in range(repeats))
            on_progress(0, total := len(items) * repeats - reused)
            ledger.on_progress = lambda _: on_progress(evaluations.totals(database)[0] - rollouts_before, total)
            runs = [ledger.run(SEED, items, split, "eval") for _ in range(repeats)]
            by_item = {item.id: found for item, found in zip(items, zip(*runs, strict=True), strict=True)}
            scores = Scores(items, {name: [one.score for one in found] for name, found in by_item.items()})
            write(_rows(ledger, scores, by_item, details=request.details))
            if patterns:
                _group(_trials(ledger, items, by_item, candidate_id(setup.seed)), patterns, settings)
            database.set_meta("finished", True)
            rollouts, usd = evaluations.totals(database)
    spent = rollouts - rollouts_before, usd - usd_before
    return Evaluation(scores, split, repeats, settings.score_range, *spent, reused, patterns)


def _check(request: Request, config: Config, settings: Settings, folder: Path) -> None:
    declare_keys(config, settings)
    if request.reuse and request.fresh:
        raise InputError("--reuse and --fresh are opposites. Give one.")
    if request.patterns:
        if request.split != "train":
            raise InputError(
                f"--patterns would leak {request.split} tasks to whoever edits the harness. Add --split train."
            )
        check_models(None, settings)
    if request.output is None:
        if request.details:
            raise InputError("--details adds columns to a file. Name it with --output.")
        return
    output = request.output.resolve()
    if output.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"eval cannot write a {output.suffix} file. End --output in .csv, .json or .jsonl.")
    if output in [(folder / name).resolve() for name in config.task_files]:
        raise InputError(f"{request.output} is one of the project's task files. Choose another --output.")
    for harness in (request.harness, config.harness and folder / config.harness):
        if harness and output.is_relative_to(harness.resolve()):
            raise InputError(f"{request.output} would become part of the harness {harness}. Choose another --output.")


def _with_choices(config: Config, request: Request) -> Config:
    harness = os.path.abspath(request.harness) if request.harness else config.harness
    rollout = config.rollout.model_copy(update={"concurrency": request.concurrency or config.rollout.concurrency})
    return config.model_copy(update={"harness": harness, "rollout": rollout})


def _ledger(database: Database, setup: Setup, settings: Settings) -> Ledger:
    ledger = Ledger(database, setup.runner, settings, Limits())
    ledger.resume(setup)
    ledger.register(SEED, setup.seed)
    return ledger


def _keep_what_stands(database: Database, setup: Setup, settings: Settings, request: Request) -> tuple[int, float]:
    """Drop the stored scores, unless they are wanted and the rollout is unchanged. Returns the totals so far."""
    is_wanted = has_scores(database) and not request.fresh and (request.reuse or not database.meta("finished"))
    before = evaluations.totals(database)
    if is_wanted and (edited := recheck.edited_parts(database, setup)):
        logging.getLogger(__name__).warning("The rollout has been edited (%s), so all tasks run again.", some(edited))
    elif is_wanted and not recheck.why_scores_fell(_ledger(database, setup, settings), setup):
        database.set_meta("finished", False)
        return before
    rollouts, usd = evaluations.totals(database)
    with database.transaction():
        evaluations.forget_rollouts(database)
        recheck.note_evaluator(database, setup)
        database.set_meta("finished", False)
    return before[0] - rollouts, before[1] - usd


def _rows(ledger: Ledger, scores: Scores, by_item: Mapping[str, Sequence[Recorded]], *, details: bool) -> Iterator[Row]:
    """The details are those of a task's worst repeat."""
    for item in scores.items:
        row: Row = {"task": item.id, "score": scores.means[item.id]}
        if details:
            worst = ledger.read(min(by_item[item.id], key=lambda one: (one.score is None, one.score)).slot)
            row |= {"input": redact(item.input), "output": as_text(worst.output), "feedback": worst.feedback}
        yield row


def _trials(
    ledger: Ledger, items: Sequence[Item], by_item: Mapping[str, Sequence[Recorded]], candidate: str
) -> Iterator[Trial]:
    for item in items:
        for number, one in enumerate((ledger.read(found.slot) for found in by_item[item.id]), 1):
            name, said = f"{candidate}/{item.id}/{number}", (one.feedback, one.trace)
            yield Trial(name, item.id, one.score, item.input, *said, candidate, output=one.output, tags=tuple(one.tags))


def _group(trials: Iterator[Trial], folder: Path, settings: Settings) -> None:
    from curricle.patterns.ingest import Ingest

    with Database.write(folder, "ingest") as database:
        mark = settings.normal_pass_mark
        Ingest(database, pass_mark=mark, embedder=settings.embedder, model=settings.judge).run(trials)
