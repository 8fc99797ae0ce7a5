"""Scoring any harness on one of a project's splits.

Each harness and split has a store of its own under the run folder. The search's store is only read, so an evaluation
can run beside a search, and changes nothing that the search decides.
"""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from curricle.core.errors import InputError
from curricle.core.items import as_text, some, splits
from curricle.core.records import SEED, Item, Setup, Split, Trial, digest
from curricle.core.secrets import redact
from curricle.curriculum import recheck
from curricle.curriculum.patches import candidate_id
from curricle.curriculum.settings import Settings
from curricle.evaluation.gate.intervals import mean_interval
from curricle.evaluation.score import Score
from curricle.execution.budget import Limits
from curricle.execution.ledger import Ledger
from curricle.project.config import Config, check_models, read_config, read_settings
from curricle.project.project import open_project
from curricle.project.run import project_run_folder, run_folder, stopping_if_broken
from curricle.report.export import Row, as_csv, as_json_lines
from curricle.report.files import writing
from curricle.store import inputs
from curricle.store.database import Database
from curricle.store.rollouts import Recorded

_FOLDER = "evals"
_OTHER_FORMATS = (".gz", ".xml", ".eval", ".xlsx", ".parquet")

ItemRollouts = Sequence[tuple[Item, Sequence[Recorded]]]
"""Each item with its repeats."""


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
class Category:
    name: str
    tasks: int
    score: Score | None


@dataclass(frozen=True)
class Evaluation:
    tasks: int
    score: Score | None
    split: Split
    repeats: int
    rollouts: int
    """Run just now, outages included."""
    usd: float
    reused: int
    unscored: list[str]
    categories: list[Category]
    patterns: str | None
    """The folder into which the failures were grouped."""
    score_range: tuple[float, float]


def evaluate(path: Path, request: Request, on_progress: Callable[[int, int], None]) -> Evaluation:
    """`on_progress` is told the rollouts that have run and the number to run, first of all before any has."""
    config, folder = read_config(path), path.parent
    settings = read_settings(config.search, folder, f"{path}: in [search]", **config.prices())
    run_dir, split = project_run_folder(path, config), request.split
    _check(request, config, settings, folder)
    harness = os.path.abspath(request.harness) if request.harness else config.harness
    rollout = config.rollout.model_copy(update={"concurrency": request.concurrency or config.rollout.concurrency})
    config = config.model_copy(update={"harness": harness, "rollout": rollout})
    run_folder(run_dir, config, folder)
    repeats = request.repeats or (config.test.repeats if split == "test" else 1)
    patterns = str(run_dir / _FOLDER / "patterns") if request.patterns else None
    with open_project(config, folder, settings.score_range[0], [run_dir], patches=False) as project:
        setup = project.setup
        if not (items := splits(setup)[split]):
            raise InputError(f"{path} has no test tasks. Add some under [tasks], or give --split validation.")
        store = run_dir / _FOLDER / f"{split}-{digest([setup.seed, settings.score_range], 12)}"
        with Database.write(store, "search") as database:
            inputs.set_evaluated_items(database, split, items)
            rollouts_before, usd_before = _keep_what_stands(database, setup, settings, request)
            is_watched = config.rollout.stop_if_broken and not inputs.has_scores(database)
        with stopping_if_broken(setup, store, is_watched) as setup, Database.write(store, "search") as database:
            ledger = _ledger(database, setup, settings)
            reused = sum(ledger.has(SEED, item, split, repeat) for item in items for repeat in range(repeats))
            on_progress(0, total := len(items) * repeats - reused)
            ledger.on_progress = lambda _: on_progress(inputs.totals(database)[0] - rollouts_before, total)
            passes = [ledger.run(SEED, items, split, "eval") for _ in range(repeats)]
            runs = list(zip(items, zip(*passes, strict=True), strict=True))
            if request.output:
                _write(_rows(ledger, runs, request.details), request.output, request.details)
            if patterns:
                _group(_trials(ledger, runs, candidate_id(setup.seed)), patterns, settings)
            database.set_meta("finished", True)
            rollouts, usd = inputs.totals(database)
    return Evaluation(
        tasks=len(items),
        score=_score(runs),
        split=split,
        repeats=repeats,
        rollouts=rollouts - rollouts_before,
        usd=usd - usd_before,
        reused=reused,
        unscored=[item.id for item, found in runs if _mean(found) is None],
        categories=_categories(runs),
        patterns=patterns,
        score_range=settings.score_range,
    )


def _check(request: Request, config: Config, settings: Settings, folder: Path) -> None:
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


def _ledger(database: Database, setup: Setup, settings: Settings) -> Ledger:
    ledger = Ledger(database, setup.runner, settings, Limits())
    ledger.resume(setup)
    ledger.register(SEED, setup.seed)
    return ledger


def _keep_what_stands(database: Database, setup: Setup, settings: Settings, request: Request) -> tuple[int, float]:
    """Drop the stored scores, unless they are wanted and the rollout is unchanged. Returns the totals so far."""
    is_wanted = inputs.has_scores(database) and not request.fresh and (request.reuse or not database.meta("finished"))
    before = inputs.totals(database)
    if is_wanted and (edited := recheck.edited_parts(database, setup)):
        logging.getLogger(__name__).warning("The rollout has been edited (%s), so all tasks run again.", some(edited))
    elif is_wanted and not recheck.why_scores_fell(_ledger(database, setup, settings), setup):
        database.set_meta("finished", False)
        return before
    rollouts, usd = inputs.totals(database)
    with database.transaction():
        inputs.forget_rollouts(database)
        recheck.note_evaluator(database, setup)
        database.set_meta("finished", False)
    return before[0] - rollouts, before[1] - usd


def _mean(repeats: Sequence[Recorded]) -> float | None:
    """A task's repeats are not independent, so it counts once. It has no score if all were outages."""
    scores = [one.score for one in repeats if one.score is not None]
    return fmean(scores) if scores else None


def _score(runs: ItemRollouts) -> Score | None:
    means = [_mean(found) for _, found in runs]
    return Score(*mean_interval(means)) if any(mean is not None for mean in means) else None


def _categories(runs: ItemRollouts) -> list[Category]:
    """The weakest first. Empty if no task has a category."""
    groups = defaultdict(list)
    for item, found in runs:
        groups[item.category].append((item, found))
    categories = [Category(name, len(part), _score(part)) for name, part in groups.items()] if any(groups) else []
    return sorted(categories, key=lambda one: (one.score.mean if one.score else -1, one.name))


def _rows(ledger: Ledger, runs: ItemRollouts, details: bool) -> Iterator[Row]:
    """The details are those of a task's worst repeat."""
    for item, found in runs:
        row: Row = {"task": item.id, "score": _mean(found)}
        if details:
            worst = ledger.read(min(found, key=lambda one: (one.score is None, one.score)).slot)
            row |= {"input": redact(item.input), "output": as_text(worst.output), "feedback": worst.feedback}
        yield row


def _write(rows: Iterator[Row], output: Path, details: bool) -> None:
    with writing(output) as file:
        if output.suffix.lower() in (".jsonl", ".ndjson"):
            file.writelines(as_json_lines(rows))
        elif output.suffix.lower() == ".json":
            file.writelines(("," if number else "[") + line for number, line in enumerate(as_json_lines(rows)))
            file.write("]\n")
        else:
            file.writelines(as_csv(rows, ["task", "score", *["input", "output", "feedback"] * details]))


def _trials(ledger: Ledger, runs: ItemRollouts, candidate: str) -> Iterator[Trial]:
    for item, found in runs:
        for number, one in enumerate((ledger.read(repeat.slot) for repeat in found), 1):
            name, said = f"{candidate}/{item.id}/{number}", (one.feedback, one.trace)
            yield Trial(name, item.id, one.score, item.input, *said, candidate, output=one.output, tags=tuple(one.tags))


def _group(trials: Iterator[Trial], folder: str, settings: Settings) -> None:
    from curricle.patterns.ingest import Ingest

    with Database.write(folder, "ingest") as database:
        mark = settings.normal_pass_mark
        Ingest(database, pass_mark=mark, embedder=settings.embedder, model=settings.judge).run(trials)
