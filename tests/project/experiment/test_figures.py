import gepa
import numpy as np
import pytest
from gepa.core.adapter import EvaluationBatch

from curricle import Rollout, Settings
from curricle.core.records import Event, Item, Setup
from curricle.curriculum.interface import Patch
from curricle.execution.budget import Limits
from curricle.execution.pool import PoolRunner
from curricle.project.experiment import plain_gepa
from curricle.project.experiment.problem import Problem
from curricle.project.experiment.summary import Outcome, over_seeds, summarize
from curricle.report.account import Account, Estimate
from curricle.store.database import Database
from curricle.store.events import add_event


@pytest.mark.parametrize("seeds", [2, 5, 30])
def test_intervals_over_seeds_cover_the_truth(seeds):
    samples = np.random.default_rng(seeds).normal(0.05, 0.04, (2000, seeds))
    covered = [(one := over_seeds(list(sample))).low <= 0.05 <= one.high for sample in samples]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)  # Three standard errors.


def test_the_diagnostics_follow_their_definitions():
    events = [
        Event(1, "step", {"action": "draw", "unresolved": 0}),
        Event(1, "batch", {"scenarios": ["a", "b", "c"], "failures": 1}),
        Event(2, "step", {"action": "draw", "unresolved": 1}),
        Event(2, "batch", {"scenarios": ["d", "e"], "failures": 2}),
        Event(3, "step", {"action": "pull", "unresolved": 3}),
        Event(3, "verdict", {"failures": 4, "converted": 1}, rollouts=9),
    ]
    with Database.write(None, "search") as database:
        for event in events:
            add_event(database, event)
        totals = Account(database).totals
    (row,) = summarize([Outcome("m", 10, 0, Estimate(0.6), Estimate(-0.1), [0.5, 0.7], totals, "")])
    assert (row.failure_hit_rate, row.conversion) == (3 / 5, 1 / 4)
    assert (row.unresolved_at_pulls, row.unresolved_at_draws) == (3, 0.5)
    assert (row.rollouts, row.patches, row.worse_than_seed) == (9, 1, 1)
    assert row.test_sd == pytest.approx(0.1 * 2**0.5)


class Letters:
    """A task passes if the harness has its letter. A patch learns one letter, and the harness holds only three."""

    def __init__(self):
        self.calls = []

    def score(self, text, task):
        self.calls.append((text, task))
        return float(task[0] in text)

    def patched(self, text, failed):
        return (text + failed[0][0])[-3:]

    def evaluate(self, batch, candidate, capture_traces=False):
        scores = [self.score(candidate["text"], task) for task in batch]
        return EvaluationBatch(scores, scores, list(zip(batch, scores, strict=True)))

    def make_reflective_dataset(self, candidate, evaluation, components):
        return {"text": [{"task": task} for task, score in evaluation.trajectories if not score]}

    def propose_new_texts(self, candidate, dataset, components):
        return {"text": self.patched(candidate["text"], [record["task"] for record in dataset["text"]])}


def test_the_baseline_makes_the_calls_that_gepa_makes_alone(tmp_path):
    tasks = [f"{'aabbbcdeef'[number * 7 % 10]}{number}" for number in range(33)]
    ours, theirs = Letters(), Letters()

    def propose(brief, journal):
        failed = [item.data for item, one in zip(brief.scenarios, brief.rollouts, strict=True) if not one.score]
        return Patch({"text": ours.patched(brief.parent["text"], failed)})

    items = [Item(task, task) for task in tasks]
    runner = PoolRunner(lambda harness, item: Rollout(ours.score(harness["text"], item.data)))
    setup = Setup({"text": "z"}, items[:20], items[20:], [], runner)
    best = plain_gepa.search(Problem(setup, propose), Settings(seed=4), Limits(200), tmp_path, lambda event: None)
    result = gepa.optimize(
        {"text": "z"}, tasks[:20], tasks[20:], adapter=theirs, max_metric_calls=len(ours.calls), seed=4
    )
    assert 200 - 19 < len(ours.calls) <= 200
    assert ours.calls == theirs.calls
    assert best == result.best_candidate != setup.seed
