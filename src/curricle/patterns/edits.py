"""People's edits. Each is stored as a kind and JSON data, and is applied to the registry in the order made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from curricle.core.records import Rating
from curricle.patterns.registry import Evidence, Pattern, Registry

Data = dict[str, Any]


@dataclass(frozen=True)
class ManualDecision:
    action: Literal["draw", "pull"]
    pattern: str | None = None
    """The arm to pull. None leaves that to the usual priorities."""
    reason: str = ""


def apply_edits(registry: Registry, edits: Iterable[tuple[int, str, Data]]) -> list[ManualDecision]:
    """Apply the edits, and return the decisions among them."""
    decisions = []
    for number, kind, data in edits:
        registry.last_edit = number
        # In a run upgraded from format 1, an edit may name a pattern that no longer exists.
        if any(pattern not in registry.patterns for pattern in data.get("patterns", ())):
            continue
        named = [registry.resolve(pattern) for pattern in data.get("patterns", ())]
        if kind == "decide":
            decisions.append(ManualDecision(data["action"], named[0].id if named else None, data["reason"]))
        else:
            _apply(registry, kind, named, data)
    return decisions


def _apply(registry: Registry, kind: str, named: list[Pattern], data: Data) -> None:
    """Edits of other kinds, such as exclusions, name no patterns and are passed over."""
    for pattern in named:
        pattern.edited = True
    match kind:
        case "register" | "split":
            new = registry.register(data["id"], data["label"], data["description"], data["step"])
            new.edited, new.claim = True, data.get("claim", "")
            for failure in data.get("failures", ()):
                if tags := registry.patterns_of(failure):
                    rest = [data["id"] if tag == named[0].id else tag for tag in tags]
                    registry.tag(failure, rest if data["id"] in rest else [data["id"], *rest[1:]])
        case "rename":
            named[0].label, named[0].claim = data["label"], ""
            if data["description"] is not None:
                named[0].description = data["description"]
        case "mute":
            for pattern in named:
                pattern.muted = data["muted"]
        case "rate":
            named[0].manual_rating = Rating(**data["rating"]) if data["rating"] else None
        case "merge":
            kept, *others = named
            for pattern in others:
                registry.merge(pattern.id, kept.id)
                kept.manual_rating = kept.manual_rating or pattern.manual_rating
                if kept.status == "resolved":
                    kept.status = pattern.status
        case "tag":
            _tag(registry, named, data)


def _tag(registry: Registry, named: list[Pattern], data: Data) -> None:
    for failure, (scenario, candidate) in data["failures"].items():
        if failure not in registry.evidence:
            registry.add(failure, Evidence(scenario, candidate, "manual", data["step"], ()))
        before = registry.patterns_of(failure)
        for pattern in before:  # Otherwise the next clustering would move their other failures along with this one.
            registry.patterns[pattern].edited = True
        registry.tag(failure, [*(pattern.id for pattern in named), *([] if data["replace"] else before)])
        if data["cause"]:
            registry.causes[failure] = data["cause"]
