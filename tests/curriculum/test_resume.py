"""The same call carries on, whatever broke it off, and the run goes on as its items, budget and code change."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import pytest
import stored_runs as runs
from projects import curricle as command
from scripted_server import ScriptedServer, judge
from skills import (
    SEED,
    TEST,
    TRAIN,
    VALIDATION,
    Agent,
    Killed,
    account,
    ask_and_tell,
    curriculum,
    failing,
    recorded,
    rows,
    settings,
    skills_in,
    tasks,
)

import curricle
from curricle.core.errors import InputError

FINISH = """
import multiprocessing, os, sys, time, skills

def paying_for(what):
    if what == "patch" and sys.argv[2] == "die" and agent.datasets:
        if not (child := os.fork()):  # As a pool's worker would be: it outlives its parent.
            os.closerange(0, 3)
            time.sleep(120)
            os._exit(0)
        print(child, flush=True)
        os.kill(os.getpid(), 9)

agent = skills.Agent(luck=0.15, duds=0.3)
agent.paying_for = paying_for
skills.ask_and_tell(agent, run_dir=sys.argv[1], test=skills.TEST)
"""


def test_a_killed_process_is_resumed_by_another_though_its_forked_child_lives_on(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "1"}
    arguments = [sys.executable, "-c", FINISH, tmp_path / "run", "die"]
    killed = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    try:
        resumed = ask_and_tell(Agent(luck=0.15, duds=0.3), run_dir=tmp_path / "run", test=TEST)
    finally:
        os.kill(int(killed.stdout), signal.SIGKILL)
    assert resumed == ask_and_tell(Agent(luck=0.15, duds=0.3), run_dir=tmp_path / "whole", test=TEST)
    assert account(tmp_path / "run") == account(tmp_path / "whole")


@pytest.fixture
def finished(tmp_path):
    ask_and_tell(Agent(), run_dir=tmp_path, max_rollouts=60, test=TEST)
    return tmp_path


def test_changes_are_refused_by_name_and_leave_the_run_as_it_was(finished):
    before = account(finished)
    for changes, message in (
        ({"seed": {"prompt": "Other."}}, "seed harness has changed.*'prompt' edited"),
        ({"seed": {**SEED, "tools": ""}}, "'tools' added"),
        ({"train": [*TRAIN[:-1], {**TRAIN[-1], "skill": "dates"}]}, "'train-35' edited"),
        ({"train": TRAIN[1:], "test": [*TEST, TRAIN[0]]}, "'train-0' moved to the test tasks"),
        ({"settings": settings(seed=4, batch_size=2)}, "seed was 0; batch_size was 3"),
        ({"settings": settings(score_range=(0, 2))}, r"score_range was \[0.0, 1.0\]"),
    ):
        with pytest.raises(curricle.CurricleError, match=message):
            curriculum(Agent(), **{"run_dir": finished, "test": TEST, **changes})
    ask_and_tell(agent := Agent(), run_dir=finished, max_rollouts=60, test=TEST)
    assert account(finished) == before and not agent.batches and not agent.datasets


def test_a_second_writer_is_refused_until_the_first_lets_go(tmp_path):
    first = curriculum(Agent(), run_dir=tmp_path)
    with pytest.raises(curricle.CurricleError, match="is writing the run"):
        curriculum(Agent(), run_dir=tmp_path)
    del first
    curriculum(Agent(), run_dir=tmp_path).close()


def test_a_mistake_can_be_corrected_in_place_while_nothing_has_a_score(tmp_path):
    with pytest.raises(curricle.Paused):
        ask_and_tell(failing(Agent(), ConnectionError, range(99)), run_dir=tmp_path)
    assert ask_and_tell(Agent(), run_dir=tmp_path, train=TRAIN[:24], seed={"prompt": "Go."}).accepted


def test_no_judgment_is_paid_for_twice(tmp_path):
    def run(name, agent):
        with ScriptedServer(judge) as server:
            chosen, result = settings(method="activesaddler", judge=server.model()), None
            while result is None:
                with suppress(Killed):
                    result = ask_and_tell(agent(), run_dir=tmp_path / name, settings=chosen, max_rollouts=70)
        return result, len(server.requests)

    whole = run("whole", Agent)
    assert run("run", lambda: failing(Agent(), Killed, [3])) == whole and whole[1] > 5


def test_a_users_random_policy_is_not_asked_again(tmp_path):
    def priority(situation):
        asked.append(situation.step)
        return {arm.id: random.random() for arm in situation.arms}

    def explorer(situation):
        asked.append(situation.step)
        return random.choice(["draw", "pull"])

    asked, chosen = [], settings(priority=priority, explorer=explorer)
    first, times = ask_and_tell(Agent(), run_dir=tmp_path, settings=chosen), len(asked)
    assert ask_and_tell(Agent(), run_dir=tmp_path, settings=chosen) == first and len(asked) == times > 0


@pytest.mark.parametrize("name", [*(f"ask-{method}" for method in runs.METHODS), "gepa-default", "gepa-parallel"])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(name, tmp_path):
    whole, winner = runs.new_agent(), None
    expected, rollouts = runs.search(name, tmp_path / "whole", whole, chunk_size=2), 0
    for sitting in count():
        agent = failing(runs.new_agent(), Killed, [1 + sitting % 3])
        with suppress(Killed):
            winner = runs.search(name, tmp_path / "broken", agent, chunk_size=2)
        rollouts += agent.rollouts
        if winner:
            break
    assert winner == expected and rollouts == whole.rollouts and sitting > 10
    assert account(tmp_path / "broken" / "run") == account(tmp_path / "whole" / "run")
    runs.check_nothing_is_wasted(tmp_path / "broken" / "run")


def killed_while_judging(run_dir):
    """Returns the patch, of whose batch one rollout is on record."""

    def paying_for(what):
        if rows(run_dir, "SELECT 1 FROM rollouts WHERE purpose = 'patch'"):
            raise Killed

    agent = Agent()
    agent.paying_for = paying_for
    with pytest.raises(Killed):
        ask_and_tell(agent, run_dir=run_dir, chunk_size=1)
    return agent.batches[-1][0]


def test_a_half_judged_patch_loses_nothing_to_a_harness_that_is_entered_first(tmp_path):
    patch = killed_while_judging(tmp_path)
    ask_and_tell(agent := Agent(), run_dir=tmp_path, from_harness={"prompt": "Mind dates and units."})
    assert any(harness == patch for harness, _ in agent.batches)
    runs.check_nothing_is_wasted(tmp_path)


def test_a_lowered_budget_ends_a_half_done_step_whatever_is_edited_and_a_raised_one_finishes_it(tmp_path):
    killed_while_judging(tmp_path)
    spent, agent = recorded(tmp_path), Agent()
    for label in ("Renamed", "Renamed again"):
        assert ask_and_tell(agent, run_dir=tmp_path, max_rollouts=spent - 5).rollouts == spent
        pattern = json.loads(command("patterns", "list", "--run", tmp_path, "--json"))[0]["id"]
        command("patterns", "rename", pattern, label, "--run", tmp_path)
    assert not agent.batches and not agent.datasets
    assert spent < ask_and_tell(agent, run_dir=tmp_path).rollouts == recorded(tmp_path) <= 150
    runs.check_nothing_is_wasted(tmp_path)


def again(finished, agent=None, **changes):
    return ask_and_tell(agent or Agent(), **{"run_dir": finished, "max_rollouts": 60, "test": TEST, **changes})


@pytest.mark.parametrize(
    "change",
    [
        {"max_rollouts": 40},
        {"train": TRAIN[::-1], "validation": VALIDATION[::-1], "test": TEST[::-1]},
        {"test": TEST[:-1]},
        {"settings": settings(embedder="sentence-transformers:not-installed")},
    ],
)
def test_a_finished_run_keeps_its_winner_for_nothing(change, finished):
    first = again(finished)
    result = again(finished, agent := Agent(), **change)
    assert (result.best, result.rollouts) == (first.best, first.rollouts) and not agent.batches and not agent.datasets


def test_other_constants_change_no_past_and_can_carry_a_run_on(tmp_path, monkeypatch):
    first, before = again(tmp_path, max_rollouts=90), account(tmp_path)
    monkeypatch.setattr("curricle.curriculum.selection._CAUTION", 1000)
    monkeypatch.setattr("curricle.curriculum.allocation._SURVEY_SHARE", 0.05)
    assert again(tmp_path, agent := Agent(), max_rollouts=90).best == first.best != SEED and not agent.batches
    assert again(tmp_path, max_rollouts=150).rollouts > first.rollouts
    assert account(tmp_path)[: len(before)] == before
    runs.check_nothing_is_wasted(tmp_path)


def test_another_embedder_carries_a_run_on_and_leaves_its_patterns_alone(finished):
    before = rows(finished, sql := "SELECT failure, patterns FROM evidence")
    with ScriptedServer() as server:
        again(finished, settings=settings(embedder=server.model()), max_rollouts=150, train=[*TRAIN, *tasks("new", 12)])
    assert server.embedding_requests and set(before) < set(rows(finished, sql))


def ids_run(agent):
    return [name for _, names in agent.batches for name in names]


@pytest.mark.parametrize("method", ["default", "activesaddler"])
def test_new_scenarios_are_drawn_first_and_removed_items_drop_out(method, tmp_path):
    many, chosen, new = tasks("train", 240), settings(method=method), tasks("new", 3)
    again(tmp_path, train=many, settings=chosen)
    gone = {name for (name,) in rows(tmp_path, "SELECT item FROM rollouts WHERE score = 0 AND split != 'test'")[::2]}
    items = {
        "train": [task for task in [*many, *new] if task["id"] not in gone],
        "validation": [task for task in [*VALIDATION, *tasks("more", 2)] if task["id"] not in gone],
        "test": [*TEST, *tasks("last", 2)],
    }
    command("patterns", "decide", "draw", "--run", tmp_path)
    taken = len(steps(tmp_path))
    result = again(tmp_path, agent := Agent(), settings=chosen, max_rollouts=150, **items)
    assert set(steps(tmp_path)[taken]["scenarios"][:3]) == {task["id"] for task in new}
    assert gone and gone.isdisjoint(ids_run(agent)) and result.test.tasks == len(TEST) + 2
    [told] = [json.loads(data) for _, kind, data, *_ in account(tmp_path) if kind == "items"]
    assert told["added"] == {"train": 3, "validation": 2, "test": 2}
    assert again(tmp_path, agent := Agent(), settings=chosen, max_rollouts=150, **items) == result and not agent.batches


@pytest.mark.parametrize("method", runs.METHODS)
def test_a_run_goes_on_with_none_of_its_first_items(method, tmp_path):
    chosen = settings(**runs.METHODS[method])
    with pytest.raises(Killed):
        again(tmp_path, failing(Agent(), Killed, [2], ["patch"]), settings=chosen, max_rollouts=200)
    items = {"train": tasks("new", 24), "validation": tasks("more", 12)}
    result = again(tmp_path, agent := Agent(), settings=chosen, max_rollouts=300, **items)
    assert not any(name.startswith(("train", "held")) for name in ids_run(agent))
    assert len(skills_in(result.best)) > 2


def test_an_excluded_scenario_is_neither_run_nor_shown_until_it_is_let_back_in(finished):
    out = [task["id"] for task in TRAIN[:24]]
    command("exclude", *out, "--run", finished)
    again(finished, agent := Agent(duds=1.0), max_rollouts=100)
    shown = [item.id for brief in agent.datasets for item in [*brief.scenarios, *(one.item for one in brief.examples)]]
    assert agent.batches and set(out).isdisjoint([*ids_run(agent), *shown])
    command("include", *out, "--run", finished)
    again(finished, agent := Agent(), max_rollouts=200)
    assert not set(out).isdisjoint(ids_run(agent))


@pytest.mark.parametrize("method", ["default", "activesaddler"])
def test_a_harness_edited_by_hand_must_earn_its_win_and_is_judged_once(method, tmp_path):
    def enter(prompt, budget, agent=None):
        chosen, edited = settings(method=method), {"prompt": prompt}
        return again(tmp_path, agent or Agent(duds=1.0), settings=chosen, max_rollouts=budget, from_harness=edited)

    spent = again(tmp_path, Agent(duds=1.0), settings=settings(method=method)).rollouts
    perfect = f"Mind {', '.join(task['skill'] for task in TRAIN[:6])}."
    with pytest.raises(InputError, match="Raise the budget"):
        enter(perfect, spent)
    assert enter("Mind nothing.", 140).best != {"prompt": "Mind nothing."}
    assert len(skills_in((result := enter(perfect, 240)).best)) == 6
    assert enter(perfect, 240, agent := Agent()) == result and not agent.batches


def steps(run_dir):
    return [json.loads(data) for _, kind, data, *_ in account(run_dir) if kind == "step"]


@pytest.mark.parametrize("method", ["default", "activesaddler"])
def test_a_decision_by_hand_takes_the_next_step_of_a_live_run(method, tmp_path):
    agent, arguments = Agent(duds=1.0), {"run_dir": tmp_path, "settings": settings(method=method)}
    arguments["train"] = tasks("train", 120)  # So that some are left to draw.
    with curriculum(agent, **arguments) as search:
        search.tell(agent.patch(search.ask()))
        taken = len(steps(tmp_path))
        command("patterns", "decide", "draw", "--run", tmp_path, "--rationale", "Look further.")
        search.tell(agent.patch(search.ask()))
        drawn = steps(tmp_path)[taken]
        assert (drawn["action"], drawn["judge"], drawn["reason"]) == ("draw", "manual", "Look further.")
        rarest = json.loads(command("patterns", "list", "--run", tmp_path, "--json"))[-1]["id"]
        command("patterns", "decide", "pull", rarest, "--run", tmp_path)
        assert search.ask().pattern_id == rarest
    before = account(tmp_path)
    ask_and_tell(agent, **arguments)
    assert account(tmp_path)[: len(before)] == before


def test_a_rating_by_hand_steers_the_next_pull_and_a_muted_pattern_is_left_alone(tmp_path):
    agent = Agent(duds=1.0)
    with curriculum(agent, run_dir=tmp_path, max_rollouts=300) as search:
        for _ in range(2):
            search.tell(agent.patch(search.ask()))
        muted, *others, rated = [p["id"] for p in json.loads(command("patterns", "list", "--run", tmp_path, "--json"))]
        command("patterns", "mute", muted, "--run", tmp_path)
        for pattern in (*others, rated):
            high, low = (1, 0) if pattern == rated else (0, 1)
            axes = ["--severity", high, "--fixability", high, "--breadth", high, "--side-effect", low]
            command("patterns", "rate", pattern, "--run", tmp_path, *axes)
        while brief := search.ask():
            search.tell(agent.patch(brief))
    pulled = [brief.pattern_id for brief in agent.datasets[2:]]
    assert pulled[0] == rated and muted not in pulled
