"""Patterns as tables for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from curricle.cli.terminal import print_table, say
from curricle.core.wording import counted
from curricle.patterns.vocabulary import NO_CAUSE

Json = dict[str, Any]
_LATEST = 10


def print_patterns(patterns: Sequence[Json]) -> None:
    print_table(
        ["id", "status", "scenarios", "failures", "label"],
        ([p["id"], _status(p), p["scenarios"], p["failures"], p["label"]] for p in patterns),
    )
    if unexplained := next((p for p in patterns if p["label"] == NO_CAUSE), None):
        say(f"\n{NO_CAUSE}: {unexplained['description']}")


def print_scores(patterns: Sequence[Json]) -> None:
    print_table(
        ["id", "activity", "rating", "chance", "pulls", "label"],
        (
            [p["id"], _number(p["activity"]), _priority(p["rating"]), _number(p["probability"]), p["pulls"], p["label"]]
            for p in patterns
        ),
    )


def print_scenarios(scenarios: Sequence[Json]) -> None:
    print_table(
        ["scenario", "failures", "last seen at step", "still failing"],
        ([s["scenario"], s["failures"], s["last_step"], "yes" if s["failing"] else "no"] for s in scenarios),
    )


def print_pulls(pulls: Sequence[Json]) -> None:
    print_table(
        ["step", "pattern", "outcome", "candidate", "scenarios", "note"],
        ([p["step"], p["pattern"], p["outcome"], p["candidate"], ", ".join(p["scenarios"]), p["note"]] for p in pulls),
    )


def print_detail(pattern: Json) -> None:
    say(f"{pattern['id']}  {pattern['label']}")
    if pattern["description"]:
        say(pattern["description"])
    size = f"{counted(pattern['failures'], 'failure')} in {counted(pattern['scenarios'], 'scenario')}"
    say(
        f"{_status(pattern).capitalize()}. {size}, since step {pattern['created']}. Activity {pattern['activity']:.2f}."
    )
    if rating := pattern["rating"]:
        axes = ", ".join(f"{axis} {rating[axis]:.2f}" for axis in ("severity", "fixability", "breadth", "side_effect"))
        say(f"Rating {_priority(rating)}: {axes}. {rating['reason']}")
    if pattern["merged"]:
        say(f"Includes {', '.join(pattern['merged'])}.")
    if pattern["statuses"]:
        say("Became " + ", ".join(f"{s['status']} at step {s['step']}" for s in pattern["statuses"][-_LATEST:]) + ".")
    if evidence := pattern["evidence"]:
        say(f"\nLatest evidence ({len(evidence):,} of {pattern['failures']:,})")
        print_table(
            ["failure", "scenario", "candidate", "source", "cause"],
            ([e["id"], e["scenario"], e["candidate"], e["source"], _cause(e)] for e in evidence),
        )
    if observations := pattern["observations"][-_LATEST:]:
        say("\nLatest observations")
        print_table(
            ["step", "scenario", "candidate", "pattern shown"],
            ([o["step"], o["scenario"], o["candidate"], "yes" if o["failed"] else "no"] for o in observations),
        )
    if pattern["history"]:
        say("\nLatest pulls")
        print_pulls(pattern["history"][-_LATEST:])
    if together := pattern["together"][:_LATEST]:
        say("\nOccurs together with")
        print_table(["id", "shared scenarios", "label"], ([t["id"], t["scenarios"], t["label"]] for t in together))


def _cause(evidence: Json) -> str:
    """Offline, the cause is the feedback with its details blanked, and the original reads better."""
    is_judged = evidence["judge"] in ("model", "manual")
    text = " ".join(((evidence["cause"] if is_judged else evidence["feedback"]) or evidence["cause"]).split())
    return text if len(text) <= 300 else f"{text[:299]}…"


def _status(pattern: Json) -> str:
    return f"{pattern['status']}{', muted' if pattern['muted'] else ''}"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _priority(rating: Json | None) -> str:
    return f"{rating['priority']:.2f} ({rating['judge']})" if rating else "-"
