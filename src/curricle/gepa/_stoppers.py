"""GEPA's stoppers, and the count of iterations that some of them go by."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from gepa.utils import (
    CompositeStopper,
    FileStopper,
    MaxMetricCallsStopper,
    ScoreThresholdStopper,
    SignalStopper,
    TimeoutStopCondition,
)

from curricle.gepa._state import SearchState
from curricle.store.database import Database
from curricle.store.events import read_events

Stopper = Callable[[Any], bool]
# These keep no count of their calls, so they can also be asked between the draws within one iteration.
_STATELESS = (FileStopper, SignalStopper, TimeoutStopCondition)
_BEST_SCORES = "gepa_best_scores"


def flatten(stoppers: Any) -> list[Stopper]:
    if isinstance(stoppers, CompositeStopper) and stoppers.mode == "any":
        stoppers = stoppers.stoppers
    if isinstance(stoppers, Sequence):
        return [stopper for member in stoppers for stopper in flatten(member)]
    return [] if stoppers is None else [stoppers]


def rollout_ceiling(max_metric_calls: int | None, stoppers: Sequence[Stopper]) -> int | None:
    ceilings = [stopper.max_metric_calls for stopper in stoppers if isinstance(stopper, MaxMetricCallsStopper)]
    ceiling = min([*ceilings, *([] if max_metric_calls is None else [max_metric_calls])], default=None)
    if isinstance(ceiling, float) and not math.isnan(ceiling):  # GEPA takes 1e3, or 0.1 * n.
        return None if ceiling == math.inf else int(ceiling)
    return ceiling


def may_end_early(stoppers: Sequence[Stopper]) -> bool:
    """Whether any is meant to end the run before its budget does. A file or a signal is only for emergencies."""
    return not all(isinstance(stopper, MaxMetricCallsStopper | FileStopper | SignalStopper) for stopper in stoppers)


class Stoppers:
    def __init__(self, stoppers: Sequence[Stopper], state: SearchState, database: Database) -> None:
        self._stoppers = [stopper for stopper in stoppers if not isinstance(stopper, MaxMetricCallsStopper)]
        self._state = state
        self._database = database
        self._best_scores: list[float] = []
        """What the stoppers were shown before each iteration that has ended."""
        self._shown = 0.0

    def resume(self) -> None:
        """Stoppers count in memory, so they are asked once for each earlier iteration, with its best score."""
        self._best_scores = self._database.meta(_BEST_SCORES) or self._from_events()
        for score in self._best_scores:
            self._ask(self._stoppers, [score] * len(self._state.ids))
            self._state.i += 1

    def reach_a_threshold(self) -> bool:
        thresholds = [stopper for stopper in self._stoppers if isinstance(stopper, ScoreThresholdStopper)]
        return bool(self._ask(thresholds, self._state.estimates))

    def fired(self, *, between_draws: bool = False) -> list[str]:
        asked = [stopper for stopper in self._stoppers if not between_draws or isinstance(stopper, _STATELESS)]
        self._shown = max(self._state.estimates)
        return self._ask(asked, self._state.estimates)

    def _ask(self, stoppers: Sequence[Stopper], scores: list[float]) -> list[str]:
        shown = copy.copy(self._state)
        shown.scores = scores
        return [type(stopper).__name__ for stopper in stoppers if stopper(shown)]

    def count_iteration(self) -> None:
        self._best_scores.append(self._shown)
        self._database.set_meta(_BEST_SCORES, self._best_scores)

    def _from_events(self) -> list[float]:
        """Format 1 kept only its own estimates. They are moved so that the last is the present one."""
        events = read_events(self._database)
        means = [self._state.in_users_units(event.data["mean"]) for event in events if event.kind == "standing"]
        return [mean - means[-1] + max(self._state.estimates) for mean in means[:-1]]
