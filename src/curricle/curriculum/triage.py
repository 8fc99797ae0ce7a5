"""Files a search's training failures under patterns, and reads the patterns back as arms."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from curricle.bandit.arms import Arm
from curricle.core.records import Item, Rollout, Scored, Source, Trial
from curricle.curriculum.state import State
from curricle.patterns import life_cycle
from curricle.patterns.book import PatternBook
from curricle.patterns.edits import ManualDecision

_SAME = 1e-9


class Triage:
    def __init__(
        self, state: State, book: PatternBook, scenarios: Mapping[str, Item], read: Callable[[str], Rollout], kind: str
    ) -> None:
        """`read` gives a whole rollout by its slot. `kind` is the setting `arms`."""
        self.book = book
        self._state, self._history = state, state.history
        self._scenarios, self._read, self._kind = scenarios, read, kind
        self._tagged_by_hand: dict[str, str] = {}
        self._arms: tuple[object, list[Arm]] = (None, [])
        self._retag(book.registry.evidence)

    def file(self, results: Sequence[Scored], rollouts: Mapping[str, Rollout] = {}) -> None:
        """Give each failure a pattern, and note which patterns these rollouts did and did not show."""
        history, step = self._history, self._state.step
        trials = {
            scored: self._trial(scored, rollouts.get(scored.slot) or self._read(scored.slot)) for scored in results
        }
        failures = [trial for scored, trial in trials.items() if history.failed(scored)]
        if self._kind == "pattern":
            self.book.add(failures, step, [trial for scored, trial in trials.items() if not history.failed(scored)])
        else:
            for trial in failures:
                name = trial.scenario if self._kind == "scenario" else self._scenarios[trial.scenario].category
                self.book.add_named(trial, name or "no category", step)
        self._retag([*(trial.id for trial in failures), *self.book.take_moved()])
        for scored in results:
            for pattern in self.ever_shown(scored.item):
                self.book.observe(pattern, step, scored.item, scored.candidate, pattern in history.patterns(scored))

    def file_overlooked(self) -> None:
        """The latest rollouts that are failures without a pattern, as after the pass mark has risen."""
        latest = (results[-1] for results in self._history.by_scenario.values())
        self.file([scored for scored in latest if self._history.failed(scored) and not self._history.patterns(scored)])

    def ever_shown(self, scenario: str) -> list[str]:
        results = self._history.by_scenario.get(scenario, ())
        return list(dict.fromkeys(pattern for scored in results for pattern in self._history.patterns(scored)))

    def still_shown(self, results: Sequence[Scored]) -> dict[str, float]:
        """ActiveSaddler's observation: for each pattern that these scenarios had shown, the share that still do."""
        shows = defaultdict(list)
        for scored in results:
            earlier = (one for one in self._history.by_scenario[scored.item] if one.candidate != scored.candidate)
            before = self._history.by_scenario[scored.item] if scored.candidate in self._state.kept else earlier
            for pattern in dict.fromkeys(name for one in before for name in self._history.patterns(one)):
                shows[pattern].append(pattern in self._history.patterns(scored))
        return {pattern: sum(shown) / len(shown) for pattern, shown in shows.items()}

    def take_edits(self) -> ManualDecision | None:
        self.book.reach(self._state.step)
        decisions = self.book.apply_edits(None)
        self._retag(self.book.take_moved())
        return decisions[-1] if decisions else None

    def arms(self, parent: str) -> list[Arm]:
        state = self._state
        down = {item for split, item in state.outages if split == "train" and not state.is_usable((split, item))}
        if (key := (parent, state.version, self.book.registry.last_edit, down)) != self._arms[0]:
            self._arms = key, self._weigh(parent, down)
        return self._arms[1]

    def arm(self, parent: str, name: str | None) -> Arm | None:
        """The arm that a pattern has become, if it still is one."""
        known = name in self.book.registry.patterns and self.book.resolve(name or "")
        return next((arm for arm in self.arms(parent) if arm.id == known), None) if known else None

    def _weigh(self, parent: str, down: Set[str]) -> list[Arm]:
        tagged = defaultdict(list)
        for failure, scenario in sorted(self._tagged_by_hand.items()):
            for pattern in self.book.patterns_of(failure) if scenario in self._state.items["train"] else ():
                tagged[pattern].append(scenario)
        return self._state.statistics.arms(parent, self.book.patterns(), down, life_cycle.status, tagged)

    def note_statuses(self, parent: str) -> None:
        for arm in self.arms(parent):
            self.book.set_status(arm.id, self._state.step, arm.status)

    def described(self, arm: Arm) -> Arm:
        """With the words of its latest failures, for a judge to read."""
        examples = tuple(self._read(slot).feedback for slot in arm.latest)
        return replace(arm, examples=examples, causes=tuple(filter(None, map(self.book.cause_of, arm.latest))))

    def label(self, scored: Scored) -> str:
        return "; ".join(self.book.registry.resolve(pattern).label for pattern in self._history.patterns(scored))

    def _retag(self, failures: Iterable[str]) -> None:
        for failure in failures:
            self._history.tag(failure, self.book.patterns_of(failure))
            if (evidence := self.book.registry.evidence[failure]).source == "manual":
                self._tagged_by_hand[failure] = evidence.scenario

    def _trial(self, scored: Scored, rollout: Rollout) -> Trial:
        source: Source = "pre_patch" if scored.candidate in self._state.kept else "post_patch"
        text = self._scenarios[scored.item].input
        return Trial(
            scored.slot,
            scored.item,
            scored.score,
            text,
            rollout.feedback,
            rollout.trace,
            scored.candidate,
            source,
            rollout.output,
            tags=tuple(rollout.tags),
        )


def fitting_pass_mark(values: NDArray[np.float64], mark: float, *, seen_enough: bool) -> float:
    """With no mark stated, a failure is a score below the usual one, whatever the scale.

    The mark moves only when it has stopped telling scores apart, so passes and failures of 1 and 0 never move it.
    """
    if not len(values):
        return mark
    if (top := float(values.max())) - values.min() < _SAME:
        return math.nextafter(top + _SAME, 2) if seen_enough and mark <= top < 1 - _SAME else mark
    failing, below_usual = np.mean(values < mark), np.mean(values < values.mean())
    return float(values.mean()) if failing == 1 or failing < below_usual / 2 else mark
