"""One harness's scores on a set of tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from curricle.core.records import Item
from curricle.evaluation.gate.intervals import mean_interval
from curricle.evaluation.score import Score


@dataclass(frozen=True)
class Scores:
    items: Sequence[Item]
    repeats: Mapping[str, Sequence[float | None]]

    @cached_property
    def means(self) -> dict[str, float | None]:
        """A task's repeats are not independent, so it counts once. It has no score if all were outages."""
        known = {item.id: [score for score in self.repeats[item.id] if score is not None] for item in self.items}
        return {name: fmean(scores) if scores else None for name, scores in known.items()}

    @property
    def unscored(self) -> list[str]:
        return [name for name, mean in self.means.items() if mean is None]

    @cached_property
    def overall(self) -> Score | None:
        return Score(*mean_interval(list(self.means.values()))) if len(self.unscored) < len(self.items) else None

    def by_category(self) -> dict[str, Scores]:
        """The weakest first. Empty if no task has a category."""
        groups = defaultdict(list)
        for item in self.items:
            groups[item.category].append(item)
        parts = {name: Scores(items, self.repeats) for name, items in sorted(groups.items())} if any(groups) else {}
        return dict(sorted(parts.items(), key=lambda part: part[1].overall.mean if part[1].overall else -1))
