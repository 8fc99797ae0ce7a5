"""curricle report"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from curricle.cli.pattern_ingest import Run
from curricle.cli.terminal import say


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    run: Run,
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's heading. By default, the run folder's name.")] = None,
) -> None:
    """Write a run's account as one HTML file that opens offline."""
    from curricle.store.database import Database

    with Database.read(run) as database:
        from curricle.report.files import writing
        from curricle.report.page import render

        folder = run.resolve().parent if run.is_file() else run.resolve()
        with writing(output, database) as file:
            file.write(render(database, title or folder.name))
    if output.is_file():
        say(f"Wrote {output} ({output.stat().st_size / 1e3:,.0f} kB). Open it in a browser.")
