"""curricle status"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import typer

from curricle.cli.pattern_ingest import AsJson, Run
from curricle.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from curricle.report.overview import Overview

_PATTERNS_SHOWN = 5
_LATEST_SHOWN = 3


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(run: Run, as_json: AsJson = False) -> None:
    """Say where a run stands. It is safe to ask while the run goes on."""
    from curricle.report.overview import read_overview
    from curricle.store.database import Database

    with Database.read(run) as database:
        overview = read_overview(database)
    if as_json:
        print_json(overview.as_json())
    else:
        _print(overview)


def _print(overview: Overview) -> None:
    from curricle.core.wording import counted, duration
    from curricle.report.answers import answer, rough_percent, with_interval
    from curricle.report.text import one_line

    account = overview.account
    say(f"{account.state.capitalize()}. {one_line(account.state_reason, 600)}")
    if account.last_written and account.state != "finished":
        say(f"Last written {duration(time.time() - account.last_written)} ago.")
    if account.score_range != (0, 1):
        say("Scores are percentages of the way from {:g} to {:g}.".format(*account.score_range))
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
            say(f"  {one_line(scenario.id, 100)}: {one_line(scenario.reason, 300) or 'no reason given'}")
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
