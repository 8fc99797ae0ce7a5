"""curricle experiment"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.options import AsJson, find_config
from curricle.cli.progress import resumable, watching
from curricle.cli.terminal import print_json, print_table, say
from curricle.core.wording import counted, dollars

if TYPE_CHECKING:
    from curricle.project.experiment.forecast import Line
    from curricle.project.experiment.plan import Plan
    from curricle.project.experiment.summary import Outcome


def experiment(
    config: Annotated[Path, typer.Argument(callback=find_config, help="A config file with an [experiment] table.")],
    project: Annotated[
        Path | None, typer.Option(callback=find_config, help="A project, in place of experiment.project.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=10_000, help="In place of experiment.seeds.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the expected cost, and run nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare methods over seeds at equal budgets. The same command carries on."""
    with resumable():
        from curricle.project.experiment.forecast import forecast
        from curricle.project.experiment.plan import read_plan
        from curricle.project.experiment.problem import outline

        plan = read_plan(config, project, seeds)
        if dry_run:
            _print_forecast(forecast(plan, outline(plan)), as_json)
            return
        from curricle.project.experiment import runs, summary, tables

        rows = summary.summarize(outcomes := _carry_out(plan))
        paths = runs.write_results(outcomes, rows, plan.folder)
    if as_json:
        print_json(runs.results_as_json(outcomes, rows))
        return
    for sheet in (tables.score_sheet(rows), tables.diagnostic_sheet(rows)):
        say()
        print_table(sheet.columns, sheet.cells)
        say(sheet.note)
    say(f"\nWrote {', '.join(path.name for path in paths)} in {plan.folder}")


def _carry_out(plan: Plan) -> list[Outcome]:
    from curricle.project.experiment import runs
    from curricle.project.experiment.forecast import forecast
    from curricle.project.experiment.problem import open_problems

    outcomes, planned = [], plan.runs
    with open_problems(plan) as problem_for, watching() as watcher:
        first = problem_for(planned[0])
        total = forecast(plan, first.setup)[-1]
        runs.check(plan, first)
        cost = "" if total.usd is None else f", about ${total.usd:,.2f}"
        rollouts = counted(total.rollouts + total.test_rollouts, "rollout")
        watcher.say(f"{counted(total.runs, 'run')}: up to {rollouts} with the tests{cost}.")
        for number, run in enumerate(planned, 1):
            title = f"[{number}/{len(planned)}] {run}"
            watcher.begin(title, run.budget)
            outcome = runs.carry_out(plan, run, problem_for(run), watcher)
            watcher.say(f"{title}: test {outcome.test.mean:.1%}, gain {100 * outcome.gain.mean:+.1f}")
            outcomes.append(outcome)
    return outcomes


def _print_forecast(lines: Sequence[Line], as_json: bool) -> None:
    if as_json:
        print_json({"methods": [asdict(line) for line in lines[:-1]], "total": asdict(lines[-1])})
        return
    counts = ("budget", "runs", "rollouts", "patches", "test_rollouts")
    rows = []
    for line in lines:
        figures = [f"{n:,}" if (n := getattr(line, key)) else "-" for key in counts]
        rows.append([line.name, *figures, "-" if line.usd is None else dollars(line.usd)])
    print_table(["Method", "Budget", "Runs", "Search rollouts", "Patches", "Test rollouts", "Cost"], rows)
    if lines[-1].usd is None:
        say("Nothing was run. For the expected cost, set usd under [rollout] and [patch].")
    else:
        say(f"Expected cost: {dollars(lines[-1].usd)} at the config's prices, without a judge's. Nothing was run.")
