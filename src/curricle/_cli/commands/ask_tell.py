"""curricle ask, and curricle tell"""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curricle._cli.interrupts import resumable
from curricle._cli.pattern_ingest import AsJson
from curricle._cli.terminal import print_json, say
from curricle._errors import InputError
from curricle._wording import percent

if TYPE_CHECKING:
    from curricle._project.handover import Asked
    from curricle._project.run import Finished, Start
    from curricle._records import Event

Config = Annotated[Path, typer.Argument(help="The config file, or the folder that holds curricle.toml.")]

_PRINTED_TOKENS = 6000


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
    with resumable():
        from curricle._cli.closing import forecast, print_closing
        from curricle._cli.progress import watching
        from curricle._project import handover
        from curricle._project.config import find_config

        with watching(narrate=False, stderr=True) as watcher:

            def announce(start: Start) -> None:
                watcher.begin("", start.rollouts)
                if not start.recorded_rollouts:
                    watcher.say(forecast(start))

            def follow(event: Event) -> None:
                if event.kind == "verdict" and not event.data["scenarios"]:  # Only a hand edit has no batch.
                    hand_edit.update({name: event.data[name] for name in ("accepted", "reason", "candidate")})
                watcher(event)

            outcome = handover.ask(find_config(config), announce, follow, by_hand, rollouts, usd)
    if as_json:
        shown = _asked_as_json(outcome) if isinstance(outcome, handover.Asked) else _finished_as_json(outcome)
        print_json(shown | ({"hand_edit": hand_edit or None} if by_hand else {}))
    else:
        if by_hand:
            say(
                _verdict(hand_edit["accepted"], hand_edit["reason"])
                if hand_edit
                else "The run has that harness already."
            )
        _print_brief(_asked_as_json(outcome)) if isinstance(outcome, handover.Asked) else print_closing(outcome)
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
    with resumable():
        from curricle._cli.progress import watching
        from curricle._project import handover
        from curricle._project.config import find_config

        with watching(narrate=False, stderr=True) as watcher:
            verdict = handover.tell(find_config(config), watcher, decline=bool(decline), note=decline or note, usd=usd)
    if as_json:
        runs = [one and {"score": one.score, "feedback": one.feedback} for one in verdict.rollouts]
        print_json(
            {"accepted": verdict.accepted, "reason": verdict.reason, "candidate": verdict.candidate, "examples": runs}
        )
    else:
        say(f"{_verdict(verdict.accepted, verdict.reason)}\nNext: curricle ask")


def _verdict(accepted: bool, reason: str) -> str:
    return f"{'Accepted' if accepted else 'Not accepted'}: {reason.rstrip('.')}."


def _asked_as_json(asked: Asked) -> dict[str, Any]:
    from curricle._project.proposers import brief_as_json

    terms = {"parent": asked.brief.parent_id, "files": asked.terms.files, "rules": asked.terms.rules}
    brief = json.dumps(brief_as_json(asked.brief) | terms)
    return {
        "done": False,
        "folder": str(asked.folder),
        "run": str(asked.run_dir),
        "rollouts": asked.rollouts,
        "max_rollouts": asked.max_rollouts,
        "brief": json.loads(brief, parse_constant=lambda name: None),  # An output may hold NaN, which is not JSON.
    }


def _finished_as_json(finished: Finished) -> dict[str, Any]:
    result = finished.result
    return {
        "done": True,
        "reason": result.stopped,
        "best": str(finished.output),
        "seed_won": finished.seed_won,
        "run": str(finished.run_dir),
        **{name: getattr(result, name) for name in ("rollouts", "usd", "patches", "accepted")},
        "validation": {
            "seed": result.seed_validation and asdict(result.seed_validation),
            "best": result.validation and asdict(result.validation),
            "optimistic": True,
        },
        "test": result.test and asdict(result.test),
    }


def _print_brief(asked: dict[str, Any]) -> None:
    from curricle._project.proposers import fitted

    brief = asked["brief"]
    budget = f" of {asked['max_rollouts']:,}" if asked["max_rollouts"] else ""
    say(f"Step {brief['step']}, after {asked['rollouts']:,}{budget} rollouts.")
    if brief["pattern"]:
        say(brief["pattern"])
    examples = brief["examples"] + brief["more_examples"]
    whole = [{name: one[name] for name in ("pattern", "input", "output", "feedback", "trace")} for one in examples]
    for number, (example, fields) in enumerate(zip(examples, shown := fitted(whole, _PRINTED_TOKENS), strict=True)):
        if number == len(brief["examples"]):
            say("\nEarlier runs, for context:")
        say(f"\n{_indented(example['id'])} scored {percent(example['score'])}")
        for name, value in fields.items():
            if value not in (None, ""):
                say(f"  {name}: {_indented(value)}")
    if shown != whole:
        say("\nLong fields were cut at [...]. --json has them whole.")
    for attempt in brief["failed_attempts"]:
        say(f"\nAn earlier edit: {_indented(attempt)}")
    for patch in brief["kept_patches"]:
        say(f"\nAn earlier edit that was kept: {_indented(patch)}")
    say(f"\nEdit the files in {asked['folder']}")
    if brief["files"] != ["*"]:
        say(f"Change only those that match: {', '.join(brief['files'])}")
    if brief["rules"]:
        say(f"Rules: {brief['rules']}")
    say('Then: curricle tell --note "what the edit does", or curricle tell --decline "why not"')


def _indented(value: Any) -> str:
    """So that no line of it can pass for another example."""
    from curricle._items import as_text

    return as_text(value).replace("\n", "\n    ")
