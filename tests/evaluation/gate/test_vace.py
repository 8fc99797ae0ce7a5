import runpy
from pathlib import Path

import pytest

from curricle import Outage, alternate
from curricle.core.errors import InputError

TASKS = range(100)


def run(revisions, **options):
    """Weights count the training steps, and a harness is the number of tasks that it passes."""
    proposals = iter(revisions)
    arguments = {
        "train": lambda weights, harness: (weights + 1, None),
        "propose": lambda *_: next(proposals),
        "evaluate": lambda weights, harness, tasks: [task < harness for task in tasks],
        "tasks": TASKS,
        "rounds": len(revisions),
    }
    return alternate(0, 40, **arguments | options)


@pytest.mark.parametrize(
    ("rule", "verdicts", "harness"),
    [
        ("gate", ["reject", "accept", "undecided", "undecided"], 80),
        ("vace", ["reject", "accept", "accept", "reject"], 81),
        ("ungated", ["accept"] * 4, 80.5),
    ],
)
def test_each_rule_on_a_loss_a_gain_a_slight_gain_and_a_tie(rule, verdicts, harness):
    result = run([5, 80, 81, 80.5], rule=rule)
    assert [each.verdict for each in result.rounds] == verdicts
    assert (result.weights, result.harness) == (4, harness)
    assert [result.accepted, result.rejected, result.undecided] == [
        verdicts.count(verdict) for verdict in ("accept", "reject", "undecided")
    ]


def test_the_papers_rule_runs_every_task_and_the_gate_fewer():
    assert run([90], rule="ungated").rollouts == 0 < run([90]).rollouts < run([90], rule="vace").rollouts == 200


def test_training_uses_the_admitted_harness_and_proposals_use_that_steps_trajectories():
    seen = []

    def propose(weights, harness, trajectories):
        seen.append(trajectories)
        return {1: 0, 2: 90, 3: None}[weights]

    run([...] * 3, train=lambda weights, harness: (weights + 1, (weights, harness)), propose=propose)
    assert seen == [(0, 40), (1, 40), (2, 90)]


@pytest.mark.parametrize("rule", ["gate", "vace"])
def test_a_gain_from_training_is_not_credited_to_the_revision(rule):
    runs = {}

    def evaluate(weights, harness, tasks):
        runs.setdefault((weights, harness), []).extend(tasks)
        return [task < 30 * weights for task in tasks]

    assert run([1, 2, 3], evaluate=evaluate, rule=rule).accepted == 0
    assert set(runs) == {(step, harness) for step in (1, 2, 3) for harness in (40, step)}
    assert all(runs[step, 40] == runs[step, step] for step in (1, 2, 3))


@pytest.mark.parametrize("rule", ["gate", "vace"])
def test_a_revision_cannot_win_by_losing_its_failures(rule):
    def evaluate(weights, harness, tasks):
        return [task < harness or (None if harness == 20 else 0) for task in tasks]

    result = run([20], evaluate=evaluate, rule=rule)
    assert (result.harness, result.undecided) == (40, 1)


def test_no_revision_costs_nothing_and_training_goes_on(caplog):
    def down(*_):
        raise Outage("rate limited")

    for result in (run([None, 40]), run([..., ...], propose=down)):
        assert (result.weights, result.rollouts, [each.verdict for each in result.rounds]) == (2, 0, [None, None])
    assert "rate limited" in caplog.text


def test_a_proposer_that_edits_in_place_does_not_get_past_the_gate():
    def propose(weights, harness, trajectories):
        harness["rules"].append("give up")
        return harness

    result = alternate(
        0,
        {"rules": []},
        train=lambda weights, harness: (weights, []),
        propose=propose,
        evaluate=lambda weights, harness, tasks: [not harness["rules"]] * len(tasks),
        tasks=TASKS,
        rounds=1,
    )
    assert (result.harness, result.rejected) == ({"rules": []}, 1)


def test_on_round_gets_what_a_checkpoint_needs():
    saved = []
    result = run([90, 0], on_round=saved.append)
    assert [(each.weights, each.harness) for each in saved] == [(1, 90), (2, 90)]
    assert saved[-1] == result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "gated"}, "Did you mean 'gate'"),
        ({"rounds": 0}, "rounds is 0"),
        ({"tasks": []}, "at least one task"),
        ({"alpha": 5}, "alpha is 5"),
        ({"evaluate": None}, "`evaluate` must be a function"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message):
    with pytest.raises(InputError, match=message):
        run([1], train=lambda *_: pytest.fail("trained"), **options)


def test_train_must_return_its_trajectories():
    with pytest.raises(InputError, match="must return a pair"):
        run([1], train=lambda *_: [1, 2])


def test_the_example_learns_and_its_gate_refuses_revisions():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "vace" / "train.py"))
    baseline, _ = example["run"]("weights only", 0)
    gated, result = example["run"]("gate", 0)
    assert 40 < baseline < gated
    assert result.accepted and result.rejected
