"""Development subsampling and ranking.

AutoSaddler hands its evaluator every development case and takes the plain mean of what comes back. So the scenario's
evaluator is wrapped: it runs the cases that the Validator asks for, and shifts their scores to average to the estimate.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from curricle.core.errors import InputError
from curricle.core.records import digest
from curricle.evaluation.validation.validator import Validator

NAMESPACE = "curricle.development"


class Development:
    """Stands in for the scenario's evaluator, and is AutoSaddler's ranking policy."""

    def __init__(self, store: Any, scenario: Any, fraction: float, seed: int) -> None:
        self._store = store
        self._evaluator = scenario.evaluator
        self._cases = {case.case_id: case for case in scenario.development_cases}
        self._scores: dict[str, dict[str, float | None]] = defaultdict(dict)
        """By candidate and case."""
        self._scored: set[str] = set()
        self._run_cases: Callable[[str, list[str]], None] | None = None
        # AutoSaddler runs a candidate on a case once, so the estimate is of the mean that its full evaluation would
        # give, and nothing is repeated. Each round costs the evaluator a start-up, so rounds are large.
        round_size = max(1, round(fraction * len(self._cases) / 2))
        self.validator = Validator(
            list(self._cases), self._scores_of, fraction=fraction, noisy=False, seed=seed, round_size=round_size
        )

    def resume(self) -> None:
        """Replay the finished evaluations from their recorded scores."""
        events = self._store.events()
        finished = {event.operation_id for event in events if event.event_type == "EvaluationCompleted"}
        records = (event.payload for event in events if event.payload.get("namespace") == NAMESPACE)
        for operation, record in {record["evaluation"]: record for record in records}.items():
            if operation in finished:
                for candidate, scores in record["scores"].items():
                    self._scores[candidate].update(scores)
                self._race(record["candidate_id"], record["parent_id"])

    async def evaluate(self, candidate: Any, cases: Sequence[Any], context: Any) -> Any:
        from autosaddler.v2.core.domain import ArtifactRef, Evaluation, sha256_digest
        from autosaddler.v2.core.run_state import RunState

        if context.split != "development":
            return await self._evaluator.evaluate(candidate, cases, context)
        name, state = candidate.candidate_id, RunState.replay(self._store.events())
        if name in self._scored:  # The optimizer wrote the same harness again.
            earlier = (e for e in state.evaluations.values() if e.split == "development" and e.candidate_id == name)
            observations = list(next(earlier).observations)
        else:
            observations = await self._sample(name, {**state.candidates, name: candidate}, context)
        evaluation = Evaluation(
            evaluation_id=sha256_digest(context.operation_id),
            candidate_id=name,
            split=context.split,
            purpose=context.purpose,
            iteration=context.iteration,
            requested_case_ids=tuple(dict.fromkeys(observation.case_id for observation in observations)),
            observations=tuple(observations),
            artifact_dir=ArtifactRef(
                uri=context.artifact_dir.relative_to(self._store.run_dir).as_posix(), kind="evaluation-directory"
            ),
        )
        return self._at_estimate(evaluation)

    def select(self, candidates: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
        pairs = {pair[0].candidate_id: pair for pair in candidates if pair[1].aggregate_score is not None}
        if not pairs:
            raise InputError("No development rollout gave a score. Check the evaluator, and start another run.")
        candidate, evaluation = pairs[self.validator.leader(among=list(pairs))]
        return candidate, self._at_estimate(evaluation)

    async def _sample(self, name: str, candidates: dict[str, Any], context: Any) -> list[Any]:
        """Race the newcomer against the other contenders. Returns the newcomer's observations."""
        loop, new = asyncio.get_running_loop(), defaultdict[str, list[Any]](list)

        async def run_cases(candidate: str, cases: list[str]) -> None:
            # The Meta-ARE evaluator takes what it finds in its folder for an earlier try at the same cases.
            folder = context.artifact_dir / f"round-{digest([candidate, cases], 12)}"
            chosen = tuple(self._cases[case] for case in cases)
            found = await self._evaluator.evaluate(candidates[candidate], chosen, replace(context, artifact_dir=folder))
            new[candidate] += found.observations
            self._scores[candidate].update(_case_scores(found.observations))

        # The Validator cannot await, so it gets a thread, and the evaluator stays on AutoSaddler's event loop.
        self._run_cases = lambda *request: asyncio.run_coroutine_threadsafe(run_cases(*request), loop).result()
        parent = self._scored_ancestor(candidates[name], candidates)
        try:
            await asyncio.to_thread(self._race, name, parent)
        finally:
            self._run_cases = None
        record = {
            "namespace": NAMESPACE,
            "schema_version": "curricle-development/v1",
            "evaluation": context.operation_id,
            "candidate_id": name,
            "parent_id": parent,
            "scores": {candidate: _case_scores(observations) for candidate, observations in new.items()},
        }
        self._store.append("ExtensionStateChanged", f"{context.operation_id}:curricle:{digest(record)}", record)
        return new[name]

    def _race(self, candidate: str, parent: str | None) -> None:
        self.validator.score(candidate, parent, full=not self._scored)
        self._scored.add(candidate)
        self.validator.select()  # Ranking cannot run anything, so each share is spent as it arrives.

    def _scores_of(self, candidate: str, cases: list[str]) -> list[float | None]:
        known = self._scores[candidate]
        if (missing := [case for case in dict.fromkeys(cases) if case not in known]) and (run := self._run_cases):
            run(candidate, missing)
        return [known.get(case) for case in cases]

    def _scored_ancestor(self, candidate: Any, candidates: dict[str, Any]) -> str | None:
        """A composed parent has no development score of its own."""
        for _ in candidates:
            if not candidate.parent_ids or candidate.parent_ids[0] not in candidates:
                break
            candidate = candidates[candidate.parent_ids[0]]
            if candidate.candidate_id in self._scored:
                return str(candidate.candidate_id)
        return None

    def _at_estimate(self, evaluation: Any) -> Any:
        """The sample favours hard cases, so its own mean would mislead AutoSaddler's choice of parents."""
        if evaluation.aggregate_score is None:
            return evaluation
        shift = self.validator.estimate(evaluation.candidate_id).mean - evaluation.aggregate_score
        if abs(shift) < 1e-9:
            return evaluation
        shifted = (
            one
            if one.score is None
            else replace(one, score=one.score + shift, metadata={"curricle_observed_score": one.score, **one.metadata})
            for one in evaluation.observations
        )
        return replace(evaluation, observations=tuple(shifted))


def _case_scores(observations: Sequence[Any]) -> dict[str, float | None]:
    repeats: dict[str, list[float]] = {observation.case_id: [] for observation in observations}
    for observation in observations:
        if observation.score is None:
            continue
        if not 0 <= observation.score <= 1:
            raise InputError(
                f"Development case {observation.case_id!r} scored {observation.score:g}, and subsampling needs scores "
                "from 0 to 1. Rescale them, or name curricle as the task selection only."
            )
        repeats[observation.case_id].append(observation.score)
    return {case: fmean(scores) if scores else None for case, scores in repeats.items()}
