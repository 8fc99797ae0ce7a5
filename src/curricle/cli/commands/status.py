"""curricle status and report"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from curricle.cli.options import AsJson, Run
from curricle.cli.terminal import print_json, print_table, say, say_scale
from curricle.core.wording import counted, duration
from curricle.report.files import writing
from curricle.report.text import one_line, rough_percent, with_interval
from curricle.store.database import Database

_PATTERNS_SHOWN = 5
_LATEST_SHOWN = 3


def status(run: Run, as_json: AsJson = False) -> None:
    """Say where a run stands. It is safe to ask while the run goes on."""
    from curricle.report.answers import answer
    from curricle.report.overview import read_overview

    with Database.read(run) as database:
        overview = read_overview(database)
    if as_json:
        print_json(overview.as_json())
        return
    account = overview.account
    say(f"{account.state.capitalize()}. {one_line(account.state_reason, 600)}")
    if account.last_written and account.state != "finished":
        say(f"Last written {duration(time.time() - account.last_written)} ago.")
    say_scale(account.score_range)
    for question, reply in answer(overview).items():
        say(f"\n{question} {reply.headline}.\n  {reply.detail}".rstrip())
    if shown := overview.open_patterns[:_PATTERNS_SHOWN]:
        say()
        sizes = [one.failing if one.share is None else f"about {rough_percent(one.share)}" for one in shown]
        print_table(
            ["id", "status", "failed when last run" if account.is_ingest else "share of tasks", "scenarios", "label"],
            (
                [one.id, one.status, size, one.scenarios, one_line(one.label, 120)]
                for one, size in zip(shown, sizes, strict=True)
            ),
        )
    if declined := account.declined[-_LATEST_SHOWN:]:
        say(f"\nThe patch writer declined {counted(len(account.declined), 'brief')}, most recently:")
        for verdict in declined:
            say(f"  Step {verdict.step}: {one_line(verdict.data['note'], 300)}")
    if overview.excluded:
        say(f"\n{counted(len(overview.excluded), 'scenario')} excluded:")
        for scenario in overview.excluded:
            say(f"  {one_line(scenario['id'], 100)}: {one_line(scenario['reason'], 300) or 'no reason given'}")
    if len(overview.ingested) > 1:
        say()
        print_table(
            ["harness version", "scenarios", "pass rate [95% interval]"],
            (
                [one_line(one.candidate, 80) or "unnamed", one.scenarios, with_interval(one.pass_rate)]
                for one in overview.ingested[-_PATTERNS_SHOWN:]
                if one.pass_rate
            ),
        )


def report(
    run: Run,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's heading. By default, the run folder's name.")] = None,
) -> None:
    """Write a run's account as one HTML file that opens offline."""
    with Database.read(run) as database:
        from curricle.report.page import render

        folder = run.resolve().parent if run.is_file() else run.resolve()
        with writing(output, database) as file:
            file.write(render(database, title or folder.name))
    if output.is_file():
        say(f"Wrote {output} ({output.stat().st_size / 1e3:,.0f} kB). Open it in a browser.")
