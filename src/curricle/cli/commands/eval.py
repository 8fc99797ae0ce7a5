"""curricle eval"""

from __future__ import annotations

import shlex
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.options import AsJson, Config
from curricle.cli.pattern_tables import print_patterns
from curricle.cli.progress import resumable, watching
from curricle.cli.terminal import print_json, print_table, say, say_scale
from curricle.core.items import some
from curricle.core.records import Event
from curricle.core.wording import counted, dollars
from curricle.patterns.views import PatternViews
from curricle.report.text import with_interval
from curricle.store.database import Database

if TYPE_CHECKING:
    from curricle.project.evaluate import Evaluation

_CATEGORIES_SHOWN = 20
_PATTERNS_SHOWN = 10


class SplitName(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


def eval_(
    config: Config = Path(),
    harness: Annotated[Path | None, typer.Option(metavar="DIR", help="The harness. By default, the config's.")] = None,
    split: Annotated[SplitName, typer.Option(case_sensitive=False, help="Which tasks to run.")] = SplitName.test,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=100, help="Runs of each task. By default 1, or on test the config's.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Rollouts at once, in place of the config's.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each task's score here, for `curricle compare`.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Also write inputs, outputs and feedback.")] = False,
    patterns: Annotated[bool, typer.Option("--patterns", help="Group the failures. Needs --split train.")] = False,
    reuse: Annotated[bool, typer.Option("--reuse", help="Keep the last scores of the same rollout.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not carry on an interrupted evaluation.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score any harness with the project's rollout. The same command carries on after an interruption."""
    with resumable(), watching() as watcher:
        from curricle.project.evaluate import Request, evaluate

        def show(done: int, total: int) -> None:
            if total and not done:
                watcher.begin("", total)
                watcher.say(f"Running {counted(total, 'rollout')}, beside the search's budget.")
            watcher(Event(0, "progress", {}, done))

        request = Request(harness, split.value, repeats, concurrency, reuse, fresh, patterns, output, details)
        evaluation = evaluate(config, request, show)
    if as_json:
        print_json({name: value for name, value in asdict(evaluation).items() if name != "score_range"})
        return
    _print(evaluation)
    if evaluation.patterns:
        _print_patterns(evaluation.patterns)
    if output:
        say(f"Wrote {output}.")


def _print(evaluation: Evaluation) -> None:
    score, unscored = with_interval(evaluation.score, "no score"), evaluation.unscored
    noun = "training scenario" if evaluation.split == "train" else f"{evaluation.split} task"
    each = f", each run {evaluation.repeats} times" * (evaluation.repeats > 1)
    say(f"Score on {counted(evaluation.tasks, noun)}{each}, with its 95% interval: {score}")
    say_scale(evaluation.score_range)
    if unscored:
        say(f"Outages left {counted(len(unscored), noun)} unscored, which widens it: {some(unscored)}.")
    if evaluation.split != "test":
        say("If these tasks helped to write or choose this harness, the score is optimistic.")
    if categories := evaluation.categories:
        say()
        rows = [[one.name or "none", one.tasks, with_interval(one.score, "no score")] for one in categories]
        print_table(["Category", "Tasks", "Score"], rows[:_CATEGORIES_SHOWN])
        if len(categories) > _CATEGORIES_SHOWN:
            say(f"These are the weakest {_CATEGORIES_SHOWN} of {len(categories):,}. --json has them all.")
        say()
    price = f" for {dollars(evaluation.usd)}" if evaluation.usd else ""
    reused = f" Reused {evaluation.reused:,} recorded; --fresh runs them again." if evaluation.reused else ""
    say(f"Ran {counted(evaluation.rollouts, 'rollout')}{price}.{reused}")


def _print_patterns(folder: str) -> None:
    with Database.read(folder) as database:
        patterns = [pattern for pattern in PatternViews(database).summaries() if not pattern["muted"]]
    say(f"\nFailure patterns, over every harness that was scored with --patterns: {len(patterns):,}")
    if patterns:
        print_patterns(patterns[:_PATTERNS_SHOWN])
        say(f"For their examples: curricle report --run {shlex.quote(folder)}")
