"""curricle ask, and curricle tell"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curricle.cli.briefs import asked_as_json, print_brief
from curricle.cli.closing import finished_as_json, forecast, print_closing
from curricle.cli.interrupts import resumable
from curricle.cli.pattern_ingest import AsJson
from curricle.cli.terminal import print_json, say
from curricle.core.errors import InputError

if TYPE_CHECKING:
    from curricle.cli.progress import Watcher
    from curricle.core.records import Event
    from curricle.project.run import Finished, Start

Config = Annotated[Path, typer.Argument(help="The config file, or the folder that holds curricle.toml.")]


def register(app: typer.Typer) -> None:
    app.command()(ask)
    app.command()(tell)


def ask(
    config: Config = Path(),
    from_folder: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="A harness edited by hand, to join the run as a candidate first."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Get the next brief, and a copy of the harness to edit. Asking again costs nothing and keeps your edits."""
    hand_over(config, from_folder, as_json=as_json)


def hand_over(
    config: Path, by_hand: Path | None, rollouts: int | None = None, usd: float | None = None, *, as_json: bool = False
) -> Finished | None:
    """Print the next brief, or else how the search ended, which is then returned."""
    hand_edit: dict[str, Any] = {}
    with searching(config) as (path, watcher):
        from curricle.project import handover

        def announce(start: Start) -> None:
            watcher.begin("", start.rollouts)
            if not start.recorded_rollouts:
                watcher.say(forecast(start))

        def follow(event: Event) -> None:
            if event.kind == "verdict" and not event.data["scenarios"]:  # Only a hand edit has no batch.
                hand_edit.update({name: event.data[name] for name in ("accepted", "reason", "candidate")})
            watcher(event)

        outcome = handover.ask(path, announce, follow, by_hand, rollouts, usd)
    if as_json:
        shown = asked_as_json(outcome) if isinstance(outcome, handover.Asked) else finished_as_json(outcome)
        print_json(shown | ({"hand_edit": hand_edit or None} if by_hand else {}))
    else:
        if by_hand:
            say(
                _verdict(hand_edit["accepted"], hand_edit["reason"])
                if hand_edit
                else "The run has that harness already."
            )
        print_brief(asked_as_json(outcome)) if isinstance(outcome, handover.Asked) else print_closing(outcome)
    return None if isinstance(outcome, handover.Asked) else outcome


def tell(
    config: Config = Path(),
    decline: Annotated[str | None, typer.Option(metavar="REASON", help="Offer no patch, and say why.")] = None,
    note: Annotated[str, typer.Option(help="What the edit does. The report shows it.")] = "",
    usd: Annotated[float | None, typer.Option(help="What writing the edit cost.")] = None,
    as_json: AsJson = False,
) -> None:
    """Have the copy that `ask` left judged, or decline its brief."""
    if decline is not None and (note or not decline.strip()):
        raise InputError("--decline takes the reason, in place of --note.")
    with searching(config) as (path, watcher):
        from curricle.project import handover

        verdict = handover.tell(path, watcher, decline=bool(decline), note=decline or note, usd=usd)
    if as_json:
        runs = [one and {"score": one.score, "feedback": one.feedback} for one in verdict.rollouts]
        print_json(
            {"accepted": verdict.accepted, "reason": verdict.reason, "candidate": verdict.candidate, "examples": runs}
        )
    else:
        say("Declined." if decline else _verdict(verdict.accepted, verdict.reason))
        undo = f"curricle {'drop' if verdict.accepted else 'keep'} {verdict.candidate}"
        say("Next: curricle ask" + f". To overrule this: {undo}" * bool(verdict.candidate))


@contextmanager
def searching(config: Path) -> Iterator[tuple[Path, Watcher]]:
    """Gives the config file, and what shows the search's events on standard error."""
    with resumable():
        from curricle.cli.progress import watching
        from curricle.project.config import find_config

        with watching(narrate=False, stderr=True) as watcher:
            yield find_config(config), watcher


def _verdict(accepted: bool, reason: str) -> str:
    return f"{'Accepted' if accepted else 'Not accepted'}: {reason.rstrip('.')}."
