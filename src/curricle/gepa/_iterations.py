"""A search in GEPA's terms. One iteration is one step that asks for patches, and draws happen in between."""

from __future__ import annotations

import copy
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gepa.utils import (
    CompositeStopper,
    FileStopper,
    MaxMetricCallsStopper,
    ScoreThresholdStopper,
    SignalStopper,
    TimeoutStopCondition,
)

from curricle.core.records import Harness
from curricle.curriculum.interface import Brief, Patch
from curricle.curriculum.loop import ask_for_patches
from curricle.curriculum.search import Search
from curricle.gepa._components import Aim, least_tried
from curricle.gepa._observers import Observers
from curricle.gepa._records import Records, reflective_dataset
from curricle.gepa._reflection import Reflection
from curricle.gepa._rollouts import evaluation_batch
from curricle.gepa._state import SearchState
from curricle.store import native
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


@dataclass
class Iterations:
    search: Search
    state: SearchState
    adapter: Any
    reflection: Reflection
    stoppers: Sequence[Stopper]
    observers: Observers
    arguments: Mapping[str, Any]

    def run(self, by_hand: Harness | None) -> None:
        self._start(by_hand)
        while (briefs := self._next_briefs()) is not None:
            self.state.i += 1
            with self.observers.iteration():
                self._iterate(briefs)
                self.observers.validated()
        self._read_search()
        self.observers.validated()

    def _start(self, by_hand: Harness | None) -> None:
        search, stored = self.search, self.search.database.meta("adapter_state")
        adapter_state = native.unpack(b64decode(stored)) if stored else None
        if adapter_state is not None and hasattr(self.adapter, "set_adapter_state"):
            self.adapter.set_adapter_state(adapter_state)
        search.start(by_hand)
        self.state.total_num_evals = search.spent
        self._read_search()
        # Stoppers count in memory, so they are asked once for each earlier iteration, with its best score.
        self._best_scores: list[float] = search.database.meta(_BEST_SCORES) or self._from_events()
        for score in self._best_scores:
            self._ask(self.stoppers, [score] * len(self.state.ids))
            self.state.i += 1
        self.observers.validated(heard=self.state.i >= 0)
        if self.state.i >= 0:
            self.reflection.forgive_a_first_failure()

    def _next_briefs(self) -> Sequence[Brief] | None:
        """None at the end. Empty after many draws, so that stoppers wait no longer than under plain GEPA."""
        search, asked = self.search, self.stoppers
        patience = search.spent + 2 * search.settings.batch_size + len(self.state.tasks)
        thresholds = [stopper for stopper in self.stoppers if isinstance(stopper, ScoreThresholdStopper)]
        if not search.finished and self._ask(thresholds, self.state.estimates) and search.confirm_winner():
            self._read_search()
        while not search.finished:
            self._best_shown = max(self.state.estimates)
            fired = self._ask(asked, self.state.estimates)
            if (most := self.arguments.get("max_reflection_cost")) is not None and search.patch_usd >= most:
                fired.append("max_reflection_cost")
            if fired:
                search.stop(f"The stopper {fired[0]} fired.", run_off=False, final=False)
                return None
            briefs = search.step()
            asked = [stopper for stopper in asked if isinstance(stopper, _STATELESS)]
            self.observers.spent(search.spent)
            if briefs or (not search.has_stopped and (search.has_run_dry or search.spent >= patience)):
                return briefs
        return None

    def _iterate(self, briefs: Sequence[Brief]) -> None:
        search, observers = self.search, self.observers
        self._read_search()
        jobs = {brief.index: self._prepare(brief) for brief in briefs if not search.patches.is_recorded(brief)}

        def propose(brief: Brief, _: object) -> Patch:
            aim, records = jobs[brief.index]
            return aim.noted_on(self.reflection.patch(brief, records, aim.components))

        verdicts, proposals = [], []
        if briefs and (patches := ask_for_patches(search, briefs, propose)):
            proposals = [self.reflection.proposal(*pair) for pair in zip(briefs, patches, strict=True)]
            observers.proposed(proposals)
            verdicts = search.conclude(briefs, patches)
        self._best_scores.append(self._best_shown)
        search.database.set_meta(_BEST_SCORES, self._best_scores)
        self._read_search()
        for brief, proposal, verdict in zip(briefs, proposals, verdicts, strict=False):
            observers.judged(brief, proposal, verdict)

    def _prepare(self, brief: Brief) -> tuple[Aim, Records]:
        search, adapter = self.search, self.adapter
        self.observers.sampled(brief)
        aim = self._aim(brief)
        # DSPy calls the metric again for each record, which is paid for like a rollout.
        calls = len(brief.rollouts) * len(aim.components)
        paid = getattr(adapter, "curricle_wants_metric_calls", False) and search.charge(brief, calls)
        records = reflective_dataset(adapter, brief, aim.components, search.settings, metric_calls_paid=paid)
        self.observers.described(brief, aim.components, records.dataset)
        return aim, records

    def _aim(self, brief: Brief) -> Aim:
        state, settings = self.state, self.search.settings
        selector = self.arguments.get("module_selector", "round_robin")
        if selector == "round_robin":
            return least_tried(self.adapter, brief, settings, turn=self.search.patches_tried + brief.index)
        if selector == "all":
            return Aim(list(brief.parent))
        batch, parent = evaluation_batch(brief.rollouts, settings.score_range), state.ids.index(brief.parent_id)
        return Aim(list(selector(state, batch.trajectories, batch.scores, parent, dict(brief.parent))))

    def _read_search(self) -> None:
        search, state = self.search, self.state
        state.read(search.kept(), search.winner)
        self.observers.spent(search.spent)
        keeps_state = search.database.path is not None and hasattr(self.adapter, "get_adapter_state")
        if keeps_state and (packed := native.pack(dict(self.adapter.get_adapter_state()))):
            search.database.set_meta("adapter_state", b64encode(packed).decode())

    def _ask(self, stoppers: Sequence[Stopper], scores: list[float]) -> list[str]:
        """The names of those that fire on these scores."""
        shown = copy.copy(self.state)
        shown.scores = scores
        return [type(stopper).__name__ for stopper in stoppers if stopper(shown)]

    def _from_events(self) -> list[float]:
        """Format 1 kept only its own estimates. They are moved so that the last is the present one."""
        events = read_events(self.search.database)
        means = [self.state.in_users_units(event.data["mean"]) for event in events if event.kind == "standing"]
        return [mean - means[-1] + max(self.state.estimates) for mean in means[:-1]]
