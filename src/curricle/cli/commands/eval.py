"""curricle eval"""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curricle.cli.interrupts import resumable
from curricle.cli.pattern_ingest import AsJson
from curricle.cli.pattern_tables import print_patterns
from curricle.cli.terminal import print_json, print_table, say
from curricle.core.records import Event
from curricle.core.wording import counted, dollars, percent

if TYPE_CHECKING:
    from curricle.project.evaluate import Evaluation
    from curricle.project.scores import Scores

_CATEGORIES_SHOWN = 20
_PATTERNS_SHOWN = 10


class SplitName(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


def register(app: typer.Typer) -> None:
    app.command("eval")(evaluate)


def evaluate(
    config: Annotated[Path, typer.Argument(help="The config file, or the folder that holds curricle.toml.")] = Path(),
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
    with resumable():
        from curricle.cli.progress import watching
        from curricle.project import evaluate as project
        from curricle.project.config import find_config

        request = project.Request(harness, split.value, repeats, concurrency, reuse, fresh, patterns, output, details)
        with watching(narrate=False, stderr=True) as watcher:

            def show(done: int, total: int) -> None:
                if total and not done:
                    watcher.begin("", total)
                    watcher.say(f"Running {counted(total, 'rollout')}, beside the search's budget.")
                watcher(Event(0, "progress", {}, done))

            evaluation = project.evaluate(
                find_config(config), request, show, lambda rows: _write(rows, output, details)
            )
    if as_json:
        print_json(_as_json(evaluation))
        return
    _print(evaluation)
    if evaluation.patterns:
        _print_patterns(evaluation.patterns)
    if output:
        say(f"Wrote {output}.")


def _write(rows: Iterator[dict[str, Any]], output: Path | None, details: bool) -> None:
    from curricle.report.export import as_csv, as_json_lines
    from curricle.report.files import writing

    if output is None:
        return
    with writing(output) as file:
        if output.suffix.lower() in (".jsonl", ".ndjson"):
            file.writelines(as_json_lines(rows))
        elif output.suffix.lower() == ".json":
            file.writelines(("," if number else "[") + line for number, line in enumerate(as_json_lines(rows)))
            file.write("]\n")
        else:
            file.writelines(as_csv(rows, ["task", "score", *["input", "output", "feedback"] * details]))


def _as_json(evaluation: Evaluation) -> dict[str, Any]:
    def figures(scores: Scores) -> dict[str, Any]:
        return {"tasks": len(scores.items), "score": scores.overall and asdict(scores.overall)}

    plain = ("split", "repeats", "rollouts", "usd", "reused")
    return {
        **figures(evaluation.scores),
        **{name: getattr(evaluation, name) for name in plain},
        "unscored": evaluation.scores.unscored,
        "categories": [{"name": name, **figures(part)} for name, part in evaluation.scores.by_category().items()],
        "patterns": evaluation.patterns and str(evaluation.patterns),
    }


def _print(evaluation: Evaluation) -> None:
    from curricle.core.items import some

    scores = evaluation.scores
    noun = "training scenario" if evaluation.split == "train" else f"{evaluation.split} task"
    each = f", each run {evaluation.repeats} times" * (evaluation.repeats > 1)
    say(f"Score on {counted(len(scores.items), noun)}{each}, with its 95% interval: {_with_interval(scores)}")
    if evaluation.score_range != (0, 1):
        say("Scores are percentages of the way from {:g} to {:g}.".format(*evaluation.score_range))
    if scores.unscored:
        say(f"Outages left {counted(len(scores.unscored), noun)} unscored, which widens it: {some(scores.unscored)}.")
    if evaluation.split != "test":
        say("If these tasks helped to write or choose this harness, the score is optimistic.")
    if categories := list(scores.by_category().items()):
        say()
        rows = (
            [name or "none", len(part.items), _with_interval(part)] for name, part in categories[:_CATEGORIES_SHOWN]
        )
        print_table(["Category", "Tasks", "Score"], rows)
        if len(categories) > _CATEGORIES_SHOWN:
            say(f"These are the weakest {_CATEGORIES_SHOWN} of {len(categories):,}. --json has them all.")
        say()
    price = f" for {dollars(evaluation.usd)}" if evaluation.usd else ""
    reused = f" Reused {evaluation.reused:,} recorded; --fresh runs them again." if evaluation.reused else ""
    say(f"Ran {counted(evaluation.rollouts, 'rollout')}{price}.{reused}")


def _with_interval(scores: Scores) -> str:
    score = scores.overall
    return f"{percent(score.mean)} [{percent(score.low)}, {percent(score.high)}]" if score else "no score"


def _print_patterns(folder: Path) -> None:
    from curricle.patterns.views import PatternViews
    from curricle.store.database import Database

    with Database.read(folder) as database:
        patterns = [pattern for pattern in PatternViews(database).summaries() if not pattern["muted"]]
    say(f"\nFailure patterns, over every harness that was scored with --patterns: {len(patterns):,}")
    if patterns:
        print_patterns(patterns[:_PATTERNS_SHOWN])
        say(f"For their examples: curricle report --run {shlex.quote(str(folder))}")
