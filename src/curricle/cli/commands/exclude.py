"""curricle exclude, and curricle include"""

from __future__ import annotations

from typing import Annotated

import typer

from curricle.cli.pattern_ingest import Run
from curricle.cli.terminal import say
from curricle.core.wording import counted

Scenarios = Annotated[list[str], typer.Argument(metavar="SCENARIO...", help="Ids of training scenarios.")]
Reason = Annotated[str, typer.Option(help="Why. The report shows it.")]


def register(app: typer.Typer) -> None:
    app.command()(exclude)
    app.command()(include)


def exclude(scenarios: Scenarios, run: Run, reason: Reason = "") -> None:
    """Keep mislabelled training scenarios out of the search, from its next step on."""
    from curricle.store import exclusions
    from curricle.store.database import Database

    with Database.read(run) as database:
        exclusions.exclude(database, scenarios, reason)
    say(f"Excluded {counted(len(set(scenarios)), 'scenario')}. `curricle include` undoes it.")


def include(scenarios: Scenarios, run: Run, reason: Reason = "") -> None:
    """Let excluded scenarios back into the search."""
    from curricle.store import exclusions
    from curricle.store.database import Database

    with Database.read(run) as database:
        exclusions.include(database, scenarios, reason)
    say(f"Let {counted(len(set(scenarios)), 'scenario')} back in.")
