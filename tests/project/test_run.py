"""`curricle run`, as a user meets it."""

import json
import signal
import sys
from collections import Counter

import pytest
from projects import ROLLOUT, curricle, decisions, is_running, lines_of, make_project, query, start, wait_until
from scripted_server import Reply, ScriptedServer

SEED = "Do the task. Mind dates.\n"
CURED = "Mind dates, paging, units and quoting."


def run_dir(project):
    return project / "runs" / "curricle"


def best(project, name="harness.best"):
    return {path.name: path.read_text() for path in (project / name).iterdir()}


def test_a_run_tells_its_story_and_leaves_the_original_alone(tmp_path):
    out = curricle("run", make_project(tmp_path, rollout={"usd": 0.5}, patch={"usd": 2}))
    assert "buys roughly" in out.splitlines()[0]
    for part in ("(3 kept)", "mishandled", "Stopped: ", "seed  25.0% [", "best  100.0% [", "gain  +75.0 points ["):
        assert part in out
    assert len([line for line in out.splitlines() if "rollouts;" not in line]) <= 22
    searched, patches = len(lines_of(tmp_path / "calls.log")) - 40, len(lines_of(tmp_path / "patches.log"))
    assert searched <= 150
    assert f"Spent: {searched} rollouts and {patches} patches" in out
    assert f"${0.5 * searched + 2 * patches:.2f}; the test took 40 more rollouts, $20.00" in out
    assert best(tmp_path, "harness") == {"prompt.md": SEED}
    assert all(skill in best(tmp_path)["prompt.md"] for skill in ("paging", "units", "quoting"))
    assert all(name.startswith("train-") for name in (tmp_path / "patches.log").read_text().split())


def test_rerunning_is_free_a_larger_budget_continues_and_edits_to_the_winner_survive(tmp_path):
    config = make_project(tmp_path, budget={"rollouts": 25})
    curricle("run", config)
    calls = lines_of(tmp_path / "calls.log")
    assert "Resuming" in curricle("run", config)
    assert lines_of(tmp_path / "calls.log") == calls

    first = best(tmp_path)
    curricle("run", config, "--rollouts", 150)
    assert best(tmp_path) != first
    assert len(lines_of(tmp_path / "calls.log")) == query(run_dir(tmp_path), "SELECT count(*) FROM rollouts")[0][0]

    (tmp_path / "harness.best" / "prompt.md").write_text("mine")
    assert "harness.best-2" in curricle("run", config, "--rollouts", 150)
    assert best(tmp_path) == {"prompt.md": "mine"}

    (tmp_path / "harness" / "prompt.md").write_text("changed")
    assert "'prompt.md' edited" in curricle("run", config, refused=True)


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_carries_on_to_the_same_decisions(tmp_path, sign, status):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    curricle("run", make_project(whole))
    config = make_project(broken)
    hang = "    if len(list(open('calls.log'))) == 30: os.symlink(str(os.getpid()), 'hung'); time.sleep(600)\n"
    (broken / "rollout.py").write_text("import os, time" + ROLLOUT.replace("    if task", hang + "    if task"))

    process = start("run", config)
    wait_until((broken / "hung").is_symlink)
    assert "Another process" in curricle("run", config, refused=True)
    process.send_signal(sign)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    wait_until(lambda: not is_running(int(str((broken / "hung").readlink()))))

    curricle("run", config)
    assert decisions(run_dir(broken)) == decisions(run_dir(whole))
    assert (Counter(lines_of(broken / "calls.log")) - Counter(lines_of(whole / "calls.log"))).total() == 1
    assert lines_of(broken / "patches.log") == lines_of(whole / "patches.log")


@pytest.mark.parametrize(
    "pool", ["ThreadPoolExecutor(3)", "ProcessPoolExecutor(3, multiprocessing.get_context('spawn'))"]
)
def test_any_executor_decides_as_a_serial_run_does(tmp_path, pool):
    serial, pooled = tmp_path / "serial", tmp_path / "pooled"
    curricle("run", make_project(serial, search={"round_size": 3}))
    config = make_project(pooled, rollout={"executor": "pool.py:make", "concurrency": None})
    (pooled / "pool.py").write_text(f"import multiprocessing\nfrom concurrent.futures import *\nmake = lambda: {pool}")
    curricle("run", config)
    assert decisions(run_dir(pooled)) == decisions(run_dir(serial))


def test_commands_run_the_rollouts_and_edit_a_copy(tmp_path):
    rollout = {"function": None, "command": f"{sys.executable} -S agent.py {{harness}}", "concurrency": 2}
    config = make_project(
        tmp_path, rollout=rollout, patch={"function": None, "command": "sh edit.sh", "rules": "Be terse."}
    )
    (tmp_path / "harness" / "old.md").write_text("unused")
    (tmp_path / "agent.py").write_text(
        "import json, os, sys\nskill = json.load(sys.stdin)['task']['skill']\n"
        "text = ''.join(open(os.path.join(sys.argv[1], name)).read() for name in os.listdir(sys.argv[1]))\n"
        "print(json.dumps({'score': int(skill in text), 'feedback': 'About ' + skill}))"
    )
    (tmp_path / "edit.sh").write_text(
        'cat > "$CURRICLE_PROJECT/prompt.txt"; cp "$CURRICLE_BRIEF" "$CURRICLE_PROJECT/brief.json"\n'
        f"echo '{CURED}' > new.md; rm old.md; echo state > .agent-history; echo '{{\"usd\": 1.25}}'"
    )
    assert "$1.25" in curricle("run", config, "--rollouts", 40)
    assert best(tmp_path) == {"prompt.md": SEED, "new.md": f"{CURED}\n"}
    assert best(tmp_path, "harness") == {"prompt.md": SEED, "old.md": "unused"}
    assert "Be terse." in (tmp_path / "prompt.txt").read_text()
    brief = json.loads((tmp_path / "brief.json").read_text())
    assert brief["pattern"] and brief["examples"][0]["feedback"] in (tmp_path / "prompt.txt").read_text()


def test_a_model_patches_through_gepas_reflection_and_its_key_stays_out_of_the_run(tmp_path, monkeypatch):
    key = "a-key-that-must-not-be-stored"
    monkeypatch.setenv("MY_LOGIN", key)
    with ScriptedServer([Reply(status=429), f"Here it is:\n```\n{CURED}\n```"]) as server:
        model = {"name": "scripted", "base_url": server.url, "api_key_env": "MY_LOGIN", "usd_per_million_input": 1e4}
        config = make_project(
            tmp_path, patch={"function": None, "model": model, "files": "prompt.*", "rules": "Keep <<x>>."}
        )
        (tmp_path / "harness" / "fixed.md").write_text("Not for editing.")
        (tmp_path / "rollout.py").write_text("import os" + ROLLOUT.replace('"Passed."', 'os.environ["MY_LOGIN"]'))
        out = curricle("run", config)
        asked = len(server.requests)
        curricle("run", config)
    assert len(server.requests) == asked
    prompt = server.requests[-1]["messages"][0]["content"]
    assert SEED in prompt and "## Feedback\nThe agent mishandled" in prompt and "## Failure pattern" in prompt
    assert "file prompt.md" in prompt and prompt.endswith("Keep <<x>>.")
    assert "of validation" not in prompt and "of test" not in prompt
    assert best(tmp_path) == {"prompt.md": f"{CURED}\n", "fixed.md": "Not for editing."}
    assert "$1.00" in out
    assert key.encode() not in (run_dir(tmp_path) / "run.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"../escaped.md": CURED}, "not a file name"), ({"tool.py": CURED}, "patch.files does not match")],
)
def test_a_patch_stays_inside_what_it_may_edit(tmp_path, changes, reason):
    config = make_project(tmp_path, patch={"files": ["*.md"]}, budget={"rollouts": 30})
    (tmp_path / "patch.py").write_text(f"def propose(harness, brief): return {changes!r}")
    out = curricle("run", config)
    assert reason in out and "nothing beat" in out
    assert not (tmp_path / "escaped.md").exists()


def test_a_crash_that_a_patch_causes_is_a_failure(tmp_path):
    config = make_project(tmp_path)
    crash = "    assert 'paging' not in harness['prompt.md']\n"
    (tmp_path / "rollout.py").write_text(ROLLOUT.replace("    if task", crash + "    if task"))
    curricle("run", config)
    assert query(run_dir(tmp_path), "SELECT DISTINCT score FROM rollouts WHERE feedback LIKE 'Assertion%'") == [(0,)]
    assert "paging" not in best(tmp_path)["prompt.md"]


def test_a_rollout_that_never_works_stops_early_and_leaves_no_false_failures(tmp_path):
    config = make_project(tmp_path)
    (tmp_path / "rollout.py").write_text(ROLLOUT.replace('task["skill"]', 'task["skil"]'))
    assert "KeyError: 'skil' (rollout.py, line 7)" in curricle("run", config, refused=True)
    assert len(lines_of(tmp_path / "calls.log")) < 10
    (tmp_path / "rollout.py").write_text(ROLLOUT)
    assert "seed  25.0%" in curricle("run", config)
    assert not query(run_dir(tmp_path), "SELECT 1 FROM rollouts WHERE feedback LIKE 'KeyError%'")


def test_a_proposer_that_never_works_stops_the_run_until_it_is_fixed(tmp_path):
    config = make_project(tmp_path)
    working = (tmp_path / "patch.py").read_text()
    (tmp_path / "patch.py").write_text("def propose(harness, brief): 1 / 0")
    assert "ZeroDivisionError" in curricle("run", config, refused=True)
    (tmp_path / "patch.py").write_text(working)
    assert "(3 kept)" in curricle("run", config)


def test_an_edited_rollout_is_pointed_out_on_resuming(tmp_path, caplog):
    config = make_project(tmp_path, budget={"rollouts": 20})
    curricle("run", config)
    curricle("run", config)
    assert "edited" not in caplog.text
    (tmp_path / "rollout.py").write_text(ROLLOUT.replace('"score": 0', '"score": 0.2'))
    curricle("run", config)
    assert "The rollout has been edited" in caplog.text


def test_a_search_says_when_its_old_scores_no_longer_stand(tmp_path, caplog):
    config = make_project(tmp_path, budget={"rollouts": 50})
    curricle("run", config)
    (tmp_path / "rollout.py").write_text("def run(harness, task): return 1")
    assert "gain  +0.0" in curricle("run", config, "--rollouts", 120)
    assert "Earlier scores are not compared with new ones" in caplog.text


def test_lasting_outages_pause_the_run(tmp_path):
    config = make_project(tmp_path)
    (tmp_path / "rollout.py").write_text("def run(harness, task): raise ConnectionError('endpoint down')")
    process = start("run", config)
    assert "Paused: " in process.communicate()[1]
    assert process.returncode == 75
    assert query(run_dir(tmp_path), "SELECT count(score) FROM rollouts") == [(0,)]
    (tmp_path / "rollout.py").write_text(ROLLOUT)
    assert "best  100.0%" in curricle("run", config)
