"""What the page shows under each pattern: example failures, attempted fixes, and its chance of being pulled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from curricle.patterns.views import PatternViews
from curricle.readers.values import as_text
from curricle.report.ranking import Ranked
from curricle.report.text import clip, one_line, share_of
from curricle.store import summaries
from curricle.store.database import Database

_EXAMPLES = 3
_EXAMPLE_BYTES = 1_200_000
_HISTORY_BYTES = 400_000
_HISTORY_ROWS = 2_000


@dataclass(frozen=True)
class Example:
    scenario: str
    candidate: str
    score: float | None
    texts: dict[str, str]
    trace: str


class Happening(NamedTuple):
    """A pull's outcome or a change of status."""

    step: int
    what: str
    candidate: str = ""
    note: str = ""


@dataclass(frozen=True)
class Evidence:
    examples: list[Example]
    history: list[Happening]
    earlier: int
    """Happenings that there was no room for."""
    rating: dict[str, Any] | None


def read_evidence(database: Database, views: PatternViews, patterns: Sequence[Ranked]) -> dict[str, Evidence]:
    example_room = share_of(_EXAMPLE_BYTES, _EXAMPLES * len(patterns), 16_000)
    histories = {pattern.id: _history(views, pattern.id) for pattern in patterns}
    total = sum(map(len, histories.values()))
    rows = total if total <= _HISTORY_ROWS else _HISTORY_ROWS // len(patterns)
    note_room = share_of(_HISTORY_BYTES, min(total, _HISTORY_ROWS), 600)
    return {
        name: Evidence(
            [_example(database, failure, example_room) for failure in views.failures(_chosen(views, name), texts=True)],
            [one._replace(note=one_line(one.note, note_room)) for one in history[-rows:]],
            max(len(history) - rows, 0),
            views.summary(name)["rating"],
        )
        for name, history in histories.items()
    }


def read_odds(database: Database, patterns: Sequence[Ranked]) -> dict[str, dict[int, float]]:
    """By pattern and step. Patterns that have merged since add up."""
    live = {alias: pattern.id for pattern in patterns for alias in (pattern.id, *pattern.merged)}
    odds: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for pattern, step, probability in summaries.pull_probabilities(database):
        if pattern in live:
            odds[live[pattern]][step] += probability
    return dict(odds)


def _history(views: PatternViews, pattern: str) -> list[Happening]:
    records = views.records([pattern])
    changes = [Happening(row["step"], row["status"]) for row in records["statuses"]]
    pulls = [Happening(row["step"], row["outcome"], row["candidate"] or "", row["note"]) for row in records["history"]]
    # A step settles statuses before it pulls.
    history: list[Happening] = []
    for is_change, group in groupby(sorted(changes + pulls, key=lambda one: one.step), key=set(changes).__contains__):
        *earlier, last = group
        if is_change and len(earlier) > 1:
            history.append(last._replace(note=f"after {len(earlier)} other changes of status"))
        else:
            history += [*earlier, last]
    return history


def _chosen(views: PatternViews, pattern: str) -> list[str]:
    """Late failures that bear the label out, one to a scenario. A patch's own come last: most are turned down."""
    evidence = views.registry.evidence

    def order(failure: str) -> tuple[bool, bool, int]:
        is_secondary = views.registry.patterns_of(failure)[0] != pattern
        return evidence[failure].source == "post_patch", is_secondary, -evidence[failure].step

    by_scenario: dict[str, str] = {}
    members = sorted(views.members[pattern], key=order)
    for name in views.bearing_out(pattern, members) or members:
        by_scenario.setdefault(evidence[name].scenario, name)
    return list(by_scenario.values())[:_EXAMPLES]


def _example(database: Database, failure: dict[str, Any], room: int) -> Example:
    output, trace = summaries.output_and_trace(database, failure["id"])
    # Offline, the cause is the feedback with its details blanked, which adds nothing beside the original.
    cause = failure["cause"] if failure["judge"] in ("model", "manual") or not failure["feedback"] else ""
    texts = {"Input": failure["input"], "Output": _readable(output), "Feedback": failure["feedback"], "Cause": cause}
    return Example(
        one_line(failure["scenario"], 100),
        one_line(failure["candidate"], 100),
        failure["score"],
        {name: clip(text, room // 8) for name, text in texts.items() if text.strip()},
        clip(_readable(trace), room // 2),
    )


def _readable(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(one, dict) and "role" in one for one in value):
        return "\n\n".join(f"{message['role']}: {_message(message)}" for message in value)
    return as_text(value)


def _message(message: dict[str, Any]) -> str:
    return "\n".join(filter(None, (as_text(message.get(part)) for part in ("content", "tool_calls"))))
