"""Tells GEPA's callbacks, log, trackers and progress bar what the search did."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gepa.core.callbacks import notify_callbacks
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
from tqdm import tqdm

from curricle.core.records import Item, Rollout
from curricle.curriculum.interface import Brief, Verdict
from curricle.curriculum.settings import Settings
from curricle.gepa._arguments import Data, Loader
from curricle.gepa._log import Log, Tracker
from curricle.gepa._records import Dataset
from curricle.gepa._rollouts import evaluation_batch
from curricle.gepa._state import SearchState


@dataclass
class Observers:
    state: SearchState
    data: Data
    log: Log
    arguments: Mapping[str, Any]
    settings: Settings
    ceiling: int | None

    def __post_init__(self) -> None:
        self._trainset = Loader({self.data.train_ids[item.id]: item.data for item in self.data.train})
        self._tracker = Tracker(self.state, self.arguments)
        self._front: set[int] = {0}
        self._tasks_told: dict[int, int] = {}

    @contextmanager
    def run(self) -> Iterator[None]:
        state, given = self.state, self.arguments
        config = {
            "perfect_score": given.get("perfect_score", 1.0),
            "seed": self.settings.seed,
            "track_best_outputs": state.best_outputs_valset is not None,
        }
        sizes = {"trainset_size": len(self._trainset), "valset_size": len(state.tasks)}
        hidden = not given.get("display_progress_bar")
        self._bar = tqdm(total=self.ceiling, desc="GEPA Optimization", unit="rollouts", disable=hidden)
        with self._bar, self._tracker.run(config | sizes):
            self._notify("optimization_start", seed_candidate=given["seed_candidate"], config=config, **sizes)
            yield
            totals = {"total_iterations": state.i, "total_metric_calls": state.total_num_evals}
            self._notify("optimization_end", best_candidate_idx=state.best_index, final_state=state, **totals)

    @contextmanager
    def iteration(self) -> Iterator[None]:
        state, known = self.state, len(self.state.ids)
        state.full_program_trace.append({"i": state.i})
        self._notify("state_saved", iteration=state.i, run_dir=None)  # There is no checkpoint of GEPA's to load.
        self._tell("iteration_start", state=state, trainset_loader=self._trainset)
        try:
            yield
        except Exception as error:
            self._tell("error", exception=error, will_continue=False)
            raise
        finally:
            self._tell("iteration_end", state=state, proposal_accepted=len(state.ids) > known)

    def spent(self, total: int) -> None:
        self._bar.update(total - self._bar.n)
        if more := total - self.state.total_num_evals:
            self.state.total_num_evals = total
            left = None if self.ceiling is None else max(self.ceiling - total, 0)
            self._tell("budget_updated", metric_calls_used=total, metric_calls_delta=more, metric_calls_remaining=left)

    def sampled(self, brief: Brief) -> None:
        state, parent = self.state, self.state.ids.index(brief.parent_id)
        ids, score = [self.data.train_ids[item.id] for item in brief.scenarios], state.measured(parent)
        state.full_program_trace[-1].update(selected_program_candidate=parent, subsample_ids=ids)
        self._tell("candidate_selected", candidate_idx=parent, candidate=dict(brief.parent), score=score)
        self._tell("minibatch_sampled", minibatch_ids=ids, trainset_size=len(self._trainset))
        self._evaluated(brief.scenarios, brief.rollouts, parent, state.parent_program_for_candidate[parent])
        self._say(f"Selected program {parent}")

    def described(self, brief: Brief, components: list[str], dataset: Dataset) -> None:
        parent = self.state.ids.index(brief.parent_id)
        self._tell("reflective_dataset_built", candidate_idx=parent, components=components, dataset=dataset)
        self._tell("proposal_start", parent_candidate=brief.parent, components=components, reflective_dataset=dataset)

    def proposed(self, proposals: Sequence[ReflectionProposal]) -> None:
        for one in proposals:
            if texts := one.new_texts:
                self._tell(
                    "proposal_end", new_instructions=texts, prompts=one.prompts, raw_lm_outputs=one.raw_lm_outputs
                )
            for name, text in texts.items():
                self._say(f"Proposed new text for {name}: {text}")

    def judged(self, brief: Brief, proposal: ReflectionProposal, verdict: Verdict) -> None:
        state, parent = self.state, self.state.ids.index(brief.parent_id)
        self._say(f"{'Accepted' if verdict.accepted else 'Rejected'}: {verdict.reason}")
        if not (verdict.rollouts or verdict.accepted):
            return
        # GEPA cannot hold a missing score, so the two are compared on the part of the batch that the child ran.
        ran = {at: rollout for at, rollout in enumerate(verdict.rollouts) if rollout and rollout.score is not None}
        before = evaluation_batch([brief.rollouts[at] for at in ran], self.settings.score_range).scores
        after = self._evaluated([brief.scenarios[at] for at in ran], [*ran.values()], None, [parent])
        state.full_program_trace[-1].update(subsample_scores=before, new_subsample_scores=after)
        child = state.ids.index(verdict.candidate) if verdict.accepted and verdict.candidate else None
        self._tracker.judged(proposal, parent, child, sum(before), sum(after))
        if child is None:
            self._tell("candidate_rejected", old_score=sum(before), new_score=sum(after), reason=verdict.reason)
            return
        state.full_program_trace[-1]["new_program_idx"] = child
        earlier, self._front = self._front, set().union(*state.program_at_pareto_front_valset.values())
        displaced = sorted(earlier - self._front)
        self._tell("pareto_front_updated", new_front=sorted(self._front), displaced_candidates=displaced)
        self.validated()
        self._tell("candidate_accepted", new_candidate_idx=child, new_score=sum(after), parent_ids=[parent])

    def validated(self, *, heard: bool = False) -> None:
        """Tells of each candidate that has run further tasks, unless that was `heard` before the run was resumed."""
        for index, scores in enumerate(self.state.prog_candidate_val_subscores):
            if len(scores) > self._tasks_told.get(index, 0) and not heard:
                self._validated(index)
            self._tasks_told[index] = len(scores)

    def _validated(self, index: int) -> None:
        state, evaluation = self.state, self.state.evaluations[index]
        self._tell(
            "valset_evaluated",
            candidate_idx=index,
            candidate=state.program_candidates[index],
            scores_by_val_id=dict(evaluation.scores_by_val_id),
            average_score=state.measured(index),
            num_examples_evaluated=len(evaluation.scores_by_val_id),
            total_valset_size=len(state.tasks),
            parent_ids=[parent for parent in state.parent_program_for_candidate[index] if parent is not None],
            is_best_program=index == state.best_index,
            outputs_by_val_id=dict(evaluation.outputs_by_val_id) or None,
        )
        self._say(
            f"Program {index} scored {state.measured(index):.4g} on {len(evaluation.scores_by_val_id)} of "
            f"{len(state.tasks)} valset examples. Best so far: {state.best_index}"
        )
        self._tracker.validated(index)

    def _evaluated(
        self, items: Sequence[Item], rollouts: Sequence[Rollout], index: int | None, parents: Sequence[int | None]
    ) -> list[float]:
        batch, inputs = evaluation_batch(rollouts, self.settings.score_range), [item.data for item in items]
        known = [parent for parent in parents if parent is not None]
        who = {"candidate_idx": index, "parent_ids": known, "is_seed_candidate": index == 0}
        self._tell("evaluation_start", batch_size=len(inputs), capture_traces=True, inputs=inputs, **who)
        results = {name: getattr(batch, name) for name in ("scores", "outputs", "trajectories", "objective_scores")}
        self._tell("evaluation_end", has_trajectories=True, **results, **who)
        return batch.scores

    def _say(self, line: str) -> None:
        self.log.log(f"Iteration {self.state.i + 1}: {line}")

    def _tell(self, name: str, **event: Any) -> None:
        self._notify(name, iteration=self.state.i + 1, **event)

    def _notify(self, name: str, **event: Any) -> None:
        notify_callbacks(self.arguments.get("callbacks"), f"on_{name}", event)
