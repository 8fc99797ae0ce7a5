"""`curricle replay`: the validation methods on a past run's score table."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from curricle.cli.options import AsJson
from curricle.cli.terminal import console, print_json, print_table, say


def replay(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Columns candidate, parent, and one per task.")],
    fraction: Annotated[float, typer.Option(help="The share of the tasks that each candidate may spend.")] = 0.2,
    method: Annotated[list[str] | None, typer.Option(help="Replay only this method. May be repeated.")] = None,
    seeds: Annotated[int, typer.Option(help="How many times to replay each method.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show what each validation method would have spent and chosen on a past run.

    Example: curricle replay scores.csv --fraction 0.1
    """
    from curricle.evaluation.validation.replay import replay as replay_table
    from curricle.readers.scores import read_score_table

    scores = read_score_table(table)
    with console(stderr=True).status("Replaying") as status:
        result = replay_table(
            scores,
            methods=method or (),
            fraction=fraction,
            seeds=seeds,
            on_start=lambda name: status.update(f"Replaying {name}"),
        )
    if as_json:
        print_json(asdict(result))
        return
    say(
        f"{result.candidates} candidates, {result.tasks} tasks. Best on record: {result.best} ({result.best_score:.3f})"
    )
    say(f"Allowed per candidate: {100 * result.fraction:g}% of the tasks. Replays per method: {result.seeds}.\n")
    print_table(
        ["method", "rollouts", "of full", "usual choice", "its score", "found best", "regret"],
        [
            [
                row.method,
                f"{row.rollouts:,.0f}",
                f"{row.share_of_full:.0%}",
                f"{row.chosen} ({row.choices[row.chosen]}/{result.seeds})",
                f"{row.chosen_score:.3f}",
                f"{row.found_best:.0%}",
                f"{row.regret:.3f}",
            ]
            for row in result.methods
        ],
    )
    say("\nRegret is the best recorded score minus that of the candidate chosen.")
    if result.coverage < 1:
        say(
            f"The table's coverage is {min(result.coverage, 0.999):.1%}. Blanks were replayed as outages, and "
            "recorded scores are means over different tasks, so regret is approximate."
        )
