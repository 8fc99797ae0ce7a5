"""curricle run"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.closing import forecast, print_closing
from curricle.cli.commands.ask_tell import hand_over
from curricle.cli.interrupts import resumable
from curricle.cli.terminal import say

if TYPE_CHECKING:
    from curricle.project.run import Finished, Start

_NO_GAIN_SHOWN = 1


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    config: Annotated[Path, typer.Argument(help="The config file, or the folder that holds curricle.toml.")] = Path(),
    rollouts: Annotated[int | None, typer.Option(help="The budget of rollouts, in place of the config's.")] = None,
    usd: Annotated[float | None, typer.Option(help="The dollar ceiling, in place of the config's.")] = None,
    from_folder: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="A harness edited by hand, to join the run as a candidate."),
    ] = None,
    require_gain: Annotated[
        bool, typer.Option("--require-gain", help="Exit with 1 unless the test shows the winner to beat the seed.")
    ] = False,
) -> None:
    """Optimize a harness. The same command carries on a run that was stopped."""
    from curricle.project.config import find_config, read_config

    if from_folder and not read_config(find_config(config)).patch.has_writer:
        finished = hand_over(config, from_folder, rollouts, usd)
    else:
        print_closing(finished := _search(config, rollouts, usd, from_folder))
    if require_gain and (doubt := _why_no_gain_is_shown(finished)):
        say(f"--require-gain is not met: {doubt}.")
        raise typer.Exit(_NO_GAIN_SHOWN)


def _search(config: Path, rollouts: int | None, usd: float | None, by_hand: Path | None) -> Finished:
    with resumable(can_finish=True):
        from curricle.cli.progress import watching
        from curricle.project.config import find_config
        from curricle.project.run import run_project

        with watching(narrate=True) as watcher:

            def announce(start: Start) -> None:
                watcher.begin("", start.rollouts)
                watcher.say(forecast(start))

            return run_project(find_config(config), rollouts, usd, announce, watcher, by_hand)


def _why_no_gain_is_shown(finished: Finished | None) -> str | None:
    if finished is None:
        return "the search is waiting for an edit"
    if finished.seed_won:
        return "the seed won"
    if finished.result.test is None or not finished.held_out:
        return "only held-out test tasks can show a gain, and none was run"
    return None if finished.result.test.gain.low > 0 else "the interval of the gain on the test tasks is not above zero"
