"""Which component of a harness a patch is aimed at."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from curricle.core.awaiting import awaited
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.settings import Settings
from curricle.gepa._rollouts import evaluation_batch


@dataclass(frozen=True)
class Aim:
    components: list[str]
    untried: Sequence[str] = ()

    def noted_on(self, patch: Patch) -> Patch:
        return replace(patch, components=tuple(self.components), untried=tuple(self.untried))


def least_tried(adapter: Any, brief: Brief, settings: Settings, turn: int) -> Aim:
    """Of the components that the failures used, the one least tried on their pattern. Equals take turns."""
    names, tried = list(brief.parent), list(brief.tried_components)
    used = names if len(names) == 1 else _used(adapter, brief, settings) or names
    chosen = min(used, key=lambda name: (tried.count(name), (names.index(name) - turn) % len(names)))
    return Aim([chosen], [name for name in used if name != chosen and name not in tried])


def _used(adapter: Any, brief: Brief, settings: Settings) -> list[str]:
    labelled = [one for one in brief.batch if one.label]
    failures = (
        [one.rollout for one in labelled if one.label in brief.pattern]
        or [one.rollout for one in labelled]
        or [rollout for rollout in brief.rollouts if (rollout.score or 0.0) < 1]
    )
    if not (traced := [rollout for rollout in failures if getattr(rollout, "native", None)]):
        return []
    batch = evaluation_batch(traced, settings.score_range)
    if hasattr(adapter, "curricle_used"):
        return [name for name in brief.parent if adapter.curricle_used(batch, name)]
    used = []
    for name in brief.parent:
        with suppress(Exception):  # Adapters also raise to say that they have no record for a component.
            if awaited(adapter.make_reflective_dataset(dict(brief.parent), batch, [name])).get(name):
                used.append(name)
    return used
