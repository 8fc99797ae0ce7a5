"""What `run` and `ask` say before a search and after it."""

from __future__ import annotations

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curricle.cli.terminal import print_table, say
from curricle.core.wording import counted

if TYPE_CHECKING:
    from curricle.curriculum.interface import Score
    from curricle.project.run import Finished, Start
    from curricle.report.overview import Overview

_PATTERNS_SHOWN = 5
_LABEL_CHARACTERS = 100
_REASON_CHARACTERS = 300


def print_closing(finished: Finished) -> None:
    from curricle.report.overview import read_overview
    from curricle.report.text import one_line
    from curricle.store.database import Database

    with Database.read(finished.run_dir) as database:
        overview = read_overview(database)
    _print_patterns(finished, overview)
    if unrun := [one.data["reason"] for one in overview.account.verdicts if not one.data["candidate"]]:
        why = one_line(unrun[-1], _REASON_CHARACTERS).rstrip(".")
        say(f"\n{counted(len(unrun), 'brief')} got no patch that could be run. The last time, {why}.")
    _print_outcome(finished)


def finished_as_json(finished: Finished) -> dict[str, Any]:
    result = finished.result
    return {
        "done": True,
        "reason": result.stopped,
        "best": str(finished.output),
        "seed_won": finished.seed_won,
        "run": str(finished.run_dir),
        **{name: getattr(result, name) for name in ("rollouts", "usd", "patches", "accepted", "declined")},
        "validation": {
            "seed": result.seed_validation and asdict(result.seed_validation),
            "best": result.validation and asdict(result.validation),
            "optimistic": True,
        },
        "estimate": {"gain": result.gain and asdict(result.gain), "optimistic": True},
        "test": result.test and asdict(result.test),
    }


def forecast(start: Start) -> str:
    ceilings = [f"{start.rollouts:,} rollouts" if start.rollouts else "", f"${start.usd:,g}" if start.usd else ""]
    budget = f"A budget of {' and '.join(filter(None, ceilings))}"
    setup = start.setup
    lines = [
        f"{budget} buys roughly {counted(start.candidates, 'candidate')}."
        if start.candidates
        else f"{budget} is set. To see how many candidates it buys, set usd under [rollout] and [patch].",
        f"{len(setup.train):,} training scenarios, {len(setup.validation):,} validation tasks, "
        f"{len(setup.test):,} test tasks.",
    ]
    if setup.test:
        within = ", within the dollar ceiling" if start.usd else ""
        lines[-1] += f" The test takes up to {start.test_rollouts:,} more rollouts{within}."
    if start.recorded_rollouts:
        lines.append(f"Resuming: {start.recorded_rollouts:,} recorded rollouts are reused at no cost.")
    return "\n".join(lines)


def _print_patterns(finished: Finished, overview: Overview) -> None:
    from curricle.report.answers import rough_percent
    from curricle.report.text import one_line

    shares = {one.id: one.share for one in overview.patterns if one.share is not None}
    patterns = finished.result.patterns
    shown = f", the largest {_PATTERNS_SHOWN}" if len(patterns) > _PATTERNS_SHOWN else ""
    say(f"\nFailure patterns found: {len(patterns)}{shown}")
    if patterns:
        print_table(
            ["Pattern", "Status", "Scenarios", "Winner fails", "Attempts"],
            (
                [
                    *(one_line(one["label"], _LABEL_CHARACTERS), one["status"], one["scenarios"]),
                    f"about {rough_percent(shares[one['id']])} of tasks" if one["id"] in shares else "",
                    one["attempts"],
                ]
                for one in patterns[:_PATTERNS_SHOWN]
            ),
        )


def _print_outcome(finished: Finished) -> None:
    from curricle.curriculum.notices import SEED_WON, WORSE_ON_TEST

    result, test = finished.result, finished.result.test
    say(f"\nStopped: {result.stopped}")
    patches = f"{counted(result.patches, 'patch')} ({result.accepted:,} kept)"
    spent = f"{result.rollouts:,} rollouts and {patches}"
    spent += f", ${result.usd:,.2f}" if result.usd else ""
    if test:
        spent += f"; the test took {test.rollouts:,} more rollouts" + (f", ${test.usd:,.2f}" if test.usd else "")
    say(f"Spent: {spent}.")
    if finished.score_range != (0, 1):
        say("Scores are percentages of the way from {:g} to {:g}.".format(*finished.score_range))
    if test:
        kind = "held-out tasks" if finished.held_out else "tasks that the search also used"
        say(f"Test score on {test.tasks:,} {kind}, with 95% intervals:")
        say(f"  seed  {_percent(test.seed)}\n  best  {_percent(test.best)}")
        doubt = "" if finished.seed_won or test.gain.low > 0 or test.gain.high < 0 else ", which could be chance"
        say(f"  gain  {_points(test.gain)}{doubt}")
        if test.scored < test.tasks:
            say(f"  {test.tasks - test.scored:,} of them could not be run, which widens the intervals.")
        if test.gain.high < 0:
            say(WORSE_ON_TEST)
        elif test.gain.mean < 0:
            say("The winner scored worse than the seed on the test. Keep the seed unless more tasks say otherwise.")
    else:
        say("No test task was run. These validation scores helped to choose the winner, so they are optimistic:")
        say(f"  seed  {_percent(result.seed_validation)}\n  best  {_percent(result.validation)}")
        if result.gain and not finished.seed_won:
            say(f"The search estimates the gain at {_points(result.gain)}, from training rollouts too.")
    if finished.seed_won:
        say(SEED_WON)
    same = " (a copy of the seed, which nothing beat)" if finished.seed_won else ""
    say(f"Best harness: {_near(finished.output)}{same}")
    say(f"Full account: curricle report --run {shlex.quote(_near(finished.run_dir))} --output report.html")


def _percent(score: Score | None) -> str:
    return f"{score.mean:.1%} [{score.low:.1%}, {score.high:.1%}]" if score else "not measured"


def _points(gain: Score) -> str:
    return f"{100 * gain.mean:+.1f} points [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]"


def _near(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)
