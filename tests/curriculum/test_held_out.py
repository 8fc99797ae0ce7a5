"""The test that follows a search."""

import json

import pytest
from projects import ROLLOUT, curricle, lines_of, make_project
from skills import MISTAKES, SEED, TEST, TRAIN, VALIDATION, Agent, ask_and_tell, rows, settings, tasks

from curricle import Paused, Rollout
from curricle.core.items import as_items
from curricle.core.records import Setup
from curricle.curriculum.interface import Patch
from curricle.curriculum.loop import optimize


def test_a_repeat_that_is_all_outages_has_no_score():
    def runner(harness, items, split):
        for position, item in enumerate(items):
            is_down = split == "test" and harness != SEED
            yield {position: Rollout(None) if is_down else Rollout(*Agent().attempt(harness, item.data))}

    items = as_items(TRAIN, "train"), as_items(VALIDATION, "validation"), as_items(TEST[:6], "test")
    setup = Setup(SEED, *items, runner, test_repeats=2)
    cure = Patch({"prompt": " ".join(MISTAKES)})
    test = optimize(setup, lambda *_: cure, settings=settings(), max_rollouts=120).test
    assert (list(test.seed_runs), list(test.best_runs), test.scored) == ([1 / 6] * 2, [], 0)
    assert test.gain.low < 0 < test.gain.high


class Upgraded(Agent):
    """A model that passes everything, whatever its prompt."""

    def attempt(self, harness, task):
        return 1.0, "Passed."


def counts(run):
    """The tasks and the gain of the test, as each command has them."""
    status = json.loads(curricle("status", "--run", run, "--json"))["test"]
    export = run.with_name("rollouts.jsonl")
    curricle("export", "rollouts", "--run", run, "--output", export)
    gates = [json.loads(curricle("compare", one, "--json", "--allow-undecided")) for one in (run, export)]
    found = [(status["tasks"], status["gain"]["mean"]), *((gate["tasks"], gate["difference"]) for gate in gates)]
    return {(count, round(gain, 6)) for count, gain in found}


def test_a_model_that_changes_between_sittings_earns_the_winner_nothing(tmp_path):
    assert ask_and_tell(Agent(), run_dir=tmp_path, max_rollouts=150, test=TEST).test.gain.mean > 0
    test = ask_and_tell(Upgraded(), run_dir=tmp_path, max_rollouts=250, test=TEST).test
    assert (test.seed.mean, test.gain.mean) == (1, 0)


def test_a_test_that_paused_between_the_seed_and_the_winner_runs_both_again(tmp_path):
    class Down(Agent):
        def run(self, harness, batch):
            if rows(tmp_path, "SELECT 1 FROM rollouts WHERE split = 'test'"):
                raise ConnectionError
            return super().run(harness, batch)

    with pytest.raises(Paused):
        ask_and_tell(Down(), run_dir=tmp_path, max_rollouts=150, test=TEST)
    result = ask_and_tell(Upgraded(), run_dir=tmp_path, max_rollouts=150, test=TEST)
    assert result.best != SEED and result.test.gain.mean == 0


def test_a_finished_run_is_tested_again_only_if_its_rollout_has_been_edited(tmp_path):
    config, run = make_project(tmp_path), tmp_path / "runs/curricle"
    (tmp_path / "rollout.py").write_text(
        ROLLOUT.replace("    if task", '    open("cache.json", "a").write("1")\n    if task')
    )
    curricle("run", config, "--require-gain")
    paid = lines_of(tmp_path / "calls.log")
    (tmp_path / "unrelated.py").touch()
    curricle("run", config, "--require-gain")
    assert lines_of(tmp_path / "calls.log") == paid
    (tmp_path / "rollout.py").write_text("def run(harness, task): return 1")
    assert "gain  +0.0" in curricle("run", config) and counts(run) == {(20, 0)}


def test_every_command_counts_the_same_test_tasks(tmp_path):
    ask_and_tell(Agent(), run_dir=(run := tmp_path / "run"), test=TEST)
    test = ask_and_tell(Agent(), run_dir=run, test=TEST[:7]).test
    assert counts(run) == {(7, round(test.gain.mean, 6))}


def test_an_input_that_was_ever_a_scenario_is_not_held_out(tmp_path):
    ask_and_tell(Agent(), run_dir=tmp_path, max_rollouts=60)
    copies = [{**task, "id": f"copy of {task['id']}"} for task in TRAIN[:4]]
    test = ask_and_tell(Agent(), run_dir=tmp_path, max_rollouts=60, train=TRAIN[2:], test=[*copies, *TEST]).test
    assert test.tasks == len(TEST)


@pytest.mark.parametrize(("size", "is_whole"), [(12, True), (200, False)])
def test_a_dollar_ceiling_covers_the_test(tmp_path, size, is_whole):
    options = {"run_dir": tmp_path / "run", "max_rollouts": None, "max_usd": 2, "test": tasks("final", size)}
    agent = Agent(usd=0.01)
    result = ask_and_tell(agent, 0.02, **options)
    assert result.best != SEED and 0.01 * agent.rollouts + 0.02 * len(agent.datasets) <= 2 + 1e-9
    assert result.test.tasks == size if is_whole else 50 <= result.test.tasks < size
    assert counts(tmp_path / "run") == {(result.test.tasks, round(result.test.gain.mean, 6))}
    assert ask_and_tell(again := Agent(usd=0.01), 0.02, **options) == result and not again.batches
