"""Task selection by failure pattern. Its state is rebuilt from AutoSaddler's event log, so a run resumes as it is."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

from curricle.bandit.arms import Arm, Attempt, Outcome, Situation
from curricle.bandit.evidence import evidence_priority
from curricle.bandit.history import History
from curricle.bandit.statistics import ArmStatistics
from curricle.core.lineage import Lineage
from curricle.core.records import SEED, Scored
from curricle.patterns import life_cycle
from curricle.patterns.book import PatternBook
from curricle.readers.autosaddler_runs import SOURCES, observed_trial
from curricle.store.database import Database
from curricle.store.journal import StoredJournal

NAME = "curricle"
_OUTCOMES: dict[str, Outcome] = {"accepted": "accepted", "declined": "rejected", "no_training_failures": "all_pass"}


class PatternSelection:
    """AutoSaddler's task selection policy. It must name a batch at every iteration, and any failure gets a patch.

    It goes by the run's training rollouts, and never looks at a development case.
    """

    def __init__(self, store: Any, database: Database, embedder: str, batch_size: int, seed: int) -> None:
        self._size, self._seed = batch_size, seed
        self._lineage = Lineage()
        self._history = History(self._lineage, pass_mark=1.0)
        self._statistics = ArmStatistics(self._history)
        self._parent = SEED
        self._drawn: set[str] = set()
        self._book = PatternBook(database, StoredJournal(database), embedder=embedder)
        _ = self._book.embedder  # Loaded now, so that a wrong name is refused before any rollout.
        self._store = store
        self._read = 0
        self._seed_id = ""
        self._parents: dict[str, Sequence[str]] = {}
        self._batch: Mapping[str, Any] = {}
        self._results: dict[str, list[Scored]] = {}

    def select(self, cases: Sequence[Any], iteration: int) -> Any:
        from autosaddler.v2.core.policies import TaskSelection

        self._catch_up()
        order = random.Random(self._seed).sample([case.case_id for case in cases], len(cases))
        unseen = [case for case in order if case not in self._drawn]
        live = [arm for arm in self._arms() if arm.status in ("active", "regressed")]
        if ready := [arm for arm in live if len(arm.failing) >= min(2, self._size) or not unseen]:
            harm_rate = self._statistics.harm_rate
            situation = Situation(iteration + 1, ready, len(unseen), len(self._drawn), harm_rate=harm_rate)
            provenance = self._pull(situation)
            batch = provenance["targets"] + unseen
        else:
            reason = "no pattern has enough failures to be worth a patch"
            batch, provenance = unseen + self._worth_another_look(order), {"action": "draw", "reason": reason}
        chosen = tuple(dict.fromkeys(batch))[: self._size]
        return TaskSelection(case_ids=chosen, provenance={"policy": NAME, **provenance})

    def _pull(self, situation: Situation) -> dict[str, Any]:
        rng = random.Random(f"{self._seed}/{situation.step}")
        odds = evidence_priority()(situation)
        weights = [odds[arm.id].probability + 1e-30 for arm in situation.arms]
        (arm,) = rng.choices(situation.arms, weights)
        used = self._statistics.times_shown
        targets = sorted(rng.sample(arm.failing, len(arm.failing)), key=used.__getitem__)[: self._size]
        arms = [
            {"id": one.id, "label": one.label, "prob": weight / sum(weights)}
            for one, weight in zip(situation.arms, weights, strict=True)
        ]
        reason = "enough failures are waiting for a patch"
        return {"action": "pull", "reason": reason, "chosen_arm": arm.id, "targets": targets, "arms": arms}

    def _worth_another_look(self, order: Sequence[str]) -> list[str]:
        """Cases that never gave a score, then those least known under the parent; stuck patterns' cases come last."""
        results = self._history.by_scenario
        stuck = {case for arm in self._arms() if arm.status == "stuck" for case in arm.failing}
        return sorted(order, key=lambda case: (case in stuck, results[case][-1].step if case in results else 0))

    def _arms(self) -> list[Arm]:
        return self._statistics.arms(self._parent, self._book.patterns(), set(), life_cycle.status)

    def _catch_up(self) -> None:
        events = self._store.events()
        for event in events[self._read :]:
            payload = event.payload
            match event.event_type:
                case "RunStarted":
                    self._seed_id = payload["seed_candidate"]["candidate_id"]
                case "CandidateFinalized":
                    self._parents[payload["candidate"]["candidate_id"]] = payload["candidate"]["parent_ids"]
                case "BatchSampled":
                    self._batch, self._results = payload, {purpose: [] for purpose in SOURCES}
                    self._drawn.update(payload["case_ids"])
                    self._statistics.times_shown.update(payload["case_ids"])
                case "EvaluationCompleted" if payload["evaluation"]["purpose"] in SOURCES:
                    self._take_in(payload["evaluation"])
                case "IterationCompleted":
                    self._close(payload)
        self._read = len(events)

    def _take_in(self, evaluation: Mapping[str, Any]) -> None:
        purpose, step = evaluation["purpose"], evaluation["iteration"] + 1
        is_parent = purpose == "train_before"  # AutoSaddler chooses the parent, and may compose it from several.
        candidate = self._known(evaluation["candidate_id"], () if is_parent else self._batch["case_ids"])
        if is_parent:
            self._parent = candidate
        failures = []
        for number, observation in enumerate(evaluation["observations"]):
            trial = observed_trial(f"{step}/{purpose}/{number}", observation, SOURCES[purpose], self._store.run_dir)
            if trial.score is not None:
                scored = Scored(candidate, "train", observation["case_id"], trial.id, trial.score, step)
                self._history.add(scored)
                self._results[purpose].append(scored)
                failures += [trial] * self._history.failed(scored)
        self._book.add(failures, step)
        for slot in [*(trial.id for trial in failures), *self._book.take_moved()]:
            self._history.tag(slot, self._book.patterns_of(slot))

    def _close(self, iteration: Mapping[str, Any]) -> None:
        history, provenance, cases = self._history, self._batch["provenance"], tuple(self._batch["case_ids"])
        after = {scored.item: scored for scored in self._results["train_after"]}
        failed = [scored for scored in self._results["train_before"] if history.failed(scored)]
        cured = [scored for scored in failed if scored.item in after and after[scored.item].score > scored.score]
        outcome, candidate = _OUTCOMES.get(iteration["outcome"], "no_patch"), None
        if outcome == "accepted":
            candidate = self._known(iteration["resulting_candidate_id"], cases)
            self._parent = candidate
        # A draw is patched too, but with no aim, so what resists it is not held against any pattern.
        if targets := [scored for scored in failed if scored.item in provenance.get("targets", ())]:
            scores = tuple(scored.score for scored in after.values())
            cure = sum(scored in cured for scored in targets) / len(targets)
            attempt = Attempt(iteration["iteration"] + 1, cases, outcome, after=scores, cure=cure, candidate=candidate)
            self._statistics.add(attempt, provenance["chosen_arm"], [scored.slot for scored in targets])

    def _known(self, candidate: str, shown: Sequence[str]) -> str:
        """Its name in the lineage, which it joins if it is new."""
        if candidate == self._seed_id:
            return SEED
        if candidate not in self._lineage:
            parents = (SEED if name == self._seed_id else name for name in self._parents.get(candidate, ()))
            self._lineage.add(candidate, next((name for name in parents if name in self._lineage), self._parent), shown)
        return candidate
