"""curricle gaia2 setup, terminal-bench setup and autosaddler"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.terminal import say

if TYPE_CHECKING:
    from curricle.agent_benchmarks.tools import Tool

Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter to build the environment on.")]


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


def autosaddler(
    config: Annotated[Path, typer.Argument(help="An AutoSaddler V2 config. It is not changed.")],
    run_id: Annotated[str, typer.Option(metavar="ID", help="AutoSaddler's name for the run. Repeat it to resume.")],
    fraction: Annotated[float, typer.Option(help="Share of the development cases to spend on each candidate.")] = 0.2,
    embedder: Annotated[
        str, typer.Option(metavar="NAME", help="Groups the failures: auto, onnx, text or sentence-transformers:MODEL.")
    ] = "auto",
) -> None:
    """Run AutoSaddler with curricle's task selection, development subsampling and ranking."""
    from curricle.autosaddler import run

    result = run(config, run_id=run_id, fraction=fraction, embedder=embedder)
    interval = " (95% interval {:.3f} to {:.3f})".format(*result.interval) if result.interval else ""
    say(f"Selected {result.selected_candidate_id} after {result.iterations} iterations.")
    say(f"Development score {result.development_score:.3f}{interval}. It chose the winner, so it is optimistic.")
    say(f"To see what failed: curricle patterns ingest {shlex.quote(str(result.run_dir))} --run runs/patterns")
