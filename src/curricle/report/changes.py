"""The winner beside the seed: by category, and the tasks that it fixed and broke."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from curricle.core.records import SEED, Split
from curricle.evaluation.gate.intervals import paired_interval
from curricle.report.account import Account, Estimate
from curricle.store import summaries
from curricle.store.database import Database


@dataclass(frozen=True)
class Pair:
    """A task that both have run, with the mean of each one's repeats."""

    id: str
    input: str
    category: str
    before: float
    after: float
    feedback: str
    """On the failure: the seed's if the winner scores higher, and otherwise the winner's."""


@dataclass(frozen=True)
class Category:
    name: str
    tasks: int
    before: float
    after: float
    gain: Estimate
    fixed: int
    broken: int


@dataclass(frozen=True)
class Changes:
    split: Split
    tasks: int
    fixed: list[Pair]
    broken: list[Pair]
    categories: list[Category]
    """Those that move the overall score most come first. Empty if all tasks share one, or none do."""
    has_varied: bool
    """Some task scored differently on repeats of one harness."""

    def as_json(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "tasks": self.tasks,
            "fixed": [pair.id for pair in self.fixed],
            "broken": [pair.id for pair in self.broken],
            "categories": [asdict(category) for category in self.categories],
        }


def read_changes(database: Database, account: Account) -> Changes | None:
    """On the test tasks once the winner has been tested. Until then, on the validation tasks that both have run."""
    if account.best == SEED:
        return None
    split: Split = "test" if account.test and account.test.scored else "validation"
    scores = summaries.scores(database, split)
    feedback = {name: summaries.worst_feedback(database, split, name) for name in (SEED, account.best)}
    pairs, has_varied = [], False
    for item in summaries.items(database, split):
        old, new = scores[item.id][SEED], scores[item.id][account.best]
        if old and new:
            before, after = fmean(old), fmean(new)
            said = feedback[SEED if after > before else account.best][item.id]
            pairs.append(Pair(item.id, item.input, item.category, before, after, said))
            has_varied |= len(set(old)) > 1 or len(set(new)) > 1
    if not pairs:
        return None
    mark = account.pass_mark
    return Changes(split, len(pairs), *_fixed_and_broken(pairs, mark), _categories(pairs, mark), has_varied)


def _fixed_and_broken(pairs: Sequence[Pair], pass_mark: float) -> tuple[list[Pair], list[Pair]]:
    largest_first = sorted(pairs, key=lambda pair: -abs(pair.after - pair.before))
    return (
        [pair for pair in largest_first if pair.before < pass_mark <= pair.after],
        [pair for pair in largest_first if pair.after < pass_mark <= pair.before],
    )


def _categories(pairs: Sequence[Pair], pass_mark: float) -> list[Category]:
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[pair.category].append(pair)
    if len(groups) in (1, len(pairs)):
        return []
    categories = []
    for name, members in groups.items():
        before, after = [pair.before for pair in members], [pair.after for pair in members]
        fixed, broken = _fixed_and_broken(members, pass_mark)
        gain = Estimate(*paired_interval(before, after))
        categories.append(Category(name, len(members), fmean(before), fmean(after), gain, len(fixed), len(broken)))
    return sorted(categories, key=lambda one: (-abs(one.gain.mean) * one.tasks, one.after, one.name))
