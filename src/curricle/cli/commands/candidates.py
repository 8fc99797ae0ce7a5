"""curricle candidates"""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from curricle.cli.options import AsJson, Run
from curricle.cli.terminal import print_json, print_table, say
from curricle.core.line_diff import changed_lines
from curricle.core.records import Harness
from curricle.curriculum.candidates import Candidate, find_candidate, read_candidates, stored_harness
from curricle.report.text import one_line
from curricle.store.database import Database


def candidates(
    run: Run,
    candidate: Annotated[str | None, typer.Argument(help="Show this one, with its diff from its parent.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's candidates with their verdicts and measured results, or show one's diff."""
    with Database.read(run) as database:
        name = None if candidate is None else find_candidate(database, candidate)
        listed = read_candidates(database)
        if one := next((one for one in listed if one.id == name), None):
            diff = _diff(stored_harness(database, one.parent or one.id), stored_harness(database, one.id))
            print_json(asdict(one) | {"diff": diff}) if as_json else _print_one(one, diff)
            return
    print_json({"candidates": [asdict(one) for one in listed]}) if as_json else _print_all(listed)


def _print_all(listed: list[Candidate]) -> None:
    print_table(
        ["candidate", "parent", "verdict", "against its parent", "validation", "note"],
        (
            [one.id, one.parent or "", _verdict(one), _results(one), _validation(one), one_line(one.note, 70)]
            for one in listed
        ),
    )
    say("\nChecks choose what to run, so the counts are no fair sample. Validation scores may rest on different tasks.")


def _print_one(one: Candidate, diff: str) -> None:
    lines = {"Parent": one.parent, "Why": one.reason, "Note": one.note, "Against its parent": _results(one)}
    say(f"{one.id}: {_verdict(one)}")
    for name, value in (lines | {"Validation, optimistic": _validation(one)}).items():
        if value:
            say(f"{name}: {' '.join(value.split())}")
    say(f"\n{diff}")


def _verdict(one: Candidate) -> str:
    return one.verdict + " by hand" * (one.decided_by == "person") + ", best" * one.is_best


def _results(one: Candidate) -> str:
    return f"{one.better:,} better, {one.worse:,} worse of {one.compared:,}" if one.compared else ""


def _validation(one: Candidate) -> str:
    score = one.validation
    return f"{score.mean:.0%} [{score.low:.0%}, {score.high:.0%}]" if score else ""


def _diff(before: Harness, after: Harness) -> str:
    lines = []
    for name in before | after:
        if before.get(name) != after.get(name):
            old, new = (harness.get(name, "").splitlines() for harness in (before, after))
            lines += [f"--- {name if name in before else '/dev/null'}", f"+++ {name if name in after else '/dev/null'}"]
            for removed, added in changed_lines(old, new):
                lines.append(f"@@ line {removed.start + 1} @@")
                lines += [*(f"-{line}" for line in old[removed]), *(f"+{line}" for line in new[added])]
    return "\n".join(lines)
