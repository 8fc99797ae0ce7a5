"""`curricle patterns`: find, read and edit failure patterns."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from curricle.cli import pattern_tables as tables
from curricle.cli.options import AsJson, Run
from curricle.cli.terminal import print_json, say
from curricle.core.errors import InputError
from curricle.core.records import Rating
from curricle.patterns.editor import PatternEditor
from curricle.patterns.views import PatternViews
from curricle.report.files import writing
from curricle.store.database import Database

Id = Annotated[str, Argument(metavar="PATTERN", help="A pattern's id, or the start of it.")]
Ids = Annotated[list[str], Argument(metavar="PATTERN...", help="Pattern ids, or their starts.")]
Failures = Annotated[list[str] | None, Option("--failure", metavar="ID", help="A failure. Repeatable.")]
Scenarios = Annotated[list[str] | None, Option("--scenario", metavar="ID", help="A scenario's failures. Repeatable.")]
Rationale = Annotated[str, Option(help="Why, for the record.")]
Description = Annotated[str | None, Option(help="What the label leaves out.")]

_NO_PATTERNS = "No patterns to show. `curricle patterns list --all` includes muted ones."


def list_(
    run: Run,
    everything: Annotated[bool, Option("--all", help="Include muted patterns.")] = False,
    status: Annotated[str | None, Option(help="Only active, resolved, regressed or stuck ones.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the patterns, the most widespread first."""
    if status not in (None, "active", "resolved", "regressed", "stuck"):
        raise InputError(f"There is no status {status!r}. Choose active, resolved, regressed or stuck.")
    with _views(run) as views:
        shown = [p for p in views.summaries() if (everything or not p["muted"]) and status in (None, p["status"])]
    _print(shown, as_json, tables.print_patterns, _NO_PATTERNS)


def show(
    pattern: Id,
    run: Run,
    examples: Annotated[int, Option(min=0, help="How many of its latest failures to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show a pattern's evidence, observations, ratings and pulls."""
    with _views(run) as views:
        detail = views.detail(views.find(pattern), examples)
    _print(detail, as_json, tables.print_detail)


def score(
    run: Run, top_k: Annotated[int, Option(min=1, help="How many to show.")] = 10, as_json: AsJson = False
) -> None:
    """Rank patterns by activity, then by rating."""
    with _views(run) as views:
        shown = [pattern for pattern in views.summaries() if not pattern["muted"]]
    shown.sort(key=lambda pattern: (-pattern["activity"], -(pattern["rating"] or {"priority": 0.5})["priority"]))
    _print(shown[:top_k], as_json, tables.print_scores, _NO_PATTERNS)


def scenarios(pattern: Id, run: Run, as_json: AsJson = False) -> None:
    """List the scenarios that have shown a pattern."""
    with _views(run) as views:
        shown = views.scenarios(views.find(pattern))
    _print(shown, as_json, tables.print_scenarios, "No scenario has shown this pattern.")


def history(
    run: Run,
    patterns: Annotated[list[str] | None, Argument(metavar="[PATTERN]...", help="By default, all.")] = None,
    last_k: Annotated[int | None, Option(min=1, help="Only this many of each pattern's latest pulls.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the pulls of patterns, and what came of each."""
    with _views(run) as views:
        ids = dict.fromkeys(views.find(pattern) for pattern in patterns or views.ids())
        pulls = [pull for pattern in ids for pull in views.pulls([pattern])[-(last_k or 0) :]]
    _print(sorted(pulls, key=lambda pull: pull["step"]), as_json, tables.print_pulls, "No pulls so far.")


def export(
    run: Run,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write to this file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: an export is always JSON.")] = False,
) -> None:
    """Print the whole registry as JSON."""
    with _views(run) as views:
        registry = views.export()
    if output:
        with writing(output) as file:
            file.write(json.dumps(registry, indent=2) + "\n")
    else:
        print_json(registry)


def register(
    label: Annotated[str, Argument(metavar="LABEL")], run: Run, description: Description = None, as_json: AsJson = False
) -> None:
    """Add a pattern of your own, and print its id."""
    (pattern,) = _edit(run, lambda editor: editor.register(label, description or ""))
    _print(pattern, as_json, lambda added: say(added["id"]))


def tag(
    patterns: Ids,
    run: Run,
    failures: Failures = None,
    scenarios: Scenarios = None,
    candidate: Annotated[str | None, Option(help="With --scenario, only this candidate's failures.")] = None,
    root_cause: Annotated[str, Option(help="What went wrong there.")] = "",
    replace: Annotated[bool, Option("--replace", help="Drop the patterns that they have now.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make failures evidence of one or more patterns."""
    edited = _edit(
        run,
        lambda editor: editor.tag(
            patterns, failures or (), scenarios or (), candidate=candidate, cause=root_cause, replace=replace
        ),
    )
    _print(edited, as_json, tables.print_patterns)


def rate(
    pattern: Id,
    run: Run,
    severity: Annotated[float | None, Option(help="How bad it is, from 0 to 1.")] = None,
    fixability: Annotated[float | None, Option(help="How likely a harness edit is to cure it.")] = None,
    breadth: Annotated[float | None, Option(help="How many tasks a cure would help.")] = None,
    side_effect: Annotated[float | None, Option(help="How likely a cure is to break something else.")] = None,
    rationale: Rationale = "",
    clear: Annotated[bool, Option("--clear", help="Withdraw your rating.")] = False,
    as_json: AsJson = False,
) -> None:
    """Rate a pattern. Your rating outranks the judge's from the next step on."""
    axes = [axis for axis in (severity, fixability, breadth, side_effect) if axis is not None]
    if len(axes) != (0 if clear else 4):
        raise InputError("Give all of --severity, --fixability, --breadth and --side-effect, or only --clear.")
    rating = None if clear else Rating(axes[0], axes[1], axes[2], axes[3], rationale)
    _print(_edit(run, lambda editor: editor.rate(pattern, rating)), as_json, tables.print_scores)


def decide(
    action: Annotated[str, Argument(metavar="draw|pull", help="Run unseen scenarios, or work on a pattern.")],
    run: Run,
    pattern: Annotated[str | None, Argument(metavar="[PATTERN]", help="The pattern to pull.")] = None,
    rationale: Rationale = "",
    as_json: AsJson = False,
) -> None:
    """Decide what the run's next step does."""
    with Database.read(run) as database:
        pulled = next(iter(PatternEditor(database).decide(action, pattern, rationale)), None)
        if database.kind == "ingest":
            note = "Recorded, but this folder holds ingested results, which have no next step."
        else:
            when = "" if database.has_writer() else " when it is resumed"
            note = f"The run's next step will {action}{f' {pulled}' if pulled else ''}{when}."
        if pulled and PatternViews(database).summary(pulled)["status"] == "resolved":
            print(f"Warning: {pulled} is resolved, so a pull may find no failure to patch.", file=sys.stderr)
    _print({"action": action, "pattern": pulled, "rationale": rationale}, as_json, lambda _: say(note))


def merge(patterns: Ids, run: Run, as_json: AsJson = False) -> None:
    """Merge patterns into the first. All their ids go on working."""
    _print(_edit(run, lambda editor: editor.merge(patterns)), as_json, tables.print_patterns)


def split(
    pattern: Id,
    run: Run,
    failures: Failures = None,
    scenarios: Scenarios = None,
    label: Annotated[str | None, Option(help="The new pattern's label.")] = None,
    as_json: AsJson = False,
) -> None:
    """Move some failures to a new pattern: those you name, or else the ones that differ most."""
    edited = _edit(run, lambda editor: editor.split(pattern, failures or (), scenarios or (), label))
    _print(edited, as_json, tables.print_patterns)


def rename(
    pattern: Id,
    label: Annotated[str, Argument(metavar="LABEL")],
    run: Run,
    description: Description = None,
    as_json: AsJson = False,
) -> None:
    """Give a pattern another label."""
    _print(_edit(run, lambda editor: editor.rename(pattern, label, description)), as_json, tables.print_patterns)


def mute(
    patterns: Ids, run: Run, undo: Annotated[bool, Option("--undo", help="Unmute.")] = False, as_json: AsJson = False
) -> None:
    """Hide patterns, and keep a run from pulling them. They still collect their failures."""
    _print(_edit(run, lambda editor: editor.mute(patterns, not undo)), as_json, tables.print_patterns)


COMMANDS = (list_, show, score, scenarios, history, export, register, tag, rate, decide, merge, split, rename, mute)


@contextmanager
def _views(run: Path) -> Iterator[PatternViews]:
    with Database.read(run) as database, database.transaction(writes=False):
        yield PatternViews(database)


def _edit(run: Path, change: Callable[[PatternEditor], Sequence[str]]) -> list[dict[str, Any]]:
    """Make an edit, and return the patterns that it affected as they are now."""
    with Database.read(run) as database:
        affected = change(PatternEditor(database))
    with _views(run) as views:
        return [views.summary(views.find(pattern)) for pattern in affected]


def _print(value: Any, as_json: bool, for_people: Callable[[Any], None], if_empty: str = "") -> None:
    if as_json:
        print_json(value)
    elif value:
        for_people(value)
    else:
        say(if_empty)
