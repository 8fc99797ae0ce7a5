"""What `run`, `ask` and `finish` say when a search has ended. Import it only then, since it is slow to load."""

from __future__ import annotations

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from curricle.cli.terminal import print_table, say, say_scale
from curricle.core.wording import counted
from curricle.curriculum.interface import Score
from curricle.curriculum.notices import SEED_WON, WORSE_ON_TEST
from curricle.project.run import Finished
from curricle.report.overview import Overview, read_overview
from curricle.report.text import one_line, rough_percent, with_interval
from curricle.store.database import Database

_PATTERNS_SHOWN = 5
_LABEL_CHARACTERS = 100
_REASON_CHARACTERS = 300


def print_closing(finished: Finished) -> None:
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


def _print_patterns(finished: Finished, overview: Overview) -> None:
    shares = {one.id: one.share for one in overview.patterns if one.share is not None}
    patterns = finished.result.patterns
    shown = f", the largest {_PATTERNS_SHOWN}" if len(patterns) > _PATTERNS_SHOWN else ""
    say(f"\nFailure patterns found: {len(patterns)}{shown}")
    rows = []
    for one in patterns[:_PATTERNS_SHOWN]:
        share = f"about {rough_percent(shares[one['id']])} of tasks" if one["id"] in shares else ""
        rows.append(
            [one_line(one["label"], _LABEL_CHARACTERS), one["status"], one["scenarios"], share, one["attempts"]]
        )
    if rows:
        print_table(["Pattern", "Status", "Scenarios", "Winner fails", "Attempts"], rows)


def _print_outcome(finished: Finished) -> None:
    result, test = finished.result, finished.result.test
    say(f"\nStopped: {result.stopped}")
    patches = f"{counted(result.patches, 'patch')} ({result.accepted:,} kept)"
    spent = f"{result.rollouts:,} rollouts and {patches}"
    spent += f", ${result.usd:,.2f}" if result.usd else ""
    if test:
        spent += f"; the test took {test.rollouts:,} more rollouts" + (f", ${test.usd:,.2f}" if test.usd else "")
    say(f"Spent: {spent}.")
    say_scale(finished.score_range)
    if test:
        kind = "held-out tasks" if finished.held_out else "tasks that the search also used"
        say(f"Test score on {test.tasks:,} {kind}, with 95% intervals:")
        say(f"  seed  {with_interval(test.seed)}\n  best  {with_interval(test.best)}")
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
        seed, best = (with_interval(score, "not measured") for score in (result.seed_validation, result.validation))
        say(f"  seed  {seed}\n  best  {best}")
        if result.gain and not finished.seed_won:
            say(f"The search estimates the gain at {_points(result.gain)}, from training rollouts too.")
    if finished.seed_won:
        say(SEED_WON)
    same = " (a copy of the seed, which nothing beat)" if finished.seed_won else ""
    say(f"Best harness: {_near(finished.output)}{same}")
    say(f"Full account: curricle report --run {shlex.quote(_near(finished.run_dir))} --output report.html")


def _points(gain: Score) -> str:
    return f"{100 * gain.mean:+.1f} points [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]"


def _near(path: Path) -> str:
    return min(os.path.relpath(path), str(path), key=len)
