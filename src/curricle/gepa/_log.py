"""Where a run's progress is written: its log, and W&B or MLflow through GEPA's tracker, under GEPA's names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gepa.logging.experiment_tracker import create_experiment_tracker
from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
from gepa.visualization import candidate_tree_html

from curricle.core.records import Event
from curricle.core.secrets import plain, redact
from curricle.curriculum.notices import Notices
from curricle.gepa._arguments import warn
from curricle.gepa._state import SearchState


class Log:
    """The caller's logger, or else the screen and `run_log.txt`. It holds no keys."""

    def __init__(self, logger: Any, run_dir: str | None) -> None:
        self._logger = logger
        self._file = None if run_dir is None else Path(run_dir, "run_log.txt")
        self._notices = Notices(lambda line: self.log(f"curricle: {line}"), lambda line: warn(self, line))

    def event(self, event: Event) -> None:
        self._notices(event)
        if event.kind == "step":
            self.log(f"curricle: step {event.step} is a {event.data['action']}: {event.data['reason']}")

    def log(self, message: str) -> None:
        message = redact(message)
        if self._logger is not None:
            self._logger.log(message)
            return
        print(plain(message))
        if self._file is not None:
            with self._file.open("a", encoding="utf-8", errors="replace") as file:
                print(message, file=file)


class Tracker:
    def __init__(self, state: SearchState, arguments: Mapping[str, Any]) -> None:
        options = {name: value for name, value in arguments.items() if "wandb" in name or "mlflow" in name}
        self._tracker = create_experiment_tracker(**options, key_prefix=arguments.get("tracking_key_prefix", ""))
        self._in_use = bool(options.get("use_wandb") or options.get("use_mlflow"))
        self._state = state

    @contextmanager
    def run(self, config: dict[str, Any]) -> Iterator[None]:
        state = self._state
        with self._tracker:
            self._tracker.log_config(config)
            yield
            texts = {
                f"{role}/{name}": redact(text)
                for role, index in (("seed", 0), ("best", state.best_index))
                for name, text in state.program_candidates[index].items()
            }
            best = {"best_candidate_idx": state.best_index, "best_valset_score": state.scores[state.best_index]}
            totals = {"total_iterations": state.i, "total_candidates": len(state.ids)}
            self._tracker.log_summary(_known(best) | totals | texts)
            self._list_candidates()

    def judged(self, proposal: ReflectionProposal, parent: int, child: int | None, before: float, after: float) -> None:
        scores = {"subsample_score": before, "new_subsample_score": after}
        self._metrics(
            {"selected_program_candidate": parent, "subsample/before": before, "subsample/after": after} | scores
        )
        for name, text in proposal.new_texts.items():
            self._row(
                "proposals",
                iteration=self._state.i + 1,
                component=name,
                status="rejected" if child is None else "accepted",
                candidate_idx=-1 if child is None else child,
                parent_ids=str([parent]),
                subsample_score_before=before,
                subsample_score_after=after,
                prompt=str(proposal.prompts.get(name, "")),
                raw_lm_output=proposal.raw_lm_outputs.get(name, ""),
                proposed_text=text,
            )

    def validated(self, index: int) -> None:
        state = self._state
        self._metrics(
            {
                "new_program_idx": index,
                "val_program_average": state.measured(index),
                "val_evaluated_count_new_program": len(state.prog_candidate_val_subscores[index]),
                "val_total_count": len(state.tasks),
                "best_score_on_valset": state.scores[state.best_index],
                "best_program_as_per_agg_score_valset": state.best_index,
                "linear_pareto_front_program_idx": state.best_index,
                **{f"objective/{name}": mean for name, mean in state.prog_candidate_objective_scores[index].items()},
            }
        )

    def _list_candidates(self) -> None:
        """At the end, since a candidate may run validation tasks long after it was kept."""
        state = self._state
        found = {trace.get("new_program_idx"): trace["i"] + 1 for trace in state.full_program_trace} | {0: 0}
        for index, scores in enumerate(state.prog_candidate_val_subscores):
            who = {"candidate_idx": index, "parent_ids": str(state.parent_program_for_candidate[index])}
            texts = {f"text:{name}": text for name, text in sorted(state.program_candidates[index].items())}
            standing = {"valset_score": state.measured(index) if scores else None, "is_best": index == state.best_index}
            self._row("candidates", iteration=found.get(index), **who, **standing, **texts)
            self._row("valset_scores", **who, **{str(task): scores.get(task) for task in state.tasks.values()})
        if self._in_use:
            self._tracker.log_html(redact(candidate_tree_html(state)))

    def _metrics(self, metrics: dict[str, Any]) -> None:
        step, spent = self._state.i + 1, self._state.total_num_evals
        self._tracker.log_metrics(_known(metrics) | {"iteration": step, "total_metric_calls": spent}, step)

    def _row(self, table: str, /, **cells: Any) -> None:
        if self._in_use:
            row = [redact(cell) if isinstance(cell, str) else cell for cell in cells.values()]
            self._tracker.log_table(table, columns=list(cells), data=[row])


def _known(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if value != -math.inf}
