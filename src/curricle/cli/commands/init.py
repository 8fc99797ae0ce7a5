"""curricle init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from curricle.cli.terminal import say
from curricle.project import CONFIG_NAME


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the project.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own labelled texts, in place of the clinical terms.")
    ] = None,
    text_column: Annotated[str | None, typer.Option(help="The column of --data that holds the text.")] = None,
    label_column: Annotated[str, typer.Option(help="The column of --data that holds the label.")] = "label",
) -> None:
    """Write a working starter project to edit."""
    from curricle.project.init import write_starter

    sizes = write_starter(folder, data, text_column, label_column)
    say(
        f"Wrote {folder}: a guide that routes texts to {sizes['labels']} labels, with {sizes['train']:,} training "
        f"scenarios, {sizes['validation']:,} validation tasks and {sizes['test']:,} test tasks."
    )
    say(f"Next: curricle run {shlex.quote(str(folder / CONFIG_NAME))}")
