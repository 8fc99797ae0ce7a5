"""`curricle gaia2 setup` and `curricle terminal-bench setup`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.terminal import say

if TYPE_CHECKING:
    from curricle.agent_benchmarks.tools import Tool

Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter to build the environment on.")]


def register(app: typer.Typer) -> None:
    for name, about, command in (
        ("gaia2", "Prepare to optimize on GAIA2.", set_up_are),
        ("terminal-bench", "Prepare to optimize on Terminal-Bench 2.", set_up_harbor),
    ):
        group = typer.Typer(help=about, no_args_is_help=True, rich_markup_mode=None)
        group.command("setup")(command)
        app.add_typer(group, name=name)


def set_up_are(python: Python = None) -> None:
    """Install Meta's Agents Research Environments (ARE) in an environment of its own."""
    from curricle.gaia2._are import ARE

    _install(ARE, python)


def set_up_harbor(python: Python = None) -> None:
    """Install Harbor in an environment of its own. It needs Python 3.12, which uv fetches if there is none."""
    from curricle.terminal_bench._harbor import HARBOR

    _install(HARBOR, python)


def _install(tool: Tool, python: str | None) -> None:
    if not tool.is_installed:
        say(f"Installing {tool.name} {tool.version}. This takes a minute or two.")
    tool.install(python)
    say(f"{tool.name} {tool.version} is ready in {tool.folder}")
