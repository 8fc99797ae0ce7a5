"""curricle run, ask and tell"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from curricle.cli.briefs import print_brief
from curricle.cli.options import AsJson, Config, Rollouts, Usd
from curricle.cli.progress import resumable, watching
from curricle.cli.terminal import print_json, say
from curricle.core.errors import InputError

if TYPE_CHECKING:
    from curricle.project.run import Finished

ByHand = Annotated[
    Path | None, typer.Option("--from", metavar="DIR", help="A harness edited by hand, to join the run as a candidate.")
]

_NO_GAIN_SHOWN = 1


def run(
    config: Config = Path(),
    rollouts: Rollouts = None,
    usd: Usd = None,
    by_hand: ByHand = None,
    require_gain: Annotated[
        bool, typer.Option("--require-gain", help="Exit with 1 unless the test shows the winner to beat the seed.")
    ] = False,
) -> None:
    """Optimize a harness. The same command carries on a run that was stopped."""
    from curricle.project.config import read_config

    if by_hand and not read_config(config).patch.has_writer:
        finished = _hand_over(config, rollouts, usd, by_hand, as_json=False)
    else:
        with resumable(can_finish=True), watching(narrate=True) as watcher:
            from curricle.cli.closing import print_closing
            from curricle.project.run import run_project

            finished = run_project(config, watcher, rollouts, usd, by_hand)
        print_closing(finished)
    if require_gain and (doubt := _why_no_gain_is_shown(finished)):
        say(f"--require-gain is not met: {doubt}.")
        raise typer.Exit(_NO_GAIN_SHOWN)


def ask(config: Config = Path(), by_hand: ByHand = None, as_json: AsJson = False) -> None:
    """Get the next brief, and a copy of the harness to edit. Asking again costs nothing and keeps your edits."""
    _hand_over(config, None, None, by_hand, as_json=as_json)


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
    with resumable(), watching() as watcher:
        from curricle.project import handover

        verdict = handover.tell(config, watcher, decline=bool(decline), note=decline or note, usd=usd)
    if as_json:
        runs = [one and {"score": one.score, "feedback": one.feedback} for one in verdict.rollouts]
        print_json(
            {"accepted": verdict.accepted, "reason": verdict.reason, "candidate": verdict.candidate, "examples": runs}
        )
    else:
        say("Declined." if decline else _verdict(verdict.accepted, verdict.reason))
        undo = f"curricle {'drop' if verdict.accepted else 'keep'} {verdict.candidate}"
        say("Next: curricle ask" + f". To overrule this: {undo}" * bool(verdict.candidate))


def _hand_over(
    config: Path, rollouts: int | None, usd: float | None, by_hand: Path | None, *, as_json: bool
) -> Finished | None:
    """Print the next brief, or else how the search ended, which is then returned."""
    with resumable(), watching() as watcher:
        from curricle.project import handover

        outcome = handover.ask(config, watcher, rollouts, usd, by_hand)
    more, edit = {}, watcher.latest.get("hand_edit")
    if by_hand and as_json:
        more["hand_edit"] = edit and {name: edit[name] for name in ("accepted", "reason", "candidate")}
    elif by_hand:
        say(_verdict(edit["accepted"], edit["reason"]) if edit else "The run has that harness already.")
    if isinstance(outcome, dict):
        print_json(outcome | more) if as_json else print_brief(outcome)
        return None
    from curricle.cli.closing import finished_as_json, print_closing

    print_json(finished_as_json(outcome) | more) if as_json else print_closing(outcome)
    return outcome


def _verdict(accepted: bool, reason: str) -> str:
    return f"{'Accepted' if accepted else 'Not accepted'}: {reason.rstrip('.')}."


def _why_no_gain_is_shown(finished: Finished | None) -> str | None:
    if finished is None:
        return "the search is waiting for an edit"
    if finished.seed_won:
        return "the seed won"
    if finished.result.test is None or not finished.held_out:
        return "only held-out test tasks can show a gain, and none was run"
    return None if finished.result.test.gain.low > 0 else "the interval of the gain on the test tasks is not above zero"
