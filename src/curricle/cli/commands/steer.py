"""curricle finish, keep, drop, pin, failures, exclude and include"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from curricle.cli.briefs import print_examples
from curricle.cli.options import AsJson, Config, Rollouts, Run, Usd
from curricle.cli.progress import resumable, watching
from curricle.cli.terminal import print_json, say
from curricle.core.wording import counted
from curricle.store import exclusions
from curricle.store.database import Database

if TYPE_CHECKING:
    from curricle.curriculum.steering import Steering

CandidateId = Annotated[str, typer.Argument(help="Its id, or the start of it. `curricle candidates` lists them.")]
Reason = Annotated[str, typer.Option(help="Why. Later briefs and the report show it.")]
Scenarios = Annotated[list[str], typer.Argument(metavar="SCENARIO...", help="Ids of training scenarios.")]
ExclusionReason = Annotated[str, typer.Option(help="Why. The report shows it.")]


def finish(config: Config = Path(), rollouts: Rollouts = None, usd: Usd = None, as_json: AsJson = False) -> None:
    """End the search now: choose the winner, test it and write it. A higher budget carries it on."""
    with resumable(), watching() as watcher:
        from curricle.cli.closing import finished_as_json, print_closing
        from curricle.project import handover

        finished = handover.finish(config, watcher, rollouts, usd)
    print_json(finished_as_json(finished)) if as_json else print_closing(finished)


def keep(candidate: CandidateId, config: Config = Path(), reason: Reason = "", as_json: AsJson = False) -> None:
    """Build on a candidate, whatever its verdict was. It still wins only if the scores favour it."""
    _print_overruled(_steer(config, lambda steering: steering.keep(candidate, reason), spends=True), as_json)


def drop(candidate: CandidateId, config: Config = Path(), reason: Reason = "", as_json: AsJson = False) -> None:
    """Take back a patch that was accepted, along with those built on it."""
    _print_overruled(_steer(config, lambda steering: steering.drop(candidate, reason)), as_json)


def pin(
    scenario: Annotated[str, typer.Argument(help="The id of a training scenario.")],
    config: Config = Path(),
    undo: Annotated[bool, typer.Option("--undo", help="Let it go again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Refuse any later patch that breaks this scenario."""
    pinned = _steer(config, lambda steering: steering.pin(scenario, undo=undo))["pinned"]
    if as_json:
        print_json({"scenario": scenario, "pinned": not undo})
    else:
        say(f"{'Unpinned' if undo else 'Pinned'}: {pinned['reason']}.")


def failures(
    config: Config = Path(),
    pattern: Annotated[str | None, typer.Option(metavar="ID", help="Another pattern than the open brief's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print every recorded failure of the open brief's pattern. It is free, but they can then test no patch."""
    with resumable(), watching() as watcher:
        from curricle.project import handover

        found = handover.failures(config, watcher, pattern)
    if as_json:
        print_json({"failures": found})
        return
    failing = sum(one["still_failing"] for one in found)
    say(f"{counted(len(found), 'scenario')} showed this pattern, and {failing:,} still did when last run.")
    print_examples(found, "Since mended, or failing in another way:", failing)


def exclude(scenarios: Scenarios, run: Run, reason: ExclusionReason = "") -> None:
    """Keep mislabelled training scenarios out of the search, from its next step on."""
    with Database.read(run) as database:
        exclusions.exclude(database, scenarios, reason)
    say(f"Excluded {counted(len(set(scenarios)), 'scenario')}. `curricle include` undoes it.")


def include(scenarios: Scenarios, run: Run, reason: ExclusionReason = "") -> None:
    """Let excluded scenarios back into the search."""
    with Database.read(run) as database:
        exclusions.include(database, scenarios, reason)
    say(f"Let {counted(len(set(scenarios)), 'scenario')} back in.")


def _steer(config: Path, act: Callable[[Steering], None], *, spends: bool = False) -> dict[str, Any]:
    """Gives the data of the last event of each kind."""
    with resumable(), watching() as watcher:
        from curricle.project import handover

        handover.steer(config, watcher, act, spends=spends)
    return watcher.latest


def _print_overruled(told: dict[str, Any], as_json: bool) -> None:
    ruling, best = told["overruled"], told["standing"]["best"]
    if as_json:
        shown = {name: ruling[name] for name in ("candidate", "accepted", "affected", "reason", "builds_on")}
        print_json(shown | {"best": best})
        return
    heirs = len(ruling["affected"]) - 1
    say(f"{'Kept ' + ruling['candidate'] if ruling['accepted'] else 'Dropped'}: {ruling['reason']}.")
    if heirs:
        say(f"{counted(heirs, 'later patch')} that built on it went too.")
    say(f"Briefs now build on {ruling['builds_on']}. The best so far is {best}.")
    say("Next: curricle ask, curricle run or curricle finish")
